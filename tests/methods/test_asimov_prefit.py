"""Asimov data from the nominal parameters."""

import numpy as np
import pyhf
import pytest

import hepgof
from hepgof.shapes import Exponential, Gaussian


def workspace(factor):
    spec = hepgof.examples.workspace()
    for each in spec["observations"]:
        each["data"] = [factor * count for count in each["data"]]
    return spec


@pytest.mark.parametrize("factor", [1, 3])
@pytest.mark.parametrize("blind", [None, "SR"])
def test_they_are_the_nominal_expectation_of_pyhf_whatever_was_observed(factor, blind):
    model = pyhf.Workspace(workspace(1)).model()
    nominal = model.expected_actualdata(model.config.suggested_init())
    found = hepgof.asimov(workspace(factor), blind=blind, prefit=True)
    np.testing.assert_allclose(found.data[: len(nominal)], nominal)


def test_the_truth_can_be_set_and_is_measured_again():
    found = hepgof.fit(hepgof.asimov(workspace(2), {"mu": 2.5}, prefit=True))
    assert found.values["mu"] == pytest.approx(2.5, abs=1e-3)
    assert found.deviance == pytest.approx(0, abs=1e-5)


def test_headings_say_which_kind_it_is():
    for prefit, words in ((True, "before any fit"), (False, "after a fit to the observed data")):
        found = hepgof.fit(hepgof.asimov(workspace(1), prefit=prefit))
        assert words in str(found)
        assert words in str(found.yields())


def test_a_background_whose_size_comes_from_the_data_has_none():
    data, peak = hepgof.examples.diphoton(), Gaussian(125, 1.5, events=150)
    template = np.ones(data.axes[0].size), data.axes[0].edges
    for background in (Exponential(), template):
        with pytest.raises(hepgof.InputError, match="free function"):
            hepgof.asimov(hepgof.spectrum(data, background=background, signal=peak), prefit=True)
