"""Regions whose main background comes from the data, with the known samples in them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.builders.assembly import assemble
from hepgof.builders.backgrounds import LEAST_LEFT, grid_of, with_background
from hepgof.builders.blinding import hold_hidden_signal
from hepgof.builders.histograms import Inputs, read_inputs
from hepgof.builders.laying import Addition
from hepgof.builders.signal import Signals, signal_pieces, signals_for
from hepgof.errors import InputError
from hepgof.models.channel import Blind, Channel, blind_bins, observe
from hepgof.models.factors.histfactory import Modifier, Template
from hepgof.models.factors.shaped import Shaped
from hepgof.models.problem import Problem
from hepgof.models.terms import Term
from hepgof.parameters import Parameter, free_yield
from hepgof.shapes.base import Fixed

ESTIMATED = "data-driven"
"""The name of the sample that is estimated from the data."""

LEAST_START = 0.5
"""The events that the free yield of an empty bin starts from, so that every bin has a rate."""


class Region(NamedTuple):
    """A channel with its known backgrounds, and the signals that are still to join it."""

    channel: Channel
    signal: Addition
    background: Addition
    signals: Signals

    @classmethod
    def of(cls, name: str, inputs: Inputs, valid: Bools, blind: Blind = None) -> "Region":
        """Lay a region's samples. Outside the `valid` bins it has no data, and expects nothing."""
        hidden = blind_bins(blind, inputs.data.axes, name) & valid
        channel = replace(observe(name, inputs.data, hidden | ~valid), blind=hidden)
        grid = replace(grid_of(channel), visible=valid & ~hidden)
        known = Addition([], [], [])
        if inputs.background:
            if ESTIMATED in inputs.background:
                raise InputError(f"a known background may not be called {ESTIMATED!r}")
            known = with_background(channel, inputs.background, grid, beside=True)[1]
        signal = signals_for(channel, signal_pieces(channel, inputs.signals, grid))
        known, signal = _within(known, valid), _within(signal, valid)
        return cls(channel.adding(known.terms), signal, known, inputs.signals)

    @property
    def left(self) -> Floats:
        """The counts that its known backgrounds leave to be described, before any fit."""
        counts = self.channel.observed
        if not self.channel.terms:
            return counts
        problem = Problem([self.channel], self.background.specs)
        known = problem.objective.expected(problem.start[None])[0]
        return np.asarray(np.clip(counts - known, LEAST_LEFT * counts, counts))

    def adding(self, added: Addition) -> "Region":
        """Return the region with a further background."""
        whole = Addition.of([added, self.background])
        return self._replace(channel=self.channel.adding(added.terms), background=whole)


def read_one(name: str, data: Any, background: Any, signal: Any) -> Inputs:
    """Read the data and the samples of one region."""
    found = read_inputs(background, data, signal, name, "background")
    if [*found] != [name]:
        raise InputError(
            f"region {name!r} has the categories {', '.join(map(repr, found))}: pick one, as in "
            "h[{'region': 'fail'}]"
        )
    return found[name]


def _within(samples: Addition, valid: Bools) -> Addition:
    """Empty some samples outside the `valid` bins, and fix the parameters that act only there."""
    if valid.all():
        return samples

    def masked(term: Term) -> Term:
        first, *rest = term.factors
        if isinstance(first, Template):
            return replace(term, factors=(first.mapped(lambda x: x * valid), *rest))
        return replace(term, factors=(*term.factors, Shaped(Fixed(valid.astype(float)), "")))

    factors = (factor for term in samples.terms for factor in term.factors)
    idle = {name for factor in factors for name, i in factor.footprints.items() if not valid[i]}
    specs = [
        replace(each, fixed=True, constraint=None) if each.name in idle else each
        for each in samples.specs
    ]
    return Addition([*map(masked, samples.terms)], specs, samples.choices)


def free_in_each_bin(name: str, starts: Floats, valid: Bools) -> tuple[Modifier, list[Parameter]]:
    """Return a shapefactor, ``name[bin]``, which is fixed at 0 outside the `valid` bins."""
    specs = [
        free_yield(f"{name}[{i}]", start, start)
        if used
        else Parameter(f"{name}[{i}]", 0.0, fixed=True)
        for i, (start, used) in enumerate(zip(starts.tolist(), valid, strict=True))
    ]
    return Modifier("shapefactor", name, tuple(each.name for each in specs)), specs


def join(searched: Mapping[str, Region], controls: Mapping[str, Region]) -> Problem:
    """Return the model of the regions in which a signal is `searched`, and of their `controls`."""
    regions = [*searched.values(), *controls.values()]
    sought = {poi for each in searched.values() for poi, _ in each.signals.values()}
    for name, control in controls.items():
        if strays := sorted({poi for poi, _ in control.signals.values()} - sought):
            raise InputError(
                f"the signal strength {strays[0]!r} is in the control region {name!r} and not in "
                f"{' or '.join(map(repr, searched))} (which has {sorted(sought) or 'none'}): give "
                "a signal the same key in every region, or none in any"
            )
    signals = {f"{i} {n}": x for i, each in enumerate(regions) for n, x in each.signals.items()}
    problem = assemble([each[:3] for each in regions], signals)
    if not problem.blind.any():
        return problem
    # Free yields absorb any signal in a control region, so only the others can show one.
    alone = Problem(
        problem.parts[: len(searched)], problem.specs, pois=problem.pois, choices=problem.choices
    )
    return problem.variant(specs=hold_hidden_signal(alone).specs)
