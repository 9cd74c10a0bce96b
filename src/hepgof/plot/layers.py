"""The samples of a prediction, sorted into the layers of a stack."""

from collections import Counter
from collections.abc import Mapping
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


def layers(bins: Bins, every: Mapping[str, ChannelFit], names: Mapping[str, str]) -> list[Layer]:
    """Split a prediction from the bottom up: the smallest background first, and signals last.

    Colours follow the sizes in `every` channel together, so a sample keeps its own throughout.
    """
    if not isinstance(names, Mapping) or not all(isinstance(x, str) for x in names.values()):
        raise InputError(f"samples must map names to labels, not {names!r}")
    known = {sample: None for each in every.values() for sample in each.samples or ()}
    for name in names:
        if name not in known:
            raise unknown("sample", name, known)
    parts = {name: _parts(channel, names) for name, channel in every.items()}
    sizes: Counter[Key] = Counter()
    for own in parts.values():
        sizes.update({key: abs(values).sum() for key, values in own.items()})
    heights = {}
    for key, _ in sizes.most_common():
        flat = [parts[n].get(key, 0 * each.expected) for n, each in bins.channels.items()]
        heights[key] = bins.heights(np.concatenate(flat))
    # What is left of a difference of equal numbers is no layer.
    least = 1e-9 * abs(sum(heights.values(), np.zeros(1))).max()
    found = []
    for signal, most in ((False, MOST_BACKGROUNDS), (True, MOST_SIGNALS)):
        ranked = [key for key in heights if key[1] == signal]
        shown = [key for key in ranked if abs(heights[key]).max() > least]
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


def _parts(channel: ChannelFit, names: Mapping[str, str]) -> dict[Key, Floats]:
    """Return a channel's samples, with those that share a label added up."""
    if channel.samples is None:
        background, signal = map(channel.counts, (Whole.BACKGROUND, Whole.SIGNAL))
        return {("Background", False): background, ("Signal", True): signal}
    usual = {NAME: "Known" if ESTIMATED in channel.samples else "Background"}
    usual |= {ESTIMATED: "Data-driven", "signal": "Signal"}
    found: dict[Key, Floats] = {}
    for name, values in channel.samples.items():
        label = axis_label(names[name]) if name in names else usual.get(name) or text(name)
        key = label, name in channel.signals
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
