"""One channel's data beside its prediction."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from hepgof.arrays import Bools, Floats, as_floats, require_finite
from hepgof.axes import Axis
from hepgof.errors import InputError
from hepgof.methods.predictions import (
    by_sample,
    signal_samples,
    transfer_factor,
)
from hepgof.methods.result import Deferred, Lazy, since
from hepgof.methods.yields.slopes import Matrix, Summed, Whole
from hepgof.models.channel import Channel
from hepgof.models.problem import Problem


@dataclass(frozen=True, eq=False)
class ChannelFit(Lazy):
    """One channel's data and fitted prediction, as flat arrays.

    Attributes
    ----------
    observed
        The data, with 0 in the bins that are not `used`.
    variances
        Those of the data, unless they are plain counts.
    background
        The prediction without any signal, a spurious one included; None if it has none.
    positions
        Where measurements or unbinned events lie on the axis. `observed` then holds
        the events in narrow bins.
    factor
        In a pass region, the transfer factor in each bin, with NaN in those that are not valid.
    samples
        The prediction of each sample, signals included; they add up to `expected`. None in a
        file of format 1.
    signals
        The names of the `samples` that are a signal, or that a parameter of interest scales.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> channel = hepgof.fit(model).channels["histogram"]
    >>> channel.observed.tolist(), channel.expected.round(1).tolist(), channel.background.tolist()
    ([130.0], [130.0], [100.0])
    """

    axes: tuple[Axis, ...]
    observed: Floats
    expected: Floats
    used: Bools
    blind: Bools
    likelihood: str
    variances: Floats | None
    background: Floats | None
    positions: Floats | None
    factor: Floats | None = field(default=None, metadata=since(2))
    samples: dict[str, Floats] | None = field(default=None, metadata=since(2))
    signals: tuple[str, ...] = field(default=(), metadata=since(2))

    @property
    def holds_points(self) -> bool:
        """Whether its data are measurements, each at a position and with an error."""
        return self.positions is not None and self.variances is not None

    @property
    def holds_events(self) -> bool:
        """Whether its data are unbinned events."""
        return self.positions is not None and self.variances is None

    def counts(self, what: Summed) -> Floats:
        """Return what a sample, or a sum of them, predicts. One that is absent predicts 0."""
        if isinstance(what, frozenset):
            return sum(map(self.counts, sorted(what)), 0 * self.expected)
        background = self.expected if self.background is None else self.background
        sums = {Whole.TOTAL: self.expected, Whole.BACKGROUND: background}
        sums[Whole.SIGNAL] = self.expected - background
        return (
            sums[what]
            if isinstance(what, Whole)
            else (self.samples or {}).get(what, 0 * background)
        )

    def read_weights(self, weights: Any, name: str) -> Matrix:
        """Return a user's weights for its bins, a list or rows of such, as a sparse matrix."""
        what = f"the weights of channel {name!r}"
        rows = weights if sparse.issparse(weights) else np.atleast_2d(as_floats(weights, what))
        if rows.shape[1:] != self.expected.shape:
            raise InputError(f"{what} have shape {rows.shape} for {self.expected.size} bins")
        matrix = sparse.csr_array(rows, dtype=np.float64)
        require_finite(matrix.data, what, "entry")
        return matrix

    def histogram(self) -> Any:
        """Return the prediction as a ``hist.Hist``."""
        import hist

        axes = (
            hist.axis.Variable(a.edges, name=a.name, label=a.label, flow=False) for a in self.axes
        )
        shape = [len(axis) for axis in self.axes]
        found: Any = hist.Hist(*axes, data=self.expected.reshape(shape))
        # hist calls an axis without a name or a label "Axis 0".
        for axis, own in zip(found.axes, self.axes, strict=True):
            axis.label = own.label
        return found


def channel_fits(problem: Problem, point: Floats) -> dict[str, ChannelFit]:
    """Return each channel's data, and its prediction at `point`."""
    expected, background = (
        problem.objective.expected(point[None])[0],
        problem.background(point[None])[0],
    )
    return {
        part.name: ChannelFit(
            axes=part.axes,
            observed=part.likelihood.binned(part.observed[None])[0],
            expected=expected[bins],
            used=problem.support.used[bins],
            blind=part.blind[: part.cells],
            likelihood=part.likelihood.name,
            variances=part.likelihood.variances(part.observed),
            background=background[bins] if problem.poi else None,
            positions=part.likelihood.positions(part.observed),
            factor=transfer_factor(problem, part, point),
            samples=_samples(problem, part, point),
            signals=signal_samples(problem, part),
        )
        for part, bins in zip(problem.parts, problem.cells.values(), strict=True)
    }


def _samples(problem: Problem, part: Channel, point: Floats) -> Any:
    """Put off templates, which may be many. A user's function could change in the meantime."""
    templates = all(each.fusion is not None for term in part.terms for each in term.factors)
    compute = partial(by_sample, problem, part, point)
    return Deferred(compute) if templates or problem.large else compute()
