"""A slowly varying function of two variables, from noisy values at scattered places."""

from itertools import product

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from hepgof.arrays import Floats

RANGES = 0.3, 1.0, 4.0, 30.0
"""The correlation lengths that are tried along each axis. The places span about 1."""

AMPLITUDES = 0.02, 0.05, 0.12, 0.3, 0.7
"""The sizes of the variation that are tried. The values are of order 1."""


class Kriging:
    """Gaussian-process regression with an exponential kernel, which bears steps and kinks.

    The amplitude and the two ranges are those of the highest marginal likelihood (Rasmussen and
    Williams, Gaussian Processes for Machine Learning, 2.2 and 5.4). So it passes through exact
    values, and averages noisy ones as far as they agree.
    """

    def __init__(self, places: Floats, values: Floats, errors: Floats) -> None:
        self.places, self.mean = places, values.mean()
        self.lowest, self.highest = float(values.min()), float(values.max())
        trials = []
        for amplitude, *ranges in product(AMPLITUDES, RANGES, RANGES):
            self.kernel = amplitude, np.array(ranges)
            root = np.linalg.cholesky(self._covariance(places) + np.diag(errors**2 + 1e-8))
            pulls = linalg.solve_triangular(root, values - self.mean, lower=True)
            trials.append((pulls @ pulls + 2 * np.log(root.diagonal()).sum(), self.kernel, root))
        _, self.kernel, self.root = min(trials, key=lambda each: each[0])
        self.weights = linalg.cho_solve((self.root, True), values - self.mean)

    def _covariance(self, places: Floats) -> Floats:
        amplitude, ranges = self.kernel
        return np.asarray(amplitude**2 * np.exp(-cdist(places / ranges, self.places / ranges)))

    def __call__(self, places: Floats) -> Floats:
        """Return the function at `places`. It stays within the values that were seen."""
        found = self.mean + self._covariance(places) @ self.weights
        return np.asarray(found.clip(self.lowest, self.highest))

    def errors(self, places: Floats) -> Floats:
        """Return its standard errors, from the noise and from the way to the nearest values."""
        known = linalg.solve_triangular(self.root, self._covariance(places).T, lower=True)
        return np.asarray(np.sqrt((self.kernel[0] ** 2 - (known**2).sum(axis=0)).clip(0)))
