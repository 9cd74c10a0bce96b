"""Data with their fits."""

from typing import Any, Unpack

import numpy as np

from hepgof.errors import InputError
from hepgof.methods.intervals.result import ScanResult
from hepgof.methods.peak import PeakFit
from hepgof.methods.selection.orders import Selection, Step
from hepgof.methods.selection.rules import HOPELESS
from hepgof.methods.selection.verdicts import fit_level
from hepgof.plot.binning import Rebin
from hepgof.plot.bins import SIMULATED, has_signal
from hepgof.plot.canvas import BACKGROUND, SIGNAL, colour, pen, text
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.rivals import among, by_rank
from hepgof.plot.view import View, fit_of


def fit(
    result: Any,
    channel: str | None = None,
    *,
    log: bool | None = None,
    signal: float | None = None,
    rebin: Rebin = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw one channel's data, and the fit with its uncertainty, over the residuals.

    Parameters
    ----------
    result
        A fit, or a result that holds one. The residuals of a `GofResult` allow for the
        fit, and its worst window is marked. Any other result, and merged bins, give each
        bin's plain significance.
    channel
        By default the first that is not all blind.
    log
        Whether the counts have a logarithmic axis; by default, if the prediction spans a factor
        of 100 in any channel of the fit, so that all of them look alike.
    signal
        Draw so many times the nominal signal on the background. By default once if the fit has
        no signal, as when it is blind; 0 for never.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> model = hepgof.spectrum(data, background=PowerLaw(), signal=peak)
    >>> ax = hepgof.plot.fit(hepgof.fit(model))
    >>> [text.get_text() for text in ax.get_legend().texts]
    ['Data', 'Fit', 'Background', 'Uncertainty']
    """
    fitted = fit_of(result)
    view, frame = View(fitted.channels, channel, rebin), Frame(ax, labels, result)
    view.measure(frame)
    ax, curve = frame.ax, view.curve()
    both = has_signal(view.channel) and not view.points
    ink = SIGNAL if both else BACKGROUND
    view.draw_data(ax, label=SIMULATED if isinstance(result, PeakFit) else "Data")
    view.draw_curve(ax, view.channel.expected, color=ink, label="Fit", zorder=3)
    if both:
        view.draw_curve(ax, view.background, color=BACKGROUND, linestyle="--", label="Background")
    view.draw_nominal(ax, fitted, signal, view.background)
    curve.draw_band(ax, curve.band(fitted), facecolor=(ink, 0.25), label="Uncertainty")
    view.set_scale(ax, fitted.channels, log)
    view.draw_misfit(frame, result, colour(8))
    return view.finish(frame)


def cumulatives(
    result: Any,
    channel: str | None = None,
    *,
    axis: int | str = 0,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw the two cumulatives that the KS and AD tests compare, over their difference.

    The arguments are those of `stack`.

    Examples
    --------
    >>> model = hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw())
    >>> ax = hepgof.plot.cumulatives(hepgof.gof(model, toys=100))
    >>> [text.get_text() for text in ax.get_legend().texts]
    ['Data', 'Fit', 'Largest distance']
    """
    view, ax = (
        View(fit_of(result).channels, channel, axis=axis),
        (frame := Frame(ax, labels, result)).ax,
    )
    lower, edges = frame.panel("Data \N{MINUS SIGN} fit", 0), view.edges
    data, model = (
        np.append(0, np.cumsum(each))
        for each in (view.observed * view.used, view.grouped(view.channel.expected) * view.used)
    )
    data, model = data / (data[-1] or 1), model / (model[-1] or 1)
    ax.plot(edges, data, color="black", linewidth=1.5 * pen(ax), label="Data")
    ax.plot(edges, model, color=colour(0), linewidth=1.5 * pen(ax), linestyle="--", label="Fit")
    lower.plot(edges, data - model, color="black", linewidth=1.2 * pen(ax))
    ax.set_ylim(0, 1.04)
    largest = abs(data - model).argmax()
    lower.vlines(edges[largest], 0, (data - model)[largest], color=colour(1), linewidth=3)
    ax.plot([], [], color=colour(1), linewidth=3, label="Largest distance")
    return view.finish(frame, ylabel="Cumulative share")


def orders(
    result: Selection,
    channel: str | None = None,
    *,
    rebin: Rebin = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw the orders over the data, and the residuals of the chosen (or else closest) one.

    Other orders whose fit has a p-value below 0.001 are left out.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.select_order(data, PowerLaw, blind=(120, 130), toys=100)
    >>> ax = hepgof.plot.orders(result)
    >>> ax.get_ylabel()
    'Events / GeV'
    """
    if not (fits := {step: step.fit for step in result.steps if step.fit}):
        raise InputError("no order could be fitted")
    shown = result.chosen or min(fits, key=lambda step: fits[step].deviance)
    near = [step for step in fits if step is shown or not _hopeless(step)]
    view, frame = View(fits[shown].channels, channel, rebin), Frame(ax, labels, result)
    view.measure(frame)
    ax, mark = frame.ax, " (chosen, poor fit)" if result.poor_fit else " (chosen)"
    view.draw_data(ax)
    for i, step in enumerate(sorted(near, key=lambda step: step is not shown)):
        label = text(step.label) + mark * (step is result.chosen)
        style: dict[str, Any] = {"linewidth": 1.1, "linestyle": "--"} if i else {"linewidth": 2}
        expected = fits[step].channels[view.name].expected
        view.draw_curve(ax, expected, color=colour(i), label=label, **style)
    view.set_scale(ax, fits[shown].channels)
    lower = frame.panel("Residual", 0)
    view.draw_residuals(lower, view.residuals(view.channel.expected), colour(0))
    far = len(fits) - len(near)
    words = [view.title] + ["No order is chosen"] * (result.chosen is None)
    words += [f"{far} far from the data not drawn"] * bool(far)
    return view.finish(frame, "\n".join(words))


def _hopeless(step: Step) -> bool:
    return step.gof_pvalue is not None and fit_level(step.gof) < HOPELESS


def members(
    result: ScanResult,
    channel: str | None = None,
    *,
    rebin: Rebin = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw the fit with each member of an envelope, over the data less the best background.

    Of many members, those that fit best are named and the others are grey. Several axes are
    summed onto the first.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> background = hepgof.Envelope([PowerLaw(), Exponential()])
    >>> model = hepgof.spectrum(data, background=background, signal=peak)
    >>> ax = hepgof.plot.members(hepgof.scan(model))
    >>> [text.get_text() for text in ax.get_legend().texts]
    ['Data', 'PowerLaw(1) (best)', 'Exponential(1)', 'Best background']
    """
    first = next((name for each in result.members.values() for name in each.expected), None)
    view, frame = View(result.fit.channels, channel or first, rebin, 0), Frame(ax, labels, result)
    view.measure(frame)
    ax, lower, background = frame.ax, frame.panel("Data \N{MINUS SIGN} bkg.", 0), view.background
    view.draw_data(ax)
    view.draw_data(lower, background, None)
    ranked = (result.members[name] for name in by_rank(result) if name in result.members)
    fits = [each for each in ranked if view.name in each.expected]
    chosen = (result.choice or {}).items()
    fits.sort(key=lambda each: (each.envelope, each.member) not in chosen)
    curves = {each.member: each.expected[view.name] for each in fits}
    for i, (name, expected) in enumerate((curves or {"Fit": view.channel.expected}).items()):
        label, style = among(i, len(curves), text(name) + " (best)" * bool(fits and i == 0))
        style |= {"linewidth": 2, "zorder": 4} if i == 0 else {}
        view.draw_curve(ax, expected, label=label, **style)
        view.draw_curve(lower, expected - background, **style)
    view.draw_curve(ax, background, color="0.3", linestyle="--", label="Best background")
    view.set_scale(ax, result.fit.channels)
    # The data set the range: a poor member may run off it.
    errors = view.errors() * view.scale * [[-1], [1]]
    ends = (view.observed * view.scale - view.heights(background) + errors)[:, view.used]
    ends = np.append(ends, view.curve().heights(view.channel.expected - background))
    lower.set_ylim(ends.min() - 0.08 * np.ptp(ends), ends.max() + 0.08 * np.ptp(ends))
    return view.finish(frame)
