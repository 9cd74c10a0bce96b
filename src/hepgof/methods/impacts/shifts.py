"""Where each nuisance is held, and how far the measured parameter then moves."""

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.fitting.observed import ObservedFit
from hepgof.methods.impacts.refits import Refits, Refitted
from hepgof.methods.impacts.result import Impact
from hepgof.methods.uncertainties import Uncertainties
from hepgof.models.problem import Problem

SIDES = "up", "down", "pre-fit up", "pre-fit down"
"""The columns of the arrays here, which have a row for each nuisance."""


def shift_each(
    refits: Refits, record: ObservedFit, columns: Ints
) -> tuple[list[Impact], dict[str, str]]:
    """Return the row of each nuisance in `columns`, and why any shift is missing."""
    problem, values = refits.problem, record.point[columns]
    names = [problem.specs[i].name for i in columns]
    quoted = Uncertainties(problem, record, {}).every_error if names else {}
    errors = np.array([quoted[name] for name in names], dtype=np.float64)
    # At a bound the curvature says nothing of how far a nuisance can go.
    errors[refits.resting[columns]] = np.nan
    centres, widths, above, below = _constraints(problem)[:, columns]
    wanted = values[:, None] + np.column_stack([errors, -errors, above, -below])
    positions = np.clip(wanted, *(bound[columns, None] for bound in problem.limits[:2]))
    found = refits.around(columns, positions)

    # Nor does a parabola hold that leads to where the data are impossible.
    if (profiled := np.isnan(errors) | np.isinf(found.rise[:, :2]).any(axis=1)).any():
        ends = positions[profiled, :2] = refits.one_sigma(columns[profiled])
        errors[profiled] = abs(ends - values[profiled, None]).max(axis=1)
        for whole, part in zip(found, refits.around(columns[profiled], ends), strict=True):
            whole[profiled, :2] = part

    shifts = np.where(found.sound, found.value - record.point[refits.column], np.nan)
    stopped = np.isin(found.value, [bound[refits.column] for bound in problem.limits[:2]])
    remarks = {
        "not fitted": ~found.sound[:, :2].all(axis=1),
        "rests at a bound": refits.resting[columns],
        "error from its profile": profiled,
        "held at a bound": (positions != wanted)[:, :2].any(axis=1),
        "a shift ends at a bound": (stopped & (shifts != 0)).any(axis=1),
    }
    table = np.column_stack([shifts, values, errors, (values - centres) / widths, errors / widths])
    cells = table.astype(object)
    cells[np.isnan(table)] = None
    cells = np.column_stack([cells, np.select([*remarks.values()], [*remarks], "").astype(object)])
    rows = [Impact(name, "nuisance", *own) for name, own in zip(names, cells, strict=True)]
    return rows, _failures(names, positions, found)


def _constraints(problem: Problem) -> Floats:
    """Return the centres, the widths, and those above and below; NaN without a constraint."""
    own, table = problem.constraints, np.full((4, problem.start.size), np.nan)
    sides = (np.where(own.poisson, own.widths, each) for each in (own.above, own.size))
    table[:, own.columns] = own.centres, own.widths, *sides
    return table


def _failures(names: list[str], positions: Floats, found: Refitted) -> dict[str, str]:
    failures = {}
    for i, side in np.argwhere(~found.sound):
        key, position = f"{names[i]}, {SIDES[side]}", positions[i, side]
        if np.isinf(found.rise[i, side]):
            failures[key] = f"the data are impossible at {position:.6g}"
        elif not np.isnan(position):
            failures[key] = f"the fit did not converge at {position:.6g}"
        elif side < 2:
            failures[key] = "no value was found at which its profile rises by 1"
    return failures
