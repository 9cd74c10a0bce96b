"""Goodness of fit in channels with several axes."""

import itertools

import hist
import numpy as np
import pytest
from scipy import special
from scipy import stats as scipy_stats

import hepgof
from hepgof.shapes import Polynomial

TESTS = ["saturated", "ks", "ad", "runs", "window"]


def histogram(values, variances=None):
    axes = [
        hist.axis.Regular(n, 0, 10 * n, name=x) for n, x in zip(values.shape, "xyz", strict=False)
    ]
    if variances is None:
        return hist.Hist(*axes, data=values.astype(float))
    return hist.Hist(*axes, storage="weight", data=np.stack([values, variances], axis=-1))


def distances(n, nu):
    data, model = np.cumsum(n) / n.sum(), np.cumsum(nu) / nu.sum()
    inner = (model > 0) & (model < 1 - 1e-12)
    terms = ((data - model) ** 2 * nu / nu.sum())[inner] / (model * (1 - model))[inner]
    return abs(data - model).max(), n.sum() * terms.sum()


def runs(differences, used, axis):
    total = np.zeros(3)
    lines = (np.moveaxis(x, axis, -1).reshape(-1, used.shape[axis]) for x in (differences, used))
    for line, kept in zip(*lines, strict=True):
        signs = line[kept] > 0
        a, b = signs.sum(), (~signs).sum()
        if a and b:
            variance = 2 * a * b * (2 * a * b - a - b) / ((a + b) ** 2 * (a + b - 1))
            total += len([*itertools.groupby(signs)]), 1 + 2 * a * b / (a + b), variance
    return total


def z(count, mean, variance):
    return (count - mean) / np.sqrt(variance)


def rectangles(n, nu):
    sides = (itertools.combinations(range(size + 1), 2) for size in n.shape)
    for ends in itertools.product(*sides):
        a, b = (x[tuple(slice(*each) for each in ends)].sum() for x in (n, nu))
        yield 2 * special.kl_div(a, b)


@pytest.mark.parametrize("shape", [(7, 5), (1, 8), (3, 4, 5)])
@pytest.mark.parametrize("weight", [1, 0.25])
def test_the_statistics_equal_a_direct_computation(shape, weight):
    rng = np.random.default_rng(1)
    nu = rng.uniform(2, 30, shape)
    n, blind = rng.poisson(nu), rng.random(shape) < 0.2
    data = histogram(n) if weight == 1 else histogram(n * weight, n * weight**2)
    found = hepgof.gof(histogram(nu * weight), data, blind=blind, tests=TESTS, toys=0)
    n, nu, axes = n * ~blind, nu * ~blind, range(len(shape))
    projected = [
        distances(*(x.sum(axis=tuple({*axes} - {axis})) for x in (n, nu))) for axis in axes
    ]
    counted = [runs(n - nu, ~blind, axis) for axis in axes]
    assert [found[t].statistic for t in ("ks", "ad")] == pytest.approx(np.sum(projected, axis=0))
    assert found["runs"].statistic == pytest.approx(z(*sum(counted)))
    assert found["runs"].asymptotic_pvalue is None
    assert found["window"].statistic == pytest.approx(max(rectangles(n, nu)))
    (along,) = found.along.values()
    assert [each["ad"].statistic for each in along] == pytest.approx([ad for _, ad in projected])
    assert along[-1]["runs"].statistic == pytest.approx(z(*counted[-1]))


def test_the_window_finds_a_wide_rectangle_and_survives_saving(tmp_path):
    nu = np.full((20, 14), 50.0)
    n = nu.copy()
    n[3:15, 2:5] += 20
    runs = [
        hepgof.gof(histogram(nu), histogram(n), tests=TESTS, toys=50, seed=seed, workers=1)
        for seed in (0, 1)
    ]
    hepgof.save(hepgof.merge(runs), tmp_path / "gof.json")
    found = hepgof.load(tmp_path / "gof.json")
    place = found.window
    assert (place.low, place.high, place.across) == (30, 150, ((20, 50),))
    assert (place.observed, place.expected) == (36 * 70, 36 * 50)
    assert "from 30 to 150 and from 20 to 50" in repr(found)
    assert found.along[place.channel][1]["ks"].pvalue == 1 / 101


def regions(rng, events, factor):
    x, y = np.meshgrid(np.linspace(0, 1, 8), np.linspace(0, 1, 5), indexing="ij")
    fail = events * np.exp(-x - y)
    return histogram(rng.poisson(fail * factor(x, y))), histogram(rng.poisson(fail))


def test_a_missing_slope_shows_along_its_own_axis():
    both = regions(np.random.default_rng(2), 3000, lambda x, y: 0.1 + 0.04 * y)
    found = hepgof.gof(hepgof.transfer_factor(*both, factor=Polynomial((0, 0))), toys=300)
    flat, sloped = found.along["pass"]
    assert sloped["ks"].pvalue < 0.01 < flat["ks"].pvalue
    assert "mirror" in found.channels["fail"]["runs"].reason


@pytest.mark.parametrize("events", [12, 2000])
def test_pvalues_are_flat_with_a_mask_and_a_blind_window(events):
    rng, pvalues = np.random.default_rng(3), []
    for seed in range(80):
        model = hepgof.transfer_factor(
            *regions(rng, events, lambda x, y: 0.15 + 0.1 * x),
            factor=Polynomial((1, 0)),
            valid=lambda x, y: x + y < 100,
            blind=(30, 50),
        )
        found = hepgof.gof(model, tests=TESTS, toys=100, seed=seed, workers=1)
        pvalues.append([found.pvalue, *(found[test].pvalue for test in TESTS[1:])])
    for each in np.transpose(pvalues):
        assert scipy_stats.kstest(each, "uniform").pvalue > 0.003
