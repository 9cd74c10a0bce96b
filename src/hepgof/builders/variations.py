"""A model with other backgrounds, or with its blind bins filled by a prediction."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.backgrounds import with_background
from hepgof.builders.laying import Addition
from hepgof.errors import InputError, unknown
from hepgof.models.channel import Channel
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
            part, own = _replaced(part, backgrounds[part.name])
            added.append(own)
        parts.append(part)
    new = Addition.of(added)
    kept = (
        t for p in model.parts for t in p.terms if t.role != "fitted" or p.name not in backgrounds
    )
    needed = {*model.pois, *(name for term in kept for name in term.parameters)}
    return Model(
        parts,
        merge_parameters([*(spec for spec in model.specs if spec.name in needed), *new.specs]),
        pois=model.pois,
        choices=[c for c in model.choices if c.name not in backgrounds] + new.choices,
        notes=model.notes,
    )


def _replaced(channel: Channel, background: Any) -> tuple[Channel, Addition]:
    assert channel.grid
    name = next(term.name for term in channel.terms if term.role == "fitted")
    rest = replace(channel, terms=tuple(term for term in channel.terms if term.role != "fitted"))
    return with_background(rest, {name: background}, channel.grid)


def channel_alone(model: Model, name: str, counts: Floats) -> Model:
    """Return one channel as a model of its own, with other counts in its visible bins."""
    part = model.parts[model.channels.index(name)]
    needed = part.parameters
    return Model(
        [replace(part, observed=np.where(part.blind, 0, counts))],
        [spec for spec in model.specs if spec.name in needed],
        pois=[name for name in model.pois if name in needed],
        choices=[choice for choice in model.choices if choice.name == name],
    )
