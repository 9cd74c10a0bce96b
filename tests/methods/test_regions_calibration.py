"""On true models, `validate` and `compatibility` give flat p-values; they see a planted fault."""

import numpy as np
import pytest
from cases import MU, PEAK, assert_flat, falling, sample, workspace
from scipy import stats

import hepgof
from hepgof.methods.regions import rises
from hepgof.shapes import Exponential, PowerLaw

TOYS = {"toys": 199, "workers": 1}
SIGNAL, BACKGROUND = np.array([0.1, 0.4, 0.5]), np.array([2.0, 1.2, 0.6])
FACTORS = {"a": 1.0, "b": 0.6, "c": 1.5}


def templates(size, spread=0.0):
    """Return a function that draws three channels, with any nuisances off their centres."""

    def draw(rng, excess=0.0, strength=1.0):
        shared, channels = rng.normal(), {}
        for name, factor in FACTORS.items():
            s, b = size * factor * SIGNAL, size * factor * BACKGROUND
            ends = {"lo": 1 / (1 + spread), "hi": 1 + spread}
            tilt = spread * b * [-1, 0, 1]
            shape = {"lo_data": (b - tilt).tolist(), "hi_data": (b + tilt).tolist()}
            nuisances = [(name, "normsys", ends), ("tilt", "histosys", shape)] * bool(spread)
            rates = (b + shared * tilt) * (1 + spread) ** rng.normal()
            rates += s * (strength if name == "b" else 1) + excess * (name == "b") * b * [0, 1, 0]
            background = sample("b", b, ("k", "normfactor", None), *nuisances)
            channels[name] = rng.poisson(rates), sample("s", s, MU), background
        return workspace(channels)

    return draw


def envelopes(rng, excess=0.0, strength=1.0):
    models = {}
    for name in FACTORS:
        rates, edges = falling(20, seed=None, mu=2 * (strength if name == "b" else 1))
        rates[12:14] *= 1 + excess * (name == "b")
        members = hepgof.Envelope([Exponential(), PowerLaw()])
        models[name] = hepgof.spectrum((rng.poisson(rates), edges), background=members, signal=PEAK)
    return hepgof.combine(models)


MODELS = {
    "dense": templates(200),
    "sparse": templates(2),
    "nuisances": templates(200, 0.1),
    "envelope": envelopes,
}


def in_turn(model, seed):
    result = hepgof.validate(model, seed=seed, **TOYS)
    return result.pvalue, result.channels["b"].pvalue


def named(model, seed):
    return (hepgof.validate(model, {"b": [1, 2]}, seed=seed, **TOYS).pvalue,)


def split(model, seed):
    return (hepgof.compatibility(model, seed=seed, **TOYS).pvalue,)


def pvalues(method, kind, count, **fault):
    rng = np.random.default_rng(1)
    return np.array([method(MODELS[kind](rng, **fault), seed) for seed in range(count)]).T


@pytest.mark.parametrize("count", [25, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("method", [in_turn, named, split])
def test_true_models_give_flat_pvalues(method, kind, count):
    for each in pvalues(method, kind, count):
        if kind == "sparse":
            # Few counts and a strength at its bound tie many toys, which only raises p-values.
            assert stats.kstest(each, "uniform", alternative="greater").pvalue > 0.003
            assert stats.binomtest(int((each <= 0.05).sum()), count, 0.05).pvalue > 0.003
        else:
            assert_flat(each)


@pytest.mark.parametrize("kind", ["nuisances", "envelope"])
@pytest.mark.parametrize(
    ("method", "fault"), [(in_turn, {"excess": 0.7}), (split, {"strength": 4})]
)
def test_a_planted_fault_is_found(method, kind, fault):
    assert (pvalues(method, kind, 5, **fault) <= 0.05).all()


@pytest.mark.parametrize("count", [25, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["nuisances", "envelope"])
def test_one_step_gives_flat_pvalues_too(kind, count, monkeypatch):
    monkeypatch.setattr(rises, "MANY", 0)
    monkeypatch.setattr(rises, "COSTLY", 0)
    for each in pvalues(in_turn, kind, count):
        assert_flat(each)
