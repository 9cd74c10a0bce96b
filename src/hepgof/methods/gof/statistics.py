"""The goodness-of-fit statistics of a fitted model, in total and by channel."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hepgof import stats
from hepgof.arrays import Floats
from hepgof.errors import InputError, unknown
from hepgof.methods.gof import planes
from hepgof.models.channel import Channel
from hepgof.models.factors.transferred import Yields
from hepgof.models.likelihoods.base import Likelihood
from hepgof.models.problem import Problem

Statistic: TypeAlias = Callable[[Floats, Floats], Any]
Tests: TypeAlias = str | Statistic | Iterable[str | Statistic] | Mapping[str, str | Statistic]

DEFAULT_TESTS = ("saturated", "ks", "ad", "runs")
CHI_SQUARES = ("saturated", "pearson", "neyman")
ORDERED = ("ks", "ad", "runs", "window")
DIRECTED = ("ks", "ad", "runs")
"""In several dimensions, these are made along each axis and summed."""
ALIASES = {"chi2": "saturated"}
"""For Gaussian measurements, the saturated statistic is the chi-square."""


def read_tests(tests: Tests) -> dict[str, Statistic | None]:
    """Name a user's tests. A built-in one has no function."""
    if isinstance(tests, str) or callable(tests):
        tests = [tests]
    named: dict[str, Statistic | None] = {}
    for label, test in tests.items() if isinstance(tests, Mapping) else ((None, t) for t in tests):
        if not callable(test):
            test = ALIASES.get(test, test)
            if test not in CHI_SQUARES + ORDERED:
                raise unknown("test", test, CHI_SQUARES + ORDERED)
            named[test] = None
            continue
        name = label or getattr(test, "__name__", "custom").replace("<lambda>", "custom")
        if name in named or name in CHI_SQUARES + ORDERED:
            raise InputError(
                f"the name {name!r} is taken: name your tests, as in tests={{'mine': f}}"
            )
        named[name] = test
    if not named:
        raise InputError("gof needs at least one test")
    return named


class Statistics(NamedTuple):
    """The statistics of a batch of fits.

    Attributes
    ----------
    values
        For each test that applies, shape ``(batch, 1 + channels + directions)``: the total,
        each channel in `Tester.channels`, then each axis in `Tester.directions`.
    windows
        For each of those channels, where its largest window starts and stops: among the
        used bins of a single axis, or else among all bins of each axis.
    """

    values: dict[str, Floats]
    constraint: Floats
    expected: Floats
    windows: list[Floats]


def is_fail_region(part: Channel) -> bool:
    """Say whether a channel is the one with a free yield in each bin, for a transfer factor."""
    return not part.carried and any(isinstance(f, Yields) for t in part.terms for f in t.factors)


class Tester:
    """Some tests, and the channels of a model that each applies to."""

    def __init__(self, problem: Problem, tests: Mapping[str, Statistic | None]) -> None:
        self.problem, self.tests = problem, tests
        self.used = {name: problem.support.used[bins] for name, bins in problem.cells.items()}
        self.channels = {
            test: [
                part
                for part in problem.parts
                if self.used[part.name].any()
                and (function or test in part.likelihood.tests)
                and (test not in ORDERED or self.used[part.name].sum() > 1)
                # Its signs mirror those in pass, and are rounding errors where that is blind.
                and not (test == "runs" and is_fail_region(part))
            ]
            for test, function in tests.items()
        }
        self.directions = {
            test: [(p, axis) for p in parts if len(p.axes) > 1 for axis in range(len(p.axes))]
            if test in DIRECTED
            else []
            for test, parts in self.channels.items()
        }

    def __call__(self, points: Floats, data: Floats) -> Statistics:
        """Evaluate the tests on each dataset, at the point that was fitted to it."""
        problem, expected = self.problem, self.problem.objective.expected(points)
        constraint = problem.constraint_deviances(points, data)[0]
        pairs = {
            name: (data[:, bins].copy(), expected[:, bins].copy())
            for name, bins in problem.slices.items()
        }
        likelihoods = {part.name: problem.likelihood(part, points) for part in problem.parts}
        found = Statistics({}, constraint, expected, [])
        for test, parts in self.channels.items():
            if not parts:
                continue
            if function := self.tests[test]:
                places = [
                    (
                        p.likelihood.binned(pairs[p.name][0]),
                        expected[:, problem.cells[p.name]],
                        self.used[p.name],
                    )
                    for p in parts
                ]
                places.insert(0, tuple(map(np.hstack, zip(*places, strict=True))))  # type: ignore[arg-type]
                found.values[test] = np.column_stack(
                    [_apply(function, test, n[:, u], nu[:, u]) for n, nu, u in places]
                )
                continue
            by_channel, by_axis = [], []
            for part in parts:
                own, axes = self._of_channel(test, part, likelihoods[part.name], *pairs[part.name])
                by_channel.append(own)
                by_axis.extend(axes)
            if test == "window":
                deviances = np.array([each[:, 0] for each in by_channel])
                rows = np.vstack([deviances.max(axis=0), deviances])
                found.windows.extend(each[:, 1:] for each in by_channel)
            else:
                total = np.sum(by_channel, axis=0) + (constraint if test in CHI_SQUARES else 0)
                rows = np.array([total, *by_channel, *by_axis])
            found.values[test] = (stats.Runs(*rows.T).z) if test == "runs" else rows.T
        return found

    def _of_channel(
        self, test: str, part: Channel, likelihood: Likelihood, data: Floats, expected: Floats
    ) -> tuple[Floats, list[Floats]]:
        """Return a channel's statistic and, if it is a sum over several axes, its parts."""
        used = self.used[part.name]
        if test not in ORDERED or len(part.axes) == 1:
            return likelihood.statistic(test, data, expected, used), []
        n, nu = planes.on_axes(test, part, data, expected, used)
        if test == "window":
            return planes.largest_rectangle(n, nu), []
        by_axis = [planes.along(test, n, nu, axis) for axis in range(len(part.axes))]
        return np.sum(by_axis, axis=0), by_axis

    def pulls(self, data: Floats, expected: Floats) -> Floats:
        """Return each bin's ``data - expected``, in standard deviations."""
        bins = self.problem.slices
        return np.hstack(
            [
                p.likelihood.pulls(data[:, bins[p.name]], expected[:, bins[p.name]])
                for p in self.problem.parts
            ]
        )


def _apply(function: Statistic, name: str, data: Floats, expected: Floats) -> Floats:
    """Call a user's statistic on one dataset at a time, as it was most likely written."""
    values = [function(n, nu) for n, nu in zip(data, expected, strict=True)]
    if np.ndim(values[0]):
        raise InputError(
            f"the statistic {name!r} must return one number, not shape {np.shape(values[0])}"
        )
    return np.array(values, dtype=np.float64)
