"""Matrices of numbers between -1 and 1: the correlations of a fit."""

import re
from collections.abc import Sequence
from typing import Any, Unpack

import matplotlib as mpl
import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import InputError, unknown
from hepgof.methods.fit import FitResult
from hepgof.plot.canvas import LETTER, fit_rows, name_columns, name_rows
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.view import fit_of

PER_BIN = re.compile(r"^prop_bin|_bin_\d+$|(?<!\.covariance)(?<!\.ratio)\[\d+\]$")
"""The names that builders and cards give to one bin's parameter. Two others count eigenvectors."""

SMALLEST_FONT = 3.5
"""In points. Numbers that would be smaller are left to the colours."""


def correlations(
    result: Any,
    parameters: Sequence[str] | None = None,
    *,
    threshold: float = 0,
    most: int | None = None,
    per_bin: bool = False,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw the correlations of a fit's parameters, from its `covariance`.

    Those that are fixed, at a bound or without an error have none. The parameter of interest
    comes first, and stays whatever the `threshold`.

    Parameters
    ----------
    result
        A fit, or a result that holds one.
    parameters
        Those to draw, in order. By default all that do not belong to a single bin.
    threshold
        Keep only the parameters with at least this correlation with another, of either sign.
    most
        Keep only so many, from the most correlated pair down. By default 20, or all `parameters`.
    per_bin
        Include the parameters of single bins, such as those of the simulation's statistics.

    Examples
    --------
    >>> ax = hepgof.plot.correlations(hepgof.fit(hepgof.examples.workspace()))
    >>> len(ax.get_yticklabels())
    3
    """
    fit, named = fit_of(result), parameters is not None
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold must be between 0 and 1, not {threshold!r}")
    if most is not None and (not isinstance(most, int) or most < 2):
        raise InputError(f"most must be a whole number of 2 or more, not {most!r}")
    if named and per_bin:
        raise InputError("give parameters or per_bin, not both")
    known = correlated(fit, per_bin=named or per_bin)
    names = [*dict.fromkeys([parameters] if isinstance(parameters, str) else parameters or known)]
    for name in set(names).difference(known):
        if name in fit.values:
            raise InputError(f"{name!r} has no correlations: it is fixed, at a bound or left open")
        raise unknown("parameter", name, known)
    matrix = _matrix(fit, names)
    first = names.index(fit.poi) if fit.poi in names else None
    kept = _strongest(matrix, first, threshold, most or (len(names) if named else 20))
    if len(kept) < 2:
        raise InputError("fewer than two parameters are left to correlate")
    frame, shown = Frame(ax, labels, result), [names[i] for i in kept]
    draw_matrix(frame, matrix[np.ix_(kept, kept)], shown, shown, "Correlation")
    title = f"{len(kept)} most correlated of {len(names)}" if len(kept) < len(names) else None
    return write_cells(frame.finish("", "", title, full=True))


def correlated(fit: FitResult, *, per_bin: bool = False) -> list[str]:
    """Name the parameters that have correlations, with that of interest first."""
    names = (n for n in fit.values if fit.errors[n] and n not in fit.at_bound)
    found = (name for name in names if per_bin or name == fit.poi or not PER_BIN.search(name))
    return sorted(found, key=lambda name: name != fit.poi)


def _matrix(fit: FitResult, names: list[str]) -> Floats:
    if fit.covariance is None:
        raise InputError("the fit has too many parameters to hold their covariance")
    place = {name: i for i, name in enumerate(fit.values)}
    rows = np.array([place[name] for name in names], dtype=np.intp)
    errors = np.sqrt(fit.covariance[rows, rows])
    return np.asarray(fit.covariance[np.ix_(rows, rows)] / np.outer(errors, errors))


def _strongest(matrix: Floats, first: int | None, threshold: float, most: int) -> list[int]:
    """Return the positions of `first` and of whole pairs, the most correlated while they fit."""
    rows, columns = np.triu_indices(len(matrix), 1)
    sizes, kept = abs(matrix[rows, columns]), set() if first is None else {first}
    for pair in np.argsort(-sizes, kind="stable")[: (sizes >= threshold).sum()]:
        if len(kept) == min(most, len(matrix)):
            break
        if len(grown := kept | {int(rows[pair]), int(columns[pair])}) <= most:
            kept = grown
    return sorted(kept)


def draw_matrix(
    frame: Frame,
    matrix: Floats,
    rows: Sequence[str],
    columns: Sequence[str],
    label: str,
    **bar: Any,
) -> None:
    """Paint a matrix in colours from -1 to 1, with its names and its scale."""
    ax = frame.ax
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="none")
    frame.colourbar(image, label, **bar)
    name_rows(ax, rows, 0.5)
    name_columns(ax, columns, largest=ax.get_yticklabels()[0].get_fontsize(), share=0.65)
    ax.tick_params(which="both", length=0)


def write_cells(ax: Any, bold: float = np.inf) -> Any:
    """Write the numbers into a finished matrix, those beyond `bold` in bold. Return the axes."""
    matrix = np.ma.filled(fit_rows(ax).images[0].get_array(), np.nan)
    width, height = 72 * ax.bbox.size / ax.figure.dpi / matrix.shape[::-1]
    size = min(width / (5.6 * LETTER), 0.7 * height, 0.8 * mpl.rcParams["font.size"])
    for (i, j), value in np.ndenumerate(matrix) if size >= SMALLEST_FONT else ():
        words = "" if np.isnan(value) else f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")
        ink, weight = (
            "white" if abs(value) > 0.6 else "black",
            "bold" if abs(value) > bold else None,
        )
        style = {"color": ink, "weight": weight, "size": size, "in_layout": False}
        ax.text(j, i, words, ha="center", va="center", **style)
    return ax
