"""What the plots share: colours, and names that stay text."""

import math
import re
from collections.abc import Iterable
from typing import Any

import matplotlib as mpl
from matplotlib import mathtext
from matplotlib.colors import to_hex, to_rgb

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
MARKERS = "osD^vP<X>"
"""One fewer than the colours, so that the shades of one colour differ in shape."""

LONGEST_NAME, LONGEST_LABEL = 48, 120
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


def axis_label(label: str) -> str:
    """Return a histogram's label, which by hist's convention may hold mathematics."""
    if re.fullmatch(r"Axis \d+", label):
        return ""  # What hist puts in for no label, and files of format 1 kept.
    if label.count("$") < 2 or mpl.rcParams["text.usetex"]:
        return text(label, LONGEST_LABEL)
    try:
        mathtext.MathTextParser("path").parse(label)
    except ValueError:
        return text(label)
    return label


def name_rows(ax: Any, names: Iterable[object], share: float = 0.6) -> None:
    """Label rows 0, 1, 2, ... from the top, to fit in a `share` of the figure's height."""
    labels = [text(name) for name in names]
    width, height = 72 * ax.figure.bbox.size / ax.figure.dpi
    longest = max(map(len, labels), default=1)
    room = min(share * height / max(len(labels), 1), NAMES * width / (LETTER * longest))
    ax.set_yticks(range(len(labels)), labels, fontsize=min(room, 0.8 * mpl.rcParams["font.size"]))
    ax.set_yticks([], minor=True)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def name_columns(
    ax: Any,
    names: Iterable[object],
    start: float = 0,
    largest: float = math.inf,
    share: float = 0.9,
) -> None:
    """Label columns that lie 1 apart from `start` on: level if they fit, or else turned."""
    labels, size = [text(name) for name in names], min(largest, 0.8 * mpl.rcParams["font.size"])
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
