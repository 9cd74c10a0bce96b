"""The user's own function as a shape."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.arrays import whole_number
from hepgof.errors import InputError, unknown
from hepgof.expressions import Expression, Floating, Quantity, nominal
from hepgof.parameters import Parameter
from hepgof.shapes.base import Curve, Grid, Shape
from hepgof.shapes.composed import compose
from hepgof.shapes.numerical import Formula, Integrated

FALLEN = 0.1
"""At both ends of the range a bump is below this share of its height, as few continua are."""

MAX_DIMENSIONS = 32
"""As many axes as a boost-histogram can have."""


class Custom(Shape):
    """A NumPy function ``f(x, a, b, ...)`` as a background, or as a peak.

    It need not be normalised, and no derivatives are asked for. As a background its
    parameters float and it gets a free yield, ``norm``; a parameter of its own that only
    scales it is therefore held constant, as is one of `a` and `b` in ``a + b x``.
    As a signal it is like any peak: a plain number
    stays as it is, unless it has `bounds`.
    A function that broadcasts over its parameters is called once for a whole batch of
    toys. Any other works too, more slowly. On data with several axes, the function takes
    one argument for each before its parameters: ``f(x, y, a, b, ...)``.

    Parameters
    ----------
    function
        The density at `x`, up to a factor.
    start
        Starting values, by name or in order. They default to those in the function's
        signature; the rest are found by a search over many magnitudes and both signs.
        A `Floating` or an expression takes the place of the parameter.
    bounds
        ``(low, high)`` for the parameters that have any.
    fixed
        The names of parameters to hold at their starting values.
    name
        The name in tables and plots; by default the function's.
    events
        As a signal, its events within the range at ``mu = 1``; by default 1. As a
        background, where its yield starts; in a `Sample` it is then a peak of that size.
    dimensions
        The number of its variables; by default that of the data. Only a list of starting
        values needs it, for more than one.

    Examples
    --------
    >>> def laplace(x, mean, width=1.5):
    ...     return np.exp(-abs(x - mean) / width)
    >>> peak = Custom(laplace, {"mean": Floating(125, 120, 130, name="mH")}, events=150)
    >>> hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw(), signal=peak).parameters
    ['mu', 'mH', 'spectrum.norm1', 'spectrum.power1']
    """

    multivariate = True
    _unmoved = False

    def __init__(
        self,
        function: Callable[..., Any],
        start: Mapping[str, Quantity] | Sequence[Quantity] | None = None,
        *,
        bounds: Mapping[str, tuple[float, float]] | None = None,
        fixed: Collection[str] = (),
        name: str | None = None,
        events: Quantity | None = None,
        dimensions: int | None = None,
    ) -> None:
        if not callable(function):
            raise InputError(f"Custom needs a function f(x, a, b, ...), not {function!r}")
        self.function, self.bounds, self.fixed = function, dict(bounds or {}), set(fixed)
        self.events = events
        if events is not None and not nominal(events, "the events of Custom") > 0:
            raise InputError(f"the events of Custom must be above 0, not {events!r}")
        self.name = name or f"Custom({getattr(function, '__name__', 'function').strip('<>')})"
        if dimensions is not None:
            whole_number(dimensions, f"the dimensions of {self}", 1, MAX_DIMENSIONS)
        self.dimensions = dimensions
        listed = [*inspect.signature(function).parameters.values()][dimensions or 1 :]
        named = [p for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self.start = {p.name: None if p.default is p.empty else p.default for p in named}
        open_ended = any(p.kind == p.VAR_POSITIONAL for p in listed)
        if start is not None and not isinstance(start, Mapping):
            names = [*self.start, *(f"p{i}" for i in range(len(named), len(start)) if open_ended)]
            if len(names) != len(start):
                raise InputError(
                    f"{self} has {len(names)} parameters and {len(start)} starting values"
                    + "; a function of several variables needs dimensions="
                    * (len(start) < len(names))
                )
            self.start = dict(zip(names, start, strict=True))
        elif open_ended:
            raise InputError(f"{self} takes *parameters: pass a list of starting values")
        given = start if isinstance(start, Mapping) else {}
        for each in (*given, *self.bounds, *self.fixed):
            if each not in self.start:
                raise unknown(f"parameter of {self},", each, self.start)
        self.start.update(given)
        for each in (*self.bounds, *self.fixed):
            if isinstance(self.start[each], Expression):
                raise InputError(
                    f"{each!r} of {self} is an expression: bound or fix its parameters"
                )
        if missing := sorted(each for each in self.fixed if self.start[each] is None):
            raise InputError(
                f"the fixed parameter {missing[0]!r} of {self} needs a value in start="
            )

    def __repr__(self) -> str:
        return self.name

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid` as a background."""
        shape = self._over(grid)
        if not self._unmoved:
            return shape.substituted(Integrated(shape.formula, grid))
        curve = Integrated(shape.formula._replace(given=[*shape.start]), grid)
        norm, *own = curve.parameters
        unit = copy.copy(shape)
        unit.events = None
        events = grid.guess_events(unit)
        curve.parameters = (replace(norm, start=events, unit=events), *own)
        return shape.substituted(curve)

    def peaks_on(self, grid: Grid) -> bool:
        """Say whether all its starts are given, and it has `events` or falls off to both ends."""
        if any(each is None for each in self._over(grid).start.values()):
            return False
        if self.events is not None:
            return True
        curve = self.as_signal(grid)
        counts = curve(np.array([[each.start for each in curve.parameters]])).total[0]
        return bool(max(counts[0], counts[-1]) < FALLEN * counts.max())

    def unmoved(self) -> "Custom":
        """Return it as a background that starts where it is told to, without a rough fit."""
        shape = copy.copy(self)
        shape._unmoved = True
        return shape

    def _over(self, grid: Grid) -> "Custom":
        """Return it with as many of its arguments taken for variables as `grid` has."""
        dimensions = len(grid.ranges)
        further = [*self.start][: 0 if self.dimensions else dimensions - 1]
        free = [name for name in further if self.start[name] is None and name not in self.bounds]
        grid.require_dimensions(self, self.dimensions or 1 + len(free))
        shape = copy.copy(self)
        shape.dimensions = dimensions
        shape.start = {name: x for name, x in self.start.items() if name not in further}
        return shape

    def as_signal(self, grid: Grid) -> Curve:
        """Lay the shape on `grid` as a peak. Its starts owe nothing to the data."""
        return self._over(grid)._as_peak(grid)

    def _as_peak(self, grid: Grid) -> Curve:
        if missing := [name for name, value in self.start.items() if value is None]:
            raise InputError(f"the signal {self} needs a value for {missing[0]!r} in start=")
        moving = [n for n, value in self.start.items() if isinstance(value, Expression)]
        fixed = self.fixed | (self.start.keys() - {*moving, *self.bounds})
        formula = self.formula._replace(fixed=fixed, given=[*self.start])
        curve = Integrated(formula, replace(grid, visible=np.ones(grid.visible.size, dtype=bool)))
        # Any of its parameters may be a position, which is to be searched.
        norm, *own = curve.parameters
        curve.parameters = (norm, *(replace(each, stride=each.scale / 2) for each in own))
        curve.exponential = False
        arguments = {each.name: each.start if each.fixed else _floating(each) for each in own}
        events = 1.0 if self.events is None else self.events
        return compose([curve], [arguments | self._expressions | {norm.name: events}])

    def substituted(self, curve: Curve) -> Curve:
        """Return `curve` with the expressions in place of their parameters."""
        given: dict[str, Quantity] = dict(self._expressions)
        if self.events is not None:
            if not curve.yields:
                raise InputError(f"{self} is taken as it stands here, and has no events")
            start = self.events if isinstance(self.events, Expression) else Floating(self.events)
            given[curve.parameters[0].name] = start
        if not given:
            return curve
        own = {p.name: p.start if p.fixed else _floating(p) for p in curve.parameters}
        composed = compose([curve], [own | given])
        composed.shared |= curve.shared
        return composed

    @property
    def _expressions(self) -> dict[str, Expression]:
        return {name: x for name, x in self.start.items() if isinstance(x, Expression)}

    @property
    def formula(self) -> Formula:
        """The function with what is known of its parameters."""
        start = {
            n: x if x is None else nominal(x, f"{n!r} of {self}") for n, x in self.start.items()
        }
        return Formula(
            self.name, self.function, start, self.bounds, self.fixed, [*self._expressions]
        )


def _floating(parameter: Parameter) -> Floating:
    return Floating(parameter.start, parameter.low, parameter.high)
