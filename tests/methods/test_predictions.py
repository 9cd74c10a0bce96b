"""A fit's prediction by sample and in the blind bins, and fits that test nothing."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import hepgof
from hepgof.shapes import Exponential, Gaussian, Polynomial

EDGES = [0, 1, 2, 3, 4]


def h(*counts):
    return np.array(counts, float), EDGES


def test_blind_abcd_states_the_closed_form(tmp_path):
    result = hepgof.fit(hepgof.abcd(0, 50, 100, 500, blind=True))
    wanted = 10, 10 * np.sqrt(1 / 50 + 1 / 100 + 1 / 500)
    hepgof.save(result, tmp_path / "fit.json")
    for each in (result, hepgof.load(tmp_path / "fit.json")):
        assert each.blind_background == {"a": pytest.approx(wanted, rel=1e-3)}
        assert str(each).split()[-4:] == ["a", "1", "10.0", "1.8"]
        assert each.channels["a"].samples["data-driven"] == pytest.approx([10], rel=1e-3)


def test_a_prediction_from_an_empty_region_has_no_error():
    value, error = hepgof.fit(hepgof.abcd(0, 0, 100, 500, blind=True)).blind_background["a"]
    assert (value, error) == (pytest.approx(0, abs=1e-3), None)


@pytest.mark.parametrize("hidden", [(300, 100), (400, 0)])
def test_a_constant_factor_predicts_as_abcd_does(hidden):
    model = hepgof.transfer_factor(
        h(30, 0, 0, 70),
        h(200, *hidden, 300),
        factor=Polynomial(0),
        background=(h(0, 2, 3, 0), None),
        signal=(h(0, 9, 9, 0), None),
        blind=(1, 3),
    )
    wanted = 85, 80 * np.sqrt(1 / 400 + 1 / 100 + 1 / 500)
    assert hepgof.fit(model).blind_background["pass"] == pytest.approx(wanted, rel=1e-3)


def test_the_samples_of_a_workspace_are_those_of_pyhf():
    import pyhf

    model = pyhf.simplemodels.uncorrelated_background([5, 10], [50, 60], [5, 12])
    result = hepgof.fit(model, [58, 75, *model.config.auxdata])
    point = [result.values[name] for name in model.config.par_names]
    wanted = model.main_model.expected_data(np.array(point), return_by_sample=True)
    (channel,) = result.channels.values()
    assert channel.signals == ("signal",)
    for name, counts in zip(model.config.samples, wanted, strict=True):
        assert channel.samples[name] == pytest.approx(counts)


def test_the_samples_add_up_with_an_envelope():
    background = hepgof.Envelope([Polynomial(0), Exponential()])
    model = hepgof.spectrum(h(400, 230, 100, 50), background=background, signal=Gaussian(1.5, 0.3))
    (channel,) = hepgof.fit(model).channels.values()
    assert channel.samples["background"] == pytest.approx(channel.background)
    assert sum(channel.samples.values()) == pytest.approx(channel.expected)


def test_a_negative_factor_is_stated_and_drawn_below_zero():
    known = {"top": h(100, 100, 100, 100), "W": h(50, 50, 50, 50)}
    data = h(130, 130, 130, 130), h(900, 900, 900, 900)
    result = hepgof.fit(
        hepgof.transfer_factor(*data, factor=Polynomial(0), background=(known, None))
    )
    assert any("negative in 4 bin" in note for note in result.notes)
    ax = hepgof.plot.stack(result)
    ends = {each.get_label(): each.get_data().values[0] for each in ax.patches}
    wanted = {"Data-driven (negative)": -20, "W": 50, "top": 150, "Prediction": 130}
    assert ends == pytest.approx(wanted, abs=0.05)
    assert ax.get_ylim()[0] <= -20
    plt.close("all")


def test_a_negative_blind_bin_is_stated():
    data = h(250, 150, 50, 0), h(1000, 1000, 1000, 1000)
    result = hepgof.fit(hepgof.transfer_factor(*data, factor=Polynomial(1), blind=(3, 4)))
    assert "the prediction is negative in 1 blind bin(s) of pass" in result.notes


@pytest.mark.parametrize("options", [{"blind": True}, {"signal": {"a": 3}}])
def test_a_fit_that_tests_nothing_says_so(options):
    result = hepgof.gof(hepgof.abcd(16, 50, 100, 500, **options), toys=40)
    assert result.untested
    assert "the model is not tested" in str(result)


def test_a_bound_leaves_something_to_test():
    signal = hepgof.Sample(([10], [0, 1]), scale=hepgof.Floating(1, 0, 5))
    result = hepgof.gof([([100], [0, 1]), signal], ([60], [0, 1]), toys=200)
    assert result.ndof == 0
    assert not result.untested
    assert result.pvalue < 0.01
