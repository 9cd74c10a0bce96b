"""Regions that are left out of a fit."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools
from hepgof.builders.blinding import hold_hidden_signal
from hepgof.errors import FitError, InputError, unknown
from hepgof.fitting.observed import fit_observed
from hepgof.methods.regions.drops import Freedom
from hepgof.methods.regions.validated import UNBINNED
from hepgof.models.channel import Blind, Channel, blind_bins, blind_channels
from hepgof.models.factors.transferred import Yields
from hepgof.models.problem import Problem
from hepgof.tables import listed

NEARLY_ALL = 0.9
"""With more of a signal than this left out, the rest says too little about its strength."""

RULED_OUT = 25.0
"""The rise of the deviance, five sigma, from which the rest has measured a strength after all."""


class Omission(NamedTuple):
    """Some `bins` of a dataset, with the model that lacks them and the one that has them back."""

    part: Channel
    bins: Bools
    rest: Problem
    joined: Problem

    @property
    def tested(self) -> Bools:
        """Those of its bins that are visible, and can be filled."""
        return self.bins & self.joined.support.used

    @property
    def testable(self) -> bool:
        """Whether there are data to add back, with a deviance that measures their fit."""
        return bool(self.tested.any()) and "saturated" in self.part.likelihood.tests

    def ndof(self, freedom: Freedom) -> int:
        """Return its bins, minus the free parameters that only they measure."""
        before, after = (freedom.rank(each.support.used) for each in (self.rest, self.joined))
        return int(self.tested.sum()) - (after - before)

    def unpredictable(self, freedom: Freedom, rest: Problem) -> str | None:
        """Say why the data of `rest` do not determine its bins, if they do not."""
        kept = rest.support.used
        for choice in self.joined.choices:
            seen = any(kept[rest.slices[name]].any() for name in choice.channels)
            if self.part.name in choice.channels and len(choice.allowed) > 1 and not seen:
                return "only its own data choose among its envelope"
        known = rest.fixed.nonzero()[0]
        if freedom.rank(kept | self.bins, known) == freedom.rank(kept, known):
            return None
        own = freedom.felt(self.bins) - freedom.felt(kept) - {*known}
        names = [rest.specs[column].name for column in sorted(own)]
        if not names:
            return "the other data cannot tell its free parameters apart"
        return f"no other data measure {listed(names, 3)}"


def read_regions(problem: Problem, regions: Blind) -> dict[str, Bools]:
    """Return each channel's bins that `regions` names, as a mask over all bins; by default all."""
    named = [regions] if isinstance(regions, str) else regions
    for name in named if isinstance(named, Mapping | list | tuple | set) else ():
        if isinstance(name, str) and name not in problem.channels:
            raise unknown("channel", name, problem.channels)
    wanted = blind_channels(True if regions is None else regions, problem.channels)
    by_name = isinstance(named, Mapping) or (
        isinstance(named, list | tuple | set) and all(isinstance(name, str) for name in named)
    )
    if regions is not None and not by_name:
        wanted |= dict.fromkeys(_controls(problem))
    places = {}
    for part in problem.parts:
        try:
            own = blind_bins(wanted[part.name], part.axes, part.name)
        except InputError as error:
            raise InputError(f"regions are written as for blind=, and {error}") from None
        if own.any():
            if regions is not None:
                _require_separable(part, own)
            places[part.name] = np.zeros(problem.bins, dtype=bool)
            places[part.name][problem.cells[part.name]] = own
    if not places:
        raise InputError(f"regions={regions!r} names no bin")
    return places


def _controls(problem: Problem) -> Iterator[str]:
    """Yield the control regions of transfer factors and ABCD, which their ``blind=`` spares.

    They follow the regions that they serve, so from the end each brings new free yields.
    """
    seen: set[str] = set()
    for part in reversed(problem.parts):
        factors = (factor for term in part.terms for factor in term.factors)
        own = {name for each in factors if isinstance(each, Yields) for name in each.parameters}
        if own - seen:
            yield part.name
        seen |= own


def _require_separable(part: Channel, bins: Bools) -> None:
    if not (bins & ~part.blind[: part.cells]).any():
        return
    if "saturated" not in part.likelihood.tests:
        raise InputError(f"channel {part.name!r} cannot be left out: {UNBINNED}")
    weighted = part.likelihood.counts and part.likelihood.variances(part.observed) is not None
    if weighted and not bins.all():
        raise InputError(
            f"channel {part.name!r} can only be left out whole: its data are weighted, and the "
            "errors of each bin have been taken from its neighbours too"
        )


def omissions(problem: Problem, places: Mapping[str, Bools], *, in_turn: bool) -> list[Omission]:
    """Leave out each of the `places` in turn; or all together, to add each back alone."""
    parts = [part for part in problem.parts if part.name in places]
    if in_turn:
        if sum(problem.support.used[bins].any() for bins in places.values()) < 2:
            raise InputError(
                "to leave out each channel in turn needs two with visible data: name a window, "
                "as in regions=(120, 130), or use gof"
            )
        own = zip(parts, places.values(), strict=True)
        return [Omission(part, bins, without(problem, bins), problem) for part, bins in own]
    everything = np.any([*places.values()], axis=0)
    rest = without(problem, everything)
    if not (rest.support.used & rest.binned).any():
        raise InputError(
            "no bin is left to fit: outside the regions, all are blind or expect nothing"
        )
    return [
        Omission(part, bins, rest, without(problem, everything & ~bins))
        for part, bins in zip(parts, places.values(), strict=True)
    ]


def without(problem: Problem, bins: Bools) -> Problem:
    """Return the model that has never seen the data in `bins`."""
    if not (bins & ~problem.blind).any():
        return problem
    parts = []
    for part in problem.parts:
        hidden = bins[problem.slices[part.name]]
        observed = np.where(hidden, 0, part.observed)
        parts.append(replace(part, observed=observed, blind=part.blind | hidden))
    gone = {part.name for part in parts if part.blind.all()}
    # Without data all members of an envelope fit alike, so one will do.
    choices = (c.at(c.allowed[0]) if gone >= {*c.channels} else c for c in problem.choices)
    return problem.variant(parts=tuple(parts), choices=tuple(choices))


def unmeasured(problem: Problem, rest: Problem, chosen: Collection[str]) -> dict[str, float]:
    """Return 0 for each strength whose signal `rest` lacks, unless the user has `chosen` it."""
    held = hold_hidden_signal(rest, NEARLY_ALL).fixed & ~problem.fixed
    lacking = (poi for poi in problem.pois if held[problem.index[poi]] and poi not in chosen)
    return {poi: 0.0 for poi in lacking if not _needs(rest, poi)}


def _needs(rest: Problem, poi: str) -> bool:
    """Say whether the data of `rest` rule out 0 for a strength, as for that of a background."""
    if not rest.support.free[rest.index[poi]]:
        return False
    held = rest.fix({poi: 0.0})
    if not held.support.used.any() or rest.data[: rest.bins][~held.support.used].any():
        return True
    try:
        at_zero, free = (fit_observed(each).best.total[0] for each in (held, rest))
    except FitError:
        return False
    return bool(at_zero - free > RULED_OUT)
