"""How much the minimum deviance rises when a region is added back to a fit.

That takes a further fit for each region and dataset, so with many channels the work grows as
their square. But one channel among many moves the shared parameters little. The fit without it
is then one Newton step from the fit with it, as in the deletion residuals of regression::

    rise = D + g' H^-1 g / 2

``D`` and ``g`` are the channel's deviance and its gradient at the fit to all of a dataset, and
``H`` is the expected curvature of the rest at the fit to the data. This is exact for a linear
Gaussian model. Data and toys are treated alike, so what it misses does not bias a p-value.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.fitting.curvature import Curvature
from hepgof.fitting.search import Profile, profile
from hepgof.methods.regions.drops import Freedom
from hepgof.methods.regions.omissions import Omission
from hepgof.models.constraints import Constraints
from hepgof.models.objective import Objective
from hepgof.models.problem import Problem
from hepgof.models.regions import build_regions

MANY = 12
"""From this many channels on, a typical one holds under a tenth of what the fit knows."""

COSTLY = 1e6
"""Regions times bins times parameters from which 1000 toys with all refits take a minute."""


class Step(NamedTuple):
    """A whole channel's own objective, where its data are, and the curvature of the rest."""

    objective: Objective
    entries: slice
    curvature: Curvature

    @classmethod
    def of(cls, region: Omission, point: Floats) -> "Step":
        """Factorise the curvature at `point`, a batch of one."""
        part, rest = region.part, region.rest
        local = rest.objective(point, rest.asimov(point))
        # No step can be trusted beyond a parameter's scale: the mass of a signal that is not seen.
        damping = 2 * ~rest.constrained / rest.limits[2] ** 2
        local = local._replace(curvature=local.curvature + damping)
        return cls(
            Objective(build_regions([part], rest.index), Constraints([])),
            rest.slices[part.name],
            Curvature(local, rest.support.free & rest.active(point[0])),
        )

    def rise(self, data: Floats, points: Floats) -> Floats:
        """Return the rise for each dataset, given its fit with the channel."""
        deviance, gradient = self.objective.gradient(points, data[:, self.entries])
        return np.asarray(deviance + (gradient * self.curvature.solve(gradient)).sum(axis=1) / 2)


class Rises:
    """The statistics of some `regions` of the `whole` model, whose fit to the data is `point`.

    Attributes
    ----------
    steps
        By position, the regions that take one step and not a whole fit.
    """

    def __init__(
        self, whole: Problem, regions: Sequence[Omission], point: Floats, freedom: Freedom
    ) -> None:
        self.whole, self.regions, self.steps = whole, regions, {}
        costly = len(regions) >= MANY and len(regions) * whole.bins * point.size > COSTLY
        for i, region in enumerate(regions) if costly else ():
            # Without a fail region, say, the rest has flat directions and no inverse.
            kept = region.rest.support.used
            if region.joined is whole and freedom.rank(kept) == len(freedom.felt(kept)):
                self.steps[i] = Step.of(region, point)

    def __call__(self, data: Floats, fitted: Profile) -> tuple[Floats, Bools]:
        """Fit each dataset with and without each region, starting from its fit with all."""
        fits = {self.whole: (fitted.total, fitted.converged)}

        def minimum(problem: Problem) -> Floats:
            if problem not in fits:
                own = data.copy()
                own[:, (~problem.support.used).nonzero()[0]] = np.nan
                found = profile(problem, own, fitted.values)
                fits[problem] = found.total, found.converged
            return fits[problem][0]

        rises = [
            self.steps[i].rise(data, fitted.values)
            if i in self.steps
            else minimum(region.joined) - minimum(region.rest)
            for i, region in enumerate(self.regions)
        ]
        return np.column_stack(rises), np.all([good for _, good in fits.values()], axis=0)
