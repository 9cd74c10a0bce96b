"""P-values from the statistics of toys."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.errors import FitError, InputError

MAX_FAILED = 0.01
ONE_SIGMA = 0.6827
DEVIANCE_TIE = 1e-5
"""Deviances this close are equal, as far as a fit can tell."""

BOUND_RISK = 0.05
"""A bound from toys holds at 95% confidence."""


class Tail(NamedTuple):
    """A p-value, and the Clopper-Pearson interval (68%) for the probability behind it."""

    pvalue: float
    interval: tuple[float, float]


def tail(samples: Floats, observed: float, *, failed: int = 0, tie: float = DEVIANCE_TIE) -> Tail:
    """Return ``(k + 1) / (N + 1)`` for ``k`` of ``N`` `samples` at or above `observed`.

    The interval covers the `failed` toys on whichever side they would have fallen.
    """
    beyond = int(np.count_nonzero(samples >= observed - tie))
    pvalue, total = (beyond + 1) / (samples.size + 1), samples.size + failed
    low, high = clopper_pearson(beyond, total)[0], clopper_pearson(beyond + failed, total)[1]
    return Tail(pvalue, (low, max(high, pvalue)))


def upper_bound(toys: int, seen: int = 0) -> float:
    """Return the bound on a probability that `seen` of `toys` show; for none about ``3 / toys``."""
    if not seen:
        return float(1 - BOUND_RISK ** (1 / toys))
    return clopper_pearson(seen, toys, 1 - 2 * BOUND_RISK)[1]


def pvalue_or_bound(samples: Floats, observed: float, confident: bool = True) -> float:
    """Return the p-value, or its upper bound if none of the `samples` reaches `observed`.

    Unless `confident`, that bound is the p-value itself, and holds at only 63%.
    """
    if confident and beyond_all(samples, observed):
        return upper_bound(samples.size)
    return tail(samples, observed).pvalue


def beyond_all(samples: Floats, observed: float) -> bool:
    """Say whether there are `samples`, and none reaches `observed`."""
    return bool(samples.size and samples.max() < observed - DEVIANCE_TIE)


def clopper_pearson(successes: int, trials: int, cl: float = ONE_SIGMA) -> tuple[float, float]:
    """Return the exact central interval for a binomial probability."""
    rest, alpha = trials - successes, (1 - cl) / 2
    low = special.betaincinv(successes, rest + 1, alpha) if successes else 0.0
    high = special.betaincinv(successes + 1, rest, 1 - alpha) if rest else 1.0
    return float(low), float(high)


def smallest_pvalue(tests: Sequence[tuple[Floats, float, float]], *, failed: int = 0) -> Tail:
    """Calibrate the smallest p-value of several tests on the toys that they share.

    Each test is its samples, its observed value and its tie. The data and every toy get
    a p-value from their rank among all of them, so that none is treated differently.
    """
    extreme = np.zeros(tests[0][0].size + 1)
    for samples, observed, tie in tests:
        pooled = np.append(samples, observed)
        order = np.argsort(pooled)
        pooled = pooled[order]
        extreme[order] = np.maximum(extreme[order], np.searchsorted(pooled, pooled - tie))
    return tail(extreme[:-1], extreme[-1], failed=failed, tie=0)


def require_few_failed(failed: int, toys: int) -> None:
    """Refuse a set of toys of which more than 1% could not be fitted."""
    if failed > MAX_FAILED * toys:
        raise FitError(f"{failed} of {toys} toys could not be fitted, which is more than 1%")


def require_level(cl: float) -> None:
    """Refuse what is not a confidence level."""
    if not 0 < cl < 1:
        raise InputError(f"a confidence level lies between 0 and 1, not {cl!r}")
