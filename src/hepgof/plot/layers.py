"""The samples of a prediction, sorted into the layers of a stack."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.backgrounds import NAME
from hepgof.builders.regions import ESTIMATED
from hepgof.errors import InputError, unknown
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.yields.slopes import Whole
from hepgof.plot.bins import Bins
from hepgof.plot.canvas import axis_label, colour, pen, text

MOST_BACKGROUNDS, MOST_SIGNALS = 9, 3
"""More layers than these cannot be told apart: the smallest are drawn as one."""

SIGNALS = (colour(1), colour(11), colour(21))
OTHER = "0.85"

Key = tuple[str, bool]
"""A layer's label, and whether it is a signal."""


class Layer(NamedTuple):
    """A part of the prediction, with its heights in the drawn bins."""

    label: str
    colour: str
    heights: Floats


def layers(bins: Bins, family: Mapping[str, ChannelFit], names: Mapping[str, str]) -> list[Layer]:
    """Split a prediction from the bottom up: the smallest background first, and signals last.

    Colours follow the names in all the channels of the `family`, which no fit changes, so a
    sample keeps its own in every figure of a model.
    """
    if not isinstance(names, Mapping) or not all(isinstance(x, str) for x in names.values()):
        raise InputError(f"samples must map names to labels, not {names!r}")
    known = {sample: None for each in family.values() for sample in each.samples or ()}
    for name in names:
        if name not in known:
            raise unknown("sample", name, known)
    parts = [_parts(each, names) for each in bins.channels.values()]
    heights = {}
    for key in {key: None for own in parts for key in own}:
        pairs = zip(parts, bins.channels.values(), strict=True)
        heights[key] = bins.heights(np.concatenate([p.get(key, 0 * c.expected) for p, c in pairs]))
    # What is left of a difference of equal numbers is no layer.
    least = 1e-9 * abs(sum(heights.values(), np.zeros(1))).max()
    found = []
    for signal, most in ((False, MOST_BACKGROUNDS), (True, MOST_SIGNALS)):
        ranked = _labels(family, names, signal)
        shown = [key for key in heights if key[1] == signal and abs(heights[key]).max() > least]
        shown.sort(key=lambda key: abs(heights[key]).sum())
        if len(shown) > most:
            rest = shown if signal else shown[: 1 - most]
            label, ink = ("Signal", SIGNALS[0]) if signal else ("Other", OTHER)
            found.append(Layer(label, ink, np.sum([heights[key] for key in rest], axis=0)))
            shown = shown[len(rest) :]
        for key in shown:
            i = (ranked if len(ranked) <= most or not signal else shown[::-1]).index(key)
            # The second colour and its shades are the signals'.
            ink = SIGNALS[i] if signal else colour(i + (i + 8) // 9)
            found.append(Layer(key[0], ink, heights[key]))
    return found


def _samples(channel: ChannelFit, names: Mapping[str, str]) -> Iterator[tuple[str, Key, Floats]]:
    """Yield the name, the layer and the prediction of each of a channel's samples."""
    if channel.samples is None:
        yield NAME, ("Background", False), channel.counts(Whole.BACKGROUND)
        yield "signal", ("Signal", True), channel.counts(Whole.SIGNAL)
        return
    usual = {NAME: "Known" if ESTIMATED in channel.samples else "Background"}
    usual |= {ESTIMATED: "Data-driven", "signal": "Signal"}
    for name, values in channel.samples.items():
        label = axis_label(names[name]) if name in names else usual.get(name) or text(name)
        yield name, (label, name in channel.signals), values


def _labels(family: Mapping[str, ChannelFit], names: Mapping[str, str], signal: bool) -> list[Key]:
    """Return the layer of each signal or background, in the order of the samples' names."""
    found = {(n, key) for each in family.values() for n, key, _ in _samples(each, names)}
    # A data-driven background is the bulk, and gets the colour of a single one.
    ordered = sorted(found, key=lambda pair: (pair[0] != ESTIMATED, pair))
    return [key for _, key in ordered if key[1] == signal]


def _parts(channel: ChannelFit, names: Mapping[str, str]) -> dict[Key, Floats]:
    """Return a channel's samples, with those that share a label added up."""
    found: dict[Key, Floats] = {}
    for _, key, values in _samples(channel, names):
        found[key] = found.get(key, 0) + values
    return found


def draw_layers(ax: Any, bins: Bins, stacked: list[Layer]) -> float:
    """Stack what is positive upwards from 0, and what is negative downwards. Return the depth."""
    top = bottom = np.zeros(bins.used.size)
    bases = []
    for layer in stacked:
        bases.append(np.where(layer.heights < 0, bottom, top))
        top, bottom = top + layer.heights.clip(0), bottom + layer.heights.clip(None, 0)
    # From the top down, which is the order of the legend.
    for (label, ink, heights), base in zip(stacked[::-1], bases[::-1], strict=True):
        name = label + " (negative)" * bool(heights.sum() < 0)
        style = {"facecolor": ink, "linewidth": 0, "label": name}
        ax.stairs(base + heights, bins.edges, baseline=base, fill=True, **style)
    # Below a hundredth of its bin, a negative part would not be seen.
    hangs = bottom < -0.01 * top
    if hangs.any():
        style = {"color": "black", "linewidth": pen(ax), "label": "Prediction"}
        ax.stairs(top + bottom, bins.edges, baseline=None, **style)
    return float(bottom[hangs].min(initial=0))
