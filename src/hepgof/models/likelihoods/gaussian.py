"""The likelihood of Gaussian measurements, independent or correlated."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hepgof import stats
from hepgof.arrays import Bools, Floats
from hepgof.models.likelihoods.base import Likelihood, Terms
from hepgof.models.likelihoods.sampling import Uniforms, draw_normal
from hepgof.models.rates import Component, Rates


@dataclass(frozen=True, eq=False)
class Normal(Likelihood):
    """Measurements at `x` with the covariance ``errors R R' errors``.

    Attributes
    ----------
    root, inverse_root
        The Cholesky factor ``R`` of the correlation matrix, and its inverse. None for
        independent measurements.
    """

    name: ClassVar[str] = "gaussian"
    tests: ClassVar[tuple[str, ...]] = ("saturated", "runs")
    counts: ClassVar[bool] = False

    x: Floats
    errors: Floats
    root: Floats | None = None
    inverse_root: Floats | None = None

    def terms(self, data: Floats, expected: Floats, exponential: bool) -> Terms:
        """Return ``r' V^-1 r``, with its derivatives in the whitened predictions."""
        residuals = self._whiten((expected - data)[:, None], np.isnan(data))[:, 0]
        chi2 = np.einsum("rb,rb->r", residuals, residuals)
        return Terms(
            np.where(np.isnan(chi2), np.inf, chi2), 2 * residuals, np.full(data.shape, 2.0)
        )

    def expand(self, data: Floats, rates: Component, values: Floats) -> tuple[Terms, Rates]:
        """Whiten the predictions and their derivatives."""
        found = rates(values)
        terms = self.terms(data, found.total, False)
        first = self._whiten(found.first, np.isnan(data))
        return terms, found._replace(total=terms.slope / 2, first=first, second=None)

    def _whiten(self, vectors: Floats, missing: Bools) -> Floats:
        """Map vectors ``(batch, k, points)`` to independent ones of unit variance."""
        scaled = vectors / self.errors
        if missing.any():
            scaled = np.where(missing[:, None], 0, scaled)
        if self.inverse_root is None:
            return scaled
        white = _times(scaled, self.inverse_root.T)
        if not missing.any():
            return white
        offsets = self._offsets(missing)
        return np.asarray(white - white @ offsets.transpose(0, 2, 1) @ offsets)

    def _offsets(self, missing: Bools) -> Floats:
        """Return an orthonormal basis of what shifting the missing points does, once whitened.

        To leave a point out is to give it a free offset, which projects that direction away.
        """
        assert self.inverse_root is not None
        order = np.argsort(~missing, axis=1, kind="stable")[:, : missing.sum(axis=1).max()]
        real = np.take_along_axis(missing, order, axis=1)[:, :, None]
        offsets = self.inverse_root.T[order] * real
        gram = offsets @ offsets.transpose(0, 2, 1) + np.eye(order.shape[1]) * ~real
        return np.asarray(np.linalg.solve(np.linalg.cholesky(gram), offsets))

    def sample(self, rng: Uniforms, expected: Floats, observed: Floats) -> Floats:
        """Draw correlated Gaussians."""
        noise = draw_normal(rng, expected.shape)
        return expected + self.errors * (noise if self.root is None else noise @ self.root.T)

    def statistic(self, test: str, data: Floats, expected: Floats, used: Bools) -> Floats:
        """Return the chi-square, or the runs along `x`."""
        if test == "saturated":
            return self.terms(data, expected, False).deviance
        order = [i for i in np.argsort(self.x, kind="stable") if used[i]]
        runs = np.empty((len(data), 3))
        stats.run_counts(data.take(order, axis=1), expected.take(order, axis=1), runs)
        return runs

    def pulls(self, data: Floats, expected: Floats) -> Floats:
        """Return the residuals over the errors."""
        return (data - expected) / self.errors

    def fitted_pulls(self, data: Floats, expected: Floats, spread: Floats) -> Floats:
        """Return the residuals over the root of the diagonal of ``V - J C J'``."""
        explained = ((spread if self.root is None else spread @ self.root.T) ** 2).sum(axis=0)
        # A point that the fit passes through whatever its value has no pull.
        left = np.where(explained < 1 - 1e-8, 1 - explained, np.inf)
        return np.asarray(np.nan_to_num(self.pulls(data, expected)) / np.sqrt(left))

    def isolate(self, data: Floats, expected: Floats, jacobian: Floats) -> tuple[Floats, Floats]:
        """Take each point's residual from what the others imply for it."""
        missing = np.isnan(data)
        residuals = self._whiten((data - expected)[:, None], missing)
        if self.inverse_root is None:
            return residuals[:, 0] ** 2, jacobian
        root = self.inverse_root
        known = (_times(self._offsets(missing), root) ** 2).sum(axis=1, keepdims=True)
        norms = np.sqrt(np.maximum(np.einsum("ij,ij->j", root, root) - known, 1e-100))
        return (_times(residuals, root) / norms)[:, 0] ** 2, _times(jacobian, root) / norms

    @property
    def note(self) -> str:
        """What a heading should say about it."""
        kind = "independent" if self.root is None else "correlated"
        return f"{kind} Gaussian measurements: the saturated statistic is the chi-square"

    def variances(self, data: Floats) -> Floats:
        """Return the squares of the errors."""
        return self.errors**2

    def positions(self, observed: Floats) -> Floats:
        """Return `x`."""
        return self.x


def _times(vectors: Floats, matrix: Floats) -> Floats:
    """Multiply a stack of vectors in one product, which reads the matrix only once."""
    return np.asarray(np.tensordot(vectors, matrix, axes=1))
