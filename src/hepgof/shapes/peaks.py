"""Peaks, each argument of which is a number, a parameter or an expression."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, overload

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.errors import InputError
from hepgof.expressions import Expression, Floating, Quantity, nominal
from hepgof.parameters import Parameter, free_yield
from hepgof.shapes.base import Curve, Grid, Shape, Values
from hepgof.shapes.composed import compose

ROOT_TWO_PI = math.sqrt(2 * math.pi)
STEP = 1e-5
"""The relative step of central differences, at which they err by about 1e-10."""

NO_TAIL = 40.0
"""A tail that starts this far out, where the Gaussian has underflowed, is no tail."""

POWERS = 1.01, 1000.0
"""The default bounds of a tail's power: at 1 its area diverges, and beyond it is exponential."""


class Peak(Shape):
    """A peak at `mean` with a width `sigma`, and `events` in all at ``mu = 1``.

    Peaks add with ``+``, and a number or an expression multiplies their events.
    """

    mean: Quantity
    sigma: Quantity
    events: Quantity

    @property
    @abstractmethod
    def components(self) -> tuple["Single", ...]:
        """The peaks that it is the sum of."""

    def __add__(self, other: "Peak") -> "Peak":
        if not isinstance(other, Peak):
            super().__add__(other)
        return PeakSum((*self.components, *other.components))

    @overload  # type: ignore[override]
    def __mul__(self, factor: Quantity) -> "Peak": ...
    @overload
    def __mul__(self, factor: Shape) -> Shape: ...
    def __mul__(self, factor: Quantity | Shape) -> Shape:
        if isinstance(factor, Shape):
            return super().__mul__(factor)
        return sum_of([replace(each, events=factor * each.events) for each in self.components])

    __rmul__ = __mul__

    def moved(
        self, mass: Quantity, *, reference: float | None = None, width: Quantity = 1
    ) -> "Peak":
        """Return the peak moved by ``mass - reference``.

        Parameters
        ----------
        mass
            A number, a `Floating` or an expression.
        reference
            The mass that the peak stands for now; by default its mean. A fitted peak often
            lies a little beside the mass that was simulated.
        width
            A factor on each ``sigma``, such as ``Shifted(1, {"smear": 0.05})``.

        Examples
        --------
        >>> Gaussian(124.75, 1.5).moved(130, reference=125).mean
        129.75
        """
        origin = nominal(self.mean if reference is None else reference, "the reference")
        offsets = [nominal(each.mean, "the mean") - origin for each in self.components]
        pairs = zip(self.components, offsets, strict=True)
        moved = [replace(each, mean=mass + gap if gap else mass) for each, gap in pairs]
        if isinstance(width, Expression) or width != 1:
            moved = [replace(each, sigma=each.sigma * width) for each in moved]
        return sum_of(moved)

    def on(self, grid: Grid) -> Curve:
        """Lay the peak on `grid` with a free yield, ``norm``, unless its events float already."""
        if any(isinstance(each.events, Expression) for each in self.components):
            return self.as_signal(grid)
        events = nominal(self.events, "the events")
        norm = Floating(grid.guess_events(self) if events == 1 else events, 0.0)
        return (self * (norm / events))._compose(grid, "norm")

    def as_signal(self, grid: Grid) -> Curve:
        """Lay the peak on `grid` with the events that it states."""
        return self._compose(grid, "events")

    @property
    def resolution(self) -> float:
        """The smallest width."""
        return min(each.spread for each in self.components)

    def _compose(self, grid: Grid, events: str) -> Curve:
        curves = [Moving(each, grid, events) for each in self.components]
        arguments = [{**vars(each), events: each.events} for each in self.components]
        return compose(curves, arguments)


@dataclass(frozen=True, repr=False)
class PeakSum(Peak):
    """A sum of peaks, as ``+`` gives it. Its mean and width are those of the largest.

    Examples
    --------
    >>> (Gaussian(125, 1, events=80) + Gaussian(124, 3, events=20)).events
    100
    """

    peaks: tuple["Single", ...]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.peaks))

    @property
    def components(self) -> tuple["Single", ...]:
        """The peaks that it is the sum of."""
        return self.peaks

    @property
    def mean(self) -> Quantity:  # type: ignore[override]
        """That of the largest peak."""
        return self._largest.mean

    @property
    def sigma(self) -> Quantity:  # type: ignore[override]
        """That of the largest peak."""
        return self._largest.sigma

    @property
    def events(self) -> Quantity:  # type: ignore[override]
        """Those of all the peaks."""
        return sum((each.events for each in self.peaks[1:]), self.peaks[0].events)

    @property
    def _largest(self) -> "Single":
        return max(self.peaks, key=lambda each: nominal(each.events, "the events"))


def sum_of(peaks: Iterable["Single"]) -> Peak:
    """Return the sum of some peaks; one alone stays as it is."""
    first, *others = peaks
    return PeakSum((first, *others)) if others else first


@dataclass(frozen=True)
class Single(Peak):
    """One peak. Its further fields, the `tails`, go to its methods in their order."""

    mean: Quantity
    sigma: Quantity
    events: Quantity = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        self._start("mean")
        self._require_above(0, "sigma")
        if not isinstance(self.events, Expression):
            self._require_above(0, "events")

    def _start(self, name: str) -> float:
        return nominal(getattr(self, name), f"{name} of {type(self).__name__}")

    def _require_above(self, limit: float, *names: str) -> None:
        for name in names:
            if (value := self._start(name)) <= limit:
                raise InputError(
                    f"{name} of {type(self).__name__} must be above {limit}, not {value:g}"
                )

    @property
    def components(self) -> tuple[Self]:
        """Itself alone."""
        return (self,)

    @property
    def spread(self) -> float:
        """The distance over which it falls off, before any fit."""
        return self._start("sigma")

    def places(self, grid: Grid) -> list[Parameter]:
        """Describe the mean, the width and the tails, for those of them that float."""
        sigma, half = self._start("sigma"), self.spread / 2
        # At steps of half its width, some position finds nearly all of an excess.
        return [
            Parameter(
                "mean", self._start("mean"), grid.edges[0], grid.edges[-1], half, stride=half
            ),
            Parameter("sigma", sigma, sigma / 10, sigma * 10, sigma / 4),
            *(self._tail(each.name, self._start(each.name)) for each in fields(self)[3:]),
        ]

    def _tail(self, name: str, start: float) -> Parameter:
        return Parameter(name, start, 0.0, scale=start / 2)

    @abstractmethod
    def density(self, offset: Floats, sigma: Floats, *tails: Any) -> Floats:
        """Return the normalised density at an `offset` from the mean."""

    @abstractmethod
    def shares(self, offsets: Floats, sigma: Floats, *tails: Any) -> Floats:
        """Return the share of the peak between consecutive `offsets`."""

    def widening(self, offset: Floats, sigma: Floats, density: Floats, *tails: Any) -> Floats:
        """Return the derivative of the cumulative in `sigma`."""
        return -offset / sigma * density


@dataclass(frozen=True)
class Gaussian(Single):
    """A Gaussian peak.

    Parameters
    ----------
    mean, sigma
        Like every argument of a peak, each is a number, a `Floating` or an expression.
    events
        The events in the whole peak at ``mu = 1``, those outside the range included.
        With the default of 1, ``mu`` counts events.

    Examples
    --------
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> model = hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw(), signal=peak)
    >>> round(hepgof.fit(model).values["mu"], 1)
    1.1
    """

    def density(self, offset: Floats, sigma: Floats, *tails: Any) -> Floats:
        """Return the normalised density at an `offset` from the mean."""
        return np.exp(-0.5 * (offset / sigma) ** 2) / (ROOT_TWO_PI * sigma)

    def shares(self, offsets: Floats, sigma: Floats, *tails: Any) -> Floats:
        """Return the share of the peak between consecutive `offsets`."""
        return _between(offsets, special.ndtr(-abs(offsets / sigma)))


def _between(offsets: Floats, tails: Floats) -> Floats:
    """Difference the nearer tail's probability, which stays precise on both sides."""
    above = offsets > 0
    return np.diff(np.where(above, -tails, tails)) + np.diff(above)


class _PowerTails(Single):
    """A Gaussian core with a power-law tail on each side."""

    def _both(self, *tails: Any) -> tuple[Any, ...]:
        """Return the start and the power of the low tail, and then those of the high one."""
        return tails

    def _tail(self, name: str, start: float) -> Parameter:
        # Below a hundredth of a width there is no core left.
        ends = POWERS if name.startswith("n") else np.sort(np.sign(start) * np.r_[0.01, NO_TAIL])
        return Parameter(name, start, min(ends[0], start), max(ends[1], start), abs(start) / 3)

    def density(self, offset: Floats, sigma: Floats, *tails: Any) -> Floats:
        """Return the normalised density at an `offset` from the mean."""
        return self._sides(offset / sigma, tails, _height) / sigma

    def shares(self, offsets: Floats, sigma: Floats, *tails: Any) -> Floats:
        """Return the share of the peak between consecutive `offsets`."""
        return _between(offsets, self._sides(offsets / sigma, tails, _area))

    def _sides(self, t: Floats, tails: tuple[Any, ...], side: Any) -> Floats:
        alpha_low, n_low, alpha_high, n_high = self._both(*tails)
        area = _area(0.0, alpha_low, n_low) + _area(0.0, alpha_high, n_high)
        defined = (np.minimum(alpha_low, alpha_high) > 0) & (np.minimum(n_low, n_high) > 1)
        alpha, n = np.where(t <= 0, alpha_low, alpha_high), np.where(t <= 0, n_low, n_high)
        return np.asarray(side(abs(t), alpha, n) / np.where(defined, area, np.nan))


def _height(t: Any, alpha: Any, n: Any) -> Any:
    """Return one side's height at a distance `t` from the mean."""
    return np.exp(-(np.minimum(t, alpha) ** 2) / 2 - n * np.log1p(alpha / n * (t - alpha).clip(0)))


def _area(t: Any, alpha: Any, n: Any) -> Any:
    """Return one side's area beyond a distance `t` from the mean."""
    fall = (n - 1) * np.log1p(alpha / n * np.maximum(t - alpha, 0))
    tail = np.exp(-(alpha**2) / 2 - fall) * n / (alpha * (n - 1))
    return ROOT_TWO_PI * (special.ndtr(-np.minimum(t, alpha)) - special.ndtr(-alpha)) + tail


@dataclass(frozen=True)
class CrystalBall(_PowerTails):
    """A Gaussian peak with a power-law tail.

    Parameters
    ----------
    mean, sigma, events
        As for `Gaussian`.
    alpha
        Where the tail starts, in units of `sigma`: below the mean if positive, above
        it if negative.
    n
        The power of the tail, above 1.

    Examples
    --------
    >>> peak = CrystalBall(125, 1.5, alpha=1.5, n=5, events=150)
    >>> model = hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw(), signal=peak)
    >>> round(hepgof.fit(model).values["mu"], 1)
    1.2
    """

    alpha: Quantity
    n: Quantity

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_above(1, "n")
        if self._start("alpha") == 0:
            raise InputError("alpha of CrystalBall must not be 0")

    def _both(self, *tails: Any) -> tuple[Any, ...]:
        alpha, n = tails
        return (alpha, n, NO_TAIL, 2.0) if self._start("alpha") > 0 else (NO_TAIL, 2.0, -alpha, n)


@dataclass(frozen=True)
class DoubleCrystalBall(_PowerTails):
    """A Gaussian peak with a power-law tail on each side.

    Parameters
    ----------
    mean, sigma, events
        As for `Gaussian`.
    alpha_low, alpha_high
        Where each tail starts, in units of `sigma`; both positive.
    n_low, n_high
        The power of each tail, above 1.

    Examples
    --------
    >>> peak = DoubleCrystalBall(125, 1.5, 1.5, 5, 2, 10, events=150)
    >>> model = hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw(), signal=peak)
    >>> round(hepgof.fit(model).values["mu"], 1)
    1.2
    """

    alpha_low: Quantity
    n_low: Quantity
    alpha_high: Quantity
    n_high: Quantity

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_above(0, "alpha_low", "alpha_high")
        self._require_above(1, "n_low", "n_high")


@dataclass(frozen=True)
class Voigt(Single):
    """A Breit-Wigner (Cauchy) resonance seen with a Gaussian resolution.

    Parameters
    ----------
    mean, sigma, events
        As for `Gaussian`; `sigma` is the resolution.
    width
        The natural width: the Breit-Wigner's full width at half maximum.

    Examples
    --------
    >>> peak = Voigt(125, 1.5, width=0.5, events=150)
    >>> model = hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw(), signal=peak)
    >>> round(hepgof.fit(model).values["mu"], 1)
    1.2
    """

    width: Quantity

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_above(0, "width")

    @property
    def spread(self) -> float:
        """The resolution and the half width together."""
        return math.hypot(self._start("sigma"), self._start("width") / 2)

    def density(self, offset: Floats, sigma: Floats, *tails: Any) -> Floats:
        """Return the normalised density at an `offset` from the mean."""
        return np.asarray(special.voigt_profile(offset, sigma, tails[0] / 2))

    def shares(self, offsets: Floats, sigma: Floats, *tails: Any) -> Floats:
        """Integrate in ``asinh(offset / scale)``, in which even a wide bin is smooth."""
        scale = sigma + tails[0] / 2
        edges = np.arcsinh(offsets / scale)
        half = np.diff(edges) / 2
        nodes, weights = np.polynomial.legendre.leggauss(
            min(4 + int(24 * np.nan_to_num(half).max()), 200)
        )
        total = np.zeros(half.shape)
        for node, weight in zip(nodes, weights, strict=True):
            t = edges[:, :-1] + half * (1 + node)
            total += weight * np.cosh(t) * self.density(scale * np.sinh(t), sigma, *tails)
        return np.asarray(total * half * scale)

    def widening(self, offset: Floats, sigma: Floats, density: Floats, *tails: Any) -> Floats:
        """Return ``sigma`` times the slope of the density, by the heat equation."""
        z = (offset + 0.5j * tails[0]) / (sigma * math.sqrt(2))
        return np.asarray(-(z * special.wofz(z)).real / (sigma * math.sqrt(math.pi)))


class Moving(Curve):
    """A peak as a function of those of its arguments that are not plain numbers."""

    def __init__(self, peak: Single, grid: Grid, events: str) -> None:
        self.peak, self.edges, self.factor = peak, grid.edges, grid.factor
        self.centres = grid.quadrature(1) if grid.centres else None
        given = [peak.events, *(getattr(peak, f.name) for f in fields(peak) if f.name != "events")]
        places = [free_yield(events, nominal(peak.events, "the events"), 1.0), *peak.places(grid)]
        self.start = [np.full((1, 1), each.start) for each in places]
        self.moving = [i for i, each in enumerate(given) if isinstance(each, Expression)]
        self.parameters = tuple(places[i] for i in self.moving)
        self.yields = (0,) if 0 in self.moving else ()

    def __call__(self, values: Floats) -> Values:
        """Integrate. The derivatives in the mean and the width are in closed form."""
        if self.centres:
            total, first = self.at(values, self.centres[0])
            return Values(total * self.centres[1], first * self.centres[1])
        arguments, peak = self._arguments(values), self.peak
        _, mean, sigma, *tails = arguments
        known = {}
        if {1, 2} & {*self.moving}:
            density = peak.density(offsets := self.edges - mean, sigma, *tails)
            known = {1: -np.diff(density)}
            if 2 in self.moving:
                known[2] = np.diff(peak.widening(offsets, sigma, density, *tails))
        return self._differentiate(peak.shares, self.edges, arguments, known)

    def at(self, values: Floats, x: Floats) -> Values:
        """Evaluate the density."""
        return self._differentiate(self.peak.density, x, self._arguments(values), {}, 1.0)

    def _arguments(self, values: Floats) -> list[Floats]:
        """Return the events, the mean, the width and the tails, each as a column."""
        arguments = self.start.copy()
        for column, i in enumerate(self.moving):
            arguments[i] = values[:, column, None]
        arguments[2] = np.where(arguments[2] > 0, arguments[2], np.nan)
        return arguments

    def _differentiate(
        self,
        function: Any,
        x: Floats,
        arguments: list[Floats],
        known: dict[int, Floats],
        factor: Floats | float | None = None,
    ) -> Values:
        """Scale `function` to the events, with central differences for what is not `known`."""

        def shifted(i: int, step: Any) -> Any:
            _, mean, *rest = (each + step if k == i else each for k, each in enumerate(arguments))
            return function(x - mean, *rest)

        factor = self.factor if factor is None else factor
        shape, events = shifted(0, 0.0), arguments[0] * factor
        total = events * shape
        first = np.empty((len(total), len(self.moving), total.shape[1]))
        for row, i in enumerate(self.moving):
            if i and i not in known:
                step = STEP * arguments[max(i, 2)]
                known[i] = (shifted(i, step) - shifted(i, -step)) / (2 * step)
            first[:, row] = events * known[i] if i else factor * shape
        return Values(total, first)
