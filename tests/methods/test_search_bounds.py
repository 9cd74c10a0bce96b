"""What searches say where a formula fails, or where one part has no answer."""

import math

import numpy as np
import pytest
from cases import counting, falling, sparse_control
from scipy import stats

import hepgof
from hepgof.plot.catalogue import figures, render
from hepgof.reporting.verdict import findings
from hepgof.shapes import Exponential, Gaussian


def shown(result):
    assert all(render(each, ["png"], None)[0] for each in figures(result).values())
    return " ".join([str(result), *(each.text for each in findings(result))])


def one_bin(observed, background):
    def model_at(mass):
        spec = counting(0, 1, 1)
        signal, rest = spec["channels"][0]["samples"]
        signal["data"] = np.eye(len(observed))[int(mass)].tolist()
        rest["data"] = np.broadcast_to(background, len(observed)).tolist()
        spec["observations"][0]["data"] = observed
        return spec

    return model_at


def test_beyond_the_toys_a_significance_is_a_bound():
    found = hepgof.significance(counting(5, 6, 0.05), toys=20_000)
    assert (found.is_bound, found.expected_is_bound) == (True, True)
    assert found.pvalue > stats.poisson.sf(4, 0.05)
    assert "z > 3.6" in shown(found)
    assert "asymptotic" not in shown(found)


def test_toys_for_the_expected_signal_leave_a_valid_formula_alone():
    found = hepgof.significance(counting(60, 3, 8))
    assert (found.method, found.is_bound) == ("asymptotic", False)
    assert found.z == pytest.approx(math.sqrt(2 * (60 * math.log(60 / 8) - 52)))
    assert found.expected == pytest.approx(stats.norm.isf(stats.poisson.sf(10, 8)), abs=0.05)


@pytest.mark.parametrize(("spec", "strength"), [(sparse_control(), 25), (counting(99, 9, 99), 999)])
def test_cls_is_never_zero(spec, strength):
    found = hepgof.hypotest(spec, strength=strength, toys=1000 * (strength < 99))
    assert found.is_bound
    assert min(found.observed, *found.expected) > 0
    assert "CLs is < " in shown(found)


def test_data_beyond_the_toys_keep_the_expected_numbers():
    model = hepgof.measurements([-6.0], errors=1)
    for method in (hepgof.hypotest, hepgof.upper_limit):
        found = method(model, toys=2000, workers=1)
        assert found.observed is None
        assert found.expected[2] == pytest.approx(method(model).expected[2], rel=0.2)
        assert "2000" in found.notes[0]


def test_a_sparse_scan_uses_its_toys_alone():
    model_at = one_bin([0, 0, 4, 0], 0.02)
    found = hepgof.mass_scan(model_at, range(4), limits=False, toys=1000)
    assert (found.method, found.upcrossing_pvalue, found.global_is_bound) == ("toys", None, True)
    assert found.local_is_bound.tolist() == [False, False, True, False]
    assert "local z > 2.7, global z > 2.7" in shown(found)
    assert hepgof.mass_scan(model_at, range(4), limits=False, toys=None).global_z > 5
    assert "needs toys: there are only" in str(
        hepgof.mass_scan(model_at, [2], limits=False, toys=0)
    )


def test_a_scan_may_mix_full_and_sparse_masses():
    found = hepgof.mass_scan(one_bin([160, 0], [100, 0.1]), range(2), limits=False)
    assert (found.method, found.local_is_bound.any()) == ("toys", False)


def uncertain_signal(spread):
    spec, ends = counting(100, 10, 100), {"hi_data": [10 + spread], "lo_data": [10 - spread]}
    modifiers = spec["channels"][0]["samples"][0]["modifiers"]
    modifiers.append({"name": "rate", "type": "histosys", "data": ends})
    return spec


@pytest.mark.parametrize("toys", [0, 2000])
def test_an_unbounded_band_leaves_the_others(toys):
    found = hepgof.upper_limit(uncertain_signal(3.3), toys=toys)
    assert found.expected[-1] == math.inf
    assert 2 < found.observed < 4
    assert "no strength is excluded" in shown(found)


def test_a_limit_may_be_unbounded_itself():
    # However large the strength, the nuisance removes the signal at a cost of (10 / 7)^2.
    found = hepgof.upper_limit(uncertain_signal(7))
    assert found.observed == found.expected[2] == math.inf
    assert math.isfinite(found.expected[0])
    assert "mu < inf" in shown(found)


def test_rounding_errors_exclude_nothing():
    spec = counting(220, 25, 200)
    spec["channels"][0]["samples"][1]["modifiers"] = [
        {"name": "k", "type": "normfactor", "data": None}
    ]
    spec["measurements"][0]["config"]["parameters"] = [{"name": "k", "bounds": [[-1e30, 1e30]]}]
    found = hepgof.upper_limit(spec)
    assert {found.observed, *found.expected} == {math.inf}


def test_one_bad_mass_is_a_row(tmp_path):
    def model_at(mass):
        return hepgof.spectrum(falling(), background=Exponential(), signal=Gaussian(mass, 3))

    whole, found = (hepgof.mass_scan(model_at, m, toys=100) for m in ([125, 140], [-900, 125, 140]))
    assert (found.limits[0], found.reasons[1:]) == (None, (None, None))
    assert found.reasons[0][:20] in shown(found)
    assert (found.best_mass, found.global_pvalue) == (whole.best_mass, whole.global_pvalue)
    hepgof.save(found, tmp_path / "scan.json")
    assert str(hepgof.load(tmp_path / "scan.json")) == str(found)
