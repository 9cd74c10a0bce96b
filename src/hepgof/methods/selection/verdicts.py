"""One test on a ladder: how many toys it takes, and what they say."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.methods.result import since
from hepgof.tables import number
from hepgof.toys.pvalues import DEVIANCE_TIE, beyond_all, tail, upper_bound
from hepgof.toys.sequential import RISK, Plan

Sampler = Callable[[int], tuple[Floats, int]]
"""Returns the statistics of so many toys, and how many failed."""


@dataclass(frozen=True, eq=False)
class Verdict:
    """One test on the ladder, by toys and asymptotically. What does not exist is None.

    Attributes
    ----------
    reason
        Why a value is missing.
    toys
        How many toys the p-value rests on. Files of format 1 do not say.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.select_order(data, PowerLaw, blind=(120, 130), toys=100)
    >>> verdict = result.steps[0].gof
    >>> round(verdict.statistic), verdict.pvalue > 0.05
    (80, True)
    """

    statistic: float | None = None
    toy_pvalue: float | None = None
    interval: tuple[float, float] | None = None
    asymptotic_pvalue: float | None = None
    samples: Floats = field(default_factory=lambda: np.empty(0), repr=False)
    reason: str | None = field(default=None, metadata=since(2))
    toys: int | None = field(default=None, metadata=since(2))

    @property
    def pvalue(self) -> float | None:
        """The p-value that decides: from toys, if there are any."""
        return self.asymptotic_pvalue if self.toy_pvalue is None else self.toy_pvalue

    def borderline(self, threshold: float) -> bool:
        """Say whether other toys might well put the p-value across `threshold`."""
        return self.interval is not None and self.interval[0] <= threshold <= self.interval[1]


def toy_pvalue_text(test: Verdict) -> str:
    """Write the toys' p-value down to the first digit of its error, or else its bound."""
    pvalue = test.toy_pvalue
    if pvalue is None or test.interval is None:
        return "-"
    if test.statistic is not None and beyond_all(test.samples, test.statistic):
        # The bound takes over any allowance for several directions from the p-value.
        scale = pvalue * (test.samples.size + 1)
        return f"< {number(min(scale * upper_bound(test.samples.size), 1), 2)}"
    error = (test.interval[1] - test.interval[0]) / 2
    return f"{pvalue:.{-math.floor(math.log10(error))}f}"


def fit_level(gof: Verdict) -> float:
    """Return a fit's p-value for cuts that may lie below ``1 / toys``; 0 if it has none.

    Where no toy reaches the data, their p-value cannot tell a fluctuation from a useless
    function. A gamma distribution with their mean and variance does; it is never quoted.
    """
    pvalue = gof.pvalue or 0.0
    if gof.statistic is None or not beyond_all(gof.samples, gof.statistic):
        return pvalue
    return min(pvalue, _gamma_tail(gof.samples, gof.statistic))


def _gamma_tail(samples: Floats, statistic: float) -> float:
    mean = max(samples.mean(), DEVIANCE_TIE)
    scale = samples.var() / mean or 2.0  # That of a chi-square, if the toys do not vary.
    return float(special.gammaincc(mean / scale, statistic / scale))


def _far_below(samples: Floats, statistic: float, level: float) -> bool:
    """Say whether `fit_level` is under `level` by more than the toys' mean and variance err."""
    if not beyond_all(samples, statistic):
        return False
    z = -special.ndtri(level)
    error = math.sqrt((1 + z**2 / 2) / samples.size)
    return bool(_gamma_tail(samples, statistic) < special.ndtr(special.ndtri(RISK) * error - z))


def by_toys(statistic: float, samples: Floats, failed: int) -> Verdict:
    """Return the verdict of a fixed number of toys."""
    found = tail(samples, statistic, failed=failed)
    return Verdict(statistic, found.pvalue, found.interval, samples=samples, toys=samples.size)


def until_clear(
    statistic: float, sampler: Sampler, cuts: frozenset[float], levels: frozenset[float]
) -> Verdict:
    """Take toys until the p-value is clear of the `cuts`, and `fit_level` of the `levels`."""
    plan = Plan(cuts | levels)
    for toys in plan.looks():
        samples, failed = sampler(toys)
        beyond = int(np.count_nonzero(samples >= statistic - DEVIANCE_TIE))
        if plan.clear(beyond, toys):
            break
        # Stopping here only overstates the p-value, which lies below what these toys can give.
        if (
            levels
            and Plan(cuts).clear(beyond, toys)
            and _far_below(samples, statistic, min(levels | {1 / (toys + 1)}))
        ):
            return by_toys(statistic, samples, failed)
    pvalue, (low, high) = (
        plan.pvalue(beyond, toys),
        tail(samples, statistic, failed=failed).interval,
    )
    interval = min(low, pvalue), max(high, pvalue)
    return Verdict(statistic, pvalue, interval, samples=samples, toys=toys)
