"""The one model class."""

import copy
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Bools, Floats, Ints, as_floats, require_finite, whole_number
from hepgof.errors import InputError, refuse_repeats, unknown
from hepgof.models.channel import Channel
from hepgof.models.choice import Choice
from hepgof.models.constraints import Constraints, with_auxiliary
from hepgof.models.factors.base import Layout
from hepgof.models.factors.rotated import aligned, fitted_from, mixed
from hepgof.models.likelihoods.base import Likelihood
from hepgof.models.objective import Objective
from hepgof.models.rates import Component
from hepgof.models.regions import build_rates, build_regions
from hepgof.models.restarts import Restart
from hepgof.models.restarts.one_sided import OtherSide
from hepgof.models.restarts.own import OfFactors
from hepgof.models.restarts.piecewise import OtherPieces
from hepgof.models.restarts.positions import OtherPositions
from hepgof.models.support import Support, find_support, probe_points
from hepgof.models.terms import Term
from hepgof.parameters import Parameter

MAX_BINS = 200_000
MAX_PARAMETERS = 30_000
MAX_COUNT = 1e15

Array = TypeVar("Array", Floats, Bools)


class Model:
    """Parameters, the counts that they predict, and the data.

    Build one with `from_pyhf`, `from_histograms`, `spectrum`, `measurements`,
    `unbinned` or `combine`. A model never changes, and it can be pickled.

    Inside the package a point is an array: the `parameters`, then the position of the
    member picked by each of the `choices`.

    Attributes
    ----------
    pois
        The names of the parameters of interest.
    notes
        How the input was understood, for the headings of results.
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
        self.parts, self.specs, self.choices = tuple(parts), tuple(specs), tuple(choices)
        self.pois, self.notes = tuple(pois), tuple(notes)
        ends = np.cumsum([part.size for part in parts]).tolist()
        self.slices = {p.name: slice(end - p.size, end) for p, end in zip(parts, ends, strict=True)}
        self.bins: int = ends[-1]
        self.cells = {
            p.name: slice(end - p.size, end - p.size + p.cells)
            for p, end in zip(parts, ends, strict=True)
        }
        refuse_size(sum(part.cells for part in parts), len(specs))
        refuse_repeats((part.name for part in parts), "channel")
        refuse_repeats((spec.name for spec in specs), "parameter")
        for spec in specs:
            _check_start(spec)
        names = [spec.name for spec in specs] + [choice.key for choice in choices]
        self.index = {name: i for i, name in enumerate(names)}
        self.constraints = Constraints(specs)
        self.objective = Objective(build_regions(parts, self.index), self.constraints)

    def __repr__(self) -> str:
        return (
            f"<hepgof.Model: {len(self.parts)} channel(s), {self.bins} bins, "
            f"{len(self.specs)} parameters, poi={self.poi!r}>"
        )

    @property
    def poi(self) -> str | None:
        """The first parameter of interest, which methods take by default; or None."""
        return self.pois[0] if self.pois else None

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters; from pyhf, its ``par_names``."""
        return [spec.name for spec in self.specs]

    @property
    def channels(self) -> list[str]:
        """The names of the channels."""
        return list(self.slices)

    @cached_property
    def data(self) -> Floats:
        """The counts of all channels, then the auxiliary data. Blind bins hold 0."""
        return _frozen(np.concatenate([*(p.observed for p in self.parts), self.constraints.data]))

    @cached_property
    def blind(self) -> Bools:
        """Which bins are blind."""
        return _frozen(np.concatenate([part.blind for part in self.parts]))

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
    def start(self) -> Floats:
        """The point that fits start from."""
        picks = [choice.fixed or 0 for choice in self.choices]
        return _frozen(np.array([spec.start for spec in self.specs] + picks, dtype=np.float64))

    @cached_property
    def limits(self) -> tuple[Floats, Floats, Floats]:
        """The lower bounds, the upper bounds and the scales of a point's entries."""
        rows = [(spec.low, spec.high, spec.scale) for spec in self.specs]
        rows += [(0, len(choice.members) - 1, 1) for choice in self.choices]
        low, high, scale = np.array(rows, dtype=np.float64).reshape(-1, 3).T.copy()
        return low, high, scale

    @cached_property
    def units(self) -> Floats:
        """The typical size of each entry of a point, for where it is near 0."""
        return np.array([spec.unit for spec in self.specs] + [1.0] * len(self.choices))

    @cached_property
    def fixed(self) -> Bools:
        """Which entries of a point are fixed. No continuous fit moves a choice."""
        fixed = [spec.fixed or spec.low == spec.high for spec in self.specs]
        return np.array(fixed + [True] * len(self.choices), dtype=bool)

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
        return [each for each in found if each]

    @cached_property
    def _ordinary(self) -> Floats:
        """The start, with a strength or a yield that starts at 0 moved off it."""
        return np.where((self.start == 0) & ~self.constrained, self.probes[0], self.start)

    @cached_property
    def block(self) -> int:
        """How many datasets to fit at a time, so that their arrays stay in the cache."""
        local = self.objective(self.start[None].copy(), self.data[None].copy())
        numbers = 2 * local.jacobian.size + 6 * self.bins + 12 * self.start.size
        budget = 1e6 * min(len(self.objective.regions), 6)
        return int(np.clip(2 ** round(math.log2(budget / numbers)), 1, 8192))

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
            model = Model(channels, specs, pois=self.pois, choices=choices)
            columns = np.array([self.index[name] for name in model.index], dtype=np.intp)
            entries = [np.r_[self.slices[name]] for name in model.channels]
            entries.append(
                np.array([auxiliary[c] for c in columns[model.constraints.columns]], dtype=np.intp)
            )
            shared = np.array([users[name] > 1 for name in model.index], dtype=bool)
            found.append(Category(model, columns, np.concatenate(entries), shared))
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

    def active(self, point: Floats) -> Bools:
        """Say which entries of `point` are parameters of the members that it picks."""
        active = np.arange(len(self.index)) < len(self.specs)
        for choice in self.choices:
            picked = choice.own[int(point[self.index[choice.key]])]
            active[[self.index[n] for own in choice.own for n in own if n not in picked]] = False
        return active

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

    def picks(self, point: Floats) -> dict[str, str] | None:
        """Name the member that `point` picks in each envelope; None without any."""
        return {c.name: c.members[int(point[self.index[c.key]])] for c in self.choices} or None

    def column(self, name: str) -> int:
        """Return the position of a parameter in a point."""
        if self.index.get(name, math.inf) >= len(self.specs):
            raise unknown("parameter", name, self.parameters)
        return self.index[name]

    def fix(self, values: Mapping[str, float | None] | None) -> "Model":
        """Return the model with some parameters fixed, or released by a value of None.

        The name of a per-bin modifier stands for all its components. A fixed value
        may lie outside the parameter's bounds.
        """
        if not values:
            return self
        if not isinstance(values, Mapping):
            raise InputError(f"fixed must map names to values, as in {{'mu': 0}}, not {values!r}")
        model = self.aligned(values)
        specs = list(model.specs)
        for name, value in values.items():
            group = [i for each, i in self.index.items() if each.startswith(f"{name}[")]
            for i in group or [self.column(name)]:
                specs[i] = _fixed_at(specs[i], value)
        return model.variant(specs=tuple(specs))

    def choose(self, choice: Any) -> "Model":
        """Return the model with envelopes fixed at one member.

        Parameters
        ----------
        choice
            A member's name or position, for every envelope; or a mapping from the
            envelopes' names to those, as in `FitResult.choice`.
        """
        if choice is None:
            return self
        names = [each.name for each in self.choices]
        if not names:
            raise InputError(f"the model has no envelope to choose {choice!r} from")
        picks = choice if isinstance(choice, Mapping) else dict.fromkeys(names, choice)
        for name in picks:
            if name not in names:
                raise unknown("envelope", name, names)
        fixed = (c.at(picks[c.name]) if c.name in picks else c for c in self.choices)
        return self.variant(choices=tuple(fixed))

    def within(self, name: str, low: float, high: float) -> "Model":
        """Return the model with other bounds on one parameter."""
        model, column = self.aligned([name]), self.column(name)
        specs = list(model.specs)
        start = min(max(specs[column].start, low), high)
        specs[column] = replace(specs[column], low=low, high=high, start=start)
        return model.variant(specs=tuple(specs))

    @cached_property
    def bases(self) -> list[tuple[Ints, Floats]]:
        """The columns of a point that hold combined parameters, with their `Factor.basis`."""
        factors = (f for part in self.parts for term in part.terms for f in term.factors)
        found = {f.parameters: f.basis for f in factors if f.basis is not None}
        return [(np.array([self.index[n] for n in names]), basis) for names, basis in found.items()]

    def quoted(self, points: Floats) -> Floats:
        """Return points, or changes of them, with each parameter as physicists write it."""
        points = points.copy()
        for columns, basis in self.bases:
            points[..., columns] = points[..., columns] @ basis.T
        return points

    def aligned(self, names: Collection[str]) -> "Model":
        """Return the model in whose points the `names` stand as they are quoted."""
        if not self.bases:
            return self
        parts, specs = [], {spec.name: spec for spec in self.specs}
        for part in self.parts:
            terms = []
            for term in part.terms:
                factors = tuple(aligned(factor, names) for factor in term.factors)
                terms.append(replace(term, factors=factors))
                for old, new in zip(term.factors, factors, strict=True):
                    if new is not old and old.basis is not None:
                        moved = compress(new.definitions, mixed(old.basis))
                        specs |= {spec.name: spec for spec in moved}
            parts.append(replace(part, terms=tuple(terms)))
        if (*specs.values(),) == self.specs:
            return self
        return Model(
            parts, [*specs.values()], pois=self.pois, choices=self.choices, notes=self.notes
        )

    def with_data(self, data: ArrayLike) -> "Model":
        """Return the model with other data: the counts, with or without auxiliary data."""
        values = as_floats(data, "the data")
        if values.ndim != 1:
            raise InputError(f"the data must be a flat list, not of shape {values.shape}")
        values = np.nan_to_num(self.datasets(values[None])[0])
        parts = tuple(replace(p, observed=values[self.slices[p.name]]) for p in self.parts)
        specs = tuple(with_auxiliary(self.specs, values[self.bins :]))
        return self.variant(parts=parts, specs=specs, constraints=Constraints(specs))

    def variant(self, **changes: Any) -> "Model":
        """Return a copy that shares the compiled rates, which `changes` must not affect."""
        model = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(Model, name, None), cached_property):
                delattr(model, name)
        vars(model).update(changes)
        return model

    def point(self, values: Mapping[str, float] | ArrayLike, choice: Any = None) -> Floats:
        """Turn a user's parameter values into a point.

        Parameters left out of a mapping keep their starting values. Without a
        `choice`, each envelope picks the member whose parameters the mapping names.
        """
        start = self.choose(choice).start
        point = self.quoted(start)
        if isinstance(values, Mapping):
            point[[self.column(name) for name in values]] = as_floats([*values.values()], "values")
            for each in self.choices if choice is None else ():
                point[self.index[each.key]] = each.named_by(values)
        else:
            listed = as_floats(values, "values")
            if listed.shape != (len(self.specs),):
                raise InputError(f"{listed.size} values for {len(self.specs)} parameters")
            point[: listed.size] = listed
        require_finite(point, "values", "parameter")
        for columns, basis in self.bases:
            same = np.array_equal(point[columns], self.quoted(start)[columns])
            point[columns] = start[columns] if same else fitted_from(basis, point[columns])
        return point

    def expected(self, values: Mapping[str, float] | ArrayLike, *, choice: Any = None) -> Floats:
        """Return the expectation of `data` at the given parameter values."""
        point = self.point(values, choice)[None]
        return np.append(self.objective.expected(point), self.constraints.expected(point))

    def sample(
        self,
        values: Mapping[str, float] | ArrayLike,
        size: int,
        seed: int = 0,
        *,
        choice: Any = None,
    ) -> Floats:
        """Draw pseudo-data: counts, and the auxiliary data of parameters that float.

        Parameters
        ----------
        values
            The true parameter values, by name or in the order of `parameters`.
        size
            The number of datasets.
        seed
            Seeds a generator of its own; NumPy's global one is left alone.
        choice
            The true member of each envelope, as for `choose`.

        Returns
        -------
        numpy.ndarray
            Of shape ``(size, len(data))``. Blind bins hold 0.
        """
        point = self.point(values, choice)[None]
        expected = self.objective.expected(point)[0]
        bad = self.counted & ~self.blind & ~(expected >= 0)
        if bad.any():
            raise InputError(
                f"{self.locate(int(bad.argmax()))} expects {expected[bad][0]:g} events"
            )
        size = whole_number(size, "size", 0, 2**30 // self.data.size)
        rng = np.random.default_rng(whole_number(seed, "seed", 0, 2**63))
        return np.nan_to_num(self.draw(rng, point, size))

    def draw(
        self, rng: np.random.Generator, points: Floats, size: int, rates: Floats | None = None
    ) -> Floats:
        """Draw `size` datasets for the fitter, from one point or as many, or from other `rates`."""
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

    def to_pyhf(self, choice: Any = None) -> tuple[Any, list[float]]:
        """Return a ``pyhf.Model`` with the same likelihood, and its data.

        Shapes enter through pyhf's custom-modifier hook, on its NumPy backend.
        Blind bins are left out.

        Parameters
        ----------
        choice
            The member to fix each envelope at, as for `choose`. Pass `FitResult.choice`
            for the best one.
        """
        from hepgof.models.to_pyhf import export

        return export(self.choose(choice))


class Category(NamedTuple):
    """Some channels of a model, as a model of their own.

    Attributes
    ----------
    columns, entries
        Where its point and its data are in those of the whole model.
    shared
        Which entries of its point other categories depend on too.
    """

    model: Model
    columns: Ints
    entries: Ints
    shared: Bools


def refuse_size(bins: int, parameters: int = 0) -> None:
    """Refuse a model past the stated limits, before anything large is built."""
    for count, limit, what in (
        (bins, MAX_BINS, "bins"),
        (parameters, MAX_PARAMETERS, "parameters"),
    ):
        if count > limit:
            raise InputError(f"the model has {count:,} {what}; the limit is {limit:,}")


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _check_start(spec: Parameter) -> None:
    if not spec.low <= spec.high or not (spec.fixed or spec.low <= spec.start <= spec.high):
        raise InputError(
            f"parameter {spec.name!r} starts at {spec.start:g}, "
            f"outside its bounds [{spec.low:g}, {spec.high:g}]"
        )


def _fixed_at(spec: Parameter, value: float | None) -> Parameter:
    if value is None:
        return replace(
            spec, fixed=False, hidden=False, start=min(max(spec.start, spec.low), spec.high)
        )
    number = as_floats(value, f"the fixed value of {spec.name!r}")
    if number.ndim or not np.isfinite(number):
        raise InputError(f"the fixed value of {spec.name!r} must be a finite number, not {value!r}")
    return replace(spec, fixed=True, hidden=False, start=float(number))
