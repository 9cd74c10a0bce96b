"""What NumPy's histogram functions return, in several dimensions."""

import hist
import numpy as np
import pytest

import hepgof
from hepgof.shapes import Polynomial

EDGES = [np.linspace(0, 1, 5), np.linspace(0, 1, 4)]
PASS, FAIL = (np.random.default_rng(size).random((size, 2)) for size in (300, 2000))


def uhi(events):
    return hist.Hist(*map(hist.axis.Variable, EDGES)).fill(*events.T)


def deviances(fill):
    shape = Polynomial((1, 1))
    models = (
        hepgof.transfer_factor(fill(PASS), fill(FAIL), factor=shape),
        hepgof.transfer_factor(fill(PASS), fill(FAIL), factor=shape, signal=(fill(PASS[:9]), None)),
        hepgof.spectrum(fill(PASS), background=shape),
        hepgof.abcd(*map(fill, (PASS[:150], PASS[150:], FAIL[:900], FAIL[900:]))),
    )
    return [hepgof.fit(model).deviance for model in models]


@pytest.mark.parametrize(
    "fill", [lambda x: np.histogram2d(*x.T, EDGES), lambda x: np.histogramdd(x, EDGES)]
)
def test_they_fit_as_histogram_objects_do(fill):
    np.testing.assert_allclose(deviances(fill), deviances(uhi), atol=1e-3)


def test_swapped_edges_are_refused():
    with pytest.raises(hepgof.InputError, match="4 x 3 counts for 4 x 5 edges"):
        hepgof.spectrum((np.ones((4, 3)), *EDGES[::-1]), background=Polynomial((1, 1)))
