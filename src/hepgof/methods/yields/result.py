"""The table of yields."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from hepgof.arrays import Bools
from hepgof.errors import InputError, unknown
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.result import TRANSIENT, Provenance, Result
from hepgof.methods.yields.bands import Band
from hepgof.methods.yields.slopes import Summed, Whole
from hepgof.models.channel import Blind, blind_bins, blind_channels
from hepgof.tables import Table, listed, number, rounded

Yield: TypeAlias = tuple[float | None, float | None]

TOTAL = "total"

MOST_COLUMNS = 5
"""The channels whose yields fit side by side on a page."""


@dataclass(frozen=True, eq=False, repr=False)
class Yields(Result, Mapping[str, dict[str, Yield]]):
    """The events that a model predicts: ``yields[channel][sample]`` is ``(events, error)``.

    Attributes
    ----------
    channels
        What it maps to. Each channel also has ``"total"``. None is a number that does not exist,
        for a reason that `notes` gives.
    background
        Each channel's total without any signal.
    observed
        The data in the same bins; None if one of them is blind.
    windows
        The outer edges of the bins that were summed, for each channel of which some were left out.
    heading
        Which bins those are, and what the fit held fixed.
    labels
        The labels that the caller gave to samples. Only these reach LaTeX as mathematics.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([144], [0, 1])
    >>> yields = hepgof.fit(hepgof.from_histograms(background, data, signal=signal)).yields()
    >>> [round(x, 1) for x in yields["histogram"]["signal"]], yields.observed
    ([44.0, 12.0], {'histogram': 144.0})
    """

    channels: dict[str, dict[str, Yield]]
    background: dict[str, Yield]
    observed: dict[str, float | None]
    signals: tuple[str, ...]
    windows: dict[str, tuple[float, float]]
    prefit: bool
    heading: tuple[str, ...]
    notes: tuple[str, ...]
    provenance: Provenance
    labels: tuple[str, ...] | None = field(default=None, metadata=TRANSIENT)

    def __getitem__(self, channel: str) -> dict[str, Yield]:
        return self.channels[channel]

    def __iter__(self) -> Iterator[str]:
        return iter(self.channels)

    def __len__(self) -> int:
        return len(self.channels)

    def tables(self) -> list[Table]:
        """Return tables with a row for each sample and a column for each of a few channels."""
        names = list(self)
        # Equal shares keep eras apart, which have the same channels.
        size = math.ceil(len(names) / math.ceil(len(names) / MOST_COLUMNS))
        groups = [names[i : i + size] for i in range(0, len(names), size)]
        title = f"Yields {'before' if self.prefit else 'after'} the fit"
        return [
            self._table(title + f" ({i} of {len(groups)})" * (len(groups) > 1), group)
            for i, group in enumerate(groups, 1)
        ]

    def _table(self, title: str, names: list[str]) -> Table:
        def row(sample: str) -> tuple[str, ...]:
            return sample, *(_text(self[name].get(sample)) for name in names)

        samples = dict.fromkeys(key for name in names for key in self[name] if key != TOTAL)
        rows = [row(sample) for sample in samples if sample not in self.signals]
        signals = [row(sample) for sample in samples if sample in self.signals]
        rules = [len(rows)] * bool(signals and len(rows) > 1)
        if rules:
            rows.append(("all backgrounds", *(_text(self.background[name]) for name in names)))
        data = (self.observed[name] for name in names)
        rows += [*signals, row(TOTAL), ("data", *map(_count, data))]
        rules += [len(rows) - 2 - len(signals), len(rows) - 2, len(rows) - 1]
        heading, notes, labels = self.heading, self.notes, self.labels or ()
        return Table(title, ("sample", *names), rows, heading, notes, (0,), rules, labels)


def _text(entry: Yield | None) -> str:
    if entry is None:
        return ""
    events, error = entry
    if events is None or error == 0:
        return number(events)
    return f"{rounded(events, error)} +- {'?' if error is None else rounded(error, error)}"


def _count(events: float | None) -> str:
    return "blind" if events is None else f"{events:.0f}" if events % 1 == 0 else number(events)


def read_window(window: Blind, channels: Mapping[str, ChannelFit]) -> dict[str, Bools]:
    """Return the bins to sum in each channel that counts events and has some in the window."""
    counting = {name: each for name, each in channels.items() if not each.holds_points}
    if not counting:
        raise InputError("measurements have no yields: see the fit's channels and its band")
    wanted = blind_channels(True if window is None else window, [*counting], "window")
    bins = {
        name: blind_bins(wanted[name], each.axes, name, "window") & (each.used | each.blind)
        for name, each in counting.items()
    }
    found = {name: own for name, own in bins.items() if own.any() or window is None}
    if not found:
        raise InputError(f"window={window!r} names no bin that is used")
    return found


def read_labels(
    samples: Mapping[str, str] | None, channels: Mapping[str, ChannelFit]
) -> dict[str, str]:
    """Check a user's labels for samples."""
    if samples is None:
        return {}
    if not isinstance(samples, Mapping) or not all(isinstance(x, str) for x in samples.values()):
        raise InputError(f"samples must map names to labels, not {samples!r}")
    known = {
        name: name in each.signals for each in channels.values() for name in each.samples or ()
    }
    for name in (name for name in samples if name not in known):
        raise unknown("sample", name, known)
    roles: dict[str, bool] = {}
    for name, is_signal in known.items():
        if roles.setdefault(label := samples.get(name, name), is_signal) != is_signal:
            raise InputError(f"the label {label!r} would add a signal to a background")
    return dict(samples)


def tabulate(
    channels: Mapping[str, ChannelFit],
    bins: Mapping[str, Bools],
    band: Callable[[Mapping[str, Bools], Summed], Band],
    labels: Mapping[str, str],
    prefit: bool,
    reason: str,
    heading: Sequence[str],
    provenance: Provenance,
) -> Yields:
    """Sum each sample over the `bins` of each channel. `reason` says why an error is missing."""
    found, background, observed, windows = {}, {}, {}, {}
    spans: dict[str, list[str]] = {}
    for name, inside in bins.items():
        channel, weights = channels[name], {name: inside}
        alike: dict[str, list[str]] = {}
        for sample in channel.samples or ():
            alike.setdefault(sample_key(labels.get(sample, sample), [TOTAL]), []).append(sample)
        found[name] = {
            label: first_yield(band(weights, frozenset(own) if own[1:] else own[0]))
            for label, own in alike.items()
        }
        found[name][TOTAL] = first_yield(band(weights, Whole.TOTAL))
        plain = channel.background is None
        background[name] = first_yield(band(weights, Whole.TOTAL if plain else Whole.BACKGROUND))
        hidden = (inside & channel.blind).any()
        observed[name] = None if hidden else float(channel.observed @ inside)
        along = np.flatnonzero(inside.reshape(len(channel.axes[0]), -1).any(axis=1))
        if (inside != (channel.used | channel.blind)).any():
            windows[name] = tuple(channel.axes[0].edges[[along[0], along[-1] + 1]].tolist())
            which = "the bins" if np.ptp(along) < along.size else "some bins"
            spans.setdefault("in {} from {:g} to {:g}".format(which, *windows[name]), []).append(
                name
            )
    lines = [span + f" of {listed(names)}" * (len(bins) > 1) for span, names in spans.items()]
    entries = [entry for own in found.values() for entry in own.values()]
    notes = []
    if any(events is None for events, _ in entries):
        notes.append(
            "A dash: a background that is a free function has no yield before the fit."
            if prefit
            else "A dash: no visible bin measures a parameter that this yield depends on."
        )
    if any(events is not None and error is None for events, error in entries):
        notes.append(f"?: {reason}.")
    signals = tuple(
        dict.fromkeys(labels.get(x, x) for name in bins for x in channels[name].signals)
    )
    return Yields(
        found,
        background,
        observed,
        signals,
        windows,
        prefit,
        (*lines, *heading),
        tuple(notes),
        provenance,
        tuple(labels.values()) or None,
    )


def first_yield(band: Band) -> Yield:
    """Return the first entry of a band as events and an error."""
    events, error = float(band.values[0]), float(band.errors[0])
    return None if math.isnan(events) else events, None if math.isnan(error) else error


def sample_key(name: str, taken: Sequence[str]) -> str:
    """Return what a sample is called where some names are `taken` by sums."""
    return name + " (sample)" * (name in taken)
