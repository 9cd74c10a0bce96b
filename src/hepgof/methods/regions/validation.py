"""Does a fit without some regions predict them?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Unpack

import numpy as np

from hepgof import stats
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.fitting.observed import fit_observed
from hepgof.methods.intervals.members import DENSE
from hepgof.methods.notes import blindness, describe
from hepgof.methods.regions.drops import Refits
from hepgof.methods.regions.omissions import omissions, read_regions, unmeasured, without
from hepgof.methods.regions.predicting import Predictor
from hepgof.methods.regions.rises import Rises
from hepgof.methods.regions.validated import Validation
from hepgof.methods.result import provenance
from hepgof.models.channel import Blind
from hepgof.toys.runner import Running, check_toys


def validate(
    model: ModelLike,
    regions: Blind = None,
    *,
    toys: int = 1000,
    seed: int = 0,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    **running: Unpack[Running],
) -> Validation:
    """Predict regions from a fit without them, and test the predictions with toys.

    A region's statistic is the rise of the minimum deviance, with the penalties of envelopes,
    when the region is added back. For Gaussian data that is ``r' (V + C)^-1 r``, with the
    residuals ``r``, their variance ``V`` and the covariance ``C`` of the prediction. Toys are
    drawn, with their auxiliary data, from the fit to all data, and each repeats all the fits.
    Only in a large model with 12 channels or more, each left out in turn, is the rise taken
    from one Newton step, in the data and in the toys alike.

    A region with a free parameter or an envelope that the rest does not measure has no
    prediction. Nor has one for which the rest leaves such a parameter so loose that the
    prediction is uncertain by over a third, and by over ten times the scatter of the region's
    data. It is still tested in all that those parameters cannot absorb.

    Parameters
    ----------
    model
        As for `fit`.
    regions
        What to leave out, written as for ``blind=``: a channel's name, several, or windows.
        A plain window spares the control regions of `transfer_factor` and `abcd`.
        They are left out together, and added back one at a time. If they hold over 90% of a
        signal, its strength is held at 0, unless `fixed` names it or the other data rule 0 out.
        By default each channel is left out in turn. The tests then let every strength float,
        so that they show where the fit of all data fails.
    fixed, blind
        As for `fit`. Blind bins are predicted, and never tested.
    toys, seed, **running
        As for `gof`.

    Examples
    --------
    >>> k, edges = Floating(1, name="k"), [0, 1]
    >>> model = hepgof.combine(
    ...     hepgof.from_histograms(hepgof.Sample(([b], edges), scale=k), ([n], edges), name=name)
    ...     for name, b, n in [("CR", 400, 480), ("VR1", 50, 57), ("VR2", 100, 180)]
    ... )
    >>> region = hepgof.validate(model, ["VR1", "VR2"], toys=200).channels["VR1"]
    >>> region.expected.round(1).tolist(), region.errors.round(1).tolist(), region.pvalue > 0.5
    ([60.0], [2.7], True)
    >>> hepgof.validate(model, toys=200).worst
    'VR2'
    """
    check_toys(toys, seed, running)
    problem = as_problem(model, None, fixed, blind=blind)
    in_turn, places = regions is None, read_regions(problem, regions)
    chosen = {member for name in fixed or () for member in problem.members(name)}
    held = {}
    if not in_turn:
        held = unmeasured(problem, without(problem, np.any([*places.values()], axis=0)), chosen)
        problem, chosen = problem.fix(held), chosen | {*problem.pois}
    left_out, record = omissions(problem, places, in_turn=in_turn), fit_observed(problem)

    notes = [f"{poi} is held in the tests too, since its signal is left out" for poi in held]
    predictor = Predictor(problem, chosen)
    channels = {each.part.name: predictor.region(each) for each in left_out}
    if tested := [each for each in left_out if each.testable]:
        rises = Rises(problem, tested, record.best.values, predictor.freedom)
        refits = Refits(problem, record.best, rises)
        notes += ["each rise is one Newton step from the fit to all data"] * bool(rises.steps)
        expected = problem.objective.expected(record.best.values)[0]
        for each, rise in zip(tested, refits.observed.tolist(), strict=True):
            ndof = each.ndof(predictor.freedom)
            dense = np.median(expected[each.tested]) >= DENSE or not each.part.likelihood.counts
            wilks = dense and ndof > 0 and not problem.choices
            channels[each.part.name] = replace(
                channels[each.part.name],
                statistic=rise,
                ndof=ndof,
                asymptotic_pvalue=float(stats.chi2_pvalue(rise, ndof)) if wilks else None,
            )
        if not all(each.untested for each in channels.values()):
            for each, own in zip(tested, refits.toys(toys, seed, **running).T, strict=True):
                name = each.part.name
                channels[name] = replace(channels[name], samples=own.copy(), failed=toys - own.size)

    fit = None if in_turn else predictor.fit(left_out[0].rest)
    if fit:
        # To that fit the regions are blind, but not to the reader.
        count = sum(int(each.tested.sum()) for each in left_out)
        heading = [note for note in fit.notes if note not in blindness(left_out[0].rest)]
        heading += blindness(problem)
        heading += [f"{count} of {problem.binned.sum()} bins are left out"] * bool(count)
    else:
        heading = [*describe(problem, record.point)]
    bins = {name: np.flatnonzero(own.left_out).tolist() for name, own in channels.items()}
    return Validation(
        channels,
        fit,
        (*heading, *notes),
        provenance("validate", problem, seed=seed, regions=None if in_turn else bins),
    )
