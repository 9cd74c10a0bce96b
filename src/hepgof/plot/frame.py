"""The frame around every plot: its axes, their labels, the legend and the experiment's label."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from hepgof.plot.canvas import axis_label, pen, small
from hepgof.plot.labels import OF_EXPERIMENT, Labels, Stamp, check, with_unit
from hepgof.plot.room import make_room
from hepgof.plot.wording import is_asimov

PLAIN = 1e-3, 1e6
"""Axes that end between these have their numbers written out."""


class Ticks(ScalarFormatter):
    """Numbers that each carry their power of ten, so that none stands in a corner of the frame."""

    def __init__(self) -> None:
        super().__init__(useOffset=False)
        self.set_scientific(False)

    def __call__(self, x: float, pos: int | None = None) -> str:
        """Write one number."""
        reach = max(map(abs, self.axis.get_view_interval()))  # type: ignore[union-attr]
        if abs(x) < 1e-12 * reach:
            x = 0.0
        if PLAIN[0] <= reach < PLAIN[1]:
            return super().__call__(x, pos)
        power = math.floor(math.log10(abs(x)) + 1e-12) if x else 0
        return rf"$\mathdefault{{{x / 10**power:.9g}{{\times}}10^{{{power}}}}}$" if x else "0"


class Frame:
    """The axes of one plot, and what the caller asked to have written on them.

    A plot takes ``ax=None, **labels: Unpack[Labels]``, starts with ``Frame(ax, labels, result)``,
    draws on its ``ax``, sets the limits that the data need, and returns ``frame.finish(...)``.
    The figure of a result from Asimov data says so, whatever its title.
    """

    def __init__(self, ax: Any, labels: Labels, result: Any = None) -> None:
        check(labels)
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        self.ax = self.lower = ax
        self.labels, self.asimov = labels, is_asimov(result)
        self.shaded: list[Any] = []

    def panel(self, label: str, level: float | None = None) -> Any:
        """Split a lower panel off the axes, with a line at any `level`, and return it."""
        ax = self.ax
        if place := ax.get_subplotspec():
            grid = place.subgridspec(2, 1, height_ratios=(3, 1), hspace=0.02)
            ax.set_subplotspec(grid[0])
            self.lower = ax.figure.add_subplot(grid[1], sharex=ax)
        else:
            self.lower = ax.inset_axes((0, -0.36, 1, 0.33), sharex=ax)
        ax.tick_params(labelbottom=False)
        self.lower.set_ylabel(label, loc="center", fontsize=0.75 * ax.yaxis.label.get_fontsize())
        self.lower.yaxis.set_major_locator(MaxNLocator(4, steps=(1, 2, 5, 10), prune="upper"))
        if level is not None:
            self.lower.axhline(level, color="0.4", linewidth=0.7 * pen(ax), zorder=1.5)
        return self.lower

    def shade(self, low: float, high: float, colour: Any, label: str | None = None) -> None:
        """Shade a stretch of the horizontal axis, behind all else in each panel."""
        for ax in dict.fromkeys([self.ax, self.lower]):
            span = ax.axvspan(
                low, high, facecolor=colour, edgecolor="0.8", linewidth=0.5, zorder=0, label=label
            )
            self.shaded += [span] * (ax is self.ax)

    def entries(self) -> list[tuple[Any, str]]:
        """Return the handle and the name of all that was drawn with a ``label``."""
        return [*zip(*self.ax.get_legend_handles_labels(), strict=True)]

    def horizontal(self, label: str) -> tuple[str, str]:
        """Return the label and the unit of the horizontal axis, given the plot's own label."""
        given = self.labels.get("xlabel")
        return with_unit(label if given is None else given, self.labels.get("unit"))

    def colourbar(self, image: Any, label: str, **options: Any) -> None:
        """Add the scale of a map."""
        self.ax.figure.colorbar(image, ax=self.ax, label=label, format=Ticks(), **options)

    def finish(
        self,
        x: str,
        y: str,
        title: str | None = None,
        *,
        entries: Sequence[tuple[Any, str]] | None = None,
        full: bool = False,
    ) -> Any:
        """Label the axes, add the legend and the experiment's label, and return the axes.

        Parameters
        ----------
        x, y
            The plot's own labels. `x` is escaped here, as a histogram's label is; `y` and
            `title` are drawn as they are, so users' names in them go through `canvas.text`.
        title
            Of the legend.
        entries
            The legend's handles and names; by default, all that was drawn with a ``label``.
        full
            The frame has no room to spare, as in a map: the `title` goes above it, under the
            experiment's label, and no legend is added. Otherwise its top rises to make room.
        """
        ax, lower, given = self.ax, self.lower, self.labels.get("ylabel")
        lower.set_xlabel(self.horizontal(x)[0])
        ax.set_ylabel(y if given is None else axis_label(given))
        if (given := self.labels.get("title")) is not None:
            title = "\n".join(map(axis_label, given.splitlines()))
        title = "\n".join(["Asimov data"] * self.asimov + (title or "").splitlines())
        for axis in (lower.xaxis, ax.yaxis, lower.yaxis):
            if type(axis.get_major_formatter()) is ScalarFormatter:
                axis.set_major_formatter(Ticks())
        lift = _head(ax, title) if full and title else 0
        stamped = any(self.labels.get(key) is not None for key in OF_EXPERIMENT)
        stamp = Stamp(ax, self.labels, above=full, lift=lift) if stamped else None
        self._lay_out()
        _thin(lower.xaxis)
        words = stamp.place() if stamp else []
        if full:
            excess = ax.title.get_window_extent().width / ax.bbox.width
            ax.title.set_fontsize(ax.title.get_fontsize() / min(max(excess, 1), 2))
            return ax
        entries = self.entries() if entries is None else entries
        make_room(ax, words, entries if entries or title else None, title, self.shaded)
        return ax

    def _lay_out(self) -> None:
        """Give the frame the size that it will have, and keep long labels within it."""
        figure = self.ax.figure.figure
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        for inset in self.ax.child_axes:
            inset.apply_aspect(inset.get_axes_locator()(inset, None))
        for ax in {self.ax, self.lower}:
            frame, across, up = (
                each.get_window_extent() for each in (ax, ax.xaxis.label, ax.yaxis.label)
            )
            for label, excess in (
                (ax.xaxis.label, across.width / frame.width),
                (ax.yaxis.label, up.height / frame.height),
            ):
                label.set_fontsize(label.get_fontsize() / min(max(excess, 1), 2))


def _thin(axis: Any) -> None:
    """Take fewer ticks until their numbers stand apart."""
    if not isinstance(locator := axis.get_major_locator(), MaxNLocator):
        return
    for count in (6, 5, 4, 3, 2):
        numbers = axis.get_ticklabels()
        widest = max(each.get_window_extent().width for each in numbers) if numbers else 0
        step = abs(np.diff(axis.get_ticklocs()[:2]) / np.diff(axis.get_view_interval())).sum()
        if 1.25 * widest <= step * axis.axes.bbox.width:
            return
        locator.set_params(nbins=count)


def _head(ax: Any, title: str) -> float:
    """Put a title right above the frame, and return the height that it takes, in points."""
    ax.set_title(", ".join(title.splitlines()), fontsize=small(), y=1, pad=0.45 * small())
    return 1.5 * small()
