"""Bins as they are drawn, each a weighted sum of the bins of one or more channels."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy import sparse

from hepgof import stats
from hepgof.arrays import Bools, Floats
from hepgof.errors import InputError
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.fit import FitResult
from hepgof.methods.yields.slopes import Whole
from hepgof.plot.binning import SLACK, Indices
from hepgof.plot.canvas import SIGNAL, colour, pen
from hepgof.plot.frame import Frame

BLIND, WINDOW = "0.92", (colour(6), 0.18)
SIMULATED = "Simulation"

FEWEST_FOR_CURVE = 30
"""Through fewer bins, a line would show its corners."""


def joined(channels: Mapping[str, ChannelFit]) -> ChannelFit:
    """Return channels end to end as one, without their samples."""
    first, *rest = parts = [*channels.values()]
    if not rest:
        return first

    def join(name: str, fallback: str = "") -> Any:
        found = [getattr(each, name) for each in parts]
        if all(each is None for each in found):
            return None
        pairs = zip(found, parts, strict=True)
        return np.concatenate([getattr(p, fallback) if x is None else x for x, p in pairs])

    return replace(
        first,
        **{name: join(name) for name in ("observed", "expected", "used", "blind")},
        variances=join("variances", "observed"),
        background=join("background", "expected"),
        samples=None,
    )


def has_signal(channel: ChannelFit) -> bool:
    """Say whether a prediction is more than its background, beyond rounding."""
    return not np.allclose(channel.expected, channel.counts(Whole.BACKGROUND), rtol=1e-9, atol=0)


class Bins:
    """Data and predictions on one axis.

    Parameters
    ----------
    channels
        Their bins, end to end, are the order of `slot`, of `weight` and of all flat values.
    slot, weight
        For each bin, the drawn bin to which it adds, or -1, and the factor with which it does.
    used, blind
        Which of the drawn bins have data, and which are blind.
    """

    log_range = 100
    """A prediction that spans more than this factor gets a logarithmic axis."""

    signal_peak = np.inf
    """The height of the nominal signal, once that is drawn."""

    numbered = False
    """Whether the axis only counts the bins, which then have no width in any unit."""

    def __init__(
        self,
        channels: Mapping[str, ChannelFit],
        slot: Indices,
        edges: Floats,
        used: Bools,
        blind: Bools,
        label: str,
        title: str = "",
        weight: Floats | None = None,
    ) -> None:
        self.channels, self.channel = channels, joined(channels)
        self.edges, self.used, self.blind = edges, used, blind
        self.label, self.title, self.points = label, title, self.channel.holds_points
        (columns,) = (slot >= 0).nonzero()
        factors = np.ones(columns.size) if weight is None else weight[columns]
        self.matrix = sparse.csr_array((factors, (slot[columns], columns)), (used.size, slot.size))
        self.observed = np.where(blind, 0, self.grouped(self.channel.observed))
        self.variances = variances = self.channel.variances
        if variances is not None or weight is not None:
            squares = self.matrix.power(2) @ (
                self.channel.observed if variances is None else variances
            )
            self.variances = np.where(blind, 0, squares)
        self.x = (edges[1:] + edges[:-1]) / 2
        if self.points and self.channel.positions is not None:
            self.x = self.channel.positions
        self.width: float | None = None
        self.counted = "Value" if self.points else "Events / bin"
        self.fine = self

    @property
    def scale(self) -> Floats:
        """What turns the content of each bin into its height."""
        ratio = (self.width or np.diff(self.edges)) / np.diff(self.edges)
        return np.where(abs(ratio - 1) < SLACK, 1.0, ratio)

    @property
    def background(self) -> Floats:
        """The flat prediction without any signal."""
        return self.channel.counts(Whole.BACKGROUND)

    def measure(self, frame: Frame) -> None:
        """Take the heights per width, if the axis has a unit or the bins are not the user's.

        That is the commonest width if most bins have it, and otherwise one unit.
        """
        unit, widths = frame.horizontal(self.label)[1], np.diff(self.edges)
        usual = float(np.sort(widths)[widths.size // 2])
        same = abs(widths / usual - 1) < SLACK
        if not (self.points or self.numbered) and (unit or self.channel.holds_events):
            self.width = usual if same.mean() > 0.5 or not unit else 1.0
            width = np.format_float_positional(self.width, 3, fractional=False, trim="-")
            per = f"{width} {unit}".strip().removeprefix("1 ")
            self.counted = f"Events / {per}"
        elif same.all():
            self.width = usual
        self.fine.width = self.width

    def grouped(self, values: Floats) -> Floats:
        """Add up the flat values that are drawn as one."""
        return np.asarray(self.matrix @ values)

    def heights(self, values: Floats) -> Floats:
        """Return flat values as they are drawn."""
        return self.grouped(values) * self.scale

    def band(self, fit: FitResult, of: str = "total", **options: Any) -> Floats:
        """Return the low and the high heights of a `FitResult.band`, NaN where it has none."""
        ends = np.cumsum([0, *(each.used.size for each in self.channels.values())])
        weights = {n: self.matrix[:, ends[i] : ends[i + 1]] for i, n in enumerate(self.channels)}
        found = fit.band(weights, of, **options)
        return np.array([found.low, found.high]) * self.scale

    def curve(self) -> "Bins":
        """Return the bins in which to draw a prediction: the narrowest, if it is smooth there."""
        return self.fine if self.width and self.fine.smooth else self

    @property
    def smooth(self) -> bool:
        """Whether the prediction is that of a function: a template's bends from bin to bin."""
        heights = self.heights(self.channel.expected)
        if heights.size < FEWEST_FOR_CURVE:
            return False
        bends = np.diff(np.diff(heights) / np.diff(self.x))
        signs = np.sign(bends[abs(bends) > 1e-9 * abs(heights).max() / np.ptp(self.x)])
        return bool(np.count_nonzero(np.diff(signs)) < heights.size / 6)

    def residuals(self, expected: Floats) -> Floats:
        """Return each bin's significance against `expected`, without regard to the fit."""
        expected, variances = self.grouped(expected), self.variances
        if variances is None:
            rates = np.where(self.used, expected, 0).clip(0)
            return np.asarray(stats.residuals(self.observed, rates))
        errors = np.sqrt(np.where(variances > 0, variances, np.inf))
        return np.asarray((self.observed - expected) / errors)

    def errors(self) -> Floats:
        """Return the errors of the data, down and up: Garwood's, if they are plain counts."""
        if self.variances is not None:
            return np.tile(np.sqrt(self.variances), (2, 1))
        from hist.intervals import poisson_interval

        # With a variance of 1 for each event, an empty bin gets its upper limit.
        return np.asarray(abs(np.nan_to_num(poisson_interval(self.observed)) - self.observed))

    def draw_data(self, ax: Any, minus: Floats | None = None, label: str | None = "Data") -> None:
        """Draw the visible data with their errors, after subtracting `minus`."""
        heights = self.observed * self.scale - (0 if minus is None else self.heights(minus))
        self.draw_points(ax, heights, self.errors() * self.scale, label)
        if (rejected := ~self.used & (self.observed != 0)).any():
            ax.plot(self.x[rejected], heights[rejected], "kx", label=label and "Rejected")

    def draw_points(self, ax: Any, y: Floats, errors: Floats, label: str | None = None) -> None:
        """Draw a point in each bin that has data. Bars across show widths that differ."""
        shown, widths = self.used & np.isfinite(y), np.diff(self.edges)
        if not shown.any():
            return
        size = pen(ax) * np.clip(36 / np.sqrt(y.size), 1, 4.5)
        uneven = not self.points and np.ptp(widths) > SLACK * widths.min()
        ax.errorbar(
            self.x[shown],
            y[shown],
            errors[:, shown],
            widths[shown] / 2 if uneven else None,
            fmt="o",
            color="black",
            markersize=size,
            markeredgewidth=0,
            elinewidth=size / 4.5,
            capsize=0,
            label=label,
            zorder=5,
        )

    def draw_curve(self, ax: Any, values: Floats, linewidth: float = 1.5, **style: Any) -> None:
        """Draw a prediction, as a line if it is smooth and otherwise in steps."""
        bins, width = self.curve(), linewidth * pen(ax)
        if bins.points or bins.smooth:
            order = np.argsort(bins.x)
            ax.plot(bins.x[order], bins.heights(values)[order], linewidth=width, **style)
        else:
            heights = np.repeat(bins.heights(values), 2)
            ax.plot(np.repeat(bins.edges, 2)[1:-1], heights, linewidth=width, **style)

    def draw_band(self, ax: Any, ends: Floats, *, steps: bool = False, **style: Any) -> None:
        """Fill between two rows of heights, unless they are missing or nowhere apart."""
        if not (ends[1] - ends[0] > 1e-9 * abs(ends[1])).any():
            return
        if not steps and (self.points or self.smooth):
            order = np.argsort(self.x)
            ax.fill_between(self.x[order], *ends[:, order], linewidth=0, **style)
        else:
            x = np.repeat(self.edges, 2)[1:-1]
            ax.fill_between(x, *np.repeat(ends, 2, axis=1), linewidth=0, **style)

    def draw_residuals(self, ax: Any, residuals: Floats, colour: str) -> None:
        """Draw significances as bars."""
        heights = np.where(self.used, residuals, 0)
        reach = max(3.0, 1.15 * abs(heights[np.isfinite(heights)]).max(initial=0))
        heights = heights.clip(-2 * reach, 2 * reach)
        if self.points:
            ax.vlines(self.x, 0, heights, color=colour, linewidth=4)
        else:
            ax.stairs(heights, self.edges, fill=True, color=colour)
        ax.set_ylim(-reach, reach)

    def spans_decades(self, counts: Floats) -> bool:
        """Say whether a prediction, from one event upwards, spans more than `log_range`."""
        least = counts[counts > 0].min(initial=np.inf)
        return bool(counts.max() > self.log_range * max(least, 1))

    def is_steep(self, family: Mapping[str, ChannelFit]) -> bool:
        """Say whether the counts get a logarithmic axis, given all the channels of the fit."""
        return self.spans_decades(self.grouped(self.channel.expected))

    def draw_nominal(
        self, ax: Any, fit: FitResult | None, factor: float | None, base: Floats | float = 0
    ) -> None:
        """Draw the nominal signal times `factor` on a `base`; by default, if the fit has none."""
        if factor is not None and not (isinstance(factor, Real) and 0 <= factor < np.inf):
            raise InputError(f"signal must be a factor of 0 or more, not {factor!r}")
        if factor == 0 or (factor is None and has_signal(self.channel)):
            return
        known = fit.band if fit and any(each.signals for each in self.channels.values()) else None
        parts = [known(name, "signal", prefit=True).values for name in self.channels if known]
        nominal = np.concatenate(parts or [np.zeros(1)])
        if parts and np.isfinite(nominal).all() and self.grouped(nominal).any():
            label = "Nominal signal" + (rf" $\times$ {factor:g}" if factor not in (None, 1) else "")
            style = {"color": SIGNAL, "linestyle": "--", "zorder": 1.9, "label": label}
            self.draw_curve(ax, base + (factor or 1) * nominal, 1.8, **style)
            self.signal_peak = self.heights(base + (factor or 1) * nominal).max()
        elif factor:
            raise InputError("there is no nominal signal to draw in these bins")

    def set_scale(
        self, ax: Any, family: Mapping[str, ChannelFit], log: bool | None = None, depth: float = 0
    ) -> None:
        """Fit the vertical axis to the data and the prediction, which goes down to `depth`."""
        if self.points:
            if log:
                ax.set_yscale("log")
            return
        bins = self.curve()
        rates, data = bins.heights(bins.channel.expected), self.observed * self.scale
        top = max(rates.max(), (data + self.errors()[1] * self.scale)[self.used].max(initial=0))
        # A bin that expects next to nothing would stretch the axis over empty decades.
        own = self.heights(self.channel.expected)
        shown = np.maximum(own, 0.03 * self.scale)[self.used | (self.blind & (own > 0))]
        least = np.append(shown, data[self.used & (data > 0)]).min(initial=top or 1)
        if self.is_steep(family) if log is None else log:
            ax.set_yscale("log")
            # Even a flat channel gets two decades, and a small signal up to six.
            least = min(least, (top or 1) / 15, max(self.signal_peak, top / 1e5))
            ax.set_ylim(least / 8, 2 * (max(top, ax.dataLim.y1) or 1))
        else:
            bottom = min(depth, data[self.used].min(initial=0))
            ax.set_ylim(1.1 * bottom, 1.07 * max(top, ax.dataLim.y1) or 1)

    def mark(self, frame: Frame, mask: Bools, ink: Any, label: str) -> None:
        """Shade each stretch of the drawn bins in `mask`."""
        changes = np.diff(mask, prepend=False, append=False).nonzero()[0]
        for i, (low, high) in enumerate(self.edges[changes].reshape(-1, 2)):
            frame.shade(low, high, ink, None if i else label)

    def finish(self, frame: Frame, title: str | None = None, *, ylabel: str | None = None) -> Any:
        """Shade what is blind, and finish the frame with the data first in its legend."""
        ax, lower = frame.ax, frame.lower
        if self.points:
            margin = 0.05 * np.ptp(self.x) or 0.5
            ax.set_xlim(self.x.min() - margin, self.x.max() + margin)
        else:
            self.mark(frame, self.blind, BLIND, "Blind")
            ax.set_xlim(self.edges[0], self.edges[-1])
        if self.numbered:
            count = MaxNLocator(10, integer=True, steps=(1, 2, 5, 10), min_n_ticks=1)
            ticks = count.tick_values(self.edges[0], max(self.edges[-1] - 1, self.edges[0] + 1))
            ticks = ticks[(ticks >= self.edges[0]) & (ticks < self.edges[-1])]
            lower.set_xticks(ticks + 0.5, [f"{tick:.0f}" for tick in ticks])
            lower.set_xticks([], minor=True)
        entries = sorted(frame.entries(), key=lambda entry: entry[1] not in ("Data", SIMULATED))
        title = self.title if title is None else title
        return frame.finish(self.label, ylabel or self.counted, title, entries=entries)
