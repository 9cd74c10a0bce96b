"""The parameter that a method measures or tests."""

from collections.abc import Mapping

from hepgof.errors import InputError
from hepgof.models.model import Model


def measured(model: Model, parameter: str | None, fixed: Mapping[str, float | None] | None) -> str:
    """Return the name of the parameter to measure: by default that of interest."""
    name = parameter or model.poi
    if name is None:
        raise InputError(
            "the model has no parameter of interest: add a signal, or name a parameter"
        )
    model.column(name)
    if (fixed or {}).get(name) is not None:
        raise InputError(f"{name!r} cannot be both measured and fixed")
    return name


def released(
    model: Model, parameter: str | None, fixed: Mapping[str, float | None] | None
) -> tuple[Model, int]:
    """Return the model with a parameter (by default that of interest) floating, and its column."""
    name = measured(model, parameter, fixed)
    column = model.column(name)
    if model.specs[column].hidden:
        raise InputError(
            f"{name!r} is held fixed because the signal region is blind: there is nothing to "
            "measure, but hepgof.asimov gives a model that shows what to expect"
        )
    model = model.fix({name: None}) if model.fixed[column] else model.aligned([name])
    if not model.support.free[column]:
        raise InputError(f"{name!r} acts on no bin that is used")
    if not all(
        name in own or not any(name in o for o in c.own) for c in model.choices for own in c.own
    ):
        raise InputError(
            f"{name!r} belongs to only some members of an envelope: fix the member with "
            "Model.choose"
        )
    return model, column
