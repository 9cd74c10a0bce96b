"""Shapes, templates and envelopes as the background of a channel."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hepgof.axes import read_spectrum
from hepgof.builders.templates import statistical_nuisances, template_spec
from hepgof.errors import InputError
from hepgof.models.channel import Channel
from hepgof.models.choice import Choice, choice_key
from hepgof.models.envelope import Envelope
from hepgof.models.samples import Member, Modifier, Sample
from hepgof.parameters import Parameter
from hepgof.shapes.base import Curve, Grid, Shape
from hepgof.shapes.peaks import Peak

NAME = "fitted background"


class Addition(NamedTuple):
    """Samples for a channel, with the parameters and the choices that they bring."""

    samples: list[Sample]
    specs: list[Parameter]
    choices: list[Choice]


def grid_of(channel: Channel, *, centres: bool = False) -> Grid:
    """Return a channel's bins, with the counts that its templates leave to be described."""
    templates = sum(s.nominal for s in channel.samples if isinstance(s, Sample) and not s.curve)
    counts = np.clip(channel.observed - templates, 0.1 * channel.observed, channel.observed)
    if channel.blind.all():
        raise InputError(f"channel {channel.name!r} is all blind: no data determine its background")
    return Grid(channel.axes[0].edges, counts, ~channel.blind, centres)


def background_for(channel: Channel, background: Any, grid: Grid) -> Addition:
    """Lay a shape, a template or an envelope of them on a channel."""
    if not isinstance(background, Envelope):
        sample, specs = _member(channel, background, grid, channel.name)
        return Addition([sample], specs, [])
    samples, groups = [], []
    for position, (name, member) in enumerate(background.members.items()):
        sample, specs = _member(channel, member, grid, f"{channel.name}.{name}")
        samples.append(replace(sample, member=Member(choice_key(channel.name), position)))
        groups.append(specs)
    choice = Choice(
        channel.name,
        tuple(background.members),
        tuple(frozenset(spec.name for spec in specs) for specs in groups),
        (channel.name,),
        background.penalty,
    )
    return Addition(samples, [spec for specs in groups for spec in specs], [choice])


def curve_parameters(curve: Curve, prefix: str) -> list[Parameter]:
    """Return a curve's parameters under their names in the model."""
    return [
        p if p.name in curve.shared else replace(p, name=f"{prefix}.{p.name}")
        for p in curve.parameters
    ]


def _member(
    channel: Channel, source: Any, grid: Grid, prefix: str
) -> tuple[Sample, list[Parameter]]:
    what = f"the background {prefix!r}"
    if source is None:
        raise InputError(f"{what} is None, as from a selection in which no order passes")
    if isinstance(source, type) and issubclass(source, Shape):
        raise InputError(f"{what} is a family: give it an order, as in {source.__name__}(2)")
    if isinstance(source, Shape):
        curve = grid.lay(source)
        specs = curve_parameters(curve, prefix)
        sample = Sample(NAME, np.ones(1), (), curve, tuple(spec.name for spec in specs))
        if not isinstance(source, Peak):
            return sample, specs
        start = grid.events / source.events
    else:
        template = read_spectrum(source, what)
        sample, specs = Sample(NAME, template_spec(NAME, template, channel.axes, what)["data"]), []
        if not (visible := sample.nominal[grid.visible].sum()) > 0:
            raise InputError(f"{what} is empty")
        start = grid.events / visible
        if template.weighted:
            nuisances = statistical_nuisances(f"{prefix}.staterror", [template])
            sample, specs = nuisances.on(sample), nuisances.specs
    norm = Parameter(f"{prefix}.norm", float(start), 0.0)
    modifiers = (*sample.modifiers, Modifier("normfactor", norm.name, (norm.name,)))
    return replace(sample, modifiers=modifiers), [norm, *specs]
