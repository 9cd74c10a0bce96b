"""A small p-value and its significance, from plain toys or from weighted ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.toys.importance import weighted_tail
from hepgof.toys.pvalues import DEVIANCE_TIE, pvalue_or_bound, tail


@dataclass(frozen=True, eq=False)
class WeightedToys:
    """Toys with and without signals, weighted to stand for background alone.

    Attributes
    ----------
    samples, log_weights
        For each toy its ``q0``, in a scan at each mass, and the logarithm of its weight.
        The mean weight is 1.
    failed
        How many further toys could not be fitted.
    """

    samples: Floats
    log_weights: Floats
    failed: int

    @staticmethod
    def joined(sets: Sequence["WeightedToys | None"]) -> "WeightedToys | None":
        """Return all toys of `sets`. Each keeps its weight, whichever mixture it is from."""
        if not (found := [each for each in sets if each]):
            return None
        return WeightedToys(
            np.concatenate([each.samples for each in found]),
            np.concatenate([each.log_weights for each in found]),
            sum(each.failed for each in found),
        )

    def at(self, mass: int | None) -> "WeightedToys":
        """Return the toys with ``q0`` at one mass, or with their largest for None."""
        return WeightedToys(statistic_at(self.samples, mass), self.log_weights, self.failed)


def statistic_at(samples: Floats, mass: int | None) -> Floats:
    """Return each toy's ``q0`` at one mass, or its largest for None."""
    return np.fmax.reduce(samples, axis=1) if mass is None else samples[:, mass]


def z_value(pvalue: float) -> float:
    """Return the one-sided significance of a p-value, or 0 if that is above a half."""
    return max(0.0, -float(special.ndtri(pvalue)))


class Estimate(NamedTuple):
    """A p-value from toys.

    Attributes
    ----------
    error, interval
        Its Monte-Carlo standard error, which a bound lacks, and its 68% interval.
    effective
        The toys that reach the data; if weighted, how many of equal weight they are worth.
    toys, failed
        How many toys it comes from, and how many of those could not be fitted.
    unused
        How many weighted toys were run, if they are worth too few to be used.
    """

    pvalue: float
    error: float | None
    interval: tuple[float, float]
    effective: float
    toys: int
    failed: int
    weighted: bool = False
    unused: int = 0

    @property
    def is_bound(self) -> bool:
        """Whether the p-value is only an upper bound."""
        return self.error is None

    @property
    def z(self) -> float:
        """The significance."""
        return z_value(self.pvalue)

    @property
    def z_error(self) -> float | None:
        """The Monte-Carlo standard error of `z`."""
        if self.error is None:
            return None
        return (z_value(self.pvalue - self.error) - z_value(min(self.pvalue + self.error, 1))) / 2

    @property
    def basis(self) -> str:
        """The toys, in words."""
        if self.weighted:
            return f"{self.toys} weighted toys, worth {self.effective:.0f} in the tail"
        plain = f"{self.toys} toy{'s' * (self.toys != 1)}"
        if self.unused:
            return f"{plain} without signal; {self.unused} weighted are worth too few"
        return plain


def estimate(
    plain: Floats,
    failed: int,
    weighted: WeightedToys | None,
    observed: float,
    confident: bool = True,
) -> Estimate:
    """Return the p-value from the toys that know it better.

    If the weights have degenerated and no plain toy reaches `observed`, it is their bound.
    """
    beyond, unused = int(np.count_nonzero(plain >= observed - DEVIANCE_TIE)), 0
    # Every toy reaches a statistic of 0, which weights would only blur.
    if weighted and observed > 0:
        found = weighted_tail(weighted.samples, weighted.log_weights, observed)
        toys = weighted.samples.size + weighted.failed
        if not found.sound:
            unused = toys
        elif found.effective > beyond:
            p, error, effective = found
            ends = p - error, min(p + error, 1)
            return Estimate(p, error, ends, effective, toys, weighted.failed, True)
    if not plain.size:
        return Estimate(1.0, None, (0.0, 1.0), 0, failed, failed, unused=unused)
    p, ends = pvalue_or_bound(plain, observed, confident), tail(plain, observed, failed=failed)[1]
    spread = math.sqrt(p * (1 - p) / (plain.size + 1)) if beyond else None
    # The binomial error vanishes if every toy reaches the data, though the next might not.
    if beyond == plain.size and observed > 0:
        spread = p - ends[0]
    return Estimate(p, spread, ends, beyond, plain.size + failed, failed, unused=unused)
