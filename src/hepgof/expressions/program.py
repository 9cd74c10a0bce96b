"""Expressions, evaluated for a batch of fits with their derivatives."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import InputError
from hepgof.expressions.derivatives import PARTIALS
from hepgof.expressions.nodes import Expression, Floating, Quantity, in_order, nominal
from hepgof.parameters import Parameter, merge_parameters

_LINEAR = np.add, np.subtract, np.negative, np.positive


class Program:
    """Some expressions as one function of their parameters, differentiated in forward mode.

    Parameters
    ----------
    quantities
        Numbers or expressions.
    places
        What each of them stands for, such as a peak's mean. A place lends its name to a
        parameter without one, and its bounds, scale and stride to those that move it.

    Attributes
    ----------
    parameters
        Each parameter once.
    shared
        The names that the user gave.
    """

    def __init__(self, quantities: Sequence[Quantity], places: Sequence[Parameter]) -> None:
        leaves: dict[int, Parameter] = {}
        nodes = in_order(quantities)
        self.shared = frozenset(x.name for x in nodes if isinstance(x, Floating) and x.name)
        taken = set(self.shared)
        for quantity, place in zip(quantities, places, strict=True):
            nominal(quantity, f"the {place.name}")
            for node in in_order([quantity]):
                if isinstance(node, Floating) and id(node) not in leaves:
                    leaves[id(node)] = node.parameter(_unused(place.name, taken))
                    taken.add(leaves[id(node)].name)
        self.parameters = tuple(merge_parameters(leaves.values()))
        column = {parameter.name: i for i, parameter in enumerate(self.parameters)}
        position = {id(node): i for i, node in enumerate(nodes)}
        # An entry is a constant, the column of a parameter, or a function of earlier entries.
        self._tape: list[Any] = [
            np.float64(node)
            if not isinstance(node, Expression)
            else column[leaves[id(node)].name]
            if isinstance(node, Floating)
            else (node.function, [position[id(each)] for each in node.operands])
            for node in nodes
        ]
        self._outputs = [position[id(each)] for each in quantities]
        self._affine: tuple[Floats, Floats] | None = None
        start = np.array([[parameter.start for parameter in self.parameters]])
        with np.errstate(all="ignore"):
            (value,), (slopes,) = self(start)
            for place, quantity, row in zip(places, quantities, slopes, strict=True):
                if not np.isfinite(row).all():
                    raise InputError(f"the {place.name}, {quantity!r}, has no slope at its start")
            if self._is_affine():
                self._affine = self(0 * start)[0][0], slopes
            bent = self._bent(value, slopes)
            self.parameters = tuple(
                replace(self._inheriting(i, start, places, value, slopes[:, i]), bent=i in bent)
                for i in range(start.size)
            )

    def __call__(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the quantities ``(batch, m)`` and their slopes ``(batch or 1, m, parameters)``."""
        if self._affine:
            offsets, matrix = self._affine
            return offsets + values @ matrix.T, matrix[None]
        found: list[tuple[Any, dict[int, Any]]] = []
        for entry in self._tape:
            if not isinstance(entry, tuple):
                constant = isinstance(entry, float)
                found.append((entry, {}) if constant else (values[:, entry], {entry: 1.0}))
                continue
            function, operands = entry
            arguments = [found[i][0] for i in operands]
            gradient: dict[int, Any] = {}
            for partial, i in zip(PARTIALS[function], operands, strict=True):
                outer = partial(*arguments) if found[i][1] else 0.0
                for column, inner in found[i][1].items():
                    gradient[column] = gradient.get(column, 0.0) + outer * inner
            found.append((function(*arguments), gradient))
        results = np.empty((len(values), len(self._outputs)))
        slopes = np.zeros((*results.shape, values.shape[1]))
        for k, output in enumerate(self._outputs):
            results[:, k], gradient = found[output]
            for column, slope in gradient.items():
                slopes[:, k, column] = slope
        return results, slopes

    def _is_affine(self) -> bool:
        """Say whether the quantities are constants plus multiples of the parameters."""
        varies: list[bool] = []
        for entry in self._tape:
            if not isinstance(entry, tuple):
                varies.append(not isinstance(entry, float))
                continue
            function, moving = entry[0], [varies[i] for i in entry[1]]
            if any(moving) and not (
                function in _LINEAR
                or (function is np.multiply and not all(moving))
                or (function is np.divide and not moving[1])
            ):
                return False
            varies.append(any(moving))
        return True

    def _bent(self, value: Floats, slopes: Floats) -> set[int]:
        """Return the columns in which it is not affine, and those that may start at a saddle."""
        moving: list[set[int]] = []
        bent: set[int] = set()
        for entry in self._tape:
            if not isinstance(entry, tuple):
                moving.append(set() if isinstance(entry, float) else {entry})
                continue
            function, operands = entry[0], [moving[i] for i in entry[1]]
            moving.append(set().union(*operands))
            if function is np.multiply:
                bent |= operands[0] & operands[1]
            elif function is np.divide:
                bent |= operands[1]
            elif function not in _LINEAR:
                bent |= moving[-1]
        for k, output in enumerate(self._outputs):
            # A factor of 0 takes the slope from whatever else multiplies it.
            free = (i for i in moving[output] if not self.parameters[i].constraint)
            bent.update(i for i in free if not (value[k] and slopes[k, i]))
        return bent

    def _inheriting(
        self, column: int, start: Floats, places: Sequence[Parameter], value: Floats, slopes: Floats
    ) -> Parameter:
        """Return a parameter with what follows for it from the places that it moves."""
        own = self.parameters[column]
        if own.constraint:
            return own
        low, high, scale, stride = -math.inf, math.inf, own.scale, own.stride
        for k in slopes.nonzero()[0].tolist():
            place, slope = places[k], float(slopes[k])
            scale = min(scale, place.scale / abs(slope))
            stride = min(stride, place.stride / abs(slope))
            for bound in (place.low, place.high):
                moved = start.copy()
                moved[0, column] = end = own.start + (bound - value[k]) / slope
                # A bound carries over only where the parameter leads to it in a straight line.
                if math.isfinite(end) and np.isclose(self(moved)[0][0, k], bound, 1e-9, 1e-12):
                    if (bound == place.low) == (slope > 0):
                        low = max(low, float(end))
                    else:
                        high = min(high, float(end))
        return replace(
            own,
            low=low if own.low == -math.inf else own.low,
            high=high if own.high == math.inf else own.high,
            scale=scale,
            stride=stride,
        )


def _unused(name: str, taken: set[str]) -> str:
    return next(
        n for n in (name, *(f"{name}_{i + 2}" for i in range(len(taken)))) if n not in taken
    )
