"""Which points spoil the fit?"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Bools, Floats, Ints
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.errors import FitError
from hepgof.fitting.minuit import at_bound
from hepgof.fitting.observed import fit_observed
from hepgof.fitting.search import profile
from hepgof.methods.fit import FitResult, summarise
from hepgof.methods.fit_many import count_resting, describe_many
from hepgof.methods.gof.rejection import Rule
from hepgof.methods.notes import describe
from hepgof.methods.result import Provenance, Result, since
from hepgof.methods.search.wording import pvalue_text
from hepgof.models.channel import Blind
from hepgof.tables import Table, interval, number
from hepgof.toys.blocks import Outcome
from hepgof.toys.pvalues import tail
from hepgof.toys.runner import Running, check_toys, run_rows


@dataclass(frozen=True, eq=False, repr=False)
class Rejection(Result):
    """A fit after its outliers have gone.

    Attributes
    ----------
    rejected, gains
        The positions in `Model.data` of the points that went, in that order, and how far
        the deviance fell with each.
    fit
        The fit to the others.
    pvalue, pvalue_interval
        For the deviance that is left, at its degrees of freedom, among toys that went
        through the same rejection. None without toys.

    Examples
    --------
    >>> model = hepgof.measurements([10.1, 9.9, 13.0, 10.0, 10.2], errors=0.2)
    >>> result = hepgof.reject_outliers(model, toys=100)
    >>> result.rejected, round(result.gains[0]), round(result.fit.deviance, 2)
    ([2], 174, 1.25)
    """

    rejected: list[int]
    gains: list[float]
    places: list[str]
    pvalue: float | None
    pvalue_interval: tuple[float, float] | None
    failed: int
    fit: FitResult
    provenance: Provenance

    def tables(self) -> list[Table]:
        """Return the table of the rejected points, and the fit."""
        rows = [(place, number(gain)) for place, gain in zip(self.places, self.gains, strict=True)]
        heading = [f"{len(rows)} rejected at a cut of {self.provenance.settings['cut']:g}"]
        if self.pvalue is not None:
            heading.append(
                f"p-value after rejection {pvalue_text(self, 3)} {interval(self.pvalue_interval)}"
            )
        return [Table("Outliers", ("point", "fall in deviance"), rows, heading), *self.fit.tables()]


@dataclass(frozen=True, eq=False, repr=False)
class ManyRejections(Result):
    """Fits to many datasets, each after its own outliers have gone.

    Attributes
    ----------
    values
        Of shape ``(datasets, parameters)``, in the order of `parameters`.
    rejected
        A mask of shape ``(datasets, points)``.
    deviance, ndof, converged, pvalues
        One entry for each dataset. There are no p-values without toys.
    at_bound
        As in `ManyFits`.

    Examples
    --------
    >>> model = hepgof.measurements([10.0] * 5, errors=0.2)
    >>> datasets = [[10.1, 9.9, 13.0, 10.0, 10.2], [10.1, 9.9, 9.8, 10.0, 10.2]]
    >>> result = hepgof.reject_outliers_many(model, datasets)
    >>> result.values.round(2).tolist(), result.ndof.tolist()
    ([[10.05], [10.0]], [3, 4])
    """

    parameters: tuple[str, ...]
    values: Floats
    rejected: Bools
    deviance: Floats
    ndof: Ints
    converged: Bools
    pvalues: Floats | None
    provenance: Provenance
    at_bound: dict[str, int] = field(default_factory=dict, metadata=since(2))

    def tables(self) -> list[Table]:
        """Return how many datasets lost how many points."""
        rows = [(str(k), str(n)) for k, n in enumerate(np.bincount(self.rejected.sum(axis=1)))]
        heading = describe_many(self.converged, self.at_bound)
        return [Table("Outliers in many datasets", ("points rejected", "datasets"), rows, heading)]


def reject_outliers(
    model: ModelLike,
    data: Any = None,
    *,
    cut: float = 5,
    limit: int | None = None,
    protect: Blind = None,
    toys: int = 2000,
    seed: int = 0,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    **running: Unpack[Running],
) -> Rejection:
    """Drop the point whose removal lowers the deviance most, refit, and repeat.

    The p-value comes from toys that are drawn from the final fit, with all points, and
    go through the same rejection.

    Parameters
    ----------
    model, data, fixed, blind
        As for `fit`: measurements or histograms.
    cut
        A point goes only if the deviance falls by more than this.
    limit
        The most points that may go. One degree of freedom is always left.
    protect
        Points that may not go, written as ``blind`` is. By default the bins of a
        histogram that hold its signal; False protects none.
    toys, seed, **running
        As for `gof`.

    Examples
    --------
    >>> model = hepgof.measurements([10.1, 9.9, 13.0, 10.0, 10.2], errors=0.2)
    >>> hepgof.reject_outliers(model, toys=100).rejected
    [2]
    """
    check_toys(toys, seed, running)
    rule = Rule.of(as_problem(model, data, fixed, blind=blind), cut, limit, protect)
    problem = rule.problem
    found = rule.apply(problem.observed, fit_observed(problem).best.values)
    if not found.fitted.converged[0]:
        raise FitError("a fit without one of the points did not converge")
    turns = found.turns[0]
    rejected = np.argsort(turns)[np.sort(turns) > 0].tolist()
    parts = (replace(p, blind=p.blind | (turns[problem.slices[p.name]] > 0)) for p in problem.parts)
    reduced = problem.variant(parts=tuple(parts))
    record = fit_observed(reduced, start=found.fitted.values[0])
    fit = summarise(reduced, record)
    channels = {p.name: replace(fit.channels[p.name], blind=p.blind) for p in problem.parts}
    notes = describe(problem, record.point, fit.errors)
    samples = rule.toys(record.best.values, toys, seed, running)
    pvalue, ends = (
        tail(samples, found.badness[0], failed=toys - samples.size, tie=1e-9)
        if toys
        else (None, None)
    )
    return Rejection(
        rejected,
        found.gains[0, rejected].tolist(),
        [problem.locate(position) for position in rejected],
        pvalue,
        ends,
        toys - samples.size,
        replace(fit, channels=channels, notes=notes, blind_background={}),
        rule.provenance("reject_outliers", toys, seed),
    )


def reject_outliers_many(
    model: ModelLike,
    datasets: ArrayLike,
    *,
    cut: float = 5,
    limit: int | None = None,
    protect: Blind = None,
    toys: int = 0,
    seed: int = 0,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    **running: Unpack[Running],
) -> ManyRejections:
    """Apply `reject_outliers` to many datasets in one batch, such as the hits of tracks.

    `datasets` are as for `fit_many`. One set of toys, drawn from the fit to the model's own
    data, gives all the p-values. That is exact for a linear model of Gaussian data.

    Examples
    --------
    >>> model = hepgof.measurements([10.0] * 5, errors=0.2)
    >>> datasets = [[10.1, 9.9, 13.0, 10.0, 10.2], [10.1, 9.9, 9.8, 10.0, 10.2]]
    >>> result = hepgof.reject_outliers_many(model, datasets)
    >>> result.rejected.tolist()
    [[False, False, True, False, False], [False, False, False, False, False]]
    """
    check_toys(toys, seed, running)
    rule = Rule.of(as_problem(model, None, fixed, blind=blind), cut, limit, protect)
    problem, data = rule.problem, rule.problem.datasets(datasets)
    start = profile(problem, problem.observed, problem.start[None]).values

    def clean(rows: Floats) -> Outcome:
        fitted, turns, _, ndof, badness = rule.apply(rows, start)
        arrays = {
            "values": problem.quoted(fitted.values)[:, : len(problem.specs)],
            "rejected": turns > 0,
            "ndof": ndof,
            "resting": at_bound(problem, fitted.values, rows),
        }
        return Outcome(
            {
                **arrays,
                "deviance": fitted.deviance,
                "converged": fitted.converged,
                "badness": badness,
            }
        )

    found = dict(run_rows(clean, data, problem.block, **running).stacked)
    samples = np.sort(rule.toys(start, toys, seed, running))
    pvalues = 1 - np.searchsorted(samples, found.pop("badness")) / (samples.size + 1)
    return ManyRejections(
        parameters=tuple(problem.parameters),
        at_bound=count_resting(problem, found.pop("resting")),
        pvalues=pvalues if toys else None,
        provenance=rule.provenance("reject_outliers_many", toys, seed),
        **found,
    )
