"""Histograms whose category axes hold datasets, regions and systematics, as coffea fills them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from hepgof.arrays import as_floats, require_finite
from hepgof.axes import Histogram, Labelled, read_labelled
from hepgof.builders.samples import Sample
from hepgof.errors import InputError, refuse_repeats

NOMINAL = "nominal"
SIDE = re.compile(r"(.+?)(Up|Down|_up|_down|_Up|_Down|_UP|_DOWN)")
PARTNERS = {"Up": "Down", "up": "down", "UP": "DOWN"}

MAX_CORRELATED = 3000
"""The bins of a sample with a covariance. Each becomes a nuisance that acts on all of them."""

FEW = 5
"""Up to so many effective entries may all migrate out of a region under a variation."""

NEGLIGIBLE = 1e-10
"""An eigenvalue of a correlation matrix that is this small is rounding error."""


def systematic_axis(source: Labelled) -> int | None:
    """Return the position of the axis that has a category ``nominal``, if there is one."""
    axes = range(len(source.names))
    return next((i for i in axes if NOMINAL in map(str.lower, source.labels(i))), None)


def require_nominal(source: Labelled, what: str) -> None:
    """Refuse an axis of variations whose central category has another name."""
    if systematic_axis(source) is not None:
        return
    for axis, name in enumerate(source.names):
        rest = [label for label in source.labels(axis) if not SIDE.fullmatch(label)]
        if len(source.labels(axis)) - len(rest) >= 2 and len(rest) <= 1:
            advice = f": rename {rest[0]!r}" if rest else ""
            raise InputError(
                f"{what} has variations on its axis {name!r}, and no {NOMINAL!r}{advice}"
            )


def nominal_part(source: Labelled) -> Labelled:
    """Return the histogram without its variations."""
    if (axis := systematic_axis(source)) is None:
        return source
    return source.pick(axis, next(x for x in source.labels(axis) if x.lower() == NOMINAL))


def by_channel(sample: Sample, what: str, prefix: str) -> dict[str | None, Sample]:
    """Split a sample of histograms along its category axis; None is the key if it has none.

    In each part the source is a `Histogram`, and every variation a pair of those or of
    factors. A covariance has become the variations ``<prefix>.covariance[k]``.
    """
    whole = read_labelled(sample.source, what)
    nominal = nominal_part(whole).categories(what)
    pairs = _paired(whole, what)
    refuse_repeats([*pairs, *(sample.variations or {})], f"{what}: the variation")
    for name, sides in (sample.variations or {}).items():
        pairs[name] = tuple(
            _side(each, nominal, f"the variation {name!r} of {what}") for each in sides
        )
    if sample.covariance is not None:
        pairs |= _eigenvectors(sample, nominal, f"the covariance of {what}", prefix)
    stated = (each for each in sample.modifiers if isinstance(each, dict))
    if len(nominal) > 1 and any(m["type"] in ("histosys", "shapesys", "staterror") for m in stated):
        raise InputError(
            f"{what} has several categories, and a modifier with numbers for the bins of one: "
            "use variations=, or build each category and combine them"
        )
    return {
        key: replace(
            sample,
            source=histogram,
            variations={n: (down[key], up[key]) for n, (down, up) in pairs.items() if key in up},
            covariance=None,
        )
        for key, histogram in nominal.items()
    }


def _paired(source: Labelled, what: str) -> dict[str, tuple[Any, ...]]:
    """Return the ``(down, up)`` of each systematic, in the categories where they were filled."""
    if (axis := systematic_axis(source)) is None:
        return {}
    labels = source.labels(axis)
    pairs: dict[str, tuple[Any, ...]] = {}
    for label in labels:
        if label.lower() == NOMINAL:
            continue
        if not (match := SIDE.fullmatch(label)):
            raise InputError(f"{what}: the systematic {label!r} ends in neither Up nor Down")
        name, suffix = match.groups()
        side = suffix.lstrip("_")
        other = (PARTNERS | {down: up for up, down in PARTNERS.items()})[side]
        partner = label.removesuffix(side) + other
        if partner not in labels:
            raise InputError(f"{what}: the systematic {label!r} has no partner {partner!r}")
        ours, theirs = (source.pick(axis, each).categories(what) for each in (label, partner))
        if _filled(ours) and not _filled(theirs):
            raise InputError(f"{what}: {label!r} is filled, and its partner {partner!r} is not")
        for key, central in nominal_part(source).categories(what).items():
            place = f"{what}{f' in {key!r}' * (key is not None)}"
            if _many(ours[key]) and _many(central) and not theirs[key].values.any():
                raise InputError(
                    f"{place}: {label!r} is filled, and its partner {partner!r} is not"
                )
            if _many(ours[key]) and _many(theirs[key]) and not central.values.any():
                raise InputError(
                    f"{place}: {label!r} and {partner!r} are filled, and {NOMINAL!r} is not"
                )
        if side in PARTNERS:
            refuse_repeats([*pairs, name], f"{what}: the systematic")
            keys = {*_filled(ours), *_filled(theirs)}
            pairs[name] = tuple({key: each[key] for key in keys} for each in (theirs, ours))
    return pairs


def _filled(histograms: dict[str | None, Histogram]) -> Sequence[str | None]:
    return [key for key, histogram in histograms.items() if histogram.values.any()]


def _many(histogram: Histogram) -> bool:
    """Say whether it has too many entries for a variation to move them all out."""
    variance = 0.0 if histogram.variances is None else histogram.variances.sum()
    return bool(histogram.values.sum() ** 2 > FEW * variance)


def _side(source: Any, nominal: dict[str | None, Histogram], what: str) -> dict[str | None, Any]:
    if isinstance(source, Real):
        return dict.fromkeys(nominal, float(source))
    found = read_labelled(source, what).categories(what)
    if found.keys() != nominal.keys():
        ours, theirs = (", ".join(map(repr, filter(None, x))) or "none" for x in (found, nominal))
        raise InputError(f"{what} and its sample have different categories ({ours}; {theirs})")
    return found


def _eigenvectors(
    sample: Sample, nominal: dict[str | None, Histogram], what: str, prefix: str
) -> dict[str, tuple[Any, ...]]:
    """Return independent variations whose squares add up to the covariance, largest first."""
    sizes = [each.values.size for each in nominal.values()]
    if (bins := sum(sizes)) > MAX_CORRELATED:
        raise InputError(f"{what} spans {bins:,} bins; the limit is {MAX_CORRELATED:,}")
    matrix = as_floats(sample.covariance, what)  # type: ignore[arg-type]
    if matrix.shape != (bins, bins):
        raise InputError(f"{what} has shape {matrix.shape} for {bins} bins")
    require_finite(matrix, what, "entry")
    # Of the correlations, so that the small bins of a steep spectrum keep their errors.
    errors = np.sqrt(abs(matrix.diagonal()))
    units = np.where(errors > 0, errors, 1)
    correlation = matrix / units / units[:, None]
    strengths, directions = np.linalg.eigh(correlation)
    # A matrix that was printed to a few digits is neither to better than this.
    if abs(correlation - correlation.T).max() > 1e-6 or strengths[0] < -1e-6 * bins:
        raise InputError(f"{what} must be symmetric, without a negative eigenvalue")
    shifts = (errors[:, None] * directions * np.sqrt(abs(strengths))).T[strengths > NEGLIGIBLE]

    def moved(shift: Any) -> dict[str | None, Histogram]:
        parts = zip(nominal.items(), np.split(shift, np.cumsum(sizes)[:-1]), strict=True)
        return {k: Histogram(h.values + x.reshape(h.values.shape), h.axes) for (k, h), x in parts}

    return {f"{prefix}.covariance[{k}]": (moved(-x), moved(x)) for k, x in enumerate(shifts[::-1])}
