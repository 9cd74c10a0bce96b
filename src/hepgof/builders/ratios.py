"""The factor of a pass region: a shape, an envelope, or a simulated ratio times either."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hepgof.arrays import Floats, require
from hepgof.axes import Axis, Histogram
from hepgof.builders.backgrounds import with_background
from hepgof.builders.laying import Addition
from hepgof.builders.regions import ESTIMATED
from hepgof.builders.samples import as_sample
from hepgof.errors import InputError
from hepgof.models.channel import Channel
from hepgof.models.envelope import Envelope
from hepgof.models.factors.base import Factor
from hepgof.models.factors.transferred import Simulated
from hepgof.parameters import Parameter, unit_nuisance
from hepgof.shapes.base import Shape
from hepgof.shapes.mesh import Ratios


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedRatio:
    """A fitted ratio of pass to fail with its uncertainty, from `fit_ratio`.

    Times a shape or an `Envelope`, it is a `factor` for `transfer_factor`. Each of its `shifts`
    then has a Gaussian nuisance, ``<region>.ratio[k]``.

    Attributes
    ----------
    values
        The ratio in each bin, flat, with NaN in those that are not valid.
    shifts
        Independent changes of one standard deviation, ``(shifts, bins)``, the largest first.
    residual
        What it has been multiplied by; None until then.

    Examples
    --------
    >>> simulated = hepgof.transfer_factor(([100], [0, 1]), ([400], [0, 1]), factor=Polynomial(0))
    >>> ratio = hepgof.fit_ratio(simulated)
    >>> ratio.values.round(3).tolist(), ratio.errors.round(3).tolist()
    ([0.25], [0.028])
    """

    axes: tuple[Axis, ...]
    values: Floats
    shifts: Floats
    residual: Shape | Envelope | None = None

    @property
    def errors(self) -> Floats:
        """The standard deviation of the ratio in each bin."""
        return np.asarray(np.linalg.norm(self.shifts, axis=0))

    def __mul__(self, residual: Shape | Envelope) -> Self:
        if self.residual is not None or not isinstance(residual, Shape | Envelope):
            raise InputError(
                f"a simulated ratio takes one shape or envelope, not {self} * {residual!r}"
            )
        return replace(self, residual=residual)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "SimulatedRatio" + ("" if self.residual is None else f" * {self.residual}")


def with_factor(
    channel: Channel, factor: Any, grid: Ratios, carried: Sequence[Factor]
) -> tuple[Channel, Addition]:
    """Return the channel with `factor` times the `carried` factors as its fitted background.

    A simulated ratio among those stays, unless `factor` has its own.
    """
    what = f"the factor of region {channel.name!r}"
    specs: list[Parameter] = []
    if isinstance(factor, SimulatedRatio):
        simulated, factor = _simulated(factor, channel.name, grid, what), factor.residual
        carried = [simulated, *(each for each in carried if not isinstance(each, Simulated))]
        specs += simulated.definitions
    _require_one(factor, what)
    base = next((each.nominal for each in carried if isinstance(each, Simulated)), 1.0)
    laid, added = with_background(
        channel, {ESTIMATED: factor}, replace(grid, factor=grid.factor * base)
    )
    terms = [replace(term, factors=(*term.factors, *carried)) for term in added.terms]
    whole = replace(laid, terms=(*channel.terms, *terms), grid=grid)
    return whole, Addition(terms, added.specs + specs, added.choices)


def _simulated(ratio: SimulatedRatio, name: str, grid: Ratios, what: str) -> Simulated:
    if ratio.residual is None:
        raise InputError(
            f"{what} is a simulated ratio alone: multiply it by a shape, such as "
            f"Polynomial({(0,) * len(grid.ranges)}) for a free constant"
        )
    Histogram(ratio.values, ratio.axes).require_axes(grid.axes, "the simulated ratio")
    valid = np.asarray(grid.factor) > 0
    rule = "is not above 0, and the bin is valid for the data"
    require((ratio.values > 0) | ~valid, ratio.values, "the simulated ratio", rule)
    nuisances = [unit_nuisance(f"{name}.ratio[{k}]") for k in range(len(ratio.shifts))]
    return Simulated(nuisances, *(np.where(valid, x, 0.0) for x in (ratio.values, ratio.shifts)))


def _require_one(factor: Any, what: str) -> None:
    if factor is None:
        raise InputError(f"{what} is None, as from a selection in which no order passes")
    if isinstance(factor, list):
        raise InputError(f"{what} is a list: a choice among shapes is Envelope([...])")
    source = as_sample(factor).source
    members = source.members.values() if isinstance(source, Envelope) else [source]
    if any(isinstance(each, SimulatedRatio) for each in members):
        raise InputError(f"{what}: a simulated ratio stands outside, as in ratio * Envelope([...])")
