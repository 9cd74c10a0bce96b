"""Polynomials in several variables, as tensor products of those in one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from hepgof.arrays import Floats, whole_number
from hepgof.errors import InputError
from hepgof.shapes.base import Grid, Shape

MAX_COEFFICIENTS = 1000


@dataclass(frozen=True, repr=False)
class Graded(Shape):
    """A family with a degree in each of its variables."""

    degree: int | tuple[int, ...]

    highest: ClassVar[int]
    multivariate = True

    def __post_init__(self) -> None:
        what = f"the degree of {type(self).__name__}"
        listed: Sequence[Any] = (
            self.degree if isinstance(self.degree, tuple | list) else [self.degree]
        )
        for each in listed or [self.degree]:
            whole_number(each, what, 0, self.highest)
        degrees = tuple(map(int, listed))
        if math.prod(n + 1 for n in degrees) > MAX_COEFFICIENTS:
            raise InputError(f"{what}, {degrees}, gives more than {MAX_COEFFICIENTS} coefficients")
        object.__setattr__(self, "degree", degrees if len(degrees) > 1 else degrees[0])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.degree})"

    @property
    def degrees(self) -> tuple[int, ...]:
        """The degree in each variable."""
        return self.degree if isinstance(self.degree, tuple) else (self.degree,)

    def names(self, letter: str) -> list[str]:
        """Name each coefficient by its indices, as ``c2`` or ``c2_1``."""
        indices = np.ndindex(*(n + 1 for n in self.degrees))
        return [letter + "_".join(map(str, each)) for each in indices]

    def legendre(self, grid: Grid, x: Floats) -> Floats:
        """Return the products of Legendre polynomials over the ranges, along a last axis."""
        return tensor_product(
            np.asarray(np.polynomial.legendre.legvander(2 * u - 1, n), np.float64)
            for u, n in self._scaled(grid, x)
        )

    def bernstein(self, grid: Grid, x: Floats) -> Floats:
        """Return the products of Bernstein polynomials over the ranges, along a last axis."""
        return tensor_product(
            np.stack([math.comb(n, k) * u**k * (1 - u) ** (n - k) for k in range(n + 1)], axis=-1)
            for u, n in self._scaled(grid, x)
        )

    def _scaled(self, grid: Grid, x: Floats) -> Sequence[tuple[Floats, int]]:
        return list(zip(grid.units(x), self.degrees, strict=True))


def tensor_product(bases: Iterable[Floats]) -> Floats:
    """Multiply out the last axes of some arrays. The last array's index runs fastest."""
    return reduce(lambda a, b: (a[..., None] * b[..., None, :]).reshape(*a.shape[:-1], -1), bases)
