"""Families that are linear in their parameters."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from hepgof.arrays import Floats, whole_number
from hepgof.parameters import Parameter
from hepgof.shapes.base import Curve, Grid, Shape, Values

MAX_ORDER = 30


@dataclass(frozen=True, repr=False)
class Polynomial(Shape):
    """A polynomial with free coefficients, whose bin yields may not go negative.

    The parameters ``c0`` to ``c<degree>`` multiply Legendre polynomials over the range,
    which keeps high degrees well conditioned. ``c0`` is the yield.

    Parameters
    ----------
    degree
        The highest power. There are ``degree + 1`` parameters.
    """

    degree: int

    def __post_init__(self) -> None:
        whole_number(self.degree, "the degree of Polynomial", 0, MAX_ORDER)

    def __repr__(self) -> str:
        return f"Polynomial({self.degree})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        nodes, weights = grid.quadrature(self.degree // 2 + 1)
        terms = np.polynomial.legendre.legvander(2 * grid.unit(nodes) - 1, self.degree)
        basis = np.einsum("qbk,qb->kb", terms, weights)
        return Linear(grid, basis / basis[0].sum(), signed=True)


@dataclass(frozen=True, repr=False)
class Bernstein(Shape):
    """A polynomial with non-negative coefficients in the Bernstein basis.

    The parameters ``c0`` to ``c<degree>`` are the yields of the basis polynomials.

    Parameters
    ----------
    degree
        The highest power. There are ``degree + 1`` parameters.
    """

    degree: int

    def __post_init__(self) -> None:
        whole_number(self.degree, "the degree of Bernstein", 0, MAX_ORDER)

    def __repr__(self) -> str:
        return f"Bernstein({self.degree})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        nodes, weights = grid.quadrature(self.degree // 2 + 1)
        u, n = grid.unit(nodes), self.degree
        terms = [math.comb(n, k) * u**k * (1 - u) ** (n - k) for k in range(n + 1)]
        return Linear(grid, _shares(np.sum(np.array(terms) * weights, axis=1)))


@dataclass(frozen=True, repr=False)
class Laurent(Shape):
    """A sum of the powers -4, -5, -3, -6, -2, -7, ... with non-negative weights.

    The parameters ``c0``, ``c1``, ... are the yields of the terms.

    Parameters
    ----------
    terms
        The number of terms, which is that of the parameters.
    """

    terms: int

    def __post_init__(self) -> None:
        whole_number(self.terms, "the number of terms of Laurent", 1, MAX_ORDER)

    def __repr__(self) -> str:
        return f"Laurent({self.terms})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        grid.require_positive(self)
        powers = np.array([[-4.0 + (-1) ** k * ((k + 1) // 2)] for k in range(self.terms)])
        x = grid.edges / grid.edges[0]
        if grid.centres:
            basis = ((x[1:] + x[:-1]) / 2) ** powers * np.diff(x)
        else:
            span = np.diff(np.log(x))
            basis = x[:-1] ** (powers + 1) * span * special.exprel((powers + 1) * span)
        return Linear(grid, _shares(basis * grid.factor))


def _shares(basis: Floats) -> Floats:
    return np.asarray(basis / np.maximum(basis.sum(axis=1, keepdims=True), 1e-300))


class Linear(Curve):
    """A weighted sum of fixed bin contents."""

    def __init__(self, grid: Grid, basis: Floats, *, signed: bool = False) -> None:
        self.basis = grid.events * basis
        start = _rough_fit(self.basis[:, grid.visible], grid.counts[grid.visible], signed)
        low = -math.inf if signed else 0.0
        self.parameters = tuple(Parameter(f"c{k}", c, low) for k, c in enumerate(start.tolist()))

    def __call__(self, values: Floats) -> Values:
        """Add up the basis."""
        return Values(
            values @ self.basis, np.broadcast_to(self.basis, (len(values), *self.basis.shape))
        )


def _rough_fit(basis: Floats, counts: Floats, signed: bool) -> Floats:
    """Fit by weighted least squares, drawn towards a shape that is positive everywhere."""
    safe = np.eye(len(basis))[0] if signed else np.full(len(basis), 1 / len(basis))
    errors = np.sqrt(counts + max(1.0, 1e-3 * counts.sum() / max(counts.size, 1)))
    fitted = np.linalg.lstsq((basis / errors).T, counts / errors)[0]
    for share in (1e-4, 1e-2, 0.1, 0.3, 0.6):
        blend = (1 - share) * fitted + share * safe
        if (blend @ basis >= share / 2 * (safe @ basis)).all() and (signed or (blend >= 0).all()):
            return np.asarray(blend)
    return safe
