"""Bias, coverage, spurious signal and nuisance pulls."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from hepgof.arrays import whole_number
from hepgof.errors import InputError
from hepgof.methods.bias.result import ACCEPTABLE_BIAS, BiasRow, BiasStudy
from hepgof.methods.bias.spurious import SpuriousSignal
from hepgof.models.description import MAX_PARAMETERS
from hepgof.plot.canvas import colour, fit_rows, marker, name_rows, pen, text
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.matrices import PER_BIN, draw_matrix, write_cells
from hepgof.plot.view import fit_of
from hepgof.plot.wording import PULL
from hepgof.toys.pvalues import ONE_SIGMA


def _against_injected(
    result: BiasStudy,
    fit: str | None,
    frame: Frame,
    label: str,
    value: Callable[[BiasRow], tuple[float, float]],
) -> Any:
    ax = frame.ax
    rows = [row for row in result.rows if row.fit == (fit or result.rows[0].fit)]
    if not rows:
        raise InputError(f"the study has no fit called {fit!r}")
    truths, injected = (
        list(dict.fromkeys(r.truth for r in rows)),
        sorted({r.injected for r in rows}),
    )
    gap = 0.5 * min(np.diff(injected), default=1) / len(truths)
    for i, truth in enumerate(truths):
        x, y, errors = np.transpose(
            [(row.injected, *value(row)) for row in rows if row.truth == truth]
        )
        ax.errorbar(
            x + gap * (i - (len(truths) - 1) / 2),
            y,
            errors,
            fmt=marker(i),
            markersize=pen(ax) * (6 if len(truths) <= 16 else 4.5),
            elinewidth=pen(ax),
            color=colour(i),
            label=text(truth),
        )
    ax.set_xticks(injected)
    ax.set_xticks([], minor=True)
    reach = gap * (len(truths) / 2 + 1)
    low, high = ax.dataLim.intervaly
    ax.set_xlim(injected[0] - reach, injected[-1] + reach)
    ax.set_ylim(low - 0.1 * (high - low), high + 0.1 * (high - low))
    return frame.finish("Injected signal", label, f"Truth, fitted with {text(rows[0].fit)}")


def bias(
    result: BiasStudy, fit: str | None = None, *, ax: Any = None, **labels: Unpack[Labels]
) -> Any:
    """Draw the bias against the injected signal, for one `fit` (by default the envelope).

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> model = hepgof.spectrum(data, background=PowerLaw(), signal=peak)
    >>> result = hepgof.bias_study(model, injected=[0, 1], toys=200)
    >>> ax = hepgof.plot.bias(result)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('Injected signal', 'Bias / error')
    """
    frame = Frame(ax, labels, result)
    ax = frame.ax
    ax.axhspan(-ACCEPTABLE_BIAS, ACCEPTABLE_BIAS, color="0.9", label="Passes")
    return _against_injected(
        result, fit, frame, "Bias / error", lambda row: (row.bias, row.bias_error)
    )


def coverage(
    result: BiasStudy, fit: str | None = None, *, ax: Any = None, **labels: Unpack[Labels]
) -> Any:
    """Draw the coverage of the 68% interval against the injected signal, as `bias` does.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> model = hepgof.spectrum(data, background=PowerLaw(), signal=peak)
    >>> result = hepgof.bias_study(model, injected=[0, 1], toys=200)
    >>> ax = hepgof.plot.coverage(result)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('Injected signal', 'Coverage')
    """
    frame = Frame(ax, labels, result)
    ax = frame.ax
    ax.axhline(ONE_SIGMA, color="grey", linestyle="--", label="Nominal")
    return _against_injected(
        result, fit, frame, "Coverage", lambda row: (row.coverage, row.coverage_error)
    )


def bias_matrix(
    result: BiasStudy, injected: float | None = None, *, ax: Any = None, **labels: Unpack[Labels]
) -> Any:
    """Draw the bias for each truth and fit, at one signal (by default the last).

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> model = hepgof.spectrum(data, background=PowerLaw(), signal=peak)
    >>> result = hepgof.bias_study(model, injected=[0, 1], toys=200)
    >>> ax = hepgof.plot.bias_matrix(result, injected=1)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('Fit', 'Truth')
    """
    injected = result.rows[-1].injected if injected is None else injected
    pulls = {(row.truth, row.fit): row.bias for row in result.rows if row.injected == injected}
    if not pulls:
        raise InputError(f"the study injected no signal of {injected:g}")
    truths, fits = (list(dict.fromkeys(names)) for names in zip(*pulls, strict=True))
    matrix = np.array([[pulls.get((truth, fit), np.nan) for fit in fits] for truth in truths])
    frame, label = Frame(ax, labels, result), f"Bias / error at a signal of {injected:g}"
    draw_matrix(frame, matrix, truths, fits, label, extend="both")
    return write_cells(frame.finish("Fit", "Truth", full=True), bold=ACCEPTABLE_BIAS)


def spurious(result: SpuriousSignal, *, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    """Draw each candidate's spurious signal against the mass, over its own allowed size.

    Examples
    --------
    >>> edges = np.linspace(100, 180, 81)
    >>> template = (-1e4 * np.diff((edges / 100) ** -3.5), edges)  # a power law
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> result = hepgof.spurious_signal(template, [Bernstein(1), PowerLaw()], signal=peak)
    >>> ax = hepgof.plot.spurious(result)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('', 'Spurious signal / allowed')
    """
    frame = Frame(ax, labels, result)
    ax = frame.ax
    ax.axhspan(-1, 1, color="0.9", label="Allowed")
    # Side by side, so that the bars do not hide each other.
    gap = 0.3 * min(np.diff(result.masses), default=0) / len(result.rows)
    for i, row in enumerate(result.rows):
        label = text(row.name) + " (chosen)" * (row is result.chosen)
        label += " (a fit failed)" * bool(row.reason)
        heights, errors = row.yields / row.allowed, row.template_errors / row.allowed
        ax.errorbar(
            result.masses + gap * (i - (len(result.rows) - 1) / 2),
            heights,
            errors,
            fmt=f"{marker(i)}-",
            linewidth=1.4 * pen(ax),
            elinewidth=0.7 * pen(ax),
            markersize=4 * pen(ax),
            color=colour(i),
            label=label,
        )
    ax.use_sticky_edges = False
    ax.margins(0.05)
    return frame.finish(result.label, "Spurious signal / allowed")


def nuisances(
    result: Any, *, most: int = 30, per_bin: bool = False, ax: Any = None, **labels: Unpack[Labels]
) -> Any:
    """Draw the `most` pulled or constrained nuisances of a fit, or of a result that holds one.

    They are ranked by how far the fit has moved an end of their interval: the size of the pull,
    plus the share of the constraint's width that was lost.

    Parameters
    ----------
    per_bin
        Rank the parameters of single bins with the others. Without it they are drawn only if
        there are no others, or, five at most, if they are pulled by more than 2.

    Examples
    --------
    >>> model = hepgof.from_pyhf(hepgof.examples.workspace())
    >>> ax = hepgof.plot.nuisances(hepgof.fit(model), most=5, per_bin=True)
    >>> len(ax.get_yticklabels())
    5
    """
    fit = fit_of(result)
    if not (pulls := fit.pulls):
        raise InputError("the fit has no constrained parameter")
    widths = {name: (fit.errors[name] or 0) / fit.constraints[name][1] for name in pulls}
    ranked = sorted(pulls, key=lambda name: -abs(pulls[name]) - max(1 - (widths[name] or 1), 0))
    single = [name for name in ranked if PER_BIN.search(name)]
    if not per_bin and len(single) < len(ranked):
        left = {*single}.difference([name for name in single if abs(pulls[name]) > 2][:5])
        ranked = [name for name in ranked if name not in left]
    names = ranked[: whole_number(most, "most", 1, MAX_PARAMETERS)]
    ax, errors = (frame := Frame(ax, labels, result)).ax, [widths[name] for name in names]
    for reach, shade in ((2.0, "0.93"), (1.0, "0.82")):
        ax.fill_betweenx((-0.5, len(names) - 0.5), -reach, reach, color=shade, linewidth=0)
    ax.errorbar(
        [pulls[name] for name in names],
        range(len(names)),
        xerr=errors,
        fmt="o",
        color="black",
        markersize=4 * pen(ax),
        elinewidth=pen(ax),
    )
    name_rows(ax, names)
    ax.tick_params(axis="y", length=0)
    reach = max(2.3, 1.08 * abs(ax.dataLim.intervalx).max())
    ax.set_xlim(-reach, reach)
    title = f"{len(names)} of {len(pulls)} nuisances" * (len(names) < len(pulls))
    return fit_rows(frame.finish(PULL, "", title, full=True))
