"""Shapes, templates and envelopes as the background of a channel."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.laying import Addition, Piece, lay
from hepgof.builders.samples import Bare, Sample, as_sample, is_scaled, named_samples
from hepgof.builders.templates import Nuisances, require_template, statistical_nuisances
from hepgof.errors import InputError
from hepgof.expressions import Expression
from hepgof.models.channel import Channel
from hepgof.models.choice import Choice, choice_key
from hepgof.models.envelope import Envelope
from hepgof.models.factors.histfactory import Template
from hepgof.models.terms import Member
from hepgof.parameters import Parameter
from hepgof.shapes.base import Grid, Shape
from hepgof.shapes.custom import Custom
from hepgof.shapes.mesh import Mesh
from hepgof.shapes.peaks import Peak
from hepgof.shapes.product import Product
from hepgof.shapes.reweighted import Reweighted

NAME = "background"
LEAST_LEFT = 0.1
"""A shape starts from at least this share of the data, whatever the other samples predict."""


def grid_of(channel: Channel, *, centres: bool = False) -> Grid:
    """Return a channel's bins, with the counts that its templates leave to be described."""
    factors = (term.factors for term in channel.terms if len(term.factors) == 1)
    known = sum(factor.nominal for (factor,) in factors if isinstance(factor, Template))
    bins = channel.axes[0].edges, channel.observed, ~channel.blind, centres
    return _less(Grid(*bins) if len(channel.axes) == 1 else Mesh(*bins, axes=channel.axes), known)


def _less(grid: Grid, known: Floats | float) -> Grid:
    if not np.any(known) or np.shape(known) != grid.counts.shape:
        return grid
    return replace(grid, counts=np.clip(grid.counts - known, LEAST_LEFT * grid.counts, grid.counts))


def with_background(
    channel: Channel, background: Any, grid: Grid, *, as_given: bool = False, beside: bool = False
) -> tuple[Channel, Addition]:
    """Return the channel with a background: one sample, or a list or a dictionary of them.

    A bare histogram that stands alone gets a free yield, unless it is to be taken
    `as_given`. Among the samples, the one that counts as fitted is the
    envelope, or else the first whose yield is free; or none, if they stand `beside` that one.
    """
    samples = named_samples(background, NAME)
    envelopes = [name for name, each in samples.items() if isinstance(each.source, Envelope)]
    shapes = [name for name, each in samples.items() if _is_shape(each.source)]
    if len(envelopes) > 1:
        raise InputError(f"channel {channel.name!r} has two envelopes: {', '.join(envelopes)}")
    peaks = [name for name in shapes if _is_peak(samples[name].source) or _is_sized(samples[name])]
    customs = {
        n: x for n in shapes if n not in peaks and isinstance(x := samples[n].source, Custom)
    }
    bumps = [name for name, each in customs.items() if len(samples) > 1 and each.peaks_on(grid)]
    if len(peaks) + len(bumps) < len(samples):
        # A rough fit of a bump to the whole spectrum would take it far from its start.
        samples |= {n: replace(samples[n], source=customs[n].unmoved()) for n in bumps}
        peaks += bumps
    smooth = envelopes + [name for name in shapes if name not in peaks]
    if beside and envelopes:
        raise InputError(f"the known background {envelopes[0]!r} cannot be an envelope")
    alone = len(samples) == 1 and not as_given
    fitted = None if beside else next(iter(smooth + peaks + [*samples] * alone), None)
    channel = replace(channel, grid=grid) if fitted else channel
    prefixes = {name: channel.name + f".{name}" * (beside or len(samples) > 1) for name in samples}

    # Each starts from what the ones before it leave: known histograms, smooth shapes, peaks.
    known = [
        Piece.of_histogram(channel, name, f"the background {name!r}", prefixes[name], sample)
        for name, sample in samples.items()
        if name not in (fitted, *shapes)
    ]
    additions = [lay(channel, known, f"{channel.name}.staterror")] if known else []
    grid = _less(grid, sum(piece.start for piece in known))
    taken: Floats | float = 0.0
    for name in dict.fromkeys([*filter(None, [fitted]), *smooth, *peaks]):
        share = (
            replace(grid, counts=grid.counts / len(smooth))
            if name in smooth
            else _less(grid, taken)
        )
        added, counts = _flexible(channel, name, prefixes[name], samples[name], share, [])
        role: Any = "fitted" if name == fitted else None
        additions.append(added._replace(terms=[replace(t, role=role) for t in added.terms]))
        taken = taken + counts
    added = Addition.of(additions)
    elsewhere = channel.parameters.union(*(t.parameters for t in added.terms if not t.member))
    choices = [choice.without(elsewhere) for choice in added.choices]
    return channel.adding(added.terms), added._replace(
        choices=choices, notes=_note(samples, alone=alone and not beside)
    )


def _is_sized(sample: Sample) -> bool:
    """Say whether a `Sample` states its size, which then takes the place of a free yield."""
    source = sample.source
    if isinstance(sample, Bare) or not isinstance(source, Shape):
        return not (isinstance(sample, Bare) or isinstance(source, Envelope) or _is_shape(source))
    if isinstance(source, Custom):
        return source.events is not None
    if not _is_peak(source):
        return False
    sides: Any = source.shapes if isinstance(source, Product) else [source]
    return is_scaled(sample) or any(each.events != 1 for each in sides)


def _note(samples: Mapping[str, Sample], *, alone: bool) -> tuple[str, ...]:
    """Say which yields are free, unless that is plain: one bare sample, or histograms only."""
    free: list[str] = []
    kept: list[str] = []
    for name, each in samples.items():
        shaped = isinstance(each.source, Shape | Envelope)
        if isinstance(each.source, Envelope) and not isinstance(each, Bare):
            members = (_within(each, as_sample(x)) for x in each.source.members.values())
            stated = all(map(_is_sized, members))
        else:
            events = getattr(each.source, "events", None)
            stated = _is_sized(each) or isinstance(events, Expression) or not (shaped or alone)
        (kept if stated else free).append(name)
    first, *others = samples.values()
    if not (alone or any(isinstance(x.source, Shape | Envelope) for x in samples.values())) or (
        not others and isinstance(first, Bare)
    ):
        return ()
    kinds = ("free yield", free), ("yield as stated", kept)
    return ("; ".join(f"{kind}: {', '.join(names)}" for kind, names in kinds if names),)


def _is_shape(source: Any) -> bool:
    return source is None or isinstance(source, Shape | type)


def _is_peak(source: Any) -> bool:
    sides = source.shapes if isinstance(source, Product) else [source]
    return all(isinstance(each, Peak) for each in sides)


def _flexible(
    channel: Channel, name: str, prefix: str, sample: Sample, grid: Grid, templates: list[bytes]
) -> tuple[Addition, Floats]:
    """Lay a sample that the fit adjusts, and return what it expects at its start too.

    `templates` gathers those that it reweights: members with the same one share its nuisances.
    """
    if not grid.visible.any():
        raise InputError(f"channel {channel.name!r} is all blind: no data determine its background")
    if not isinstance(envelope := sample.source, Envelope):
        sample, nuisances = _with_nuisances(sample, f"{channel.name}.{name}", templates)
        piece = _piece(channel, name, prefix, sample, grid)._replace(nuisances=nuisances)
        size = piece.strength.start if piece.strength else 1.0
        return lay(channel, [piece], f"{prefix}.staterror"), size * piece.start
    members, groups = [], []
    for position, (label, member) in enumerate(envelope.members.items()):
        own = _within(sample, as_sample(member))
        added, counts = _flexible(channel, name, f"{channel.name}.{label}", own, grid, templates)
        mark = Member(choice_key(channel.name), position)
        members.append(added._replace(terms=[replace(t, member=mark) for t in added.terms]))
        groups.append(frozenset(spec.name for spec in added.specs))
    choice = Choice(
        channel.name, tuple(envelope.members), tuple(groups), (channel.name,), envelope.penalty
    )
    # What all members have is there whichever is picked.
    common = frozenset.intersection(*groups) if len(groups) > 1 else frozenset()
    return Addition.of(members)._replace(choices=[choice.without(common)]), counts


def _with_nuisances(
    sample: Sample, prefix: str, templates: list[bytes]
) -> tuple[Sample, Nuisances | None]:
    """Part a reweighted template that has a statistical error into an exact one and that error."""
    if not isinstance(source := sample.source, Reweighted) or source.exact:
        return sample, None
    template = source.template
    require_template(template, template.axes, "the template")
    if (content := np.array([template.values, template.variances]).tobytes()) not in templates:
        templates.append(content)
    number = templates.index(content) or ""
    nuisances = statistical_nuisances(f"{prefix}_staterror{number}", [template])
    filled = replace(template, values=nuisances.nominals[0].reshape(template.values.shape))
    return replace(sample, source=Reweighted(filled, source.shape, exact=True)), nuisances


def _within(outer: Sample, member: Sample) -> Sample:
    """Return an envelope's member with what is said of the whole envelope."""
    if isinstance(member.source, Envelope | Mapping) or outer.covariance is not None:
        raise InputError("a member of an envelope is one sample, with its own covariance if any")
    if isinstance(outer, Bare):
        return member
    return Sample(
        member.source,
        covariance=member.covariance,
        scale=outer.scale * member.scale,
        modifiers=(*outer.modifiers, *member.modifiers),
        variations={**(outer.variations or {}), **(member.variations or {})},
    )


def _piece(channel: Channel, name: str, prefix: str, sample: Sample, grid: Grid) -> Piece:
    what, source = f"the background {prefix!r}", sample.source
    if source is None:
        raise InputError(f"{what} is None, as from a selection in which no order passes")
    if isinstance(source, type):
        raise InputError(f"{what} is a family: give it an order, as in {source.__name__}(2)")
    if isinstance(source, Shape):
        known = _is_sized(sample) and not grid.relative
        if is_scaled(sample) and not known:
            raise InputError(
                f"{what} has a free yield, which would undo its scale or normfactor: drop that, "
                "or fix the yield with fixed="
            )
        return Piece(
            name, what, prefix, sample, grid.place_signal(source) if known else grid.lay(source)
        )
    piece = Piece.of_histogram(channel, name, what, prefix, sample)
    if not (visible := (piece.counts * grid.factor)[grid.visible].sum()) > 0:
        raise InputError(f"{what} is empty")
    if _is_sized(piece.sample):
        return piece
    return piece._replace(strength=Parameter(f"{prefix}.norm", float(grid.events / visible), 0.0))
