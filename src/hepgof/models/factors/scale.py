"""An expression that multiplies a whole sample."""

from dataclasses import replace

from hepgof.arrays import Floats
from hepgof.expressions import Program, Quantity
from hepgof.models.factors.base import Factor
from hepgof.parameters import Parameter
from hepgof.shapes.base import Values


class Scale(Factor):
    """An expression, the same in every bin. A parameter without a name is ``<prefix>.scale``."""

    def __init__(self, quantity: Quantity, prefix: str) -> None:
        self.program = Program([quantity], [Parameter("scale", 1.0)])
        own = [
            each
            if each.name in self.program.shared
            else replace(each, name=f"{prefix}.{each.name}")
            for each in self.program.parameters
        ]
        super().__init__(own)

    def evaluate(self, values: Floats, x: Floats | None = None) -> Values:
        """Evaluate the expression."""
        total, slopes = self.program(values)
        return Values(total, slopes.transpose(0, 2, 1))
