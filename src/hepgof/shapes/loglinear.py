"""Families whose logarithm is linear in their parameters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from numbers import Real

import numpy as np

from hepgof.arrays import Floats, whole_number
from hepgof.errors import InputError
from hepgof.parameters import Parameter, free_yield
from hepgof.shapes.base import Curve, Grid, Shape, Values, normalised
from hepgof.shapes.tensor import Graded

MAX_ORDER = 15


class ExpPolynomial(Graded):
    """The exponential of a polynomial.

    It is ``exp(a1 x + a2 x^2 + ...)``, scaled to ``norm`` events in the range.

    Parameters
    ----------
    degree
        The highest power. There are ``degree + 1`` parameters. A tuple has one for each axis,
        and gives the tensor product: ``(n, m)`` has ``(n + 1) (m + 1)`` parameters, ``a<i>_<j>``.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.fit(hepgof.spectrum(data, background=ExpPolynomial(2), blind=(120, 130)))
    >>> round(result.deviance), result.ndof
    (82, 67)
    """

    highest = MAX_ORDER

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        grid.require_dimensions(self, len(self.degrees))
        powers = reduce(np.kron, map(_to_powers, self.degrees, grid.ranges))  # type: ignore[arg-type]
        return LogLinear(grid, partial(self.legendre, grid), powers, self.names("a"))


@dataclass(frozen=True, repr=False)
class Dijet(Shape):
    """The dijet function, ``p0 (1 - z)^p1 z^(p2 + p3 ln z + p4 ln^2 z + ...)``.

    Its parameters are ``norm``, the events in the range, which takes the place of ``p0``,
    and ``p1``, ``p2``, ...

    Parameters
    ----------
    parameters
        The number of parameters after which the function is cut off.
    sqrt_s
        The collision energy in the unit of the axis: ``z = m / sqrt_s``. There is no
        default, since an axis may be in MeV, GeV or TeV.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> dijet = Dijet(3, sqrt_s=13_000)
    >>> result = hepgof.fit(hepgof.spectrum(data, background=dijet, blind=(120, 130)))
    >>> round(result.deviance), result.ndof
    (80, 67)
    """

    parameters: int
    sqrt_s: float = field(kw_only=True)

    def __post_init__(self) -> None:
        whole_number(self.parameters, "the number of parameters of Dijet", 1, MAX_ORDER)
        if not (isinstance(self.sqrt_s, Real) and 0 < self.sqrt_s < math.inf):
            raise InputError(f"sqrt_s of Dijet must be a number above 0, not {self.sqrt_s!r}")

    def __repr__(self) -> str:
        return f"Dijet({self.parameters})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        grid.require_positive(self)
        if grid.edges[-1] > self.sqrt_s:
            raise InputError(
                f"{self} ends at sqrt_s={self.sqrt_s:g} and the axis runs to {grid.edges[-1]:g}: "
                "give sqrt_s in the unit of the axis"
            )
        logs, size = np.log(grid.edges[[0, -1]] / self.sqrt_s), self.parameters
        # The features are 1, ln(1 - z), and then the polynomials in ln z.
        exponents, rest = np.eye(max(size, 2)), [0, *range(2, size)]
        exponents[np.ix_(rest, rest)] = _to_powers(len(rest) - 1, logs)
        names = [f"p{k}" for k in range(size)]
        return LogLinear(grid, partial(self._features, grid), exponents[:size, :size], names)

    def _features(self, grid: Grid, x: Floats) -> Floats:
        # Legendre polynomials in ln z span the same functions as its powers.
        first, last = np.log(grid.edges[[0, -1]])
        u = 2 * (np.log(x) - first) / (last - first) - 1
        powers = np.polynomial.legendre.legvander(u, max(self.parameters - 2, 0))
        return np.insert(powers, 1, np.log1p(-x / self.sqrt_s), axis=-1)[..., : self.parameters]


def _to_powers(degree: int, domain: Floats) -> Floats:
    """Return the matrix from the coefficients of Legendre polynomials to those of powers."""
    matrix = np.zeros((degree + 1, degree + 1))
    for k in range(degree + 1):
        legendre = np.polynomial.Legendre.basis(k, domain)
        matrix[: k + 1, k] = legendre.convert(kind=np.polynomial.Polynomial).coef
    return matrix


class LogLinear(Curve):
    """The exponential of a weighted sum of `features`, the first of which is constant.

    The exponents that physicists write, which the matrix `written` gives from the weights,
    are so strongly correlated that it is fitted in combinations that are orthonormal over
    the data. Each feature has one of the `names`.
    """

    exponential, yields = True, (0,)

    def __init__(
        self,
        grid: Grid,
        features: Callable[[Floats], Floats],
        written: Floats,
        names: Sequence[str],
    ) -> None:
        centres, (widths,) = grid.quadrature(1)
        seen = grid.visible & (widths > 0)
        # A floor in every bin keeps the basis tame where there are no events.
        weights = np.where(seen, grid.counts / grid.events, 0) + 1e-3 / grid.counts.size
        (raw,) = features(centres)
        triangle = np.linalg.qr(raw * np.sqrt(weights)[:, None], mode="r")
        rotation = np.linalg.pinv(triangle, rcond=1e-14)
        start = _rough_fit((raw @ rotation)[seen], grid.counts[seen], widths[seen])[1:]

        self.features, self.rotation = features, rotation[:, 1:]
        # Toys may be steeper than the data.
        nodes, weights = grid.quadrature(
            grid.sufficient_order(lambda x: np.exp(1.5 * self._orthonormal(x) @ start))
        )
        self.at_nodes = np.ascontiguousarray(self._orthonormal(nodes).reshape(weights.size, -1).T)
        self.weights = np.concatenate(
            [weights[None], weights * self.at_nodes.reshape(-1, *weights.shape)]
        )
        self.basis = np.eye(len(written))
        self.basis[1:, 1:] = written[1:] @ self.rotation
        exponents = (
            Parameter(name, a, scale=1.0) for name, a in zip(names[1:], start.tolist(), strict=True)
        )
        self.parameters = (free_yield("norm", grid.events, grid.events), *exponents)

    def __call__(self, values: Floats) -> Values:
        """Integrate by Gauss-Legendre quadrature."""
        return normalised(self._integrals(values), values[:, 0])

    def at(self, values: Floats, x: Floats) -> Values:
        """Evaluate the exponential."""
        features = self._orthonormal(x).transpose(0, 2, 1)
        density = np.exp(values[:, None, 1:] @ features)
        both = np.concatenate([density, density * features], axis=1)
        return normalised(both, values[:, 0], self._integrals(values))

    def _orthonormal(self, x: Floats) -> Floats:
        return np.asarray(self.features(x) @ self.rotation)

    def _integrals(self, values: Floats) -> Floats:
        density = np.exp(values[:, 1:] @ self.at_nodes).reshape(-1, *self.weights.shape[1:])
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
