"""Models from Combine's datacards."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from hepgof.axes import Histogram
from hepgof.builders.blinding import hold_hidden_signal
from hepgof.builders.datacards.card import Card, Column
from hepgof.builders.datacards.floors import with_rounding
from hepgof.builders.datacards.mc_stats import with_mc_stats
from hepgof.builders.datacards.parameters import Bounds, bounded, labelled, read_parameters
from hepgof.builders.datacards.processes import Effect, read_process
from hepgof.builders.datacards.reading import Cards, read_card
from hepgof.errors import InputError, unknown
from hepgof.expressions import Floating, Quantity
from hepgof.models.channel import Blind, blind_channels, observe
from hepgof.models.description import refuse_size
from hepgof.models.factors.morphing import Morphed
from hepgof.models.factors.scale import Scale
from hepgof.models.model import Model
from hepgof.models.problem import Problem
from hepgof.models.terms import Term
from hepgof.parameters import Parameter

STRENGTH = "r"


def from_datacard(
    path: Cards,
    *,
    mass: float | None = None,
    blind: Blind = None,
    pois: Mapping[str, str] | None = None,
    bounds: Bounds | None = None,
) -> Model:
    """Build a model from a datacard of CMS Combine, without ROOT.

    The likelihood is that of ``text2workspace.py`` (arXiv:2404.06614), with its parameter
    names, starting values and ranges. ``r`` scales the signals, by default between 0 and 20.
    ``fixed={"theory": "nominal"}`` freezes a group, and the parameters of ``autoMCStats`` are
    a group of that name. Where Combine clips a bin at zero the corner is rounded, by less
    than 1e-4 of the bin's nominal total.

    Parameters
    ----------
    path
        The card. A list of cards, or a mapping from labels to cards, is combined as
        ``combineCards.py`` would.
    mass
        What ``$MASS`` stands for in the names of files and histograms.
    blind
        A channel's name, a list of names, or a mapping from names to True, a range
        ``(low, high)`` or a list of bin numbers.
    pois
        For each further signal strength, a regular expression for the whole of
        ``process`` or ``channel/process``. Signals that none matches keep ``r``.
    bounds
        Other ranges, as in ``{"r": (-5, 200)}``. Limits and significances take the strength
        from 0 upwards whatever its range, and say so where that changes its fit.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> text = '''
    ... bin          sr
    ... observation  15
    ... bin          sr    sr
    ... process      ggH   top
    ... process      0     1
    ... rate         2.5   10
    ... lumi  lnN    1.02  1.02
    ... '''
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     card = pathlib.Path(folder, "card.txt")
    ...     _ = card.write_text(text)
    ...     model = hepgof.from_datacard(card)
    >>> round(hepgof.fit(model).values["r"], 2)
    2.0
    """
    return Model(build(read_card(path, mass=mass), blind, pois, bounds))


def build(
    card: Card,
    blind: Blind = None,
    pois: Mapping[str, str] | None = None,
    bounds: Bounds | None = None,
) -> Problem:
    """Return the likelihood of a card that has been read."""
    sizes = [channel.data.values.size for channel in card.channels]
    refuse_size(sum(sizes))
    strengths = _strengths(card, {} if pois is None else pois)
    used = {*strengths.values(), *(n for f in card.formulas.values() for n in f.arguments)}
    names = [name for name in dict.fromkeys([*(pois or ()), STRENGTH]) if name in used]
    specs = bounded(read_parameters(card, names), {} if bounds is None else bounds)
    formulas = _formulas(card, specs)
    for scale in (each for each in formulas.values() if isinstance(each, Scale)):
        specs |= {p.name: replace(specs[p.name], bent=True) for p in scale.definitions if p.bent}
    effects: defaultdict[Column, list[Effect]] = defaultdict(list)
    for row in card.nuisances:
        for column, entry in row.effects.items():
            effects[column].append((row, entry))

    hidden = blind_channels(blind, [channel.name for channel in card.channels])
    parts, per_bin = [], []
    for channel, size in zip(card.channels, sizes, strict=True):
        columns = [(channel.name, process.name) for process in channel.processes]
        processes = []
        for column, process in zip(columns, channel.processes, strict=True):
            multipliers = [formulas.get(name, name) for name in card.multipliers.get(column, ())]
            multipliers += [strengths[column]] if column in strengths else []
            processes.append(
                read_process(
                    channel, process, effects[column], multipliers, padded=size < max(sizes)
                )
            )
        stack, added = with_mc_stats(channel, processes, specs)
        stack = with_rounding(stack, specs)
        per_bin += added
        terms = (
            Term(column[1], (Morphed(stack, i),), "signal" if column in strengths else None)
            for i, column in enumerate(columns)
        )
        # Combine takes any observation as a count, whatever its errors.
        counts = Histogram(channel.data.values, channel.data.axes, channel.data.values)
        parts.append(observe(channel.name, counts, hidden[channel.name]).adding(terms))
    whole = labelled(card, [*specs.values(), *per_bin])
    unscaled = not names and any(process.signal for process in card.empty.values())
    notes = ["every signal of the card has a rate of 0"] * unscaled
    return hold_hidden_signal(Problem(parts, whole, pois=names, notes=notes))


def _strengths(card: Card, pois: Mapping[str, str]) -> dict[Column, str]:
    """Return the signal strength of each column that has one."""
    if not isinstance(pois, Mapping) or not all(
        isinstance(text, str) and text for pair in pois.items() for text in pair
    ):
        raise InputError(f"pois must map names to processes, as in {{'r_ggH': 'ggH.*'}}: {pois!r}")
    columns = {(c.name, p.name): p for c in card.channels for p in c.processes}
    found: dict[Column, str] = {}
    for name, pattern in pois.items():
        try:
            matches = re.compile(pattern).fullmatch
        except re.error as error:
            raise InputError(f"pois: {pattern!r} is not a regular expression: {error}") from None
        named = [c for c in (*columns, *card.empty) if matches(c[1]) or matches("/".join(c))]
        if not (own := [column for column in named if column in columns]):
            if named:
                raise InputError(f"pois: every process that {pattern!r} matches has a rate of 0")
            if "," in pattern:
                raise InputError(
                    f"pois: {pattern!r} matches no process; a range goes in bounds= or --bounds"
                )
            raise unknown("process", pattern, dict.fromkeys(process for _, process in columns))
        for column in own:
            if found.setdefault(column, name) != name:
                raise InputError(f"pois gives {column[1]!r} both {found[column]!r} and {name!r}")
    return {column: STRENGTH for column, process in columns.items() if process.signal} | found


def _formulas(card: Card, specs: Mapping[str, Parameter]) -> dict[str, str | Scale]:
    """Compile the formulas, each in terms of parameters alone."""
    known: dict[str, Quantity] = {n: Floating(spec.start, name=n) for n, spec in specs.items()}
    compiled: dict[str, str | Scale] = {}
    for name, formula in card.formulas.items():
        with formula.place.blamed():
            if name in known:
                raise InputError(f"{name!r} is a signal strength, and cannot be a formula")
            for argument in formula.arguments:
                if argument not in known:
                    raise unknown("parameter", argument, known)
            known[name] = formula.evaluate(known)
            compiled[name] = Scale(known[name], name)
    return compiled
