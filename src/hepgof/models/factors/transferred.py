"""What a transfer factor multiplies, and keeps when another takes its place."""

from collections.abc import Sequence

from hepgof.arrays import Floats
from hepgof.models.factors.base import Factor
from hepgof.models.factors.histfactory import Template
from hepgof.parameters import Parameter
from hepgof.shapes.base import Values


class Yields(Template):
    """The free yield in each bin of a control region: 1 in the valid bins, with shapefactors."""


class Simulated(Factor):
    """A ratio, ``nominal + values @ shifts``, with a unit nuisance for each shift."""

    def __init__(self, nuisances: Sequence[Parameter], nominal: Floats, shifts: Floats) -> None:
        super().__init__(nuisances)
        self.nominal, self.shifts = nominal, shifts

    def evaluate(self, values: Floats, x: Floats | None = None) -> Values:
        """Move the ratio along each of its shifts."""
        return Values(self.nominal + values @ self.shifts, self.shifts[None])
