"""The limits of many models: bands over one mass, or the exclusion in a plane of two."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Unpack

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.tri import Triangulation

from hepgof.arrays import Floats
from hepgof.errors import InputError
from hepgof.methods.search.limit_table import LimitTable
from hepgof.plot.canvas import INNER_BAND, OUTER_BAND, colour, fit_rows, name_rows, pen, symbol
from hepgof.plot.drawing import OBSERVABLE, Drawing
from hepgof.plot.frame import Frame
from hepgof.plot.inference import AtMass, limit_bands, limit_on
from hepgof.plot.labels import Labels, with_unit

MOST_ROWS = 60
"""The models whose names fit beside one figure."""

FARTHEST = 1e6
"""Stands in for an infinite limit, between which and its neighbours nothing can be interpolated."""

BANDS = (
    "The upper limit on {parameter} for each model, with the median and the 68% and 95% ranges "
    "that are expected without a signal. A model is excluded where the limit is below 1."
)
PLANE = (
    "The {kind} upper limit on {parameter}, interpolated between the models, which are the dots. "
    "The lines are where a limit is 1, and the models on their blue side are excluded."
)

_SHADES = LinearSegmentedColormap.from_list("exclusion", [colour(0), "white", colour(2)])
_LINES: list[tuple[str, tuple[int, ...], dict[str, Any]]] = [
    ("Observed", (0,), {"linestyle": "solid", "linewidth": 2.5}),
    ("Expected", (3,), {"linestyle": "dashed", "linewidth": 1.8}),
    (r"Expected $\pm1\sigma$", (2, 4), {"linestyle": "dotted", "linewidth": 1.2}),
]


def limit_table(
    result: LimitTable,
    *,
    cross_section: AtMass = None,
    theory: AtMass = None,
    log: bool | None = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    r"""Draw the limits of `upper_limits`, in the way that suits the values of its models.

    Over one mass they are bands, and over two a map with the exclusion contours. Those are
    where the logarithm of a limit, taken as linear on the Delaunay triangles of the models,
    is 0. Any other models get a row each. Those that failed are marked.

    Parameters
    ----------
    cross_section, theory, log
        As for `limits`. The first two need models over one mass, and a map takes none.

    Examples
    --------
    >>> background, data = ([100], [0, 1]), ([105], [0, 1])
    >>> models = {
    ...     mass: hepgof.from_histograms(background, data, signal=([9000 / mass], [0, 1]))
    ...     for mass in (200, 400, 600)
    ... }
    >>> ax = hepgof.plot.limit_table(hepgof.upper_limits(models, toys=0), unit="GeV")
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('mass [GeV]', '95% CL limit on $\\mu$')
    """
    names, places = _coordinates(result)
    if not names and len(result.rows) > MOST_ROWS:
        raise InputError(f"{len(result.rows)} models on neither a line nor a plane cannot be drawn")
    if len(names) != 1 and (cross_section is not None or theory is not None):
        raise InputError("cross_section and theory need models that differ in one mass")
    if len(names) == 2 and log is not None:
        raise InputError("log does not apply to a map, whose colours are always logarithmic")
    frame = Frame(ax, labels, result)
    if len(names) == 2:
        return _plane(frame, result, names, places)
    if not names:
        return _rows(frame, result, log)
    order = np.argsort(places[:, 0])
    masses, limits = places[order, 0], [result.rows[i].limit for i in order]
    label = limit_bands(frame.ax, masses, limits, cross_section, theory, log)
    if cross_section is None and theory is None:
        frame.ax.axhline(1, color=colour(1), linewidth=1, label=f"{symbol(result.parameter)} = 1")
    if failed := [mass for mass, limit in zip(masses, limits, strict=True) if limit is None]:
        along = frame.ax.get_xaxis_transform()
        style = {"color": colour(1), "clip_on": False, "label": "Failed"}
        frame.ax.plot(failed, [0.03] * len(failed), "x", transform=along, **style)
    return frame.finish(names[0], label)


def drawings(result: LimitTable) -> Iterator[tuple[str, Drawing]]:
    """Yield the plot with its title, if the models allow one."""
    names, draw = _coordinates(result)[0], partial(limit_table, result)
    if len(names) == 2:
        kind = "expected" if np.isnan(_limits(result)[:, 0]).all() else "observed"
        caption = PLANE.format(kind=kind, parameter=result.parameter)
        yield "exclusion", Drawing(draw, caption, OBSERVABLE)
    elif names:
        yield "limits", Drawing(draw, BANDS.format(parameter=result.parameter), OBSERVABLE)
    elif len(result.rows) <= MOST_ROWS:
        yield "limits", Drawing(draw, BANDS.format(parameter=result.parameter))


def _coordinates(result: LimitTable) -> tuple[list[str], Floats]:
    """Return the one or two numbers that tell the models apart; none if there are no such."""
    columns = zip(
        result.labels, zip(*(row.values for row in result.rows), strict=True), strict=True
    )
    varying = [(label, values) for label, values in columns if len({*values}) > 1]
    numeric = all(isinstance(x, float) for _, values in varying for x in values)
    distinct = len({row.values for row in result.rows}) == len(result.rows)
    if not (numeric and distinct and len(varying) in (1, 2)):
        return [], np.empty((0, 0))
    names, places = [label for label, _ in varying], np.array([x for _, x in varying]).T
    fitted = _scaled(places)[[row.limit is not None for row in result.rows]]
    if len(names) == 2 and np.linalg.matrix_rank(fitted - fitted[0], tol=1e-6) < 2:
        # The models lie on a line, as at a fixed mass splitting.
        alone = len({*places[:, 0]}) == len(places)
        return names[:alone], places[:, :1]
    return names, places


def _scaled(places: Floats) -> Floats:
    return np.asarray((places - places.min(axis=0)) / np.ptp(places, axis=0))


def _limits(result: LimitTable) -> Floats:
    """Return the observed and the five expected limits of each model; NaN for what is missing."""
    rows = [(r.limit.observed, *r.limit.expected) if r.limit else [None] * 6 for r in result.rows]
    return np.array(rows, dtype=np.float64)


def _quantity(result: LimitTable) -> str:
    return limit_on(result.cl, symbol(result.parameter))


def _plane(frame: Frame, result: LimitTable, names: list[str], places: Floats) -> Any:
    ax, limits = frame.ax, np.minimum(_limits(result), FARTHEST)
    fitted, blind = ~np.isnan(limits[:, 3]), np.isnan(limits[:, 0]).all()
    # In scaled coordinates, so that the units of the two do not decide who is a neighbour.
    triangles = Triangulation(*_scaled(places)[fitted].T).triangles

    x, y = places[fitted].T

    def surface(column: int) -> tuple[Triangulation, Floats]:
        values = limits[fitted, column]
        holes = np.isnan(values[triangles]).any(axis=1)
        return Triangulation(x, y, triangles, holes), np.nan_to_num(values, nan=1)

    mesh, shown = surface(3 if blind else 0)
    reach = float(np.clip(np.exp(abs(np.log(shown)).max()), 3, 100))
    # The colours are symmetric about a limit of 1.
    levels = np.linspace(-1, 1, 41) * np.log(reach)
    logs = np.clip(np.log(shown), 0.999 * levels[0], 0.999 * levels[-1])
    ax.tricontourf(mesh, logs, levels, cmap=_SHADES, vmin=levels[0], vmax=levels[-1])
    scale = ScalarMappable(LogNorm(1 / reach, reach), _SHADES)
    ticks = LogLocator(subs=(1, 2, 5) if reach < 20 else (1,))
    frame.colourbar(scale, "Expected " * bool(blind) + _quantity(result), ticks=ticks)
    bar: Any = scale.colorbar
    bar.formatter = StrMethodFormatter("{x:g}")
    bar.minorformatter = NullFormatter()
    entries = []
    for label, columns, style in _LINES[bool(blind) :]:
        crossing = [each for each in map(surface, columns) if each[1].min() < 1 < each[1].max()]
        for mesh, values in crossing:
            ax.tricontour(
                mesh, np.log(values), [0], colors="black", **{f"{k}s": v for k, v in style.items()}
            )
        entries += [(Line2D([], [], color="black", **style), label)] * bool(crossing)
    ax.plot(x, y, ".", color="0.3", markersize=3, clip_on=False)
    if not fitted.all():
        entries.append(
            (ax.plot(*places[~fitted].T, "x", color=colour(1), clip_on=False)[0], "Failed")
        )
    ax.set(
        xlim=(places[:, 0].min(), places[:, 0].max()), ylim=(places[:, 1].min(), places[:, 1].max())
    )
    unit = frame.labels.get("unit")
    return frame.finish(names[0], with_unit(names[1], unit)[0], entries=entries)


def _rows(frame: Frame, result: LimitTable, log: bool | None) -> Any:
    ax, limits, y = frame.ax, _limits(result), np.arange(len(result.rows))
    finite = limits[np.isfinite(limits)]
    top = finite.max(initial=1)
    limits = np.minimum(limits, 100 * top)
    for low, high, shade, n in ((1, 5, OUTER_BAND, 2), (2, 4, INNER_BAND, 1)):
        width, label = limits[:, high] - limits[:, low], rf"Expected $\pm{n}\sigma$"
        ax.barh(y, width, 0.7, limits[:, low], color=shade, label=label)
    ax.vlines(limits[:, 3], y - 0.35, y + 0.35, color="black", linestyle="--", label="Expected")
    if not np.isnan(limits[:, 0]).all():
        ax.plot(
            limits[:, 0],
            y,
            "o",
            color="black",
            markersize=pen(ax) * min(5, 120 / y.size),
            label="Observed",
        )
    ax.vlines(1, -0.5, y.size - 0.5, color=colour(1), label=f"{symbol(result.parameter)} = 1")
    least = finite.min(initial=1)
    if top > 30 * least if log is None else log:
        ax.set(xscale="log", xlim=(least / 2, 2 * top))
    else:
        ax.set_xlim(0, 1.1 * top)
    ax.tick_params(axis="y", length=0)
    name_rows(ax, (row.name + " (failed)" * (row.limit is None) for row in result.rows))
    return fit_rows(frame.finish(_quantity(result), ""))
