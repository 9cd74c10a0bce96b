"""The parameters of a datacard, with Combine's starts, ranges and constraints."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from scipy import special

from hepgof.builders.datacards.card import Card, Nuisance, Param, Variable
from hepgof.parameters import Constraint, Parameter

SIGMAS = 7.0
"""How many standard deviations most of Combine's ranges reach."""

UNIT_NORMAL = Constraint("normal", 0.0)


def read_parameters(card: Card, pois: Iterable[str]) -> dict[str, Parameter]:
    """Define the signal strengths, and all that the card names."""
    found = {name: Parameter(name, 1.0, 0.0, 20.0) for name in pois}
    for name, variable in card.variables.items():
        found.setdefault(name, _variable(name, variable))
    for name, param in card.params.items():
        if name in card.formulas:
            raise param.place.error(f"{name!r} is a formula, which param cannot constrain")
        found[name] = _param(name, param)
    rows = defaultdict(list)
    for row in card.nuisances:
        rows[row.name].append(row)
    for name, alike in rows.items():
        if name in found or name in card.formulas:
            raise alike[0].place.error(
                f"{name!r} is already a signal strength, a rateParam, an extArg or a param"
            )
        found[name] = _shared(alike)
    return found


def labelled(card: Card, spec: Parameter) -> Parameter:
    """Return a parameter in its groups, and fixed if the card freezes it."""
    groups = tuple(group for group, names in card.groups.items() if spec.name in names)
    return replace(spec, groups=groups, fixed=spec.fixed or spec.name in card.frozen)


def gaussian_bin(name: str) -> Parameter:
    """Return the shift of a bin, in units of its statistical error."""
    return Parameter(name, 0.0, -SIGMAS, SIGMAS, constraint=UNIT_NORMAL)


def poisson_bin(name: str, count: float) -> Parameter:
    """Return the mean of the effective `count` in a bin, within Garwood's interval."""
    tail = special.ndtr(-SIGMAS)
    low, high = special.gammaincinv(count, tail), special.gammainccinv(count + 1, tail)
    return Parameter(name, count, float(low), float(high), constraint=Constraint("poisson", count))


def _variable(name: str, variable: Variable) -> Parameter:
    low, high = variable.bounds or (-math.inf, math.inf)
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
