"""The ranking of nuisances, and the parts of an interval."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.ticker import MaxNLocator

from hepgof.arrays import whole_number
from hepgof.errors import InputError
from hepgof.methods.impacts.result import Impact, Impacts
from hepgof.methods.intervals.result import ScanResult
from hepgof.models.description import MAX_PARAMETERS
from hepgof.plot.canvas import colour, name_rows, text
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.tables import measured, rounded

FEWEST_ROWS = 4
"""The frame has room for this many rows at least, so that one bar does not fill it."""

NAMES = 0.4
"""The share of the figure's width that the names may take."""


def ranking(result: Impacts, *, most: int = 15, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    """Draw the impacts of the `most` important nuisances, with their pulls and constraints.

    The pulls have a second axis. A nuisance without a constraint has no pull, and its fitted
    value stands beside its name.

    Examples
    --------
    >>> result = hepgof.impacts(hepgof.examples.workspace())
    >>> len(hepgof.plot.ranking(result, most=5).get_yticklabels())
    5
    """
    if not (rows := result.nuisances[: whole_number(most, "most", 1, MAX_PARAMETERS)]):
        raise InputError("the model has no floating nuisance to rank")
    frame = Frame(ax, labels)
    ax, y = frame.ax, np.arange(len(rows))
    sides = [(row.up, row.down, row.prefit_up, row.prefit_down) for row in rows]
    shifts, entries = np.nan_to_num(np.array(sides, dtype=np.float64)).T, []
    # Up and down have half a row each, since both may move the parameter the same way.
    for k, (sign, shade) in enumerate((("+", colour(0)), ("-", colour(2)))):
        centres, name = y + 0.4 * k - 0.2, rf"${sign}1\sigma$"
        entries.append((ax.barh(centres, shifts[k], 0.4, color=shade, linewidth=0), name))
        if shifts[2:].any():
            boxes = ax.barh(centres, shifts[2 + k], 0.4, fill=False, edgecolor=shade, linewidth=1)
            entries.append((boxes, f"{name} pre-fit"))
    reach = 1.08 * abs(shifts).max() or 1.0
    if any(row.pull is not None for row in rows):
        entries.append((_pulls(ax, rows, reach), "Pull"))
    _rows(ax, [row.name for row in rows], [*map(_aside, rows)], reach)
    frame.finish(f"Impact on {result.parameter}", "", _title(result), entries=entries)
    return _fit_names(ax)


def _aside(row: Impact) -> str:
    if row.up is None or row.down is None:
        return " (not fitted)"
    if row.pull is None and row.value is not None:
        return " = " + measured(row.value, row.error).replace("+-", r"$\pm$")
    return ""


def _pulls(ax: Any, rows: Sequence[Impact], reach: float) -> Any:
    """Draw the pulls across a frame that ends at `reach`, with their axis below its own."""
    pulls, errors = np.array([(row.pull, row.constraint) for row in rows], dtype=np.float64).T
    unit = reach / max(2.2, 1.05 * np.nanmax(abs(pulls) + np.nan_to_num(errors)))
    ax.vlines([-unit, unit], -0.5, len(rows) - 0.5, color="0.4", linestyle=":", linewidth=1)
    second = ax.secondary_xaxis("bottom", functions=(lambda x: x / unit, lambda x: x * unit))
    size = ax.xaxis.label.get_fontsize()
    second.spines["bottom"].set_position(("outward", 3.3 * size))
    second.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    second.set_xlabel(r"Pull, $(\hat\theta - \theta_0)\,/\,\Delta\theta$")
    style = {"color": "black", "markersize": 0.3 * size, "elinewidth": 1.2, "capsize": 0}
    return ax.errorbar(unit * pulls, range(len(rows)), xerr=unit * errors, fmt="o", **style)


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
    rows += [("Choice of function", parts.choice, colour(3))] * any(parts.choice)
    rows += [("Systematic", parts.systematic, colour(1))]
    groups = sorted(parts.groups.items(), key=lambda pair: -max(pair[1]))
    rows += [(*each, colour(2)) for each in groups[: whole_number(most, "most", 1, MAX_PARAMETERS)]]
    rows += [("In no group", parts.ungrouped, colour(4))] if parts.ungrouped else []
    names, sides, shades = zip(*rows, strict=True)
    frame, (down, up) = Frame(ax, labels), np.transpose(sides)
    frame.ax.barh(range(len(rows)), down + up, 0.6, left=-down, color=shades, linewidth=0)
    error = sum(parts.total) / 2
    asides = ["  " + _sides(each, error) for each in sides]
    _rows(frame.ax, names, asides, 1.08 * max(parts.total))
    frame.finish(f"Uncertainty on {result.parameter}", "", _title(result), entries=[])
    return _fit_names(frame.ax)


def _rows(ax: Any, names: Sequence[str], asides: Sequence[str], reach: float) -> None:
    """Name the rows, shade every other one, and centre the frame on 0."""
    name_rows(ax, names)
    ax.set_yticklabels([text(name) + aside for name, aside in zip(names, asides, strict=True)])
    labels, room = ax.get_yticklabels(), NAMES * ax.figure.bbox.width
    excess = max(1, *(each.get_window_extent().width / room for each in labels))
    ax.tick_params(axis="y", length=0, labelsize=labels[0].get_fontsize() / excess)
    shaded = np.arange(0, len(names), 2)
    ax.barh(shaded, 2 * reach, 1, left=-reach, color="0.94", linewidth=0, zorder=0)
    ax.vlines(0, -0.5, len(names) - 0.5, color="black", linewidth=0.8)
    ax.set(xlim=(-reach, reach), ylim=(max(len(names), FEWEST_ROWS) - 0.5, -0.5))


def _fit_names(ax: Any) -> Any:
    """Shrink the names to the rows, which have given room to the legend."""
    pitch = 72 * ax.bbox.height / ax.figure.dpi / np.ptp(ax.get_ylim())
    ax.tick_params(axis="y", labelsize=min(ax.get_yticklabels()[0].get_fontsize(), 0.9 * pitch))
    return ax


def _sides(sides: tuple[float, float], error: float) -> str:
    down, up = (rounded(each, error) for each in sides)
    return rf"$\pm${up}" if down == up else f"$-${down} $+${up}"


def _title(result: Impacts | ScanResult) -> str:
    """Return the best value with its interval."""
    name = "Expected: " * (isinstance(result, Impacts) and result.expected) + text(result.parameter)
    if result.breakdown is None:
        return f"{name} = {result.best:.3g}"
    error = sum(result.breakdown.total) / 2
    return f"{name} = {rounded(result.best, error)} {_sides(result.breakdown.total, error)}"
