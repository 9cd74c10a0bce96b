"""The integrals of a sum of Gaussians, in bins of any width."""

import numpy as np
import pytest
from scipy import stats

from hepgof.axes import read_spectrum
from hepgof.builders.backgrounds import grid_of
from hepgof.models.channel import observe
from hepgof.shapes.gaussians import GaussianSum


@pytest.mark.parametrize("bins", [3, 40, 150, 800, 5000])
def test_the_integrals_and_their_slopes_are_those_of_scipy(bins):
    rng = np.random.default_rng(bins)
    edges = np.cumsum(rng.uniform(10, 30, bins + 1) / bins)
    counts = np.histogram(rng.normal(edges.mean(), 1, 1000), edges)
    curve = GaussianSum(grid_of(observe("peak", read_spectrum(counts, "it"))), 2)

    def exact(values):
        events, mean, sigma = values.reshape(2, 3, 1).transpose(1, 0, 2)
        t = (edges - mean) / sigma
        shares = np.where(t[:, 1:] < 0, np.diff(stats.norm.cdf(t)), -np.diff(stats.norm.sf(t)))
        return (events * shares).sum(axis=0)

    values = np.array([700, edges.mean(), 0.6, 300, edges.mean() - 3, 1.3])
    total, first = curve(values[None])
    assert total[0] == pytest.approx(exact(values), rel=1e-10, abs=1e-25)
    for slopes, step in zip(first[0], 1e-5 * np.eye(6), strict=True):
        differences = (exact(values + step) - exact(values - step)) / 2e-5
        assert slopes == pytest.approx(differences, abs=1e-5 * abs(differences).max() + 1e-7)
