"""What the verdict and the tables flag."""

import hist
import numpy as np
import pytest
from cases import PEAK, counting, falling

import hepgof
from hepgof.reporting.verdict import findings
from hepgof.shapes import Bernstein, Exponential, Gaussian, PowerLaw


def said(result, kind):
    return " ".join(each.text for each in findings(result) if each.kind == kind)


def test_a_poor_fit_does_not_pass():
    # A zigzag that no smooth function follows: a chi-square of 36 in 20 bins.
    data = 10_000 + 134 * (-1) ** np.arange(20), np.arange(1.0, 22)
    for result in (
        hepgof.select_order(data, Bernstein, toys=0),
        hepgof.build_envelope(data, [Bernstein], toys=0),
    ):
        assert result.poor_fit
        assert "fit is poor" in said(result, "look")
        assert not said(result, "passed")


def test_a_family_that_cannot_be_fitted_is_named():
    data = falling(20)[0], np.arange(-5.0, 16)
    result = hepgof.build_envelope(data, [Exponential, PowerLaw], toys=0)
    assert "PowerLaw(1): cannot be fitted" in said(result, "look")


def test_a_comparison_without_a_pvalue_says_why():
    models = (hepgof.spectrum(falling(20), background=f) for f in (PowerLaw(), Bernstein(2)))
    assert "not nested" in said(hepgof.compare(*models, toys=0), "look")


@pytest.mark.parametrize(
    "method",
    [
        hepgof.fit,
        lambda model: hepgof.gof(model, toys=0),
        lambda model: hepgof.scan(model, 10),
        lambda model: hepgof.compare(model.fix({"mu": 1}), model, toys=0),
        lambda model: hepgof.select_model([model], toys=0),
    ],
)
def test_a_bound_is_flagged(method):
    spec = counting(205, 10, 100)
    spec["measurements"][0]["config"]["parameters"] = [{"name": "mu", "bounds": [[0, 10]]}]
    spec["channels"][0]["samples"] = [
        each | {"data": each["data"] * 3} for each in spec["channels"][0]["samples"]
    ]
    spec["observations"][0]["data"] *= 3
    result = method(hepgof.from_pyhf(spec))
    assert "At a bound: mu" in said(result, "look")
    assert "bound" in str(result)


def test_an_empty_simulated_bin_is_not_flagged():
    simulation = hist.new.Regular(3, 0, 3).Weight().fill([0.5] * 40 + [1.5] * 20, weight=0.5)
    result = hepgof.fit(simulation, ([21, 9, 0], [0, 1, 2, 3]))
    assert min(result.values.values()) < 1e-6
    assert result.at_bound == ()
    assert [each.axes[0].label for each in result.expected.values()] == [""]


def test_a_value_is_rounded_by_its_uncertainty():
    peak = Gaussian(hepgof.Floating(125, 120, 130), 2, events=20_000)
    counts, edges = falling(60)
    counts = counts + np.histogram(np.random.default_rng(0).normal(125.36, 2, 20_000), edges)[0]
    model = hepgof.spectrum((counts, edges), background=Exponential(), signal=peak)
    (mean,) = (name for name in model.parameters if "mean" in name)
    result = hepgof.scan(model, 10, parameter=mean)
    assert f"= {result.best:.3f}, within" in said(result, "result")


def test_a_bias_study_is_judged_by_its_bias():
    model = hepgof.spectrum(falling(20), background=Exponential(), signal=PEAK)
    result = hepgof.bias_study(model, injected=[1], toys=100, workers=1)
    (finding,) = findings(result)
    assert float(finding.text.split()[4]) == pytest.approx(result.rows[0].bias, abs=0.005)
