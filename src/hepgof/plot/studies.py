"""Bias, coverage, spurious signal and nuisance pulls."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from hepgof.errors import InputError
from hepgof.methods.bias.result import ACCEPTABLE_BIAS, BiasRow, BiasStudy
from hepgof.methods.bias.spurious import SpuriousSignal
from hepgof.plot.canvas import colour, name_rows, text
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.view import fit_of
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
    gap = 0.25 * min(np.diff(injected), default=1) / len(truths)
    for i, truth in enumerate(truths):
        x, y, errors = np.transpose(
            [(row.injected, *value(row)) for row in rows if row.truth == truth]
        )
        ax.errorbar(
            x + gap * (i - (len(truths) - 1) / 2),
            y,
            errors,
            fmt="o",
            color=colour(i),
            label=text(truth),
        )
    ax.set_xticks(injected)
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
    frame = Frame(ax, labels)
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
    frame = Frame(ax, labels)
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
    ax, matrix = (
        (frame := Frame(ax, labels)).ax,
        np.array([[pulls.get((truth, fit), np.nan) for fit in fits] for truth in truths]),
    )
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    for (i, j), pull in np.ndenumerate(matrix):
        weight, ink = (
            "bold" if abs(pull) > ACCEPTABLE_BIAS else None,
            "white" if abs(pull) > 0.6 else "black",
        )
        ax.text(
            j,
            i,
            "-" if np.isnan(pull) else f"{pull:+.2f}",
            ha="center",
            va="center",
            color=ink,
            weight=weight,
            size="small",
        )
    ax.set_xticks(range(len(fits)), map(text, fits), rotation=30, ha="right", fontsize="small")
    ax.set_xticks([], minor=True)
    name_rows(ax, truths)
    frame.colourbar(image, f"Bias / error at a signal of {injected:g}", extend="both")
    return frame.finish("Fit", "Truth", full=True)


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
    ('Mass', 'Spurious signal / allowed')
    """
    frame = Frame(ax, labels)
    ax = frame.ax
    ax.axhspan(-1, 1, color="0.9", label="Allowed")
    for i, row in enumerate(result.rows):
        label = text(row.name) + " (chosen)" * (row is result.chosen)
        label += " (a fit failed)" * bool(row.reason)
        heights, errors = row.yields / row.allowed, row.template_errors / row.allowed
        ax.errorbar(
            result.masses, heights, errors, fmt="o-", markersize=4, color=colour(i), label=label
        )
    return frame.finish("Mass", "Spurious signal / allowed")


def nuisances(result: Any, *, most: int = 30, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    """Draw the `most` pulled nuisances of a fit, or of a result that holds one.

    Examples
    --------
    >>> model = hepgof.from_pyhf(hepgof.examples.workspace())
    >>> ax = hepgof.plot.nuisances(hepgof.fit(model), most=5)
    >>> len(ax.get_yticklabels())
    5
    """
    fit = fit_of(result)
    if not (pulls := fit.pulls):
        raise InputError("the fit has no constrained parameter")
    ax, names = (
        (frame := Frame(ax, labels)).ax,
        sorted(pulls, key=lambda name: -abs(pulls[name]))[:most],
    )
    errors = [(fit.errors[name] or 0) / fit.constraints[name][1] for name in names]
    ax.axvspan(-2, 2, color="0.93")
    ax.axvspan(-1, 1, color="0.82")
    ax.errorbar(
        [pulls[name] for name in names], range(len(names)), xerr=errors, fmt="o", color="black"
    )
    name_rows(ax, names)
    return frame.finish(r"$(\hat\theta - \theta_0)\,/\,\Delta\theta$", "", full=True)
