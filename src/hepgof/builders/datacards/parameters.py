"""The parameters of a datacard, with Combine's starts, ranges and constraints."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from scipy import special

from hepgof.arrays import as_floats
from hepgof.builders.datacards.card import Card, Nuisance, Param, Variable
from hepgof.builders.datacards.edits import IFEXISTS
from hepgof.builders.datacards.patterns import Pattern
from hepgof.errors import InputError, unknown
from hepgof.parameters import Constraint, Parameter

SIGMAS = 7.0
"""How many standard deviations most of Combine's ranges reach."""

UNIT_NORMAL = Constraint("normal", 0.0)

Bounds = Mapping[str, tuple[float, float]]


def read_parameters(card: Card, pois: Iterable[str]) -> dict[str, Parameter]:
    """Define the signal strengths, and all that the card names."""
    found = {name: Parameter(name, 1.0, 0.0, 20.0) for name in pois}
    for name, variable in card.variables.items():
        default = found.get(name, Parameter(name, 0.0))
        found[name] = _variable(name, variable, (default.low, default.high))
    used = {*found, *(name for formula in card.formulas.values() for name in formula.arguments)}
    for name, param in card.params.items():
        if name in card.formulas:
            raise param.place.error(f"{name!r} is a formula, which param cannot constrain")
        if name not in used and all(row.name != name for row in card.nuisances):
            raise param.place.error(f"param constrains the {unknown('parameter', name, found)}")
        found[name] = _param(name, param)
    rows = defaultdict(list)
    for row in card.nuisances:
        rows[row.name].append(row)
    for name, alike in rows.items():
        other = card.params.get(name) or card.variables.get(name) or card.formulas.get(name)
        if other or name in found:
            what = f"a rateParam, an extArg or a param in {other.place}" if other else "a strength"
            raise alike[0].place.error(f"{name!r} is {alike[0].kind} here, and already {what}")
        found[name] = _shared(alike)
    for name, place in card.flat.items():
        if name not in found:
            raise place.error(unknown("parameter", name, found))
    return found


def bounded(specs: Mapping[str, Parameter], bounds: Bounds) -> dict[str, Parameter]:
    """Return the parameters with the user's ranges in place of the card's."""
    if not isinstance(bounds, Mapping):
        raise InputError(f"bounds must map names to ranges, as in {{'r': (0, 200)}}: {bounds!r}")
    changed = dict(specs)
    for name, given in bounds.items():
        if name not in specs:
            raise unknown("parameter", name, specs)
        ends = as_floats(given, f"the bounds of {name!r}")
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise InputError(f"the bounds of {name!r} must be two rising numbers, not {given!r}")
        low, high = ends.tolist()
        start = min(max(specs[name].start, low), high)
        changed[name] = replace(specs[name], start=start, low=low, high=high)
    return changed


def labelled(card: Card, specs: Sequence[Parameter]) -> list[Parameter]:
    """Return the parameters in their groups, and fixed where the card freezes them."""
    names, frozen = [spec.name for spec in specs], set(card.frozen)
    for edit in card.freezes:
        with edit.place.blamed():
            if not (found := Pattern(edit.pattern).select(names)) and not edit.optional:
                raise InputError(f"{unknown('parameter', edit.pattern, names)}; {IFEXISTS}")
        frozen |= found
    return [
        replace(
            spec,
            groups=spec.groups + tuple(g for g, own in card.groups.items() if spec.name in own),
            fixed=spec.fixed or spec.name in frozen,
        )
        for spec in specs
    ]


def gaussian_bin(name: str) -> Parameter:
    """Return the shift of a bin, in units of its statistical error."""
    return Parameter(name, 0.0, -SIGMAS, SIGMAS, constraint=UNIT_NORMAL)


def poisson_bin(name: str, count: float) -> Parameter:
    """Return the mean of the effective `count` in a bin, within Garwood's interval."""
    tail = special.ndtr(-SIGMAS)
    low, high = special.gammaincinv(count, tail), special.gammainccinv(count + 1, tail)
    return Parameter(name, count, float(low), float(high), constraint=Constraint("poisson", count))


def _variable(name: str, variable: Variable, default: tuple[float, float]) -> Parameter:
    low, high = variable.bounds or default
    # RooFit moves a value into its range.
    start = min(max(variable.value, low), high)
    return Parameter(name, start, low, high, fixed=variable.constant, unit=abs(start) or 1.0)


def _param(name: str, param: Param) -> Parameter:
    mean, below, above = param.mean, param.below, param.above
    low, high = param.bounds or (mean - 4 * below, mean + 4 * above)
    constraint = Constraint("normal", mean, below, None if above == below else above)
    start = min(max(mean, low), high)
    return Parameter(name, start, low, high, constraint=constraint, unit=abs(mean) or above)


def _shared(rows: Sequence[Nuisance]) -> Parameter:
    """Define the one parameter of some rows, within the range of each."""
    specs = [_nuisance(row) for row in rows]
    low, high = max(spec.low for spec in specs), min(spec.high for spec in specs)
    return replace(specs[0], low=low, high=high, scale=min(spec.scale for spec in specs))


def _nuisance(row: Nuisance) -> Parameter:
    numbers = [entry for entry in row.effects.values() if isinstance(entry, float)]
    if row.count is not None:
        constraint = Constraint("poisson", float(row.count))
        return Parameter(row.name, row.count + 1.0, *_sideband(row.count), constraint=constraint)
    if row.kind == "gmM":
        error = numbers[0]
        if not 0 < error <= 1:
            raise row.place.error("the error of gmM must be above 0 and at most 1")
        # The gamma density with a mean of 1 is the likelihood of a count.
        constraint = Constraint("poisson", error**-2 - 1, error**-2)
        low, high = max(0.01, 1 - 5 * error), 1 + 5 * error
        return Parameter(row.name, 1.0, low, high, constraint=constraint)
    if row.kind == "trG":
        low = max([-SIGMAS, *(-1 / slope for slope in numbers if slope > 0)])
        high = min([SIGMAS, *(-1 / slope for slope in numbers if slope < 0)])
        return Parameter(row.name, 0.0, low, high, constraint=UNIT_NORMAL)
    if row.kind.removesuffix("?") in ("lnU", "shapeU"):
        return Parameter(row.name, 0.0, -1.0, 1.0, scale=1.0)
    reach = 4.0 if row.kind == "shape" else SIGMAS
    return Parameter(row.name, 0.0, -reach, reach, scale=1.0, constraint=UNIT_NORMAL)


def _sideband(count: int) -> tuple[float, float]:
    """Return the range of gmN: steps of 20% from the start, until `count` is improbable."""

    def end(step: float) -> float:
        mean = count + 1.0
        while count * math.log(mean) - mean - math.lgamma(count + 1) > math.log(1e-12):
            mean *= step
        return mean

    return end(0.8) if count else 0.0, end(1.2)
