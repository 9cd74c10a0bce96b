"""Differences between the minima of nested fits: their toys, and their degrees of freedom."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import lapack

from hepgof.arrays import Bools, Floats
from hepgof.errors import FitError
from hepgof.fitting.search import Profile, profile
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.problem import Problem
from hepgof.toys.blocks import Outcome
from hepgof.toys.pvalues import DEVIANCE_TIE, require_few_failed
from hepgof.toys.runner import Running, run_toys

DEPENDENT = 1e-12
"""A parameter whose effect others copy but for this share of its square is not measured apart.

Rounding leaves some 1e-15, and a polynomial of order 10 on half of its range has 1e-10.
"""

Drops: TypeAlias = Callable[[Floats, Profile], tuple[Floats, Bools]]
"""Takes datasets and their fits to the statistics ``(batch, tests)``, and to which converged."""


@dataclass(frozen=True, eq=False)
class Refits:
    """A model at its fit to the data, and the statistics that further fits give."""

    problem: Problem
    best: Profile
    drops: Drops

    @cached_property
    def observed(self) -> Floats:
        """The statistics of the data, found as those of a toy are."""
        found, good = self._test(self.problem.observed, self.best)
        if not good[0]:
            raise FitError("a fit of the data did not converge")
        return np.asarray(found[0])

    def toys(self, toys: int, seed: int, **running: Unpack[Running]) -> Floats:
        """Return the statistics of the toys that could be fitted, with a row for each."""
        if not toys:
            return np.empty((0, self.observed.size))
        found = run_toys(self, toys, seed, self.problem.block, **running).stacked["drops"]
        require_few_failed(toys - len(found), toys)
        return found

    def __call__(self, rng: Uniforms, size: int) -> Outcome:
        """Draw, fit and test a block of toys."""
        data = self.problem.draw(rng, self.best.values, size)
        found, good = self._test(data, profile(self.problem, data, self.best.values))
        return Outcome({"drops": found[good]})

    def _test(self, data: Floats, fitted: Profile) -> tuple[Floats, Bools]:
        with np.errstate(invalid="ignore"):  # Two fits that failed give inf - inf.
            found, converged = self.drops(data, fitted)
        good = fitted.converged & converged & np.isfinite(found).all(axis=1)
        return np.where(found < DEVIANCE_TIE, 0, found), good


class Freedom:
    """How many combinations of the floating parameters without a constraint some bins measure.

    That is the rank of the Jacobian in those bins. It is taken at an ordinary point and not
    at a fit, so it depends on no data, and with the first member of each envelope.
    """

    def __init__(self, problem: Problem) -> None:
        point = problem.probes[:1]
        free = ~problem.fixed & ~problem.constrained & problem.active(point[0])
        self.columns = free.nonzero()[0]
        slopes = np.nan_to_num(problem.objective.jacobian(point, self.columns)[1][0])
        # The rank stays, and a steep spectrum's tail then counts as much as its head.
        for axis in (1, 0):
            slopes /= np.maximum(abs(slopes).max(axis, keepdims=True, initial=0), 1e-300)
        self.slopes = sparse.csc_array(slopes)

    def rank(self, bins: Bools, known: ArrayLike = ()) -> int:
        """Count what `bins` measure, if the parameters in the columns `known` are held."""
        slopes = self.slopes[:, bins.nonzero()[0]]
        gram = (slopes @ slopes.T).toarray()
        felt = (gram.diagonal() > 0) & ~np.isin(self.columns, known)
        if not felt.any():
            return 0
        norms = np.sqrt(gram.diagonal()[felt])
        # Cholesky with pivoting stops at the rank, at a tenth of the cost of an SVD.
        return int(lapack.dpstrf(gram[np.ix_(felt, felt)] / norms / norms[:, None], DEPENDENT)[2])

    def felt(self, bins: Bools) -> set[int]:
        """Return the columns of the parameters that act on `bins`."""
        return {*self.columns[self.slopes[:, bins.nonzero()[0]].indices].tolist()}
