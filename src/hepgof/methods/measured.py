"""The parameter that a method measures or tests."""

from collections.abc import Mapping

from hepgof.errors import InputError
from hepgof.models.problem import Problem


def measured(
    problem: Problem, parameter: str | None, fixed: Mapping[str, float | str | None] | None
) -> str:
    """Return the name of the parameter to measure: by default that of interest."""
    name = parameter or problem.poi
    if name is None:
        cause = "".join(f" ({note})" for note in problem.notes)
        raise InputError(
            f"the model has no parameter of interest{cause}: add a signal, or name a parameter"
        )
    problem.column(name)
    if (fixed or {}).get(name) is not None:
        raise InputError(f"{name!r} cannot be both measured and fixed")
    return name


def released(
    problem: Problem, parameter: str | None, fixed: Mapping[str, float | str | None] | None
) -> tuple[Problem, int]:
    """Return the model with a parameter (by default that of interest) floating, and its column."""
    name = measured(problem, parameter, fixed)
    column = problem.column(name)
    if problem.specs[column].hidden:
        raise InputError(
            f"{name!r} is held fixed because the signal region is blind: there is nothing to "
            "measure, but hepgof.asimov gives a model that shows what to expect"
        )
    problem = problem.fix({name: None}) if problem.fixed[column] else problem.aligned([name])
    if not problem.support.free[column]:
        raise InputError(f"{name!r} acts on no bin that is used")
    if not all(
        name in own or not any(name in o for o in c.own) for c in problem.choices for own in c.own
    ):
        raise InputError(
            f"{name!r} belongs to only some members of an envelope: fix the member with "
            "Model.choose"
        )
    return problem, column
