"""The verdict of a bias study at low counts, other parameters, and cases that cannot be fitted."""

import numpy as np
import pytest
from cases import MU, PEAK, counting, falling, sample, workspace

import hepgof
from hepgof.shapes import Exponential, Floating, Gaussian, PowerLaw


@pytest.mark.parametrize("background", [0.5, 3, 10, 20])
def test_an_unbiased_count_passes_although_its_mean_pull_is_negative(background):
    (row,) = hepgof.bias_study(counting(3, 3, background), injected=0, toys=6000, workers=1).rows
    assert row.mean_pull < -0.05
    assert row.verdict == "pass"
    assert abs(row.bias) < 3.5 * row.bias_error


@pytest.mark.parametrize("true", [2.3, 3.7])
def test_a_real_bias_is_caught_with_few_events(true):
    truth = hepgof.from_pyhf(counting(3, 3, true))
    (row,) = hepgof.bias_study(counting(3, 3, 3), truths=truth, injected=0, workers=1).rows
    assert row.verdict == "biased"
    assert row.bias == pytest.approx((true - 3) / 3**0.5, abs=0.12)


def test_another_strength_can_be_studied():
    k = ("k", "normfactor", None)
    both = sample("s", [100, 0], MU), sample("t", [50, 200], k), sample("b", [900, 900])
    spec = workspace({"SR": ([1050, 1100], *both)})
    (row,) = hepgof.bias_study(spec, parameter="k", injected=2, workers=1).rows
    assert (row.fitted.mean(), row.fitted.std()) == pytest.approx((2, 1300**0.5 / 200), abs=0.012)
    assert row.passed


def test_a_mass_needs_its_true_values():
    peak = Gaussian(Floating(125, 120, 130, name="mH"), 2, events=600)
    model = hepgof.spectrum(falling(mu=10), background=Exponential(), signal=peak)
    with pytest.raises(hepgof.InputError, match=r"within \[120, 130\]"):
        hepgof.bias_study(model, parameter="mH")
    (row,) = hepgof.bias_study(model, parameter="mH", injected=125, toys=400, workers=1).rows
    assert (row.fitted.mean(), row.pull_width) == pytest.approx((125, 1), abs=0.12)


def test_a_truth_that_cannot_be_fitted_leaves_the_others():
    study = hepgof.bias_study(counting(9, 5, 9), injected=[-3, 1], workers=1)
    assert [(row.injected, row.passed) for row in study.rows] == [(1, True)]
    assert not study.passed
    assert "at mu = -3" in str(study)


def test_a_candidate_that_cannot_be_fitted_is_a_row(tmp_path):
    def half(x, slope=0.03):
        return np.exp(-slope * x) - 2 * np.exp(-slope * 140) * (x > 140)

    candidates = {
        "negative": hepgof.shapes.Custom(half),
        "good": Exponential(),
        "other": PowerLaw(),
    }
    found = hepgof.spurious_signal(falling(seed=None), candidates, signal=PEAK)
    hepgof.save(found, tmp_path / "r.json")
    for result in (found, hepgof.load(tmp_path / "r.json")):
        assert (result.rows[0].spurious, result.rows[0].passed) == (None, False)
        assert result.rows[0].reason in str(result)
        assert result.chosen.name == "good"
