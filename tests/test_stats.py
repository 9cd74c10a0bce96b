import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats

from hepgof import InputError, stats

pytestmark = pytest.mark.kernels


def draw(seed, bins):
    rng = np.random.default_rng(seed)
    nu = 10 ** rng.uniform(-1, 4) * rng.uniform(0.2, 2, bins)
    return rng.poisson(nu) + (np.arange(bins) == 0), nu


@given(st.integers(0, 10**6), st.integers(2, 30))
def test_statistics_follow_their_definitions(seed, bins):
    n, nu = draw(seed, bins)
    logpmf = scipy_stats.poisson.logpmf
    assert stats.saturated(n, nu) == pytest.approx(
        2 * np.sum(logpmf(n, n) - logpmf(n, nu)), abs=1e-7
    )
    assert stats.pearson(n, nu) == pytest.approx(np.sum((n - nu) ** 2 / nu))
    assert stats.neyman(n, nu) == pytest.approx(np.sum((n - nu)[n > 0] ** 2 / n[n > 0]))
    e, f = np.cumsum(n) / n.sum(), np.cumsum(nu) / nu.sum()
    assert stats.ks(n, nu) == pytest.approx(abs(e - f).max())
    terms = ((e - f) ** 2 * nu / nu.sum())[:-1] / (f * (1 - f))[:-1]
    assert stats.ad(n, nu) == pytest.approx(n.sum() * terms.sum())


@given(st.integers(0, 10**6), st.integers(1, 8))
def test_the_window_is_the_largest_of_all(seed, bins):
    n, nu = draw(seed, bins)
    every = {
        (a, b): stats.saturated([n[a:b].sum()], [nu[a:b].sum()])
        for a in range(bins)
        for b in range(a + 1, bins + 1)
    }
    found = stats.largest_window(n, nu)
    assert stats.window(n, nu) == pytest.approx(max(every.values()))
    assert every[found.start, found.stop] == pytest.approx(found.deviance)


def test_runs_of_the_textbook_example():
    signs = np.repeat([1, -1, 1, -1, 1, -1], [3, 4, 3, 4, 2, 4])
    found = stats.count_runs(10 + signs, np.full(20, 10))
    assert (found.runs, found.mean) == (6, pytest.approx(10.6))
    assert stats.runs(10 + signs, np.full(20, 10)) == pytest.approx(-2.207, abs=1e-3)


@pytest.mark.parametrize(
    ("chi2", "ndof", "pvalue"),
    [(34.7, 37, 0.577), (26, 36, 0.890), (24, 35, 0.920), (8.7, 1, 0.00318), (8.2, 5, 0.146)],
)
def test_chi_square_tails(chi2, ndof, pvalue):
    assert stats.chi2_pvalue(chi2, ndof) == pytest.approx(pvalue, rel=5e-3)


def test_residuals_are_mid_p_significances():
    n, nu = np.array([0, 3, 40]), np.array([2.0, 0.5, 55])
    mid = scipy_stats.poisson.sf(n, nu) + scipy_stats.poisson.pmf(n, nu) / 2
    assert stats.residuals(n, nu) == pytest.approx(scipy_stats.norm.isf(mid))
    assert 100 < stats.residuals([1e5], [1e4])[0] < 1e3


def test_no_events_and_batches():
    assert stats.ks([0, 0], [1, 2]) == stats.ad([0, 0], [1, 2]) == 0
    assert stats.saturated([[0, 0], [1, 2]], [1, 2]) == pytest.approx([6, 0])
    assert stats.saturated([1], [0]) == np.inf


@pytest.mark.parametrize(
    ("n", "message"),
    [([1, -1], "bin 1: -1 is negative"), ([np.nan, 1], "bin 0"), ([1], "1 and 2 bins")],
)
def test_bad_counts_are_named(n, message):
    with pytest.raises(InputError, match=message):
        stats.saturated(n, [1, 1])
