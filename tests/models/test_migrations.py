"""Events that a variation moves into a bin where the nominal simulation has few or none."""

import hist
import numpy as np
import pyhf
import pytest
from scipy import special

import hepgof

EDGES = np.arange(7)
NOMINAL = np.array([0, 0, 0, 5, 50, 5.0])
DATA = np.array([1000, 1200, 1000, 1005, 1050, 1005.0])


def simulated(counts):
    return hist.Hist(hist.axis.Variable(EDGES), storage="weight", data=np.c_[counts, counts / 10])


def model(migrating):
    up = NOMINAL + migrating * (EDGES[:-1] == 1)
    peak = hepgof.Sample(
        simulated(NOMINAL), variations={"jms": (simulated(NOMINAL), simulated(up))}
    )
    return hepgof.from_histograms({"flat": ([1000] * 6, EDGES), "z": peak}, (DATA, EDGES))


@pytest.mark.parametrize("migrating", [0.1, 30])
def test_a_variation_adds_its_own_events_and_no_more(migrating):
    fitted = hepgof.fit(model(migrating), fixed={"jms": 1})
    assert fitted.channels["histogram"].samples["z"][1] == pytest.approx(migrating, abs=1e-3)
    assert fitted.deviance == pytest.approx(
        1 + 2 * special.kl_div(1200, 1000 + migrating), abs=1e-2
    )


def test_pyhf_gets_the_same_rates():
    pdf, _ = model(30).to_pyhf()
    values = np.array(pdf.config.suggested_init())
    values[pdf.config.par_slice("jms")] = 1
    rates = pyhf.tensorlib.tolist(pdf.expected_actualdata(values))
    assert rates == pytest.approx(1000 + NOMINAL + 30 * (EDGES[:-1] == 1), abs=1e-3)
