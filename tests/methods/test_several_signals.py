"""Expected results for one of two strengths, and peaks whose width follows a nuisance."""

import numpy as np
import pytest
from scipy import optimize, special

import hepgof
from hepgof.shapes import Bernstein, Gaussian, PowerLaw, Shifted

EDGES = [0, 1, 2, 3]


def test_another_blind_signal_is_there_and_is_profiled():
    background, first, second = np.array([[200, 100, 300], [150, 40, 0], [10, 40, 0.0]])
    signals = {"a": (first, EDGES), "b": (second, EDGES)}
    data = [0, 0, 300], EDGES
    model = hepgof.from_histograms((background, EDGES), data, signal=signals, blind=(0, 2))
    truth = background + first + second
    wanted = optimize.minimize_scalar(
        lambda a: 2 * special.kl_div(truth, background + a * first).sum(), bounds=(0, 5)
    )
    found = hepgof.significance(model, parameter="mu_b", toys=0)
    assert found.expected == pytest.approx(wanted.fun**0.5, rel=1e-3)


def test_a_moved_peak_is_widened_by_its_nuisance():
    peak = Gaussian(125, 1, events=60) + Gaussian(124, 3, events=40)
    data = hepgof.examples.diphoton()

    def signal(shape, **fixed):
        model = hepgof.spectrum(data, background=PowerLaw(), signal=shape)
        return hepgof.fit(model, fixed={"mu": 1, **fixed}).channels["spectrum"].samples["signal"]

    moved = peak.moved(126, reference=125, width=Shifted(1, {"smear": 0.1}))
    wanted = Gaussian(126, 1.1, events=60) + Gaussian(125, 3.3, events=40)
    assert signal(moved, smear=1) == pytest.approx(signal(wanted))


def test_a_member_that_the_likelihood_excludes_is_not_in_the_spread():
    edges = np.linspace(100, 180, 1001)
    counts = np.random.default_rng(2).poisson(20 * (edges[1:] / 100) ** -1.8)
    members = hepgof.Envelope([PowerLaw(), Bernstein(1)])
    model = hepgof.spectrum((counts, edges), background=members, signal=Gaussian(125, 2))
    best, line = hepgof.scan(model, 5).members.values()
    assert hepgof.stats.chi2_pvalue(line.deviance, 997) > 0.01
    assert line.deviance - best.deviance > 25
    assert line.reason == "does not fit"
