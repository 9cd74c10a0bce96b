"""The goodness-of-fit statistics of a fitted model, in total and by channel."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hepgof import stats
from hepgof.arrays import Floats
from hepgof.errors import InputError, unknown
from hepgof.models.problem import Problem

Statistic: TypeAlias = Callable[[Floats, Floats], Any]
Tests: TypeAlias = str | Statistic | Iterable[str | Statistic] | Mapping[str, str | Statistic]

DEFAULT_TESTS = ("saturated", "ks", "ad", "runs")
CHI_SQUARES = ("saturated", "pearson", "neyman")
ORDERED = ("ks", "ad", "runs", "window")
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
        For each test that applies, shape ``(batch, 1 + channels)``: the total, then
        each channel in `Tester.channels`.
    windows
        For each of those channels, where its largest window starts and stops.
    """

    values: dict[str, Floats]
    constraint: Floats
    expected: Floats
    windows: list[Floats]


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
                and (
                    test not in ORDERED or (len(part.axes) == 1 and self.used[part.name].sum() > 1)
                )
            ]
            for test, function in tests.items()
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
            each = np.array(
                [
                    likelihoods[p.name].statistic(test, *pairs[p.name], self.used[p.name])
                    for p in parts
                ]
            )
            if test == "runs":
                rows = stats.Runs(
                    *np.concatenate([each.sum(axis=0)[None], each]).transpose(2, 0, 1)
                ).z
            elif test == "window":
                rows = np.vstack([each[:, :, 0].max(axis=0), each[:, :, 0]])
                found.windows.extend(each[:, :, 1:])
            else:
                rows = np.vstack(
                    [each.sum(axis=0) + (constraint if test in CHI_SQUARES else 0), each]
                )
            found.values[test] = rows.T
        return found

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
