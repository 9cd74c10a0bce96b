"""One channel's bins or points, as they are drawn."""

from collections.abc import Mapping
from typing import Any

import mplhep
import numpy as np

from hepgof import stats
from hepgof.arrays import Floats
from hepgof.errors import InputError, unknown
from hepgof.methods.fit import ChannelFit, FitResult
from hepgof.plot.binning import SLACK, Rebin, event_cuts, line_through, merged, position, slots
from hepgof.plot.canvas import text
from hepgof.plot.frame import Frame


def fit_of(result: Any) -> FitResult:
    """Return a fit, or the one that a result holds."""
    return result if isinstance(result, FitResult) else result.fit


def pick_channel(channels: Mapping[str, ChannelFit], name: str | None) -> tuple[str, ChannelFit]:
    """Return the channel called `name`, or else the first that is not all blind."""
    if name is None:
        name = next(each for each, channel in channels.items() if channel.used.any())
    if name not in channels:
        raise unknown("channel", name, channels)
    return name, channels[name]


class View:
    """A channel on one axis, with its bins merged for display.

    Several axes are summed onto `axis`, over the line through `at` if that is given, or else
    unrolled. Data and prediction are summed over the same bins: those that the fit used. A drawn
    bin without any, or one merged with a blind bin, has no data.

    Attributes
    ----------
    slot
        For each bin of the channel, the drawn bin to which it adds, or -1.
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
        self.channel, self.points = channel, channel.holds_points
        size, flat = channel.used.size, len(channel.axes) == 1
        if self.points and rebin is not None:
            raise InputError(f"channel {self.name!r} holds measurements, which cannot be merged")
        if axis is None and not flat:
            if rebin is not None:
                raise InputError(f"channel {self.name!r} has several axes: rebin one with `stack`")
            along, self.label = np.arange(size), "Bin, unrolled"
            edges = np.arange(size + 1.0)
        else:
            axis = position(channel, axis or 0)
            along = np.indices([*map(len, channel.axes)])[axis].ravel()
            edges, self.label = channel.axes[axis].edges, channel.axes[axis].label
        inside, words = (np.True_, []) if at is None else line_through(channel, int(axis or 0), at)

        def holds(mask: Any) -> Any:
            return np.bincount(along, mask & inside, edges.size - 1) > 0

        seen, hidden = holds(channel.used), holds(channel.blind)
        self.title = "\n".join(
            [text(self.name), *words, *["without blind bins"] * bool((seen & hidden).any())]
        )
        cuts = merged(edges, rebin, event_cuts(hidden) if channel.holds_events else None)
        drawn, self.edges = slots(cuts, seen.size), edges[cuts]
        self.blind = np.isin(np.arange(cuts.size - 1), drawn[hidden & ~seen])
        self.used = np.isin(np.arange(cuts.size - 1), drawn[seen]) & ~self.blind
        slot = drawn[along]
        # Along one axis, the prediction carries on through the bins without data.
        counted = np.where(self.used[slot], channel.used, flat or axis is None) & inside
        self.slot = np.where(counted, slot, -1)
        self.whole = np.array_equal(self.slot, np.arange(size))
        self.observed = np.where(self.blind, 0, self.grouped(channel.observed))
        self.variances = None if channel.variances is None else self.grouped(channel.variances)
        centres = (self.edges[1:] + self.edges[:-1]) / 2
        self.x = channel.positions if self.points and channel.positions is not None else centres
        self.scale, self.per = np.ones(centres.size), "bin"

    def measure(self, frame: Frame) -> None:
        """Take the heights per unit of the axis, if it has one or the bins are not the user's.

        That is per the commonest width if most bins have it, and otherwise per unit.
        """
        unit, widths = frame.horizontal(self.label)[1], np.diff(self.edges)
        if self.points or not (unit or self.channel.holds_events):
            return
        usual = np.median(widths)
        same = abs(widths / usual - 1) < SLACK
        usual = usual if same.mean() > 0.5 or not unit else 1.0
        self.scale = np.where(abs(widths / usual - 1) < SLACK, 1, usual / widths)
        self.per = f"{usual:.3g} {unit}".strip().removeprefix("1 ")

    def grouped(self, values: Floats) -> Floats:
        """Add up the bins that are drawn as one."""
        kept = self.slot >= 0
        return np.bincount(self.slot[kept], values[kept], self.used.size).astype(np.float64)

    def residuals(self, expected: Floats) -> Floats:
        """Return each bin's significance against `expected`, without regard to the fit."""
        expected, variances = self.grouped(expected), self.variances
        if variances is None:
            return np.asarray(
                stats.residuals(self.observed, np.where(self.used, expected, 0).clip(0))
            )
        return np.asarray(
            (self.observed - expected) / np.sqrt(np.where(variances > 0, variances, np.inf))
        )

    def draw_data(self, ax: Any, minus: Floats | None = None, label: str | None = "Data") -> None:
        """Draw the visible data with their errors, after subtracting `minus`."""
        variances, counts = self.variances, self.observed
        if variances is None:
            from hist.intervals import poisson_interval

            # With a variance of 1 for each event, an empty bin gets its upper limit.
            errors = abs(np.nan_to_num(poisson_interval(counts)) - counts)
        else:
            errors = np.tile(np.sqrt(variances), (2, 1))
        heights = (counts - (0 if minus is None else self.grouped(minus))) * self.scale
        size = 5 if counts.size < 60 else 2.5 if counts.size < 400 else 1
        ax.errorbar(
            self.x[self.used],
            heights[self.used],
            (errors * self.scale)[:, self.used],
            fmt="o",
            color="black",
            markersize=size,
            elinewidth=size / 4,
            capsize=0,
            label=label,
        )
        if (rejected := ~self.used & ~self.blind & (counts != 0)).any():
            ax.plot(self.x[rejected], heights[rejected], "kx", label=label and "Rejected")

    def draw_curve(self, ax: Any, values: Floats, **style: Any) -> None:
        """Draw a prediction."""
        heights = self.grouped(values) * self.scale
        if self.points or heights.size > 60:
            order = np.argsort(self.x)
            ax.plot(self.x[order], heights[order], **style)
        else:
            mplhep.histplot(
                heights, self.edges, ax=ax, yerr=False, edges=False, flow="none", **style
            )

    def draw_residuals(self, ax: Any, residuals: Floats, colour: str) -> None:
        """Draw significances as bars."""
        heights = np.where(self.used, residuals, 0)
        if self.points:
            ax.vlines(self.x, 0, heights, color=colour, linewidth=4)
        else:
            ax.stairs(heights, self.edges, fill=True, color=colour)
        reach = max(3.0, 1.1 * abs(heights).max())
        ax.set_ylim(-reach, reach)

    def finish(
        self, frame: Frame, title: str | None = None, *, ylabel: str | None = None, depth: float = 0
    ) -> Any:
        """Shade what is blind, pick the scale of any counts, and finish the frame."""
        ax, lower = frame.ax, frame.lower
        if lower is not ax:
            lower.axhline(0, color="grey", linewidth=0.8)
        if self.points:
            return frame.finish(self.label, ylabel or "Value", title)
        changes = np.diff(self.blind, prepend=False, append=False).nonzero()[0]
        for i, (low, high) in enumerate(self.edges[changes].reshape(-1, 2)):
            ax.axvspan(low, high, color="0.9", zorder=0, label=None if i else "Blind")
            lower.axvspan(low, high, color="0.9", zorder=0)
        ax.set_xlim(self.edges[0], self.edges[-1])
        rates = self.grouped(self.channel.expected)[self.used]
        if not ylabel and rates.size and rates.max() > 100 * max(rates.min(), 0.1):
            ax.set_yscale("log")
            ax.set_ylim(bottom=max(rates.min(), 0.1) / 3)
        elif not ylabel:
            ax.set_ylim(bottom=1.1 * depth)
        return frame.finish(self.label, ylabel or f"Events / {self.per}", title)
