"""Thirty datacards, against what Combine makes of them."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import interpolate, stats

import hepgof
from hepgof.models.model import Model, compiled

CARDS = Path(__file__).resolve().parents[3] / "shared" / "data" / "datacards"
QUICK = [
    "cat1_counting",
    "cat2_template",
    "cat4_abcd",
    "cat5_multisignal",
    "ci_large_yields",
    "ci_shapeN",
    "counting_multi",
    "disapptrk_8tev",
    "edit_trG",
    "groups",
    "longex_part3",
    "own_counting",
    "own_edits",
    "own_shapes",
    "own_shapes_histmode2",
    "own_shapes_mcstats",
    "rate_params",
    "shapes_csv",
    "vhbb_rates",
]
LARGE = [
    "ci_shape_mcstats",
    "ci_shape_plain",
    "htt2011",
    "htt8tev_em_mt",
    "hww2011_counting",
    "mssm_htt2016",
    "tttt2016_ljets",
    "vhbb_sr",
    "ww2016_eft",
]
UNFITTED = ["monoh_comb", "pyhf_converted"]
"""Combine's own fits fail on these."""

ALL = QUICK + LARGE + UNFITTED
FITTED = [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in LARGE)]


@cache
def read(name, mass):
    return compiled(hepgof.from_datacard(CARDS / name / "card.txt", mass=mass))


@pytest.fixture
def theirs(reference, name):
    return reference(f"datacards/{name}/reference.json")


@pytest.fixture
def problem(name, theirs):
    return read(name, theirs["mass"])


@pytest.fixture
def model(problem, theirs):
    """The card, with the range of r that Combine was given."""
    return Model(problem.within("r", *theirs["fit"]["r_range"]))


@pytest.mark.parametrize("name", ALL)
def test_parameters(problem, theirs):
    ours = {spec.name: spec for spec in problem.specs}
    assert {*ours} == {each["name"] for each in theirs["parameters"]}
    for each in theirs["parameters"]:
        spec = ours[each["name"]]
        assert spec.fixed == each["constant"], spec
        assert spec.start == pytest.approx(each["init"], rel=1e-5), spec
        assert (spec.constraint is None) == (each["constraint"] in ("none", "Uniform")), spec
        if each["min"] is not None:
            wanted = each["min"], each["max"]
            assert (spec.low, spec.high) == pytest.approx(wanted, rel=1e-4, abs=1e-6), spec


@pytest.mark.parametrize("name", ALL)
def test_counts_and_deviances(problem, theirs):
    cases = [{"values": {}, "two_delta_nll": 0, **theirs["initial"]}, *theirs["points"]]
    cases += filter(None, [theirs.get("extra_point_with_mcstat_moved")])
    points = np.array([problem.point(case["values"]) for case in cases])
    for case, expected in zip(cases, problem.objective.expected(points), strict=True):
        for channel, counts in case["expected"].items():
            assert expected[problem.slices[channel]] == pytest.approx(counts, rel=1e-4, abs=1e-8)
    deviances = problem.objective(points, problem.observed.repeat(len(cases), axis=0)).deviance
    for case, rise in zip(cases, deviances - deviances[0], strict=True):
        # Combine has no number where its product of probabilities underflows.
        if (wanted := case["two_delta_nll"]) is not None:
            assert rise == pytest.approx(wanted, abs=0.01 + 1e-3 * abs(wanted))


@pytest.mark.parametrize("name", FITTED)
def test_saturated_statistic(name, model, theirs):
    ours = hepgof.gof(model, tests=["saturated"], toys=0)["saturated"].statistic
    lower = {"mssm_htt2016": 0.0105}.get(name, 0)  # Combine stops above the minimum.
    assert ours == pytest.approx(theirs["gof_saturated"]["value"] - lower, abs=0.01)


@pytest.mark.parametrize("name", FITTED)
def test_best_fit_and_interval(model, theirs):
    scan, (low, high) = hepgof.scan(model, breakdown=False, toys=0), theirs["fit"]["interval_68"]
    wanted = theirs["fit"]["r"], low, high
    assert (scan.best, *scan.interval()) == pytest.approx(wanted, abs=0.02 * (high - low))


@pytest.mark.parametrize("name", FITTED)
def test_significance(model, theirs):
    ours = hepgof.significance(model, toys=0).z
    assert ours == pytest.approx(theirs["significance"]["value"], abs=0.01)


@pytest.mark.parametrize("name", [name for name in FITTED if name != "ci_large_yields"])
def test_asymptotic_limits(name, problem, theirs):
    limit, wanted = hepgof.upper_limit(Model(problem), toys=0), theirs["asymptotic_limits"]
    assert limit.observed == pytest.approx(wanted["observed"], rel=0.02)
    # Combine's bands are at quantiles such as 97.5%, which is 1.96 standard deviations.
    band = interpolate.CubicSpline(range(-2, 3), np.log(limit.expected))
    for quantile, value in wanted["expected"].items():
        # On this card the others lie where the Asimov profile has not risen far enough.
        if name != "ww2016_eft" or quantile in ("0.16", "0.5"):
            ours = np.exp(band(stats.norm.ppf(float(quantile))))
            assert ours == pytest.approx(value, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
def test_toys_converge(problem):
    assert hepgof.gof(Model(problem), toys=2000, workers=1).failed <= 2
