"""A function that is only known by its values: its start, its scales and its derivatives."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.errors import InputError
from hepgof.parameters import Parameter, free_yield
from hepgof.shapes.base import Curve, Grid, Values, normalised

STEP = 1e-5
"""The step of the central differences, in units of a parameter's scale."""


class Formula(NamedTuple):
    """A user's function ``f(x, a, b, ...)``. A start of None is to be searched for.

    The parameters that are `given` float, but start where they are told to.
    """

    name: str
    function: Callable[..., Any]
    start: Mapping[str, float | None]
    bounds: Mapping[str, tuple[float, float]]
    fixed: Collection[str]
    given: Collection[str] = ()


class Numerical(Curve):
    """A formula, differentiated by central differences.

    Attributes
    ----------
    straight
        The parameters in which it is linear, so that one side is enough.
    """

    straight: Collection[int] = ()

    def __init__(self, formula: Formula, x: Floats, heights: Collection[float] = ()) -> None:
        """Find a start, by looking at `x`; `heights` are further magnitudes worth a guess.

        Positions have a first axis for the function's variables.
        """
        self.formula, self.spans = formula, np.array([np.ptp(each) or 1.0 for each in x])
        self.code = (formula.function,)
        limits = [formula.bounds.get(name, (-math.inf, math.inf)) for name in formula.start]
        self.low, self.high = np.array(limits, dtype=np.float64).reshape(-1, 2).T
        self.free = np.array([name not in formula.fixed for name in formula.start], dtype=bool)
        with np.errstate(all="ignore"):
            guesses = np.clip(self._guesses(x, heights), self.low, self.high)
            self.broadcasts = self._broadcasts(x, guesses[[0, -1]] * [[1.0], [1.01]])
            self.start = self._rough_fit(guesses, x[0].size)

    @abstractmethod
    def _predict(self, own: Floats) -> Floats:
        """Return the prediction for each row of the formula's parameters."""

    @abstractmethod
    def _residuals(self, predictions: Floats) -> Floats:
        """Return the residuals for a rough fit; NaN where a prediction is not allowed."""

    @abstractmethod
    def _distance(self, before: Floats, after: Floats) -> float:
        """Return the relative change between two predictions."""

    def _evaluate(self, x: Floats, own: Floats) -> Floats:
        """Call the function for each row of `own`, at `x` or at that row of `x`."""
        function, shape = self.formula.function, (len(own), x.shape[-1])
        if self.broadcasts:
            return np.broadcast_to(function(*x, *own.T[:, :, None]), shape)
        calls = zip(own, *(np.broadcast_to(each, shape) for each in x), strict=True)
        return np.array([np.broadcast_to(function(*at, *r), shape[1]) for r, *at in calls], float)

    def _differences(
        self, predict: Callable[[Floats], Floats], own: Floats, steps: Floats
    ) -> Floats:
        """Return the prediction and then its derivatives, along the middle axis."""
        centre = predict(own)
        found = np.zeros((len(own), 1 + own.shape[1], centre.shape[1]))
        found[:, 0] = centre
        for i in self.free.nonzero()[0]:
            above, below = own.copy(), own.copy()
            if i in self.straight:
                above[:, i] += steps[i]
                found[:, 1 + i] = (predict(above) - centre) / steps[i]
                continue
            above[:, i] = np.minimum(own[:, i] + steps[i], self.high[i])
            below[:, i] = np.maximum(own[:, i] - steps[i], self.low[i])
            found[:, 1 + i] = (predict(above) - predict(below)) / (above - below)[:, i, None]
        return found

    def _own_parameters(self, scales: Floats) -> tuple[Parameter, ...]:
        columns = self.start, self.low, self.high, scales, ~self.free
        rows = zip(self.formula.start, *(each.tolist() for each in columns), strict=True)
        return tuple(Parameter(*row) for row in rows)

    def _broadcasts(self, x: Floats, rows: Floats) -> bool:
        """Say whether one call for several rows gives what a call for each does."""
        self.broadcasts = False
        separate = self._evaluate(x, rows)
        self.broadcasts = True
        try:
            joint = [self._evaluate(each, rows) for each in (x, np.stack([x, x], axis=1))]
        except (TypeError, ValueError, IndexError):
            return False
        return bool(np.allclose(joint, separate, rtol=1e-9, atol=0, equal_nan=True))

    def _guesses(self, x: Floats, heights: Collection[float]) -> Floats:
        """Return the given start, with many guesses for each value that is missing."""
        given = np.array([np.nan if v is None else v for v in self.formula.start.values()], float)
        if not np.isnan(given).any():
            return given[None]
        rng, size = np.random.default_rng(0), (3000, given.size)
        span, far = self.spans, np.array([abs(each).max() or 1.0 for each in x])
        squares = 1 / np.outer(far, far)[np.triu_indices(len(x))]
        units = rng.choice([1, 1, *1 / span, *1 / far, *span, *far, *squares, *heights], size)
        drawn = units * rng.choice([-1, 1], size) * 10 ** rng.uniform(-1, 1.2, size)
        for each in x:
            drawn = np.where(
                rng.random(size) < 0.1, rng.uniform(each.min(), each.max(), size), drawn
            )
        return np.where(np.isnan(given), drawn, given)

    def _rough_fit(self, guesses: Floats, points: int) -> Floats:
        """Polish the best few guesses by least squares."""
        chunks = np.array_split(guesses, min(len(guesses), 1 + len(guesses) * points // 500_000))
        costs = np.concatenate(
            [(self._residuals(self._predict(c)) ** 2).sum(axis=1) for c in chunks]
        )
        if not np.isfinite(costs).any():
            raise InputError(
                f"{self.formula.name} is negative or not finite somewhere in the range at every "
                "start that was tried: pass start= with values at which it is neither"
            )
        best = guesses[[i for i in np.argsort(costs)[:12] if np.isfinite(costs[i])]]
        free = self.free & ~np.isin([*self.formula.start], [*self.formula.given])
        if not free.any():
            return np.asarray(best[0])
        return min((self._polish(guess, free) for guess in best), key=lambda fit: fit[0])[1]

    def _polish(self, guess: Floats, free: Bools) -> tuple[float, Floats]:
        from scipy import optimize

        size = np.where(guess == 0, 1, abs(guess))[free]
        wall = 1e3 * (1 + abs(self._residuals(self._predict(guess[None]))).max())

        def point(relative: Floats) -> Floats:
            full = guess.copy()
            full[free] = relative * size
            return full

        def residuals(relative: Floats) -> Floats:
            found = self._residuals(self._predict(point(relative)[None]))[0]
            return np.asarray(np.where(abs(found) < wall, found, wall))

        bounds = self.low[free] / size, self.high[free] / size
        found = optimize.least_squares(residuals, guess[free] / size, bounds=bounds, max_nfev=60)
        return found.cost, point(found.x)

    def _scales(self) -> Floats:
        """Return the change of each parameter that alters the prediction by about 100%.

        It is infinite for a parameter that has no effect.
        """
        centre, scales = self._predict(self.start[None])[0], np.full(self.start.size, np.inf)
        for i, value in enumerate(self.start):
            for step in (
                1e-4 * abs(value),
                *sorted({*1e-4 / self.spans, 1e-4, *1e-4 * self.spans}),
            ):
                moved = self.start.copy()
                moved[i] += step if value + step <= self.high[i] else -step
                change = self._distance(centre, self._predict(moved[None])[0])
                if 1e-9 < change < math.inf:
                    scales[i] = min(step / change, 1e5 * step)
                    break
        return scales


class Integrated(Numerical):
    """A formula as a density with a free yield, integrated by quadrature."""

    exponential, yields = True, (0,)

    def __init__(self, formula: Formula, grid: Grid) -> None:
        self.grid = grid
        self.nodes, self.weights = grid.quadrature(4)
        positions = self._flat(self.nodes)
        super().__init__(formula, positions[:, np.argsort(positions[0])])

        def steeper(x: Floats) -> Floats:
            return abs(self._evaluate(self._flat(x), self.start[None])).reshape(x.shape[-2:]) ** 1.5

        with np.errstate(all="ignore"):
            self.nodes, self.weights = grid.quadrature(grid.sufficient_order(steeper))
            scales = self._scales()
        self.free &= np.isfinite(scales)
        self.steps = STEP * scales
        with np.errstate(all="ignore"):
            self._hold_common_factor()
        norm = free_yield("<yield>" if "norm" in formula.start else "norm", *[grid.events] * 2)
        self.parameters = (norm, *self._own_parameters(scales))

    def __call__(self, values: Floats) -> Values:
        """Integrate at each row, and at a small step to either side of it."""
        integrals = self._differences(self._predict, values[:, 1:], self.steps)
        return normalised(integrals, values[:, 0])

    def at(self, values: Floats, x: Floats) -> Values:
        """Evaluate the function, over its integral."""
        own = values[:, 1:]
        densities = self._differences(lambda rows: self._evaluate(x[None], rows), own, self.steps)
        integrals = self._differences(self._predict, own, self.steps)
        return normalised(densities, values[:, 0], integrals)

    def _hold_common_factor(self) -> None:
        """Hold one of several parameters that together only scale it, as in ``a + b x``.

        By Euler's theorem the function is then the sum of those parameters, each times the
        derivative in it. The one with the largest share is held, as the yield does its job.
        """
        names = [*self.formula.start]
        unbounded = np.isin(self.low, (0, -np.inf)) & np.isin(self.high, (0, np.inf))
        (own,) = (self.free & unbounded & ~np.isin(names, [*self.formula.given])).nonzero()
        found = self._differences(self._predict, self.start[None], self.steps)[0]
        shares = found[1:][own] * self.start[own, None]
        if not (own.size > 1 and np.isfinite(shares).all()):
            return
        linear = abs(np.linalg.lstsq(shares.T, found[0])[0] - 1) < 0.5  # The others give 0.
        doubled = self.start.copy()
        doubled[own[linear]] *= 2
        if np.allclose(self._predict(doubled[None])[0], 2 * found[0], rtol=1e-10, atol=0):
            self.free[own[np.argmax(abs(shares).sum(axis=1) * linear)]] = False

    def _flat(self, nodes: Floats) -> Floats:
        return nodes.reshape(len(self.grid.ranges), -1)

    def _predict(self, own: Floats) -> Floats:
        densities = self._evaluate(self._flat(self.nodes), own).reshape(-1, *self.weights.shape)
        return np.asarray(np.einsum("rqb,qb->rb", densities, self.weights))

    def _residuals(self, predictions: Floats) -> Floats:
        # The root of a count has nearly the same error everywhere.
        grid, counts = self.grid, predictions[:, self.grid.visible]
        counts = counts * (grid.events / counts.sum(axis=1, keepdims=True))
        roots = np.sqrt(np.where(counts >= 0, counts + 0.25, np.nan))
        return np.asarray(roots - np.sqrt(grid.counts[grid.visible] + 0.25))

    def _distance(self, before: Floats, after: Floats) -> float:
        before, after = before / before.sum(), after / after.sum()
        return math.sqrt(np.nansum((after - before) ** 2 / abs(before)))
