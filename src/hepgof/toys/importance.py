"""Importance sampling: toys from a mixture of points, weighted to stand for any one of them.

The weight is the toy's probability at that point over its probability in the whole mixture
(the balance heuristic of Veach and Guibas). A point that is part of the mixture has weights
of at most one over its share, so a badly placed component only wastes its toys.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from hepgof.arrays import Floats, Ints
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.problem import Problem
from hepgof.toys.densities import log_densities, weighable
from hepgof.toys.pvalues import DEVIANCE_TIE

FEWEST_EFFECTIVE = 25
"""A tail that rests on fewer effective toys is known to less than 20%, and its error is noise."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """Points of a model that is `weighable`, from which a task draws its toys.

    Attributes
    ----------
    shares
        How often each point is drawn, in any unit; by default all equally.
    """

    problem: Problem
    points: Floats
    shares: Floats | None = None

    def __post_init__(self) -> None:
        assert weighable(self.problem)

    @property
    def _shares(self) -> Floats:
        shares = np.ones(len(self.points)) if self.shares is None else self.shares
        return np.asarray(shares / shares.sum())

    def draw(self, rng: Uniforms, size: int) -> Floats:
        """Draw `size` datasets, each from a point that it picks at random."""
        return self.problem.draw(rng, self.points[pick(rng, size, self._shares)], size)

    def log_weights(self, data: Floats, targets: Floats) -> Floats:
        """Return the logarithms of the weights, ``(toys, targets)``, for each of `targets`."""
        found = log_densities(self.problem, data, np.vstack([self.points, targets]))
        own, wanted = np.hsplit(found, [len(self.points)])
        mixed = special.logsumexp(own, axis=1, b=self._shares, keepdims=True)
        return np.asarray(wanted - np.where(np.isneginf(wanted), 0, mixed))


def pick(rng: Uniforms, size: int, shares: Floats) -> Ints:
    """Draw an index for each toy, with probabilities `shares`."""
    return np.searchsorted(shares.cumsum()[:-1], rng.random((size,)), side="right")


class WeightedTail(NamedTuple):
    """A probability from weighted toys.

    Attributes
    ----------
    error
        Its Monte-Carlo standard error.
    effective
        How many toys of equal weight those in the tail are worth (Kish).
    """

    pvalue: float
    error: float
    effective: float

    @property
    def sound(self) -> bool:
        """Whether enough toys share the weight for `pvalue` and `error` to be quoted."""
        return self.effective >= FEWEST_EFFECTIVE and self.pvalue > 0


def weighted_tail(
    samples: Floats, log_weights: Floats, observed: float, *, tie: float = DEVIANCE_TIE
) -> WeightedTail:
    """Return the probability of `samples` at or above `observed`: the mean weight beyond it.

    The weights are not scaled to a mean of 1, which would bring the noise of the bulk into the
    tail. For a lower tail, negate `samples` and `observed`.
    """
    beyond = log_weights[(samples >= observed - tie) & (log_weights > -np.inf)]
    if not beyond.size:
        return WeightedTail(0.0, 0.0, 0.0)
    weights = np.exp(beyond - beyond.max())
    effective = float(weights.sum() ** 2 / (weights @ weights))
    pvalue = min(math.exp(beyond.max()) * float(weights.sum()) / samples.size, 1.0)
    error = pvalue * math.sqrt(max(1 / effective - 1 / samples.size, 0))
    return WeightedTail(pvalue, error, effective)
