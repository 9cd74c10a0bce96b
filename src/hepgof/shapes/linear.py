"""Families that are linear in their parameters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from hepgof.arrays import Floats, whole_number
from hepgof.parameters import free_yield
from hepgof.shapes.base import Curve, Grid, Shape, Values
from hepgof.shapes.tensor import Graded

MAX_ORDER = 30

Functions = Callable[[Floats], Floats]
"""Takes points ``(rows, n)`` to the values of the terms, ``(rows, terms, n)``."""


class Polynomial(Graded):
    """A polynomial with free coefficients, whose bin yields may not go negative.

    The parameters ``c0`` to ``c<degree>`` multiply Legendre polynomials over the range,
    which keeps high degrees well conditioned. All are in events, and ``c0`` is the yield.

    Parameters
    ----------
    degree
        The highest power. There are ``degree + 1`` parameters. A tuple has one for each axis,
        and gives the tensor product: ``(n, m)`` has ``(n + 1) (m + 1)`` parameters, ``c<i>_<j>``.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.fit(hepgof.spectrum(data, background=Polynomial(4), blind=(120, 130)))
    >>> round(result.deviance), result.ndof
    (81, 65)
    """

    highest = MAX_ORDER

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        grid.require_dimensions(self, len(self.degrees))
        functions = partial(self._functions, grid)
        basis = _integrals(functions, grid, max(self.degrees))
        return Linear(grid, functions, basis, basis[:1].sum(axis=1), self.names("c"), signed=True)

    def _functions(self, grid: Grid, x: Floats) -> Floats:
        return np.moveaxis(self.legendre(grid, x), -1, 1)


class Bernstein(Graded):
    """A polynomial with non-negative coefficients in the Bernstein basis.

    The parameters ``c0`` to ``c<degree>`` are the yields of the basis polynomials.

    Parameters
    ----------
    degree
        The highest power. There are ``degree + 1`` parameters. A tuple has one for each axis,
        and gives the tensor product: ``(n, m)`` has ``(n + 1) (m + 1)`` parameters, ``c<i>_<j>``.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.fit(hepgof.spectrum(data, background=Bernstein(4), blind=(120, 130)))
    >>> round(result.deviance), result.ndof
    (81, 65)
    """

    highest = MAX_ORDER

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        grid.require_dimensions(self, len(self.degrees))
        functions = partial(self._functions, grid)
        basis = _integrals(functions, grid, max(self.degrees))
        # The basis adds up to 1, so one norm for all leaves a ratio its usual coefficients.
        norms = basis.sum()[None] if grid.relative else basis.sum(axis=1)
        return Linear(grid, functions, basis, norms, self.names("c"))

    def _functions(self, grid: Grid, x: Floats) -> Floats:
        return np.moveaxis(self.bernstein(grid, x), -1, 1)


@dataclass(frozen=True, repr=False)
class Laurent(Shape):
    """A sum of the powers -4, -5, -3, -6, -2, -7, ... with non-negative weights.

    The parameters ``c0``, ``c1``, ... are the yields of the terms.

    Parameters
    ----------
    terms
        The number of terms, which is that of the parameters.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.fit(hepgof.spectrum(data, background=Laurent(2), blind=(120, 130)))
    >>> round(result.deviance), result.ndof
    (80, 68)
    """

    terms: int

    def __post_init__(self) -> None:
        whole_number(self.terms, "the number of terms of Laurent", 1, MAX_ORDER)

    def __repr__(self) -> str:
        return f"Laurent({self.terms})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        grid.require_positive(self)
        functions, x = partial(self._functions, grid), grid.edges
        if grid.centres:
            basis = _integrals(functions, grid, 0)
        else:
            span = np.diff(np.log(x))
            widths = x[:-1] * span * special.exprel((self._powers + 1) * span)
            basis = functions(x[None, :-1])[0] * widths * grid.factor
        return Linear(
            grid, functions, basis, basis.sum(axis=1), [f"c{k}" for k in range(self.terms)]
        )

    @property
    def _powers(self) -> Floats:
        return np.array([[-4.0 + (-1) ** k * ((k + 1) // 2)] for k in range(self.terms)])

    def _functions(self, grid: Grid, x: Floats) -> Floats:
        return np.asarray((x[:, None] / grid.edges[0]) ** self._powers)


def _integrals(functions: Functions, grid: Grid, degree: int) -> Floats:
    nodes, weights = grid.quadrature(degree // 2 + 1)
    return np.asarray(np.einsum("qkb,qb->kb", functions(nodes), weights))


class Linear(Curve):
    """A weighted sum of `functions`, with their integrals as `basis`, each over its `norms`."""

    def __init__(
        self,
        grid: Grid,
        functions: Functions,
        basis: Floats,
        norms: Floats,
        names: Sequence[str],
        *,
        signed: bool = False,
    ) -> None:
        self.functions = functions
        self.scale = 1 / np.maximum(norms, 1e-200)[:, None]
        self.terms, self.yields = self.scale * basis, tuple(range(len(basis)))
        visible, unit = grid.visible, grid.events
        safe = np.eye(len(basis))[0] if signed else np.full(len(basis), 1 / norms.size)
        start = unit * _rough_fit(unit * self.terms[:, visible], grid.counts[visible], safe, signed)
        low = -math.inf if signed else 0.0
        self.parameters = tuple(
            free_yield(name, c, unit, low) for name, c in zip(names, start, strict=True)
        )

    def __call__(self, values: Floats) -> Values:
        """Add up the integrals."""
        return Values(values @ self.terms, self.terms[None])

    def at(self, values: Floats, x: Floats) -> Values:
        """Add up the functions."""
        terms = self.scale * self.functions(x)
        return Values((values[:, None] @ terms)[:, 0], terms)


def _rough_fit(basis: Floats, counts: Floats, safe: Floats, signed: bool) -> Floats:
    """Fit by weighted least squares, drawn towards a `safe` shape that is positive everywhere."""
    errors = np.sqrt(counts + max(1.0, 1e-3 * counts.sum() / max(counts.size, 1)))
    fitted = np.linalg.lstsq((basis / errors).T, counts / errors)[0]
    for share in (1e-4, 1e-2, 0.1, 0.3, 0.6):
        blend = (1 - share) * fitted + share * safe
        if (blend @ basis >= share / 2 * (safe @ basis)).all() and (signed or (blend >= 0).all()):
            return np.asarray(blend)
    return safe
