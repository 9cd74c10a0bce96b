"""Which peak describes a simulated signal?"""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from hepgof.arrays import Floats
from hepgof.axes import read_spectrum
from hepgof.builders.backgrounds import grid_of
from hepgof.builders.spectra import spectrum
from hepgof.errors import InputError
from hepgof.expressions import Expression, Floating, nominal
from hepgof.fitting.minimise import minimise
from hepgof.methods.fit import FitResult
from hepgof.methods.gof.goodness import gof
from hepgof.methods.gof.result import GofResult
from hepgof.methods.result import Provenance, Result
from hepgof.methods.selection.orders import Selection, select_order
from hepgof.models.channel import observe
from hepgof.models.model import Model, compiled
from hepgof.shapes import CrystalBall, Custom, DoubleCrystalBall, Gaussian, Gaussians, Shape, Voigt
from hepgof.shapes.base import Curve, Grid
from hepgof.shapes.peaks import Peak, sum_of
from hepgof.shapes.simulated import OnPedestal, core
from hepgof.tables import Table
from hepgof.toys.runner import Running, check_toys

CHANNEL = "peak"
ORDERS = range(1, 6)
"""Five Gaussians have 15 parameters, which is as many as a simulated peak determines."""

TAILS = (1.5, 5.0), (0.7, 20.0), (2.5, 2.0), (4.5, 1.5)
"""Starts for a tail's alpha and power: usual, early and steep, late and long, outliers alone."""


@dataclass(frozen=True, eq=False, repr=False)
class PeakFit(Result):
    """A peak fitted to a simulation.

    Attributes
    ----------
    shape
        The peak, in plain numbers. As a signal it has the histogram's events within the
        histogram's range. A `Custom` peak is code, and is None after loading.
    gof
        The tests of its fit.
    selection
        How the number of Gaussians was chosen; None for any other family.

    Examples
    --------
    >>> result = hepgof.fit_peak(hepgof.examples.higgs()["central"]["ggH"], Gaussian, toys=50)
    >>> result.selection.order, round(result.shape.events)
    (2, 500)
    """

    shape: Shape | None
    gof: GofResult
    selection: Selection | None
    provenance: Provenance

    derived = ("pvalue",)

    @property
    def fit(self) -> FitResult:
        """The fit, with the errors of the parameters."""
        return self.gof.fit

    @property
    def pvalue(self) -> float | None:
        """That of all the tests together; None without toys."""
        return self.gof.pvalue

    def tables(self) -> list[Table]:
        """Return the tables of the parameters, the tests and the selection."""
        (table,), selection = self.fit.tables(), self.selection
        heading = [*table.heading]
        if selection and selection.order is None:
            heading.insert(0, "No number of Gaussians passes the selection: this is the best fit.")
        own = replace(table, title="Peak", heading=heading)
        return [own, *self.gof.tables(), *(selection.tables() if selection else ())]


def fit_peak(
    histogram: Any,
    family: type[Peak] | Peak | Custom = Gaussian,
    *,
    orders: Iterable[int] | None = None,
    toys: int = 500,
    seed: int = 0,
    **running: Unpack[Running],
) -> PeakFit:
    """Fit a peak to a simulated signal, and test the fit.

    The likelihood is Poisson, scaled as by Bohm and Zech if the entries have weights. The
    fit starts from the histogram's core. Entries far beyond the peak's reach count against
    its goodness of fit, but do not move it.

    Parameters
    ----------
    histogram
        A one-dimensional UHI histogram, or a ``(counts, edges)`` pair.
    family
        `CrystalBall` (with its tail on the better side), `DoubleCrystalBall` or `Voigt`;
        `Gaussian`, for a sum of as many as `select_order` chooses, or the one that fits best
        if none passes; or a peak, a sum of peaks or a `Custom`, whose `Floating` arguments
        are fitted. A `Custom` also fits those with bounds or without a value, and if it has
        no `Floating`, all that are not ``fixed``. The yield is always fitted.
    orders
        The numbers of Gaussians to try; by default 1 to 5.
    toys, seed, **running
        As for `gof`; the toys also choose the number of Gaussians.

    Examples
    --------
    >>> simulated = hepgof.examples.higgs()["central"]["ggH"]
    >>> peak = hepgof.fit_peak(simulated, DoubleCrystalBall, toys=100).shape
    >>> round(peak.mean)
    125
    """
    check_toys(toys, seed, running)
    read = read_spectrum(histogram, "the simulation")
    if not (events := float(read.values.sum())) > 0:
        raise InputError(f"the simulation must hold events, and its bins add up to {events:g}")
    grid, selection = grid_of(observe(CHANNEL, read)), None

    def build(shape: Shape) -> Model:
        return spectrum(histogram, background=shape, name=CHANNEL)

    if family is Gaussian or family is Gaussians:  # type: ignore[comparison-overlap]
        orders = ORDERS if orders is None else orders
        selection = select_order(build, Gaussians, orders=orders, toys=toys, seed=seed, **running)
        fitted = (step for step in selection.steps if step.fit)
        step = selection.chosen or min(fitted, key=lambda each: each.deviance or 0.0)
        assert isinstance(step.shape, Shape)
        tested = gof(build(step.shape), toys=toys, seed=seed, **running)
        terms = np.reshape([*tested.fit.values.values()], (-1, 3)).tolist()
        peak: Peak | Custom = sum_of(Gaussian(m, s, events=n) for n, m, s in terms if n > 0)
    elif orders is not None:
        raise InputError("orders counts Gaussians, and needs the family Gaussian")
    else:
        starts = [_Free(each) for each in _starts(family, grid)]
        best = min(starts, key=lambda each: _deviance(build(each))) if starts[1:] else starts[0]
        tested = gof(build(best), toys=toys, seed=seed, **running)
        peak = best.at(tested.fit, grid)
    record = replace(tested.provenance, method="fit_peak")
    return PeakFit(_holding(peak, events, grid), tested, selection, record)


def _starts(family: Any, grid: Grid) -> Iterator[Peak | Custom]:
    """Yield the peaks to start a family's fit from."""
    place, width = core(grid)
    mean, sigma = Floating(place), Floating(width, width / 100)
    if isinstance(family, Peak | Custom):
        yield family
    elif family is Voigt:
        yield Voigt(mean, sigma, Floating(width / 2, width * 1e-6))
    elif family is CrystalBall:
        for alpha, n in TAILS:
            for side in (1, -1):
                yield CrystalBall(mean, sigma, Floating(side * alpha), Floating(n))
    elif family is DoubleCrystalBall:
        for low in TAILS:
            for high in TAILS:
                yield DoubleCrystalBall(mean, sigma, *map(Floating, low + high))
    else:
        raise InputError(
            "the family of a peak is Gaussian, CrystalBall, DoubleCrystalBall, Voigt, or a peak "
            f"or a Custom with Floating arguments; not {family!r}"
        )


def _deviance(model: Model) -> float:
    """Return the minimum that a model's start leads to, or infinity if there is none."""
    problem = compiled(model)
    found = minimise(problem, problem.observed, problem.start[None])
    return float(found.deviance[0]) if found.converged[0] else np.inf


@dataclass(frozen=True, eq=False)
class _Free(Shape):
    """A peak with a free yield, as the only thing in a histogram."""

    peak: Peak | Custom

    def on(self, grid: Grid) -> OnPedestal:
        if isinstance(self.peak, Custom):
            return OnPedestal(_with_numbers_fixed(self.peak).on(grid), grid)
        curve = self.peak.as_signal(grid)
        if not _has_free_yield(curve):
            norm = Floating(grid.events, 0.0, name=f"{CHANNEL}.norm")
            size = nominal(self.peak.events, "the events")
            curve = (self.peak * (norm / size)).as_signal(grid)
        return OnPedestal(curve, grid)

    def at(self, fit: FitResult, grid: Grid) -> Peak | Custom:
        """Return the peak with the numbers of `fit` for its arguments."""
        curve = self.on(grid).peak
        names = (
            p.name if p.name in curve.shared else f"{CHANNEL}.{p.name}" for p in curve.parameters
        )
        values = np.array([fit.values[name] for name in names])
        found = curve.arguments(values)
        if isinstance(self.peak, Custom):
            plain = copy(self.peak)
            plain.start, plain.bounds = {name: found[0][name] for name in plain.start}, {}
            return plain
        pairs = zip(self.peak.components, found, strict=True)
        return sum_of(replace(each, **own) for each, own in pairs if own.get("events") != 0)


def _with_numbers_fixed(custom: Custom) -> Custom:
    """Beside a `Floating`, hold the plain numbers as a signal does."""
    held = copy(custom)
    held.events = None
    if any(isinstance(each, Expression) for each in custom.start.values()):
        plain = {n for n, x in custom.start.items() if not isinstance(x, Expression | None)}
        held.fixed = custom.fixed | (plain - custom.bounds.keys())
    return held


def _at_start(curve: Curve) -> tuple[Floats, Floats]:
    total, first = curve(np.array([[each.start for each in curve.parameters]]))
    return total[0], first[0]


def _has_free_yield(curve: Curve) -> bool:
    """Say whether some change of the parameters scales the curve and does nothing else."""
    total, first = _at_start(curve)
    directions = first.T / (np.linalg.norm(first, axis=1) + 1e-300)
    rest = total - directions @ np.linalg.lstsq(directions, total, rcond=None)[0]
    return bool(np.linalg.norm(rest) < 1e-9 * np.linalg.norm(total))


def _holding(peak: Peak | Custom, events: float, grid: Grid) -> Shape:
    """Return `peak` with these `events` within the range."""
    if isinstance(peak, Custom):
        peak.events = events
        return peak
    return peak * (events / float(_at_start(peak.as_signal(grid))[0].sum()))
