"""Samples, laid on one channel as products of factors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hepgof.arrays import Floats
from hepgof.axes import Histogram
from hepgof.builders.categories import by_channel
from hepgof.builders.pyhf.modifiers import read_parameters, read_samples
from hepgof.builders.samples import Sample
from hepgof.builders.templates import Nuisances, require_template, statistical_nuisances
from hepgof.errors import InputError
from hepgof.expressions import Expression, Floating, Operation, Quantity, nominal
from hepgof.models.channel import Channel
from hepgof.models.choice import Choice
from hepgof.models.factors.base import Factor
from hepgof.models.factors.checks import check_factor
from hepgof.models.factors.histfactory import PER_BIN, Template, multiplier
from hepgof.models.factors.scale import Scale
from hepgof.models.factors.shaped import Shaped
from hepgof.models.terms import Term
from hepgof.parameters import Parameter, merge_parameters
from hepgof.shapes.base import Curve, Fixed


class Addition(NamedTuple):
    """Terms for a channel, with the parameters, the choices and the notes that they bring."""

    terms: list[Term]
    specs: list[Parameter]
    choices: list[Choice]
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, additions: Iterable["Addition"]) -> "Addition":
        """Join several."""
        listed = list(additions)
        return cls(
            [term for each in listed for term in each.terms],
            merge_parameters(spec for each in listed for spec in each.specs),
            [choice for each in listed for choice in each.choices],
            tuple(dict.fromkeys(note for each in listed for note in each.notes)),
        )


class Piece(NamedTuple):
    """A sample that is ready for a channel.

    Attributes
    ----------
    what
        How an error refers to it.
    prefix
        What the names of its own parameters start with.
    curve
        Its shape, laid on the channel's bins; None if its source is a `Histogram`.
    strength
        A further parameter that multiplies it: a signal strength, or a free yield.
    nuisances
        The statistical uncertainty of a template inside its shape.
    """

    name: str
    what: str
    prefix: str
    sample: Sample
    curve: Curve | None = None
    strength: Parameter | None = None
    nuisances: Nuisances | None = None

    @classmethod
    def of_histogram(
        cls, channel: Channel, name: str, what: str, prefix: str, sample: Sample
    ) -> "Piece":
        """Read a sample whose source is a histogram with the channel's axes."""
        if None not in (parts := by_channel(sample, what, prefix)):
            raise InputError(
                f"{what} has the categories {', '.join(map(repr, parts))} and the data have "
                "none: pick one category, as in h[{'region': 'SR'}], or add them up with "
                "h[{'region': sum}]"
            )
        require_template(parts[None].source, channel.axes, what)
        return cls(name, what, prefix, parts[None])

    @property
    def counts(self) -> Floats:
        """Its source's counts before any fit, without the scale."""
        if self.curve is None:
            return np.asarray(self.sample.source.values.ravel())
        return np.array(self.curve(np.array([[p.start for p in self.curve.parameters]])).total[0])

    @property
    def start(self) -> Floats:
        """What it expects before any fit, at a strength of 1."""
        return self.counts * nominal(self.sample.scale, "the scale")


def lay(
    channel: Channel, pieces: Sequence[Piece], staterror: str, *, signal: bool = False
) -> Addition:
    """Return the terms of some samples. Those that store variances share `staterror`."""
    stated = read_samples({channel.name: [_pyhf_sample(channel, each) for each in pieces]})
    templates = {each.name: each for each in stated[channel.name]}
    specs = [each.strength for each in pieces if each.strength] + read_parameters(stated)
    migrations: dict[str, list[Template]] = {}
    if weighted := [each for each in pieces if not each.curve and each.sample.source.weighted]:
        # Their shares of the uncertainty are those at the start.
        scales = [abs(nominal(each.sample.scale, "the scale")) or 1.0 for each in weighted]
        sources = [_scaled(x.sample.source, k) for x, k in zip(weighted, scales, strict=True)]
        nuisances = statistical_nuisances(staterror, sources, fill=not signal)
        specs += nuisances.specs
        floating = np.array([not spec.fixed for spec in nuisances.specs])
        totals = np.where(floating, abs(np.sum(nuisances.nominals, axis=0)), np.inf)
        for each, scale, counts in zip(weighted, scales, nuisances.nominals, strict=True):
            filled = counts / scale - templates[each.name].nominal
            template = templates[each.name].mapped(lambda x, filled=filled: x + filled)  # type: ignore[misc]
            template, migrations[each.name] = _split_migrations(template, totals / scale)
            templates[each.name] = template.modified(nuisances.modifier)
    terms = []
    for piece in pieces:
        if piece.nuisances:
            templates[piece.name] = templates[piece.name].modified(piece.nuisances.modifier)
            specs += piece.nuisances.specs
        found, defined = _terms(piece, templates[piece.name], channel)
        found += [x for t in migrations.get(piece.name, ()) for x in _terms(piece, t, channel)[0]]
        terms += [Term(piece.name, factors, "signal" if signal else None) for factors in found]
        specs += defined
        if piece.strength and any(each.name == piece.strength.name for each in defined):
            raise InputError(
                f"{piece.what} is multiplied by {piece.strength.name!r} already, and would be "
                "twice: drop its own parameter of that name, or rename it"
            )
    return Addition(terms, merge_parameters(specs), [])


def _split_migrations(template: Template, totals: Floats) -> tuple[Template, list[Template]]:
    """Move a template's shifts into one of their own, in the bins where they exceed the `totals`.

    A bin's statistical factor is constrained by its nominal entries. If it also multiplied events
    that migrate into a bin with few or none, it could make any number of them at no cost.
    """
    sides = [side for each in template.modifiers if each.kind == "histosys" for side in each.data]
    apart = (abs(np.reshape(sides, (-1, totals.size)) - template.nominal) > totals).any(axis=0)
    if not apart.any():
        return template, []
    shifts = template.mapped(lambda x: np.where(apart, x - template.nominal, 0))
    return template.mapped(lambda x: np.where(apart, template.nominal, x)), [shifts]


def _scaled(histogram: Histogram, scale: float) -> Histogram:
    variances = None if histogram.variances is None else scale**2 * histogram.variances
    return replace(histogram, values=scale * histogram.values, variances=variances)


def _pyhf_sample(channel: Channel, piece: Piece) -> dict[str, Any]:
    """Write a sample's modifiers and variations as pyhf would, to be read by its rules."""
    modifiers = [each for each in piece.sample.modifiers if isinstance(each, Mapping)]
    if piece.sample.covariance is not None:
        raise InputError(f"{piece.what} is a shape, and only a histogram has a covariance")
    for name, (down, up) in (piece.sample.variations or {}).items():
        what = f"the variation {name!r} of {piece.what}"
        if isinstance(down, Real) and isinstance(up, Real):
            modifiers.append({"name": name, "type": "normsys", "data": {"lo": down, "hi": up}})
        elif isinstance(down, Histogram) and isinstance(up, Histogram):
            for side in (down, up):
                require_template(side, channel.axes, what)
            data = {"lo_data": down.values.ravel(), "hi_data": up.values.ravel()}
            modifiers.append({"name": name, "type": "histosys", "data": data})
        else:
            kinds = "two factors: vary a peak with Shifted" if piece.curve else "of one kind"
            raise InputError(f"the two sides of {what} must be {kinds}")
    return {"name": piece.name, "data": piece.counts, "modifiers": modifiers}


def _terms(
    piece: Piece, template: Template, channel: Channel
) -> tuple[list[tuple[Factor, ...]], list[Parameter]]:
    """Return the factors of each term of a sample, and the parameters that they define."""
    own = (each for each in piece.sample.modifiers if isinstance(each, Factor))
    further = [each.on(channel.axes, piece.prefix) for each in own]
    for factor in further:
        check_factor(factor, channel.cells, factor.centres)
    scale, plain = Scale(piece.sample.scale, piece.prefix), _plain_product(piece.sample.scale)
    constant = 1.0 if plain is None else plain
    if plain is None:
        further.append(scale)
    else:
        # The HistFactory kernel multiplies by parameters as they are, and needs no help.
        template = template.modified(*map(multiplier, scale.parameters))
    if piece.strength:
        template = template.modified(multiplier(piece.strength.name))
    defined = [spec for factor in (scale, *further) for spec in factor.definitions]

    kinds, curve = {modifier.kind for modifier in template.modifiers}, piece.curve
    if not (curve and curve.parameters) and kinds & {"histosys", *PER_BIN}:
        curve = None
    elif curve is None and channel.grid is not None:
        curve = Fixed(template.nominal)
    if curve is None:
        return [(template.mapped(lambda x: constant * x), *further)], defined

    # What is the same in every bin is evaluated once, and then multiplies the curve.
    shaped, size = Shaped(curve, piece.prefix), template.nominal.size if kinds & {*PER_BIN} else 1
    modifiers = tuple(each for each in template.modifiers if each.kind != "histosys")
    rest = [Template(piece.name, np.full(size, constant), modifiers)]
    found = [(shaped, *(rest if modifiers or constant != 1 else ()), *further)]
    if "histosys" in kinds:
        if curve.yields:
            raise InputError(f"{piece.what} has a free yield, and so no counts to vary from")
        # A histosys adds to a moving peak what it would add to the nominal one.
        found.append((template.mapped(lambda x: constant * (x - template.nominal)), *further))
    return found, [*defined, *shaped.definitions]


def _plain_product(scale: Quantity) -> float | None:
    """Return the constant in a product of numbers and distinct parameters; None for the rest."""
    pending, numbers, parameters = [scale], [], []
    while pending:
        node = pending.pop()
        if isinstance(node, Operation) and node.function is np.multiply:
            pending += node.operands
        elif isinstance(node, Floating):
            parameters.append(node.name or id(node))
        elif isinstance(node, Expression):
            return None
        else:
            numbers.append(float(node))
    return math.prod(numbers) if len({*parameters}) == len(parameters) else None
