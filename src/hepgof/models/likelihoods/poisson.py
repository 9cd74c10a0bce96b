"""How counts scatter about their expectation: each bin's deviance, and its toys."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hepgof import stats
from hepgof.arrays import Bools, Floats
from hepgof.compiled import kernel, plain
from hepgof.models.likelihoods.base import Likelihood, Terms
from hepgof.models.likelihoods.sampling import Uniforms, draw_counts, draw_multinomial
from hepgof.models.rates import Component, PullBack, Slots
from hepgof.stats import poisson_deviance


@dataclass(frozen=True, eq=False)
class Poisson(Likelihood):
    """Poisson counts, or the scaled Poisson of Bohm and Zech for weighted ones.

    Attributes
    ----------
    scale
        Per bin, the mean weight over the mean squared weight. None if unweighted.
    emptied
        How many bins count as empty because negative weights took them below zero.
    """

    name: ClassVar[str] = "poisson"
    tests: ClassVar[tuple[str, ...]] = (
        "saturated",
        "ks",
        "ad",
        "runs",
        "pearson",
        "neyman",
        "window",
    )
    scale: Floats | None = None
    emptied: int = 0

    def terms(self, data: Floats, expected: Floats, exponential: bool) -> Terms:
        """Return the Baker-Cousins deviance."""
        terms = Terms(np.empty(len(data)), np.empty(data.shape), np.empty(data.shape))
        scale = np.ones(data.shape[1]) if self.scale is None else self.scale
        _poisson_terms(plain(data), plain(expected), scale, exponential, *terms)
        return terms

    def sample(self, rng: Uniforms, expected: Floats, observed: Floats) -> Floats:
        """Draw counts, and weight them as the data are."""
        if self.scale is None:
            return draw_counts(rng, expected)
        return draw_counts(rng, expected * self.scale) / self.scale

    def statistic(self, test: str, data: Floats, expected: Floats, used: Bools) -> Floats:
        """Apply `hepgof.stats` to the counts, or to the effective counts if weighted."""
        # Cumulatives must keep the weights of their bins relative to each other.
        factor = self._factor[used if self._factor.size > 1 else 0]
        factor = factor.mean() if test in ("ks", "ad") else factor
        n, nu = (
            np.ascontiguousarray(each if used.all() else each[:, used]) for each in (data, expected)
        )
        if self.scale is not None or test == "window":
            n, nu = n * factor, nu * factor
        if test in ("pearson", "neyman"):
            return np.asarray(getattr(stats, test)(n, nu))
        loop, shape = _LOOPS[test]
        result = np.empty((len(n), *shape))
        loop(n, nu, result)
        return result

    def pulls(self, data: Floats, expected: Floats) -> Floats:
        """Return Pearson's residuals."""
        return (data - expected) * np.sqrt(self._factor / np.maximum(expected, 1e-300))

    def significances(self, data: Floats, expected: Floats) -> Floats:
        """Return the significances of the Poisson tail probabilities."""
        return np.asarray(
            stats.residuals(data * self._factor, np.maximum(expected, 0) * self._factor)
        )

    def linearise(
        self, data: Floats, rates: Component, slots: Slots, values: Floats
    ) -> tuple[Terms, PullBack]:
        """Leave the chain rule to the rates: independent bins need no other basis."""
        total, pull_back = rates.linearise(values, slots)
        return self.terms(data, total, rates.exponential), pull_back

    def isolate(self, data: Floats, expected: Floats, jacobian: Floats) -> tuple[Floats, Floats]:
        """Return each bin's own deviance, and its `jacobian` over the Poisson error."""
        n, nu = ((each * self._factor).reshape(-1, 1) for each in (data, expected))
        alone = type(self)().terms(n, nu, False).deviance.reshape(data.shape)
        return alone, jacobian * np.sqrt(self._factor / np.maximum(expected, 1e-100))[:, None]

    @property
    def note(self) -> str:
        """What a heading should say about it, if anything."""
        named = [super().note] if self.name != Poisson.name else []
        weighted = ["weighted data (scaled Poisson)"] * (self.scale is not None)
        emptied = [f"{self.emptied} negative bin(s) taken as empty"] * bool(self.emptied)
        return ", ".join(named + weighted + emptied)

    def variances(self, data: Floats) -> Floats | None:
        """Return the variances that the fit assumes, if there are weights."""
        return None if self.scale is None else data / self.scale

    @property
    def _factor(self) -> Floats:
        return np.ones(1) if self.scale is None else self.scale


class Multinomial(Poisson):
    """Counts with a fixed total.

    The model's yield is free, and at its best value the Poisson deviance equals the
    multinomial one. Only the toys differ.
    """

    name: ClassVar[str] = "multinomial"

    def sample(self, rng: Uniforms, expected: Floats, observed: Floats) -> Floats:
        """Share the observed total among the bins. Weighted data have no fixed total."""
        if self.scale is not None:
            return super().sample(rng, expected, observed)
        shares = np.maximum(expected, 0)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        return draw_multinomial(rng, np.full(len(shares), round(observed.sum())), shares)


_LOOPS = {
    "saturated": (stats.deviances, ()),
    "ks": (stats.ks_distances, ()),
    "ad": (stats.ad_distances, ()),
    "runs": (stats.run_counts, (3,)),
    "window": (stats.scan_windows, (3,)),
}
POISSON = Poisson()


@kernel
def _poisson_terms(
    data: Floats,
    expected: Floats,
    scale: Floats,
    exponential: bool,
    deviance: Floats,
    slope: Floats,
    weight: Floats,
) -> None:
    for row in range(len(data)):
        total, counts, rates = 0.0, data[row], expected[row]
        slopes, weights = slope[row], weight[row]
        for b in range(counts.size):
            used = counts[b] >= 0
            n, nu, factor = counts[b] if used else 1.0, rates[b] if used else 1.0, scale[b] * used
            total += factor * poisson_deviance(n, nu)
            # The weight stays finite where a steep tail underflows.
            inverse = 1 / max(nu, 1e-290)
            inverse = inverse if nu > 1e-150 else (1.0 if nu < 0 else 0.0)
            slopes[b] = 2 * factor * (1 - n * inverse)
            # The exact curvature is 2 n / nu^2 in a linear parameter and 2 / nu in an
            # exponential one. Each keeps a trace of the other: an empty bin must still
            # bound the step, and a fraction of a count must still act as a barrier.
            events = nu + (n if n < 0.1 else 0.0) if exponential else n + 0.003 * nu
            weights[b] = 2 * factor * abs(events) * inverse * inverse
        deviance[row] = total
