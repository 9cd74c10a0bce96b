"""Limits and intervals by toys: against exact sums, and their errors against their scatter."""

import numpy as np
import pytest
from cases import MU, counting, sample, sparse_control, workspace
from scipy import special, stats

import hepgof
from hepgof.builders.combine import as_problem
from hepgof.methods.search.strength_toys import StrengthToys
from hepgof.methods.search.wording import limit_text
from hepgof.toys.densities import weighable
from hepgof.toys.distinct import countable, log_chances


def uncertain(modifier=("n", "normsys", {"lo": 0.7, "hi": 1.3})):
    return workspace({"SR": ([4], sample("s", [1], MU), sample("b", [3], modifier))})


def construction(observed, background, cl):
    """Return the ends of Feldman and Cousins's interval, on a grid of 0.002."""
    mu, n = np.arange(0, 30, 0.002)[:, None], np.arange(90)
    chance = stats.poisson.pmf(n, mu + background)
    ratio = chance / stats.poisson.pmf(n, np.maximum(n, background))
    ahead = (chance * (ratio > ratio[:, [observed]] * (1 + 1e-12))).sum(axis=1)
    return mu[(ahead < cl) & (chance[:, observed] > 0), 0][[0, -1]]


@pytest.mark.parametrize(("observed", "background"), [(0, 2.0), (0, 3.5), (7, 1.0)])
def test_intervals_are_those_of_the_exact_construction(observed, background):
    found = hepgof.scan(counting(observed, 1, background), workers=1)
    for cl in (0.6827, 0.9, 0.95, 0.99):
        assert found.interval(cl) == pytest.approx(construction(observed, background, cl), abs=0.01)
        assert max(found.interval_errors(cl)) < 0.02


def test_the_chance_of_a_toy_includes_its_auxiliary_counts():
    problem = as_problem(uncertain(("n", "shapesys", [1.5])), None, None)
    data = np.array([[0.0, 0.0], [5.0, 2.0], [1.0, 7.0]])
    wanted = stats.poisson.logpmf(data, [4, 4]).sum(axis=1)
    assert countable(problem)
    assert log_chances(problem, data, problem.start[None], np.ones(1)) == pytest.approx(wanted)
    assert not countable(as_problem(uncertain(), None, None))


def test_a_far_tail_of_cls_is_the_poisson_sum():
    found = hepgof.hypotest(counting(3, 1, 3), strength=30, toys=1000, workers=1)
    wanted = stats.poisson.cdf(3, 33) / stats.poisson.cdf(3, 3)
    assert (found.observed, found.is_bound) == (pytest.approx(wanted, rel=1e-3), False)


def test_limits_of_a_gaussian_are_unbiased_and_state_their_scatter():
    model = hepgof.measurements([0.5], errors=1)
    found = [hepgof.upper_limit(model, toys=1000, seed=i, workers=1) for i in range(100)]
    limits = np.array([(each.observed, *each.expected) for each in found])
    errors = np.array([(each.observed_error, *each.expected_errors) for each in found])
    deviates = np.array([0.5, -2, -1, 0, 1, 2])
    exact = deviates - special.ndtri(0.05 * special.ndtr(deviates))
    assert limits.mean(axis=0) == pytest.approx(exact, rel=0.015)
    # A scatter from 100 seeds is itself good to 7%.
    assert errors.mean(axis=0) == pytest.approx(limits.std(axis=0, ddof=1), rel=0.25)


def test_the_ends_of_an_interval_state_their_scatter():
    model = hepgof.measurements([0.0], errors=1)
    found = [hepgof.scan(model, 8, toys=500, seed=i, workers=1) for i in range(15)]
    misses = np.array([each.interval() for each in found]) - [-1, 1]
    errors = np.mean([each.interval_errors() for each in found])
    assert errors == pytest.approx(np.sqrt(np.mean(misses**2)), rel=0.4)
    assert hepgof.scan(model).interval_errors() is None


def test_explicit_toys_are_one_set_of_that_size(monkeypatch):
    runs, run = set(), StrengthToys.run

    def watched(task, toys, seed, stream, running):
        runs.add((toys, stream, task.truths.tobytes()))
        return run(task, toys, seed, stream, running)

    monkeypatch.setattr(StrengthToys, "run", watched)
    assert hepgof.upper_limit(uncertain(), toys=321, workers=1).toys == 321
    assert [each[0] for each in runs] == [321, 321]


def test_workers_checkpoints_and_files_change_nothing(tmp_path):
    def numbers(found):
        return found.observed, found.expected, found.observed_error, found.expected_errors

    alone = hepgof.upper_limit(uncertain(), toys=17_000, workers=1)
    for workers in (2, 1):
        part = tmp_path / "toys.part"
        found = hepgof.upper_limit(uncertain(), toys=17_000, workers=workers, checkpoint=part)
        assert numbers(found) == numbers(alone)
    hepgof.save(alone, tmp_path / "limit.json")
    assert numbers(hepgof.load(tmp_path / "limit.json")) == numbers(alone)
    assert "Monte-Carlo error" in str(alone)


def test_toys_that_cannot_be_weighted_still_give_limits_with_errors():
    assert not weighable(as_problem(sparse_control(), None, None))
    found = hepgof.upper_limit(sparse_control(), toys=1000, workers=1)
    assert found.observed == pytest.approx(
        hepgof.upper_limit(sparse_control(), toys=0).observed, rel=0.25
    )
    assert 0.01 < found.observed_error / found.observed < 0.15


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [(3.1416, 0.2, "3.1"), (2.9957, 0.0, "2.996"), (1234.0, 300, "1200"), (1234.0, 0.1, "1234")],
)
def test_only_supported_digits_are_printed(value, error, text):
    assert limit_text(value, error) == text
