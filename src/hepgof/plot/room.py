"""Room above the data for a legend and a label."""

from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from hepgof.arrays import Floats

GAP = 0.035
"""Between the data and what is above them, as a share of the frame: more than half a marker."""

ENOUGH, LEAST = 0.6, 0.3
"""The share of the frame's height that the data keep before a legend shrinks, and at worst."""

MOST_COLUMNS = 4


class Skyline:
    """The top of what has been drawn, in fractions of the frame.

    Lines and spans that run from the bottom of the frame to its top do not count. But each of
    the `spans` gets some room above the data within it, where it can be seen.
    """

    def __init__(self, ax: Any, spans: Sequence[Any]) -> None:
        self.to_frame = ax.transAxes.inverted()
        pieces = np.concatenate([np.zeros((0, 2, 2)), *self._segments(ax)])
        pieces = pieces[~np.isnan(pieces).any(axis=(1, 2))]
        self.left, self.right = pieces[..., 0].min(axis=1), pieces[..., 0].max(axis=1)
        self.top = pieces[..., 1].max(axis=1).clip(0, 1)
        if ax.yaxis_inverted():
            # Rows run from the top, and no words belong within one.
            self.left, self.right, self.top = np.zeros(1), np.ones(1), np.ones(1)
        for box in map(self.box, spans):
            inside = (self.right > box.x0) & (self.left < box.x1)
            self.top = np.append(self.top, min(self.top[inside].max(initial=0) + GAP, 1))
            self.left, self.right = np.append(self.left, box.x0), np.append(self.right, box.x1)

    def _segments(self, ax: Any) -> Iterator[Floats]:
        for artist in (*ax.lines, *ax.patches, *ax.collections):
            transform = artist.get_transform()
            if not transform.contains_branch_seperately(ax.transData)[1]:
                continue
            for path in artist.get_paths() if artist in ax.collections else [artist.get_path()]:
                points = self.to_frame.transform(transform.transform(path.vertices))
                yield np.stack([points, points], axis=1)
                if artist in ax.lines and artist.get_linestyle() == "None":
                    continue
                pairs = np.stack([points[:-1], points[1:]], axis=1)
                yield pairs if path.codes is None else pairs[path.codes[1:] == Path.LINETO]

    def box(self, artist: Any) -> Any:
        """Return where an artist lies in the frame."""
        return artist.get_window_extent().transformed(self.to_frame)

    def share(self, box: Any) -> float:
        """Return the factor by which the data must shrink to pass under `box`."""
        below = (self.right > box.x0 - GAP) & (self.left < box.x1 + GAP)
        return float(min(1, (box.y0 - GAP) / self.top[below].max(initial=1e-9)))


def make_room(
    ax: Any, words: Sequence[Any], entries: Sequence[Any] | None, title: str, spans: Sequence[Any]
) -> None:
    """Add a legend, and raise the top of the frame until neither it nor `words` cover the data.

    Of several places and numbers of columns, the legend takes that which costs the least height.
    Shaded `spans` end below any words that they would run through.
    """
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    sky = Skyline(ax, spans)
    inside = [box for box in map(sky.box, words) if box.y0 < 1]
    shares = [1.0, *map(sky.share, inside)]
    if entries is not None:
        shares.append(_legend(ax, sky, Bbox.union(inside) if inside else None, entries, title))
    if (share := max(min(shares), LEAST)) < 1:
        top = (ax.transAxes - ax.transData).transform((0, 1 / share))[1]
        ax.set_ylim(top=top)
    for box in map(sky.box, [*words, *filter(None, [ax.get_legend()])] if spans else ()):
        for span in spans:
            if sky.box(span).overlaps(box):
                span.set_height(box.y0 - GAP / 3)


def _legend(ax: Any, sky: Skyline, label: Any, entries: Sequence[Any], title: str) -> float:
    """Place the legend, and return the share of their height that the data keep."""
    handles, names = [each[0] for each in entries], [each[1] for each in entries]

    def add(size: float, columns: int, side: str = "right", top: float = 0.98) -> Any:
        legend = ax.legend(
            handles,
            names,
            title=title or None,
            loc=f"upper {side}",
            bbox_to_anchor=(0.025, 0, 0.95, top),
            ncols=columns,
            fontsize=size,
            title_fontsize=size,
            alignment="left",
            frameon=False,
            borderpad=0.2,
            borderaxespad=0.2,
            labelspacing=0.3,
            columnspacing=1.0,
            handlelength=1.5,
            handletextpad=0.5,
        )
        legend.set_in_layout(False)
        return legend

    usual = FontProperties(size=mpl.rcParams["legend.fontsize"]).get_size_in_points()
    best: tuple[float, float, tuple[Any, ...]] = (-np.inf, 1.0, (0.5 * usual, 1))
    # Rows pay for a tall legend with the size of their names.
    rows = ax.yaxis_inverted()
    most = min(MOST_COLUMNS, max((len(entries) + 1) // (2 if rows else 3), 1))
    for scale in (1, 0.85, 0.7, 0.55):
        for columns in range(1, most + 1):
            right = sky.box(add(scale * usual, columns))
            if (slack := right.x0 - (1 - right.x1)) < 0:
                break
            for i, side in enumerate(("right", "center", "left")):
                box, drop = right.translated(-slack * i / 2, 0), 0.0
                if label is not None and box.x0 < label.x1 + GAP:
                    drop = box.y1 - label.y0 + GAP / 3
                share = sky.share(box.translated(0, -drop))
                # Other things being about equal: large letters, one column, on the right.
                score = (1 + 2 * rows) * share - 0.02 * i - 0.03 * columns - 0.8 * (1 - scale)
                if score > best[0]:
                    best = (score, share, (scale * usual, columns, side, 0.98 - drop))
        if best[0] > -np.inf and best[1] >= ENOUGH + 0.2 * rows:
            break
    add(*best[2])
    return best[1]
