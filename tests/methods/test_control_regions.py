"""Control regions in `compatibility` and `validate`."""

import numpy as np
import pytest
from cases import MU, sample, workspace

import hepgof
from hepgof import InputError, compatibility, validate
from hepgof.shapes import Polynomial

EDGES, OPEN = np.arange(9.0), (-np.inf, np.inf)
FAIL, BUMP = np.linspace(9000, 2000, 8), np.array([0, 0, 10, 100, 40, 0, 0, 0])
K = ("k", "normfactor", None)


def jets(tight=1, loose=1, **options):
    """Exact data, in which the fail region has the strength of the tight one."""
    passing = {"tight": 0.01 * FAIL + tight * BUMP, "loose": 0.1 * FAIL + loose * BUMP}
    return hepgof.transfer_factor(
        {name: (np.round(counts), EDGES) for name, counts in passing.items()},
        (FAIL + tight * 2 * BUMP, EDGES),
        factor=Polynomial(0),
        signal=(dict.fromkeys(passing, (BUMP, EDGES)), (2 * BUMP, EDGES)),
        **options,
    )


def test_a_fail_region_shares_the_value_of_the_purest_pass_region():
    result = compatibility(jets(1, 3), toys=0)
    assert result.groups == {"tight": ("tight", "fail"), "loose": ("loose",)}
    assert (result.values, result.ndof) == (pytest.approx({"tight": 1, "loose": 3}, abs=1e-3), 1)
    assert "for 1 degree of" in repr(result)


def test_groups_can_place_a_control_region_or_leave_it():
    assert compatibility(jets(), groups={"t": "tight"}, toys=0).groups["t"] == ("tight", "fail")
    assert compatibility(jets(), groups={"fail": "fail"}, toys=0).groups["fail"] == ("fail",)
    result = compatibility(jets(), groups={"rest": "loose|fail"}, toys=0)
    assert (result.groups["tight"], result.tables()[0].title) == (("tight",), "mu by group")


@pytest.mark.parametrize("signal", [(40, 8, 4, 2), (40, None, None, 2)])
def test_each_abcd_has_one_value(signal):
    def year(mu):
        data = np.array([20, 100, 200, 1000]) + mu * np.array([s or 0 for s in signal])
        return hepgof.abcd(*data.tolist(), signal=signal)

    result = compatibility(hepgof.combine({"x": year(1), "y": year(2)}), toys=0)
    assert ([*result.values.values()], result.ndof) == (pytest.approx([1, 2], abs=1e-3), 1)


def test_a_rate_parameter_for_each_bin(tmp_path):
    card = tmp_path / "card.txt"
    card.write_text(
        "imax *\njmax *\nkmax *\nbin c1 s1 c2 s2\nobservation 1005 150 515 200\n"
        f"bin c1 c1 s1 s1 c2 c2 s2 s2\nprocess {'s b ' * 4}\nprocess {'0 1 ' * 4}\n"
        "rate 5 1 50 0.1 5 1 50 0.1\n"
        "one rateParam *1 b 900 [0,5000]\ntwo rateParam *2 b 600 [0,5000]\n"
    )
    result = compatibility(hepgof.from_datacard(card), toys=0)
    assert result.groups == {"s1": ("s1", "c1"), "s2": ("s2", "c2")}
    assert result.values == pytest.approx({"s1": 1, "s2": 3}, abs=1e-3)


def test_values_at_a_bound_are_named():
    own = sample("s", [50], MU), sample("b", [100])
    spec = workspace({name: ([n], *own) for name, n in [("low", 70), ("common", 160)]})
    result = compatibility(spec, toys=0)
    rows = {row[0]: row for row in result.tables()[0].rows}
    assert (result.at_bound, {*rows}) == (("low",), {"low", "common (channel)", "common"})
    assert rows["low"][2] == "at bound*"
    assert compatibility(spec, bounds=OPEN, toys=0).at_bound == ()


def test_a_plain_window_leaves_out_what_blind_would():
    result, blind = validate(jets(0, 0), (2, 5), toys=0), hepgof.fit(jets(0, 0, blind=(2, 5)))
    assert [*result.channels] == ["tight", "loose"]
    for name, region in result.channels.items():
        assert region.expected == pytest.approx(blind.channels[name].expected, rel=1e-4)
    assert "6 of 24 bins are left out" in result.notes
    assert "blind" not in repr(result)
    assert "3 of 24 bins are blind" in validate(jets(blind={"tight": (2, 5)}), [6], toys=0).notes


def test_a_plain_window_of_abcd_is_in_a():
    one = hepgof.abcd([12, 9], [50, 40], [100, 100], [500, 400])
    first, second = validate(hepgof.combine({"x": one, "y": one}), [0], toys=0).channels.values()
    assert first.expected_total[0] == second.expected_total[0] == pytest.approx(10)


def test_no_toys_are_drawn_if_nothing_can_be_tested():
    result = validate(jets(0, 0), dict.fromkeys(["tight", "loose", "fail"], (0, 1)), toys=10**4)
    assert (result.toys, result.worst) == (0, None)


def test_a_normalisation_that_the_rest_hardly_measures_predicts_nothing():
    def region(contamination):
        top = sample("top", [6000], ("xsec", "normsys", {"lo": 0.9, "hi": 1.1}))
        channels = {
            "top": ([6000 + contamination], top, sample("w", [contamination], K)),
            "w": ([4000, 4100], sample("w", [4000, 4000], K)),
        }
        return validate(workspace(channels), "w", toys=0).channels["w"]

    assert (region(200).expected, region(200).pull, region(200).statistic > 0) == (None, None, True)
    assert "hardly measure k" in region(200).reason
    assert region(6000).expected == pytest.approx([4000, 4000], rel=1e-3)


def test_one_control_event_is_still_a_prediction():
    channels = {"CR": ([1], sample("b", [2], K)), "VR": ([9], sample("b", [20], K))}
    region = validate(workspace(channels), "VR", toys=0).channels["VR"]
    assert region.expected_total == pytest.approx((10, 10), rel=0.01)


@pytest.mark.parametrize("other", [0, 20])
def test_a_background_as_the_parameter_of_interest_is_not_held_at_zero(other):
    channels = {
        name: ([1.2 * size + other], sample("b", [size], MU), sample("o", [other]))
        for name, size in [("CR", 100), ("VR", 2000)]
    }
    for regions in ("VR", None):
        region = validate(workspace(channels), regions, toys=0).channels["VR"]
        assert region.expected == pytest.approx([2400 + other], rel=1e-4)
    with pytest.raises(InputError, match="no bin is left"):
        validate(workspace(channels), ["CR", "VR"])


def test_measurements_are_not_summed():
    result = validate(hepgof.measurements([9.0, 11.0, 14.0, 12.0], errors=1), [2, 3], toys=0)
    (region,) = result.channels.values()
    assert (region.observed_total, region.expected_total, region.pull) == (None,) * 3
    assert region.residuals[2:] == pytest.approx(np.array([4, 2]) / np.sqrt(1.5), rel=1e-3)
