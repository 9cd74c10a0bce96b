"""Two models of the same data: how they nest, and toys that are fitted with both."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from hepgof import stats
from hepgof.arrays import Floats, Ints
from hepgof.errors import FitError, InputError
from hepgof.fitting.minimise import keep_better
from hepgof.fitting.observed import ObservedFit, fit_observed
from hepgof.fitting.search import Profile, profile
from hepgof.methods.gof.statistics import Tester
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.problem import Problem
from hepgof.models.translation import translate
from hepgof.toys.blocks import Outcome
from hepgof.toys.pvalues import DEVIANCE_TIE

CONTAINED = 1e-4
"""A model contains another if it fits that one's expectation with a smaller deviance."""

PROBES = 3
"""A term that the data do not need is fitted as good as 0 in 1% of datasets, and then a model
that lacks it seems to contain it. So the fits to this many toys must be contained as well."""

AT_BOUND = 0.05
"""If more toys than this gain nothing, the drop is no chi-square: that has under 1% there."""


class Formulae(NamedTuple):
    """What the asymptotic formulae say of a step, and why any of them says nothing."""

    wilks_pvalue: float | None = None
    fisher: float | None = None
    fisher_pvalue: float | None = None
    reason: str | None = None


def asymptotic_step(
    smaller: Problem,
    smaller_record: ObservedFit,
    larger: Problem,
    record: ObservedFit,
    nested: bool,
    drops: Floats,
) -> Formulae:
    """Apply Wilks' theorem and Fisher's F where they hold, going also by the `drops` of toys."""
    deviance, ndof = float(record.best.deviance[0]), larger.ndof(record.point)
    added = smaller.ndof(smaller_record.point) - ndof
    if not nested:
        return Formulae(reason="the models are not nested")
    if smaller.choices or larger.choices:
        return Formulae(reason="a choice is profiled")
    if added <= 0:
        return Formulae(reason="the alternative has no more free parameters")
    drop = max(float(smaller_record.best.deviance[0]) - deviance, 0.0)
    has_fisher = larger.saturable and ndof > 0 and deviance > 0
    fisher = (drop / added) / (deviance / ndof) if has_fisher else None
    if drops.size and np.mean(drops < 10 * DEVIANCE_TIE) > AT_BOUND:
        reason = "many toys gain nothing, so the null lies at a bound, where Wilks' theorem fails"
        return Formulae(fisher=fisher, reason=reason)
    wilks = float(stats.chi2_pvalue(drop, added))
    if fisher is None:
        return Formulae(wilks, reason="Fisher's F needs bins and a deviance left to divide by")
    return Formulae(wilks, fisher, float(special.fdtrc(added, ndof, fisher)))


def fix_where_present(
    problems: list[Problem], fixed: Mapping[str, float | str | None] | None
) -> list[Problem]:
    """Fix each parameter in the models that have it; at least one must."""
    if fixed is not None and not isinstance(fixed, Mapping):
        raise InputError(f"fixed must map names to values, as in {{'mu': 0}}, not {fixed!r}")
    values = fixed or {}
    absent = {name for name in values if not any(m.members(name) for m in problems)}
    return [
        m.fix({name: value for name, value in values.items() if name in absent or m.members(name)})
        for m in problems
    ]


def _matching(ours: Problem, theirs: Problem) -> tuple[Ints, Ints]:
    """Return the columns, in each model, of the parameters of `theirs` that float in `ours`."""
    names = [n for n in theirs.parameters if n in ours.index and ours.support.free[ours.index[n]]]
    return np.array([ours.index[n] for n in names], dtype=np.intp), np.array(
        [theirs.index[n] for n in names], dtype=np.intp
    )


def embedded(larger: Problem, smaller: Problem, points: Floats) -> Floats:
    """Return starts for `larger` that take the values of the same names from `points`."""
    starts, (ours, theirs) = np.tile(larger.start, (len(points), 1)), _matching(larger, smaller)
    starts[:, ours] = points[:, theirs]
    return starts


def contains(
    larger: Problem, record: ObservedFit, smaller: Problem, smaller_record: ObservedFit
) -> bool:
    """Say whether `larger` has more free parameters and can predict what `smaller` does."""
    if larger.ndof(record.point) >= smaller.ndof(smaller_record.point):
        return False
    point = smaller_record.best.values
    # A fixed seed, since nesting is a fact about the models.
    probes = profile(smaller, smaller.draw(np.random.default_rng(0), point, PROBES), point)
    points = np.vstack([point, probes.values[probes.converged]])
    own = smaller.asimov(points)
    data = translate(own, smaller, larger)
    starts = np.vstack([record.best.values.repeat(len(data), 0), embedded(larger, smaller, points)])
    reached = profile(larger, np.vstack([data, data]), starts).deviance.reshape(2, -1).min(axis=0)
    return bool((reached < CONTAINED + smaller.objective(points, own).deviance).all())


def fits_worse(record: ObservedFit, other: ObservedFit) -> bool:
    """Say whether a deviance is above another by more than the precision of a fit explains."""
    deviance = other.best.deviance[0]
    return bool(record.best.deviance[0] > deviance + 1e-2 + 1e-9 * abs(deviance))


def no_worse_than(
    larger: Problem, record: ObservedFit, smaller: Problem, smaller_record: ObservedFit
) -> ObservedFit:
    """Refit `larger` from the minimum of a model that it contains, if that one is lower."""
    if record.best.deviance[0] <= smaller_record.best.deviance[0]:
        return record
    try:
        again = fit_observed(larger, start=embedded(larger, smaller, smaller_record.best.values)[0])
    except FitError:  # The start is only a guess, from the names of the parameters.
        return record
    return again if again.best.total[0] < record.best.total[0] else record


def quality(problem: Problem, fitted: Profile, data: Floats) -> Floats:
    """Return the statistic that judges each fit: the saturated one, or AD if unbinned."""
    if not problem.saturable:
        return Tester(problem, {"ad": None})(fitted.values, data).values["ad"][:, 0]
    return fitted.deviance - problem.constraint_deviances(fitted.values, data)[1]


class PairToys:
    """Draws toys from one of two fitted models, `truth` 0 or 1, and fits them with both."""

    def __init__(
        self,
        null: Problem,
        alternative: Problem,
        null_point: Floats,
        point: Floats,
        truth: int,
        nested: bool,
    ) -> None:
        self.problems, self.points, self.truth, self.nested = (
            (null, alternative),
            [null_point, point],
            truth,
            nested,
        )
        self.block = min(null.block, alternative.block)
        source, other = self.problems[truth], self.problems[1 - truth]
        asimov = translate(source.asimov(self.points[truth]), source, other)
        self.points[1 - truth] = profile(other, asimov, self.points[1 - truth]).values

    def __call__(self, rng: Uniforms, size: int) -> Outcome:
        """Return the drop in deviance and how well each model fits, where both could."""
        source, other = self.problems[self.truth], self.problems[1 - self.truth]
        drawn = source.draw(rng, self.points[self.truth], size)
        data = [drawn, translate(drawn, source, other, rng)][:: -1 if self.truth else 1]
        first = profile(self.problems[0], data[0], self.points[0])
        second = first if source is other else profile(self.problems[1], data[1], self.points[1])
        if self.nested:
            second = self._repair(first, second, data[1])
        # A toy that one model cannot produce at all decides the test; it has not failed.
        good = (first.converged | (np.isinf(first.total) & bool(self.truth))) & (
            second.converged | (np.isinf(second.total) & (not self.truth))
        )
        drop = first.total[good] - second.total[good]
        if self.nested:
            drop = np.where(drop < DEVIANCE_TIE, 0, drop)
        return Outcome(
            {
                "drop": drop,
                "quality": quality(self.problems[0], first, data[0])[good],
                "alternative": second.deviance[good],
            }
        )

    def _repair(self, first: Profile, second: Profile, data: Floats) -> Profile:
        rows = (~(second.deviance <= first.deviance + 1e-3) | ~second.converged).nonzero()[0]
        if rows.size:
            again = profile(
                self.problems[1],
                data[rows],
                embedded(self.problems[1], self.problems[0], first.values[rows]),
            )
            keep_better(second, rows, again)
        return second
