"""Which pairs of values of two parameters do the data allow?"""

from collections.abc import Mapping, Sequence
from typing import Unpack

import numpy as np

from hepgof.arrays import as_floats
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.errors import FitError, InputError
from hepgof.fitting.observed import fit_observed
from hepgof.methods.contours.calibration import Calibrator
from hepgof.methods.contours.outlines import height_for, trace
from hepgof.methods.contours.result import ContourResult
from hepgof.methods.contours.surface import LowerMinimum, Surface
from hepgof.methods.contours.wilks import why_toys
from hepgof.methods.measured import released
from hepgof.methods.notes import describe
from hepgof.methods.result import provenance
from hepgof.models.channel import Blind
from hepgof.models.problem import Problem
from hepgof.tables import listed
from hepgof.toys.pvalues import ONE_SIGMA
from hepgof.toys.runner import Running, check_toys


def contour(
    model: ModelLike,
    parameters: Sequence[str] | None = None,
    *,
    cl: float | Sequence[float] = (ONE_SIGMA, 0.95),
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    toys: int | None = None,
    seed: int = 0,
    **running: Unpack[Running],
) -> ContourResult:
    """Trace the confidence regions of two parameters, profiling all others and every envelope.

    A region holds the pairs at which the penalised deviance rises by less than the chi-square
    quantile for two degrees of freedom, as for iminuit's ``mncontour``. Its boundary is found
    by marching triangles on a mesh that is refined along it, from each minimum that a member or
    another valley has. It may be bent, disjoint, holed or open, and is good to 0.005 sigma.

    Where Wilks' theorem fails, the regions are Feldman and Cousins's (arXiv:physics/9711021):
    toys at some dozens of places along the lines give the rise to use in place of that quantile.

    Parameters
    ----------
    model, fixed, blind
        As for `fit`.
    parameters
        The two names. By default they are the model's two parameters of interest.
    cl
        The confidence levels to trace now, which a saved result keeps.
    toys
        How many to draw at each place, with the nuisances profiled there. By default 500 or more
        are used below 15 effective events, as for `scan`, and if the region comes near a strength
        of 0 at which another parameter, such as a mass, has no meaning. 0 forces Wilks' regions.
    seed, **running
        As for `gof`.

    Examples
    --------
    >>> peaks = {"a": Gaussian(125, 1.5, events=150), "b": Gaussian(130, 3, events=150)}
    >>> model = hepgof.spectrum(hepgof.examples.diphoton(), background=Exponential(), signal=peaks)
    >>> result = hepgof.contour(model, ("mu_a", "mu_b"))
    >>> line = result.lines(0.68)[0]
    >>> bool(line[:, 0].min() < result.best[0] < line[:, 0].max())
    True
    """
    check_toys(toys, seed, running)
    levels = sorted({*as_floats(cl, "cl").ravel().tolist()}, key=height_for)
    if not levels:
        raise InputError("cl must hold at least one confidence level")
    problem = as_problem(model, None, fixed, blind=blind)
    names = _pair(problem, parameters)
    for name in names:
        problem, _ = released(problem, name, fixed)
    columns, start = np.array([*map(problem.column, names)]), None
    for _ in range(10):
        record = fit_observed(problem, start=start, every_member=False)
        try:
            outlines, mesh = trace(surface := Surface(problem, columns, record), levels)
            reason, nulls = why_toys(mesh)
            calibrator = None
            if toys or (reason and toys is None):
                calibrator = Calibrator(surface, nulls, toys, seed, running)
                outlines = calibrator.solve(outlines)
            break
        except LowerMinimum as lower:
            start = lower.point
    else:
        raise FitError(f"the contour of {names[0]} and {names[1]} keeps finding lower minima")
    first, second = surface.centre.tolist()
    toys = calibrator.toys if calibrator else 0
    settings = {"parameters": [*names], "cl": levels, "toys": toys}
    return ContourResult(
        parameters=names,
        best=(first, second),
        choice=problem.picks(record.point),
        bounds=surface.bounds,
        outlines=outlines,
        reason=reason,
        notes=_notes(surface),
        provenance=provenance("contour", problem, seed=seed if toys else None, **settings),
        calibrator=calibrator,
        surface=surface,
    )


def _pair(problem: Problem, parameters: Sequence[str] | None) -> tuple[str, str]:
    if parameters is None and len(problem.pois) != 2:
        raise InputError(
            f"name two parameters: those of interest are {listed(problem.pois) or 'none'}"
        )
    match problem.pois if parameters is None else parameters:
        case [str(first), str(second)] if first != second and first and second:
            return first, second
    raise InputError(f"a contour needs the names of two different parameters, not {parameters!r}")


def _notes(surface: Surface) -> tuple[str, ...]:
    """Describe the fit and each member that it had to leave out, but not the pair once more."""
    problem, best = surface.problem, surface.record.best
    quoted = tuple(f"{problem.specs[i].name} floats" for i in surface.columns)
    notes = [each for each in describe(problem, best.values[0]) if not each.startswith(quoted)]
    for choice, totals in zip(problem.choices, best.members, strict=True):
        lost = (choice.members[i] for i in choice.allowed if np.isinf(totals[0, i]))
        notes += [f"member {name} of {choice.name} cannot be fitted" for name in lost]
    return tuple(notes)
