"""Distributions of toys, with the observed value."""

import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from matplotlib.ticker import MaxNLocator

from hepgof.arrays import Floats
from hepgof.errors import InputError, unknown
from hepgof.methods.gof.result import GofResult
from hepgof.methods.search.significance import Significance
from hepgof.methods.search.wording import pvalue_text, unreached
from hepgof.methods.selection.compare import Comparison
from hepgof.methods.selection.families import Order
from hepgof.methods.selection.orders import Selection
from hepgof.plot.canvas import colour, fit_rows, marker, name_rows, pen, text
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.wording import equals
from hepgof.toys.pvalues import upper_bound

MOST_CHANNELS = 50

FAR = 2
"""Data that are further from the toys than so many times their range become an arrow."""


def _toys(
    frame: Frame,
    samples: Mapping[str, Floats],
    observed: Any,
    pvalue: str | None,
    label: str,
    *,
    tail: float | None = None,
    weights: Mapping[str, Floats] = {},
    outlined: str | None = None,
    log: bool = False,
) -> Any:
    finite = np.concatenate([each[np.isfinite(each)] for each in samples.values()])
    if not finite.size:
        raise InputError("there are no toys to draw")
    edges = np.histogram_bin_edges(finite, 40)
    ax, top, width = frame.ax, 0.0, 1.6 * pen(frame.ax)
    # Probabilities go down to below the tail.
    bottom = max(min(1e-4, (tail or 1e-9) / 100), 1e-100) if weights else 0.5 * log
    for i, (name, values) in enumerate(samples.items()):
        counts = np.histogram(values, edges, weights=weights.get(name))[0]
        style: dict[str, Any] = {"fill": True, "alpha": 0.6}
        style = {"linewidth": width} if name == outlined else style
        ax.stairs(counts, edges, color=colour(i), label=name, **style)
        top = max(top, counts.max())
    ax.set_yscale("log" if log else "linear")
    ax.set_ylim(bottom, top * (2 if log else 1.05))
    if not log:
        ax.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=(1, 2, 5, 10)))
    low, high, span = edges[0], edges[-1], np.ptp(edges)
    if observed is not None:
        name = "Data" + (f", {equals(pvalue)}" if pvalue else "")
        style = {"color": "black", "linewidth": width, "label": name}
        if low - FAR * span <= observed <= high + FAR * span:
            ax.plot([observed] * 2, [bottom, top], **style)
        else:
            side, level = (1 if observed > high else -1), (bottom * top) ** 0.5 if log else top / 2
            start = (high if side > 0 else low) + 0.05 * side * span
            style["label"] = name.replace("Data", f"Data at {observed:.4g}")
            head = {"marker": "><"[side < 0], "markevery": [1], "markersize": 5 * width}
            ax.plot([start, start + 0.25 * side * span], [level] * 2, **style, **head)
    low, high = ax.dataLim.intervalx
    ax.set_xlim(low - 0.04 * (high - low), high + 0.04 * (high - low))
    return frame.finish(label, "Probability per bin" if weights else "Toys")


def gof(
    result: GofResult,
    test: str | None = None,
    *,
    channel: str | None = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw the toys of a goodness-of-fit test, with the observed value.

    Parameters
    ----------
    test
        By default all, in a new figure whose axes are returned; with `ax`, the first.
    channel
        By default the total.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 10.0, 11.0, 10.0], errors=1)
    >>> ax = hepgof.plot.gof(hepgof.gof(model, toys=200), "saturated")
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('saturated statistic', 'Toys')
    """
    if channel is not None and channel not in result.channels:
        raise unknown("channel", channel, result.channels)
    tests = result.tests if channel is None else result.channels[channel]
    names = [name for name, each in tests.items() if each.samples.size] or [next(iter(tests))]
    if test is None and ax is None and len(names) > 1:
        import matplotlib.pyplot as plt

        rows, (width, height) = math.ceil(len(names) / 2), plt.rcParams["figure.figsize"]
        figure = plt.figure(figsize=(1.6 * width, 0.7 * rows * height), layout="constrained")
        grid = [figure.add_subplot(rows, 2, i + 1) for i in range(len(names))]
        return np.array(
            [
                gof(result, n, channel=channel, ax=a, **labels)
                for n, a in zip(names, grid, strict=True)
            ]
        )
    if (name := test or names[0]) not in tests:
        raise unknown("test", name, tests)
    found = tests[name]
    return _toys(
        Frame(ax, labels, result),
        {"Toys": found.samples},
        found.statistic,
        found.pvalue_text,
        f"{text(name)} statistic",
    )


def pvalues(result: GofResult, *, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    """Draw each test's p-value in total and by channel; of many channels, the 50 worst.

    Examples
    --------
    >>> model = hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw())
    >>> ax = hepgof.plot.pvalues(hepgof.gof(model, toys=100))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('p-value', '')
    """
    if not result.toys:
        raise InputError("there are no toys to draw")

    ax, worst = (
        (frame := Frame(ax, labels, result)).ax,
        set(result.worst_channels()[:MOST_CHANNELS]),
    )
    rows = [
        ("all channels", result.tests),
        *((c, t) for c, t in result.channels.items() if c in worst),
    ]
    size = pen(ax) * min(6, 150 / len(rows))
    shown = [name for name, test in result.tests.items() if test.pvalue]
    for i, name in enumerate(shown):
        own = [tests[name] for _, tests in rows]
        found = np.array([each.pvalue or np.nan for each in own])
        bounds = np.array([unreached(each) for each in own])
        # Each test has its own height in a row, so that equal values do not hide each other.
        y = np.arange(len(rows)) + 0.6 * (i - (len(shown) - 1) / 2) / len(shown)
        style = {"color": colour(i), "markersize": size, "linestyle": "none"}
        ax.plot(np.where(bounds, np.nan, found), y, marker=marker(i), label=text(name), **style)
        if bounds.any():
            style["markersize"] = 2 * size
            most = [upper_bound(each.samples.size) for each in own if unreached(each)]
            ax.plot(most, y[bounds], marker=r"$\leftarrow$", **style)
    ax.plot([0.05] * 2, [-0.5, len(rows) - 0.5], color="grey", linestyle="--", label="0.05")
    ax.grid(axis="y", color="0.9", linestyle="-", linewidth=0.5)
    ax.set_axisbelow(True)
    ax.set_xscale("log")
    ax.set_xlim(min(0.5 / result.toys, 0.01), 1.3)
    blind = {name for name, each in result.fit.channels.items() if not each.used.any()}
    name_rows(ax, (name + " (blind)" * (name in blind) for name, _ in rows))
    # In a box, or its markers would pass for p-values of the rows behind it.
    frame.finish("p-value", "").get_legend().set_frame_on(True)
    ax.get_legend().get_frame().set(alpha=1, edgecolor="0.6")
    return fit_rows(ax)


def step(
    result: Selection, order: Order | None = None, *, ax: Any = None, **labels: Unpack[Labels]
) -> Any:
    """Draw the toys of the step up from `order`; by default from the chosen one.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.select_order(data, PowerLaw, blind=(120, 130), toys=100)
    >>> ax = hepgof.plot.step(result, order=1)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('Drop in deviance to a higher order', 'Toys')
    """
    steps = {each.order: each for each in result.steps}
    if order is not None and order not in steps:
        raise unknown("order", order, map(str, steps))
    found = result.leading if order is None else steps[order]
    label = "Fisher's F" if result.rule == "fisher" else "Drop in deviance"
    samples = {f"Toys from {text(found.label)}": found.step.samples}
    label += " to a higher order"
    pvalue = None if found.step_pvalue is None else result.quote(found.step)
    return _toys(Frame(ax, labels, result), samples, found.step.statistic, pvalue, label, log=True)


def comparison(result: Comparison, *, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    """Draw the likelihood ratio under both hypotheses.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> null, other = (hepgof.spectrum(data, background=Bernstein(k)) for k in (2, 3))
    >>> result = hepgof.compare(null, other, toys=100)
    >>> ax = hepgof.plot.comparison(result)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('Deviance, null - alternative', 'Toys')
    """
    samples = {"Null": result.null_samples, "Alternative": result.alternative_samples}
    frame, pvalue = Frame(ax, labels, result), pvalue_text(result) if result.pvalue else None
    return _toys(frame, samples, result.statistic, pvalue, "Deviance, null - alternative")


def significance(result: Significance, *, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    """Draw the discovery statistic of the toys, without the signal and with it.

    With weighted toys, both are drawn as probabilities.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> ax = hepgof.plot.significance(hepgof.significance(model, toys=200))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('$q_0$', 'Toys')
    """
    observed, pvalue, bound = result.statistic, result.pvalue, result.is_bound
    samples, weights = {"Background only": result.samples}, {}
    signal, outlined = result.signal_samples, "With signal"
    if toys := result.weighted:
        name = "Background only, weighted"
        shown = toys.samples <= max(1.3 * (observed or 0), signal.max(initial=1))
        samples = {name: toys.samples[shown]}
        weights[name] = np.exp(toys.log_weights[shown]) / toys.samples.size
        weights[outlined] = np.ones(signal.size) / signal.size
    if signal.size:
        samples[outlined] = signal
    return _toys(
        Frame(ax, labels, result),
        samples,
        observed,
        None if pvalue is None else "< " * bound + f"{pvalue:.2g}",
        "$q_0$",
        tail=pvalue,
        weights=weights,
        outlined=outlined,
        log=True,
    )
