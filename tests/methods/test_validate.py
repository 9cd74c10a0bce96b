"""Regions that are left out of the fit."""

import copy

import cabinetry
import numpy as np
import pyhf
import pytest
from cases import (
    HOSTILE,
    MU,
    PEAK,
    envelope_model,
    every_modifier,
    falling,
    migrad,
    pyhf_deviance,
    pyhf_pair,
    sample,
    workspace,
)
from scipy import stats

import hepgof
from hepgof import InputError, validate
from hepgof.methods.regions import rises
from hepgof.saving import to_json
from hepgof.shapes import Bernstein, Exponential

ALONE = {"workers": 1}
K = ("k", "normfactor", None)


def rate(name, size):
    return name, "normsys", {"lo": 1 - size, "hi": 1 + size}


def search(cr=(410, 190), vr=(63, 38), sr=(24, 13)):
    """A control region, a validation region with a nuisance of its own, and a signal region."""
    return workspace(
        {
            "CR": (cr, sample("b", [400, 200], K, rate("all", 0.05))),
            "VR": (vr, sample("b", [60, 40], K, rate("own", 0.1)), sample("c", [1, 1])),
            "SR": (sr, sample("b", [20, 10], K), sample("s", [3, 6], MU)),
        }
    )


def test_gaussian_measurements_have_the_closed_form():
    x, y = np.arange(8.0), np.array([1.2, 1.9, 3.3, 3.8, 5.1, 6.4, 8.9, 7.1])
    covariance = 0.25 * (np.eye(8) + 0.3 * np.eye(8, k=1) + 0.3 * np.eye(8, k=-1))
    model = hepgof.measurements(y, covariance=covariance, x=x, function=hepgof.shapes.Polynomial(1))
    (region,) = validate(model, [6, 7], toys=2000, **ALONE).channels.values()

    def line(n):
        design, weight = np.vander(x[:n], 2), np.linalg.inv(covariance[:n, :n])
        spread = np.linalg.inv(design.T @ weight @ design)
        best = spread @ design.T @ weight @ y[:n]
        return best, spread, (y[:n] - design @ best) @ weight @ (y[:n] - design @ best)

    (best, spread, before), design = line(6), np.vander(x, 2)
    assert region.expected == pytest.approx(design @ best, rel=1e-6)
    assert region.errors == pytest.approx(np.diag(design @ spread @ design.T) ** 0.5, rel=1e-4)
    assert (region.statistic, region.ndof) == (pytest.approx(line(8)[2] - before, abs=1e-5), 2)
    assert stats.kstest(region.samples, stats.chi2(2).cdf).pvalue > 0.01


def test_the_rise_is_that_of_pyhf_and_iminuit():
    spec = every_modifier()

    def minimum(spec):
        pdf, data = pyhf_pair(spec)
        bounds = [(max(a, 1e-6) if a == 0 else a, b) for a, b in pdf.config.suggested_bounds()]
        return migrad(
            lambda p: pyhf_deviance(pdf, data, p), pdf.config.suggested_init(), bounds
        ).fval

    rest = copy.deepcopy(spec)
    for key in ("channels", "observations"):
        rest[key] = [each for each in rest[key] if each["name"] != "CR"]
    found = validate(spec, "CR", toys=0).channels["CR"]
    assert found.statistic == pytest.approx(minimum(spec) - minimum(rest), abs=2e-3)
    assert found.ndof == 4


def test_the_band_holds_the_normalisation_and_the_regions_own_prior():
    result = validate(search(), ["VR", "SR"], toys=0)
    region, events = result.channels["VR"], np.array([60, 40])
    assert region.expected == pytest.approx(events + 1, rel=1e-5)
    assert region.errors == pytest.approx(events * np.sqrt(1 / 600 + 0.05**2 + 0.1**2), rel=0.01)
    assert region.expected_total == pytest.approx((102, region.errors.sum()), rel=1e-3)
    assert (region.observed_total, region.observed.tolist()) == (101, [63, 38])
    assert region.pull == pytest.approx(-1 / np.hypot(102**0.5, region.errors.sum()), rel=0.02)


@pytest.mark.parametrize("regions", ["VR", ["VR", "SR"], {"VR": True, "CR": [1]}, None])
def test_the_left_out_data_do_not_touch_the_prediction(regions):
    first, second = (
        validate(search(vr=vr), regions, toys=0).channels["VR"] for vr in [(63, 38), (0, 500)]
    )
    assert np.array_equal(first.expected, second.expected)
    assert np.array_equal(first.band, second.band)
    assert second.statistic > 100 > first.statistic


def test_a_window_is_predicted_as_if_it_were_blind():
    counts, edges = falling()
    blind = hepgof.fit(envelope_model((counts, edges), blind=(116, 134))).band("spectrum")
    for factor in (1, 3):
        data = np.where((edges[1:] > 116) & (edges[1:] <= 134), factor * counts, counts), edges
        result = validate(envelope_model(data), (116, 134), toys=100, **ALONE)
        region = result.channels["spectrum"]
        assert region.expected == pytest.approx(blind.values, rel=1e-6)
        assert region.errors == pytest.approx(blind.errors, rel=1e-3)
        assert (region.left_out.sum(), region.pvalue < 0.02) == (9, factor == 3)


def test_a_strength_that_only_the_region_measures():
    spec = search(sr=(35, 40))
    held = validate(spec, "SR", toys=200, **ALONE)
    assert held.channels["SR"].expected == pytest.approx(held.fit.channels["SR"].background)
    assert held.pvalue < 0.01
    assert "mu is fixed at 0" in held.notes
    assert validate(spec, "SR", fixed={"mu": 5}, toys=200, **ALONE).pvalue > 0.5
    free = validate(spec, "SR", fixed={"mu": None}, toys=200, **ALONE).channels["SR"]
    assert (free.expected, free.ndof, free.pvalue > 0.5) == (None, 1, True)
    assert "no other data measure mu" in free.reason
    # The fit of all data has no quarrel with a signal.
    in_turn = validate(spec, toys=200, **ALONE).channels["SR"]
    assert (in_turn.pvalue > 0.5, in_turn.pull > 4) == (True, True)
    assert "mu at 0" in in_turn.reason


def test_a_strength_that_the_rest_measures_floats():
    channels = {
        n: ([100 + s], sample("b", [100]), sample("s", [s / 2], MU))
        for n, s in [("a", 60), ("b", 40)]
    }
    assert validate(workspace(channels), "a", toys=0).channels["a"].expected == pytest.approx([160])


def test_what_cannot_be_predicted_is_still_tested():
    channels = {
        "top": ([50], sample("t", [40], ("top", "normfactor", None))),
        "jets": ([90, 10], sample("j", [50, 50], ("jets", "normfactor", None))),
        "fixed": ([21], sample("f", [20])),
    }
    result = validate(workspace(channels), toys=200, **ALONE)
    top, jets, plain = (result.channels[name] for name in channels)
    assert (top.expected, top.errors, top.pvalue, top.pull) == (None,) * 4
    assert "can describe any data" in top.reason
    assert (jets.expected, jets.ndof, jets.pvalue < 0.01) == (None, 1, True)
    assert (plain.expected.tolist(), plain.errors.tolist()) == ([20], [0])
    assert result.ranking == ["jets", "fixed", "top"]


def test_parameters_that_the_rest_cannot_tell_apart_predict_nothing():
    other = ("other", "normfactor", None)
    channels = {
        "CR": ([100], sample("a", [50], K), sample("b", [40], other)),
        "VR": ([30, 20], sample("a", [20, 5], K), sample("b", [5, 10], other)),
    }
    region = validate(workspace(channels), "VR", toys=0).channels["VR"]
    assert (region.expected, region.ndof) == (None, 1)
    assert "apart" in region.reason


def test_categories_with_envelopes_of_their_own():
    counts, edges = falling(seed=3, mu=1)
    spectra = {"a": falling(seed=1, mu=1), "b": falling(seed=2, mu=1)}
    spectra["wavy"] = np.round(counts * (1 + 0.2 * np.sin(edges[1:] / 3))), edges
    result = validate(
        hepgof.combine({n: envelope_model(x) for n, x in spectra.items()}), toys=100, **ALONE
    )
    assert (result.worst, result.pvalue < 0.02) == ("wavy", True)
    assert all(each.expected is None for each in result.channels.values())
    assert result.channels["a"].pvalue > 0.05


def test_a_pass_and_a_fail_region():
    failing, edges = falling(bins=12, events=3000)
    passing = np.random.default_rng(1).poisson(0.1 * failing), edges
    model = hepgof.transfer_factor(passing, (failing, edges), factor=Bernstein(1))
    for region in validate(model, toys=50, **ALONE).channels.values():
        assert (region.expected, region.ndof) == (None, 10)
        assert region.statistic == pytest.approx(hepgof.fit(model).deviance, abs=1e-3)
    (window,) = validate(model, {model.channels[0]: [4, 5]}, toys=50, **ALONE).channels.values()
    assert window.expected[4:6] == pytest.approx(0.1 * failing[4:6], rel=0.2)
    assert window.ndof == 2


def test_a_blind_region_is_predicted_and_not_tested():
    for regions in ("VR", ["VR", "SR"], None):
        first, second = (
            validate(search(vr=vr), regions, blind="VR", toys=20, **ALONE)
            for vr in [(63, 38), (0, 500)]
        )
        region = first.channels["VR"]
        assert to_json(first) == to_json(second)
        assert (region.observed, region.pvalue, region.pull, region.residuals) == (None,) * 4
        assert region.expected == pytest.approx([61, 41], rel=0.05)
        assert "blind" in repr(first)


def test_an_unbinned_channel_stays_in_the_fit():
    events = 100 + np.random.default_rng(0).exponential(30, 300)
    unbinned = hepgof.unbinned(
        events[events < 180], (100, 180), background=Exponential(), signal=PEAK
    )
    model = hepgof.combine({"events": unbinned, "counts": search()})
    result = validate(model, toys=20, **ALONE)
    assert (result.channels["events"].pvalue, result.ranking[-1]) == (None, "events")
    assert result.channels["counts_VR"].pvalue > 0.1
    with pytest.raises(InputError, match="no saturated model"):
        validate(model, "events")


def many(faulty=0.0, count=30):
    rng, channels = np.random.default_rng(0), {}
    for c in range(count):
        nominal = rng.uniform(100, 400, 3)
        modifiers = [
            K,
            *(rate(f"n{i}", rng.uniform(0, 0.05)) for i in range(4)),
            rate(f"c{c}", 0.03),
        ]
        counts = rng.poisson(nominal * (1 + faulty * (c == 7)))
        channels[f"c{c}"] = counts, sample("b", nominal, *modifiers)
    return workspace(channels)


def test_the_global_pvalue_allows_for_many_channels_and_can_still_be_small():
    true = validate(many(), toys=200, **ALONE)
    local = true.channels[true.worst].pvalue
    assert true.pvalue == pytest.approx(1 - (1 - local) ** 30, abs=0.15)
    faulty = validate(many(0.6), toys=200, **ALONE)
    assert (faulty.worst, faulty.pvalue) == ("c7", 1 / 201)
    assert faulty.tables()[0].rows[0][0] == validate(many(0.6), toys=0).worst == "c7"


def test_one_step_comes_close_to_the_whole_fit(monkeypatch):
    exact = validate(many(0.2), toys=50, **ALONE)
    monkeypatch.setattr(rises, "COSTLY", 0)
    stepped = validate(many(0.2), toys=50, **ALONE)
    assert "Newton step" in stepped.notes[-1]
    for name, region in exact.channels.items():
        assert stepped.channels[name].statistic == pytest.approx(region.statistic, rel=0.1)
        assert stepped.channels[name].samples == pytest.approx(region.samples, rel=0.1, abs=0.01)


def test_it_is_saved_merged_and_resumed(tmp_path):
    runs = [validate(search(), ["VR", "SR"], toys=50, seed=seed, **ALONE) for seed in (1, 2)]
    hepgof.save(runs[0], tmp_path / "first.json")
    loaded = hepgof.load(tmp_path / "first.json")
    assert repr(loaded) == repr(runs[0])
    assert np.array_equal(loaded.channels["VR"].errors, runs[0].channels["VR"].errors)
    assert hepgof.merge([loaded, runs[1]]).toys == 100
    with pytest.raises(InputError, match="regions"):
        hepgof.merge([loaded, validate(search(), {"VR": [0], "SR": True}, toys=5, seed=3)])
    for _ in range(2):
        again = validate(search(), ["VR", "SR"], toys=50, seed=1, checkpoint=tmp_path / "toys")
        assert to_json(again) == to_json(runs[0])


def test_names_stay_text():
    channels = {name: ([10], sample("b", [10], K)) for name in (HOSTILE, "other")}
    result = validate(workspace(channels), toys=10, **ALONE)
    assert "<b>" not in result._repr_html_()
    assert "\x1b" not in repr(result)


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ("VR2", "unknown channel 'VR2'"),
        ({"vr": [0]}, "unknown channel 'vr'"),
        (["CR", "VR", "SR"], "no bin is left"),
        ([], "names no bin"),
        ((50, 60), "covers no bin"),
    ],
)
def test_bad_regions_are_refused(regions, message):
    with pytest.raises(InputError, match=message):
        validate(search(), regions)


def test_one_channel_cannot_be_left_out_in_turn():
    with pytest.raises(InputError, match="name a window"):
        validate(envelope_model())


def test_the_prediction_is_that_of_cabinetry():
    spec = pyhf.Workspace(search())
    whole, (pdf, data) = spec.model(), pyhf_pair(spec.prune(channels=["VR"]))
    # A nuisance that the fit has never seen joins it at its prior.
    fitted = cabinetry.fit.fit(pdf, data)
    matched = cabinetry.model_utils.match_fit_results(whole, fitted)
    theirs = cabinetry.model_utils.prediction(whole, fit_results=matched)
    place, ours = whole.config.channels.index("VR"), validate(spec, "VR", toys=0).channels["VR"]
    assert ours.expected == pytest.approx(np.sum(theirs.model_yields[place], axis=0), rel=1e-3)
    assert ours.errors == pytest.approx(theirs.total_stdev_model_bins[place][-1], rel=0.02)
    assert ours.expected_total[1] == pytest.approx(
        theirs.total_stdev_model_channels[place][-1], rel=0.02
    )
