"""Signal peaks."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.errors import InputError
from hepgof.shapes.base import Curve, Fixed, Grid, Shape, Values
from hepgof.shapes.positions import Position, dependence, nominal

ROOT_TWO_PI = math.sqrt(2 * math.pi)


@dataclass(frozen=True)
class Peak(Shape):
    """A peak with a `mean`, a width `sigma`, and `events` in all at ``mu = 1``."""

    mean: Position
    sigma: Position
    events: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        nominal(self.mean, f"the mean of {type(self).__name__}")
        self._require_above(0, "sigma", "events")

    def _require_above(self, limit: float, *names: str) -> None:
        for name in names:
            what = f"{name} of {type(self).__name__}"
            if (value := nominal(getattr(self, name), what)) <= limit:
                raise InputError(f"{what} must be above {limit}, not {value:g}")

    def on(self, grid: Grid) -> Curve:
        """Lay the peak on `grid`."""
        curve = Moving(self, grid)
        return curve if curve.parameters else Fixed(curve(np.empty((1, 0))).total[0], curve)

    @abstractmethod
    def density(self, offset: Floats, sigma: Floats) -> Floats:
        """Return the normalised density at an `offset` from the mean."""

    @abstractmethod
    def shares(self, offsets: Floats, sigma: Floats) -> Floats:
        """Return the share of the peak between consecutive `offsets`."""

    def widening(self, offset: Floats, sigma: Floats, density: Floats) -> Floats:
        """Return the derivative of the cumulative in `sigma`."""
        return -offset / sigma * density


@dataclass(frozen=True)
class Gaussian(Peak):
    """A Gaussian peak.

    Parameters
    ----------
    mean, sigma
        Each a number, `Floating` or `Shifted`.
    events
        The events in the whole peak at ``mu = 1``, those outside the range included.
        With the default of 1, ``mu`` counts events.
    """

    def density(self, offset: Floats, sigma: Floats) -> Floats:
        """Return the normalised density at an `offset` from the mean."""
        return np.exp(-0.5 * (offset / sigma) ** 2) / (ROOT_TWO_PI * sigma)

    def shares(self, offsets: Floats, sigma: Floats) -> Floats:
        """Return the share of the peak between consecutive `offsets`."""
        return _between(offsets, special.ndtr(-abs(offsets / sigma)))


def _between(offsets: Floats, tails: Floats) -> Floats:
    """Difference the nearer tail's probability, which stays precise on both sides."""
    above = offsets > 0
    return np.diff(np.where(above, -tails, tails)) + np.diff(above)


class _PowerTails(Peak):
    """A Gaussian core with a power-law tail on each side."""

    @property
    @abstractmethod
    def tails(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The start and the power of the low tail and of the high one."""

    def density(self, offset: Floats, sigma: Floats) -> Floats:
        """Return the normalised density at an `offset` from the mean."""
        return self._sides(offset / sigma, 0) / sigma

    def shares(self, offsets: Floats, sigma: Floats) -> Floats:
        """Return the share of the peak between consecutive `offsets`."""
        return _between(offsets, self._sides(offsets / sigma, 1))

    def _sides(self, t: Floats, which: int) -> Floats:
        area = sum(_side(np.zeros(1), *tail)[1] for tail in self.tails)
        found = np.empty(t.shape)
        for side, tail in zip((t <= 0, ~(t <= 0)), self.tails, strict=True):
            found[side] = _side(abs(t[side]), *tail)[which]
        return found / area


def _side(t: Floats, alpha: float, n: float) -> tuple[Floats, Floats]:
    """Return one side's height at a distance `t` from the mean, and its area beyond."""
    core, stretch = np.minimum(t, alpha), 1 + alpha / n * np.maximum(t - alpha, 0)
    fall = stretch**-n
    tail = math.exp(-(alpha**2) / 2) * fall * stretch * n / (alpha * (n - 1))
    gaussian = ROOT_TWO_PI * (special.ndtr(-core) - special.ndtr(-alpha))
    return np.exp(-(core**2) / 2) * fall, gaussian + tail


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
    """

    alpha: float
    n: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_above(1, "n")
        if nominal(self.alpha, "alpha of CrystalBall") == 0:
            raise InputError("alpha of CrystalBall must not be 0")

    @property
    def tails(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The start and the power of the low tail and of the high one."""
        # A tail that starts where the Gaussian has underflowed is no tail.
        tail, none = (abs(self.alpha), self.n), (40.0, 2.0)
        return (tail, none) if self.alpha > 0 else (none, tail)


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
    """

    alpha_low: float
    n_low: float
    alpha_high: float
    n_high: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_above(0, "alpha_low", "alpha_high")
        self._require_above(1, "n_low", "n_high")

    @property
    def tails(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The start and the power of the low tail and of the high one."""
        return (self.alpha_low, self.n_low), (self.alpha_high, self.n_high)


@dataclass(frozen=True)
class Voigt(Peak):
    """A Breit-Wigner (Cauchy) resonance seen with a Gaussian resolution.

    Parameters
    ----------
    mean, sigma, events
        As for `Gaussian`; `sigma` is the resolution.
    width
        The natural width: the Breit-Wigner's full width at half maximum.
    """

    width: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_above(0, "width")

    def density(self, offset: Floats, sigma: Floats) -> Floats:
        """Return the normalised density at an `offset` from the mean."""
        return np.asarray(special.voigt_profile(offset, sigma, self.width / 2))

    def shares(self, offsets: Floats, sigma: Floats) -> Floats:
        """Integrate in ``asinh(offset / scale)``, in which even a wide bin is smooth."""
        scale = sigma + self.width / 2
        edges = np.arcsinh(offsets / scale)
        half = np.diff(edges) / 2
        nodes, weights = np.polynomial.legendre.leggauss(
            min(4 + int(24 * np.nan_to_num(half).max()), 200)
        )
        total = np.zeros(half.shape)
        for node, weight in zip(nodes, weights, strict=True):
            t = edges[:, :-1] + half * (1 + node)
            total += weight * np.cosh(t) * self.density(scale * np.sinh(t), sigma)
        return total * half * scale

    def widening(self, offset: Floats, sigma: Floats, density: Floats) -> Floats:
        """Return ``sigma`` times the slope of the density, by the heat equation."""
        z = (offset + 0.5j * self.width) / (sigma * math.sqrt(2))
        return np.asarray(-(z * special.wofz(z)).real / (sigma * math.sqrt(math.pi)))


class Moving(Curve):
    """A peak whose mean and width are linear in its parameters."""

    def __init__(self, peak: Peak, grid: Grid) -> None:
        self.peak, self.edges, self.centres = peak, grid.edges, grid.centres
        self.events = peak.events * grid.factor
        sigma = nominal(peak.sigma, "sigma")
        both = (
            dependence(peak.mean, "mean", (grid.edges[0], grid.edges[-1]), sigma / 2),
            dependence(peak.sigma, "sigma", (sigma / 10, sigma * 10), sigma / 4),
        )
        self.parameters = tuple({**both[0].slopes, **both[1].slopes})
        self.shared = both[0].shared | both[1].shared
        self.offsets = np.array([each.offset for each in both])
        slopes = [[each.slopes.get(p, 0.0) for each in both] for p in self.parameters]
        self.slopes = np.array(slopes).reshape(-1, 2)

    def __call__(self, values: Floats) -> Values:
        """Integrate, and differentiate through the mean and the width."""
        mean, sigma = self._position(values)
        if self.centres:
            # Narrow bins about the centres, scaled up, give the densities there.
            widths, centres = np.diff(self.edges), (self.edges[1:] + self.edges[:-1]) / 2
            narrow = (centres[:, None] + widths[:, None] * [-5e-5, 5e-5]).ravel()
            parts = 1e4 * self._integrate(narrow - mean, sigma)[:, :, ::2]
        else:
            parts = self._integrate(self.edges - mean, sigma)
        parts *= self.events
        return Values(parts[:, 0], self.slopes @ parts[:, 1:])

    def at(self, values: Floats, x: Floats) -> Values:
        """Evaluate the density, with central differences in the mean and the width."""
        (mean, sigma), density = self._position(values), self.peak.density
        offset, step = x - mean, 1e-5 * sigma
        total = self.events * density(offset, sigma)
        if not self.parameters:
            return Values(total, np.empty((len(x), 0, x.shape[1])))
        changes = [
            density(offset - step, sigma) - density(offset + step, sigma),
            density(offset, sigma + step) - density(offset, sigma - step),
        ]
        return Values(
            total, self.slopes @ np.stack(changes, axis=1) * (self.events / 2 / step[:, None])
        )

    def _position(self, values: Floats) -> tuple[Floats, Floats]:
        mean, sigma = (self.offsets + values @ self.slopes).T[:, :, None]
        return mean, np.where(sigma > 0, sigma, np.nan)

    def _integrate(self, offsets: Floats, sigma: Floats) -> Floats:
        density = self.peak.density(offsets, sigma)
        widening = self.peak.widening(offsets, sigma, density)
        return np.stack(
            [self.peak.shares(offsets, sigma), -np.diff(density), np.diff(widening)], axis=1
        )
