"""Data that equal their expectation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.blinding import unblinded
from hepgof.builders.combine import as_model
from hepgof.errors import FitError
from hepgof.fitting.observed import fit_observed
from hepgof.models.channel import Blind
from hepgof.models.model import Model


def asimov(
    model: Any, fixed: Mapping[str, float | None] | None = None, *, blind: Blind = None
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
    model = as_model(model, blind=blind)
    truth = model.fix(fixed)
    point = fit_visible(truth)
    expected = expectation(truth, point)
    whole = unblinded(model, expected)
    data = whole.asimov(point)[0]
    data[: whole.bins] = expected
    whole = whole.with_data(data)
    return whole.variant(notes=(*whole.notes, "Asimov data", *unmeasured(truth, point)))


def fit_visible(model: Model) -> Floats:
    """Return the best point as a batch of one. With all bins blind, the constraints set it."""
    if model.support.used.any() or not model.blind.any():
        return fit_observed(model).best.values
    point, (low, high, _) = model.start.copy(), model.limits
    point[model.constraints.columns] = model.constraints.centres
    return np.where(model.fixed, model.start, point.clip(low, high))[None]


def expectation(model: Model, point: Floats) -> Floats:
    """Return what all bins expect at `point`, which no fit keeps positive where they are blind."""
    expected: Floats = model.objective.expected(point)[0]
    # A fit that ends on a rate of zero may miss it by a rounding error.
    if (bad := model.counted & ~(expected > -1e-6)).any():
        where = int(bad.argmax())
        raise FitError(f"{model.locate(where)} is predicted to hold {expected[where]:.3g} events")
    return np.where(model.counted, np.maximum(expected, 0), expected)


def unmeasured(model: Model, point: Floats) -> tuple[str, ...]:
    """Return a note on the parameters that shape the blind bins and that nothing measures."""
    loose = ~model.fixed & ~model.support.free & model.active(point[0])
    if not loose.any():
        return ()
    whole = unblinded(model, expectation(model, point)).variant(specs=model.specs)
    names = [model.specs[i].name for i in np.flatnonzero(loose & whole.support.free)]
    return (f"measured by no visible bin, and left as they start: {', '.join(names)}",) * any(names)
