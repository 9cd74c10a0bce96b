"""The choice of orders in two variables."""

import itertools
from typing import Any, Unpack

import numpy as np
from matplotlib.patches import Rectangle

from hepgof.errors import InputError
from hepgof.methods.selection.orders import Selection, Step
from hepgof.plot.canvas import Ready, axis_label, colour, text
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels

CELL = 0.66
"""The side of an order's box, which leaves room for the arrows between the boxes."""


def on_grid(result: Selection) -> bool:
    """Say whether the orders of a selection are pairs."""
    return np.shape(result.steps[0].order) == (2,)


def order_grid(result: Selection, *, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    """Draw the orders in two variables that were tried, and the steps between them.

    A box has an order's deviance over its degrees of freedom, and the p-value of its fit.
    An arrow has the p-value of one step alone, and is bold if the climb took it. Steps of
    a look-ahead that were not taken are only in the table.

    Examples
    --------
    >>> import hist
    >>> axes = [hist.axis.Regular(5, 0, 1) for _ in range(2)]
    >>> plane = hist.Hist(*axes, data=np.outer([100, 150, 200, 250, 300], np.ones(5)))
    >>> result = hepgof.select_order(plane, Polynomial, dimensions=2, toys=100)
    >>> hepgof.plot.order_grid(result).get_title()
    'Polynomial((1, 0)) is chosen'
    """
    if not on_grid(result):
        raise InputError("a grid needs orders in two variables; for one, use plot.orders")
    ax, taken = (frame := Frame(ax, labels, result)).ax, set(itertools.pairwise(result.path))
    columns, rows = np.max([step.order for step in result.steps], axis=0) + 1
    # In points: a box is then wide enough for 11 characters, and high enough for 3 lines.
    width, height = ax.get_position().size * ax.figure.get_size_inches() * 72
    size = min(width / columns / 10.5, height / rows / 6, height / 25)
    for step in result.steps:
        _box(ax, step, text(result.quote(step.gof)), size, chosen=step is result.chosen)
        for branch in step.branches:
            start, end = np.array(step.order), np.array(branch.order)
            bold = (step.order, branch.order) in taken
            if bold or (end - start).sum() == 1:
                _arrow(ax, start, end, text(result.quote(branch.test)), size, bold=bold)
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(-0.5, rows - 0.5))
    ax.set(xticks=range(columns))
    ax.set(yticks=range(rows))
    ax.minorticks_off()
    outcome = f"{text(result.chosen.label)} is chosen" if result.chosen else "No order is chosen"
    outcome += ", and fits poorly" * result.poor_fit
    x, y = (Ready(f"Order in {name}") for name in _variables(result))
    return frame.finish(x, y, outcome, full=True)


def _variables(result: Selection) -> list[str]:
    """Name the two variables by the axes of the data, if those say which they are."""
    fits = (step.fit.channels.values() for step in result.steps if step.fit)
    axes = next((each.axes for own in fits for each in own if len(each.axes) == 2), ())
    names = [axis_label(axis.label.partition(" [")[0]) for axis in axes]
    return names if names and all(names) else ["the first variable", "the second variable"]


def _box(ax: Any, step: Step, pvalue: str, size: float, *, chosen: bool) -> None:
    x, y = np.array(step.order)
    fill = (colour(0), 0.45) if chosen else "0.92"
    ax.add_patch(Rectangle((x - CELL / 2, y - CELL / 2), CELL, CELL, facecolor=fill))
    words = "no fit" if step.deviance is None else f"{step.deviance:.1f} / {step.ndof}"
    if step.gof_pvalue is not None:
        words += f"\nfit p {pvalue}"
    ax.text(x, y, words, ha="center", va="center", size=size)


def _arrow(ax: Any, start: Any, end: Any, label: str, size: float, *, bold: bool) -> None:
    inset = (end - start) / abs(end - start).max() * CELL / 2
    ink = "black" if bold else "0.45"
    style = {"arrowstyle": "->", "color": ink, "linewidth": 2.2 if bold else 1}
    ax.annotate("", end - inset, start + inset, arrowprops=style)
    level = start[1] == end[1]
    ax.annotate(
        label,
        (start + end) / 2,
        (0, 4) if level else (5, 0),
        textcoords="offset points",
        ha="center" if level else "left",
        va="bottom" if level else "center",
        color=ink,
        size=0.85 * size,
    )
