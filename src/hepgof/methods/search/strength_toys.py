"""Toys that are fitted at the strengths under test, for limits and intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepgof.arrays import Floats
from hepgof.fitting.crossings import profile_at
from hepgof.fitting.search import profile
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.problem import Problem
from hepgof.toys.blocks import Outcome
from hepgof.toys.distinct import countable, labels, log_chances
from hepgof.toys.importance import Mixture
from hepgof.toys.runner import Running, run_toys


@dataclass(frozen=True, eq=False)
class StrengthToys:
    """Draws toys from the points `truths` alike, and profiles them at the strengths of `tested`.

    Attributes
    ----------
    tested
        Points, at which the fits start. They do not change the toys.
    free
        Whether to fit the strength too. A second look at the same toys need not.
    mixture
        The whole of which these toys are a part, if they are to be weighted. Its first point
        has no signal.
    """

    problem: Problem
    column: int
    truths: Floats
    tested: Floats
    free: bool = True
    mixture: Mixture | None = None

    def run(self, toys: int, seed: int, stream: Sequence[int], running: Running) -> Outcome:
        """Run the toys."""
        return run_toys(self, toys, seed, self.problem.block, stream, **running)

    def __call__(self, rng: Uniforms, size: int) -> Outcome:
        """Return a row for every toy.

        ``held`` and ``free`` are penalised deviances, NaN where a fit failed, and ``best`` is the
        fitted strength. Toys that are `countable` have their ``labels`` and ``chances``. With a
        `mixture`, ``null`` and ``weights`` are log weights for no signal and for each of `tested`.
        """
        problem, found = self.problem, {}
        if len(self.truths) > 1:
            data = Mixture(problem, self.truths).draw(rng, size)
        else:
            data = problem.draw(rng, self.truths, size)
        names, places = None, np.arange(size)
        if countable(problem):
            names, first, places = np.unique(labels(data), return_index=True, return_inverse=True)
            data, whole = data[first], self.mixture
            points = whole.points if whole else self.truths
            shares = np.ones(len(points)) if whole is None or whole.shares is None else whole.shares
            found["chances"] = log_chances(problem, data, points, shares)
        if self.mixture:
            targets = np.vstack([self.mixture.points[:1], self.tested])
            weights = self.mixture.log_weights(data, targets)
            found["null"], found["weights"] = weights[:, 0], weights[:, 1:]
        found |= self._fit(data)
        rows = {key: each[places] for key, each in found.items()}
        return Outcome(rows if names is None else {**rows, "labels": names[places]})

    def _fit(self, data: Floats) -> dict[str, Floats]:
        found = {"held": np.empty((len(data), len(self.tested)))}
        for i, point in enumerate(self.tested):
            strengths = np.full(len(data), point[self.column])
            held = profile_at(self.problem, data, point[None], self.column, strengths)
            found["held"][:, i] = np.where(
                held.converged | np.isinf(held.total), held.total, np.nan
            )
        if self.free:
            free = profile(self.problem, data, self.truths[:1])
            found["free"] = np.where(free.converged, free.total, np.nan)
            found["best"] = free.values[:, self.column]
        return found
