import numpy as np
import pytest
from cases import PEAK, assert_flat, envelope_model, falling
from hypothesis import given
from hypothesis import strategies as st

import hepgof
from hepgof import InputError
from hepgof.shapes import Exponential

X = np.arange(10.0)


def track(y, covariance=None):
    covariance = np.eye(10) if covariance is None else covariance
    return hepgof.measurements(
        y, covariance=covariance, x=X, function=lambda x, a=0, b=0: a + b * x
    )


def by_brute_force(y, covariance, cut):
    def chi2(kept):
        root = np.linalg.cholesky(covariance[np.ix_(kept, kept)])
        design, target = (
            np.linalg.solve(root, np.vander(X[kept], 2)),
            np.linalg.solve(root, y[kept]),
        )
        return np.sum((target - design @ np.linalg.lstsq(design, target)[0]) ** 2)

    kept, gone = list(range(10)), []
    while len(kept) > 3:
        lowest, worst = min((chi2([k for k in kept if k != i]), i) for i in kept)
        if chi2(kept) - lowest <= cut:
            break
        kept.remove(worst)
        gone.append(worst)
    return gone, chi2(kept)


@given(st.integers(0, 10**6), st.sampled_from([0, 0.8]), st.sampled_from([5, 10]))
def test_the_rule_is_that_of_brute_force(seed, correlation, cut):
    rng, covariance = np.random.default_rng(seed), correlation ** abs(X - X[:, None])
    y = rng.multivariate_normal(X, covariance) + rng.normal(0, 8, 10) * (rng.random(10) < 0.25)
    gone, chi2 = by_brute_force(y, covariance, cut)
    found = hepgof.reject_outliers(track(y, covariance), cut=cut, toys=0)
    assert (found.rejected, found.fit.deviance, found.fit.ndof) == (
        gone,
        pytest.approx(chi2, abs=1e-6),
        8 - len(gone),
    )
    many = hepgof.reject_outliers_many(track(X, covariance), [X, y], cut=cut)
    assert many.rejected[1].nonzero()[0].tolist() == sorted(gone)
    assert many.deviance == pytest.approx([0, chi2], abs=1e-5)


def test_a_limit_and_protected_points():
    model = track(np.array([0, 30, 0, 0, -20, 0, 0, 10, 0, 0]))
    assert hepgof.reject_outliers(model, toys=0).rejected == [1, 4, 7]
    assert hepgof.reject_outliers(model, limit=1, toys=0).rejected == [1]
    assert hepgof.reject_outliers(model, protect=[7], limit=2, toys=0).rejected == [1, 4]
    assert 4 not in hepgof.reject_outliers(model, protect=(3.5, 4.5), toys=0).rejected


def test_p_values_are_flat_after_rejection():
    hits = np.random.default_rng(0).normal(size=(1000, 10))
    many = hepgof.reject_outliers_many(track(hits[0]), hits, toys=20_000)
    assert_flat(many.pvalues)
    assert hepgof.reject_outliers(track(hits[0]), toys=20_000).pvalue == pytest.approx(
        many.pvalues[0], abs=0.01
    )
    assert "1000 of 1000" in str(many)


def test_a_hot_bin_goes_and_the_signal_stays():
    counts, edges = falling(seed=None, mu=2)
    counts[[12, 30]] += 90, 60
    found = hepgof.reject_outliers(envelope_model((counts, edges)), toys=50)
    assert found.rejected == [30]
    assert "channel 'spectrum', bin 30" in str(found)
    assert "blind" not in str(found)
    plain = hepgof.spectrum((counts, edges), background=Exponential(), signal=PEAK)
    assert 12 in hepgof.reject_outliers(plain, protect=False, toys=0).rejected
    assert hepgof.reject_outliers(plain, protect=(115, 170), toys=0).rejected == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hepgof.reject_outliers(track(X), cut=0), "cut must be"),
        (lambda: hepgof.reject_outliers_many(track(X), np.empty((0, 10))), "no datasets"),
        (lambda: hepgof.reject_outliers_many(track(X), [X, X * np.nan]), "dataset 1"),
        (
            lambda: hepgof.reject_outliers(hepgof.unbinned(X, (0, 9), background=Exponential())),
            "bin them",
        ),
    ],
)
def test_bad_rejections_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
