"""What a model says, before anything is compiled: its channels, parameters and choices."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Bools, Floats, Ints, as_floats, require_finite
from hepgof.errors import InputError, refuse_repeats, unknown
from hepgof.models.channel import Channel
from hepgof.models.choice import Choice
from hepgof.models.factors.rotated import aligned, fitted_from, mixed
from hepgof.parameters import Parameter

MAX_BINS = 200_000
MAX_PARAMETERS = 30_000

NOMINAL = "nominal"
"""In place of a number, it fixes each nuisance at its own starting value."""

Array = TypeVar("Array", Floats, Bools)


class Description:
    """Channels that are sums of products of factors, and the parameters that those name.

    A *point* is an array: the `parameters`, then the position of the member picked by each
    of the `choices`. A description never changes; its methods return new ones.

    Attributes
    ----------
    pois
        The names of the parameters of interest.
    notes
        How the input was understood, for the headings of results.
    slices, cells
        Where each channel's data are in a dataset, and which of those entries are bins.
    index
        The column of each parameter and choice in a point.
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
    def groups(self) -> dict[str, list[str]]:
        """The parameters in each named group of nuisances."""
        groups: dict[str, list[str]] = {}
        for spec in self.specs:
            for group in spec.groups:
                groups.setdefault(group, []).append(spec.name)
        return groups

    @cached_property
    def blind(self) -> Bools:
        """Which bins are blind."""
        return frozen(np.concatenate([part.blind for part in self.parts]))

    @cached_property
    def start(self) -> Floats:
        """The point that fits start from."""
        picks = [choice.fixed or 0 for choice in self.choices]
        return frozen(np.array([spec.start for spec in self.specs] + picks, dtype=np.float64))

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

    def active(self, point: Floats) -> Bools:
        """Say which entries of `point` are parameters of the members that it picks."""
        active = np.arange(len(self.index)) < len(self.specs)
        for choice in self.choices:
            picked = choice.own[int(point[self.index[choice.key]])]
            active[[self.index[n] for own in choice.own for n in own if n not in picked]] = False
        return active

    def picks(self, point: Floats) -> dict[str, str] | None:
        """Name the member that `point` picks in each envelope; None without any."""
        return {c.name: c.members[int(point[self.index[c.key]])] for c in self.choices} or None

    def column(self, name: str) -> int:
        """Return the position of a parameter in a point."""
        if self.index.get(name, math.inf) >= len(self.specs):
            raise unknown("parameter", name, self.parameters)
        return self.index[name]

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

    def fix(self, values: Mapping[str, float | str | None] | None) -> Self:
        """Fix or release parameters: see `Model.fix`."""
        if not values:
            return self
        if not isinstance(values, Mapping):
            raise InputError(
                f"fixed must map names to values, as in {{'mu': 0}} or {{'lumi': {NOMINAL!r}}}, "
                f"not {values!r}"
            )
        model = self.aligned(values)
        specs = list(model.specs)
        setters: dict[int, str] = {}
        for name, value in values.items():
            if not (members := self.members(name)):
                raise unknown("parameter", name, [*self.parameters, *self.groups])
            # A member that is named itself keeps its own value.
            columns = [self.index[m] for m in members if m == name or m not in values]
            own = [model.specs[i] for i in columns]
            changed = _fixed_together(name, own, value, group=name in self.groups)
            for i, spec in zip(columns, changed, strict=True):
                if (other := setters.setdefault(i, name)) != name and spec != specs[i]:
                    raise InputError(
                        f"{other!r} and {name!r} disagree on {spec.name!r}: give it its own value"
                    )
                specs[i] = spec
        return model.variant(specs=tuple(specs))

    def members(self, name: str) -> list[str]:
        """Return the parameters that a name stands for: itself, its components or its group."""
        names = self.parameters
        components = [each for each in names if each.startswith(f"{name}[")]
        return components or ([name] if name in names else self.groups.get(name, []))

    def choose(self, choice: Any) -> Self:
        """Fix envelopes at one member: see `Model.choose`."""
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

    def within(self, name: str, low: float, high: float) -> Self:
        """Return the model with other bounds on one parameter."""
        model, column = self.aligned([name]), self.column(name)
        specs = list(model.specs)
        start = min(max(specs[column].start, low), high)
        specs[column] = replace(specs[column], low=low, high=high, start=start)
        return model.variant(specs=tuple(specs))

    def aligned(self, names: Collection[str]) -> Self:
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
        return type(self)(
            parts, [*specs.values()], pois=self.pois, choices=self.choices, notes=self.notes
        )

    def variant(self, **changes: Any) -> Self:
        """Return a copy that shares the compiled rates, which `changes` must not affect."""
        model = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(model, name)
        vars(model).update(changes)
        return model


def refuse_size(bins: int, parameters: int = 0) -> None:
    """Refuse a model past the stated limits, before anything large is built."""
    for count, limit, what in (
        (bins, MAX_BINS, "bins"),
        (parameters, MAX_PARAMETERS, "parameters"),
    ):
        if count > limit:
            raise InputError(f"the model has {count:,} {what}; the limit is {limit:,}")


def frozen(array: Array) -> Array:
    """Return `array`, made read-only."""
    array.flags.writeable = False
    return array


def _check_start(spec: Parameter) -> None:
    if not spec.low <= spec.high or not (spec.fixed or spec.low <= spec.start <= spec.high):
        raise InputError(
            f"parameter {spec.name!r} starts at {spec.start:g}, "
            f"outside its bounds [{spec.low:g}, {spec.high:g}]"
        )


def _fixed_together(
    name: str, specs: Sequence[Parameter], value: float | str | None, *, group: bool
) -> list[Parameter]:
    """Fix the parameters that one name stands for."""
    if isinstance(value, str) and value == NOMINAL:
        if not group and not any(spec.constraint for spec in specs) and specs:
            raise InputError(
                f"{name!r} has no constraint, and so no nominal value: give a number, "
                "on the command line as NAME=VALUE"
            )
        return [_fixed_at(spec, spec.start) for spec in specs]
    if group and value is not None:
        advice = f"fixed={{{name!r}: {NOMINAL!r}}}, or --fix {name}, holds each at its own"
        if isinstance(value, bool):
            raise InputError(f"{value} is no value for the members of {name!r}: {advice}")
        if other := next((spec for spec in specs if spec.start != specs[0].start), None):
            raise InputError(
                f"one number cannot fix the group {name!r}, in which {specs[0].name!r} is at "
                f"{specs[0].start:g} and {other.name!r} at {other.start:g}: {advice}"
            )
    return [_fixed_at(spec, value) for spec in specs]


def _fixed_at(spec: Parameter, value: float | str | None) -> Parameter:
    if value is None:
        return replace(
            spec, fixed=False, hidden=False, start=min(max(spec.start, spec.low), spec.high)
        )
    number = as_floats(value, f"the fixed value of {spec.name!r}")
    if number.ndim or not np.isfinite(number):
        raise InputError(f"the fixed value of {spec.name!r} must be a finite number, not {value!r}")
    return replace(spec, fixed=True, hidden=False, start=float(number))
