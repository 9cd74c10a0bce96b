"""The toys of a bias study."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.variations import with_backgrounds
from hepgof.errors import FitError
from hepgof.fitting.search import profile
from hepgof.methods.bias.pulls import measure_pulls
from hepgof.models.envelope import Envelope
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.problem import Problem
from hepgof.models.translation import translate
from hepgof.shapes import Shape
from hepgof.toys.blocks import Outcome

Procedure = Callable[[Floats], Any]
"""Chooses one channel's background from a toy's counts in all bins."""


@dataclass(frozen=True, eq=False)
class BiasToys:
    """Draws toys from a truth, and measures their pulls with each of `fits` from its start."""

    truth: Problem
    point: Floats
    fits: Sequence[tuple[Problem, Floats]]
    parameter: str
    injected: float
    width: float
    facing: bool
    procedures: Mapping[str, Procedure]

    @classmethod
    def of(
        cls,
        truth: Problem,
        point: Floats,
        fits: Mapping[str, Problem],
        parameter: str,
        injected: float,
        pull: str,
        procedures: Mapping[str, Procedure],
    ) -> "BiasToys":
        """Start each fit from its minimum on the truth's Asimov data."""
        first = next(iter(fits.values()))
        column = first.index[parameter]
        asimov = translate(truth.asimov(point), truth, first)
        starts = [profile(problem, asimov, problem.start[None]).values for problem in fits.values()]
        width = math.sqrt(2 / max(first.objective(starts[0], asimov).diagonal()[0, column], 1e-12))
        pairs = list(zip(fits.values(), starts, strict=True))
        return cls(truth, point, pairs, parameter, injected, width, pull == "facing", procedures)

    def __call__(self, rng: Uniforms, size: int) -> Outcome:
        """Return, for each fit, the numbers and the winners of the toys that it could fit."""
        first = self.fits[0][0]
        drawn = self.truth.draw(rng, self.point, size, exact=True)
        data = translate(drawn, self.truth, first, rng)
        found = [[self._measure(problem, data, start)] for problem, start in self.fits]
        if self.procedures:
            found.append([each for row in data for each in self._rebuilt(first, row)])
        stacked = {}
        for i, parts in enumerate(found):
            stacked[f"numbers {i}"] = np.vstack([np.empty((0, 4)), *(part[0] for part in parts)])
            stacked[f"winners {i}"] = np.array(
                [name for part in parts for name in part[1]], dtype=str
            )
        return Outcome(stacked)

    def _measure(self, problem: Problem, data: Floats, start: Floats) -> tuple[Floats, list[str]]:
        found = measure_pulls(
            problem,
            data,
            start,
            self.injected,
            self.width,
            facing=self.facing,
            parameter=self.parameter,
        )
        winners = [
            choice.members[pick]
            if len(problem.choices) == 1
            else f"{choice.name}: {choice.members[pick]}"
            for choice, picks in zip(problem.choices, found.picks[found.good].T, strict=True)
            for pick in picks
            if len(choice.allowed) > 1 or self.procedures
        ]
        return np.column_stack(found[1:5])[found.good], winners

    def _rebuilt(self, problem: Problem, row: Floats) -> list[tuple[Floats, list[str]]]:
        """Measure one toy with the backgrounds that it chooses itself; nothing if it has none."""
        counts = np.nan_to_num(row)
        try:
            chosen = {name: procedure(counts) for name, procedure in self.procedures.items()}
        except FitError:
            return []
        if any(each is None for each in chosen.values()):
            return []
        named = {n: Envelope([b]) if isinstance(b, Shape) else b for n, b in chosen.items()}
        own = with_backgrounds(problem, named)
        data = translate(row[None], problem, own)
        return [self._measure(own, data, own.start[None])]
