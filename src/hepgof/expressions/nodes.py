"""Parameters, and the expressions that arithmetic makes of them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from hepgof.errors import InputError
from hepgof.expressions.derivatives import PARTIALS
from hepgof.parameters import Constraint, Parameter, unit_nuisance

_SYMBOLS: dict[Any, str] = {
    np.add: "+",
    np.subtract: "-",
    np.multiply: "*",
    np.divide: "/",
    np.power: "**",
}


class Expression:
    """A number that depends on parameters: a `Floating`, or arithmetic on some."""

    function: np.ufunc = np.positive

    @property
    def operands(self) -> tuple["Quantity", ...]:
        """What `function` is applied to; nothing for a parameter."""
        return ()

    def __array_ufunc__(self, function: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if function not in PARTIALS or method != "__call__" or options:
            known = ", ".join(sorted(each.__name__ for each in PARTIALS))
            raise InputError(f"{function.__name__} cannot take a parameter; these can: {known}")
        if any(np.ndim(each) for each in inputs):
            raise InputError(f"{self} cannot act on an array: scale a histogram with a Sample")
        return _apply(function, *inputs)

    def __lt__(self, other: "Quantity") -> bool:
        raise InputError(f"{self} has no single value to compare: use np.maximum or np.minimum")

    __le__ = __gt__ = __ge__ = __lt__

    def __float__(self) -> float:
        raise InputError(
            f"{self} has no single value: use NumPy's functions on it, such as np.exp, "
            "and not those of math"
        )

    def __neg__(self) -> "Expression":
        return _apply(np.negative, self)

    def __pos__(self) -> "Expression":
        return self

    def __abs__(self) -> "Expression":
        return _apply(np.absolute, self)

    def __add__(self, other: "Quantity") -> "Expression":
        return _apply(np.add, self, other)

    def __radd__(self, other: float) -> "Expression":
        return _apply(np.add, other, self)

    def __sub__(self, other: "Quantity") -> "Expression":
        return _apply(np.subtract, self, other)

    def __rsub__(self, other: float) -> "Expression":
        return _apply(np.subtract, other, self)

    def __mul__(self, other: "Quantity") -> "Expression":
        return _apply(np.multiply, self, other)

    def __rmul__(self, other: float) -> "Expression":
        return _apply(np.multiply, other, self)

    def __truediv__(self, other: "Quantity") -> "Expression":
        return _apply(np.divide, self, other)

    def __rtruediv__(self, other: float) -> "Expression":
        return _apply(np.divide, other, self)

    def __pow__(self, other: "Quantity") -> "Expression":
        return _apply(np.power, self, other)

    def __rpow__(self, other: float) -> "Expression":
        return _apply(np.power, other, self)


Quantity: TypeAlias = float | Expression


@dataclass(frozen=True, repr=False)
class Floating(Expression):
    """A parameter that the fit determines.

    With ``+ - * / **`` and NumPy's elementary functions it gives expressions, whose
    derivatives are analytic. They go wherever a peak's argument or a sample's scale does.

    Parameters
    ----------
    value
        Where the fit starts, and the centre of the constraint if there is an `error`.
    low, high
        Its bounds. A scale has none by default. A peak's mean defaults to the range of the
        axis, its width to between a tenth and ten times its start, and its tails to where
        they are defined.
    name
        One name is one parameter, in every channel. Without one, the object is one
        parameter wherever one call of a builder meets it, and is named after its first
        place, such as ``"spectrum.mean"``.
    error
        The standard deviation of a Gaussian constraint.

    Examples
    --------
    >>> k, lumi = Floating(1, name="k"), Floating(1, error=0.02, name="lumi")
    >>> lumi * np.exp(k / 2)
    (lumi * exp((k / 2)))
    """

    value: float
    low: float | None = None
    high: float | None = None
    name: str | None = None
    error: float | None = None

    def __post_init__(self) -> None:
        if not (self.name is None or (isinstance(self.name, str) and self.name)):
            raise InputError(f"the name of a Floating must be some text, not {self.name!r}")
        given = (self.value, *(x for x in (self.low, self.high, self.error) if x is not None))
        if not all(isinstance(x, Real) for x in given) or not math.isfinite(self.value):
            raise InputError(f"{self._declaration} needs a finite value, and numbers for the rest")
        if not self._bounds[0] <= self.value <= self._bounds[1]:
            raise InputError(f"{self._declaration} starts outside its bounds")
        if not (self.error is None or 0 < self.error < math.inf):
            raise InputError(f"the error of {self._declaration} must be above 0")

    def __repr__(self) -> str:
        return self.name or self._declaration

    @property
    def _bounds(self) -> tuple[float, float]:
        return (
            -math.inf if self.low is None else float(self.low),
            math.inf if self.high is None else float(self.high),
        )

    @property
    def _declaration(self) -> str:
        def show(x: Any) -> str:
            return f"{float(x):.15g}" if isinstance(x, Real) else repr(x)

        given = ((key, getattr(self, key)) for key in ("low", "high", "name", "error"))
        rest = "".join(f", {key}={show(x)}" for key, x in given if x is not None)
        return f"Floating({show(self.value)}{rest})"

    def parameter(self, name: str) -> Parameter:
        """Return its definition in a model, under `name` unless it has its own."""
        value = float(self.value)
        return Parameter(
            self.name or name,
            value,
            *self._bounds,
            constraint=Constraint("normal", value, float(self.error)) if self.error else None,
            unit=abs(value) or self.error or 1.0,
            declared=self._declaration,
            origin=None if self.name else self,
        )


class _Nuisance(Floating):
    """A nuisance that is only named, and is what a pyhf modifier of that name would be."""

    def parameter(self, name: str) -> Parameter:
        return unit_nuisance(self.name or name)


@dataclass(frozen=True, repr=False)
class Operation(Expression):
    """One of NumPy's functions, applied to numbers and expressions."""

    arguments: tuple[Quantity, ...]
    function: np.ufunc

    @property
    def operands(self) -> tuple[Quantity, ...]:
        """The arguments."""
        return self.arguments

    def __repr__(self) -> str:
        shown = [repr(x) if isinstance(x, Expression) else f"{x:g}" for x in self.arguments]
        if symbol := _SYMBOLS.get(self.function):
            return f"({f' {symbol} '.join(shown)})"
        return f"{self.function.__name__}({', '.join(shown)})"


@dataclass(frozen=True)
class Shifted(Expression):
    """A value that follows nuisances: ``value * (1 + sum(effect * theta))``.

    Parameters
    ----------
    value
        The nominal value: a number, a `Floating` or an expression.
    effects
        For each nuisance, the relative change at one standard deviation. A nuisance
        has a unit normal constraint, and is shared by name with other channels, with
        variations and with pyhf modifiers.

    Examples
    --------
    >>> mass = Floating(125, 120, 130, name="mH")
    >>> peak = Gaussian(Shifted(mass, {"scale": 0.002}), Shifted(1.5, {"smear": 0.05}))
    """

    value: Quantity
    effects: Mapping[str, float]

    def __post_init__(self) -> None:
        nominal(self.value, "the value of Shifted")
        if not isinstance(self.effects, Mapping):
            raise InputError(f"Shifted needs effects such as {{'scale': 0.01}}: {self.effects!r}")
        for name, effect in self.effects.items():
            nominal(effect, f"the effect of {name!r}")

    @cached_property
    def operands(self) -> tuple[Quantity, ...]:
        """The formula, written out."""
        shifts = (effect * _Nuisance(0, name=n, error=1) for n, effect in self.effects.items())
        return (self.value * sum(shifts, 1.0),)


def _apply(function: np.ufunc, *operands: Any) -> Expression:
    if not all(isinstance(each, Expression | Real) for each in operands):
        return NotImplemented  # type: ignore[no-any-return]
    return Operation(
        tuple(x if isinstance(x, Expression) else float(x) for x in operands), function
    )


def in_order(quantities: Iterable[Quantity]) -> list[Quantity]:
    """List every node once, after its operands. A long sum is too deep for recursion."""
    found: dict[int, Quantity] = {}
    stack = [(each, False) for each in quantities][::-1]
    while stack:
        node, ready = stack.pop()
        if ready or not isinstance(node, Expression):
            found.setdefault(id(node), node)
        elif id(node) not in found:
            stack += [(node, True), *((each, False) for each in node.operands[::-1])]
    return list(found.values())


def nominal(quantity: Any, what: str) -> float:
    """Return the value before any fit, which must be a finite number."""
    if not isinstance(quantity, Expression | Real):
        raise InputError(f"{what} must be a number, a Floating or an expression, not {quantity!r}")
    values: dict[int, Any] = {}
    with np.errstate(all="ignore"):
        for node in in_order([quantity]):  # type: ignore[list-item]
            if isinstance(node, Expression) and node.operands:
                values[id(node)] = node.function(*(values[id(each)] for each in node.operands))
            else:
                values[id(node)] = float(node.value if isinstance(node, Floating) else node)
    if not math.isfinite(value := values[id(quantity)]):
        raise InputError(f"{what}, {quantity!r}, is not finite at its start")
    return float(value)
