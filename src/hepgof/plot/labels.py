"""The keywords that every plot takes, and the experiment's label."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any, TypedDict

import matplotlib as mpl
import mplhep
from matplotlib.font_manager import FontProperties
from matplotlib.transforms import offset_copy

from hepgof.errors import InputError, unknown
from hepgof.plot.canvas import axis_label, text


class Labels(TypedDict, total=False):
    """The keywords that every plot takes. Nothing is written that is not given.

    Attributes
    ----------
    experiment
        "ATLAS", "CMS", "LHCb", "ALICE" and "DUNE" get mplhep's label for that experiment, and
        any other name a plain one. The rest of the style is Matplotlib's current one.
    status
        Such as "Preliminary", "Internal" or "Simulation".
    lumi, energy
        In inverse femtobarns and in TeV. An energy may be text with a unit, as in "900 GeV".
    unit
        That of the horizontal axis, as in "m [GeV]" and "Events / 2 GeV". By default, what the
        axis's label holds in square brackets.
    xlabel, ylabel, title
        In place of the plot's own; the title heads the legend, or a map.
        They may hold mathematics between dollar signs, or ROOT's TLatex.

    Examples
    --------
    >>> result = hepgof.fit(hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw()))
    >>> ax = hepgof.plot.fit(result, experiment="CMS", lumi=138, energy=13, unit="GeV", rebin=2)
    >>> ax.get_ylabel()
    'Events / 2 GeV'
    """

    experiment: str | None
    status: str | None
    lumi: float | str | None
    energy: float | str | None
    unit: str | None
    xlabel: str | None
    ylabel: str | None
    title: str | None


EXPERIMENTS = ("atlas", "cms", "lhcb", "alice", "dune")
OF_EXPERIMENT = ("experiment", "status", "lumi", "energy")


def check(labels: Mapping[str, Any], known: Collection[str] = Labels.__annotations__) -> None:
    """Refuse a keyword that is not `known`, and a label that is not valid."""
    for key, value in labels.items():
        if key not in known:
            raise TypeError(str(unknown("keyword", key, known)))
        if value is None or key not in Labels.__annotations__:
            continue
        if key in ("lumi", "energy"):
            _amount(key, value)
        elif not isinstance(value, str):
            raise InputError(f"{key} must be text, not {value!r}")


def _amount(key: str, value: Any) -> str | None:
    """Write a luminosity or an energy, which mplhep puts into mathematics as it is."""
    if value is None:
        return None
    if isinstance(value, str):
        # mplhep adds its own unit to a luminosity.
        unit = r"( ?[kMGTP]?eV)?" * (key == "energy")
        if re.fullmatch(rf"\d[\d.]*(( ?[-+,/] ?| and )\d[\d.]*)*{unit}", value):
            return value
    elif isinstance(value, Real) and 0 < float(value) < math.inf:
        return f"{float(value):g}"
    unit = "TeV" if key == "energy" else "inverse femtobarns"
    raise InputError(f"{key} must be a positive number of {unit}, not {value!r}")


def with_unit(label: str, unit: str | None) -> tuple[str, str]:
    """Return an axis's label with its unit, and that unit, both ready to be drawn."""
    own = re.search(r"(?:^|\s)\[([^][]+)\]\s*$", label)
    if own and unit and own[1] != unit:
        raise InputError(f"unit={unit!r} contradicts the axis {label!r}: give an xlabel as well")
    if unit and not own and not label.endswith(f"({unit})"):
        return f"{axis_label(label)} [{axis_label(unit)}]".lstrip(), axis_label(unit)
    return axis_label(label), axis_label(own[1] if own else unit or "")


@contextmanager
def _hidden(figure: Any) -> Iterator[None]:
    visible = figure.get_visible()
    figure.set_visible(False)
    try:
        yield
    finally:
        figure.set_visible(visible)


class Stamp:
    """The experiment's label, where it belongs or else `above` the frame.

    mplhep places the parts in fractions of the frame, so they collide once a layout has
    resized it. Here they keep their distances in points, and shrink to fit a narrow frame.
    """

    def __init__(self, ax: Any, labels: Labels, *, above: bool, lift: float = 0) -> None:
        name = labels.get("experiment") or ""
        known = name.lower() in EXPERIMENTS
        write = getattr(mplhep, name.lower()).label if known else mplhep.label.exp_label
        ticks = FontProperties(size=mpl.rcParams["ytick.labelsize"]).get_size_in_points()
        self.ax, self.lift, self.size = ax, lift, max(ticks, mpl.rcParams["font.size"])
        write = partial(
            write,
            ax=ax,
            text=text(labels.get("status") or ""),
            data=True,
            lumi=_amount("lumi", labels.get("lumi")),
            com=_amount("energy", labels.get("energy")),
            rlabel=None,
            fontsize=self.size,
            scilocator_adjust=False,
            **({} if known else {"exp": text(name)}),
        )
        # mplhep draws the whole figure to place the status, which takes a third of a plot's time.
        with _hidden(ax.figure.figure):
            self.name, self.status, self.amounts, _ = write()
        parts = (self.name, self.status, amounts := self.amounts)
        self.sizes = {part: part.get_fontsize() for part in parts if part and part.get_text()}
        self.inside = self.name.get_position()[1] < 1 and not above
        self.stacked = amounts is not None and amounts.get_horizontalalignment() == "left"
        if self.stacked:
            # mplhep slants only the luminosity's digits, and its fonts have no tall root sign.
            amounts.set_fontstyle("normal")
            if amounts.get_math_fontfamily() == "custom":
                amounts.set_math_fontfamily("stixsans")
        self.widths = [self._width(part) if part in self.sizes else 0 for part in parts]
        self.place()

    def _width(self, part: Any) -> float:
        return float(part.get_window_extent().width * 72 / self.ax.figure.dpi)

    def place(self) -> list[Any]:
        """Fit the parts to the frame as it now is, and return them."""
        ax, (name, status, amounts), stacked = self.ax, self.widths, self.stacked
        needed = max(name + status, amounts) if stacked else name + status + amounts
        scale = min(1, self._width(ax) / (needed + 2 * self.size))
        for part, own in self.sizes.items():
            part.set_fontsize(scale * own)
        size = scale * self.size

        def pin(part: Any, corner: int, x: float, y: float) -> None:
            shifted = offset_copy(ax.transAxes, ax.figure.figure, x, y + self.lift, "points")
            part.set(position=(corner, 1), transform=shifted, va="baseline")

        above = 0, (1.9 if stacked else 0.35) * size
        left, line = (1.1 * size, -2 * size) if self.inside else above
        pin(self.name, 0, left, line)
        pin(self.status, 0, left + (scale * name + 0.35 * size) * bool(name), line)
        if stacked:
            pin(self.amounts, 0, left, line - 1.3 * size)
        elif self.amounts:
            pin(self.amounts, 1, 0, 0.35 * size)
        return [*self.sizes]
