"""A column of a datacard as a normalisation and a template that morphs."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.datacards import card
from hepgof.builders.datacards.card import Entry, Nuisance, Variation
from hepgof.models.factors.morphing import Linear, Morph, Normalisation, Process
from hepgof.models.factors.morphing_kernel import FLOOR
from hepgof.models.factors.scale import Scale
from hepgof.parameters import Parameter

Effect = tuple[Nuisance, Entry | Variation]

NEGLIGIBLE = 1e-3
"""Combine ignores what a shape does to the yield if both relative changes are below this."""


def read_process(
    channel: card.Channel,
    column: card.Process,
    effects: Sequence[Effect],
    multipliers: Sequence[str | Scale],
    *,
    padded: bool,
) -> Process:
    """Apply the rows that act on a column. A `padded` channel is shorter than another."""
    shapes = [(row, entry) for row, entry in effects if isinstance(entry, Variation)]
    numbers = [(row, entry) for row, entry in effects if not isinstance(entry, Variation)]
    nominal = np.ones(1) if column.nominal is None else column.nominal.values
    # With autoMCStats the histogram gives the yield, and without it only the shape.
    stats = None if channel.counting else channel.mc_stats
    constant = 1.0 if stats else column.rate
    unscaled = stats is not None and stats.mode == 2

    logs: list[Floats] = []
    factors: dict[str, Floats] = {}
    for _, variation in shapes:
        ratios = _sides(variation).sum(axis=1) / nominal.sum()
        ignored = unscaled or (abs(ratios - 1) < NEGLIGIBLE).all()
        logs.append(np.zeros(2) if ignored else variation.scale * np.log(ratios))
    linear = [Linear(each) for each in multipliers if isinstance(each, str)]
    for row, entry in numbers:
        if isinstance(entry, tuple):
            factors[row.name] = factors.get(row.name, 0) + np.log(entry)
        elif row.count is not None:
            if stats and not row.count:
                raise row.place.error("with autoMCStats, gmN needs a count above 0")
            constant = 1 / row.count if stats else entry
            linear.append(Linear(row.name))
        elif row.kind == "gmM":
            linear.append(Linear(row.name))
        elif row.kind == "trG":
            linear.append(Linear(row.name, 1.0, entry))
        else:
            factors[row.name] = factors.get(row.name, 0) + math.log(entry) * np.array([-1.0, 1.0])
    formulas = tuple(each for each in multipliers if isinstance(each, Scale))
    names = *(row.name for row, _ in shapes), *factors
    table = np.reshape([*logs, *factors.values()], (-1, 2))
    normalisation = Normalisation(constant, names, table, tuple(linear), formulas)

    if stats:
        return Process(normalisation, _morph(nominal, shapes, unscaled=unscaled))
    morph = _morph(nominal / nominal.sum(), shapes, unscaled=False)._replace(total=1.0)
    if padded and not morph.logarithmic:
        morph = morph._replace(nominal=np.maximum(morph.nominal, FLOOR))
    return Process(normalisation, morph)


def at_start(processes: Sequence[Process], specs: Mapping[str, Parameter]) -> tuple[Floats, Floats]:
    """Return each process's normalisation, as a column, and its template."""
    scales, contents = [], []
    for process in processes:
        norm = process.normalisation
        scale = norm.constant
        for name, offset, slope in norm.linear:
            scale *= offset + slope * specs[name].start
        for formula in norm.formulas:
            starts = np.array([[specs[name].start for name in formula.parameters]])
            scale *= formula.program(starts)[0].item()
        scales.append([scale])
        contents.append(np.maximum(process.morph.nominal, FLOOR))
    return np.array(scales), np.array(contents)


def _sides(variation: Variation) -> Floats:
    return np.array([variation.down.values, variation.up.values])


def _morph(
    nominal: Floats, shapes: Sequence[tuple[Nuisance, Variation]], *, unscaled: bool
) -> Morph:
    """Return the vertical interpolation. Unless `unscaled`, variations get the nominal's sum."""
    kinds = [row.kind.startswith("shapeN") for row, _ in shapes]
    logarithmic = any(kinds)
    if logarithmic and not all(kinds):
        row = shapes[kinds.index(not kinds[0])][0]
        raise row.place.error("one column cannot mix shape and shapeN")
    scales = np.array([variation.scale for _, variation in shapes])
    sides = np.reshape([_sides(variation) for _, variation in shapes], (-1, 2, nominal.size))
    if not unscaled:
        sides = sides * (nominal.sum() / sides.sum(axis=2, keepdims=True))
    widths = scales.min(initial=1.0) / scales
    if not logarithmic:
        return Morph(nominal, scales[:, None, None] * (sides - nominal), widths)
    ratios = np.divide(sides, nominal, np.ones(sides.shape), where=(sides > 0) & (nominal > 0))
    shifts = scales[:, None, None] * np.log(ratios)
    return Morph(np.maximum(nominal, 0), shifts, widths, True, float(nominal.sum()))
