"""Axes and histograms, read through the Unified Histogram Interface (UHI)."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepgof.arrays import Floats, as_floats, require, require_finite
from hepgof.errors import InputError


@dataclass(frozen=True, eq=False)
class Axis:
    """The edges of consecutive bins, with the axis's name and label.

    Examples
    --------
    >>> edges = [0, 1, 2, 3]
    >>> prediction, data = ([100, 100, 100], edges), ([95, 150, 100], edges)
    >>> (channel,) = hepgof.fit(prediction, data).channels.values()
    >>> len(channel.axes[0]), channel.axes[0].edges.tolist()
    (3, [0.0, 1.0, 2.0, 3.0])
    """

    edges: Floats
    name: str = ""
    label: str = ""

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __str__(self) -> str:
        return np.array2string(self.edges, threshold=12, max_line_width=200, separator=", ")

    def matches(self, other: "Axis") -> bool:
        """Say whether the edges agree to the precision of a single-precision file."""
        slack = 1e-3 * np.diff(self.edges).min()
        return len(self) == len(other) and np.allclose(self.edges, other.edges, 0, slack)


@dataclass(frozen=True, eq=False)
class Histogram:
    """The contents of a histogram without its flow bins.

    Attributes
    ----------
    variances
        None where the source has lost track of them.
    weighted
        Whether the source stores variances of its own.
    """

    values: Floats
    axes: tuple[Axis, ...]
    variances: Floats | None = None
    weighted: bool = False

    def without_variances(self) -> "Histogram":
        """Return it as from a file that holds no variances: only whole numbers are counts."""
        counts = np.array_equal(self.values, self.values.round())
        return replace(self, variances=self.values if counts else None, weighted=False)

    def require_axes(self, axes: tuple[Axis, ...], what: str) -> None:
        """Refuse a binning other than that of the data."""
        if len(axes) != len(self.axes) or not all(map(Axis.matches, axes, self.axes)):
            raise InputError(
                f"{what} and the data have different bin edges: "
                f"{' x '.join(map(str, self.axes))} and {' x '.join(map(str, axes))}"
            )
        ours, theirs = ([axis.name for axis in each] for each in (self.axes, axes))
        if any(a and a != b and a in theirs for a, b in zip(ours, theirs, strict=True)):
            raise InputError(
                f"{what} and the data have their axes in different orders, {ours} and {theirs}: "
                "reorder them with h.project"
            )


def is_histogram(source: Any) -> bool:
    """Say whether `source` follows the UHI plotting protocol."""
    return all(hasattr(source, name) for name in ("axes", "values", "variances"))


def read_axis(source: Any, what: str) -> Axis:
    """Read a UHI axis or a list of edges. An integer axis gets bins of unit width."""
    if not hasattr(source, "traits"):
        edges = as_floats(source, f"the edges of {what}")
    elif source.traits.discrete:
        edges = np.arange(len(source) + 1.0) + int(source[0])
    else:
        pairs = np.array([*source], dtype=np.float64)
        edges = np.append(pairs[:, 0], pairs[-1, 1])
    if edges.ndim != 1 or edges.size < 2:
        raise InputError(f"the edges of {what} must be a list of two or more numbers")
    require_finite(edges, what, "edge")
    rising = np.append(True, np.diff(edges) > 0)
    require(rising, edges, what, "is not above the edge before it", "edge")
    name = str(getattr(source, "name", "") or "")
    return Axis(edges, name, _label(source) or name)


def read_contents(values: Any, what: str) -> Floats:
    """Return bin contents as floats. An error quotes none of them: they may be blind."""
    try:
        return as_floats(values, what)
    except InputError:
        raise InputError(f"{what} must be an array of numbers") from None


@dataclass(frozen=True, eq=False)
class Labelled:
    """A histogram for each combination of labels on some category axes, which may be none.

    Attributes
    ----------
    names
        The name of each category axis, or its position if it has none.
    """

    names: tuple[str | int, ...]
    cells: dict[tuple[str, ...], Histogram]

    def labels(self, axis: int) -> list[str]:
        """Return the categories of one axis."""
        return list(dict.fromkeys(labels[axis] for labels in self.cells))

    def pick(self, axis: int, label: str) -> "Labelled":
        """Return one category, without its axis."""
        cells = {k[:axis] + k[axis + 1 :]: h for k, h in self.cells.items() if k[axis] == label}
        return Labelled(self.names[:axis] + self.names[axis + 1 :], cells)

    def categories(self, what: str) -> dict[str | None, Histogram]:
        """Return the histograms along the only category axis, or the only one under None."""
        if len(self.names) > 1:
            raise self.surplus(what)
        return {labels[0] if labels else None: each for labels, each in self.cells.items()}

    def surplus(self, what: str) -> InputError:
        """Return the error for a first category axis that is one too many."""
        key = self.names[0]
        return InputError(
            f"{what} has a category axis {key!r} that cannot be used here: "
            f"pick one category, as in h[{{{key!r}: {self.labels(0)[0]!r}}}], or add them up with "
            f"h[{{{key!r}: sum}}]"
        )


def read_categories(source: Any, what: str) -> dict[str | None, Histogram]:
    """Read a histogram with at most one category axis, as `Labelled.categories` gives it."""
    return read_labelled(source, what).categories(what)


def read_labelled(source: Any, what: str) -> Labelled:
    """Read a UHI histogram or a ``(counts, edges)`` pair.

    A label that repeats is numbered: "ee", "ee (2)".
    """
    if isinstance(source, Labelled):
        return source
    if isinstance(source, Histogram):
        return Labelled((), {(): source})
    if not is_histogram(source):
        return Labelled((), {(): _read_pair(source, what)})
    if source.kind != "COUNT":
        raise InputError(f"{what} is a profile; it must be a histogram of counts")
    values = read_contents(source.values(), what)
    variances = source.variances()
    if variances is not None:
        variances = read_contents(variances, f"the variances of {what}")
    labelled = [i for i, axis in enumerate(source.axes) if _is_category(axis)]
    axes = [read_axis(a, what) for i, a in enumerate(source.axes) if i not in labelled]
    whole = Histogram(values, tuple(axes), variances, _stores_variances(source))
    if not getattr(source, "weighted", True):
        whole = whole.without_variances()  # A ROOT histogram without Sumw2.

    def part(array: Floats, place: tuple[int, ...]) -> Floats:
        return np.atleast_1d(np.moveaxis(array, labelled, range(len(labelled)))[place]).copy()

    labels = [_categories(source.axes[i]) for i in labelled]
    cells = {
        tuple(each[i] for each, i in zip(labels, place, strict=True)): replace(
            whole,
            values=part(values, place),
            variances=None if whole.variances is None else part(whole.variances, place),
            axes=whole.axes or (Axis(np.arange(2.0)),),
        )
        for place in np.ndindex(*map(len, labels))
    }
    return Labelled(tuple(getattr(source.axes[i], "name", "") or i for i in labelled), cells)


def read_histogram(source: Any, what: str) -> Histogram:
    """Read a histogram without category axes."""
    if (found := read_labelled(source, what)).names:
        raise found.surplus(what)
    return found.cells[()]


def read_spectrum(source: Any, what: str) -> Histogram:
    """Read a one-dimensional histogram."""
    histogram = read_histogram(source, what)
    if len(histogram.axes) != 1:
        raise InputError(
            f"{what} has {len(histogram.axes)} axes and must have one: project it first, "
            "as in h.project(0)"
        )
    return histogram


def _read_pair(source: Any, what: str) -> Histogram:
    """Read what ``np.histogram``, ``np.histogram2d`` or ``np.histogramdd`` returns."""
    if not isinstance(source, tuple | list) or len(source) < 2 or np.isscalar(source[0]):
        raise InputError(
            f"{what} must be a histogram or a (counts, edges) pair, not {type(source).__name__}"
        )
    values, edges = read_contents(source[0], what), source[1:]
    if isinstance(listed := edges[0], tuple | list) and not any(map(np.isscalar, listed)):
        edges = [*listed, *edges[1:]] if listed else edges
    axes = tuple(read_axis(each, what) for each in edges)
    if values.shape != tuple(map(len, axes)):
        found = " x ".join(map(str, values.shape))
        given = " x ".join(str(len(axis) + 1) for axis in axes)
        raise InputError(f"{what} has {found} counts for {given} edges")
    return Histogram(values, axes, values)


def _label(axis: Any) -> str:
    """Return an axis's label or ROOT title, unless it is what hist puts in for none."""
    label = axis.member("fTitle") if hasattr(axis, "member") else getattr(axis, "label", "")
    return "" if not label or re.fullmatch(r"Axis \d+", str(label)) else str(label)


def _categories(axis: Any) -> list[str]:
    """Return a name of its own for each bin."""
    labels = axis
    if hasattr(axis, "member"):
        # ROOT lists labels in the order in which they were set, each with its bin's number.
        labels = sorted(axis.member("fLabels"), key=lambda label: label.member("@fUniqueID"))
    names: dict[str, None] = {}
    for label in map(str, labels):
        name, repeat = label, 1
        while name in names:
            repeat += 1
            name = f"{label} ({repeat})"
        names[name] = None
    return list(names)


def _is_category(axis: Any) -> bool:
    if not axis.traits.discrete:
        return False
    return isinstance(axis[0], str) or not getattr(axis.traits, "ordered", True)


def _stores_variances(source: Any) -> bool:
    if hasattr(source, "storage_type"):
        return bool(source.storage_type.__name__ == "Weight")
    if hasattr(source, "weighted"):  # uproot's word for Sumw2
        return bool(source.weighted)
    variances = source.variances()
    return variances is not None and not np.array_equal(variances, source.values(), True)
