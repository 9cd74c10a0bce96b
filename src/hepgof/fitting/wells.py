"""Nuisances that move the rates the same way in both directions, and so may have two minima."""

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.models.model import Model


def other_wells(model: Model, values: Floats, data: Floats) -> tuple[Ints, Floats]:
    """Given minima, return rows with a start on the other side of one such nuisance.

    If the data want its one-sided shift, that acts like a ridge at 0 in the nuisance's
    constraint. The minimum beyond the ridge follows from the change of slope across it.
    """
    columns, even = model.one_sided
    wanted = 2 * np.nan_to_num(data[:, : model.bins] - model.objective.expected(values)) @ even.T
    here = values[:, columns]
    side = np.where(here < 0, -1, 1)
    there = here - wanted * (side + np.clip(3 * here, -1.3, 1.3)) / 2
    rows, which = ((wanted > 0.4) & (-side * there > 0.5 * abs(here))).nonzero()
    starts = values[rows]
    starts[np.arange(rows.size), columns[which]] = -side[rows, which] * np.clip(
        abs(there[rows, which]), 0.7, 2
    )
    return rows, starts
