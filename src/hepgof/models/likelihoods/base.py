"""What every likelihood can do."""

from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.errors import InputError
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.rates import Component, PullBack, Rates, Slots, chain


class Terms(NamedTuple):
    """A deviance, with its slope and curvature in the expected count of each bin."""

    deviance: Floats
    slope: Floats
    weight: Floats


class Likelihood(ABC):
    """The distribution of one channel's data. A datum that is NaN is left out."""

    name: ClassVar[str]
    tests: ClassVar[tuple[str, ...]]
    """The goodness-of-fit tests that apply."""
    counts: ClassVar[bool] = True
    """Whether the data are counts, whose expectation may not go below zero."""

    @abstractmethod
    def terms(self, data: Floats, expected: Floats, exponential: bool) -> Terms:
        """Return the deviance of each row of `data`, and its derivatives."""

    @abstractmethod
    def sample(self, rng: Uniforms, expected: Floats, observed: Floats) -> Floats:
        """Draw one dataset for each row of `expected`."""

    @abstractmethod
    def statistic(self, test: str, data: Floats, expected: Floats, used: Bools) -> Floats:
        """Return one of `tests` for each row, over the `used` bins.

        The runs test gives three columns: the runs, their mean and their variance.
        So does the window test: its deviance, and its start and stop among those bins.
        """

    @abstractmethod
    def pulls(self, data: Floats, expected: Floats) -> Floats:
        """Return each bin's ``data - expected``, in standard deviations."""

    def precisions(self, expected: Floats) -> Floats:
        """Return one over the variance of the data in each bin, correlations aside."""
        return self.pulls(expected + 1, expected) ** 2

    def significances(self, data: Floats, expected: Floats) -> Floats:
        """Return each bin's signed significance, without regard to the fit."""
        return self.pulls(data, expected)

    @property
    def note(self) -> str:
        """What a heading should say about it, if anything."""
        return f"{self.name} likelihood"

    def variances(self, data: Floats) -> Floats | None:
        """Return the variances of the observed data; None for plain counts."""
        return None

    def matches(self, other: "Likelihood") -> bool:
        """Say whether `other` is the same distribution."""
        ours, theirs = vars(self).values(), vars(other).values()
        return type(self) is type(other) and all(map(np.array_equal, ours, theirs))

    def expand(self, data: Floats, rates: Component, values: Floats) -> tuple[Terms, Rates]:
        """Return the terms, and the rates in a basis in which the bins are independent."""
        found = rates(values)
        return self.terms(data, found.total, rates.exponential), found

    def linearise(
        self, data: Floats, rates: Component, slots: Slots, values: Floats
    ) -> tuple[Terms, PullBack]:
        """Return the terms, and what takes their slopes to the gradient."""
        terms, found = self.expand(data, rates, values)
        return terms, partial(chain, found, slots)

    def isolate(self, data: Floats, expected: Floats, jacobian: Floats) -> tuple[Floats, Floats]:
        """Return what each bin alone adds to the deviance, and its `jacobian` over its error.

        The Jacobian comes in the basis of `expand`.
        """
        raise InputError(f"the {self.name} likelihood has no single points that could be left out")

    def fitted_pulls(self, data: Floats, expected: Floats, spread: Floats) -> Floats | None:
        """Return exact pulls if there are any, given a root of the fit's covariance."""
        return None

    def arrange(self, rates: Component) -> Component:
        """Return `rates` laid out as the data are."""
        return rates

    def given(self, rates: Component, points: Floats) -> "Likelihood":
        """Return the likelihood with all that it needs to draw or test data at `points`."""
        return self

    def binned(self, data: Floats) -> Floats:
        """Return what each row of `data` puts into the bins of the channel's axes."""
        return data

    def positions(self, observed: Floats) -> Floats | None:
        """Return where on the axis the observations lie, unless they fill bins."""
        return None
