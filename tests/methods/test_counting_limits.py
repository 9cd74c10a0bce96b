"""Default limits and intervals of counting experiments, against Poisson sums."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

import hepgof
from hepgof.shapes import Floating
from hepgof.tables import error_text, supported


def counting(background, seen, signal=1.0, scale=None):
    def histogram(counts):
        return np.atleast_1d(counts), np.arange(np.size(counts) + 1)

    sample = hepgof.Sample(histogram(background), **({"scale": scale} if scale else {}))
    return hepgof.from_histograms(sample, histogram(seen), signal=histogram(signal))


def exact_limit(background, seen):
    def cls(signal):
        return stats.poisson.cdf(seen, background + signal) / stats.poisson.cdf(seen, background)

    return optimize.brentq(lambda signal: cls(signal) - 0.05, 0, 100)


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize(("background", "seen"), [(8.5, 0), (11, 1), (40, 0), (60, 25)])
def test_a_deficit_has_its_exact_limit(background, seen, seed):
    limit = hepgof.upper_limit(counting(background, seen), seed=seed, workers=1)
    assert limit.observed == pytest.approx(exact_limit(background, seen), rel=2e-3)


def test_a_deficit_has_its_exact_cls():
    result = hepgof.hypotest(counting(10, 0), strength=3, workers=1)
    assert not result.is_bound
    assert result.observed == pytest.approx(np.exp(-3), rel=1e-3)


def test_no_events_in_unlike_bins_exclude_three():
    limit = hepgof.upper_limit(counting([2, 9], [0, 0], signal=[0.5, 0.5]), workers=1)
    assert limit.observed == pytest.approx(-np.log(0.05), rel=0.01)


def test_a_deficit_under_an_uncertain_background_has_a_limit():
    model = counting(9, 0, scale=Floating(1, error=0.1, name="norm"))
    limit = hepgof.upper_limit(model, workers=1)
    assert limit.observed_error < 0.01 * limit.observed
    assert 2.5 < limit.observed < 3.2


@pytest.mark.parametrize(("background", "seen"), [(12, 0), (12, 6), (12, 12), (50, 55)])
def test_tens_of_events_are_summed(background, seen):
    limit = hepgof.upper_limit(counting(background, seen), workers=1)
    assert limit.observed == pytest.approx(exact_limit(background, seen), rel=2e-3)


def test_the_formulae_take_over_where_they_are_close():
    limit = hepgof.upper_limit(counting(100, 100))
    assert limit.method == "asymptotic"
    assert limit.observed == pytest.approx(exact_limit(100, 100), rel=0.03)


def test_only_a_gap_that_the_toys_resolve_splits_an_interval():
    result = hepgof.scan(hepgof.measurements([9.0, 11.0], errors=2**0.5), toys=200, workers=1)
    points, pvalues = np.arange(7.0), np.array([0.001, 0.5, 0.9, 0.06, 0.045, 0.06, 0.001])

    def segments(error):
        own = replace(result.calibration, points=points, pvalues=pvalues, errors=np.full(7, error))
        return replace(result, calibration=own).segments(0.95)

    (whole,), (first, second) = segments(0.005), segments(0.001)
    assert whole == (first.low, second.high)


@pytest.mark.parametrize(
    ("value", "error", "width", "texts"),
    [
        (3.9621, 0.004, np.inf, ("3.962", "0.004")),
        (10.123, 0.02, np.inf, ("10.12", "0.02")),
        (1.2812, 0.00014, np.inf, ("1.281", "negligible")),
        (1000.0123, 0.002, 0.05, ("1000.012", "0.002")),
    ],
)
def test_a_value_ends_at_the_digit_of_its_error(value, error, width, texts):
    assert (supported(value, error, width), error_text(value, error, width)) == texts
