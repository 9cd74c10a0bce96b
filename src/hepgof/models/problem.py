"""A model, compiled for the fitter."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Bools, Floats, Ints, as_floats
from hepgof.errors import InputError
from hepgof.models.channel import Channel
from hepgof.models.choice import Choice
from hepgof.models.constraints import Constraints, with_auxiliary
from hepgof.models.description import Description, frozen
from hepgof.models.factors.base import Layout
from hepgof.models.factors.shaped import Shaped
from hepgof.models.likelihoods.base import Likelihood
from hepgof.models.likelihoods.poisson import Poisson
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.links import Links, find_links
from hepgof.models.objective import Objective
from hepgof.models.rates import Component
from hepgof.models.regions import build_rates, build_regions
from hepgof.models.restarts import Restart
from hepgof.models.restarts.one_sided import OtherSide
from hepgof.models.restarts.own import OfFactors
from hepgof.models.restarts.piecewise import OtherPieces
from hepgof.models.restarts.positions import OtherPositions
from hepgof.models.restarts.valleys import OtherValleys
from hepgof.models.support import Support, find_support, probe_points
from hepgof.models.terms import Term
from hepgof.packs import WIDTH
from hepgof.parameters import Parameter

MAX_COUNT = 1e15

LARGE = 200
"""The order of the linear system from which its factorisation costs some ten gradients."""

TOGETHER = 32
"""The columns that a matrix product needs to run near its full speed."""


class Problem(Description):
    """A description with its objective, and all that follows from evaluating that.

    Builders make one, users hold it inside a `Model`, and every method works on it. A
    *dataset* is an array: the data of all channels, then the auxiliary data, with NaN for
    what is not used.
    """

    def __init__(
        self,
        parts: Sequence[Channel],
        specs: Sequence[Parameter],
        *,
        pois: Sequence[str] = (),
        choices: Sequence[Choice] = (),
        notes: Sequence[str] = (),
    ) -> None:
        super().__init__(parts, specs, pois=pois, choices=choices, notes=notes)
        self.constraints = Constraints(specs)
        self.objective = Objective(build_regions(parts, self.index), self.constraints)

    @cached_property
    def data(self) -> Floats:
        """The counts of all channels, then the auxiliary data. Blind bins hold 0."""
        return frozen(np.concatenate([*(p.observed for p in self.parts), self.constraints.data]))

    @cached_property
    def counted(self) -> Bools:
        """Which entries of the data hold counts."""
        counts = [part.likelihood.counts for part in self.parts]
        return np.asarray(self.binned & np.repeat(counts, [part.size for part in self.parts]))

    @cached_property
    def binned(self) -> Bools:
        """Which entries of the data are bins, and not places for unbinned events."""
        return np.concatenate([np.arange(part.size) < part.cells for part in self.parts])

    @cached_property
    def constrained(self) -> Bools:
        """Which entries of a point have a constraint."""
        return np.isin(np.arange(len(self.index)), self.constraints.columns)

    @cached_property
    def probes(self) -> Floats:
        """A few ordinary points, at which the model shows what it can do."""
        return probe_points(
            self.start, self.limits, self.units, self.fixed, [c.allowed for c in self.choices]
        )

    @cached_property
    def support(self) -> Support:
        """The bins that a fit uses, and the parameters that it moves."""
        used, felt = find_support(self.objective, self.probes, self.blind)
        return Support(used, ~self.fixed & (felt | self.constrained))

    @cached_property
    def kinks(self) -> list[tuple[int, float]]:
        """Each place where the rates are not smooth: a column of a point, and its value."""
        return [(i, kink) for i, spec in enumerate(self.specs) for kink in spec.kinks]

    @cached_property
    def absorbing(self) -> tuple[Ints, Ints]:
        """The columns of the parameters that factors call `absorbing`, and their bins."""
        found = {
            self.index[name]: self.slices[part.name].start + factor.footprints[name]
            for part in self.parts
            for term in part.terms
            for factor in term.factors
            for name in factor.absorbing
        }
        columns, bins = np.array([*found.items()], dtype=np.intp).reshape(-1, 2).T
        entries = np.bincount(self.objective.local_columns, minlength=self.start.size)
        kept = (entries[columns] == 1) & self.constrained[columns]
        return columns[kept], bins[kept]

    @cached_property
    def restarts(self) -> list[Restart]:
        """Each reason why a local minimum may not be the lowest."""
        objective, (used, free), (low, high, scale) = self.objective, self.support, self.limits
        found: list[Restart | None] = [
            OfFactors(r) for r in objective.regions if r.rates.multimodal
        ]
        found.append(OtherPieces(objective, self.kinks, self.counted) if self.kinks else None)
        nuisances = free & self.constrained & (scale == 1)
        found.append(OtherSide.of(objective, self.start, nuisances, self.counted & used))
        for i, spec in enumerate(self.specs):
            if free[i] and spec.stride < math.inf:
                grid = low[i], high[i], spec.stride
                found.append(
                    OtherPositions.of(objective, self._ordinary, i, grid, free, self.counted)
                )
        searched = {each.column for each in found if isinstance(each, OtherPositions)}
        bent = {i: s for i, s in enumerate(self.specs) if s.bent and free[i] and i not in searched}
        found.append(OtherValleys.of(objective, self.probes, bent, free))
        return [each for each in found if each]

    @cached_property
    def _ordinary(self) -> Floats:
        """The start, with a strength or a yield that starts at 0 moved off it."""
        return np.where((self.start == 0) & ~self.constrained, self.probes[0], self.start)

    @cached_property
    def large(self) -> bool:
        """Whether a Newton step costs so much that fits had better share one factorisation."""
        order = min(self.bins, self.start.size - self.objective.local_columns.size)
        return order >= LARGE and not (self.choices or self.kinks)

    @cached_property
    def jacobians(self) -> int:
        """How many Jacobians to hold at a time, so that their arrays stay in the cache."""
        entries = sum(region.rates.width * region.bins.size for region in self.objective.regions)
        numbers = 2 * entries + 6 * self.bins + 12 * self.start.size
        budget = 1e6 * min(len(self.objective.regions), 6)
        # A kernel takes as long for one toy as for a whole pack, if that fits into memory at all.
        least = WIDTH if WIDTH * numbers < 2e7 else 1
        return int(np.clip(2 ** round(math.log2(budget / numbers)), least, 8192))

    @cached_property
    def block(self) -> int:
        """How many datasets to fit at a time."""
        return max(self.jacobians, TOGETHER) if self.large else self.jacobians

    @cached_property
    def categories(self) -> list["Category"]:
        """The channels of each envelope as a model of their own, and then all the others."""
        groups = [(choice.channels, [choice]) for choice in self.choices]
        rest = [name for name in self.slices if not any(name in names for names, _ in groups)]
        groups += [(tuple(rest), [])] if rest else []
        parts = [[part for part in self.parts if part.name in names] for names, _ in groups]
        needs = [{name for part in each for name in part.parameters} for each in parts]
        users = Counter(name for names in needs for name in names)
        auxiliary = dict(
            zip(self.constraints.columns, range(self.bins, self.data.size), strict=True)
        )
        found = []
        for channels, names, (_, choices) in zip(parts, needs, groups, strict=True):
            # A shared constraint belongs to the whole model, not to each category.
            specs = [
                s if users[s.name] == 1 else replace(s, constraint=None)
                for s in self.specs
                if s.name in names
            ]
            problem = Problem(channels, specs, pois=self.pois, choices=choices)
            columns = np.array([self.index[name] for name in problem.index], dtype=np.intp)
            entries = [np.r_[self.slices[name]] for name in problem.channels]
            entries.append(
                np.array(
                    [auxiliary[c] for c in columns[problem.constraints.columns]], dtype=np.intp
                )
            )
            shared = np.array([users[name] > 1 for name in problem.index], dtype=bool)
            found.append(Category(problem, columns, np.concatenate(entries), shared))
        return found

    def background(self, points: Floats) -> Floats:
        """Return the expected counts without any signal."""
        points = points.copy()
        points[:, [self.index[name] for name in self.pois]] = 0
        expected = self.objective.expected(points)
        for part in self.parts:
            # A spurious signal is the one kind that no strength scales.
            rest = [
                t for t in part.terms if t.role == "signal" and not {*self.pois} & {*t.parameters}
            ]
            if rest:
                expected[:, self.cells[part.name]] -= self.rates_of(part, rest)(points).total
        return expected

    def rates_of(self, part: Channel, terms: Sequence[Term]) -> Component:
        """Compile some of a channel's terms on their own."""
        return build_rates({0: terms}, Layout(part.cells, self.index), np.empty(0, dtype=np.intp))

    def ndof(self, point: Floats) -> int:
        """Return the bins used minus the floating parameters without a constraint."""
        free = self.support.free & ~self.constrained & self.active(point)
        return self.observations - int(free.sum())

    @cached_property
    def observations(self) -> int:
        """The number of bins that a fit uses, or of events where they are not binned."""
        return sum(
            int(self.support.used[self.slices[part.name]].sum())
            if part.size == part.cells
            else round(part.likelihood.binned(part.observed[None]).sum())
            for part in self.parts
        )

    def likelihood(self, part: Channel, points: Floats) -> Likelihood:
        """Return a channel's likelihood, ready to test data that were fitted at `points`."""
        first = self.slices[part.name].start
        own = (each for each in self.objective.regions if each.bins[0] == first)
        return next((part.likelihood.given(r.rates, points) for r in own), part.likelihood)

    def with_data(self, data: ArrayLike) -> Self:
        """Return the model with other data: the counts, with or without auxiliary data."""
        values = as_floats(data, "the data")
        if values.ndim != 1:
            raise InputError(f"the data must be a flat list, not of shape {values.shape}")
        values = np.nan_to_num(self.datasets(values[None])[0])
        parts = tuple(replace(p, observed=values[self.slices[p.name]]) for p in self.parts)
        specs = tuple(with_auxiliary(self.specs, values[self.bins :]))
        return self.variant(parts=parts, specs=specs, constraints=Constraints(specs))

    @cached_property
    def links(self) -> list[Links]:
        """The sparse counts that share a yield of their own, whose totals the toys keep."""
        weights = np.append(np.zeros(self.bins), self.constraints.poisson)
        channels = np.full(self.data.size, len(self.parts))
        for number, part in enumerate(self.parts):
            bins, likelihood = self.slices[part.name], part.likelihood
            channels[bins] = np.where(self.support.used[bins], number, -1)
            if type(likelihood) is Poisson:
                weights[bins] = 1 if likelihood.scale is None else likelihood.scale
        yields = ~self.constrained
        # A reweighted template is a control region whose counts are auxiliary data.
        for term in (term for part in self.parts for term in part.terms):
            if any(isinstance(factor, Shaped) for factor in term.factors):
                yields[[self.index[name] for f in term.factors for name in f.footprints]] = True
        yields[[self.index[name] for name in self.pois]] = False
        yields &= self.support.free
        return find_links(self.objective, self.probes, yields, channels, weights, self.data)

    def draw(
        self,
        rng: Uniforms,
        points: Floats,
        size: int,
        rates: Floats | None = None,
        *,
        exact: Bools | bool = False,
    ) -> Floats:
        """Draw `size` datasets for the fitter, from one point or as many, or from other `rates`.

        The entries of a point are taken as fitted to the data, but for those that are `exact`.
        """
        links = self.links if rates is None else []
        rates = self.objective.expected(points) if rates is None else rates
        expected = np.where(self.support.used, rates, 0)
        expected = np.broadcast_to(expected, (size, self.bins))
        data = np.empty((size, self.data.size))
        for region in self.objective.regions:
            bins, likelihood = region.where, region.likelihood.given(region.rates, points)
            data[:, bins] = likelihood.sample(rng, expected[:, bins], self.data[bins])
        data[:, self.bins :] = self.constraints.sample(
            rng, np.broadcast_to(points, (size, points.shape[1]))
        )
        fitted = ~np.broadcast_to(exact, points.shape[1])
        for each in (each.where(np.asarray(fitted[each.columns].all(axis=1))) for each in links):
            if each.entries.size:
                data[:, each.entries] = each.draw(rng, self.objective, points, size)
        return self._finish(data)

    def asimov(self, points: Floats) -> Floats:
        """Return the datasets for the fitter that equal their expectation at `points`."""
        expected = self.objective.expected(points)
        return self._finish(np.hstack([expected, self.constraints.expected(points)]))

    def _finish(self, data: Floats) -> Floats:
        kept = self.bins + self.fixed[self.constraints.columns].nonzero()[0]
        data[:, kept] = self.data[kept]
        data[:, (~self.support.used).nonzero()[0]] = np.nan
        return data

    def datasets(self, data: ArrayLike) -> Floats:
        """Check a user's datasets and mark the bins that are not used with NaN."""
        data = as_floats(data, "the data")
        if data.ndim != 2 or data.shape[1] not in (self.bins, self.data.size):
            raise InputError(
                f"data of shape {data.shape[1:] if len(data) == 1 else data.shape} do not fit: a "
                f"dataset has {self.bins} counts, then {self.constraints.data.size} auxiliary data"
                if data.ndim
                else "the data must be a list of counts"
            )
        if data.shape[1] < self.data.size:
            data = np.hstack([data, np.tile(self.constraints.data, (len(data), 1))])
        data[:, self.blind.nonzero()[0]] = 0
        counted = np.append(self.counted, self.constraints.poisson)
        unused = np.append(~self.support.used, np.zeros(self.constraints.data.size, dtype=bool))
        for bad, rule in (
            (~np.isfinite(data), "is not a finite number"),
            (counted & (data < 0), "is negative"),
            (counted & (data > MAX_COUNT), f"is above the limit of {MAX_COUNT:g}"),
            (unused & (data > 0), "observed where the model expects exactly 0"),
        ):
            if bad.any():
                row, position = np.argwhere(bad)[0]
                prefix = f"dataset {row}, " if len(data) > 1 else ""
                raise InputError(f"{prefix}{self.locate(position)}: {data[row, position]:g} {rule}")
        data[:, unused] = np.nan
        return data

    @cached_property
    def observed(self) -> Floats:
        """The data for the fitter, as a batch of one."""
        if not self.support.used.any():
            raise InputError("no bin is left to fit: all are blind or expect nothing")
        return self.datasets(self.data[None])

    def locate(self, position: int) -> str:
        """Describe an entry of `data`."""
        for name, bins in self.slices.items():
            if position < bins.stop:
                return f"channel {name!r}, bin {position - bins.start}"
        column = self.constraints.columns[position - self.bins]
        return f"the auxiliary datum of {self.specs[column].name!r}"

    @cached_property
    def saturable(self) -> bool:
        """Whether every likelihood has a saturated model, so that the deviance measures the fit."""
        return all("saturated" in part.likelihood.tests for part in self.parts)

    def constraint_deviances(self, points: Floats, data: Floats) -> tuple[Floats, Floats]:
        """Return the constraint part of each deviance: of floating parameters, and of fixed ones.

        The latter is a constant, which says nothing about the fit.
        """
        fixed, auxiliary = self.fixed[self.constraints.columns], data[:, self.bins :]
        floating, constant = (np.where(mask, np.nan, auxiliary) for mask in (fixed, ~fixed))
        return self.constraints.deviance(points, floating), self.constraints.deviance(
            points, constant
        )


class Category(NamedTuple):
    """Some channels of a model, as a model of their own.

    Attributes
    ----------
    columns, entries
        Where its point and its data are in those of the whole model.
    shared
        Which entries of its point other categories depend on too.
    """

    problem: Problem
    columns: Ints
    entries: Ints
    shared: Bools
