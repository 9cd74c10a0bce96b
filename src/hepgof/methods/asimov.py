"""Data that equal their expectation."""

from collections.abc import Mapping

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.blinding import unblinded
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.errors import FitError
from hepgof.fitting.observed import fit_observed
from hepgof.models.channel import Blind
from hepgof.models.model import Model
from hepgof.models.problem import Problem

ASIMOV = "Asimov data"


def asimov(
    model: ModelLike, fixed: Mapping[str, float | str | None] | None = None, *, blind: Blind = None
) -> Model:
    """Return the model with the expectation of its fit in place of its data.

    The visible data are fitted. Every bin, blind or not, and every auxiliary datum is then
    set to what that fit expects: the Asimov dataset of Cowan, Cranmer, Gross and Vitells
    (arXiv:1007.1727). Nothing is blind in the new model, so every method takes it.
    Unbinned events become counts in their model's narrow bins.

    Parameters
    ----------
    model, blind
        As for `gof`. A signal that is mostly blind is left out unless `fixed` asks for it.
    fixed
        The true values of some parameters. They hold in this fit only, so that the new
        model can measure them.

    Examples
    --------
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> data = hepgof.examples.diphoton()
    >>> model = hepgof.spectrum(data, background=Exponential(), signal=peak, blind=(120, 130))
    >>> round(hepgof.fit(hepgof.asimov(model, fixed={"mu": 2})).values["mu"], 2)
    2.0
    """
    problem = as_problem(model, blind=blind)
    truth = problem.fix(fixed)
    point = fit_visible(truth)
    expected = expectation(truth, point)
    whole = unblinded(problem, expected)
    data = whole.asimov(point)[0]
    data[: whole.bins] = expected
    whole = whole.with_data(data)
    return Model(whole.variant(notes=(*whole.notes, ASIMOV, *unmeasured(truth, point))))


def fit_visible(problem: Problem) -> Floats:
    """Return the best point as a batch of one. With all bins blind, the constraints set it."""
    if problem.support.used.any() or not problem.blind.any():
        return fit_observed(problem).best.values
    point, (low, high, _) = problem.start.copy(), problem.limits
    point[problem.constraints.columns] = problem.constraints.centres
    return np.where(problem.fixed, problem.start, point.clip(low, high))[None]


def expectation(problem: Problem, point: Floats) -> Floats:
    """Return what all bins expect at `point`, which no fit keeps positive where they are blind."""
    expected: Floats = problem.objective.expected(point)[0]
    # A fit that ends on a rate of zero may miss it by a rounding error.
    if (bad := problem.counted & ~(expected > -1e-6)).any():
        where = int(bad.argmax())
        raise FitError(f"{problem.locate(where)} is predicted to hold {expected[where]:.3g} events")
    return np.where(problem.counted, np.maximum(expected, 0), expected)


def unmeasured(problem: Problem, point: Floats) -> tuple[str, ...]:
    """Return a note on the parameters that shape the blind bins and that nothing measures."""
    loose = ~problem.fixed & ~problem.support.free & problem.active(point[0])
    if not loose.any():
        return ()
    whole = unblinded(problem, expectation(problem, point)).variant(specs=problem.specs)
    names = [problem.specs[i].name for i in np.flatnonzero(loose & whole.support.free)]
    return (f"measured by no visible bin, and left as they start: {', '.join(names)}",) * any(names)
