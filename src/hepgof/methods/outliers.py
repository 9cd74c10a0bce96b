"""Which points spoil the fit?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from hepgof import stats
from hepgof.arrays import Bools, Floats, Ints, whole_number
from hepgof.errors import FitError, InputError
from hepgof.fitting.influence import removal_gains
from hepgof.fitting.record import fit_observed
from hepgof.fitting.search import Profile, profile
from hepgof.methods.fit import FitResult, describe, summarise
from hepgof.methods.pairs import quality
from hepgof.methods.result import Provenance, Result, provenance
from hepgof.models.channel import Blind, blind_bins, blind_channels
from hepgof.models.combine import as_model
from hepgof.models.measurements import select_points
from hepgof.models.model import Model
from hepgof.tables import Table, interval, number
from hepgof.toys.blocks import Outcome
from hepgof.toys.pvalues import require_few_failed, tail
from hepgof.toys.runner import Running, check_toys, run_toys

CANDIDATES = 4
DOUBT = 0.6
"""A point is refitted without if its predicted gain is this share of the best, and of the cut."""

SIGNAL_WINDOW = 0.01
"""A bin is protected if it holds this share of the signal in the fullest one."""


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
                f"p-value after rejection {self.pvalue:.3g} {interval(self.pvalue_interval)}"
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
    """

    parameters: tuple[str, ...]
    values: Floats
    rejected: Bools
    deviance: Floats
    ndof: Ints
    converged: Bools
    pvalues: Floats | None
    provenance: Provenance

    def tables(self) -> list[Table]:
        """Return how many datasets lost how many points."""
        rows = [(str(k), str(n)) for k, n in enumerate(np.bincount(self.rejected.sum(axis=1)))]
        heading = [f"{self.converged.sum()} of {self.converged.size} fits converged"]
        return [Table("Outliers in many datasets", ("points rejected", "datasets"), rows, heading)]


def reject_outliers(
    model: Any,
    data: Any = None,
    *,
    cut: float = 5,
    limit: int | None = None,
    protect: Blind = None,
    toys: int = 2000,
    seed: int = 0,
    fixed: Mapping[str, float | None] | None = None,
    **running: Unpack[Running],
) -> Rejection:
    """Drop the point whose removal lowers the deviance most, refit, and repeat.

    The p-value comes from toys that are drawn from the final fit, with all points, and
    go through the same rejection.

    Parameters
    ----------
    model, data, fixed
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
    """
    check_toys(toys, seed)
    rule = _Rule.of(as_model(model, data, fixed), cut, limit, protect)
    model = rule.model
    found = rule.apply(model.observed, fit_observed(model).best.values)
    if not found.fitted.converged[0]:
        raise FitError("a fit without one of the points did not converge")
    turns = found.turns[0]
    rejected = np.argsort(turns)[np.sort(turns) > 0].tolist()
    parts = (replace(p, blind=p.blind | (turns[model.slices[p.name]] > 0)) for p in model.parts)
    reduced = model.variant(parts=tuple(parts))
    record = fit_observed(reduced, start=found.fitted.values[0])
    fit = summarise(reduced, record)
    channels = {p.name: replace(fit.channels[p.name], blind=p.blind) for p in model.parts}
    samples = rule.toys(record.best.values, toys, seed, running)
    pvalue, ends = (
        tail(samples, found.badness[0], failed=toys - samples.size, tie=1e-9)
        if toys
        else (None, None)
    )
    return Rejection(
        rejected,
        found.gains[0, rejected].tolist(),
        [model.locate(position) for position in rejected],
        pvalue,
        ends,
        toys - samples.size,
        replace(fit, channels=channels, notes=describe(model, record.point)),
        rule.provenance("reject_outliers", toys, seed),
    )


def reject_outliers_many(
    model: Any,
    datasets: ArrayLike,
    *,
    cut: float = 5,
    limit: int | None = None,
    protect: Blind = None,
    toys: int = 0,
    seed: int = 0,
    fixed: Mapping[str, float | None] | None = None,
    **running: Unpack[Running],
) -> ManyRejections:
    """Apply `reject_outliers` to many datasets in one batch, such as the hits of tracks.

    `datasets` are as for `fit_many`. One set of toys, drawn from the fit to the model's own
    data, gives all the p-values. That is exact for a linear model of Gaussian data.
    """
    check_toys(toys, seed)
    rule = _Rule.of(as_model(model, None, fixed), cut, limit, protect)
    model, data = rule.model, rule.model.datasets(datasets)
    if not len(data):
        raise InputError("there are no datasets to fit")
    start = profile(model, model.observed, model.start[None]).values
    blocks = [
        rule.apply(data[i : i + model.block], start) for i in range(0, len(data), model.block)
    ]
    columns = [(*b.fitted[:4], b.turns > 0, b.ndof, b.badness) for b in blocks]
    values, deviance, _, converged, rejected, ndof, badness = map(
        np.concatenate, zip(*columns, strict=True)
    )
    samples = np.sort(rule.toys(start, toys, seed, running))
    return ManyRejections(
        tuple(model.parameters),
        values[:, : len(model.specs)],
        rejected,
        deviance,
        ndof,
        converged,
        1 - np.searchsorted(samples, badness) / (samples.size + 1) if toys else None,
        rule.provenance("reject_outliers_many", toys, seed),
    )


class _Cleaned(NamedTuple):
    """Fits after rejection. `turns` says in which round each point went, or holds 0."""

    fitted: Profile
    turns: Ints
    gains: Floats
    ndof: Ints
    badness: Floats


@dataclass(frozen=True, eq=False)
class _Rule:
    model: Model
    cut: float
    limit: int
    protected: Bools

    @classmethod
    def of(cls, model: Model, cut: float, limit: int | None, protect: Blind) -> "_Rule":
        if not cut > 0:
            raise InputError(f"cut must be above 0, not {cut!r}")
        if not model.binned.all():
            raise InputError("unbinned events have no deviance of their own: bin them first")
        most = model.bins if limit is None else whole_number(limit, "limit", 0, 2**31)
        return cls(model, float(cut), most, _protected(model, protect))

    def apply(self, data: Floats, start: Floats) -> _Cleaned:
        model, data = self.model, data.copy()
        fitted = profile(model, data, start)
        turns, gains = np.zeros((len(data), model.bins), np.intp), np.zeros((len(data), model.bins))
        rows = fitted.converged.nonzero()[0]
        for turn in range(1, self.limit + 1):
            rows = rows[self._ndof(fitted.values[rows]) > turn]
            if not rows.size:
                break
            origin, points = self._candidates(fitted.values[rows], data[rows])
            if not (origin := rows[origin]).size:
                break
            without = data[origin]
            without[np.arange(origin.size), points] = np.nan
            trial = profile(model, without, fitted.values[origin])
            fitted.converged[origin[~trial.converged]] = False
            gain = fitted.total[origin] - trial.total
            order = np.lexsort((-gain, origin))
            best = order[np.unique(origin[order], return_index=True)[1]]
            best = best[(gain[best] > self.cut) & fitted.converged[origin[best]]]
            rows, gone = origin[best], (origin[best], points[best])
            for ours, theirs in zip(fitted[:3], trial[:3], strict=True):
                ours[rows] = theirs[best]
            data[gone], turns[gone], gains[gone] = np.nan, turn, gain[best]
        ndof = self._ndof(fitted.values) - np.count_nonzero(turns, axis=1)
        badness = -stats.chi2_pvalue(quality(model, fitted, data), np.maximum(ndof, 1))
        return _Cleaned(fitted, turns, gains, ndof, badness)

    def _ndof(self, points: Floats) -> Ints:
        if self.model.choices:
            return np.array([self.model.ndof(point) for point in points], dtype=np.intp)
        return np.full(len(points), self.model.ndof(self.model.start))

    def _candidates(self, points: Floats, data: Floats) -> tuple[Ints, Ints]:
        """Return the rows and the points that may give the largest gain."""
        predicted = np.where(self.protected, 0, removal_gains(self.model, points, data))
        top = np.argsort(-predicted, axis=1)[:, :CANDIDATES]
        heights = np.take_along_axis(predicted, top, axis=1)
        linear = not self.model.counted.any() and np.isinf(self.model.limits[2]).all()
        rows, rank = (
            heights > (0.95 if linear else DOUBT) * np.maximum(heights[:, :1], self.cut)
        ).nonzero()
        return rows, top[rows, rank]

    def toys(self, truth: Floats, toys: int, seed: int, running: Running) -> Floats:
        def task(rng: np.random.Generator, size: int) -> Outcome:
            found = self.apply(self.model.draw(rng, truth, size), truth)
            return Outcome({"badness": found.badness[found.fitted.converged]})

        if not toys:
            return np.empty(0)
        samples = run_toys(task, toys, seed, self.model.block, **running).stacked["badness"]
        require_few_failed(toys - samples.size, toys)
        return samples

    def provenance(self, method: str, toys: int, seed: int) -> Provenance:
        protected = self.protected.nonzero()[0].tolist()
        return provenance(
            method,
            self.model,
            seed=seed,
            cut=self.cut,
            limit=self.limit,
            protect=protected,
            toys=toys,
        )


def _protected(model: Model, protect: Blind) -> Bools:
    if protect is None:
        if model.poi is None:
            return np.zeros(model.bins, dtype=bool)
        points = np.tile(model.start, (2, 1))
        points[:, model.index[model.poi]] = 0, 1
        signal = abs(np.diff(model.objective.expected(points), axis=0)[0]) * model.counted
        return np.asarray(signal > SIGNAL_WINDOW * signal.max())
    masks = []
    for part, own in zip(
        model.parts, blind_channels(protect, model.channels).values(), strict=True
    ):
        x = part.likelihood.positions(part.observed)
        masks.append(
            blind_bins(own, part.axes, part.name) if x is None else select_points(own, x, part.name)
        )
    return np.concatenate(masks)
