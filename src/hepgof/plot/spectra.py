"""Data with their fits."""

from typing import Any, Unpack

import numpy as np

from hepgof.methods.gof.result import GofResult
from hepgof.methods.intervals.result import ScanResult
from hepgof.methods.selection.orders import Selection
from hepgof.plot.binning import Rebin
from hepgof.plot.canvas import colour, text
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.view import View, fit_of


def fit(
    result: Any,
    channel: str | None = None,
    *,
    rebin: Rebin = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw one channel's data and fit, over the residuals.

    Parameters
    ----------
    result
        A fit, or a result that holds one. The residuals of a `GofResult` allow for the
        fit; any other gives each bin's plain significance.
    channel
        By default the first that is not all blind.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> model = hepgof.spectrum(data, background=PowerLaw(), signal=peak)
    >>> ax = hepgof.plot.fit(hepgof.fit(model))
    >>> [text.get_text() for text in ax.get_legend().texts]
    ['Fit', 'Background', 'Data']
    """
    view, ax = View(fit_of(result).channels, channel, rebin), (frame := Frame(ax, labels)).ax
    view.measure(frame)
    lower, found = frame.panel("Residual"), view.channel
    view.draw_data(ax)
    view.draw_curve(ax, found.expected, color=colour(0), label="Fit")
    if (
        found.background is not None
        and not view.points
        and (found.background != found.expected).any()
    ):
        view.draw_curve(ax, found.background, color=colour(1), linestyle="--", label="Background")
    calibrated = isinstance(result, GofResult) and view.whole
    residuals = result.residuals[view.name] if calibrated else view.residuals(found.expected)
    view.draw_residuals(lower, residuals, colour(0))
    return view.finish(frame, text(view.name))


def cumulatives(
    result: Any,
    channel: str | None = None,
    *,
    axis: int | str = 0,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw the two cumulatives that the KS and AD tests compare, over their difference.

    The arguments are those of `projection`.

    Examples
    --------
    >>> model = hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw())
    >>> ax = hepgof.plot.cumulatives(hepgof.gof(model, toys=100))
    >>> [text.get_text() for text in ax.get_legend().texts]
    ['Data', 'Fit', 'Largest distance']
    """
    view, ax = View(fit_of(result).channels, channel, axis=axis), (frame := Frame(ax, labels)).ax
    lower, edges = frame.panel("Data - fit"), view.edges
    data, model = (
        np.append(0, np.cumsum(each))
        for each in (view.observed * view.used, view.grouped(view.channel.expected) * view.used)
    )
    data, model = data / (data[-1] or 1), model / (model[-1] or 1)
    ax.plot(edges, data, color="black", label="Data")
    ax.plot(edges, model, color=colour(0), linestyle="--", label="Fit")
    lower.plot(edges, data - model, color="black")
    largest = abs(data - model).argmax()
    lower.vlines(edges[largest], 0, (data - model)[largest], color=colour(1), linewidth=3)
    ax.plot([], [], color=colour(1), linewidth=3, label="Largest distance")
    return view.finish(frame, view.title, ylabel="Cumulative share")


def orders(
    result: Selection,
    channel: str | None = None,
    *,
    rebin: Rebin = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw each order over the data, and the residuals of the chosen (or else last) one.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.select_order(data, PowerLaw, blind=(120, 130), toys=100)
    >>> ax = hepgof.plot.orders(result)
    >>> ax.get_ylabel()
    'Events / GeV'
    """
    fits = [(step, step.fit) for step in result.steps if step.fit]
    shown = next((i for i, (step, _) in enumerate(fits) if step is result.chosen), len(fits) - 1)
    view, ax = View(fits[shown][1].channels, channel, rebin), (frame := Frame(ax, labels)).ax
    view.measure(frame)
    lower = frame.panel("Residual")
    view.draw_data(ax)
    mark = " (chosen, poor fit)" if result.poor_fit else " (chosen)"
    for i, (step, fitted) in enumerate(fits):
        label = text(step.label) + mark * (step is result.chosen)
        style = {"linewidth": 2.5} if i == shown else {"linewidth": 1.3, "linestyle": "--"}
        view.draw_curve(
            ax, fitted.channels[view.name].expected, color=colour(i), label=label, **style
        )
    view.draw_residuals(lower, view.residuals(view.channel.expected), colour(shown))
    return view.finish(frame)


def members(
    result: ScanResult,
    channel: str | None = None,
    *,
    rebin: Rebin = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw the fit with each member of an envelope, over the data less the best background.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> background = hepgof.Envelope([PowerLaw(), Exponential()])
    >>> model = hepgof.spectrum(data, background=background, signal=peak)
    >>> ax = hepgof.plot.members(hepgof.scan(model))
    >>> [text.get_text() for text in ax.get_legend().texts]
    ['PowerLaw(1) (best)', 'Exponential(1)', 'Best background', 'Data']
    """
    first = next((name for each in result.members.values() for name in each.expected), None)
    view, ax = View(result.fit.channels, channel or first, rebin), (frame := Frame(ax, labels)).ax
    view.measure(frame)
    lower, found = frame.panel("Data - bkg."), view.channel
    background = found.expected if found.background is None else found.background
    view.draw_data(ax)
    view.draw_data(lower, background, None)
    curves = {
        m.member: m.expected[view.name] for m in result.members.values() if view.name in m.expected
    }
    for i, (name, expected) in enumerate((curves or {"Fit": found.expected}).items()):
        best = name in (result.choice or {}).values() and np.allclose(
            expected, found.expected, rtol=1e-3
        )
        style = {"color": colour(i), "linewidth": 2.5 if best else 1.3, "zorder": 3 + best}
        view.draw_curve(ax, expected, label=text(name) + " (best)" * best, **style)
        view.draw_curve(lower, expected - background, **style)
    view.draw_curve(ax, background, color="grey", linestyle="--", label="Best background")
    return view.finish(frame, text(view.name))
