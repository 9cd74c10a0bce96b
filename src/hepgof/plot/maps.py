"""Maps over two axes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Rectangle

from hepgof.arrays import Floats
from hepgof.errors import InputError
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.gof.result import GofResult
from hepgof.plot.binning import Rebin, merged, slots
from hepgof.plot.bins import Bins
from hepgof.plot.canvas import axis_label, colour, pen, text
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.view import View, fit_of, pick_channel, window_name

BLIND = "0.75"
"""Darker than the middle of the residuals' colours."""


def factor(
    result: Any, channel: str | None = None, *, ax: Any = None, **labels: Unpack[Labels]
) -> Any:
    """Draw the fitted transfer factor: a map over two axes, or steps over one.

    It carries on through the blind bins. Those that are not valid are left empty.

    Parameters
    ----------
    result
        A fit of a `transfer_factor` model, or a result that holds one.
    channel
        A pass region; by default the first that is not all blind.

    Examples
    --------
    >>> edges = [0, 1, 2, 3, 4]
    >>> passing, failing = ([100, 120, 90, 40], edges), ([1000, 600, 300, 100], edges)
    >>> result = hepgof.fit(hepgof.transfer_factor(passing, failing, factor=Polynomial(1)))
    >>> hepgof.plot.factor(result).get_ylabel()
    'Transfer factor'
    """
    channels: Mapping[str, ChannelFit] = fit_of(result).channels
    passing = (n for n, each in channels.items() if each.factor is not None and each.used.any())
    name, found = pick_channel(channels, channel or next(passing, None))
    if found.factor is None:
        raise InputError(f"channel {name!r} has no transfer factor")
    if len(found.axes) > 1:
        _require_plane(name, found)
        whole = replace(found, used=found.used | found.blind, blind=np.zeros_like(found.blind))
        return _map(
            Frame(ax, labels, result), name, whole, found.factor, "Transfer factor", cmap="viridis"
        )
    view, ax = View(channels, name), (frame := Frame(ax, labels, result)).ax
    values = np.where(found.used | found.blind, found.factor, np.nan)
    ax.stairs(values, view.edges, baseline=None, color=colour(0), linewidth=2 * pen(ax))
    return view.finish(frame, ylabel="Transfer factor")


def residuals(
    result: Any,
    channel: str | None = None,
    *,
    rebin: Rebin | tuple[Rebin, Rebin] = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw the residuals of a channel with two axes as a map.

    The arguments and the residuals are those of `fit`. If the window test found its rectangle
    in this channel, that is outlined. Blind bins are grey. `rebin` is for the first axis, or a
    tuple with an entry for each.

    Examples
    --------
    >>> import hist
    >>> axes = hist.axis.Regular(3, 0, 3, name="x"), hist.axis.Regular(2, 0, 2, name="y")
    >>> data = hist.Hist(*axes, data=np.array([[9.0, 12], [20, 17], [31, 29]]))
    >>> result = hepgof.fit(hepgof.spectrum(data, background=Polynomial((1, 0))))
    >>> ax = hepgof.plot.residuals(result)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('x', 'y')
    """
    name, found = pick_channel(fit_of(result).channels, channel)
    _require_plane(name, found)
    tested, frame = isinstance(result, GofResult), Frame(ax, labels, result)
    cells, values = _merged(name, found, rebin)
    if tested and values.size == found.used.size:
        values = result.residuals[name]
    reach = max(3.0, abs(values[cells.used & np.isfinite(values)]).max(initial=0))
    notes, style = [], {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    if tested and (place := result.window) and place.channel == name:
        ((bottom, top),) = place.across
        size, width = (place.high - place.low, top - bottom), 2 * pen(frame.ax)
        box = Rectangle((place.low, bottom), *size, fill=False, linewidth=width, color="black")
        frame.ax.add_patch(box).set_zorder(3)
        notes = [f"box: {window_name(result).lower()}"]
    return _map(frame, name, cells, values.clip(-reach, reach), "Residual", notes, **style)


def _merged(name: str, channel: ChannelFit, rebin: Any) -> tuple[ChannelFit, Floats]:
    """Return the axes and masks of a plane with merged bins, and their plain residuals."""
    pair = rebin if isinstance(rebin, tuple) and len(rebin) == 2 else (rebin, None)
    cuts = [merged(axis.edges, own) for axis, own in zip(channel.axes, pair, strict=True)]
    x, y = (slots(own, len(axis)) for axis, own in zip(channel.axes, cuts, strict=True))
    slot = np.where((x[:, None] < 0) | (y < 0), -1, x[:, None] * (cuts[1].size - 1) + y).ravel()
    every = np.arange((cuts[0].size - 1) * (cuts[1].size - 1))
    blind = np.isin(every, slot[channel.blind])
    used = np.isin(every, slot[channel.used]) & ~blind
    edges = np.arange(every.size + 1.0)
    bins = Bins({name: channel}, np.where(channel.used, slot, -1), edges, used, blind, "")
    axes = tuple(replace(a, edges=a.edges[own]) for a, own in zip(channel.axes, cuts, strict=True))
    return replace(channel, axes=axes, used=used, blind=blind), bins.residuals(channel.expected)


def _require_plane(name: str, channel: ChannelFit) -> None:
    if len(channel.axes) != 2:
        raise InputError(f"a map needs two axes, and channel {name!r} has {len(channel.axes)}")


def _map(
    frame: Frame,
    name: str,
    channel: ChannelFit,
    values: Floats,
    label: str,
    notes: Sequence[str] = (),
    **style: Any,
) -> Any:
    (x, y), ax = channel.axes, frame.ax

    def paint(cells: Floats, **options: Any) -> Any:
        return ax.pcolormesh(x.edges, y.edges, cells.reshape(len(x), len(y)).T, **options)

    image = paint(np.where(channel.used, values, np.nan), **style)
    if channel.blind.any():
        paint(np.where(channel.blind, 1.0, np.nan), cmap=ListedColormap([BLIND]))
        notes = ["grey: blind", *notes]
    ax.set(xlim=x.edges[[0, -1]], ylim=y.edges[[0, -1]])
    frame.colourbar(image, label)
    title = text(name) + f" ({'; '.join(notes)})" * bool(notes)
    return frame.finish(x.label, axis_label(y.label), title, full=True)
