"""A toy depends on the seed, the stream and its number, and on nothing else."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof import examples
from hepgof.models.likelihoods.sampling import draw_counts, poisson_quantile
from hepgof.models.problem import Problem
from hepgof.shapes import Exponential
from hepgof.toys.blocks import Block, Outcome, Streams
from hepgof.toys.runner import run_toys

EDGES = np.linspace(0, 8, 21)
COUNTS = np.round(3e4 * np.exp(-1.5 * EDGES[1:]))
EVENTS = stats.truncexpon(3).rvs(60, random_state=0)
MODELS = {
    "spectrum": lambda: hepgof.spectrum((COUNTS, EDGES), background=Exponential()),
    "workspace": lambda: hepgof.from_pyhf(examples.workspace()),
    "measurements": lambda: hepgof.measurements([9.0, 10.0, 11.0, 10.5], errors=1),
    "events": lambda: hepgof.unbinned(EVENTS, (0, 3), background=Exponential()),
}


@pytest.mark.parametrize(
    ("name", "prior"), [*((name, False) for name in MODELS), ("workspace", True)]
)
def test_the_block_size_changes_no_toy(name, prior, monkeypatch):
    found = []
    for block in (1, 7, 64):
        monkeypatch.setattr(Problem, "block", block)
        result = hepgof.gof(MODELS[name](), toys=40, seed=3, prior=prior, workers=1)
        found.append(max((test.samples for test in result.tests.values()), key=len))
    assert np.unique(found[0]).size == 40
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=0.01)


def two_requests(rng, size):
    return Outcome({"x": np.hstack([rng.random((size, 3)), rng.random((size, 2))])})


def test_numbers_are_the_same_for_any_blocks_workers_and_total():
    whole = run_toys(two_requests, 500, 1, 500, workers=1).stacked["x"]
    with ThreadPoolExecutor(3) as pool:
        for block in (1, 33):
            part = run_toys(two_requests, 100, 1, block, executor=pool).stacked["x"]
            assert np.array_equal(part, whole[:100])


def test_seeds_streams_and_requests_are_independent():
    runs = [(0, ()), (1, ()), (0, (0,)), (0, (1,))]
    x = np.hstack([run_toys(two_requests, 20_000, s, 999, k).stacked["x"] for s, k in runs])
    assert np.unique(x).size == x.size
    assert abs(np.corrcoef(x.T) - np.eye(20)).max() < 4.5 / 20_000**0.5
    assert stats.kstest(x.ravel(), "uniform").pvalue > 1e-3


def test_a_request_needs_a_row_for_each_toy():
    with pytest.raises(ValueError, match="3 rows were asked of 5 toys"):
        Streams(Block(0, (), 0, 5)).random((3, 5))


def test_quantiles_are_scipys_far_into_the_tails():
    rng = np.random.default_rng(0)
    rates, levels = 10 ** rng.uniform(-4, 5, 100_000), stats.norm.cdf(rng.uniform(-8, 6, 100_000))
    assert np.array_equal(poisson_quantile(levels, rates), stats.poisson.ppf(levels, rates))


def test_tables_give_the_quantiles():
    rates = np.broadcast_to([0, *np.geomspace(1e-3, 1e6, 60)], (1000, 61))
    levels = np.random.default_rng(0).random(rates.shape)
    counts = draw_counts(np.random.default_rng(0), rates)
    assert np.array_equal(counts, poisson_quantile(levels, rates))
