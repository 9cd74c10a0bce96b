"""Which yields float, and where a bump among the backgrounds starts."""

import numpy as np
import pytest

import hepgof
from hepgof import Floating, InputError, Sample
from hepgof.shapes import Custom, Exponential, Gaussian

RNG, EDGES = np.random.default_rng(5), np.linspace(100, 180, 161)
EVENTS = np.r_[100 + RNG.exponential(30, 20000), RNG.normal(125, 1.5, 400)]
DATA = np.histogram(EVENTS, EDGES)
CONTINUUM = -20000 * np.diff(np.exp((100 - EDGES) / 30)), EDGES
NORM = {"z": (0.9, 1.1)}


def bump(x, mean=125, width=1.5):
    return np.exp(-0.5 * ((x - mean) / width) ** 2)


def fitted(background):
    return hepgof.fit(hepgof.spectrum(DATA, background=background))


@pytest.mark.parametrize("continuum", [Exponential(), CONTINUUM])
@pytest.mark.parametrize("events", [None, 400])
def test_a_custom_bump_ends_where_a_gaussian_does(continuum, events):
    reference = fitted([continuum, Gaussian(Floating(125), Floating(1.5))]).deviance
    for order in (1, -1):
        found = fitted([continuum, Custom(bump, events=events)][::order])
        assert found.deviance == pytest.approx(reference, abs=1e-3)


def test_a_histogram_in_a_sample_keeps_its_size():
    assert [*fitted(CONTINUUM).values] == ["spectrum.norm"]
    for options in ({}, {"scale": 1.0001}, {"variations": NORM}):
        result = fitted(Sample(CONTINUUM, **options))
        assert "spectrum.norm" not in result.values
        assert "yield as stated: background" in result.notes


@pytest.mark.parametrize(
    ("peak", "free"),
    [
        (Gaussian(125, 1.5, events=300), True),
        (Sample(Gaussian(125, 1.5), variations=NORM), True),
        (Sample(Gaussian(125, 1.5), scale=Floating(1, error=0.1)), True),
        (Sample(Gaussian(125, 1.5), scale=300), False),
        (Sample(Gaussian(125, 1.5, events=300), variations=NORM), False),
        (Sample(Custom(bump, events=300)), False),
    ],
)
def test_a_peak_floats_unless_its_sample_states_a_size(peak, free):
    result = fitted({"rest": Exponential(), "peak": peak})
    assert ("spectrum.peak.norm" in result.values) == free
    note = "free yield: rest, peak" if free else "free yield: rest; yield as stated: peak"
    assert note in result.notes


@pytest.mark.parametrize("scale", [2, Floating(1, name="k")])
def test_a_free_yield_takes_no_scale(scale):
    with pytest.raises(InputError, match="would undo its scale"):
        fitted(Sample(Exponential(), scale=scale))


def test_shapes_add_in_a_list():
    with pytest.raises(InputError, match="into a list"):
        Exponential() + Gaussian(140, 2)
