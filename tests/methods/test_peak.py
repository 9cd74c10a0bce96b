import hist
import numpy as np
import pytest
from iminuit import Minuit
from scipy import stats

import hepgof
from hepgof.shapes import (
    CrystalBall,
    Custom,
    DoubleCrystalBall,
    Exponential,
    Floating,
    Gaussian,
    Gaussians,
    Voigt,
)

QUICK = {"toys": 40, "workers": 1}
EDGES = np.linspace(110, 140, 61)


def filled(x, weight=None, edges=EDGES):
    return hist.new.Var(edges).Weight().fill(x, weight=weight)


def in_range(shape, edges):
    flat = np.full(edges.size - 1, 100.0), edges
    model = hepgof.from_histograms(flat, flat, signal=shape)
    return hepgof.fit(model, fixed={"mu": 1}).expected["histogram"].sum() - flat[0].sum()


def laplace(x, mean, width):
    return np.exp(-abs(x - mean) / width)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e3])
def test_one_gaussian_comes_back_plain_in_any_unit(unit):
    x = np.random.default_rng(1).normal(125, 1.5, 5000)
    shape = hepgof.fit_peak(filled(x * unit, edges=EDGES * unit), Gaussian, **QUICK).shape
    assert type(shape) is Gaussian
    assert (shape.mean / unit, shape.sigma / unit) == pytest.approx((x.mean(), x.std()), abs=0.01)


def test_two_gaussians_are_found_among_negative_weights():
    simulated = hepgof.examples.higgs()["central"]["ggH"]
    result = hepgof.fit_peak(simulated, Gaussian, **QUICK)
    narrow, wide = sorted(result.shape.components, key=lambda each: each.sigma)
    assert (narrow.sigma, wide.sigma, narrow.events / 500) == pytest.approx((1.2, 2.4, 0.75), 0.05)
    assert type(hepgof.fit_peak(simulated, Gaussian, orders=[1], **QUICK).shape) is Gaussian


@pytest.mark.parametrize("side", [1, -1])
def test_a_crystal_ball_finds_its_side_and_keeps_the_yield(side):
    x = 125 + side * 1.5 * stats.crystalball.rvs(1.2, 3, size=50_000, random_state=1)
    simulated = filled(x, 0.01)
    shape = hepgof.fit_peak(simulated, CrystalBall, **QUICK).shape
    assert (shape.sigma, shape.alpha, shape.n) == pytest.approx((1.5, side * 1.2, 3), rel=0.08)
    assert in_range(shape, EDGES) == pytest.approx(simulated.sum().value)


@pytest.mark.parametrize("family", [Gaussian, CrystalBall, DoubleCrystalBall, Voigt])
def test_far_outliers_leave_the_core_alone(family):
    x = np.append(np.random.default_rng(2).normal(125, 1, 1_000_000), [55, 190])
    shape = hepgof.fit_peak(filled(x, edges=np.linspace(50, 200, 201)), family, toys=0).shape
    assert (shape.mean, shape.sigma) == pytest.approx((125, 1), abs=0.005)


@pytest.mark.parametrize("start", [None, {"mean": Floating(124), "width": Floating(1)}])
def test_a_custom_peak_is_fitted(start):
    simulated = filled(np.random.default_rng(3).laplace(125, 2, 20_000))
    shape = hepgof.fit_peak(simulated, Custom(laplace, start), **QUICK).shape
    assert shape.start == pytest.approx({"mean": 125, "width": 2}, abs=0.05)
    assert in_range(shape, EDGES) == pytest.approx(simulated.sum().value)


def test_only_floating_arguments_and_the_yield_are_fitted():
    share, mean = Floating(0.5, 0, 1, name="share"), Floating(124, name="mean")
    family = Gaussian(mean, 1, events=share) + Gaussian(mean, 3, events=1 - share)
    x = np.random.default_rng(4).normal(125, np.repeat([1, 3], [8000, 2000]))
    result = hepgof.fit_peak(filled(x), family, **QUICK)
    assert len(result.fit.values) == 3
    assert [each.sigma for each in result.shape.components] == [1, 3]
    assert result.shape.components[0].events == pytest.approx(8000, rel=0.02)


@pytest.mark.parametrize("family", [Gaussian, DoubleCrystalBall])
def test_a_result_saves_whole_and_goes_into_a_report(family, tmp_path):
    result = hepgof.fit_peak(hepgof.examples.higgs()["dijet"]["VBF"], family, **QUICK)
    hepgof.save(result, tmp_path / "peak.json")
    loaded = hepgof.load(tmp_path / "peak.json")
    assert (loaded.shape, loaded.pvalue, str(loaded)) == (result.shape, result.pvalue, str(result))
    if family is Gaussian:
        assert loaded.selection.shape == Gaussians(2)
        hepgof.report(loaded, tmp_path / "peak.html")
        assert "fit in peak" in (tmp_path / "peak.html").read_text(encoding="utf-8")


def test_bad_input_is_named():
    for family, options, cause in (
        (Exponential, {}, "family of a peak"),
        (Voigt, {"orders": [1]}, "orders counts Gaussians"),
    ):
        with pytest.raises(hepgof.InputError, match=cause):
            hepgof.fit_peak(filled([125.0]), family, **options)
    with pytest.raises(hepgof.InputError, match="must hold events"):
        hepgof.fit_peak(filled([]), Gaussian)


@pytest.mark.parametrize("seed", range(4))
def test_a_second_gaussian_finds_what_minuit_does_from_many_starts(seed):
    rng = np.random.default_rng(seed)
    counts = np.histogram(rng.normal(125, 2, 5000), EDGES)[0]

    def deviance(p):
        shares = np.diff(stats.norm.cdf(EDGES, p[1::3, None], p[2::3, None]))
        return hepgof.stats.saturated(counts, p[::3] @ shares + 1e-10)

    def migrad(mean, sigma):
        minuit = Minuit(deviance, np.array([4950, 125, 2, 50, mean, sigma]))
        minuit.limits = [(0, None), (110, 140), (0.25, 60)] * 2
        return minuit.migrad().fval

    best = min(migrad(mean, sigma) for mean in range(119, 133, 3) for sigma in (0.4, 2.5))
    fit = hepgof.fit(hepgof.spectrum((counts, EDGES), background=Gaussians(2)))
    assert fit.deviance < best + 0.01


@pytest.mark.parametrize("seed", [3, 4, 7])
def test_a_scan_finds_the_other_valleys_of_a_mass(seed):
    edges = np.linspace(100, 180, 81)
    rates = -20_000 * np.diff(np.exp(-(edges - 100) / 40))
    rates += np.diff(110 * stats.norm.cdf(edges, 115, 1) + 70 * stats.norm.cdf(edges, 160, 1))
    data = np.random.default_rng(seed).poisson(rates), edges
    signal = Gaussian(Floating(140, 105, 175, name="m"), 1)
    model = hepgof.spectrum(data, background=Exponential(), signal=signal)
    found = hepgof.scan(model, 2, parameter="m", toys=0)
    assert len(found.segments(0.95)) > 1
    grid = np.linspace(105, 175, 1401)
    rises = hepgof.scan(model, grid, parameter="m", toys=0).envelope
    for cl in (0.6827, 0.95, 0.9545):
        inside = sum((low <= grid) & (grid <= high) for low, high in found.segments(cl))
        level = stats.chi2.ppf(cl, 1)
        clear = abs(rises - level) > 0.01
        assert np.array_equal(inside[clear], rises[clear] < level)
