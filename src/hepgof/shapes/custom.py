"""The user's own function as a shape."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from hepgof.errors import InputError, unknown
from hepgof.shapes.base import Curve, Grid, Shape
from hepgof.shapes.numerical import Formula, Integrated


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
        return Integrated(self.formula, grid)

    @property
    def formula(self) -> Formula:
        """The function with what is known of its parameters."""
        return Formula(self.name, self.function, self.start, self.bounds, self.fixed)
