"""Results say what they assume, and claim no more than the toys or the fit can show."""

import numpy as np
import pytest
from cases import sparse_control
from scipy import stats

import hepgof
from hepgof.reporting.verdict import findings
from hepgof.shapes import Bernstein, Exponential, Gaussian, PowerLaw

EDGES = np.linspace(100, 160, 31)
FALLING = np.random.default_rng(5).poisson(800 * np.exp(-(EDGES[1:] - 100) / 30)), EDGES


def factor(name):
    return {"name": name, "type": "normfactor", "data": None}


def counting(n, s, b, *modifiers, control=None, parameters=()):
    """One bin; `control` is the count and the nominal yield of a second one."""
    background = {"name": "b", "data": [b], "modifiers": [*modifiers]}
    regions = {"SR": (n, [{"name": "s", "data": [s], "modifiers": [factor("mu")]}, background])}
    if control:
        regions["CR"] = control[0], [background | {"data": [control[1]]}]
    return {
        "version": "1.0.0",
        "channels": [{"name": k, "samples": v[1]} for k, v in regions.items()],
        "observations": [{"name": k, "data": [v[0]]} for k, v in regions.items()],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": [*parameters]}}],
    }


def verdict(result):
    return {each.text: each.kind for each in findings(result)}


@pytest.mark.parametrize("start", [105, 130])
def test_an_expected_significance_names_its_mass(start):
    peak = Gaussian(hepgof.Floating(start, 102, 158), 2, events=100)
    model = hepgof.spectrum(FALLING, background=Exponential(), signal=peak, blind=(120, 130))
    found = hepgof.significance(model, toys=0)
    assert found.assumed == {"spectrum.mean": pytest.approx(start)}
    assert f"spectrum.mean = {start}" in str(found)
    assert f"spectrum.mean = {start}" in " ".join(verdict(found))


def test_a_bound_on_z_holds_at_95_per_cent():
    found = hepgof.significance(counting(20, 2, 3), toys=1000, workers=1)
    assert found.is_bound
    assert stats.binom.pmf(0, 1000, found.pvalue) == pytest.approx(0.05)
    assert found.z == pytest.approx(stats.norm.isf(found.pvalue))
    assert "z > 2.7" in str(found)


def test_the_bounds_of_a_mass_scan_hold_at_95_per_cent():
    found = hepgof.mass_scan(lambda m: counting(20, m, 3), [1], toys=500, limits=False, workers=1)
    for pvalue in found.global_pvalue, found.local_pvalues[0]:
        assert stats.binom.pmf(0, 500, pvalue) == pytest.approx(0.05)


def test_a_bound_on_cls_holds_at_95_per_cent():
    found = hepgof.hypotest(sparse_control(), strength=30, toys=1000, workers=1)
    assert found.is_bound
    # No toy reaches the median, beyond which lies half of the background.
    assert found.expected[2] == pytest.approx(3 / 1000 / 0.5, rel=0.1)


@pytest.mark.parametrize(
    ("spec", "method"),
    [
        (counting(30, 10, 10, factor("b"), control=(0, 1)), "toys"),
        (counting(60, 30, 30, {"name": "g", "type": "shapesys", "data": [20]}), "toys"),
        (counting(130, 30, 100, factor("b"), control=(100, 100)), "asymptotic"),
        (counting(130, 30, 100, {"name": "g", "type": "shapesys", "data": [10]}), "asymptotic"),
    ],
)
def test_few_events_behind_the_background_call_for_toys(spec, method):
    assert hepgof.significance(spec, workers=1).method == method


def test_a_fit_without_freedom_is_not_said_to_pass():
    said = verdict(hepgof.gof(counting(120, 10, 100), toys=100, workers=1))
    assert said == {"The fit leaves no degree of freedom, so the model is not tested.": "look"}


def test_a_parameter_at_its_bound_is_flagged_and_shows_no_error():
    spec = counting(500, 1, 100, parameters=[{"name": "mu", "bounds": [[0, 20]]}])
    assert verdict(hepgof.gof(spec, toys=50, workers=1))["At a bound: mu."] == "look"
    found = hepgof.fit(spec)
    assert f"{found.errors['mu']:.1f}" not in str(found)


@pytest.mark.parametrize(
    ("method", "switch"), [("gof", "prior"), ("gof", "progress"), ("scan", "breakdown")]
)
def test_a_switch_takes_no_text(method, switch):
    with pytest.raises(hepgof.InputError, match=switch):
        getattr(hepgof, method)(counting(120, 10, 100), **{switch: "no"})


def test_ftest_chooses_nothing_from_a_hopeless_family():
    counts = FALLING[0] + 2000 * (np.arange(30) == 15)
    assert hepgof.select_order((counts, EDGES), PowerLaw, rule="flashgg", toys=0).order is None


def test_an_asymptotic_pvalue_of_sparse_data_has_a_caution():
    prediction, data = (np.full(30, 0.3), EDGES), (np.arange(30) % 3 // 2, EDGES)
    assert "trust only toys" in str(hepgof.gof(prediction, data, toys=0))


def test_a_pvalue_out_of_reach_is_written_as_a_bound():
    assert "< 1e-300" in str(hepgof.significance(counting(2000, 100, 100)))
    null, other = (hepgof.spectrum(FALLING, background=Bernstein(k)) for k in (0, 2))
    assert "< 0.03 " in str(hepgof.compare(null, other, toys=100, workers=1))


def test_a_generator_of_families_serves_every_toy():
    model = hepgof.spectrum(FALLING, background=Exponential(), signal=Gaussian(125, 2, events=100))
    first, second = (
        hepgof.bias_study(model, injected=[1], rebuild=families, toys=3, workers=1)
        for families in ([Exponential], (each for each in [Exponential]))
    )
    assert [row.bias for row in first.rows] == [row.bias for row in second.rows]


def test_the_step_that_is_drawn_is_one_that_was_fitted():
    def family(order):
        return Bernstein(order - 1) if order > 1 else (np.zeros(30), EDGES)

    counts = FALLING[0] + 2000 * (np.arange(30) == 15)
    found = hepgof.select_order((counts, EDGES), family, orders=[1, 2, 3], toys=40, workers=1)
    assert (found.order, found.steps[0].fit) == (None, None)
    assert hepgof.plot.step(found).get_ylabel() == "Toys"


def test_a_total_that_is_held_has_no_error():
    events = np.random.default_rng(1).exponential(30, 1000) + 100
    extended, held = (
        hepgof.fit(
            hepgof.unbinned(
                events[events < 160], range=(100, 160), background=Exponential(), extended=each
            )
        ).errors
        for each in (True, False)
    )
    assert held == pytest.approx(extended | {"events.norm1": 0}, rel=1e-3)


def test_one_member_that_fits_gives_no_conventional_systematic():
    members = hepgof.Envelope([Exponential(), Bernstein(0)])
    model = hepgof.spectrum(FALLING, background=members, signal=Gaussian(125, 2, events=100))
    found = hepgof.scan(model)
    assert found.spread is None
    assert "no second member fits" in str(found)
