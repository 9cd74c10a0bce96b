"""Fitted parameters as physicists write them, against iminuit on the written formula."""

import numpy as np
import pytest
from cases import falling, migrad, poisson_deviance
from scipy import integrate, special, stats

import hepgof
from hepgof.shapes import (
    CrystalBall,
    Custom,
    Dijet,
    DoubleCrystalBall,
    Exponential,
    ExpPolynomial,
    Floating,
    Gaussian,
    PowerLaw,
    Shifted,
    Voigt,
)

EDGES = np.linspace(100, 180, 81)
FINE = np.linspace(100, 180, 80 * 40 + 1)


def shares(density):
    cumulative = integrate.cumulative_simpson(density, x=FINE, initial=0)[::40]
    return np.maximum(np.diff(cumulative) / cumulative[-1], 1e-300)


def dijet(p1, p2):
    return (1 - FINE / 400) ** p1 * (FINE / 400) ** p2


WRITTEN = [
    (Exponential(), lambda slope: np.exp(slope * FINE)),
    (PowerLaw(), lambda power: FINE**power),
    (ExpPolynomial(2), lambda a1, a2: np.exp(a1 * FINE + a2 * FINE**2)),
    (Dijet(3, sqrt_s=400), dijet),
]


@pytest.mark.parametrize(("shape", "density"), WRITTEN, ids=lambda each: type(each).__name__)
def test_values_and_errors_are_those_of_the_written_formula(shape, density):
    counts, _ = falling(80, 50_000)
    model = hepgof.spectrum((counts, EDGES), background=shape)
    found = hepgof.fit(model)
    values, errors = np.array([*found.values.values()]), np.array([*found.errors.values()])

    def cost(steps):
        norm, *rest = values + errors * steps
        return poisson_deviance(counts, norm * shares(density(*rest)))

    minuit = migrad(cost, np.full(values.size, 0.01))
    assert minuit.values == pytest.approx(np.zeros(values.size), abs=0.01)
    assert minuit.errors == pytest.approx(np.ones(values.size), rel=0.02)
    assert [*found.minuit.values] == pytest.approx(values, rel=1e-3)
    assert model.expected(found.values) == pytest.approx(found.channels["spectrum"].expected)
    many = hepgof.fit_many(model, [counts])
    assert many.values[0] == pytest.approx(values, rel=1e-4)
    blind = hepgof.spectrum((counts, EDGES), background=shape, blind=(120, 135))
    assert blind.expected(found.values) == pytest.approx(model.expected(found.values), rel=1e-6)


def test_a_correlated_exponent_can_be_fixed_and_scanned():
    data = falling(80, 50_000)
    model, lower = (hepgof.spectrum(data, background=Dijet(k, sqrt_s=400)) for k in (4, 3))
    nested, found = hepgof.fit(model, fixed={"spectrum.p3": 0}), hepgof.fit(lower)
    assert nested.values == pytest.approx(found.values | {"spectrum.p3": 0}, rel=1e-4)
    low, high = hepgof.scan(lower, parameter="spectrum.p1").interval()
    assert (high + low) / 2 == pytest.approx(found.values["spectrum.p1"], rel=1e-2)
    assert (high - low) / 2 == pytest.approx(found.errors["spectrum.p1"], rel=1e-2)


def test_a_yield_of_measurements_is_their_integral():
    x = np.linspace(0, 4, 9)
    for blind in (None, [2, 3]):
        model = hepgof.measurements(
            7 * np.exp(-x), errors=0.1, x=x, function=Exponential(), blind=blind
        )
        assert [*hepgof.fit(model).values.values()] == pytest.approx([7 * (1 - np.exp(-4)), -1])


def double_ball(mean, sigma, a, n, b, m):
    t = (FINE - mean) / sigma
    low, high = stats.crystalball(a, n), stats.crystalball(b, m)
    return np.where(t < 0, low.pdf(t) / low.pdf(0), high.pdf(-t) / high.pdf(0))


def laplace(x, mean, width):
    return 1 / np.cosh((x - mean) / width)


def two_gaussians(mean, sigma, ratio, share):
    return share * stats.norm.pdf(FINE, mean, sigma) + (1 - share) * stats.norm.pdf(
        FINE, mean, ratio * sigma
    )


def summed(mean, sigma, ratio, share):
    return Floating(1e4) * (
        share * Gaussian(mean, sigma) + (1 - share) * Gaussian(mean, ratio * sigma)
    )


@pytest.mark.parametrize(
    ("peak", "density", "truth"),
    [
        (CrystalBall, lambda m, s, a, n: stats.crystalball(a, n, m, s).pdf(FINE), [135, 3, 1, 4]),
        (DoubleCrystalBall, double_ball, [135, 3, 1.1, 4, 1.6, 6]),
        (Voigt, lambda m, s, w: special.voigt_profile(FINE - m, s, w / 2), [135, 3, 4]),
        (lambda *p: Custom(laplace, p), lambda *p: laplace(FINE, *p), [135, 3]),
        (summed, two_gaussians, [135, 3, 3, 0.7]),
    ],
)
def test_peaks_in_which_everything_floats_are_iminuits(peak, density, truth):
    counts = np.random.default_rng(0).poisson(20_000 * shares(density(*truth)))
    shape = peak(*(Floating(value * (1.01 if value > 100 else 1.2)) for value in truth))
    found = hepgof.fit(hepgof.spectrum((counts, EDGES), background=shape))
    minuit = migrad(lambda p: poisson_deviance(counts, counts.sum() * shares(density(*p))), truth)
    assert found.deviance == pytest.approx(minuit.fval, abs=1e-3)


def floating(start, events, peak=lambda mean: Gaussian(mean, 1.0, events=20), seed=0):
    rates = falling(80, events, None)[0] + np.sqrt(events) / 4 * np.diff(special.ndtr(EDGES - 152))
    data = np.random.default_rng(seed).poisson(rates), EDGES
    return hepgof.spectrum(data, background=Exponential(), signal=peak(start))


@pytest.mark.parametrize("events", [60, 10_000])
def test_a_floating_mass_ends_where_a_fine_scan_does(events):
    model = floating(Floating(110, 103, 177, name="m"), events)
    toys = model.sample(hepgof.fit(model, fixed={"mu": 0}).values, 100)
    scanned = [
        hepgof.fit_many(model, toys, fixed={"m": m}).deviance for m in np.arange(103, 177.1, 0.5)
    ]
    assert np.mean(hepgof.fit_many(model, toys).deviance > np.min(scanned, axis=0) + 0.01) <= 0.01


@pytest.mark.parametrize(
    "peak",
    [
        lambda m: Gaussian(Shifted(m, {"scale": 0.002}), 1, events=20),
        lambda m: (Gaussian(125, 1, events=15) + Gaussian(124, 2, events=5)).moved(m),
        lambda m: Custom(laplace, [m, 0.7], events=20),
    ],
)
def test_any_kind_of_peak_is_found_from_any_start(peak):
    found = [hepgof.fit(floating(Floating(x, 103, 177), 2e5, peak)) for x in (110, 140, 170)]
    assert np.ptp([each.deviance for each in found]) < 1e-4


def test_migrad_alone_searches_the_range_too():
    model = floating(Floating(110, 103, 177), 2e5)
    found = hepgof.fit(model, minimizer="minuit")
    assert found.deviance == pytest.approx(hepgof.fit(model).deviance, abs=1e-2)


@pytest.mark.parametrize("start", [110, 125])
def test_a_peak_that_could_move_into_a_blind_window_is_held_at_zero(start):
    peak = Gaussian(Floating(start, 105, 175), 1.5)
    model = hepgof.spectrum(falling(), background=Exponential(), signal=peak, blind=(118, 132))
    assert hepgof.fit(model, blind=(118, 132)).values["mu"] == 0
