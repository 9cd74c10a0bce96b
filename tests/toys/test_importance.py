import hist
import numpy as np
import pyhf
import pytest
from scipy import stats

import hepgof
from hepgof.builders.combine import as_problem
from hepgof.shapes import Exponential, Gaussian
from hepgof.toys.blocks import Block, Streams
from hepgof.toys.importance import Mixture, weighted_tail

EDGES = np.linspace(0, 10, 11)
RANDOM = np.random.default_rng(1)
EVENTS = stats.truncexpon(2, scale=5).rvs(60, random_state=RANDOM)
COUNTS = np.histogram(EVENTS, EDGES)[0], EDGES
SHAPES = {"background": Exponential(), "signal": Gaussian(5, 1, events=5)}


def weighted():
    filled = hist.Hist.new.Reg(10, 0, 10).Weight()
    return filled.fill(EVENTS, weight=RANDOM.uniform(0.2, 0.6, EVENTS.size))


MODELS = {
    "poisson": lambda: hepgof.spectrum(COUNTS, **SHAPES),
    "multinomial": lambda: hepgof.spectrum(COUNTS, likelihood="multinomial", **SHAPES),
    "pearson": lambda: hepgof.spectrum(COUNTS, likelihood="pearson", **SHAPES),
    "weighted": lambda: hepgof.spectrum(weighted(), **SHAPES),
    "extended": lambda: hepgof.unbinned(EVENTS, range=(0, 10), **SHAPES),
    "unextended": lambda: hepgof.unbinned(EVENTS, range=(0, 10), extended=False, **SHAPES),
    "gaussian": lambda: hepgof.measurements([1.0, 2.0, 1.5], covariance=np.eye(3) + 0.5),
    "auxiliary": lambda: hepgof.from_pyhf(
        pyhf.simplemodels.uncorrelated_background([3, 2], [10, 8], [3, 2]), [12, 9]
    ),
    "normal auxiliary": lambda: hepgof.from_pyhf(
        pyhf.simplemodels.correlated_background([3, 2], [10, 8], [12, 9], [8, 7]), [12, 9]
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_weights_turn_the_toys_of_one_point_into_those_of_another(kind):
    problem, size = as_problem(MODELS[kind](), None, None), 4000
    target = problem.start[None]
    curvature = problem.objective(target, problem.asimov(target)).diagonal()
    mixture = Mixture(problem, target + np.array([[0.4], [0.8]]) / np.sqrt(curvature + 1))
    data = mixture.draw(np.random.default_rng(2), size)
    weights = np.exp(mixture.log_weights(data, target))[:, 0]
    assert 0.1 < weights.std() < 2
    assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / size**0.5)
    plain = problem.draw(np.random.default_rng(3), target, size)
    ours, theirs = (np.nansum(each, axis=1) for each in (data, plain))
    ours, theirs = (ours - theirs.mean()) * weights, theirs - theirs.mean()
    assert abs(ours.mean()) <= 4 * np.hypot(ours.std(), theirs.std()) / size**0.5


def counting():
    bins = [0, 1]
    model = hepgof.from_histograms(([3], bins), ([3], bins), signal=([1], bins))
    return Mixture(as_problem(model, None, None), np.array([[0.0], [10], [20]]))


def test_a_far_tail_and_its_error():
    mixture, found = counting(), []
    for seed in range(100):
        data = mixture.draw(np.random.default_rng(seed), 1000)
        found.append(
            weighted_tail(data[:, 0], mixture.log_weights(data, np.zeros((1, 1)))[:, 0], 22)
        )
    pvalues, errors, _ = np.transpose(found)
    assert all(each.sound for each in found)
    assert pvalues.mean() == pytest.approx(stats.poisson.sf(21, 3), rel=0.04, abs=0)
    assert errors.mean() == pytest.approx(pvalues.std(), rel=0.25, abs=0)


def test_a_tail_of_few_toys_is_not_sound():
    assert not weighted_tail(np.arange(100.0), np.zeros(100), 200).sound
    assert not weighted_tail(np.arange(100.0), -np.arange(100.0), 10).sound


def test_a_toy_does_not_depend_on_its_block():
    whole = counting().draw(Streams(Block(1, (), 0, 50)), 50)
    for first, size in [(0, 20), (20, 1), (21, 29)]:
        part = counting().draw(Streams(Block(1, (), first, size)), size)
        assert np.array_equal(part, whole[first : first + size])
