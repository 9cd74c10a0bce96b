import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hepgof.models.likelihoods.sampling import draw_counts
from hepgof.stats import saturated


@pytest.mark.parametrize("rate", [1e-3, 0.7, 9, 80, 82, 1500, 9999, 1e7])
def test_counts_are_poisson(rate):
    rng = np.random.default_rng(0)
    counts = draw_counts(rng, np.broadcast_to([rate, 0], (300_000, 2)))
    assert not counts[:, 1].any()
    # Spread over its own step, the cumulative of a count is uniform.
    uniform = stats.poisson.cdf(counts[:, 0], rate) - rng.random(300_000) * stats.poisson.pmf(
        counts[:, 0], rate
    )
    assert stats.kstest(uniform, "uniform").pvalue > 0.003
    assert stats.norm.ppf(uniform).std() == pytest.approx(1, abs=0.004)


@pytest.mark.kernels
def test_each_bin_has_its_own_rate():
    counts = draw_counts(np.random.default_rng(0), np.tile([2.0, 200.0], (500, 1)))
    assert counts.mean(axis=0) == pytest.approx([2, 200], rel=0.1)


@given(st.floats(-6, 14), st.floats(-8, 8))
def test_the_deviance_keeps_its_precision_at_any_count(exponent, shift):
    from decimal import Decimal, localcontext

    rate = 10**exponent
    count = max(rate + shift * rate**0.5, rate / 1e3)
    with localcontext(prec=60):
        n, nu = Decimal(count), Decimal(rate)
        assert saturated([count], [rate]) == pytest.approx(
            float(2 * (nu - n + n * (n / nu).ln())), rel=1e-9
        )
