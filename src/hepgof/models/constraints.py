"""The auxiliary measurements of a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special
from scipy.special import ndtr, ndtri

from hepgof.arrays import Bools, Floats, Ints
from hepgof.compiled import kernel, plain
from hepgof.models.likelihoods.sampling import Uniforms, draw_counts, draw_levels, draw_normal
from hepgof.parameters import Parameter
from hepgof.stats import poisson_deviance


class Constraints:
    """The constraints of some parameters, in the order of their auxiliary data."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        found = {i: p.constraint for i, p in enumerate(parameters) if p.constraint}
        self.columns = np.array(list(found), dtype=np.intp)
        self.poisson = np.array([c.kind == "poisson" for c in found.values()], dtype=bool)
        self.size = np.array([c.size for c in found.values()], dtype=np.float64)
        self.above = np.array([c.above or c.size for c in found.values()], dtype=np.float64)
        self.data = np.array([c.datum for c in found.values()], dtype=np.float64)

    @property
    def centres(self) -> Floats:
        """The parameter values that the auxiliary data suggest."""
        return np.where(self.poisson, self.data / self.size, self.data)

    @property
    def widths(self) -> Floats:
        """The standard deviations that the constraints alone give; of two sides, the mean."""
        counts = np.where(self.poisson & (self.data > 0), self.data, 1.0)
        return np.where(self.poisson, np.sqrt(counts) / self.size, (self.size + self.above) / 2)

    def sample_parameters(self, rng: Uniforms, size: int) -> Floats:
        """Draw true values from the constraints, read as posteriors under flat priors."""
        shape = size, self.columns.size
        gamma = draw_levels(rng, shape)
        counts, sizes = self.data[self.poisson], self.size[self.poisson]
        gamma[:, self.poisson] = special.gammaincinv(counts + 1, gamma[:, self.poisson]) / sizes
        normal = _two_sided(draw_normal(rng, shape), self.size, self.above)
        return np.where(self.poisson, gamma, self.data + normal)

    def expected(self, values: Floats) -> Floats:
        """Return the auxiliary data that each row of `values` expects."""
        return values[:, self.columns] * np.where(self.poisson, self.size, 1.0)

    def sample(self, rng: Uniforms, values: Floats) -> Floats:
        """Draw auxiliary data for each row of `values`."""
        data = self.expected(values)
        normal = ~self.poisson
        deviates = draw_normal(rng, (len(data), normal.sum()))
        # A datum below the parameter is a parameter above the datum.
        data[:, normal] += _two_sided(deviates, self.above[normal], self.size[normal])
        data[:, self.poisson] = draw_counts(rng, data[:, self.poisson])
        return data

    def add(
        self, values: Floats, data: Floats, deviance: Floats, gradient: Floats, curvature: Floats
    ) -> None:
        """Add the constraints, at the auxiliary data that end each row of `data`."""
        values, data = plain(values), plain(data)
        tables = self.columns, self.poisson, self.size, self.above
        _add(*tables, values, data, deviance, gradient, curvature)

    def deviance(self, values: Floats, data: Floats) -> Floats:
        """Return the constraint part of the deviance. A datum that is NaN is left out."""
        deviance = np.zeros(len(values))
        self.add(values, data, deviance, np.zeros(values.shape), np.zeros(values.shape))
        return deviance


def with_auxiliary(parameters: Sequence[Parameter], data: Floats) -> list[Parameter]:
    """Return the parameters with other auxiliary data; unchanged if `data` is empty."""
    rest = iter(data.tolist())
    return [
        replace(p, constraint=replace(p.constraint, datum=next(rest)))
        if p.constraint and data.size
        else p
        for p in parameters
    ]


def _two_sided(deviates: Floats, below: Floats, above: Floats) -> Floats:
    """Map standard normal deviates, by their quantiles, to two half normals that join at 0."""
    result, split = deviates * below, below != above
    z, low, high = deviates[:, split], below[split], above[split]
    lower = ndtr(z) < low / (low + high)
    sign, width = np.where(lower, 1, -1), np.where(lower, low, high)
    result[:, split] = sign * width * ndtri(ndtr(sign * z) * (low + high) / (2 * width))
    return result


@kernel
def _add(
    columns: Ints,
    poisson: Bools,
    size: Floats,
    above: Floats,
    values: Floats,
    data: Floats,
    deviance: Floats,
    gradient: Floats,
    curvature: Floats,
) -> None:
    for row in range(len(values)):
        auxiliary = data[row, data.shape[1] - columns.size :]
        for k in range(columns.size):
            column, datum = columns[k], auxiliary[k]
            theta = values[row, column]
            if np.isnan(datum):
                continue
            if poisson[k]:
                deviance[row] += poisson_deviance(datum, size[k] * theta)
                ratio = datum / theta if datum else 0.0
                gradient[row, column] += 2 * (size[k] - ratio)
                # The expected curvature, with which a step cannot overshoot to zero.
                # Without a count the term is a straight line down to the bound.
                curvature[row, column] += 2 * size[k] / theta if datum else 0.1 * size[k]
            else:
                offset = theta - datum
                precision = 1 / (above[k] if offset > 0 else size[k]) ** 2
                deviance[row] += precision * offset * offset
                gradient[row, column] += 2 * precision * offset
                curvature[row, column] += 2 * precision
