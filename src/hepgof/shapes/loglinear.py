"""Families whose logarithm is linear in their parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from hepgof.arrays import Floats, whole_number
from hepgof.errors import InputError
from hepgof.parameters import Parameter
from hepgof.shapes.base import YIELD, Curve, Grid, Shape, Values, normalised

MAX_ORDER = 15


@dataclass(frozen=True, repr=False)
class ExpPolynomial(Shape):
    """The exponential of a polynomial.

    The parameters are ``norm``, the yield, and ``a1`` to ``a<degree>``, which multiply
    polynomials that are orthonormal over the data.

    Parameters
    ----------
    degree
        The highest power. There are ``degree + 1`` parameters.
    """

    degree: int

    def __post_init__(self) -> None:
        whole_number(self.degree, "the degree of ExpPolynomial", 0, MAX_ORDER)

    def __repr__(self) -> str:
        return f"ExpPolynomial({self.degree})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        return LogLinear(grid, partial(self._features, grid))

    def _features(self, grid: Grid, x: Floats) -> Floats:
        return np.asarray(np.polynomial.legendre.legvander(2 * grid.unit(x) - 1, self.degree))


@dataclass(frozen=True, repr=False)
class Dijet(Shape):
    """The dijet function, ``p0 (1 - z)^p1 z^(p2 + p3 ln z + p4 ln^2 z + ...)``.

    Its exponents are so strongly correlated that the fit uses orthonormal combinations
    of them, ``a1``, ``a2``, ..., beside the yield ``norm``.

    Parameters
    ----------
    parameters
        The number of parameters after which the function is cut off.
    sqrt_s
        The collision energy in the unit of the axis: ``z = m / sqrt_s``.
    """

    parameters: int
    sqrt_s: float = field(default=13000.0, kw_only=True)

    def __post_init__(self) -> None:
        whole_number(self.parameters, "the number of parameters of Dijet", 1, MAX_ORDER)

    def __repr__(self) -> str:
        return f"Dijet({self.parameters})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        grid.require_positive(self)
        if not grid.edges[-1] <= self.sqrt_s < math.inf:
            raise InputError(
                f"{self} ends at sqrt_s={self.sqrt_s:g} and the axis runs to {grid.edges[-1]:g}: "
                "give sqrt_s in the unit of the axis"
            )
        return LogLinear(grid, partial(self._features, grid))

    def _features(self, grid: Grid, x: Floats) -> Floats:
        # Legendre polynomials in ln z span the same functions as its powers.
        first, last = np.log(grid.edges[[0, -1]])
        u = 2 * (np.log(x) - first) / (last - first) - 1
        powers = np.polynomial.legendre.legvander(u, max(self.parameters - 2, 0))
        return np.insert(powers, 1, np.log1p(-x / self.sqrt_s), axis=-1)[..., : self.parameters]


class LogLinear(Curve):
    """The exponential of a weighted sum of `features`, the first of which is constant."""

    exponential = True

    def __init__(self, grid: Grid, features: Callable[[Floats], Floats]) -> None:
        (centres,), (widths,) = grid.quadrature(1)
        seen = grid.visible & (widths > 0)
        # A floor in every bin keeps the basis tame where there are no events.
        weights = np.where(seen, grid.counts / grid.events, 0) + 1e-3 / grid.counts.size
        raw = features(centres)
        triangle = np.linalg.qr(raw * np.sqrt(weights)[:, None], mode="r")
        rotation = np.linalg.pinv(triangle, rcond=1e-14)
        start = _rough_fit((raw @ rotation)[seen], grid.counts[seen], widths[seen])[1:]

        self.features, self.rotation = features, rotation[:, 1:]
        # Toys may be steeper than the data.
        nodes, weights = grid.quadrature(
            grid.sufficient_order(lambda x: np.exp(1.5 * self._basis(x) @ start))
        )
        self.basis = np.ascontiguousarray(self._basis(nodes).reshape(nodes.size, -1).T)
        self.weights = np.concatenate(
            [weights[None], weights * self.basis.reshape(-1, *nodes.shape)]
        )
        self.events = grid.events
        exponents = (Parameter(f"a{k}", a, scale=1.0) for k, a in enumerate(start.tolist(), 1))
        self.parameters = (YIELD, *exponents)

    def __call__(self, values: Floats) -> Values:
        """Integrate by Gauss-Legendre quadrature."""
        return normalised(self._integrals(values), values[:, 0], self.events)

    def at(self, values: Floats, x: Floats) -> Values:
        """Evaluate the exponential."""
        basis = self._basis(x).transpose(0, 2, 1)
        density = np.exp(values[:, None, 1:] @ basis)
        both = np.concatenate([density, density * basis], axis=1)
        return normalised(both, values[:, 0], self.events, self._integrals(values))

    def _basis(self, x: Floats) -> Floats:
        return np.asarray(self.features(x) @ self.rotation)

    def _integrals(self, values: Floats) -> Floats:
        density = np.exp(values[:, 1:] @ self.basis).reshape(-1, *self.weights.shape[1:])
        return np.asarray(np.einsum("rqb,kqb->rkb", density, self.weights))


def _rough_fit(basis: Floats, counts: Floats, widths: Floats) -> Floats:
    """Fit at the bin centres by iteratively reweighted least squares."""
    # A fraction of an event in each bin keeps the fit finite, however sparse the data.
    counts = counts + 0.5 / max(counts.size, 1)
    expected = counts + 0.5
    for _ in range(12):
        root = np.sqrt(expected)
        target = np.log(expected / widths) + np.minimum(counts / expected - 1, 3)
        fitted = np.linalg.lstsq(basis * root[:, None], target * root)[0]
        expected = np.exp(np.clip(basis @ fitted + np.log(widths), -200, 200))
    return np.asarray(fitted)
