"""Giving the channels, processes and shape rows of a card their histograms."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from hepgof.axes import Axis, Histogram
from hepgof.builders.datacards.card import Channel, Entry, MCStats, Process, Variation
from hepgof.builders.datacards.draft import Draft, Part, Row
from hepgof.builders.datacards.histograms import Files
from hepgof.builders.datacards.table import DATA, Shapes
from hepgof.errors import InputError

RATE_SLACK, OBSERVATION_SLACK = 0.01, 0.005
"""How far Combine lets the card's numbers lie from the integrals of their histograms."""

EDGE_SLACK = 0.01
"""How far edges may differ, in the narrowest bin: well above single precision's rounding."""


@dataclass(frozen=True)
class Loader:
    """Loads one channel, which its own card calls `name`."""

    part: Part
    name: str
    files: Files
    mass: float | None
    mc_stats: MCStats | None

    def channel(self, draft: Draft) -> Channel:
        """Return the channel with the processes that contribute to it."""
        table, name = self.part.table, self.part.names[self.name]
        sidebands = {column for row in draft.rows if row.kind == "gmN" for column in row.entries}
        active = [
            process
            for (channel, _), process in table.columns.items()
            if channel == self.name and (process.rate or (name, process.name) in sidebands)
        ]
        lines = {
            each: table.shapes_of(self.name, each) for each in (DATA, *(p.name for p in active))
        }
        shapes = {each: line for each, line in lines.items() if line}
        if shapes and (bare := [each for each in lines if each not in shapes]):
            raise next(iter(shapes.values())).place.error(
                f"channel {self.name!r} has histograms, "
                f"but no 'shapes' line gives one for {bare[0]!r}"
            )
        if shapes:
            data = self._data(shapes[DATA])
            active = [found for p in active if (found := self._process(p, shapes[p.name], data))]
        else:
            data = self._count(active)
        if not active:
            raise table.observed.error(f"no process contributes to channel {self.name!r}")
        return Channel(name, data, tuple(active), not shapes, self.mc_stats)

    def effect(self, row: Row, process: Process, entry: Entry) -> Entry | Variation | None:
        """Return what an entry of a shape row does."""
        optional = row.kind.endswith("?")
        what = f"{row.name!r} on {process.name!r} in channel {self.name!r}"
        shapes = self.part.table.shapes_of(self.name, process.name)
        if shapes is None or process.nominal is None:
            if optional:
                return entry
            message = f"{row.place}: the shape {what} has no effect, for want of histograms"
            warnings.warn(message, stacklevel=2)
            return None
        with row.place.blamed():
            up = self._varied(shapes, process, f"{row.systematic}Up", optional)
            if up is None:
                return entry
            down = self._varied(shapes, process, f"{row.systematic}Down", False)
            if isinstance(entry, tuple):
                raise InputError(f"{what} has histograms, so its entry must be one number")
        assert down is not None
        return Variation(entry, down, up)

    def _count(self, processes: list[Process]) -> Histogram:
        table = self.part.table
        for process in processes:
            if process.rate < 0:
                raise process.place.error(
                    f"the rate of {process.name!r} in channel {self.name!r} is -1, "
                    "but no 'shapes' line gives it a histogram"
                )
        if (count := table.channels[self.name]) < 0:
            raise table.observed.error(
                f"channel {self.name!r} has neither an observation nor a histogram of {DATA}"
            )
        return Histogram(np.array([count]), (Axis(np.arange(2.0)),), np.array([count]))

    def _data(self, shapes: Shapes) -> Histogram:
        """Return the data. No error quotes a count: it may be blind."""
        data, said = self._nominal(shapes, DATA), self.part.table.channels[self.name]
        if (data.values < 0).any():
            raise shapes.place.error(f"the data of channel {self.name!r} have a negative bin")
        if said >= 0 and abs(data.values.sum() - said) > (OBSERVATION_SLACK * said or RATE_SLACK):
            raise self.part.table.observed.error(
                f"the observation in channel {self.name!r} disagrees with the integral of its "
                "histogram; -1 takes it from the histogram"
            )
        return Histogram(data.values, data.axes, data.values)

    def _process(self, process: Process, shapes: Shapes, data: Histogram) -> Process | None:
        what = f"{process.name!r} in channel {self.name!r}"
        nominal = self._nominal(shapes, process.name)
        with shapes.place.blamed():
            nominal = _binned_like(nominal, data, what)
        total = float(nominal.values.sum())
        if process.rate >= 0 and abs(total - process.rate) > RATE_SLACK * max(1, process.rate):
            raise process.place.error(
                f"the rate of {what} is {process.rate:g}, and the integral of its histogram "
                f"is {total:g}; -1 takes it from the histogram"
            )
        if total < 0:
            raise shapes.place.error(f"the histogram of {what} has a negative integral")
        assert nominal.variances is not None
        if self.mc_stats and not (np.isfinite(nominal.variances) & (nominal.variances >= 0)).all():
            raise shapes.place.error(f"the histogram of {what} has errors that are not numbers")
        rate = total if process.rate < 0 else process.rate
        return replace(process, rate=rate, nominal=nominal) if total else None

    def _nominal(self, shapes: Shapes, process: str) -> Histogram:
        with shapes.place.blamed():
            address = self._address(shapes, shapes.nominal, process, "")
            if (found := self.files.find(*address)) is None:
                raise self.files.missing(*address)
        return found

    def _varied(
        self, shapes: Shapes, process: Process, systematic: str, optional: bool
    ) -> Histogram | None:
        if shapes.varied is None:
            if optional:
                return None
            raise InputError(f"the 'shapes' line {shapes.place.line} has no pattern for variations")
        address = self._address(shapes, shapes.varied, process.name, systematic)
        if (found := self.files.find(*address)) is None:
            if optional:
                return None
            raise self.files.missing(*address)
        unscaled = self.mc_stats and self.mc_stats.mode == 2
        what = f"the variation {address[2]!r} in {address[1]}"
        if found.values.sum() <= 0 and not unscaled:
            raise InputError(
                f"{what} has no events, so nothing can be interpolated: put a dash in the "
                f"column of {process.name!r} in channel {self.name!r}, or use lnN"
            )
        assert process.nominal is not None
        return _binned_like(found, process.nominal, what)

    def _address(
        self, shapes: Shapes, pattern: str, process: str, systematic: str
    ) -> tuple[str, str, str]:
        """Return the card, the file and the name of a histogram."""
        words = {"$CHANNEL": self.name, "$PROCESS": process, "$SYSTEMATIC": systematic}
        if self.mass is not None:
            words["$MASS"] = repr(self.mass).removesuffix(".0")
        elif "$MASS" in shapes.file + pattern:
            raise InputError("$MASS needs a mass, such as mass=125 or --mass 125")
        file = shapes.file
        for word, value in words.items():
            file, pattern = file.replace(word, value), pattern.replace(word, value)
        return shapes.place.file, file, pattern


def _binned_like(histogram: Histogram, model: Histogram, what: str) -> Histogram:
    """Refuse other bins than the data's. Edges that only count the bins say nothing."""
    if (found := histogram.values.size) != model.values.size:
        raise InputError(f"{what} has {found} bins, and the data have {model.values.size}")
    ours, theirs = histogram.axes[0].edges, model.axes[0].edges
    if ours is not theirs and (abs(ours - theirs) > EDGE_SLACK * np.diff(theirs).min()).any():
        counted = np.arange(found + 1)
        if not (np.array_equal(ours, counted) or np.array_equal(theirs, counted)):
            worst = abs(ours - theirs).argmax()
            raise InputError(
                f"{what} has a bin edge at {ours[worst]:g}, where the data have {theirs[worst]:g}"
            )
    return Histogram(histogram.values, model.axes, histogram.variances, histogram.weighted)
