"""A model with other backgrounds, or with its blind bins filled by a prediction."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.backgrounds import NAME, background_for
from hepgof.errors import InputError, unknown
from hepgof.models.model import Model
from hepgof.parameters import merge_parameters


def background_channels(model: Model) -> list[str]:
    """Name the channels whose background is a shape, a template or an envelope of them."""
    return [part.name for part in model.parts if part.grid]


def with_backgrounds(model: Model, backgrounds: Mapping[str, Any]) -> Model:
    """Return the model with the fitted background of some channels replaced."""
    known = background_channels(model)
    if not known or any(choice.name not in model.channels for choice in model.choices):
        raise InputError("the model has no fitted background that another could replace")
    if missing := backgrounds.keys() - set(known):
        raise unknown("channel with a fitted background", missing.pop(), known)
    parts, added = [], []
    for part in model.parts:
        if part.grid and part.name in backgrounds:
            added.append(background_for(part, backgrounds[part.name], part.grid))
            part = replace(part, samples=tuple(s for s in part.samples if s.name != NAME))
        parts.append(part)
    needed = {name for part in parts for sample in part.samples for name in sample.parameters}
    specs = [spec for spec in model.specs if spec.name in needed or spec.name == model.poi]
    new = iter(added)
    return Model(
        [p.adding(next(new).samples) if p.name in backgrounds else p for p in parts],
        merge_parameters([*specs, *(spec for each in added for spec in each.specs)]),
        poi=model.poi,
        choices=[c for c in model.choices if c.name not in backgrounds]
        + [choice for each in added for choice in each.choices],
        notes=model.notes,
    )


def channel_alone(model: Model, name: str, counts: Floats) -> Model:
    """Return one channel as a model of its own, with other counts in its visible bins."""
    part = model.parts[model.channels.index(name)]
    needed = {each for sample in part.samples for each in sample.parameters}
    return Model(
        [replace(part, observed=np.where(part.blind, 0, counts))],
        [spec for spec in model.specs if spec.name in needed],
        poi=model.poi if model.poi in needed else None,
        choices=[choice for choice in model.choices if choice.name == name],
    )
