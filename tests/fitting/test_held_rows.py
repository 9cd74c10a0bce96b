"""A batch in which each row holds its own parameters is the same as one fit for each."""

import numpy as np
import pytest

import hepgof
from hepgof import Floating, Sample
from hepgof.fitting.observed import fit_observed
from hepgof.fitting.search import profile
from hepgof.models.model import compiled
from hepgof.shapes import Bernstein, Exponential, Gaussian, PowerLaw


def category(seed):
    edges = np.linspace(100, 160, 31)
    counts = np.random.default_rng(seed).poisson(400 * np.exp(-(edges[1:] - 100) / 35))
    signal = Sample(Gaussian(125, 2, events=90), scale=Floating(1, error=0.3, name="lumi"))
    envelope = hepgof.Envelope([Exponential(), PowerLaw(), Bernstein(2)])
    return hepgof.spectrum((counts, edges), background=envelope, signal=signal)


def large():
    rng, edges = np.random.default_rng(0), np.arange(211)
    nominal = np.full(210, 1000.0)
    shifts = {f"s{i}": rng.normal(0, 8, 210) for i in range(205)}
    variations = {k: ((nominal - x, edges), (nominal + x, edges)) for k, x in shifts.items()}
    background = Sample((nominal, edges), variations=variations)
    signal = rng.uniform(0, 100, 210)
    data = rng.poisson(nominal + signal)
    model = hepgof.from_histograms(background, (data, edges), signal=(signal, edges))
    assert compiled(model).large
    return model


MODELS = {
    "workspace": lambda: hepgof.from_pyhf(hepgof.examples.workspace()),
    "envelope": lambda: category(0),
    "envelopes": lambda: hepgof.combine({f"c{k}": category(k) for k in range(3)}),
    "large": large,
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_mask_for_each_row(kind):
    problem = compiled(MODELS[kind]())
    point = fit_observed(problem).point
    columns = np.flatnonzero(problem.support.free & problem.active(point))
    columns = np.union1d(columns[:4], columns[-3:])
    held = columns[:, None] == np.arange(point.size)
    starts = np.where(held, point * 1.02 + 0.3 * problem.constrained, point)
    together = profile(problem, problem.observed, starts, held)
    assert together.converged.all()
    assert (together.values[held] == starts[held]).all()
    for row, (start, mask) in enumerate(zip(starts, held, strict=True)):
        alone = profile(problem, problem.observed, start[None], mask)
        assert together.total[row] == pytest.approx(alone.total[0], abs=1e-4)
        assert together.penalty[row] == alone.penalty[0]
