"""The user's own function as a shape."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import InputError, unknown
from hepgof.parameters import Parameter
from hepgof.shapes.base import YIELD, Curve, Grid, Shape, Values, normalised

STEP = 1e-5
"""The step of the central differences, in units of a parameter's scale."""


class Custom(Shape):
    """A NumPy function ``f(x, a, b, ...)`` as a background.

    It need not be normalised, and no derivatives are asked for. It gets a free yield,
    ``norm``; a parameter of its own that only scales it is therefore held constant.
    A function that broadcasts over its parameters is called once for a whole batch of
    toys. Any other works too, more slowly.

    Parameters
    ----------
    function
        The density at `x`, up to a factor.
    start
        Starting values, by name or in order. They default to those in the function's
        signature; the rest are found by a search over many magnitudes and both signs.
    bounds
        ``(low, high)`` for the parameters that have any.
    fixed
        The names of parameters to hold at their starting values.
    name
        The name in tables and plots; by default the function's.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        start: Mapping[str, float] | Sequence[float] | None = None,
        *,
        bounds: Mapping[str, tuple[float, float]] | None = None,
        fixed: Collection[str] = (),
        name: str | None = None,
    ) -> None:
        if not callable(function):
            raise InputError(f"Custom needs a function f(x, a, b, ...), not {function!r}")
        self.function, self.bounds, self.fixed = function, dict(bounds or {}), set(fixed)
        self.name = name or f"Custom({getattr(function, '__name__', 'function').strip('<>')})"
        listed = [*inspect.signature(function).parameters.values()][1:]
        named = [p for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self.start = {p.name: None if p.default is p.empty else p.default for p in named}
        open_ended = any(p.kind == p.VAR_POSITIONAL for p in listed)
        if start is not None and not isinstance(start, Mapping):
            names = [*self.start, *(f"p{i}" for i in range(len(named), len(start)) if open_ended)]
            if len(names) != len(start):
                raise InputError(
                    f"{self} has {len(names)} parameters and {len(start)} starting values"
                )
            self.start = dict(zip(names, start, strict=True))
        elif open_ended:
            raise InputError(f"{self} takes *parameters: pass a list of starting values")
        given = start if isinstance(start, Mapping) else {}
        for each in (*given, *self.bounds, *self.fixed):
            if each not in self.start:
                raise unknown(f"parameter of {self},", each, self.start)
        self.start.update(given)
        if missing := sorted(each for each in self.fixed if self.start[each] is None):
            raise InputError(
                f"the fixed parameter {missing[0]!r} of {self} needs a value in start="
            )

    def __repr__(self) -> str:
        return self.name

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        return Numerical(self, grid)


class Numerical(Curve):
    """A function integrated by quadrature and differentiated by central differences."""

    exponential = True

    def __init__(self, shape: Custom, grid: Grid) -> None:
        self.function, self.events = shape.function, grid.events
        names = list(shape.start)
        limits = [shape.bounds.get(name, (-math.inf, math.inf)) for name in names]
        self.low, self.high = np.array(limits, dtype=np.float64).reshape(-1, 2).T
        free = np.array([name not in shape.fixed for name in names], dtype=bool)
        self.nodes, self.weights = grid.quadrature(4)
        with np.errstate(all="ignore"):
            guesses = np.clip(_guesses(shape, grid), self.low, self.high)
            self.broadcasts = self._broadcasts(guesses[[0, -1]])
            start = self._rough_fit(shape, grid, guesses, free)
            order = grid.sufficient_order(lambda x: abs(self._density(x, start[None])[0]) ** 1.5)
            self.nodes, self.weights = grid.quadrature(order)
            scales = self._scales(start, grid)
        free &= np.isfinite(scales)
        self.moving, self.steps = free.nonzero()[0], STEP * scales
        own = (
            Parameter(name, start[i], self.low[i], self.high[i], scales[i], fixed=not free[i])
            for i, name in enumerate(names)
        )
        clash = YIELD.name in names
        self.parameters = (Parameter("<yield>", 1.0, 0.0) if clash else YIELD, *own)

    def __call__(self, values: Floats) -> Values:
        """Integrate at each row, and at a small step to either side of it."""
        own = values[:, 1:]
        integrals = np.zeros((len(values), values.shape[1], self.nodes.shape[1]))
        integrals[:, 0] = self._integrals(own)
        for i in self.moving:
            above, below = own.copy(), own.copy()
            above[:, i] = np.minimum(own[:, i] + self.steps[i], self.high[i])
            below[:, i] = np.maximum(own[:, i] - self.steps[i], self.low[i])
            difference = self._integrals(above) - self._integrals(below)
            integrals[:, 1 + i] = difference / (above - below)[:, i, None]
        return normalised(integrals, values[:, 0], self.events)

    def _density(self, x: Floats, own: Floats) -> Floats:
        flat = x.ravel()
        if self.broadcasts:
            found = np.broadcast_to(self.function(flat, *own.T[:, :, None]), (len(own), flat.size))
        else:
            found = np.array(
                [np.broadcast_to(self.function(flat, *row), flat.shape) for row in own]
            )
        return found.reshape(len(own), *x.shape)

    def _integrals(self, own: Floats) -> Floats:
        return np.asarray(np.einsum("rqb,qb->rb", self._density(self.nodes, own), self.weights))

    def _broadcasts(self, rows: Floats) -> bool:
        """Say whether one call for several rows gives what a call for each does."""
        rows = rows * [[1.0], [1.01]]
        self.broadcasts = False
        separate = self._integrals(rows)
        self.broadcasts = True
        try:
            return bool(
                np.allclose(self._integrals(rows), separate, rtol=1e-9, atol=0, equal_nan=True)
            )
        except (TypeError, ValueError, IndexError):
            return False

    def _rough_fit(self, shape: Custom, grid: Grid, guesses: Floats, free: Any) -> Floats:
        """Polish the best few guesses by least squares on the roots of the counts."""
        from scipy import optimize

        target = np.sqrt(grid.counts[grid.visible] + 0.25)

        def residuals(own: Floats) -> Floats:
            counts = self._integrals(own)[:, grid.visible]
            counts = counts * (grid.events / counts.sum(axis=1, keepdims=True))
            valid = (counts >= 0).all(axis=1, keepdims=True)
            return np.where(valid, np.sqrt(abs(counts) + 0.25) - target, 1e3 * target.max())

        def polish(guess: Floats) -> tuple[float, Floats]:
            size = np.where(guess == 0, 1, abs(guess))[free]

            def point(relative: Floats) -> Floats:
                full = guess.copy()
                full[free] = relative * size
                return full

            bounds = self.low[free] / size, self.high[free] / size
            found = optimize.least_squares(
                lambda r: residuals(point(r)[None])[0],
                guess[free] / size,
                bounds=bounds,
                max_nfev=60,
            )
            return found.cost, point(found.x)

        chunks = np.array_split(guesses, 1 + guesses.shape[0] * self.nodes.size // 500_000)
        costs = np.concatenate([(residuals(chunk) ** 2).mean(axis=1) for chunk in chunks])
        if not costs.min() < (0.9e3 * target.max()) ** 2:
            raise InputError(
                f"{shape} is negative or not finite somewhere in the range at every start that "
                "was tried: pass start= with values at which it is positive"
            )
        best = guesses[np.argsort(costs)[:12]]
        return min(map(polish, best), key=lambda each: each[0])[1] if free.any() else best[0]

    def _scales(self, start: Floats, grid: Grid) -> Floats:
        """Return the change of each parameter that alters the shape by about 100%.

        It is infinite for a parameter that leaves the normalised shape as it is.
        """
        centre = self._integrals(start[None])[0]
        centre /= centre.sum()
        scales = np.full(start.size, np.inf)
        for i, size in enumerate(abs(start)):
            span = np.ptp(grid.edges)
            for step in (1e-4 * size, *sorted({1e-4 / span, 1e-4, 1e-4 * span})):
                moved = start.copy()
                moved[i] += step if start[i] + step <= self.high[i] else -step
                shares = self._integrals(moved[None])[0]
                change = math.sqrt(np.nansum((shares / shares.sum() - centre) ** 2 / abs(centre)))
                if 1e-9 < change < math.inf:
                    scales[i] = min(step / change, 1e5 * step)
                    break
        return scales


def _guesses(shape: Custom, grid: Grid) -> Floats:
    """Return the given start, with many guesses for each value that is missing."""
    given = np.array([np.nan if v is None else v for v in shape.start.values()], dtype=np.float64)
    if not np.isnan(given).any():
        return given[None]
    rng, size = np.random.default_rng(0), (3000, given.size)
    span, far = np.ptp(grid.edges), abs(grid.edges).max()
    units = rng.choice([1, 1, 1 / span, 1 / far, span, far, 1 / far**2], size)
    drawn = units * rng.choice([-1, 1], size) * 10 ** rng.uniform(-1, 1.2, size)
    drawn = np.where(rng.random(size) < 0.1, rng.uniform(*grid.edges[[0, -1]], size), drawn)
    return np.where(np.isnan(given), drawn, given)
