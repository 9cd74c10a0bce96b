"""The formulas of ``rateParam``, in the syntax of ROOT's TFormula. None is run as code."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from scipy import special

from hepgof.builders.datacards.fields import NUMBER
from hepgof.errors import InputError, unknown
from hepgof.expressions import Expression, Quantity

LENGTH = 100_000
"""Characters. A polynomial of 1000 terms has fewer."""

DEPTH = 100
"""Nested brackets, signs and powers, well within Python's limit on recursion."""

FUNCTIONS: dict[str, np.ufunc] = {
    **{name: getattr(np, name) for name in ("exp", "log", "log2", "log10", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("expm1", "log1p", "hypot")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("pow", "power"), np.power),
    **dict.fromkeys(("abs", "fabs"), np.absolute),
    **dict.fromkeys(("min", "fmin"), np.minimum),
    **dict.fromkeys(("max", "fmax"), np.maximum),
    "atan2": np.arctan2,
    "sq": np.square,
    "erf": special.erf,
    "erfc": special.erfc,
}
"""By their names in lower case, without ``TMath::`` or ``std::``."""

CONSTANTS = {"pi": math.pi, "e": math.e, "sqrt2": math.sqrt(2), "ln10": math.log(10)}

_NAME = re.compile(r"(?:TMath::|std::)?[A-Za-z_][A-Za-z_0-9]*")
_POSITION = re.compile(r"@([0-9]{1,6})|x\[([0-9]{1,6})\]")
_TOKEN = re.compile(rf"{_POSITION.pattern}|{NUMBER.pattern}|{_NAME.pattern}|\*\*|\S")
_OPERATORS: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


@dataclass(frozen=True)
class Postfix:
    """A formula as steps on a stack: a number, an argument's name, or a function to apply."""

    steps: tuple[float | str | np.ufunc, ...]

    def __call__(self, values: Mapping[str, Quantity]) -> Quantity:
        """Return the formula of some numbers or expressions."""
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for step in self.steps:
                if isinstance(step, np.ufunc):
                    stack[-step.nin :] = [step(*stack[-step.nin :])]
                else:
                    stack.append(values[step] if isinstance(step, str) else step)
        return stack[0] if isinstance(stack[0], Expression) else float(stack[0])


def parse_formula(text: str, arguments: Sequence[str]) -> Postfix:
    """Parse a formula in which ``@0``, ``x[0]`` or its name stands for the first argument."""
    return Postfix(tuple(_Parser(text, arguments).steps))


class _Parser:
    """Recursive descent. A rule returns its value if C++ would see an integer, and else None."""

    def __init__(self, text: str, arguments: Sequence[str]) -> None:
        self._text, self._arguments = text, arguments
        self.steps: list[float | str | np.ufunc] = []
        if len(text) > LENGTH:
            self._refuse(f"it has more than {LENGTH} characters")
        self._tokens = ["", *[found.group() for found in _TOKEN.finditer(text)][::-1]]
        self._sum(0)
        self._expect("")

    def _refuse(self, cause: object) -> NoReturn:
        raise InputError(f"cannot read the formula {self._text!r:.80}: {cause}")

    def _take(self, *tokens: str) -> str | None:
        return self._tokens.pop() if self._tokens[-1] in tokens else None

    def _expect(self, token: str) -> None:
        if self._take(token) is None:
            self._unexpected(repr(token) if token else "one of + - * / ^")

    def _unexpected(self, wanted: str) -> NoReturn:
        found = f"{self._tokens[-1]!r:.40} stands" if self._tokens[-1] else "it ends"
        self._refuse(f"{found} where {wanted} should be")

    def _sum(self, depth: int) -> float | None:
        whole = self._product(depth)
        while symbol := self._take("+", "-"):
            whole = self._join(symbol, whole, self._product(depth))
        return whole

    def _product(self, depth: int) -> float | None:
        whole = self._signed(depth)
        while symbol := self._take("*", "/"):
            whole = self._join(symbol, whole, self._signed(depth))
        return whole

    def _join(self, symbol: str, left: float | None, right: float | None) -> float | None:
        self.steps.append(_OPERATORS[symbol])
        if left is None or right is None:
            return None
        if symbol == "/" and (right == 0 or left % right):
            self._refuse(
                f"{left:g}/{right:g} divides integers, which C++ rounds; write {left:g}./{right:g}"
            )
        with np.errstate(all="ignore"):
            return float(_OPERATORS[symbol](left, right))

    def _signed(self, depth: int) -> float | None:
        if depth > DEPTH:
            self._refuse(f"it is nested more than {DEPTH} deep")
        if sign := self._take("+", "-"):
            whole = self._signed(depth + 1)
            if sign == "+":
                return whole
            self.steps.append(np.negative)
            return whole and -whole
        whole = self._atom(depth)
        if not self._take("^", "**"):
            return whole
        self._signed(depth + 1)
        self.steps.append(np.power)
        return None

    def _atom(self, depth: int) -> float | None:
        if self._take("("):
            whole = self._sum(depth + 1)
            self._expect(")")
            return whole
        token = self._tokens[-1]
        if NUMBER.fullmatch(token):
            self.steps.append(float(self._tokens.pop()))
            return float(token) if token.isdigit() else None
        if position := _POSITION.fullmatch(token):
            if (index := int(position[1] or position[2])) >= len(self._arguments):
                self._refuse(f"it uses {token}, and has {len(self._arguments)} arguments")
            self._tokens.pop()
            self.steps.append(self._arguments[index])
        elif _NAME.fullmatch(token):
            self._named(self._tokens.pop(), depth)
        else:
            self._unexpected("a number, an argument or a function")
        return None

    def _named(self, token: str, depth: int) -> None:
        name, called = token.rpartition(":")[2].lower(), self._take("(")
        if not called and token in self._arguments:
            self.steps.append(token)
        elif name in CONSTANTS and (called or token == name):
            self.steps.append(CONSTANTS[name])
            if called:
                self._expect(")")
        elif not called:
            self._refuse(unknown("argument", token, self._arguments))
        elif name not in FUNCTIONS:
            self._refuse(unknown("function", token, FUNCTIONS))
        else:
            for closing in "," * (FUNCTIONS[name].nin - 1) + ")":
                self._sum(depth + 1)
                self._expect(closing)
            self.steps.append(FUNCTIONS[name])
