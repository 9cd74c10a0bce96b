"""The factor of a pass region: a shape, an envelope, or a simulated ratio times either."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hepgof.builders.backgrounds import with_background
from hepgof.builders.laying import Addition
from hepgof.builders.regions import ESTIMATED
from hepgof.errors import InputError
from hepgof.models.channel import Channel
from hepgof.models.factors.base import Factor
from hepgof.shapes.mesh import Ratios


def with_factor(
    channel: Channel, factor: Any, grid: Ratios, carried: Sequence[Factor]
) -> tuple[Channel, Addition]:
    """Return the channel with `factor` times the `carried` factors as its fitted background."""
    if factor is None:
        raise InputError(
            f"the factor of region {channel.name!r} is None, as from a selection in which no "
            "order passes"
        )
    laid, added = with_background(channel, {ESTIMATED: factor}, grid)
    terms = [replace(term, factors=(*term.factors, *carried)) for term in added.terms]
    return replace(laid, terms=(*channel.terms, *terms)), added._replace(terms=terms)
