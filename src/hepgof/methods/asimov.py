"""Data that equal their expectation."""

from collections.abc import Mapping

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.blinding import unblinded
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.errors import FitError, InputError
from hepgof.fitting.observed import fit_observed
from hepgof.methods.yields.slopes import free_channels, nominal_point
from hepgof.models.channel import Blind
from hepgof.models.model import Model
from hepgof.models.problem import Problem
from hepgof.tables import listed
from hepgof.toys.runner import check_flags

ASIMOV = "Asimov data"
FITTED = "expected after a fit to the observed data, in all bins that are not blind"
PREFIT = "expected before any fit, from no observed data"
ASIMOV_NOTES = (ASIMOV, FITTED, PREFIT)


def asimov(
    model: ModelLike,
    fixed: Mapping[str, float | str | None] | None = None,
    *,
    blind: Blind = None,
    prefit: bool = False,
) -> Model:
    """Return the model with the expectation of its fit in place of its data.

    The visible data are fitted, and so is a signal region that is not blind. Every bin,
    blind or not, and every auxiliary datum is then set to what that fit expects: the Asimov
    dataset of Cowan, Cranmer, Gross and Vitells (arXiv:1007.1727). Nothing is blind in the new
    model, so every method takes it.
    Unbinned events become counts in their model's narrow bins.

    Parameters
    ----------
    model, blind
        As for `gof`. A signal that is mostly blind is left out unless `fixed` asks for it.
    fixed
        The true values of some parameters. They hold in this fit only, so that the new
        model can measure them.
    prefit
        Take the nominal parameters in place of a fit, as Combine's ``-t -1`` does, so that no
        observed data enter. A background that is a free function has no such prediction.

    Examples
    --------
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> data = hepgof.examples.diphoton()
    >>> model = hepgof.spectrum(data, background=Exponential(), signal=peak, blind=(120, 130))
    >>> round(hepgof.fit(hepgof.asimov(model, fixed={"mu": 2})).values["mu"], 2)
    2.0
    >>> model = hepgof.from_histograms(([100], [0, 1]), ([170], [0, 1]), signal=([10], [0, 1]))
    >>> hepgof.asimov(model, prefit=True).data.tolist()
    [110.0]
    """
    check_flags(prefit=prefit)
    problem = as_problem(model, blind=blind)
    truth = problem.fix(fixed)
    if prefit and (free := free_channels(truth)):
        raise InputError(
            f"the background of {listed(free)} is a free function, which predicts nothing before "
            "a fit: leave out prefit, and make the signal region blind"
        )
    point = nominal_point(truth)[None] if prefit else fit_visible(truth)
    expected = expectation(truth, point)
    whole = unblinded(problem, expected)
    data = whole.asimov(point)[0]
    data[: whole.bins] = expected
    whole = whole.with_data(data)
    kind = (PREFIT,) if prefit else (FITTED, *unmeasured(truth, point))
    kept = (note for note in whole.notes if note not in ASIMOV_NOTES)
    return Model(whole.variant(notes=(*kept, ASIMOV, *kind)))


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
