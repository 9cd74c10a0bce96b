"""Curves whose parameters are expressions of others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hepgof.arrays import Floats
from hepgof.expressions import Program, Quantity
from hepgof.shapes.base import Curve, Fixed, Values


def compose(curves: Sequence[Curve], arguments: Sequence[Mapping[str, Quantity]]) -> Curve:
    """Return the sum of `curves`, each with its parameters given by its `arguments`."""
    curve = Composed(curves, arguments)
    return curve if curve.parameters else Fixed(curve(np.empty((1, 0))).total[0], curve)


class Composed(Curve):
    """A sum of curves, differentiated through their arguments by the chain rule."""

    def __init__(self, curves: Sequence[Curve], arguments: Sequence[Mapping[str, Quantity]]):
        quantities, places = [], []
        for k, (curve, given) in enumerate(zip(curves, arguments, strict=True), 1):
            quantities += [given[each.name] for each in curve.parameters]
            suffix = str(k) * (len(curves) > 1)
            places += [replace(each, name=each.name + suffix) for each in curve.parameters]
        self.curves, self.program = curves, Program(quantities, places)
        self.parameters, self.shared = self.program.parameters, self.program.shared
        self.exponential = any(curve.exponential for curve in curves)
        self.code = tuple(each for curve in curves for each in curve.code)
        ends = np.cumsum([0] + [len(curve.parameters) for curve in curves]).tolist()
        self.slices = [slice(*pair) for pair in pairwise(ends)]
        counting = {places[s.start + i].name for c, s in self._parts() for i in c.yields}
        self.yields = tuple(i for i, each in enumerate(self.parameters) if each.name in counting)

    def __call__(self, values: Floats) -> Values:
        """Integrate each curve."""
        return self._add_up(values, None)

    def at(self, values: Floats, x: Floats) -> Values:
        """Evaluate each curve."""
        return self._add_up(values, x)

    def arguments(self, values: Floats) -> list[dict[str, float]]:
        """Evaluate the expressions."""
        given = self.program(values[None])[0][0]
        return [each for curve, own in self._parts() for each in curve.arguments(given[own])]

    def _parts(self) -> list[tuple[Curve, slice]]:
        return list(zip(self.curves, self.slices, strict=True))

    def _add_up(self, values: Floats, x: Floats | None) -> Values:
        arguments, slopes = self.program(values)
        whole = None
        for curve, own in self._parts():
            total, first = curve(arguments[:, own]) if x is None else curve.at(arguments[:, own], x)
            first = slopes[:, own].transpose(0, 2, 1) @ first
            whole = (
                Values(whole.total + total, whole.first + first) if whole else Values(total, first)
            )
        assert whole
        return whole
