"""Confidence regions in the plane of two parameters."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, Unpack

import numpy as np
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from hepgof.arrays import Floats, as_floats
from hepgof.errors import InputError
from hepgof.methods.contours.outlines import Outline
from hepgof.methods.contours.result import ContourResult
from hepgof.plot.canvas import colour, symbol, text
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels

STYLES = ("-", "--", ":", "-.")
PADDING = 0.08


def contour(
    result: ContourResult | Mapping[str, ContourResult],
    *,
    reference: ArrayLike | Mapping[str, ArrayLike] | None = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw the contours and the best fit of a result, or of several by name.

    A thin grey line is a bound that cuts a region. An open region runs off the frame.

    Parameters
    ----------
    reference
        A pair of values to mark as the Standard Model, or such pairs by name.

    Examples
    --------
    >>> signals = {"a": ([10, 0], [0, 1, 2]), "b": ([0, 10], [0, 1, 2])}
    >>> background, data = ([100, 100], [0, 1, 2]), ([160, 170], [0, 1, 2])
    >>> result = hepgof.contour(hepgof.from_histograms(background, data, signal=signals))
    >>> ax = hepgof.plot.contour(result, reference=(1, 1))
    >>> [each.get_text() for each in ax.get_legend().get_texts()]
    ['68% CL', '95% CL', 'Best fit', 'Standard Model']
    """
    results, marks = _named(result), _references(reference)
    first = next(iter(results.values()))
    ax = (frame := Frame(ax, labels, results)).ax
    levels = sorted({each.cl for own in results.values() for each in own.outlines})
    styles, entries = dict(zip(levels, cycle(STYLES))), []
    for i, (name, own) in enumerate(results.items()):
        for outline in own.outlines:
            _draw(ax, outline, own.bounds, colour(i), styles[outline.cl])
        ax.plot(*own.best, "P", color=colour(i), markersize=9, markeredgewidth=0, zorder=4)
        entries += [(Line2D([], [], color=colour(i), linewidth=2), text(name))] * bool(name)
    key = "black" if entries else colour(0)
    entries += [(Line2D([], [], color=key, lw=2, ls=styles[cl]), _level(cl)) for cl in levels]
    entries.append((Line2D([], [], color=key, marker="P", ms=9, mew=0, ls=""), "Best fit"))
    for (name, point), marker in zip(marks.items(), cycle("*Dso^v")):
        size = 13 if marker == "*" else 7
        (handle,) = ax.plot(*point, marker, color="black", markersize=size, zorder=3)
        entries.append((handle, text(name)))
    outlines = [each for own in results.values() for each in own.outlines]
    if len(failed := np.vstack([each.failed for each in outlines])):
        entries.append((ax.plot(*failed.T, "x", color="0.3")[0], "Fit failed"))

    points = [*marks.values(), *(np.array(own.best) for own in results.values())]
    _set_limits(ax, np.vstack(points), outlines)
    approximate = any(own.reason and own.method != "toys" for own in results.values())
    title = text("Approximate: no toys") if approximate else None
    x, y = first.parameters
    return frame.finish(symbol(x), symbol(y), title, entries=entries)


def _named(result: ContourResult | Mapping[str, ContourResult]) -> dict[str, ContourResult]:
    results = dict(result) if isinstance(result, Mapping) else {"": result}
    if not results or not all(isinstance(each, ContourResult) for each in results.values()):
        raise InputError("give a result of contour, or a dict of them by name")
    if len(pairs := {each.parameters: None for each in results.values()}) > 1:
        raise InputError(f"the results are for different parameters: {', '.join(map(str, pairs))}")
    return results


def _references(reference: ArrayLike | Mapping[str, ArrayLike] | None) -> dict[str, Floats]:
    if reference is None:
        return {}
    named = reference if isinstance(reference, Mapping) else {"Standard Model": reference}
    marks = {name: as_floats(point, "reference") for name, point in named.items()}
    if not all(each.shape == (2,) and np.isfinite(each).all() for each in marks.values()):
        raise InputError(f"a reference is a pair of finite numbers, not {reference!r}")
    return marks


def _level(cl: float) -> str:
    # One sigma is 68% in every paper, but 99.7% must not become 100%.
    return text(f"{100 * cl:.{2 if cl < 0.7 else 4}g}% CL")


def _draw(ax: Any, outline: Outline, bounds: Floats, shade: str, style: str) -> None:
    """Draw the lines of one level, and apart from them their stretches along the bounds."""
    for line in outline.lines:
        at_bound = line[:, None] == bounds
        along = (at_bound[1:] & at_bound[:-1]).any(axis=(1, 2)).nonzero()[0]
        ax.plot(*np.insert(line, along + 1, np.nan, axis=0).T, color=shade, ls=style, lw=2)
        for i in along:
            ax.plot(*line[i : i + 2].T, color="0.6", linewidth=1, zorder=1)


def _set_limits(ax: Any, points: Floats, outlines: Sequence[Outline]) -> None:
    """Show the `points` and all lines, with a margin on the sides where the regions close."""
    points = np.vstack([points, *(line for each in outlines for line in each.lines)])
    ends = np.array([points.min(axis=0), points.max(axis=0)])
    closed = np.isfinite([each.extent for each in outlines]).all(axis=0)
    widths = np.ptp(ends, axis=0)
    ends += np.where(widths > 0, PADDING * widths * closed, 1) * [[-1], [1]]
    ax.set(xlim=ends[:, 0], ylim=ends[:, 1])
