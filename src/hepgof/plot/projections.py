"""A channel with several axes, seen along one of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.arrays import Floats, as_floats
from hepgof.builders.backgrounds import NAME
from hepgof.builders.regions import ESTIMATED
from hepgof.errors import InputError, unknown
from hepgof.methods.fit import ChannelFit, FitResult
from hepgof.plot.canvas import axes, colour, legend, panel_below, text
from hepgof.plot.view import View, fit_of, pick_channel

MOST_LAYERS = 5
"""More backgrounds than these cannot be told apart: the smallest are drawn as one."""


class Projection:
    """The used bins of a channel, or of one slice of it, summed onto one axis.

    Data and prediction are summed over the same bins, so neither holds a blind one.
    """

    def __init__(self, fit: FitResult, name: str | None, axis: int | str, at: Any = None) -> None:
        self.name, whole = pick_channel(fit.channels, name)
        if whole.holds_points:
            raise InputError(f"channel {self.name!r} holds measurements, which do not add up")
        self.axis, self.shape = _position(whole, axis), [*map(len, whole.axes)]
        inside, self.cuts = (np.True_, []) if at is None else _slice(whole, self.axis, at)
        self.kept = whole.used & inside
        used, hidden = self(self.kept) > 0, self._summed(whole.blind & inside) > 0
        self.partly_blind = bool((used & hidden).any())
        self.channel = replace(
            whole,
            axes=(whole.axes[self.axis],),
            observed=self(whole.observed),
            expected=self(whole.expected),
            used=used,
            blind=hidden & ~used,
            variances=None if whole.variances is None else self(whole.variances),
            background=None if whole.background is None else self(whole.background),
            factor=None,
            samples=None,
        )

    def __call__(self, values: Any) -> Floats:
        """Project flat values."""
        return self._summed(np.where(self.kept, values, 0.0))

    def _summed(self, values: Any) -> Floats:
        others = tuple(i for i in range(len(self.shape)) if i != self.axis)
        return np.asarray(values.reshape(self.shape).sum(axis=others))

    @property
    def view(self) -> View:
        """The result, ready to be drawn."""
        return View({self.name: self.channel}, self.name)

    @property
    def title(self) -> str:
        """What was summed, for a legend."""
        return "\n".join([text(self.name), *self.cuts, *["without blind bins"] * self.partly_blind])


def _position(channel: ChannelFit, axis: int | str) -> int:
    known: dict[int | str, int] = {i: i for i in range(len(channel.axes))}
    known |= {each.name: i for i, each in enumerate(channel.axes) if each.name}
    if axis not in known:
        raise unknown("axis", axis, map(str, known))
    return known[axis]


def _slice(channel: ChannelFit, axis: int, at: Any) -> tuple[Any, list[str]]:
    """Return the mask of the line of bins that passes through `at`, and its ranges in words."""
    others = [(i, each) for i, each in enumerate(channel.axes) if i != axis]
    values = np.atleast_1d(as_floats(at, "at"))
    if values.shape != (len(others),):
        raise InputError(f"at={at!r} must be one value for each of the {len(others)} other axes")
    indices = np.indices([*map(len, channel.axes)]).reshape(len(channel.axes), -1)
    inside, cuts = np.ones(channel.used.size, dtype=bool), []
    for (i, other), value in zip(others, values, strict=True):
        edges, name = other.edges, other.name or f"axis {i}"
        if not edges[0] <= value < edges[-1]:
            raise InputError(f"at={value:g} is outside {name}, {edges[0]:g} to {edges[-1]:g}")
        found = int(np.searchsorted(edges, value, side="right")) - 1
        inside &= indices[i] == found
        cuts.append(f"{text(name)} {edges[found]:g} to {edges[found + 1]:g}")
    return inside, cuts


def projection(
    result: Any,
    channel: str | None = None,
    *,
    axis: int | str = 0,
    at: float | Sequence[float] | None = None,
    ax: Any = None,
) -> Any:
    """Draw the data over the stacked prediction along one axis, with the residuals below.

    Blind bins are left out of the data and of the prediction alike. The residuals are the
    plain significances of the sums, without regard to the fit. A sample that is negative hangs
    below 0, and a line then shows the whole prediction.

    Parameters
    ----------
    result, channel
        As for `fit`.
    axis
        The axis to show, by position or by name. The others are summed.
    at
        Draw only the slice that holds this value of the other axis; one for each, if there
        are several.

    Examples
    --------
    >>> edges = [0, 1, 2, 3, 4]
    >>> passing, failing = ([100, 120, 90, 40], edges), ([1000, 600, 300, 100], edges)
    >>> result = hepgof.fit(hepgof.transfer_factor(passing, failing, factor=Polynomial(1)))
    >>> [text.get_text() for text in hepgof.plot.projection(result).get_legend().texts]
    ['Data-driven', 'Data']
    """
    fit = fit_of(result)
    seen = Projection(fit, channel, axis, at)
    view, ax = seen.view, axes(ax)
    lower = panel_below(ax, "Residual")
    depth = _stack(ax, view, {key: seen(x) for key, x in _layers(fit.channels[seen.name]).items()})
    view.draw_data(ax)
    view.draw_residuals(lower, view.residuals(seen.channel.expected), colour(0))
    view.finish(ax, lower)
    if depth < 0 and ax.get_yscale() == "linear":
        ax.set_ylim(bottom=1.1 * depth)
    legend(ax, seen.title)
    return ax


def _layers(channel: ChannelFit) -> dict[tuple[str, int], Floats]:
    """Split a channel's prediction from the bottom up, by label and number of the colour.

    The smallest background is lowest, and the signals are one layer on top.
    """
    background = channel.expected if channel.background is None else channel.background
    samples = {n: x for n, x in (channel.samples or {}).items() if n not in channel.signals}
    names = sorted(samples, key=lambda name: -abs(samples[name]).sum())
    kept = names if len(names) <= MOST_LAYERS else names[: MOST_LAYERS - 1]
    rest = ("Other", MOST_LAYERS) if kept else ("Background", 0)
    layers = {rest: background - sum(samples[name] for name in kept)}
    titles = {NAME: "Known" if ESTIMATED in samples else "Background", ESTIMATED: "Data-driven"}
    for i, name in reversed([*enumerate(kept)]):
        # The second colour is the signal's.
        layers[titles.get(name) or text(name), i + (i > 0)] = samples[name]
    layers["Signal", 1] = channel.expected - background
    # What is left of a difference of equal numbers is no layer.
    return {key: x for key, x in layers.items() if abs(x).max() > 1e-9 * channel.expected.max()}


def _stack(ax: Any, view: View, layers: dict[tuple[str, int], Floats]) -> float:
    """Stack what is positive upwards from 0, and what is negative downwards. Return the depth."""
    top = bottom = np.zeros(view.used.size)
    for (label, ink), values in layers.items():
        heights = view.grouped(values) * view.scale
        base = np.where(heights < 0, bottom, top)
        name = label + " (negative)" * bool(heights.sum() < 0)
        ax.stairs(
            base + heights,
            view.edges,
            baseline=base,
            fill=True,
            color=colour(ink),
            label=name,
        )
        top, bottom = top + np.maximum(heights, 0), bottom + np.minimum(heights, 0)
    if bottom.any():
        whole = np.where(view.used, top + bottom, np.nan)
        ax.stairs(whole, view.edges, baseline=None, color="black", label="Prediction")
    return float(bottom.min())
