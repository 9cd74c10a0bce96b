"""The ranking of nuisances, and the parts of an interval."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from hepgof.arrays import whole_number
from hepgof.errors import InputError
from hepgof.methods.impacts.result import Impact, Impacts
from hepgof.methods.intervals.result import ScanResult
from hepgof.models.description import MAX_PARAMETERS
from hepgof.plot.canvas import Ready, colour, fit_rows, name_rows, pen, small, symbol
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.wording import PULL, with_errors
from hepgof.tables import rounded

FEWEST_ROWS = 4
"""The frame has room for this many rows at least, so that one bar does not fill it."""

PULLS = 0.5
"""The share of the frame's width that goes to the pulls."""


def ranking(result: Impacts, *, most: int = 15, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    """Draw the `most` important nuisances: their pulls on the left, their impacts on the right.

    A nuisance without a constraint has its fitted value in place of a pull. The two panels are
    the ``child_axes`` of the axes that are returned.

    Examples
    --------
    >>> result = hepgof.impacts(hepgof.examples.workspace())
    >>> len(hepgof.plot.ranking(result, most=5).get_yticklabels())
    5
    """
    if not (rows := result.nuisances[: whole_number(most, "most", 1, MAX_PARAMETERS)]):
        raise InputError("the model has no floating nuisance to rank")
    ax, height = (frame := _frame(ax, labels, result)).ax, max(len(rows), FEWEST_ROWS)
    _rows(ax, [row.name for row in rows], 0, 1)
    ax.set_xticks([])
    ax.set_xticks([], minor=True)
    panels = []
    for start, width in ((0.0, PULLS), (PULLS, 1 - PULLS)):
        panels.append(ax.inset_axes((start, -0.5, width, height), transform=ax.transData))
        panels[-1].set(facecolor="none", ylim=(height - 0.5, -0.5))
        panels[-1].yaxis.set_visible(False)
        panels[-1].tick_params(which="both", top=False, labelsize=small())
    left, frame.lower = panels
    entries = [*_pulls(left, rows), *_impacts(frame.lower, rows)]
    frame.finish(
        Ready(f"Impact on {symbol(result.parameter)}"), "", _title(result), entries=entries
    )
    size = min(frame.lower.xaxis.label.get_fontsize(), 1.25 * small())
    for each in panels:
        each.set_xlabel(each.get_xlabel(), loc="center", fontsize=size)
    return fit_rows(ax, [*left.texts, *frame.lower.texts])


def _frame(ax: Any, labels: Labels, result: Impacts | ScanResult) -> Frame:
    frame = Frame(ax, labels, result)
    frame.asimov |= isinstance(result, Impacts) and result.expected
    return frame


def _impacts(ax: Any, rows: Sequence[Impact]) -> list[tuple[Any, str]]:
    """Draw the shifts as bars, and return the legend's entries."""
    sides = [(row.up, row.down, row.prefit_up, row.prefit_down) for row in rows]
    shifts, entries = np.nan_to_num(np.array(sides, dtype=np.float64)).T, []
    before = bool(shifts[2:].any())
    # Up and down have half a row each, since both may move the parameter the same way.
    for k, (sign, shade) in enumerate((("+", colour(1)), ("-", colour(0)))):
        centres, name = np.arange(len(rows)) + 0.4 * k - 0.2, rf"${sign}1\sigma$"
        entries.append((ax.barh(centres, shifts[k], 0.4, color=(shade, 0.75), linewidth=0), name))
        if before:
            ax.barh(centres, shifts[2 + k], 0.4, fill=False, edgecolor=shade, linewidth=1)
    entries += [(Patch(fill=False, edgecolor="0.3"), "Pre-fit")] * before
    for i, row in enumerate(rows):
        if row.up is None or row.down is None:
            ax.text(0.97, i, "not fitted", ha="right", **_in_row(ax))
    reach = 1.15 * abs(shifts).max() or 1.0
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlim(-reach, reach)
    ax.xaxis.set_major_locator(
        MaxNLocator(5, steps=(1, 2, 3, 5, 10), symmetric=True, min_n_ticks=1)
    )
    return entries


def _pulls(ax: Any, rows: Sequence[Impact]) -> list[tuple[Any, str]]:
    """Draw the pulls with their errors, and return any entry for the legend."""
    pulls, errors = np.array([(row.pull, row.constraint) for row in rows], dtype=np.float64).T
    reach = max(2.6, 1.1 * np.nan_to_num(abs(pulls) + np.nan_to_num(errors)).max())
    (pulled,) = np.isfinite(pulls).nonzero()
    for x, ink in ((-1, "0.6"), (0, "0.3"), (1, "0.6")):
        ax.vlines([x] * pulled.size, pulled - 0.5, pulled + 0.5, color=ink, lw=0.8, ls=":")
    for i, row in enumerate(rows):
        if row.pull is None and row.value is not None:
            value = with_errors(row.value, (row.error,) * 2) if row.error else f"{row.value:.3g}"
            ax.text(0.5, i, value, ha="center", **_in_row(ax))
    ax.set(xlim=(-reach, reach), xlabel=PULL)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, prune="both", symmetric=True))
    size = pen(ax.figure.axes[0])
    style = {"color": "black", "markersize": 4 * size, "elinewidth": 1.2 * size, "capsize": 0}
    points = ax.errorbar(pulls, range(len(rows)), xerr=errors, fmt="o", **style)
    return [(points, "Pull")] * bool(pulled.size)


def _in_row(ax: Any) -> dict[str, Any]:
    return {"va": "center", "size": small(), "transform": ax.get_yaxis_transform()}


def breakdown(
    result: Impacts | ScanResult, *, most: int = 12, ax: Any = None, **labels: Unpack[Labels]
) -> Any:
    """Draw the parts of the 68% interval, with the `most` important groups of nuisances.

    Examples
    --------
    >>> result = hepgof.impacts(hepgof.examples.workspace(), groups={"all": "*"})
    >>> [each.get_text().split()[0] for each in hepgof.plot.breakdown(result).get_yticklabels()]
    ['Total', 'Statistical', 'Systematic', 'all']
    """
    if (parts := result.breakdown) is None:
        raise InputError("the result has no breakdown of its interval")
    rows = [("Total", parts.total, "0.25"), ("Statistical", parts.statistical, colour(0))]
    chosen = parts.has_envelope or any(parts.choice)
    rows += [("Choice of function", parts.choice, colour(3))] * chosen
    rows += [("Systematic", parts.systematic, colour(1))]
    groups = sorted(parts.groups.items(), key=lambda pair: -max(pair[1]))
    rows += [(*each, colour(2)) for each in groups[: whole_number(most, "most", 1, MAX_PARAMETERS)]]
    rows += [("In no group", parts.ungrouped, colour(4))] if parts.ungrouped else []
    names, sides, shades = zip(*rows, strict=True)
    frame, (down, up) = _frame(ax, labels, result), np.transpose(sides)
    frame.ax.barh(range(len(rows)), down + up, 0.6, left=-down, color=shades, linewidth=0)
    error = sum(parts.total) / 2
    ax, reach = frame.ax, 1.08 * max(parts.total)
    _rows(ax, names, -reach, reach)
    ax.vlines(0, -0.5, len(names) - 0.5, color="black", linewidth=0.8)
    numbers = [ax.text(1.02, i, _sides(each, error), **_in_row(ax)) for i, each in enumerate(sides)]
    label = Ready(f"Uncertainty on {symbol(result.parameter)}")
    return fit_rows(frame.finish(label, "", _title(result), entries=[]), numbers)


def _rows(ax: Any, names: Sequence[str], left: float, right: float) -> None:
    """Name the rows, and shade every other one."""
    name_rows(ax, names)
    ax.tick_params(axis="y", length=0)
    shaded = np.arange(0, len(names), 2)
    ax.barh(shaded, right - left, 1, left=left, color="0.94", linewidth=0, zorder=0)
    ax.set(xlim=(left, right), ylim=(max(len(names), FEWEST_ROWS) - 0.5, -0.5))


def _sides(sides: tuple[float, float], error: float) -> str:
    down, up = (rounded(each, error) for each in sides)
    return rf"$\pm${up}" if down == up else f"$-${down} $+${up}"


def _title(result: Impacts | ScanResult) -> str:
    """Return the best value with its interval."""
    if result.breakdown is None:
        return f"{symbol(result.parameter)} = {result.best:.3g}"
    return f"{symbol(result.parameter)} = {with_errors(result.best, result.breakdown.total)}"
