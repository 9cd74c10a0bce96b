"""The model that a command's options describe."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

import hepgof
from hepgof.axes import Histogram
from hepgof.cli.arguments import (
    is_dijet,
    matching,
    number_or_word,
    read_bounds,
    read_family,
    read_fixed,
    read_masses,
    read_named,
    read_pois,
    read_shape,
    read_signals,
)
from hepgof.cli.samples import SIGNAL, Factors, named_samples, read_factors, varied
from hepgof.cli.sources import Datacard, combination, cropped, is_model, patched, read_source, split
from hepgof.errors import FitError, InputError
from hepgof.shapes.peaks import Peak

DEFAULT_FAMILIES = ("Bernstein", "Exponential", "PowerLaw", "Laurent")


@dataclass
class Job:
    """The input options of a command, read when they are first needed.

    Attributes
    ----------
    toy_options
        The seed of the command's toys, and where they run.
    labels
        What tables call the samples.
    selection_toys
        The toys that build an envelope. By default their seed is not the command's, so that
        the jobs of a batch all build the same.
    """

    inputs: Sequence[str]
    patches: Sequence[str] = ()
    measurement: str | None = None
    mass: Sequence[str] = ()
    pois: Sequence[str] = ()
    bounds: Sequence[str] = ()
    blind_channels: Sequence[str] = ()
    span: tuple[float, float] | None = None
    rebin: int = 1
    sqrt_s: float | None = None
    signals: Sequence[str] = ()
    windows: Sequence[tuple[float, float]] = ()
    backgrounds: Sequence[str] = ()
    predictions: Sequence[str] = ()
    uncertainties: Sequence[tuple[str, str, str]] = ()
    families: Sequence[str] = ()
    truths: Sequence[str] = ()
    rule: str | None = None
    penalty: str | None = None
    fix: Sequence[str] = ()
    labels: Mapping[str, str] | None = None
    toy_options: dict[str, Any] = field(default_factory=dict)
    selection_toys: dict[str, int | None] = field(default_factory=lambda: {"seed": 0})

    @cached_property
    def _named(self) -> list[tuple[str | None, str]]:
        """Each input, parted if it is ``NAME=FILE:HISTOGRAM``. A card keeps its label."""
        return [read_named(each) if split(each)[1] else (None, each) for each in self.inputs]

    @cached_property
    def sources(self) -> list[Any]:
        """What each input holds. Options that do not suit it are refused."""
        sources = [read_source(argument) for _, argument in self._named]
        cards = [isinstance(source, Datacard) for source in sources]
        if any(cards):
            if not all(cards):
                raise InputError("a datacard can only be combined with other datacards")
            if self.patches or self.measurement:
                raise InputError("--patch and --measurement need a workspace")
        elif self.mass or self.pois:
            raise InputError("--mass and --poi need a datacard")
        elif self.bounds:
            raise InputError("--bounds needs a datacard")
        elif any(map(is_model, sources)) and len(sources) > 1:
            raise InputError("a workspace must be the only input; join several with pyhf combine")
        if is_model(sources[0]):
            if self.uncertainties:
                raise InputError(f"--lnN is for histograms; a {_kind(sources[0])} has its own")
            spectral = (self.span, self.rebin > 1, self.signals, self.windows, self.backgrounds)
            if any((*spectral, self.predictions, self.families)):
                raise InputError(
                    f"a {_kind(sources[0])} takes no range, rebinning, signal, background or "
                    "blind range; to hide a channel, use --blind-channel"
                )
        elif self.patches or self.measurement or self.blind_channels:
            raise InputError(
                "--patch and --measurement need a workspace, and --blind-channel that or a datacard"
            )
        self._refuse_unused(
            given=bool(is_model(sources[0]) or self.backgrounds or self.predictions)
        )
        return sources

    def _refuse_unused(self, *, given: bool) -> None:
        """Refuse an option with nothing to act on. A background is `given` or else chosen."""
        if given and self.families:
            raise InputError("give either --family, or the background itself")
        if given and self.rule is not None:
            raise InputError("--rule chooses an order, but the background is already given")
        if given and self.penalty is not None and len(self.backgrounds) < 2:
            raise InputError("--penalty needs an envelope: families, or several --background")
        shapes = (*self.families, *self.backgrounds, *self.truths)
        if self.sqrt_s is not None and not any(map(is_dijet, shapes)):
            raise InputError("--sqrt-s is for Dijet, which is not among the shapes")

    @property
    def _penalty(self) -> float | str:
        return 1.0 if self.penalty is None else number_or_word(self.penalty)

    @property
    def is_model(self) -> bool:
        """Whether the input is a pyhf workspace, or datacards."""
        return is_model(self.sources[0])

    @property
    def fixed(self) -> dict[str, float | str | None]:
        """The parameters to fix."""
        return read_fixed(self.fix)

    @property
    def card_masses(self) -> list[float]:
        """The values of ``$MASS``."""
        return read_masses(self.mass)

    @property
    def card_options(self) -> dict[str, Any]:
        """The strengths and the ranges, for `from_datacard`."""
        return {"pois": read_pois(self.pois) or None, "bounds": read_bounds(self.bounds)}

    @cached_property
    def histograms(self) -> dict[str, Histogram]:
        """The data of each category."""
        return self._read_histograms()

    def _read_histograms(self) -> dict[str, Histogram]:
        if self.is_model:
            kind = _kind(self.sources[0])
            raise InputError(f"{self.inputs[0]} is a {kind}, and this needs a histogram")
        found: dict[str, Histogram] = {}
        for (given, argument), source in zip(self._named, self.sources, strict=True):
            path, name = split(argument)
            for category, histogram in source.items():
                label = category or name or ("spectrum" if path == "-" else Path(path).stem)
                label = "_".join(filter(None, (given, category))) if given else label
                label = label if label not in found else f"{label} ({len(found) + 1})"
                found[label] = cropped(histogram, self.span, self.rebin)
        return found

    @property
    def blind(self) -> Any:
        """The windows to hide."""
        return [*self.windows] or None

    @property
    def hidden_channels(self) -> Any:
        """What picks the blind channels of a model, whose names only its builder knows."""
        patterns = tuple(self.blind_channels)
        return partial(matching, "channel to blind", patterns) if patterns else None

    @property
    def samples(self) -> dict[str, tuple[str, ...]]:
        """The histograms of each known background, by its name."""
        return named_samples([[each] for each in self.predictions], "--prediction")

    @cached_property
    def factors(self) -> Factors:
        """The uncertainties on the sizes of the known backgrounds and the signals."""
        signals = [name or SIGNAL for name in read_signals(self.signals, "--signal")]
        return read_factors(self.uncertainties, [*self.samples, *signals])

    def piece(self, phrase: str, category: str) -> Any:
        """Read a shape, or a histogram with the range and the bins of the data."""
        if (shape := read_shape(phrase, self.sqrt_s)) is not None:
            return shape
        source: Any = read_source(phrase)
        if is_model(source) or not (found := source.get(None) or source.get(category)):
            raise InputError(f"{phrase} holds no histogram for {category!r}")
        return cropped(found, self.span, self.rebin)

    @cached_property
    def signal_of(self) -> dict[str, Any]:
        """The signal of each category: None, one, or several by name."""
        found: dict[str, dict[str | None, Any]] = {name: {} for name in self.histograms}
        for mode, phrases in read_signals(self.signals, "--signal").items():
            if len(phrases) not in (1, len(found)):
                count = f"{len(phrases)} signals" + f" called {mode}" * bool(mode)
                raise InputError(f"there are {count} for {len(found)} categories")
            for name, phrase in zip(found, cycle(phrases)):
                found[name][mode] = self.piece(phrase, name)
        return {name: one_or_named(own) for name, own in found.items()}

    @property
    def searches(self) -> list[str]:
        """The names of what needs an order of its own: each category."""
        return [*self.histograms]

    def subject(self, name: str) -> Any:
        """Return what `select_order` takes as the data of one search."""
        return self.histograms[name]

    def family_functions(self, name: str) -> dict[str, Callable[..., Any]]:
        """Return the families to try; by default those that are defined on the category's axis."""
        positive = self.histograms[name].axes[0].edges[0] > 0
        names = self.families or DEFAULT_FAMILIES[: 4 if positive else 2]
        return dict(read_family(each, self.sqrt_s) for each in names)

    def selection_options(self, name: str) -> dict[str, Any]:
        """Return the arguments for choosing an order in one category."""
        signal = varied(self.signal_of[name], self.factors)
        own = {"signal": signal, "blind": self.blind, "rule": self.rule or "wilks"}
        return own | self.toy_options | self.selection_toys

    def select_envelope(self, name: str) -> Any:
        """Build the envelope of one category from the families."""
        return hepgof.build_envelope(
            self.subject(name),
            self.family_functions(name),
            penalty=self._penalty,
            **self.selection_options(name),
        )

    @cached_property
    def selections(self) -> dict[str, Any]:
        """How each category's envelope was built; empty if the backgrounds were given."""
        if self.is_model or self.backgrounds or self.predictions:
            return {}
        return {name: self.select_envelope(name) for name in self.searches}

    def members(self, name: str) -> dict[str, Any]:
        """Return the given backgrounds of a category, by name."""
        pieces = {phrase: self.piece(phrase, name) for phrase in self.backgrounds}
        return {p if isinstance(each, Histogram) else str(each): each for p, each in pieces.items()}

    def background(self, name: str) -> Any:
        """Return the background of one search: the envelope that was built, or what was given."""
        if self.selections:
            if (envelope := self.selections[name].envelope) is None:
                raise FitError(f"no function describes {name!r}: `hepgof order` shows why")
            return envelope
        members = self.members(name)
        return hepgof.Envelope(members, self._penalty) if len(members) > 1 else members.popitem()[1]

    def model(self, signals: Mapping[str, Any] | None = None) -> Any:
        """Return the model, with other `signals` if they are given."""
        if self.is_model:
            hidden = self.hidden_channels
            if isinstance(self.sources[0], Datacard):
                if len(self.card_masses) > 1:
                    raise InputError("only `hepgof limit` takes several values of --mass")
                cards, mass = combination(self.sources), next(iter(self.card_masses), None)
                return hepgof.from_datacard(cards, mass=mass, blind=hidden, **self.card_options)
            spec = patched(self.sources[0], self.patches, self.measurement)
            return hepgof.from_pyhf(spec, measurement=self.measurement, blind=hidden)
        if self.predictions and (self.backgrounds or self.signals):
            raise InputError("--prediction stands alone, without --background or --signal")
        models = []
        for name, data in self.histograms.items():
            common = {"name": name, "blind": self.blind}
            if self.predictions:
                parts = {key: self.piece(phrase, name) for key, (phrase,) in self.samples.items()}
                models.append(hepgof.from_histograms(varied(parts, self.factors), data, **common))
                continue
            signal = varied((signals or self.signal_of)[name], self.factors)
            background = self.background(name)
            models.append(hepgof.spectrum(data, background=background, signal=signal, **common))
        return models[0] if len(models) == 1 else hepgof.combine(models)

    def asimov(self, model: Any, *, prefit: bool = False) -> Any:
        """Return the model with its expected data, for strengths of 1 unless they are fixed."""
        truth = dict.fromkeys(model.pois, 1.0) | self.fixed
        return hepgof.asimov(model, fixed=truth, prefit=prefit)

    def model_at(self, mass: float) -> Any:
        """Return the model with every peak moved to `mass`."""
        return self.model(_moved(self.signal_of, mass))


def one_or_named(signals: dict[str | None, Any]) -> Any:
    """Return what the builders take as a signal: the one without a name, or those with."""
    return signals.get(None, signals or None)


def _moved(signal: Any, mass: float) -> Any:
    if isinstance(signal, dict):
        return {name: _moved(each, mass) for name, each in signal.items()}
    if not isinstance(signal, Peak):
        raise InputError("--masses needs a peak as the --signal")
    return signal.moved(mass)


def _kind(source: Any) -> str:
    return "datacard" if isinstance(source, Datacard) else "workspace"


def mass_points(masses: tuple[float, float, float]) -> Any:
    """Return the masses from the first to the second number, in steps of the third."""
    from hepgof.methods.search.mass_scan import MAX_MASSES

    low, high, step = masses
    if not (step > 0 and 0 <= (high - low) / step < MAX_MASSES):
        raise InputError(f"--masses takes LOW HIGH STEP, rising, for up to {MAX_MASSES:,} masses")
    return low + step * np.arange(int((high - low) / step + 1e-9) + 1)
