"""One value of a parameter for each channel, against a common one."""

import copy
from pathlib import Path

import numpy as np
import pytest
from cases import (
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
from hepgof import InputError, compatibility
from hepgof.saving import to_json
from hepgof.shapes import Exponential, Floating, Gaussian

ALONE = {"workers": 1}
OPEN = (-np.inf, np.inf)


def counts(signal=50, background=100, **observed):
    own = sample("s", [signal], MU), sample("b", [background])
    return workspace({name: ([n], *own) for name, n in observed.items()})


def test_gaussian_measurements_have_the_closed_form():
    y, errors = np.array([9.0, 12.0, 10.5]), np.array([1.0, 2.0, 0.5])
    level = hepgof.shapes.Custom(lambda x, a: a + 0 * x, [Floating(10, name="level")])
    model = hepgof.combine(
        {f"lab{i}": hepgof.measurements([y[i]], errors=errors[i], function=level) for i in range(3)}
    )
    result = compatibility(model, parameter="level", toys=2000, **ALONE)
    mean = np.average(y, weights=errors**-2)
    chi2 = np.sum(((y - mean) / errors) ** 2)
    assert [*result.values.values()] == pytest.approx(y)
    assert np.array([*result.intervals.values()]) == pytest.approx(
        np.c_[y - errors, y + errors], abs=1e-3
    )
    assert (result.common, result.statistic, result.ndof) == pytest.approx((mean, chi2, 2))
    assert result.asymptotic_pvalue == pytest.approx(stats.chi2.sf(chi2, 2))
    assert stats.kstest(result.samples, stats.chi2(2).cdf).pvalue > 0.01


def test_a_workspace_agrees_with_one_split_by_hand():
    spec = every_modifier(size=300)
    split = copy.deepcopy(spec)
    for channel in split["channels"]:
        for modifier in (m for each in channel["samples"] for m in each["modifiers"]):
            modifier["name"] += f"_{channel['name']}" * (modifier["name"] == "mu")

    def minimum(spec):
        pdf, data = pyhf_pair(spec)
        start, bounds = pdf.config.suggested_init(), pdf.config.suggested_bounds()
        return migrad(
            lambda p: pyhf_deviance(pdf, data, p), start, bounds, name=pdf.config.par_names
        )

    result, apart = compatibility(spec, toys=0), minimum(split)
    assert result.statistic == pytest.approx(minimum(spec).fval - apart.fval, abs=2e-3)
    assert result.values == pytest.approx(
        {n: apart.values[f"mu_{n}"] for n in ("CR", "SR")}, abs=5e-3
    )
    above = apart.minos("mu_SR").merrors["mu_SR"].upper
    assert result.intervals["SR"][1] == pytest.approx(apart.values["mu_SR"] + above, abs=0.01)


def test_a_datacard_agrees_with_one_split_by_hand(tmp_path):
    def card(first, second):
        path = Path(tmp_path, f"{first}.txt")
        path.write_text(
            "imax *\njmax *\nkmax *\nbin a b c\nobservation 130 95 52\nbin a a b b c\n"
            f"process {first} bkg {second} bkg bkg\nprocess 0 1 {-(first != second)} 1 1\n"
            "rate 20 100 15 50 50\nlumi lnN 1.03 1.1 1.03 1.2 1.1\n"
        )
        return path

    common = hepgof.from_datacard(card("s", "s"))
    apart = hepgof.fit(hepgof.from_datacard(card("sa", "sb"), pois={"a": "sa", "b": "sb"}))
    result = compatibility(common, toys=0)
    assert result.values == pytest.approx({name: apart.values[name] for name in "ab"}, abs=1e-4)
    assert result.statistic == pytest.approx(hepgof.fit(common).deviance - apart.deviance, abs=1e-5)


def test_categories_that_share_nothing_else_keep_their_own_envelopes():
    alone = {f"cat{mu}": envelope_model(falling(seed=mu, mu=mu)) for mu in (1, 2, 5)}
    result = compatibility(hepgof.combine(alone), toys=100, **ALONE)
    for name, model in alone.items():
        assert result.values[name] == pytest.approx(hepgof.fit(model).values["mu"], abs=1e-3)
        assert result.intervals[name] == pytest.approx(hepgof.scan(model).interval(), abs=2e-3)
    assert result.pvalue < 0.02


def test_a_mass_can_differ():
    def category(mean):
        counts, edges = falling(seed=None)
        counts = np.round(counts + 400 * np.diff(stats.norm.cdf(edges, mean, 2)))
        signal = Gaussian(Floating(125, 115, 135, name="mH"), 2, events=400)
        return hepgof.spectrum((counts, edges), background=Exponential(), signal=signal)

    model = hepgof.combine({"a": category(124), "b": category(126.5)})
    result = compatibility(model, parameter="mH", toys=50, **ALONE)
    assert result.values == pytest.approx({"a": 124, "b": 126.5}, abs=0.1)
    assert (result.pvalue < 0.02, result.asymptotic_pvalue < 1e-6) == (True, True)
    with pytest.raises(InputError, match="finite"):
        compatibility(model, parameter="mH", bounds=OPEN)


def test_a_constraint_counts_as_one_more_measurement():
    shift = ("jes", "histosys", {"lo_data": [900.0], "hi_data": [1100.0]})
    spec = workspace({n: ([1200], sample("b", [1000], shift)) for n in "ab"})
    result = compatibility(spec, parameter="jes", toys=0)
    assert result.values == pytest.approx({"a": 2, "b": 2}, abs=1e-4)
    assert (result.statistic, result.ndof) == (pytest.approx(hepgof.fit(spec).deviance), 2)


def test_groups_by_name_and_by_pattern():
    spec = counts(ee_17=150, ee_18=170, mm_17=200, mm_18=220, tau=175)
    result = compatibility(spec, groups={"ee": "ee_.*", "mm": ["mm_17", "mm_18"]}, toys=0)
    assert result.values == pytest.approx({"ee": 1.2, "mm": 2.2, "tau": 1.5})
    assert (result.groups["ee"], result.ndof) == (("ee_17", "ee_18"), 2)


def test_a_fixed_value_is_tested_itself():
    result = compatibility(counts(a=200, b=200), fixed={"mu": 1}, toys=0)
    assert (result.ndof, result.common, result.common_interval) == (2, 1, None)
    assert result.statistic == pytest.approx(4 * (150 - 200 + 200 * np.log(200 / 150)))


def test_the_bounds_are_those_of_the_model_unless_they_are_given():
    spec = counts(a=70, b=100)
    bounded, lifted = (compatibility(spec, bounds=b, toys=200, **ALONE) for b in (None, OPEN))
    assert (bounded.values, bounded.statistic) == (
        pytest.approx({"a": 0, "b": 0}, abs=1e-3),
        pytest.approx(0, abs=1e-6),
    )
    assert (bounded.pvalue, bounded.asymptotic_pvalue) == (1, None)
    assert "ends at a bound" in repr(bounded)
    assert lifted.values == pytest.approx({"a": -0.6, "b": 0}, abs=1e-4)
    assert lifted.pvalue == pytest.approx(lifted.asymptotic_pvalue, abs=0.03)


def test_an_empty_bin_stops_a_negative_strength():
    result = compatibility(counts(2, 1, a=0, b=5), bounds=OPEN, toys=200, **ALONE)
    assert result.values == pytest.approx({"a": -0.5, "b": 2}, abs=1e-4)
    assert result.intervals["a"] == pytest.approx((-0.5, -0.25), abs=1e-3)
    assert (result.asymptotic_pvalue, result.failed) == (None, 0)
    # All pairs of counts, weighted by their probability at the common rate.
    n, m = np.mgrid[:25, :25]
    pooled = stats.poisson.logpmf([n, m], (n + m) / 2)
    drops = 2 * (stats.poisson.logpmf([n, m], [n, m]) - pooled).sum(axis=0)
    exact = stats.poisson.pmf([n, m], 2.5).prod(axis=0)[drops > result.statistic - 1e-4].sum()
    assert result.pvalue == pytest.approx(exact, abs=0.03)


def test_a_strength_that_a_free_yield_hides_has_no_value():
    spec = counts(a=150, b=170, c=160)
    spec["channels"][2]["samples"][1] = sample("b", [100], ("k", "normfactor", None))
    result = compatibility(spec, toys=20, **ALONE)
    assert ([*result.values], result.ndof) == (["a", "b"], 1)
    assert "No value for c" in repr(result)


def test_a_blind_channel_has_no_value():
    first, second = (compatibility(counts(a=150, b=170, c=n), blind="c", toys=20) for n in (0, 900))
    assert ([*first.values], to_json(first)) == (["a", "b"], to_json(second))
    with pytest.raises(InputError, match="blind"):
        compatibility(counts(a=150, b=170, c=0), blind=["a", "b"])


def test_it_is_saved_and_merged(tmp_path):
    spec = counts(a=150, b=170)
    runs = [compatibility(spec, bounds=OPEN, toys=50, seed=seed, **ALONE) for seed in (1, 2)]
    hepgof.save(runs[0], tmp_path / "first.json")
    assert repr(loaded := hepgof.load(tmp_path / "first.json")) == repr(runs[0])
    assert hepgof.merge([loaded, runs[1]]).toys == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameter": "r"}, "unknown parameter"),
        ({"groups": {"all": ".*"}}, "adds no freedom"),
        ({"groups": {"x": "z.*"}}, "unknown channel"),
        ({"groups": {"x": "a", "y": ["a", "b"]}}, "is in the groups"),
        ({"groups": {"a": "b"}}, "has the name of a channel"),
        ({"groups": ["a"]}, "must map"),
        ({"bounds": (1, 1)}, "needs a range"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        compatibility(counts(a=150, b=170), **options)


def test_channels_that_only_pyhf_can_evaluate_are_split_too():
    def category(mu):
        return hepgof.spectrum(falling(10, seed=mu, mu=mu), background=Exponential(), signal=PEAK)

    model = hepgof.combine({"a": category(1), "b": category(4)})
    ours, theirs = (compatibility(each, toys=0) for each in (model, model.to_pyhf()))
    assert theirs.values == pytest.approx(ours.values, abs=1e-3)
    assert theirs.statistic == pytest.approx(ours.statistic, abs=1e-3)


def test_several_strengths_move_as_one_or_show_their_values(tmp_path):
    card = tmp_path / "card.txt"
    card.write_text(
        "imax *\njmax *\nkmax *\nbin a b c\nobservation 150 200 175\nbin a a a b b b c c c\n"
        f"process {'g v bkg ' * 3}\nprocess {'0 -1 1 ' * 3}\nrate 45 5 100 10 40 100 30 20 100\n"
    )
    model = hepgof.from_datacard(card, pois={"g": "g", "v": "v"})
    overall = compatibility(model, parameter=["g", "v"], toys=20, **ALONE)
    assert overall.values == pytest.approx({"a": 1, "b": 2, "c": 1.5}, abs=1e-4)
    assert (overall.parameter, overall.common, overall.others) == ("g = v", pytest.approx(1.5), {})
    one = compatibility(model, parameter="g", groups={"ac": "a|c"}, toys=0)
    assert 10 * one.values["b"] + 40 * one.others["v"] == pytest.approx(100, abs=0.01)
    assert "These values go with v = " in repr(one)
    with pytest.raises(InputError, match="fixed alike"):
        compatibility(model, parameter=["g", "v"], fixed={"v": 1})
