"""Which bins of a channel are drawn as one."""

from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hepgof.arrays import Bools, Floats, as_floats
from hepgof.errors import InputError, unknown
from hepgof.methods.channel_fit import ChannelFit
from hepgof.plot.canvas import axis_label, text

Rebin: TypeAlias = int | Sequence[float] | Floats | None
Indices: TypeAlias = NDArray[np.intp]

UNBINNED_BINS = 40
SLACK = 1e-3
"""Edges agree within this share of the narrowest bin: the precision of a ROOT file's floats."""


def merged(edges: Floats, rebin: Rebin, cuts: Indices | None = None) -> Indices:
    """Return the positions of the `edges` that remain, starting from `cuts` or else from all.

    A factor that does not divide the bins leaves a narrower one at the end.
    """
    cuts = np.arange(edges.size) if cuts is None else cuts
    if rebin is None:
        return cuts
    if isinstance(rebin, Integral) and not isinstance(rebin, bool) and int(rebin) > 0:
        return np.append(cuts[: -1 : int(rebin)], cuts[-1])
    wanted = as_floats(rebin, "rebin")
    if wanted.ndim != 1 or wanted.size < 2 or not (np.diff(wanted) > 0).all():
        raise InputError(f"rebin must be a whole number above 0 or rising edges, not {rebin!r}")
    found = nearest(edges, wanted)
    off = abs(edges[found] - wanted) > SLACK * np.diff(edges).min()
    if off.any():
        raise InputError(
            f"rebin has an edge at {wanted[off][0]:g}, which the bins do not; "
            f"their nearest is {edges[found][off][0]:g}"
        )
    return np.unique(found)


def nearest(edges: Floats, wanted: Floats) -> Indices:
    """Return the position of the edge that is nearest to each of some values."""
    return np.searchsorted((edges[1:] + edges[:-1]) / 2, wanted)


def slots(cuts: Indices, size: int) -> Indices:
    """Return the merged bin of each of `size` bins, or -1 if it is in none."""
    found = np.searchsorted(cuts, np.arange(size), side="right") - 1
    return np.where(found < cuts.size - 1, found, -1)


def sorted_into(cuts: Indices, used: Bools, blind: Bools) -> tuple[Indices, Bools, Bools]:
    """Return the `slots`, and which merged bins have data and which are blind."""
    drawn, every = slots(cuts, used.size), np.arange(cuts.size - 1)
    hidden = np.isin(every, drawn[blind])
    return drawn, np.isin(every, drawn[used]) & ~hidden, hidden


def event_cuts(blind: Bools) -> Indices:
    """Group the narrow bins of unbinned events, never across the end of a blind stretch."""
    step = max(round(blind.size / UNBINNED_BINS), 1)
    ends = [0, *(np.diff(blind).nonzero()[0] + 1), blind.size]
    # A remainder of less than half a group joins the one before it.
    starts = (np.arange(low, max(high - step // 2, low + 1), step) for low, high in pairwise(ends))
    return np.append(np.concatenate(list(starts)), blind.size)


def position(channel: ChannelFit, axis: int | str) -> int:
    """Return the position of an axis that is given by position or by name."""
    known: dict[int | str, int] = {i: i for i in range(len(channel.axes))}
    known |= {each.name: i for i, each in enumerate(channel.axes) if each.name}
    if axis not in known:
        raise unknown("axis", axis, map(str, known))
    return known[axis]


def ordinal(channel: ChannelFit, axis: int) -> str:
    """Return an axis's name, or failing that its place among the others."""
    places = ("first", "second", "third")
    place = places[axis] if axis < len(places) else f"{axis + 1}th"
    return channel.axes[axis].name or f"the {place} axis"


def line_through(channel: ChannelFit, axis: int, at: Any) -> tuple[Bools, list[str]]:
    """Return the mask of the line of bins that passes through `at`, and its ranges in words."""
    others = [(i, each) for i, each in enumerate(channel.axes) if i != axis]
    values = np.atleast_1d(as_floats(at, "at"))
    if values.shape != (len(others),):
        raise InputError(f"at={at!r} must be one value for each of the {len(others)} other axes")
    indices = np.indices([*map(len, channel.axes)]).reshape(len(channel.axes), -1)
    inside, cuts = np.ones(channel.used.size, dtype=bool), []
    for (i, other), value in zip(others, values, strict=True):
        edges, name = other.edges, ordinal(channel, i)
        if not edges[0] <= value < edges[-1]:
            raise InputError(f"at={value:g} is outside {name}, {edges[0]:g} to {edges[-1]:g}")
        found = int(np.searchsorted(edges, value, side="right")) - 1
        inside &= indices[i] == found
        shown = axis_label(other.label) or text(name)
        cuts.append(f"{shown}: {edges[found]:g} to {edges[found + 1]:g}")
    return inside, cuts
