"""Pearson's and Neyman's chi-squares as the quantity that a fit to counts minimises."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.models.likelihoods.base import Terms
from hepgof.models.likelihoods.poisson import Poisson

EMPTY = 0.05
"""A smaller count is the fitter's barrier in an empty bin."""


class _ChiSquare(Poisson):
    """Poisson counts, fitted by least squares. The saturated statistic is that chi-square."""

    @abstractmethod
    def _bins(self, n: Floats, nu: Floats, exponential: bool) -> Terms:
        """Return each bin's chi-square, slope and curvature."""

    def terms(self, data: Floats, expected: Floats, exponential: bool) -> Terms:
        """Return the chi-square; infinite for a negative rate."""
        with np.errstate(all="ignore"):
            found = self._bins(data, np.maximum(abs(expected), 1e-100), exponential)
        used = ~np.isnan(data)
        chi2, slope, weight = (np.where(used, each * self._factor, 0) for each in found)
        negative = (used & ~(expected >= 0)).any(axis=1)
        return Terms(np.where(negative, np.inf, chi2.sum(axis=1)), slope, weight)

    def statistic(self, test: str, data: Floats, expected: Floats, used: Bools) -> Floats:
        """Apply `hepgof.stats` to the counts."""
        return super().statistic(self.name if test == "saturated" else test, data, expected, used)


class Pearson(_ChiSquare):
    """``sum((n - nu)^2 / nu)``, which raises the fitted yield by about half of itself."""

    name: ClassVar[str] = "pearson"

    def _bins(self, n: Floats, nu: Floats, exponential: bool) -> Terms:
        square = np.minimum(n / nu, 1e50) ** 2
        weight = (1 + square if exponential else 0.006 + 2 * square) / nu
        return Terms((n - nu) ** 2 / nu, 1 - square, weight)


class Neyman(_ChiSquare):
    """``sum((n - nu)^2 / n)`` over filled bins, which lowers the fitted yield by about itself."""

    name: ClassVar[str] = "neyman"

    def _bins(self, n: Floats, nu: Floats, exponential: bool) -> Terms:
        filled = n > EMPTY
        return Terms(
            np.where(filled, (n - nu) ** 2 / n, -2 * n * np.log(nu / (1 + nu))),
            np.where(filled, 2 * (nu - n) / n, -2 * n / (nu * (1 + nu))),
            np.where(filled, 2 / n, 2 * (n + 1e-6 * nu) / nu**2),
        )
