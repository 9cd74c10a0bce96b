"""One channel's bins or points, as they are drawn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hepgof.errors import InputError, unknown
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.fit import FitResult
from hepgof.methods.gof.result import GofResult
from hepgof.plot.binning import (
    Rebin,
    event_cuts,
    line_through,
    merged,
    position,
    sorted_into,
)
from hepgof.plot.bins import WINDOW, Bins
from hepgof.plot.canvas import text
from hepgof.plot.frame import Frame

UNROLLED = "Bin, unrolled"
NUMBERED = "Bin", UNROLLED
"""The labels of axes that only count their bins. The first is that of a workspace."""


def fit_of(result: Any) -> FitResult:
    """Return a fit, or the one that a result holds."""
    found = result if isinstance(result, FitResult) else getattr(result, "fit", None)
    if not isinstance(found, FitResult):
        raise InputError(f"this plot needs a fit or a result with one, not {type(result).__name__}")
    return found


def pick_channel(channels: Mapping[str, ChannelFit], name: str | None) -> tuple[str, ChannelFit]:
    """Return the channel called `name`, or else the first that is not all blind."""
    if name is None:
        name = next(each for each, channel in channels.items() if channel.used.any())
    if name not in channels:
        raise unknown("channel", name, channels)
    return name, channels[name]


def pick_channels(
    channels: Mapping[str, ChannelFit], names: Sequence[str] | None
) -> dict[str, ChannelFit]:
    """Return some channels of counts, by default all."""
    if names is None:
        names = [name for name, each in channels.items() if not each.holds_points] or [*channels]
    found = dict(pick_channel(channels, n) for n in ([names] if isinstance(names, str) else names))
    if not found:
        raise InputError("channels is empty")
    if points := [name for name, each in found.items() if each.holds_points]:
        raise InputError(f"channel {points[0]!r} holds measurements, which do not add up")
    return found


class View(Bins):
    """A channel on one axis, with its bins merged for display.

    Several axes are summed onto `axis`, over the line through `at` if that is given, or else
    unrolled. Data and prediction are summed over the same bins: those that the fit used. A drawn
    bin without any, or one merged with a blind bin, has no data.
    """

    def __init__(
        self,
        channels: Mapping[str, ChannelFit],
        name: str | None,
        rebin: Rebin = None,
        axis: int | str | None = None,
        at: Any = None,
    ) -> None:
        self.name, channel = pick_channel(channels, name)
        size, flat = channel.used.size, len(channel.axes) == 1
        if channel.holds_points and rebin is not None:
            raise InputError(f"channel {self.name!r} holds measurements, which cannot be merged")
        if axis is None and not flat:
            if rebin is not None:
                raise InputError(f"channel {self.name!r} has several axes: rebin one with `stack`")
            along, edges, label = np.arange(size), np.arange(size + 1.0), UNROLLED
        else:
            axis = position(channel, axis or 0)
            along = np.indices([*map(len, channel.axes)])[axis].ravel()
            edges, label = channel.axes[axis].edges, channel.axes[axis].label
        self.numbered = label in NUMBERED and np.array_equal(edges, np.arange(edges.size))
        inside, words = (np.True_, []) if at is None else line_through(channel, int(axis or 0), at)

        def holds(mask: Any) -> Any:
            return np.bincount(along, mask & inside, edges.size - 1) > 0

        seen, hidden = holds(channel.used), holds(channel.blind)
        title = [text(self.name), *words, *["without blind bins"] * bool((seen & hidden).any())]

        def parts(cuts: Any) -> tuple[Any, Any, Any, Any, Any]:
            drawn, used, blind = sorted_into(cuts, seen, hidden & ~seen)
            slot = drawn[along]
            # Along one axis, the prediction carries on through the bins without data.
            counted = np.where(used[slot], channel.used, flat or axis is None) & inside
            return {self.name: channel}, np.where(counted, slot, -1), edges[cuts], used, blind

        cuts = merged(edges, rebin, event_cuts(hidden) if channel.holds_events else None)
        super().__init__(*parts(cuts), label, "\n".join(title))
        self.whole = cuts.size == size + 1
        if flat and not self.whole and (seen | hidden).all():
            self.fine = Bins(*parts(np.arange(cuts[0], cuts[-1] + 1)), label)

    def draw_misfit(self, frame: Frame, result: Any, ink: str) -> None:
        """Add a panel of residuals. A test's allow for the fit, and its worst window is marked."""
        tested, lower = isinstance(result, GofResult), frame.panel("Residual", 0)
        plain = not (tested and self.whole) or self.channel.holds_events
        found = self.residuals(self.channel.expected) if plain else result.residuals[self.name]
        self.draw_residuals(lower, found, ink)
        place = result.window if tested else None
        if place and place.channel == self.name and not place.across:
            frame.shade(place.low, place.high, WINDOW, window_name(result))


def window_name(result: GofResult) -> str:
    """Name the worst window, with the p-value that allows for having looked everywhere."""
    pvalue = result["window"].pvalue
    return "Worst window" + ("" if pvalue is None else f", p = {pvalue:.2g}")
