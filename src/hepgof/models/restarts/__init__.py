"""Where a lower minimum may lie, given the one that a descent has reached.

The fitter has one way to restart: it asks each of a model's `Restart`s for starts, descends
from them all in one batch, keeps what is lower, and asks again. A restart only predicts. If
it errs it costs time or misses a minimum, but no deviance comes from it.
"""

from typing import NamedTuple, Protocol

from hepgof.arrays import Floats, Ints


class Reached(NamedTuple):
    """A batch of local minima, with the data and the bounds of each."""

    values: Floats
    data: Floats
    low: Floats
    high: Floats


class Restart(Protocol):
    """One reason why a likelihood may have several minima."""

    def __call__(self, reached: Reached, /) -> list[tuple[Ints, Floats]]:
        """Return rows that may have a lower minimum, each with a start towards it."""
