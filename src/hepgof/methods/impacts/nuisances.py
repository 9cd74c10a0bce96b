"""Which parameters are ranked, and the groups that users make of them."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.builders.datacards.patterns import Pattern
from hepgof.errors import InputError, unknown
from hepgof.models.factors.shaped import Shaped
from hepgof.models.factors.transferred import Yields
from hepgof.models.problem import Problem

Groups = Mapping[str, str | Iterable[str]] | Sequence[str] | None


def find_nuisances(problem: Problem, point: Floats, column: int) -> Bools:
    """Say which entries of `point` are nuisances for the parameter in `column`.

    The free coefficients and yields of a background function are not. They mean something
    only together, and what they leave open is statistical.
    """
    coefficients: set[str] = set()
    of_signals: set[str] = set()
    for term in (term for part in problem.parts for term in part.terms):
        if term.role == "signal":
            of_signals.update(term.parameters)
        elif any(
            isinstance(factor, Shaped | Yields) or factor.basis is not None
            for factor in term.factors
        ):
            coefficients.update(term.parameters)
    coefficients -= {*of_signals, *problem.pois}
    coefficients.update(name for choice in problem.choices for own in choice.own for name in own)
    found = problem.support.free & problem.active(point)
    found &= problem.constrained | [name not in coefficients for name in problem.index]
    found[column] = False
    return np.asarray(found)


def find_groups(problem: Problem, nuisances: Bools, groups: Groups) -> dict[str, Bools]:
    """Return a mask of the `nuisances` in each of a user's groups, or of the model's own."""

    def mask(names: Iterable[str]) -> Bools:
        found = np.zeros(nuisances.size, dtype=bool)
        found[[problem.index[name] for name in names]] = True
        return found & nuisances

    if groups is None:
        own = {name: mask(members) for name, members in problem.groups.items()}
        return {name: held for name, held in own.items() if held.any()}
    if not isinstance(groups, Mapping):
        groups = {name: name for name in _texts(groups, "groups")}
    found = {}
    for name in _texts([*groups], "the names of groups"):
        patterns = _texts(groups[name], f"group {name!r}")
        found[name] = mask(each for text in patterns for each in _matching(problem, text))
        if not found[name].any():
            raise InputError(
                f"group {name!r} holds no floating nuisance: fixed parameters, the measured one "
                "and the coefficients of background functions do not count"
            )
    return found


def _texts(given: object, what: str) -> list[str]:
    texts = [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if odd := [each for each in texts if not isinstance(each, str)]:
        raise InputError(f"{what} must be text, as in {{'jets': ['JER', 'JES*']}}, not {odd[0]!r}")
    return [str(each) for each in texts]


def _matching(problem: Problem, text: str) -> Iterable[str]:
    """Return the parameters that a name, a wildcard or a regular expression stands for."""
    found = (
        problem.members(text)
        or [name for name in problem.parameters if fnmatchcase(name, text)]
        or Pattern(text).select(problem.parameters)
    )
    if not found:
        raise unknown("parameter", text, [*problem.parameters, *problem.groups])
    return found
