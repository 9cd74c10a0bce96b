"""Shapes of several variables."""

import hist
import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof import InputError
from hepgof.shapes import (
    Bernstein,
    Custom,
    Exponential,
    ExpPolynomial,
    Floating,
    Gaussian,
    Polynomial,
    PowerLaw,
    Reweighted,
)

X, Y = np.array([1, 1.5, 2, 3, 4, 5, 7, 9]), np.linspace(10, 20, 6)


def histogram(counts, *edges):
    return hist.Hist(*map(hist.axis.Variable, edges or (X, Y)), data=np.asarray(counts, float))


def falling(events=1e9):
    """The integrals of exp(-0.4 x) exp(-0.1 y), so many that rounding them does not show."""
    shares = np.outer(np.diff(np.exp(-0.4 * X)), np.diff(np.exp(-0.1 * Y)))
    return np.round(events * shares / shares.sum())


def fitted(counts, shape, *edges, **options):
    return hepgof.fit(hepgof.spectrum(histogram(counts, *edges), background=shape, **options))


@pytest.mark.parametrize("family", [Polynomial, Bernstein])
def test_a_polynomial_is_integrated(family):
    counts = 960 * (
        np.outer(np.diff(X**3) / 3, np.diff(Y**2) / 2) + np.outer(np.diff(X), np.diff(Y))
    )
    found = fitted(counts.round(), family((2, 1)))
    assert (found.deviance, found.ndof) == (pytest.approx(0, abs=1e-4), 35 - 6)
    assert list(found.values)[:3] == ["spectrum.c0_0", "spectrum.c0_1", "spectrum.c1_0"]


def test_exponents_are_those_of_the_powers():
    found = fitted(falling(), ExpPolynomial((1, 1)))
    exponents = [found.values[f"spectrum.a{each}"] for each in ("1_0", "0_1", "1_1")]
    assert exponents == pytest.approx([-0.4, -0.1, 0], abs=1e-5)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
@pytest.mark.parametrize(
    "shape",
    [
        Exponential() * Exponential(),
        ExpPolynomial(1) * ExpPolynomial(1),
        Custom(lambda x, y, a, b: np.exp(a * x + b * y)),
    ],
    ids=str,
)
def test_one_function_in_any_form_and_unit(shape, unit):
    counts = np.random.default_rng(0).poisson(falling(2000))
    # The likelihood factorises, so the projections give the same fit.
    sides = [
        hepgof.fit(hepgof.spectrum((counts.sum(axis=1 - i), edges), background=Exponential()))
        for i, edges in enumerate((X, Y))
    ]
    wanted = np.outer(*(each.channels["spectrum"].expected for each in sides)) / counts.sum()
    found = fitted(counts, shape, X * unit, Y)
    assert found.channels["spectrum"].expected == pytest.approx(wanted.ravel(), rel=1e-3)
    assert found.ndof == 35 - 3


@pytest.mark.parametrize(
    "side", [Bernstein(2), Polynomial(2), Exponential(2), PowerLaw(2)], ids=str
)
def test_the_second_shape_of_a_product_fits_as_it_does_alone(side):
    shares = 3 * np.diff(-np.exp(-1.5 * X)) + np.diff(-np.exp(-0.05 * X))
    counts = np.random.default_rng(1).poisson(np.tile(500 * shares, (5, 1)))
    alone = hepgof.fit(hepgof.spectrum((counts.sum(axis=0), X), background=side))
    found = fitted(counts, Polynomial(0) * side, Y, X)
    projected = found.channels["spectrum"].expected.reshape(5, 7).sum(axis=0)
    assert projected == pytest.approx(alone.channels["spectrum"].expected, rel=2e-3)
    assert found.ndof == alone.ndof + 28


def test_three_dimensions():
    counts = falling()[:, :, None] * np.ones(2)
    found = fitted(counts, ExpPolynomial((1, 1, 0)), X, Y, [0, 1, 2])
    assert (found.deviance, found.ndof) == (pytest.approx(0, abs=1e-3), 70 - 4)


def bump(x, y, width=1.0):
    return np.exp(-((x - 3) ** 2 + (y - 14) ** 2) / (2 * width**2))


@pytest.mark.parametrize(
    "signal",
    [Gaussian(3, Floating(1.2), events=1e6) * Gaussian(14, 1), Custom(bump, events=1e6)],
    ids=["product", "custom"],
)
def test_a_peak_in_two_dimensions(signal):
    peak = np.outer(np.diff(stats.norm.cdf(X, 3)), np.diff(stats.norm.cdf(Y, 14)))
    found = fitted((falling(1e8) + 2e6 * peak).round(), ExpPolynomial((1, 1)), signal=signal)
    assert found.deviance == pytest.approx(0, abs=1e-2)
    assert found.values["mu"] == pytest.approx(2, rel=0.03)  # Its tail leaves the range.


def test_coefficients_that_only_scale_together_count_once():
    counts = np.random.default_rng(2).poisson(np.outer(np.diff(X**2 + 5 * X), np.full(5, 9)))
    found = fitted(counts, Custom(lambda x, y, a, b: a + b * x + 0 * y, [5, 2], dimensions=2))
    wanted = fitted(counts, Polynomial((1, 0)))
    assert (found.deviance, found.ndof) == (pytest.approx(wanted.deviance, abs=1e-4), wanted.ndof)


def test_from_histograms_takes_them_too():
    known = histogram(np.full((7, 5), 1e5))
    model = hepgof.from_histograms([known, ExpPolynomial((1, 1))], histogram(falling() + 1e5))
    assert hepgof.fit(model).deviance == pytest.approx(0, abs=1e-3)


def test_a_template_of_two_axes_is_reweighted():
    counts = falling(1e4) * np.arange(1, 6)
    assert fitted(counts, Reweighted(histogram(falling(1e4)), Polynomial((0, 1)))).deviance < 1e-5


@pytest.mark.parametrize("shape", [Bernstein((1, 2)), Exponential() * Polynomial(1)], ids=str)
def test_saved_and_loaded(shape, tmp_path):
    data = histogram(np.random.default_rng(3).poisson(falling(100)))
    chosen = hepgof.select_order(data, lambda _: shape, orders=[1], toys=0)
    hepgof.save(chosen, tmp_path / "order.json")
    assert hepgof.load(tmp_path / "order.json").shape == shape


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Polynomial(2), "give an order for each"),
        (Exponential, "has 1 variable, and the data have 2"),
        (lambda: Custom(lambda x, a=1: x**a), "has 1 variable"),
        (lambda: Polynomial((1, 1, 1)), "has 3 variables"),
        (lambda: Polynomial((1, 1)) * Exponential(), "has 2 variables"),
        (lambda: Polynomial((1, -1)), "from 0 to"),
        (lambda: Polynomial(()), "whole number"),
        (lambda: Polynomial((30, 30, 30)), "coefficients"),
        (lambda: Reweighted((np.ones(7), X), Polynomial(0)) * Polynomial(0), "statistical error"),
    ],
)
def test_bad_shapes_are_explained(build, message):
    with pytest.raises(InputError, match=message):
        fitted(falling(100), build())
