"""One channel's bins or points, as they are drawn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hepgof.errors import InputError, unknown
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.fit import FitResult
from hepgof.methods.gof.result import GofResult
from hepgof.methods.peak import PeakFit
from hepgof.plot.binning import (
    SLACK,
    UNBINNED_BINS,
    Rebin,
    event_cuts,
    line_through,
    merged,
    position,
    sorted_into,
)
from hepgof.plot.bins import WINDOW, Bins, joined
from hepgof.plot.canvas import text
from hepgof.plot.frame import Frame
from hepgof.plot.wording import equals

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
    if not isinstance(name, str):
        raise InputError(f"this plot takes the name of one channel, not {name!r}")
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


def pick_summed(
    channels: Mapping[str, ChannelFit], names: str | Sequence[str] | None
) -> dict[str, ChannelFit]:
    """Return one channel as `pick_channel` does, or several that can be added bin by bin."""
    if names is None or isinstance(names, str):
        return dict([pick_channel(channels, names)])
    (first, model), *rest = (found := pick_channels(channels, names)).items()
    for name, each in rest:
        pairs = zip(model.axes, each.axes, strict=True)
        if [*map(len, each.axes)] != [*map(len, model.axes)] or any(
            abs(a.edges - b.edges).max() > SLACK * np.diff(a.edges).min() for a, b in pairs
        ):
            raise InputError(f"channels {first!r} and {name!r} have different bins, and do not add")
    return found


class View(Bins):
    """A channel, or the sum of several with the same bins, on one axis and merged for display.

    Several axes are summed onto `axis`, over the line through `at` if that is given, or else
    unrolled. Data and prediction are summed over the same bins: those that the fit used. A drawn
    bin without any, or one merged with a blind bin, has no data.
    """

    def __init__(
        self,
        channels: Mapping[str, ChannelFit],
        name: str | Sequence[str] | None,
        rebin: Rebin = None,
        axis: int | str | None = None,
        at: Any = None,
    ) -> None:
        own = pick_summed(channels, name)
        self.name, channel = next(iter(own.items()))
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
        self.axis = axis
        line, words = (True, []) if at is None else line_through(channel, int(axis or 0), at)
        along, inside = (np.tile(x, len(own)) for x in (along, np.broadcast_to(line, size)))
        visible, unseen = (both := joined(own)).used, both.blind

        def holds(mask: Any) -> Any:
            return np.bincount(along, mask & inside, edges.size - 1) > 0

        seen, hidden = holds(visible), holds(unseen)
        title = [" + ".join(map(text, own)) if len(own) <= 3 else f"{len(own)} channels", *words]
        title += ["without blind bins"] * bool((seen & hidden).any())
        title += ["valid bins only"] * bool((seen & holds(~visible & ~unseen)).any())

        def parts(cuts: Any) -> tuple[Any, Any, Any, Any, Any]:
            drawn, used, blind = sorted_into(cuts, seen, hidden & ~seen)
            slot = drawn[along]
            # The prediction carries on through blind bins, and along one axis through any.
            counted = np.where(used[slot], visible, (flat or axis is None) | visible | unseen)
            return own, np.where(counted & inside, slot, -1), edges[cuts], used, blind

        cuts = merged(edges, rebin, event_cuts(hidden) if channel.holds_events else None)
        super().__init__(*parts(cuts), label, "\n".join(title))
        self.whole = cuts.size == size + 1 and len(own) == 1
        if flat and cuts.size <= size and (seen | hidden).all():
            self.fine = Bins(*parts(np.arange(cuts[0], cuts[-1] + 1)), label)

    def is_steep(self, family: Mapping[str, ChannelFit]) -> bool:
        """Say whether any channel of the fit is steep along this axis, so that all look alike."""
        for each in family.values():
            if len(each.axes) != len(self.channel.axes) or each.holds_points:
                continue
            counts = each.expected * (each.used | each.blind)
            if self.axis is not None:
                shaped = counts.reshape([*map(len, each.axes)]).swapaxes(0, int(self.axis))
                widths = np.diff(each.axes[int(self.axis)].edges)
                counts = shaped.reshape(widths.size, -1).sum(axis=1)
                counts = counts * np.median(widths) / widths if self.width else counts
            merging = max(counts.size / UNBINNED_BINS, 1) if each.holds_events else 1
            if self.spans_decades(merging * counts):
                return True
        return False

    def draw_misfit(self, frame: Frame, result: Any, ink: str) -> None:
        """Add a panel of residuals. A test's allow for the fit, and its worst window is marked."""
        result = result.gof if isinstance(result, PeakFit) else result
        tested, lower = isinstance(result, GofResult), frame.panel("Residual", 0)
        plain = not (tested and self.whole) or self.channel.holds_events
        found = self.residuals(self.channel.expected) if plain else result.residuals[self.name]
        self.draw_residuals(lower, found, ink)
        place = result.window if tested else None
        if place and place.channel == self.name and not place.across:
            frame.shade(place.low, place.high, WINDOW, window_name(result))


def window_name(result: GofResult) -> str:
    """Name the worst window, with the p-value that allows for having looked everywhere."""
    test = result["window"]
    return "Worst window" + ("" if test.pvalue is None else f", {equals(test.pvalue_text)}")
