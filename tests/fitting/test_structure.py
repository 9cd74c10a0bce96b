"""Each way of solving the linear system, against NumPy on the dense matrix."""

import pickle

import numpy as np
import pytest
from cases import MU, every_modifier, pyhf_deviance, pyhf_pair, sample, workspace
from hypothesis import given
from hypothesis import strategies as st

import hepgof
from hepgof.fitting import covariance, observed
from hepgof.fitting.curvature import Curvature
from hepgof.fitting.minimise import minimise
from hepgof.fitting.shared import descend_together
from hepgof.methods import uncertainties
from hepgof.models import problem as problems
from hepgof.models.model import compiled


def shifted(bins, nuisances, seed=0, skew=0.0):
    """Return a workspace with a signal, a staterror and some shifts."""
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, bins)
    background, signal = 3000 * np.exp(-2 * x), 30 * np.exp(-(((x - 0.5) / 0.1) ** 2))
    modifiers = [("stat", "staterror", (0.01 * background).tolist())]
    for k in range(nuisances):
        shift = background * 0.003 * np.cos(rng.uniform(0, 60) * x + k)
        sides = {"hi_data": background + (1 + skew) * shift, "lo_data": background - shift}
        modifiers.append((f"n{k}", "histosys", {key: side.tolist() for key, side in sides.items()}))
    modifiers.append(("rate", "normsys", {"lo": 0.97, "hi": 1.03}))
    samples = sample("s", signal, MU), sample("b", background, *modifiers)
    return workspace({"SR": (rng.poisson(background), *samples)})


def linked():
    """A free yield in each bin of two regions that are evaluated apart, and single-bin errors."""
    rng, free = np.random.default_rng(0), {"name": "q", "type": "shapefactor"}
    known = hepgof.examples.coffea()[{"dataset": "top", "region": "muon"}]
    regions = [
        hepgof.from_histograms(
            [
                hepgof.Sample((np.ones(15), known.axes[-1].edges), scale=scale, modifiers=[free]),
                known,
            ],
            (rng.poisson(known["nominal", :].values() + size), known.axes[-1].edges),
            name=f"region {size}",
        )
        for scale, size in ((1, 200), (np.exp(hepgof.Floating(-1, name="t")), 50))
    ]
    return hepgof.combine(regions)


CASES = {
    "blocks": lambda: hepgof.from_pyhf(shifted(40, 30)),
    "low rank": lambda: hepgof.from_pyhf(shifted(20, 50)),
    "by LAPACK": lambda: hepgof.from_pyhf(shifted(150, 140)),
    "low rank by LAPACK": lambda: hepgof.from_pyhf(shifted(140, 150)),
    "dense": lambda: hepgof.spectrum(
        hepgof.examples.diphoton(), background=hepgof.shapes.Bernstein(3)
    ),
    "links": linked,
}


@pytest.mark.parametrize(
    "name",
    [name if "LAPACK" in name else pytest.param(name, marks=pytest.mark.kernels) for name in CASES],
)
def test_every_structure_solves_the_dense_system(name):
    problem = compiled(CASES[name]())
    found = minimise(problem, problem.observed, problem.start[None])
    local, free = problem.objective(found.values, problem.observed), problem.support.free
    inverse = np.linalg.inv(local.hessian(free)[0])
    units = np.sqrt(np.outer(inverse.diagonal(), inverse.diagonal()))
    ours = Curvature(local, free).inverse(free.nonzero()[0])[:, free]
    assert ours / units == pytest.approx(inverse / units, abs=1e-5)
    # The compiled step has reached the minimum if a dense Newton step gains nothing more.
    inside = free & (found.values[0] > problem.limits[0])
    gradient = local.gradient[0, inside]
    assert gradient @ np.linalg.solve(local.hessian(inside)[0], gradient) < 1e-5
    assert problem.objective.gradient(found.values, problem.observed)[1] == pytest.approx(
        local.gradient, abs=1e-8
    )


def test_a_yield_in_two_regions_is_eliminated():
    assert compiled(linked()).objective.link_of_local.max() == 14


@given(st.integers(0, 100), st.sampled_from([0.0, 0.3]))
def test_toys_that_share_a_factorisation_end_where_their_own_steps_do(seed, skew):
    problem = compiled(hepgof.from_pyhf(shifted(30, 25, seed, skew)))
    truth = problem.start[None] * (np.arange(problem.start.size) != problem.index["mu"])
    data, starts = problem.draw(np.random.default_rng(seed), truth, 12), truth.repeat(12, axis=0)
    bounds = tuple(np.tile(each, (12, 1)) for each in problem.limits[:2])
    values, deviance, converged = descend_together(problem, truth[0], data, starts, bounds, 1e-6)
    assert converged.all()
    assert (values >= bounds[0]).all()
    assert deviance == pytest.approx(minimise(problem, data, starts).deviance, abs=3e-6)


def test_a_large_model_has_pyhfs_deviance_and_flat_toys():
    spec = shifted(problems.LARGE + 10, problems.LARGE)
    model = hepgof.from_pyhf(spec)
    found = hepgof.gof(model, toys=100, workers=1)
    assert compiled(model).large
    assert found.fit.deviance == pytest.approx(
        pyhf_deviance(*pyhf_pair(spec), [*found.fit.values.values()]), abs=1e-6
    )
    assert (found.failed, found["saturated"].samples.mean()) == (
        0,
        pytest.approx(found.ndof, rel=0.04),
    )


@pytest.mark.parametrize("spec", [every_modifier(), shifted(20, 50, skew=0.5), linked()])
def test_errors_stay_exact_past_minuits_size(spec, monkeypatch):
    whole = hepgof.fit(spec)
    monkeypatch.setattr(observed, "MAX_MINUIT_PARAMETERS", 1)
    found = hepgof.fit(spec)
    assert found.minuit is None
    assert dict(found.errors) == pytest.approx(whole.errors, rel=1e-4)
    units = np.outer(*[np.sqrt(whole.covariance.diagonal())] * 2)
    assert found.covariance / units == pytest.approx(whole.covariance / units, abs=1e-4)


def test_the_error_of_interest_needs_no_hessian(monkeypatch):
    whole = hepgof.fit(spec := shifted(20, 50, skew=0.5))
    monkeypatch.setattr(observed, "MAX_MINUIT_PARAMETERS", 1)
    monkeypatch.setattr(covariance, "MOST_ENTRIES", 0)
    found = hepgof.fit(spec)
    assert found.errors["mu"] == pytest.approx(whole.errors["mu"], rel=1e-4)
    assert found.errors["rate"] is None


def test_errors_that_wait_are_saved_and_pickled(tmp_path, monkeypatch):
    monkeypatch.setattr(uncertainties, "MAX_COVARIANCE", 100)
    found = hepgof.fit(shifted(250, 3))
    copy = pickle.loads(pickle.dumps(found))
    hepgof.save(found, tmp_path / "fit.json")
    loaded = hepgof.load(tmp_path / "fit.json")
    assert loaded.errors == found.errors == copy.errors
    assert loaded.covariance is None
    assert loaded.errors["mu"] > 0
