"""What the plots share: colours, and names that stay text."""

from collections.abc import Iterable
from typing import Any

import matplotlib as mpl
from matplotlib import mathtext

from hepgof.tables import latex_text, printable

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
LONGEST_NAME = 48


def colour(i: int) -> str:
    """Return the colour of the `i`-th curve."""
    return COLOURS[i % len(COLOURS)]


def text(name: object) -> str:
    """Return a user's name in a form that Matplotlib shows as it is."""
    plain = str(name)
    half = LONGEST_NAME // 2
    plain = plain if len(plain) <= LONGEST_NAME else f"{plain[: half - 3]}...{plain[-half:]}"
    if mpl.rcParams["text.usetex"]:
        return latex_text(plain)
    # A legend skips a label that starts with an underscore.
    return " " * plain.startswith("_") + printable(plain).replace("$", r"\$")


def axis_label(label: str) -> str:
    """Return a histogram's label, which by hist's convention may hold mathematics."""
    if label.count("$") < 2 or mpl.rcParams["text.usetex"]:
        return text(label)
    try:
        mathtext.MathTextParser("path").parse(label)
    except ValueError:
        return text(label)
    return label


def name_rows(ax: Any, names: Iterable[object]) -> None:
    """Label rows 0, 1, 2, ... from the top, in a size at which they fit."""
    labels = [text(name) for name in names]
    room = 0.6 * 72 * ax.figure.get_figheight() / max(len(labels), 1)
    ax.set_yticks(range(len(labels)), labels, fontsize=min(room, 0.8 * mpl.rcParams["font.size"]))
    ax.set_yticks([], minor=True)
    ax.set_ylim(len(labels) - 0.5, -0.5)
