"""The verdict passes only what was tested, and raises no false alarm."""

import numpy as np
import pytest
from cases import MU, PEAK, falling, sample, workspace

import hepgof
from hepgof.reporting.sections import sections_of
from hepgof.reporting.verdict import findings, preamble
from hepgof.shapes import Exponential, Polynomial

EDGES = [0, 1, 2, 3]
RATE = "rate", "normsys", {"lo": 0.98, "hi": 1.02}


def said(result, kind):
    return " ".join(each.text for each in findings(result) if each.kind == kind)


def regions(**data):
    parts = sample("b", [200, 100], RATE), sample("s", [30, 30], MU)
    return workspace({name: (counts, *parts) for name, counts in data.items()})


def test_a_strength_at_zero_is_a_result():
    fitted = hepgof.fit(regions(one=[195, 90]))
    assert fitted.at_bound == ("mu",)
    assert not said(fitted, "look")
    assert "mu rests at 0" in said(fitted, "result")
    assert "mu = 1.0" in said(hepgof.fit(regions(one=[230, 130])), "result")


@pytest.mark.parametrize("toys", [30, 300])
def test_data_beyond_all_toys_never_pass(toys):
    result = hepgof.gof(([100] * 3, EDGES), ([100, 190, 100], EDGES), toys=toys, workers=1)
    assert f"p {result.pvalue_text} for all" in said(result, "look")
    assert f"worse than all {toys} toys" in said(result, "look")
    assert not said(result, "passed")


@pytest.mark.parametrize("method", [hepgof.gof, hepgof.validate, hepgof.compatibility])
def test_too_few_toys_pass_nothing(method):
    model = regions(one=[228, 133], two=[235, 130])
    few, enough = (method(model, toys=toys, workers=1) for toys in (10, 100))
    assert "10 toys are too few" in said(few, "look")
    assert "p = " not in said(few, "passed")
    assert "p = " in said(enough, "passed")


def test_strengths_at_a_bound_are_not_said_to_agree():
    result = hepgof.compatibility(regions(one=[205, 104], two=[190, 92]), toys=100, workers=1)
    assert not said(result, "passed")
    assert "a bound of mu holds two" in said(result, "result")


def test_a_bias_passes_only_with_enough_toys():
    model = hepgof.spectrum(falling(20), background=Exponential(), signal=PEAK)
    few, enough = (hepgof.bias_study(model, injected=[1], toys=n, workers=1) for n in (100, 1000))
    assert not said(few, "passed")
    assert said(enough, "passed")


def test_a_fail_region_is_not_blamed_for_its_pass_region():
    edges, passing = np.arange(9.0), np.array([100, 100, 100, 200, 100, 100, 100, 100])
    model = hepgof.transfer_factor((passing, edges), (np.full(8, 900), edges), factor=Polynomial(0))
    result = hepgof.gof(model, toys=100, workers=1)
    assert result.channels["fail"]["saturated"].pvalue < 0.01
    assert "In channel pass" in said(result, "look")
    assert "channel fail" not in said(result, "look")


def test_the_verdict_opens_with_what_is_blind(tmp_path):
    spec = regions(one=[228, 133], two=[235, 130], three=[230, 130])
    fitted = hepgof.fit(spec, blind={"one": True, "two": [0]})
    page = hepgof.report(fitted.yields(), tmp_path / "a.html").read_text()
    assert "Blind:" not in page
    assert preamble([fitted])[0].startswith("Blind: one, part of two.")
    limit = hepgof.upper_limit(spec, blind=["one", "two"], toys=0)
    page = hepgof.report(limit, tmp_path / "b.html").read_text()
    assert page.index("Verdict") < page.index("Blind.") < page.index("Nothing needs a look")
    assert not preamble([hepgof.validate(spec, ["one"], toys=0), hepgof.fit(spec)])
    assert "before any fit" in preamble([hepgof.fit(hepgof.asimov(spec, prefit=True))])[0]


def test_a_concern_about_one_model_is_raised_once():
    one, other = regions(one=[200, 100], two=[10, 5]), regions(one=[200, 100], two=[9, 5])
    results = [hepgof.fit(one), hepgof.gof(one, toys=0), hepgof.fit(other)]
    lines = [" ".join(each.text for each in s.findings) for s in sections_of(results, {})]
    assert ["Pulled by" in each for each in lines] == [True, False, True]


def test_scans_of_one_model_do_not_repeat_the_figures_of_its_fit():
    peaks = {"a": PEAK, "b": PEAK.moved(140)}
    envelope = hepgof.Envelope([Exponential(), hepgof.shapes.PowerLaw()])
    model = hepgof.combine(
        hepgof.spectrum(falling(20), background=envelope, signal=peaks, name=name) for name in "xy"
    )
    results = [hepgof.fit(model), *(hepgof.scan(model, 5, parameter=p, toys=0) for p in model.pois)]
    titles = [title for section in sections_of(results, {}) for title in section.drawings]
    for start, count in (("weighted sum", 1), ("members in x", 1), ("scan", 2)):
        assert sum(title.startswith(start) for title in titles) == count
