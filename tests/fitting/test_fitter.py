import numpy as np
import pytest
from cases import (
    MU,
    PEAK,
    counting,
    every_modifier,
    exponential_fit,
    falling,
    migrad,
    pyhf_deviance,
    pyhf_pair,
    sample,
    workspace,
)

import hepgof
from hepgof import FitError
from hepgof.models.model import compiled
from hepgof.shapes import Bernstein, Exponential, Polynomial


@pytest.mark.parametrize("size", [1.0, 60.0, 1e6])
def test_toys_fit_as_well_as_with_migrad(size):
    model = hepgof.from_pyhf(every_modifier(1, size))
    toys = model.sample(hepgof.fit(model).values, 25)
    ours, theirs = (hepgof.fit_many(model, toys, minimizer=each) for each in ("batched", "minuit"))
    assert ours.converged.all()
    assert (ours.deviance < theirs.deviance + 0.01).all()
    assert np.median(theirs.deviance - ours.deviance) < 0.1


def test_each_of_many_fits_is_iminuits():
    model = hepgof.spectrum(falling(), background=Exponential(), signal=PEAK)
    datasets = [falling(seed=seed, mu=seed) for seed in range(4)]
    found = hepgof.fit_many(model, [counts for counts, _ in datasets])
    minima = [exponential_fit(*each) for each in datasets]
    assert found.deviance == pytest.approx([each.fval for each in minima], abs=1e-4)
    assert found.values[:, 0] == pytest.approx([each.values[0] for each in minima], abs=2e-3)
    assert "4 of 4" in str(found)


@pytest.mark.kernels
def test_more_parameters_than_bins_and_a_curved_valley():
    rates = [(f"n{k}", "normsys", {"lo": 1 - 0.05 * k, "hi": 1 + 0.2 * k}) for k in range(1, 7)]
    spec = workspace(
        {"c": ([4e6, 1e6], sample("a", [1e6, 5e5], *rates), sample("b", [1e5, 4e5], *rates[:2]))}
    )
    pdf, data = pyhf_pair(spec)
    found = hepgof.fit(spec)
    assert found.deviance == pytest.approx(pyhf_deviance(pdf, data, [*found.values.values()]))
    minuit = migrad(lambda p: pyhf_deviance(pdf, data, p), np.zeros(6), [(-5, 5)] * 6)
    assert found.deviance < minuit.fval + 0.01


@pytest.mark.kernels
@pytest.mark.parametrize(
    "background", [Exponential(), Bernstein(3), Polynomial(3), Exponential(2)], ids=str
)
def test_sparse_spectra_converge_without_a_negative_rate(background):
    model = hepgof.spectrum(falling(20, 12), background=background, signal=PEAK)
    found = hepgof.fit_many(model, [falling(20, 12, seed)[0] for seed in range(12)])
    assert found.converged.all()
    assert min(model.expected(values).min() for values in found.values) >= 0
    assert found.values[:, 0].min() < 0


def test_thousands_of_parameters_need_no_minuit():
    rates = np.linspace(50, 100, 1200)
    spec = workspace(
        {"c": (rates + 1, sample("b", rates, MU, ("s", "staterror", (rates / 10).tolist())))}
    )
    found = hepgof.fit(spec)
    assert found.minuit is None
    assert found.errors["mu"] == pytest.approx(np.sum(1 / (1 / rates + 0.01)) ** -0.5, rel=0.02)


def test_many_channels_with_their_own_nuisances_fit_as_each_does_alone():
    rng, channels = np.random.default_rng(0), {}
    for c in range(30):
        rates = [(f"n{c}_{k}", "normsys", {"lo": 0.9, "hi": 1.1}) for k in range(6)]
        stat = (f"s{c}", "staterror", [3.0] * 20)
        channels[f"c{c}"] = (rng.poisson(60, 20), sample("b", [50] * 20, *rates, stat))
    model = hepgof.from_pyhf(workspace(channels))
    alone = sum(hepgof.fit(workspace({name: each})).deviance for name, each in channels.items())
    assert len(compiled(model).objective.regions) > 1
    assert hepgof.fit_many(model, [model.data]).deviance[0] == pytest.approx(alone, abs=1e-4)


def test_a_one_sided_systematic_has_its_lower_minimum_found():
    rate = ("n", "normsys", {"lo": 1.5, "hi": 1.15})
    pdf, _ = pyhf_pair(spec := workspace({"c": ([130], sample("b", [100], rate))}))
    datasets = [[130, aux] for aux in np.linspace(-1, 2, 13)]
    grid = np.linspace(-3, 3, 301)
    lowest = [min(pyhf_deviance(pdf, data, [x]) for x in grid) for data in datasets]
    assert hepgof.fit_many(spec, datasets).deviance == pytest.approx(lowest, abs=0.01)


def test_migrad_takes_over_what_the_batch_leaves_unfinished(monkeypatch):
    model = hepgof.from_pyhf(every_modifier())
    toys = model.sample({}, 5)
    wanted = hepgof.fit_many(model, toys).deviance
    monkeypatch.setattr("hepgof.fitting.newton.MAX_ROUNDS", 2)
    found = hepgof.fit_many(model, toys)
    assert found.converged.all()
    assert found.deviance == pytest.approx(wanted, abs=1e-3)


def test_a_flat_direction_has_no_error():
    spec = workspace({"c": ([9, 11], sample("a", [5, 5], MU, ("k", "normfactor", None)))})
    found = hepgof.fit(spec)
    assert found.errors["mu"] is None
    assert "not parabolic" in str(found)


def test_an_impossible_fit_names_the_bin():
    with pytest.raises(FitError, match="channel 'SR', bin 0 expects -"):
        hepgof.fit(counting(3, 2, 1), fixed={"mu": -1})
    with pytest.raises(hepgof.InputError, match="minimizer"):
        hepgof.fit(counting(3, 2, 1), minimizer="simplex")
