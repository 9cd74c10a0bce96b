"""A shape as a factor."""

from dataclasses import replace

from hepgof.arrays import Floats, Ints
from hepgof.models.factors.base import Factor
from hepgof.shapes.base import Curve, Values


class Shaped(Factor):
    """A curve, whose parameters are named ``<prefix>.<name>`` unless the user has named them."""

    def __init__(self, curve: Curve, prefix: str) -> None:
        super().__init__(
            [
                each if each.name in curve.shared else replace(each, name=f"{prefix}.{each.name}")
                for each in curve.parameters
            ]
        )
        self.curve, self.basis = curve, curve.basis
        self.exponential, self.multimodal = curve.exponential, curve.multimodal

    def evaluate(self, values: Floats, x: Floats | None = None) -> Values:
        """Integrate the curve over the bins, or evaluate it at `x`."""
        return self.curve(values) if x is None else self.curve.at(values, x)

    def restarts(self, values: Floats, counts: Floats, expected: Floats) -> tuple[Ints, Floats]:
        """Ask the curve."""
        return self.curve.restarts(values, counts, expected)
