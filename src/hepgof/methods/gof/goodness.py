"""Does the model describe the data?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from scipy import special

from hepgof import stats
from hepgof.arrays import Floats
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.errors import InputError
from hepgof.fitting.influence import fitted_pulls
from hepgof.fitting.minimise import Precision
from hepgof.fitting.observed import fit_observed
from hepgof.fitting.search import profile
from hepgof.methods.fit import summarise
from hepgof.methods.gof.result import GofResult, Test, WindowPlace, assess
from hepgof.methods.gof.statistics import (
    CHI_SQUARES,
    DEFAULT_TESTS,
    ORDERED,
    Statistics,
    Tester,
    Tests,
    is_fail_region,
    read_tests,
)
from hepgof.methods.intervals.members import DENSE
from hepgof.methods.result import provenance
from hepgof.models.channel import Blind, Channel
from hepgof.models.fingerprint import fingerprint
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.problem import Problem
from hepgof.toys.blocks import Outcome
from hepgof.toys.pvalues import require_few_failed
from hepgof.toys.runner import MAX_KEPT, Running, check_flags, check_toys, run_toys

PULL_TIE = 0.005


def gof(
    model: ModelLike,
    data: Any = None,
    *,
    tests: Tests = DEFAULT_TESTS,
    toys: int = 2000,
    seed: int = 0,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    likelihood: str | None = None,
    prior: bool = False,
    minimizer: str = "batched",
    **running: Unpack[Running],
) -> GofResult:
    """Test the goodness of fit, with p-values from refitted toys.

    Counts and auxiliary data are drawn from the model as fitted to the data, and each
    toy is fitted as the data were, envelopes included. All tests, in total and by
    channel, share these toys. The statistics are defined in `hepgof.stats`.

    In a channel with several axes, KS and AD compare the projections on each axis, the runs
    are counted along every row and column, and the windows are rectangles.

    Parameters
    ----------
    model, data, fixed, minimizer
        As for `fit`.
    tests
        Any of ``"saturated"``, ``"ks"``, ``"ad"``, ``"runs"``, ``"pearson"``,
        ``"neyman"`` and ``"window"``, or functions ``f(observed, expected)`` of flat
        arrays that are large for a bad fit. A dictionary names the functions.
    toys
        The number of toys. With 0, only asymptotic p-values are given.
    seed
        The same seed gives the same toys, on any number of workers.
    blind, likelihood
        For a workspace or histograms, passed on to `from_pyhf` or `from_histograms`.
    prior
        Draw prior-predictive toys instead: each has its own true nuisances, drawn from
        their constraints, and the observed auxiliary data.
    **running
        ``workers``, ``executor``, ``progress`` and ``checkpoint``: see `Running`.

    Raises
    ------
    FitError
        If the data, or more than 1% of the toys, cannot be fitted.

    Examples
    --------
    >>> edges = [0, 1, 2, 3]
    >>> prediction, data = ([100, 100, 100], edges), ([95, 150, 100], edges)
    >>> hepgof.gof(prediction, data, toys=500).pvalue < 0.01
    True
    >>> hepgof.gof(prediction, ([95, 108, 100], edges), toys=500).pvalue > 0.5
    True
    """
    check_flags(prior=prior)
    check_toys(toys, seed, running)
    problem = as_problem(model, data, fixed, blind=blind, likelihood=likelihood)
    tester = Tester(problem, read_tests(tests))
    columns = (1 + len(tester.channels[t]) + len(tester.directions[t]) for t in tester.tests)
    if (kept := toys * sum(columns)) > MAX_KEPT:
        raise InputError(
            f"{toys:,} toys give {kept:,} statistics over tests and channels; the limit is "
            f"{MAX_KEPT:,}"
        )
    # Taken before the functions run, since one may keep a cache.
    functions = {name: fingerprint(test) for name, test in tester.tests.items() if test}
    record = fit_observed(problem, minimizer)
    observed = tester(record.best.values, problem.observed)
    for test, values in observed.values.items():
        if not np.isfinite(values).all():
            raise InputError(f"the statistic {test!r} is not finite on the data")
    pulls = tester.pulls(problem.observed, observed.expected)
    task = _Toys(tester, record.best.values, pulls, Precision.named(minimizer), prior)
    outcome = run_toys(task, toys, seed, problem.block, **running) if toys else None
    failed = len(outcome.stacked["failed"]) if outcome else 0
    require_few_failed(failed, toys)

    fit = summarise(problem, record, minimizer)
    totals, channels = _tests(tester, observed, outcome, fit.ndof, failed)
    ranks = np.array(
        [
            outcome.summed[key] if outcome else np.zeros(problem.bins, np.intp)
            for key in ("above", "below")
        ]
    )
    exact = fitted_pulls(problem, record.best.values)
    alone = _significances(problem, observed.expected[0])
    return GofResult(
        tests=totals,
        channels=channels,
        along=_along(tester, observed, outcome, failed),
        constraint_deviance=float(observed.constraint[0]),
        window=_window(tester, observed),
        bin_significances={name: alone[bins] for name, bins in problem.cells.items()} | exact,
        bin_ranks={
            name: ranks[:, bins] for name, bins in problem.cells.items() if name not in exact
        },
        toys=toys,
        failed_data=np.nan_to_num(outcome.stacked["failed"])
        if outcome
        else np.empty((0, problem.data.size)),
        fit=fit,
        provenance=provenance(
            "gof",
            problem,
            seed=seed,
            tests=list(tester.tests),
            prior=prior,
            minimizer=minimizer,
            **({"functions": functions} if functions else {}),
        ),
    )


@dataclass(frozen=True, eq=False)
class _Toys:
    """Draws, refits and tests a block of toys."""

    tester: Tester
    point: Floats
    pulls: Floats
    precision: Precision
    prior: bool

    def __call__(self, rng: Uniforms, size: int) -> Outcome:
        problem = self.tester.problem
        if self.prior:
            truths = _from_prior(problem, rng, self.point, size)
            data = problem.draw(rng, truths, size, exact=problem.constrained)
            data[:, problem.bins :] = problem.constraints.data
        else:
            data = problem.draw(rng, self.point, size)
        fitted = profile(problem, data, self.point, None, self.precision)
        # The statistics of a toy that failed are never used, but must not raise.
        points = np.where(fitted.converged[:, None], fitted.values, self.point)
        found = self.tester(points, data)
        good = fitted.converged & ~np.any(
            [np.isnan(v).any(axis=1) for v in found.values.values()], axis=0
        )
        keep = slice(None) if good.all() else good
        shift = self.tester.pulls(data[keep], found.expected[keep]) - self.pulls
        return Outcome(
            {
                "failed": data[~good],
                **{f"test {name}": v[keep] for name, v in found.values.items()},
            },
            {
                "above": np.count_nonzero(shift > PULL_TIE, axis=0),
                "below": np.count_nonzero(shift < -PULL_TIE, axis=0),
            },
        )


def _from_prior(problem: Problem, rng: Uniforms, point: Floats, size: int) -> Floats:
    points, columns = point.repeat(size, axis=0), problem.constraints.columns
    points[:, columns] = problem.constraints.sample_parameters(rng, size)
    return np.where(problem.fixed, point, np.clip(points, *problem.limits[:2]))


def _tests(
    tester: Tester, observed: Statistics, outcome: Outcome | None, ndof: int, failed: int
) -> tuple[dict[str, Test], dict[str, dict[str, Test]]]:
    """Return the tests in total, and those of each channel."""
    problem = tester.problem
    totals = {name: _absent(name, problem.parts) for name in tester.tests}
    channels = {p.name: {name: _absent(name, [p]) for name in tester.tests} for p in problem.parts}
    counts = observed.expected[0, problem.counted & problem.support.used]
    counting = all(part.likelihood.counts for part in problem.parts)
    sparse = counting and 2 * np.count_nonzero(counts < DENSE) > counts.size
    for name, values in observed.values.items():
        samples = outcome.stacked[f"test {name}"].T if outcome else np.empty((values.shape[1], 0))
        asymptotic, reason = _asymptotic(name, values[0, 0], ndof)
        if name in CHI_SQUARES and not problem.saturable:
            asymptotic, reason = None, "the unbinned channels are left out"
        elif name in CHI_SQUARES and asymptotic is not None and not outcome and sparse:
            reason = f"most bins expect under {DENSE} events: trust only toys"
        elif tester.directions[name]:
            # Rows and columns share their bins, so the variances of their runs do not add.
            asymptotic = None
        totals[name] = assess(name, values[0, 0], samples[0], failed, asymptotic, reason)
        for i, part in enumerate(tester.channels[name], 1):
            channels[part.name][name] = assess(name, values[0, i], samples[i], failed)
    return totals, channels


def _along(
    tester: Tester, observed: Statistics, outcome: Outcome | None, failed: int
) -> dict[str, list[dict[str, Test]]]:
    """Return the tests along each axis, for the channels that have several."""
    found: dict[str, list[dict[str, Test]]] = {}
    for name, directions in tester.directions.items():
        for i, (part, axis) in enumerate(directions, 1 + len(tester.channels[name])):
            samples = outcome.stacked[f"test {name}"][:, i] if outcome else np.empty(0)
            tests = found.setdefault(part.name, [{} for _ in part.axes])[axis]
            tests[name] = assess(name, observed.values[name][0, i], samples, failed)
    return found


def _absent(test: str, parts: Sequence[Channel]) -> Test:
    """Say why a test would not apply to some channels."""
    if test in CHI_SQUARES + ORDERED and not any(test in p.likelihood.tests for p in parts):
        return Test(reason=f"does not apply to the {parts[0].likelihood.name} likelihood")
    if test == "runs" and all(map(is_fail_region, parts)):
        return Test(reason="the signs in a fail region only mirror those in its pass regions")
    if test in ORDERED:
        return Test(reason="needs a channel with more than one bin")
    return Test(reason="no bin is used")


def _asymptotic(test: str, statistic: float, ndof: int) -> tuple[float | None, str | None]:
    """Return the asymptotic p-value, and a remark or the reason why there is none."""
    if test == "runs":
        return float(special.ndtr(statistic)), None
    if test not in CHI_SQUARES:
        return None, None
    if ndof <= 0:
        return None, "no asymptotic p-value: the fit leaves no degree of freedom"
    return float(
        stats.chi2_pvalue(statistic, ndof)
    ), "empty bins are skipped" if test == "neyman" else None


def _significances(problem: Problem, expected: Floats) -> Floats:
    found = [
        p.likelihood.significances(p.observed, expected[problem.slices[p.name]])
        for p in problem.parts
    ]
    return np.where(problem.support.used, np.concatenate(found), 0)


def _window(tester: Tester, observed: Statistics) -> WindowPlace | None:
    if "window" not in observed.values:
        return None
    best = int(observed.values["window"][0, 1:].argmax())
    part, ends = tester.channels["window"][best], observed.windows[best][0].astype(int)
    used, shape = tester.used[part.name], [*map(len, part.axes)]
    if len(shape) == 1:
        bins = used.nonzero()[0][slice(*ends)]
    else:
        sides = tuple(slice(*each) for each in ends.reshape(-1, 2))
        inside = np.arange(used.size).reshape(shape)[sides]
        # Where the fit is exact, no rectangle stands out from one without a used bin.
        bins = inside[used[inside]] if used[inside].any() else used.nonzero()[0]
    expected = observed.expected[0, tester.problem.slices[part.name]]
    spans = [(int(each.min()), int(each.max()) + 1) for each in np.unravel_index(bins, shape)]
    ranges = [
        (float(axis.edges[start]), float(axis.edges[stop]))
        for axis, (start, stop) in zip(part.axes, spans, strict=True)
    ]
    return WindowPlace(
        part.name,
        *spans[0],
        *ranges[0],
        float(part.observed[bins].sum()),
        float(expected[bins].sum()),
        tuple(ranges[1:]),
    )
