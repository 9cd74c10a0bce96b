"""A model with other backgrounds, or with its blind bins filled by a prediction."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.backgrounds import with_background
from hepgof.builders.laying import Addition
from hepgof.builders.ratios import with_factor
from hepgof.errors import InputError, unknown
from hepgof.models.channel import Channel
from hepgof.models.problem import Problem
from hepgof.parameters import merge_parameters
from hepgof.shapes.mesh import Ratios


def background_channels(problem: Problem) -> list[str]:
    """Name the channels whose background is a shape, a template or an envelope of them."""
    return [part.name for part in problem.parts if part.grid]


def with_backgrounds(problem: Problem, backgrounds: Mapping[str, Any]) -> Problem:
    """Return the model with the fitted background of some channels replaced."""
    known = background_channels(problem)
    if not known or any(choice.name not in problem.channels for choice in problem.choices):
        raise InputError("the model has no fitted background that another could replace")
    if missing := backgrounds.keys() - set(known):
        raise unknown("channel with a fitted background", missing.pop(), known)
    parts, added = [], []
    for part in problem.parts:
        if part.grid and part.name in backgrounds:
            part, own = _replaced(part, backgrounds[part.name])
            added.append(own)
        parts.append(part)
    new = Addition.of(added)
    kept = (
        t for p in problem.parts for t in p.terms if t.role != "fitted" or p.name not in backgrounds
    )
    needed = {*problem.pois, *(name for term in kept for name in term.parameters)}
    needed.update(name for part in parts for each in part.carried for name in each.parameters)
    return Problem(
        parts,
        merge_parameters([*(spec for spec in problem.specs if spec.name in needed), *new.specs]),
        pois=problem.pois,
        choices=[c for c in problem.choices if c.name not in backgrounds] + new.choices,
        notes=problem.notes,
    )


def _replaced(channel: Channel, background: Any) -> tuple[Channel, Addition]:
    assert channel.grid
    name = next(term.name for term in channel.terms if term.role == "fitted")
    rest = replace(channel, terms=tuple(term for term in channel.terms if term.role != "fitted"))
    if isinstance(channel.grid, Ratios):
        return with_factor(rest, background, channel.grid, channel.carried)
    return with_background(rest, {name: background}, channel.grid)


def with_controls(problem: Problem, name: str) -> list[Channel]:
    """Return a channel, and after it the fail region whose yields its factor carries, if any."""
    part = problem.parts[problem.channels.index(name)]
    carried = {each for factor in part.carried for each in factor.parameters}
    return [part, *(p for p in problem.parts if not p.grid and carried & p.parameters)]


def channel_alone(problem: Problem, name: str, counts: Floats) -> Problem:
    """Return one channel and its fail region as a model, with new `counts` in the visible bins.

    The `counts` run over all bins of `problem`.
    """
    parts = with_controls(problem, name)
    needed = {each for part in parts for each in part.parameters}
    return Problem(
        [replace(p, observed=np.where(p.blind, 0, counts[problem.slices[p.name]])) for p in parts],
        [spec for spec in problem.specs if spec.name in needed],
        pois=[name for name in problem.pois if name in needed],
        choices=[choice for choice in problem.choices if choice.name == name],
    )
