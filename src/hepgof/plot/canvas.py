"""What the plots share: colours, and names that stay text."""

import math
import re
from collections.abc import Iterable
from typing import Any

import matplotlib as mpl
from matplotlib import mathtext
from matplotlib.colors import to_hex, to_rgb
from matplotlib.font_manager import FontProperties

from hepgof.plot import tlatex
from hepgof.tables import printable
from hepgof.typesetting import latex_text

# Petroff's ten colours for impaired colour vision (arXiv:2107.02270), and the usual bands.
COLOURS = (
    "#3f90da",
    "#bd1f01",
    "#ffa90e",
    "#832db6",
    "#94a4a2",
    "#a96b59",
    "#e76300",
    "#b9ac70",
    "#717581",
    "#92dadd",
)
INNER_BAND, OUTER_BAND = "#607641", "#f5bb54"
SIGNAL, BACKGROUND = COLOURS[1], COLOURS[0]
MARKERS = "osD^vP<X>"
"""One fewer than the colours, so that the shades of one colour differ in shape."""

LONGEST_NAME, LONGEST_LABEL, LONGEST_FORMULA = 48, 120, 400
LETTER = 0.58
"""The mean width of a letter, over the size of the font."""

NAMES = 0.36
"""The most of a figure's width or height that goes to the names along an axis."""

USUAL_WIDTH = 5
"""That of Matplotlib's default frame, in inches."""


def colour(i: int) -> str:
    """Return the colour of the `i`-th curve. After ten, they return lighter and darker in turn."""
    turn, place = divmod(i, len(COLOURS))
    share = 0.42 / ((turn + 1) // 2) if turn else 0
    red, green, blue = ((1 - share) * x + share * (turn % 2) for x in to_rgb(COLOURS[place]))
    return to_hex((red, green, blue))


def marker(i: int) -> str:
    """Return the marker of the `i`-th set of points."""
    return MARKERS[i % len(MARKERS)]


def pen(ax: Any) -> float:
    """Return the factor for lines and markers, since styles differ in the size of the figure."""
    inches = ax.get_position(original=True).width * ax.figure.bbox.width / ax.figure.dpi
    return float(min(max(inches / USUAL_WIDTH, 0.7), 1.7))


def text(name: object, longest: int = LONGEST_NAME) -> str:
    """Return a user's name in a form that Matplotlib shows as it is."""
    plain = str(name)
    half = longest // 2
    plain = plain if len(plain) <= longest else f"{plain[: half - 3]}...{plain[-half:]}"
    if mpl.rcParams["text.usetex"]:
        return latex_text(plain)
    # A legend skips a label that starts with an underscore.
    return " " * plain.startswith("_") + printable(plain).replace("$", r"\$")


class Ready(str):
    """A label that has been escaped, and is drawn as it is."""


def symbol(parameter: str) -> Ready:
    """Return a parameter's name as text, but a signal strength as the Greek letter."""
    if found := re.fullmatch(r"mu(?:_([A-Za-z0-9]{1,20}))?", parameter):
        return Ready(rf"$\mu_{{\mathrm{{{found[1]}}}}}$" if found[1] else r"$\mu$")
    return Ready(text(parameter))


def axis_label(label: str) -> str:
    """Return a histogram's label, with mathematics between dollar signs or in ROOT's TLatex.

    One that Matplotlib cannot set is shown as text.
    """
    if isinstance(label, Ready):
        return label
    if re.fullmatch(r"Axis \d+", label):
        return ""  # What hist puts in for no label, and files of format 1 kept.
    plain, drawn = text(label, LONGEST_LABEL), printable(label)
    if label.count("$") < 2:
        if not any(maths for _, maths in tlatex.words(drawn)):
            return plain
        drawn = " ".join(maths or word.replace("$", r"\$") for word, maths in tlatex.words(drawn))
    if mpl.rcParams["text.usetex"] or len(label) > LONGEST_FORMULA:
        return plain
    try:
        mathtext.MathTextParser("path").parse(drawn)
    except (ValueError, RecursionError):
        return plain
    return drawn


def name_rows(ax: Any, names: Iterable[object], share: float = 0.6) -> None:
    """Label rows 0, 1, 2, ... from the top, to fit in a `share` of the figure's height."""
    labels = [name if isinstance(name, Ready) else text(name) for name in names]
    size = min(share * 72 * ax.figure.bbox.height / ax.figure.dpi / max(len(labels), 1), small())
    ax.set_yticks(range(len(labels)), labels, fontsize=size)
    widest = max((each.get_window_extent().width for each in ax.get_yticklabels()), default=0)
    ax.tick_params(axis="y", labelsize=size / max(1, widest / (NAMES * ax.figure.bbox.width)))
    ax.set_yticks([], minor=True)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def fit_rows(ax: Any, beside: Iterable[Any] = ()) -> Any:
    """Shrink the names, and any words `beside` them, to rows that gave room to a legend."""
    pitch = 72 * ax.bbox.height / ax.figure.dpi / abs(ax.get_ylim()[1] - ax.get_ylim()[0])
    ax.tick_params(axis="y", labelsize=min(ax.get_yticklabels()[0].get_fontsize(), 0.9 * pitch))
    for each in beside:
        # Errors above and below a number take more than a line.
        each.set_fontsize(min(each.get_fontsize(), 0.7 * pitch))
    return ax


def small() -> float:
    """Return the size of names and of numbers in a frame: a little below that of the ticks."""
    ticks = FontProperties(size=mpl.rcParams["ytick.labelsize"]).get_size_in_points()
    return float(0.8 * max(ticks, mpl.rcParams["font.size"]))


def name_columns(
    ax: Any,
    names: Iterable[object],
    start: float = 0,
    largest: float = math.inf,
    share: float = 0.9,
) -> None:
    """Label columns that lie 1 apart from `start` on: level if they fit, or else turned."""
    labels, size = [text(name) for name in names], min(largest, small())
    width, height = 72 * ax.figure.bbox.size / ax.figure.dpi
    room, longest = share * width * ax.get_position().width / len(labels), max(map(len, labels))
    style: dict[str, Any] = {"fontsize": min(size, room / (LETTER * longest))}
    if style["fontsize"] < 0.8 * size:
        size = min(size, 0.9 * room, NAMES * height / (LETTER * longest))
        slanted = room > 1.8 * size and longest < 20
        style = {"fontsize": size, "rotation": 45 if slanted else 90, "rotation_mode": "anchor"}
        style |= {"ha": "right", "va": "top" if slanted else "center"}
    ax.set_xticks([start + i for i in range(len(labels))], labels, **style)
    ax.set_xticks([], minor=True)
