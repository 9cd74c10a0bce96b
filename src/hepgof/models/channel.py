"""A channel: observed counts, and the samples that are to describe them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from hepgof.arrays import Bools, Floats, as_floats, require, require_counts
from hepgof.axes import Axis, Histogram
from hepgof.errors import InputError, unknown
from hepgof.models.factors.base import Factor
from hepgof.models.factors.transferred import Simulated, Yields
from hepgof.models.likelihoods.base import Likelihood
from hepgof.models.likelihoods.chi_squares import Neyman, Pearson
from hepgof.models.likelihoods.poisson import POISSON, Multinomial, Poisson
from hepgof.models.terms import Term
from hepgof.models.weights import SIGNIFICANT, weight_scale
from hepgof.shapes.base import Grid

LIKELIHOODS = {kind.name: kind for kind in (Poisson, Multinomial, Pearson, Neyman)}

Blind: TypeAlias = Any
"""What to hide. See `blind_bins` and `blind_channels`."""


@dataclass(frozen=True, eq=False)
class Channel:
    """One histogram of a model, flattened.

    Attributes
    ----------
    observed
        The data. Blind bins hold 0: what the user passed for them is never kept.
        Unbinned events follow the bins.
    grid
        What its fitted background was laid on, if it has one.
    """

    name: str
    axes: tuple[Axis, ...]
    observed: Floats
    blind: Bools
    likelihood: Likelihood = POISSON
    terms: tuple[Term, ...] = ()
    grid: Grid | None = None

    @property
    def size(self) -> int:
        """The number of entries in its data."""
        return self.observed.size

    @property
    def cells(self) -> int:
        """The number of bins on its axes."""
        return math.prod(map(len, self.axes))

    @property
    def parameters(self) -> set[str]:
        """The names of the parameters that it depends on."""
        return {name for term in self.terms for name in term.parameters}

    @property
    def carried(self) -> tuple[Factor, ...]:
        """What the shape of its transfer factor multiplies; nothing if it has none."""
        factors = next((term.factors for term in self.terms if term.role == "fitted"), ())
        return tuple(each for each in factors if isinstance(each, Yields | Simulated))

    @property
    def transfer(self) -> tuple[Term, ...]:
        """The terms whose sum is its transfer factor; none if it has none."""
        return tuple(
            replace(term, factors=tuple(f for f in term.factors if not isinstance(f, Yields)))
            for term in self.terms
            if term.role == "fitted" and self.carried
        )

    def adding(self, terms: Iterable[Term]) -> "Channel":
        """Return the channel with further terms."""
        return replace(self, terms=(*self.terms, *terms))


def observe(
    name: str, data: Histogram, blind: Blind = None, likelihood: str = "poisson"
) -> Channel:
    """Start a channel from its data, dropping the blind bins before anything reads them."""
    if likelihood not in LIKELIHOODS:
        raise unknown("likelihood", likelihood, LIKELIHOODS)
    where = f"the data of channel {name!r}"
    hidden = blind_bins(blind, data.axes, name)
    counts = np.where(hidden, 0.0, data.values.ravel())
    scale, emptied = None, 0
    if data.variances is None:
        require_counts(counts, where)
        rule = "is not a whole number and its variance is unknown: fill with Weight storage"
        require(counts == np.round(counts), counts, where, rule)
    else:
        variances = np.where(hidden, 0.0, data.variances.ravel())
        scale = _checked_scale(counts, variances, data.values.shape, where)
        counts, emptied = np.maximum(counts, 0), int((counts < 0).sum())
    plain = scale is None and likelihood == POISSON.name
    chosen = POISSON if plain else LIKELIHOODS[likelihood](scale, emptied)
    return Channel(name, data.axes, counts, hidden, chosen)


def _checked_scale(
    counts: Floats, variances: Floats, shape: tuple[int, ...], where: str
) -> Floats | None:
    """Return Bohm and Zech's scale factors, or None for counts without weights."""
    # Negative weights can take a sparse bin below zero, and it then counts as empty.
    by_chance = (counts < 0) & (counts**2 <= SIGNIFICANT**2 * variances) & (counts.sum() > 0)
    require_counts(np.where(by_chance, 0.0, counts), where)
    require_counts(variances, f"the variances of {where}")
    if np.allclose(counts, variances, rtol=1e-9, atol=0):
        return None
    require((counts == 0) | (variances > 0), counts, where, "has a variance of zero")
    return weight_scale(counts.reshape(shape), variances.reshape(shape)).ravel()


def blind_channels(blind: Blind, names: Sequence[str], argument: str = "blind") -> dict[str, Blind]:
    """Share out a model's `blind`, or another `argument` that picks bins, among its channels.

    It is a channel's name, a list of names, a mapping from names to what
    `blind_bins` takes, or one such value for every channel; or a function that picks from
    the `names`.
    """
    if callable(blind):
        blind = blind(names)
    if isinstance(blind, str):
        blind = [blind]
    if isinstance(blind, list | tuple | set) and all(isinstance(x, str) for x in blind):
        blind = dict.fromkeys(blind, True)
    if not isinstance(blind, Mapping):
        return dict.fromkeys(names, blind)
    for name in blind:
        if name not in names:
            raise unknown("channel to blind" if argument == "blind" else "channel", name, names)
    return {name: blind.get(name) for name in names}


def blind_bins(
    blind: Blind, axes: tuple[Axis, ...], channel: str, argument: str = "blind"
) -> Bools:
    """Return the flat mask of the bins that `blind` hides.

    It is None, True (all bins), a tuple ``(low, high)`` on the first axis, a list of
    such tuples, a list of bin numbers, a slice, or a boolean mask. A range hides
    every bin that it overlaps.
    """
    shape = tuple(len(axis) for axis in axes)
    hidden = np.zeros(shape, dtype=bool)
    where = f"{argument}={blind!r} in channel {channel!r}"
    if blind is None or isinstance(blind, bool):
        hidden[:] = bool(blind)
    elif isinstance(blind, slice):
        hidden[blind] = True
    elif (numbers := as_floats(blind, where)).size and np.asarray(blind).dtype == bool:
        if numbers.size != hidden.size:
            raise InputError(f"the {argument} mask of channel {channel!r} must have shape {shape}")
        hidden = numbers.astype(bool)
    elif numbers.shape[-1:] == (2,) and (isinstance(blind, tuple) or numbers.ndim == 2):
        for low, high in numbers.reshape(-1, 2):
            hidden[_overlap(axes[0], low, high, where)] = True
    elif np.isin(numbers, np.arange(hidden.size)).all() and (
        not numbers.size or np.asarray(blind).dtype.kind in "iu"
    ):
        hidden.flat[numbers.astype(np.intp)] = True
    else:
        raise InputError(
            f"{where}: a list holds bin numbers from 0 to {hidden.size - 1}; "
            "write a range as a tuple (low, high)"
        )
    return hidden.ravel()


def _overlap(axis: Axis, low: float, high: float, where: str) -> Bools:
    slack = 1e-6 * np.diff(axis.edges)
    inside = (axis.edges[1:] > low + slack) & (axis.edges[:-1] < high - slack)
    if not (low < high and inside.any()):
        raise InputError(
            f"{where} covers no bin; the axis runs from {axis.edges[0]:g} to {axis.edges[-1]:g}"
        )
    return inside
