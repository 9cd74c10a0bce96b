"""One channel's bins or points, as they are drawn."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import mplhep
import numpy as np

from hepgof import stats
from hepgof.arrays import Floats
from hepgof.errors import unknown
from hepgof.methods.fit import ChannelFit, FitResult
from hepgof.plot.canvas import axis_label

UNBINNED_BINS = 40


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
    """A channel on one axis. Unbinned events are grouped, and several axes are unrolled."""

    def __init__(self, channels: Mapping[str, ChannelFit], name: str | None) -> None:
        self.name, channel = pick_channel(channels, name)
        self.channel = channel
        size, flat = channel.observed.size, len(channel.axes) == 1
        self.points = channel.holds_points
        self.starts = np.arange(size)
        if channel.holds_events:
            ends = [0, *(np.diff(channel.blind).nonzero()[0] + 1), size]
            groups = (
                np.linspace(
                    low, high, max(round(UNBINNED_BINS * (high - low) / size), 1), endpoint=False
                )
                for low, high in pairwise(ends)
            )
            self.starts = np.unique(np.concatenate(list(groups)).astype(np.intp))
        edges = channel.axes[0].edges if flat else np.arange(size + 1.0)
        self.edges = np.append(edges[self.starts], edges[-1])
        self.label = axis_label(channel.axes[0].label) if flat else "Bin, unrolled"
        centres = (self.edges[1:] + self.edges[:-1]) / 2
        self.x = channel.positions if self.points and channel.positions is not None else centres
        self.blind, self.used = (
            channel.blind[self.starts],
            self.grouped(channel.used.astype(np.float64)) > 0,
        )
        self.observed = self.grouped(channel.observed)
        # Events that were grouped here are drawn per full group, so that the curve is smooth.
        widths = np.diff(self.edges)
        self.scale = np.median(widths) / widths if self.starts.size < size else np.ones(size)

    def grouped(self, values: Floats) -> Floats:
        """Add up the entries that are drawn as one."""
        return np.add.reduceat(values, self.starts)

    def residuals(self, expected: Floats) -> Floats:
        """Return each bin's significance against `expected`, without regard to the fit."""
        expected, variances = self.grouped(expected), self.channel.variances
        if variances is None:
            return np.asarray(
                stats.residuals(self.observed, np.where(self.used, expected, 0).clip(0))
            )
        return np.asarray(
            (self.observed - expected) / np.sqrt(np.where(variances > 0, variances, np.inf))
        )

    def draw_data(self, ax: Any, minus: Floats | None = None, label: str | None = "Data") -> None:
        """Draw the visible data with their errors, after subtracting `minus`."""
        variances, counts = self.channel.variances, self.observed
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

    def finish(self, ax: Any, lower: Any, *, counts: bool = True) -> None:
        """Label the axes, shade what is blind, and pick the scale."""
        lower.set_xlabel(self.label)
        if counts:
            ax.set_ylabel("Value" if self.points else "Events / bin")
        if self.points:
            return
        changes = np.diff(self.blind, prepend=False, append=False).nonzero()[0]
        for i, (low, high) in enumerate(self.edges[changes].reshape(-1, 2)):
            ax.axvspan(low, high, color="0.9", zorder=0, label=None if i else "Blind")
            lower.axvspan(low, high, color="0.9", zorder=0)
        ax.set_xlim(self.edges[0], self.edges[-1])
        rates = self.grouped(self.channel.expected)[self.used]
        if counts and rates.size and rates.max() > 100 * max(rates.min(), 0.1):
            ax.set_yscale("log")
            ax.set_ylim(bottom=max(rates.min(), 0.1) / 3)
        elif counts:
            ax.set_ylim(0, 1.2 * ax.get_ylim()[1])
