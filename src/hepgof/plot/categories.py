"""Categories added up, each with the weight S/(S+B)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import InputError
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.fit import FitResult
from hepgof.methods.yields.slopes import Whole
from hepgof.plot.binning import SLACK, Rebin, event_cuts, merged, nearest, slots, sorted_into
from hepgof.plot.bins import Bins, has_signal

SHARE = 0.683
"""Of a category's signal, in the window that gives its weight: that within one sigma."""


def narrowest(edges: Floats, signal: Floats) -> tuple[float, float]:
    """Return the narrowest window that holds `SHARE` of a signal that is flat within each bin.

    The width is piecewise linear in the share below the window, so it is least with one end at
    an edge. The slight tilt makes the cumulative invertible across empty bins.
    """
    shares = np.append(0, np.cumsum(signal.clip(0) + 1e-12 * signal.max()))
    shares /= shares[-1]
    below = np.append(shares, shares - SHARE).clip(0, 1 - SHARE)
    lows, highs = np.interp([below, below + SHARE], shares, edges)
    best = (highs - lows).argmin()
    return float(lows[best]), float(highs[best])


def weights(fit: FitResult, channels: Mapping[str, ChannelFit]) -> dict[str, float]:
    """Return S/(S+B) of each channel that has a signal, scaled to keep the signal's yield."""
    signals = {name: each.counts(Whole.SIGNAL) for name, each in channels.items()}
    if not any(map(has_signal, channels.values())):
        signals = {name: fit.band(name, "signal", prefit=True).values for name in channels}
    signals = {name: each * np.sign(each.sum()) for name, each in signals.items()}
    found = {}
    for name, signal in signals.items():
        if signal.sum() > 0:
            edges = channels[name].axes[0].edges
            low, high = narrowest(edges, signal)
            inside = np.diff(edges.clip(low, high)) / np.diff(edges)
            s, b = inside @ signal, inside @ channels[name].counts(Whole.BACKGROUND)
            found[name] = s / (s + max(float(b), 0))
    if not found:
        raise InputError(
            "the weights need a signal, and none of these channels has one, fitted or nominal"
        )
    yields = {name: signals[name].sum() for name in found}
    scale = sum(yields.values()) / sum(found[name] * yields[name] for name in found)
    return {name: float(scale * weight) for name, weight in found.items()}


def added(channels: Mapping[str, ChannelFit], factors: Mapping[str, float], rebin: Rebin) -> Bins:
    """Return the weighted sum on the edges that all channels share.

    A bin has data only if it has them in every channel: with some missing it would show a dip.
    """
    channels = {name: channels[name] for name in factors}
    axes = [each.axes[0] for each in channels.values()]
    edges = axes[0].edges
    for axis in axes:
        off = abs(axis.edges[nearest(axis.edges, edges)] - edges)
        edges = edges[off <= SLACK * np.diff(axis.edges).min()]
    if edges.size < 2:
        raise InputError("the categories have no bin in common: choose some with channels=")
    shared = np.concatenate([slots(nearest(each.edges, edges), len(each)) for each in axes])
    weight = np.repeat([*factors.values()], [*map(len, axes)])
    every = np.arange(edges.size - 1)
    hidden = np.isin(every, shared[np.concatenate([each.blind for each in channels.values()])])
    gaps = np.isin(every, shared[np.concatenate([~each.used for each in channels.values()])])
    label = next((axis.label for axis in axes if axis.label), "")

    def bins(cuts: Any) -> Bins:
        drawn, _, blind = sorted_into(cuts, ~gaps, hidden)
        used = sorted_into(cuts, ~gaps, gaps)[1]
        slot = np.where(shared < 0, -1, drawn[shared])
        return Bins(channels, slot, edges[cuts], used, blind, label, weight=weight)

    events = all(each.holds_events for each in channels.values())
    cuts = merged(edges, rebin, event_cuts(hidden) if events else None)
    found = bins(cuts)
    found.fine = bins(np.arange(cuts[0], cuts[-1] + 1))
    return found
