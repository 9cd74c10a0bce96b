import pickle
from itertools import pairwise

import numpy as np
import pytest
from cases import PEAK, falling, migrad, poisson_deviance
from scipy import integrate, special, stats

import hepgof
from hepgof import InputError
from hepgof.shapes import (
    Bernstein,
    CrystalBall,
    Custom,
    Dijet,
    DoubleCrystalBall,
    Exponential,
    ExpPolynomial,
    Floating,
    Gaussian,
    Laurent,
    Polynomial,
    PowerLaw,
    Reweighted,
    Shifted,
    Voigt,
)
from hepgof.shapes.base import Grid


def bent(x, a=-0.03, b=1e-5):
    return np.exp(a * x + b * x * x)


BACKGROUNDS = [
    Polynomial(3),
    Bernstein(3),
    Laurent(3),
    ExpPolynomial(2),
    Dijet(4, sqrt_s=1000),
    Exponential(2),
    PowerLaw(2),
    Custom(bent),
]
MEAN, WIDTH = Floating(125), Shifted(3, {"smear": 0.1})
PEAKS = [
    Gaussian(MEAN, WIDTH),
    CrystalBall(MEAN, WIDTH, 1.2, 3),
    DoubleCrystalBall(MEAN, WIDTH, 1.2, 3, 1.5, 5),
    Voigt(MEAN, WIDTH, 2),
]


def laid(shape, bins=16, **options):
    counts, edges = falling(bins)
    lay = shape.as_signal if hasattr(shape, "sigma") else shape.on
    curve = pickle.loads(pickle.dumps(lay(Grid(edges, counts, np.ones(bins, bool), **options))))
    values = np.array([[p.start for p in curve.parameters]])
    return curve, values + 0.1 * np.minimum([p.scale for p in curve.parameters], 0.1), edges


@pytest.mark.kernels
@pytest.mark.parametrize("shape", BACKGROUNDS + PEAKS, ids=lambda s: type(s).__name__)
def test_bins_are_integrals_of_the_density_and_derivatives_are_right(shape):
    curve, values, edges = laid(shape)
    x = np.linspace(edges[:-1], edges[1:], 201).T
    density = curve.at(values, x.reshape(1, -1)).total.reshape(x.shape)
    assert curve(values).total[0] == pytest.approx(
        integrate.simpson(density, x=x), rel=2e-6, abs=1e-9
    )
    centred, _, _ = laid(shape, centres=True)
    for evaluate in (curve, centred, lambda v: curve.at(v, edges[None] * 1.0)):
        for i, parameter in enumerate(curve.parameters):
            step = 1e-4 * min(parameter.scale, 1) * np.eye(values.size)[i]
            slope = (evaluate(values + step).total - evaluate(values - step).total)[0] / (
                2 * step[i]
            )
            assert evaluate(values).first[0, i] == pytest.approx(slope, abs=2e-5 * abs(slope).max())


@pytest.mark.parametrize(
    ("peak", "cdf"),
    [
        (Gaussian(125, 3, events=7), stats.norm(125, 3).cdf),
        (CrystalBall(125, 3, 1.2, 3, events=7), stats.crystalball(1.2, 3, 125, 3).cdf),
        (
            CrystalBall(125, 3, -1.2, 3, events=7),
            lambda x: stats.crystalball(1.2, 3, -125, 3).sf(-x),
        ),
        (DoubleCrystalBall(125, 3, 1.2, 3, 30, 2, events=7), stats.crystalball(1.2, 3, 125, 3).cdf),
        (
            Voigt(125, 3, 4, events=7),
            np.vectorize(lambda x: integrate.quad(special.voigt_profile, 0, x - 125, (3, 2))[0]),
        ),
    ],
)
def test_peaks_agree_with_scipy(peak, cdf):
    curve, values, edges = laid(peak)
    assert curve(values).total[0] == pytest.approx(7 * np.diff(cdf(edges)), abs=1e-6)


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        (Exponential(), lambda x: np.exp(-x / 4)),
        (Exponential(), lambda x: 1 + 0 * x),
        (Exponential(2), lambda x: np.exp(-x / 5) + 1e-8 * np.exp(-x / 50)),
        (PowerLaw(), lambda x: x**-25.0),
        (PowerLaw(2), lambda x: (x / 100) ** -20.0 + (x / 100) ** -2.0),
        (Laurent(3), lambda x: x**-4.0 + 80 * x**-5.0 + 0.01 * x**-3.0),
        (Dijet(4, sqrt_s=300), lambda x: (1 - x / 300) ** 9 * (x / 300) ** (-5 - np.log(x / 300))),
        (ExpPolynomial(2), lambda x: np.exp(-(((x - 110) / 20) ** 2))),
        (Polynomial(2), lambda x: (x - 150) ** 2 + 30),
        (Custom(lambda x, a, b: x**a * np.exp(b * x)), lambda x: x**-3.0 * np.exp(-x / 20)),
    ],
)
@pytest.mark.parametrize("events", [20, 1e8])
def test_a_steep_shape_over_wide_bins_has_no_bias(shape, function, events):
    edges = np.array([100, 104, 110, 118, 130, 141, 155, 166, 180.0])
    shares = np.array([integrate.quad(function, *ends, epsabs=0)[0] for ends in pairwise(edges)])
    found = hepgof.fit(hepgof.spectrum((events * shares / shares.sum(), edges), background=shape))
    assert found.deviance == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("shape", BACKGROUNDS[:4] + BACKGROUNDS[5:7], ids=str)
def test_the_unit_of_the_axis_does_not_matter(shape):
    counts, edges = falling(mu=1)
    gev, mev = (
        hepgof.fit(
            hepgof.spectrum(
                (counts, k * edges), background=shape, signal=Gaussian(125 * k, 2 * k, events=60)
            )
        )
        for k in (1, 1000)
    )
    assert (mev.deviance, mev.values["mu"]) == pytest.approx(
        (gev.deviance, gev.values["mu"]), abs=1e-3
    )


@pytest.mark.parametrize("seed", range(4))
def test_two_exponentials_reach_the_best_of_many_migrad_starts(seed):
    counts, edges = falling(seed=seed, scale=20)
    counts = counts + falling(events=600 * seed, seed=seed, scale=200)[0]
    u, rng = (edges - 100) / 80, np.random.default_rng(seed)

    def cost(p):
        terms = np.diff(np.exp(p[2:, None] * u))
        return poisson_deviance(counts, 4000 * p[:2] @ (terms / terms.sum(axis=1, keepdims=True)))

    limits = [(0, 3), (0, 3), (-200, 200), (-200, 200)]
    best = min(migrad(cost, [0.5, 0.5, *rng.normal(-4, 8, 2)], limits).fval for _ in range(8))
    assert (
        hepgof.fit(hepgof.spectrum((counts, edges), background=Exponential(2))).deviance
        < best + 0.01
    )


def test_custom_functions_of_every_style_agree_with_the_built_in_one():
    data = falling(mu=1)
    wanted = hepgof.fit(hepgof.spectrum(data, background=Exponential(), signal=PEAK))

    def scalar_only(x, slope):
        return np.exp(float(slope) * x)

    for shape in (
        Custom(scalar_only),
        Custom(
            lambda x, norm, tau: norm * np.exp(-x / tau),
            {"norm": 5, "tau": 20},
            bounds={"tau": (1, 99)},
        ),
        Custom(lambda x, *p: np.exp(p[0] * x), [-0.01]),
        Custom(bent, {"b": 0}, fixed=["b"]),
    ):
        found = hepgof.fit(hepgof.spectrum(data, background=shape, signal=PEAK))
        assert (found.deviance, found.ndof) == (
            pytest.approx(wanted.deviance, abs=1e-3),
            wanted.ndof,
        )


def test_a_reweighted_template_recovers_its_factor():
    template, edges = falling()
    counts = template * (1 + (edges[1:] + edges[:-1]) / 100)
    shape = Reweighted((template, edges), Polynomial(1))
    assert hepgof.fit(hepgof.spectrum((counts, edges), background=shape)).deviance < 1e-8
    assert str(shape) == "Reweighted(Polynomial(1))"


def test_a_floating_peak_is_found():
    peak = Gaussian(Floating(124, name="mass"), Floating(2.5), events=60)
    found = hepgof.fit(
        hepgof.spectrum(falling(80, seed=None, mu=5), background=Exponential(), signal=peak)
    )
    assert [found.values[n] for n in ("mu", "mass", "spectrum.sigma")] == pytest.approx(
        [5, 125, 2], abs=1e-3
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Bernstein(-1), "degree of Bernstein"),
        (lambda: Exponential(1.5), "whole number"),
        (lambda: Gaussian(125, 0), "sigma of Gaussian"),
        (lambda: Gaussian("a", 1), "mean of Gaussian"),
        (lambda: CrystalBall(125, 1, 0, 2), "alpha"),
        (lambda: Custom(3), "needs a function"),
        (lambda: Custom(bent, [1]), "2 parameters and 1"),
        (lambda: Custom(bent, {"c": 1}), "'c'"),
        (lambda: Custom(lambda x, *p: x), "list of starting values"),
        (lambda: Custom(lambda x, a: x, fixed=["a"]), "needs a value"),
        (lambda: Custom(lambda x, a=1: x - 140), "negative"),
        (lambda: Dijet(3, sqrt_s=13), "unit of the axis"),
        (lambda: Bernstein, "is a family"),
        (lambda: Reweighted(falling(), 3), "a shape"),
        (lambda: Reweighted(falling(20), Polynomial(1)), "different bin edges"),
    ],
)
def test_bad_shapes_are_explained(build, message):
    with pytest.raises(InputError, match=message):
        hepgof.spectrum(falling(), background=build())


def test_powers_need_a_positive_axis():
    with pytest.raises(InputError, match="above 0"):
        hepgof.spectrum(([3, 2, 1], [0, 1, 2, 3]), background=PowerLaw())
