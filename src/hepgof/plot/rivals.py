"""The members of an envelope, of which only the first few get a colour and a name."""

from typing import Any

import numpy as np

from hepgof.methods.intervals.result import ScanResult
from hepgof.plot.canvas import COLOURS

DISTINCT = [COLOURS[i] for i in (0, 1, 2, 3, 5, 9)]
"""Those that stand out from each other as thin lines, and from grey."""

MOST_NAMED = len(DISTINCT)

TOUCHING = 1e-3
"""A profile within this of the envelope forms it: no plot would show the gap."""


def by_rank(result: ScanResult) -> list[str]:
    """Name the members from the best: first those that form the envelope, then the others."""

    def rank(name: str) -> tuple[bool, float]:
        curve = result.curves[name]
        apart = not (curve < result.envelope + TOUCHING).any()
        return apart, float(np.nanmin(np.append(curve, np.inf)))

    return sorted(result.curves, key=rank)


def among(i: int, count: int, name: str) -> tuple[str | None, dict[str, Any]]:
    """Return the label and style of the `i`-th of `count` curves: past the first few, grey."""
    named = count if count <= MOST_NAMED else MOST_NAMED - 1
    if i < named or not count:
        return name, {"color": DISTINCT[i], "linewidth": 1.2, "zorder": 3}
    label = f"{count - named} other members" if i == named else None
    return label, {"color": "0.75", "linewidth": 0.7, "zorder": 1.5}
