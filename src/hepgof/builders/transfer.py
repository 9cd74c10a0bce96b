"""A background that a smooth factor carries from a fail region to pass regions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Bools, Floats, as_floats, require_finite
from hepgof.axes import Axis
from hepgof.builders.histograms import Inputs, read_inputs
from hepgof.builders.laying import Addition
from hepgof.builders.ratios import with_factor
from hepgof.builders.regions import ESTIMATED, LEAST_START, Region, free_in_each_bin, join, read_one
from hepgof.builders.samples import is_collection
from hepgof.errors import InputError, unknown
from hepgof.models.channel import Blind, blind_channels
from hepgof.models.description import refuse_size
from hepgof.models.factors.transferred import Yields
from hepgof.models.model import Model
from hepgof.models.terms import Term
from hepgof.shapes.mesh import Ratios

PASS, FAIL = "pass", "fail"

Coordinates: TypeAlias = ArrayLike | Sequence[ArrayLike] | Callable[..., Any] | None


def transfer_factor(
    passing: Any,
    failing: Any,
    *,
    factor: Any,
    coordinates: Coordinates = None,
    ranges: ArrayLike | None = None,
    background: tuple[Any, Any] | None = None,
    signal: tuple[Any, Any] | None = None,
    valid: ArrayLike | Callable[..., Any] | None = None,
    blind: Blind = None,
) -> Model:
    """Build a model in which a smooth factor carries a background from one region to another.

    In each bin the channel ``fail`` expects ``q + known + mu * signal``, and the channel ``pass``
    ``T * q + known + mu * signal``, each with its own templates. Every ``q`` is a free number of
    events, ``fail.yield[bin]``, so the fail region's statistical error is in the likelihood.
    ``T`` is the `factor` at the bin's coordinates, and a fit has it as `ChannelFit.factor`.

    Parameters
    ----------
    passing, failing
        The data: histograms with the same axes, of any dimension. Several pass regions are a
        dictionary by name or a histogram with a category axis, and each gets its own factor.
    factor
        A shape with one variable for each coordinate, or an `Envelope` of such shapes; or a
        simulated ratio from `fit_ratio` times either. A dictionary has one for each pass region.
    coordinates
        One array over the bins for each of the factor's variables, or a function that returns
        them from the bin centres of each axis. By default they are the centres, with each axis
        scaled to [0, 1].
    ranges
        The ``(low, high)`` that polynomials are laid over: one for each coordinate, or one for
        all, such as ``(0, 1)`` if they are scaled already. By default it is the span of a given
        coordinate over the valid bins, whatever its unit, and [0, 1] for a scaled axis. It sets
        the meaning of the coefficients, and where `Bernstein` stays above 0.
    background, signal
        The known samples, as a pair ``(in pass, in fail)``. Each is None, or as for
        `from_histograms`. For several pass regions, the first is a dictionary by region or has
        their category axis. Several samples are a dictionary in each region, as in
        ``({"top": ..., "W": ...}, {"top": ..., "W": ...})``.
    valid
        A mask of the bins to use, or a function that returns one from the bin centres.
        The others are no part of the model, in any region.
    blind
        As for `spectrum`, with ranges on the first axis, or a function as for `valid`. It hides
        bins of the pass regions only.

    Examples
    --------
    >>> edges = [0, 1, 2, 3, 4]
    >>> passing, failing = ([100, 120, 90, 40], edges), ([1000, 600, 300, 100], edges)
    >>> result = hepgof.fit(hepgof.transfer_factor(passing, failing, factor=Polynomial(1)))
    >>> result.channels["pass"].factor.round(3).tolist(), result.ndof
    ([0.1, 0.2, 0.3, 0.4], 2)
    """
    known, signals = _pair(background, "background"), _pair(signal, "signal")
    passes = _read_passes(passing, known[0], signals[0])
    if FAIL in passes:
        raise InputError(
            f"{FAIL!r} is among the pass regions: leave it out of the data and the samples in "
            "pass, as in h[{'region': ['tight', 'loose']}]"
        )
    fail = read_one(FAIL, failing, known[1], signals[1])
    axes = fail.data.axes
    for name, each in passes.items():
        fail.data.require_axes(each.data.axes, f"beside region {name!r}, the fail region")
    refuse_size(fail.data.values.size * (1 + len(passes)), fail.data.values.size)
    used = _read_valid(valid, axes)
    points = _read_coordinates(coordinates, axes, used)
    ends = _read_ranges(ranges, points, scaled=coordinates is None)
    if callable(blind):
        blind = _read_mask(blind, axes, "blind")

    control = Region.of(FAIL, fail, used)
    if not control.channel.observed.any():
        raise InputError("the fail region is empty: there is no background to transfer")
    starts = np.maximum(control.left, LEAST_START) * used
    shapefactor, specs = free_in_each_bin(f"{FAIL}.yield", starts, used)
    yields = Yields(ESTIMATED, used.astype(float), (shapefactor,))
    control = control.adding(Addition([Term(ESTIMATED, (yields,))], specs, []))

    hidden, factors = blind_channels(blind, [*passes]), _by_region(factor, [*passes], "factor")
    regions = {}
    for name, inputs in passes.items():
        region = Region.of(name, inputs, used, hidden[name])
        visible = used & ~region.channel.blind
        grid = Ratios(
            axes[0].edges,
            region.left,
            visible,
            factor=starts,
            axes=axes,
            coordinates=points,
            ends=ends,
        )
        channel, added = with_factor(region.channel, factors.get(name), grid, [yields])
        regions[name] = region.adding(added)._replace(channel=channel)
    return Model(join(regions, {FAIL: control}))


def _pair(samples: Any, what: str) -> tuple[Any, Any]:
    if samples is None:
        return None, None
    if not isinstance(samples, tuple | list) or len(samples) != 2:
        raise InputError(f"{what} must be a pair (in pass, in fail), with None where there is none")
    by_region = isinstance(samples, tuple) and all(isinstance(x, list) for x in samples)
    if all(map(_holds_two, samples)) and not by_region:
        raise InputError(
            f"{what} could be two samples, each in pass and in fail, or two regions, each with "
            "two samples: write ([a_pass, b_pass], [a_fail, b_fail]), or two dictionaries"
        )
    return samples[0], samples[1]


def _holds_two(given: Any) -> bool:
    """Say whether something is two samples, and not the counts and the edges of one."""
    pair = isinstance(given, tuple | list) and len(given) == 2
    return pair and (is_collection(given) or any(each is None for each in given))


def _read_passes(passing: Any, background: Any, signal: Any) -> dict[str, Inputs]:
    if not isinstance(passing, Mapping):
        return read_inputs(background, passing, signal, PASS, "background")
    if not (names := [*map(str, passing)]):
        raise InputError("there is no pass region")
    for what, samples in (("background", background), ("signal", signal)):
        if len(names) > 1 and samples is not None and not isinstance(samples, Mapping):
            raise InputError(f"the {what} in pass must be a dictionary by region: {names}")
    known = _by_region(background, names, "background")
    signals = _by_region(signal, names, "signal")
    return {
        name: read_one(name, data, known.get(name), signals.get(name))
        for name, data in zip(names, passing.values(), strict=True)
    }


def _by_region(given: Any, names: Sequence[str], what: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    for name in given:
        if str(name) not in names:
            raise unknown(f"pass region for the {what}", name, names)
    return {str(name): each for name, each in given.items()}


def _centres(axes: Sequence[Axis]) -> Sequence[Floats]:
    return np.meshgrid(*((a.edges[1:] + a.edges[:-1]) / 2 for a in axes), indexing="ij")


def _over_bins(array: Floats, axes: Sequence[Axis], what: str) -> Floats:
    """Flatten an array that has the histogram's shape, or broadcasts to it, or is flat."""
    shape = tuple(map(len, axes))
    fits = array.ndim == len(shape) and all(
        ours in (1, theirs) for ours, theirs in zip(array.shape, shape, strict=True)
    )
    if not fits and array.shape != (np.prod(shape),):
        raise InputError(f"{what} has the shape {array.shape}, and the histograms have {shape}")
    return np.broadcast_to(array, shape).ravel() if fits else array


def _read_valid(valid: Any, axes: Sequence[Axis]) -> Bools:
    if valid is None:
        return np.ones(_centres(axes)[0].size, dtype=bool)
    return _read_mask(valid, axes, "valid")


def _read_mask(given: Any, axes: Sequence[Axis], what: str) -> Bools:
    numbers = as_floats(given(*_centres(axes)) if callable(given) else given, what)
    mask = _over_bins(numbers, axes, what)
    if not (np.isin(mask, (0, 1)).all() and mask.any()):
        raise InputError(f"{what} must be True or False in each bin, and True in some")
    return mask.astype(bool)


def _read_ranges(ranges: Any, points: Floats, *, scaled: bool) -> Floats:
    """Return the two ends of each coordinate."""
    lowest, highest = points.min(axis=1), points.max(axis=1)
    if ranges is None and not scaled:
        return np.column_stack([lowest, highest + (lowest == highest)])
    given = as_floats((0, 1) if ranges is None else ranges, "ranges")
    if given.shape not in ((2,), (1, 2), (len(points), 2)) or not np.isfinite(given).all():
        raise InputError("ranges must be one (low, high), or one for each coordinate")
    ends = np.broadcast_to(given, (len(points), 2))
    for i, (low, high) in enumerate(ends):
        slack = 1e-6 * (high - low)  # Coordinates may come from a single-precision file.
        if not (low < high and low - slack <= lowest[i] and highest[i] <= high + slack):
            raise InputError(
                f"coordinate {i} runs from {lowest[i]:g} to {highest[i]:g} in the valid bins, "
                f"which is not within its range, {low:g} to {high:g}"
            )
    return np.array(ends)


def _read_coordinates(coordinates: Any, axes: Sequence[Axis], valid: Bools) -> Floats:
    """Return ``(dimensions, bins)``. A bin that is not valid takes the place of one that is."""
    if coordinates is None:
        pairs = zip(_centres(axes), axes, strict=True)
        coordinates = [(x - axis.edges[0]) / np.ptp(axis.edges) for x, axis in pairs]
    elif callable(coordinates):
        with np.errstate(all="ignore"):  # They need not exist outside the valid bins.
            coordinates = coordinates(*_centres(axes))
    if not isinstance(coordinates, Sequence | np.ndarray) or not len(coordinates):
        raise InputError("coordinates must be arrays over the bins, or a function that gives them")
    alone = np.ndim(coordinates[0]) == len(axes) - 1 and len(coordinates) == len(axes[0])
    points = []
    for i, each in enumerate([coordinates] if alone else coordinates):
        x = _over_bins(as_floats(each, f"coordinate {i}"), axes, f"coordinate {i}")
        require_finite(np.where(valid, x, 0), f"coordinate {i}")
        points.append(np.where(valid, x, x[valid][0]))
    return np.array(points)
