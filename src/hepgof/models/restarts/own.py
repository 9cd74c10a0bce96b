"""The starts that factors propose for their own parameters."""

from dataclasses import dataclass

from hepgof.arrays import Floats, Ints
from hepgof.models.regions import Region
from hepgof.models.restarts import Reached


@dataclass(frozen=True, eq=False)
class OfFactors:
    """Asks the factors of one region."""

    region: Region

    def __call__(self, reached: Reached) -> list[tuple[Ints, Floats]]:
        """Show them the region's counts and its fit."""
        counts = self.region.likelihood.binned(reached.data[:, self.region.where])
        expected = self.region.rates(reached.values).total[:, : counts.shape[1]]
        return self.region.rates.restarts(reached.values, counts, expected)
