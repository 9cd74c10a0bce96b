import pickle

import iminuit.cost
import numpy as np
import pytest
from cases import assert_flat
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hepgof
from hepgof import InputError, measurements
from hepgof.shapes import Custom, Exponential, Polynomial

X = np.arange(10.0)
CORRELATED = 0.7 ** abs(X - X[:, None]) * np.outer(1 + X / 10, 1 + X / 10)


def line(x, a, b):
    return a + b * x


def noisy(seed, truth=0):
    return np.random.default_rng(seed).multivariate_normal(truth + 0 * X, CORRELATED)


def test_a_constant_is_the_weighted_mean():
    found = hepgof.fit(pickle.loads(pickle.dumps(measurements([1, 4], errors=[1, 2]))))
    assert (found.values["mean"], found.errors["mean"]) == pytest.approx((1.6, 0.8**0.5))
    assert hepgof.fit(measurements([3, 5], errors=0.5)).deviance == pytest.approx(4 / (2 * 0.25))
    assert hepgof.scan(measurements([1, 4], errors=[1, 2])).interval() == pytest.approx(
        (1.6 - 0.8**0.5, 1.6 + 0.8**0.5), abs=1e-3
    )


def test_ten_clean_hits():
    model = measurements(noisy(0), covariance=np.eye(10))
    found = hepgof.gof(model, tests=["chi2", "runs", "ks"], toys=5000)
    assert found.fit.errors["mean"] == pytest.approx(0.316, abs=1e-3)
    assert_flat(stats.chi2.sf(found["chi2"].samples, 9))
    assert "does not apply" in found["ks"].reason


@given(
    st.integers(0, 10**6), st.sampled_from([1e-9, 1, 1e9]), st.sets(st.integers(0, 9), max_size=3)
)
def test_a_line_is_generalised_least_squares_with_its_pulls(seed, unit, hidden):
    y, kept = unit * noisy(seed, 3 - X), np.array([i not in hidden for i in range(10)])
    design, covariance = np.vander(X, 2, increasing=True)[kept], unit**2 * CORRELATED[kept][:, kept]
    errors = np.linalg.inv(design.T @ np.linalg.solve(covariance, design))
    best = errors @ design.T @ np.linalg.solve(covariance, y[kept])
    residuals = y[kept] - design @ best
    model = measurements(
        y, covariance=unit**2 * CORRELATED, x=X, function=line, blind=sorted(hidden)
    )
    found = hepgof.gof(model, toys=0)
    assert (abs([*found.fit.values.values()] - best) < 1e-4 * errors.diagonal() ** 0.5).all()
    assert found.fit.covariance == pytest.approx(errors, rel=1e-5, abs=0)
    assert found["saturated"].statistic == pytest.approx(
        residuals @ np.linalg.solve(covariance, residuals)
    )
    spread = (covariance - design @ errors @ design.T).diagonal() ** 0.5
    assert found.residuals["measurements"][kept] == pytest.approx(residuals / spread, abs=1e-4)


def test_a_curve_is_iminuits_least_squares_without_a_start():
    def decay(x, height, tau):
        return height * np.exp(-x / tau)

    y = decay(X, 900, 3) + 5 * noisy(1)
    minuit = iminuit.Minuit(iminuit.cost.LeastSquares(X, y, 5, decay), 900, 3)
    minuit.tol, minuit.strategy = 1e-8, 2
    minuit.migrad()
    found = hepgof.fit(measurements(y, errors=5, x=X, function=decay))
    assert (
        abs(np.subtract([*found.values.values()], minuit.values)) < 1e-4 * np.array(minuit.errors)
    ).all()
    assert [*found.errors.values()] == pytest.approx(minuit.errors, rel=1e-3)
    shuffled = np.random.default_rng(0).permutation(10)
    shape = hepgof.fit(measurements(y[shuffled], errors=5, x=X[shuffled], function=Exponential()))
    assert shape.deviance == pytest.approx(minuit.fval, abs=1e-6)


def test_two_exponentials_are_found():
    y = 900 * np.exp(-X) + 100 * np.exp(-X / 9)
    assert hepgof.fit(measurements(y, errors=1, x=X, function=Exponential(2))).deviance < 1e-5


def test_p_values_are_flat_with_correlations():
    models = (
        measurements(noisy(seed), covariance=CORRELATED, function=Polynomial(1))
        for seed in range(150)
    )
    assert_flat(
        [hepgof.gof(model, toys=200, seed=i)["saturated"].pvalue for i, model in enumerate(models)]
    )


def test_a_fixed_prediction_and_a_fit_that_is_too_good():
    found = hepgof.gof(measurements(X + 0.05 * noisy(0), errors=1, function=X))
    assert found.ndof == 10
    assert found["saturated"].lower_pvalue < 0.001
    assert "too good" in str(found)


def test_the_other_methods_need_no_special_case():
    y = noisy(2, 5 * X)
    models = [measurements(y, covariance=CORRELATED, function=Polynomial(k)) for k in range(4)]
    assert hepgof.select_model(models, toys=300).order == 1
    test = hepgof.compare(models[1], models[2])
    assert test.pvalue == pytest.approx(test.asymptotic_pvalue, abs=0.04)
    members = {"line": line, "bent": Custom(lambda x, a, b, c: a + b * x + c * x * x)}
    for penalty in (1, "pvalue"):
        scan = hepgof.scan(
            measurements(
                y, covariance=CORRELATED, function=hepgof.Envelope(members, penalty), poi="b"
            )
        )
        assert scan.envelope == pytest.approx(np.minimum(*scan.curves.values()))
        assert scan.best == pytest.approx(
            hepgof.fit(
                measurements(
                    y, covariance=CORRELATED, function=members[scan.choice["measurements"]]
                )
            ).values["b"],
            abs=1e-4,
        )
    limit = hepgof.upper_limit(measurements([0.0], errors=1))
    assert (limit.observed, limit.method) == (pytest.approx(1.96, abs=1e-3), "asymptotic")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"errors": [1, 0]}, "errors, entry 1: 0 is not positive"),
        ({"errors": [-1, 1]}, "entry 0"),
        ({"errors": [1, np.nan]}, "entry 1: nan"),
        ({"errors": [1, 1, 1]}, "3 entries and y has 2"),
        ({}, "either errors= or covariance="),
        ({"errors": 1, "covariance": np.eye(2)}, "either"),
        ({"covariance": [[1, 0.5], [0.2, 1]]}, r"entry \(0, 1\).*symmetric"),
        ({"covariance": [[1, 2], [2, 1]]}, "not positive definite: entry 1"),
        ({"covariance": [[1, 0], [0, -1]]}, r"entry \(1, 1\)"),
        ({"covariance": [[1, np.nan], [0, 1]]}, r"entry \(0, 1\)"),
        ({"covariance": np.eye(3)}, "shape"),
        ({"errors": 1, "y": [1, np.nan]}, "y, entry 1"),
        ({"errors": 1, "y": []}, "flat list"),
        ({"errors": 1, "x": [1]}, "x has 1"),
        ({"errors": 1, "poi": "mu"}, "unknown parameter of interest"),
        ({"errors": 1, "blind": (5, 6)}, "covers no point"),
        ({"errors": 1, "blind": (0, 1)}, "all blind"),
        ({"covariance": 1, "y": np.zeros(10_001)}, "limit"),
    ],
)
def test_bad_measurements_name_the_entry(options, message):
    with pytest.raises(InputError, match=message):
        measurements(**{"y": [1, 2], **options})
