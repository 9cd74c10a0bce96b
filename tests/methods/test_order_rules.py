"""Poor fits, fTest, steps that are not nested, failures and blind bins in a choice of order."""

import json

import numpy as np
import pytest
from cases import counting, falling
from scipy import stats

import hepgof
from hepgof import InputError
from hepgof.shapes import (
    Bernstein,
    Dijet,
    Exponential,
    Floating,
    Gaussian,
    Laurent,
    Polynomial,
    PowerLaw,
)

EDGES = np.linspace(100, 180, 81)


def ladder(drops, rest):
    """Return polynomial fits to 40 points that gain `drops` and end at a chi-square of `rest`."""
    x = np.linspace(-1, 1, 40)
    basis = np.linalg.qr(np.polynomial.legendre.legvander(x, 14))[0]
    y = basis[:, [*range(1, len(drops) + 1), 14]] @ np.sqrt([*drops, rest])
    return lambda shape: hepgof.measurements(y, errors=1, x=x, function=shape)


@pytest.mark.parametrize("toys", [0, 100, 2000])
def test_the_steps_alone_choose_among_poor_fits(toys):
    found = hepgof.select_order(ladder([900, 20, 0.5], 60), Polynomial, toys=toys)
    assert (found.order, found.poor_fit) == (2, True)
    assert found.reason.startswith("The fit is poor")
    assert found.chosen.gof.asymptotic_pvalue == pytest.approx(stats.chi2.sf(60.5, 37))


def test_a_step_that_gains_nothing_does_not_choose_a_hopeless_order():
    assert hepgof.select_order(ladder([0, 900, 0.5], 60), Polynomial, toys=0).order == 2


@pytest.mark.parametrize("toys", [0, 19, 50, 1500])
def test_a_hopeless_family_chooses_none_with_any_number_of_toys(toys):
    found = hepgof.build_envelope(ladder([900], 150), Polynomial, toys=toys)
    assert (found.selections["Polynomial"].order, found.envelope) == (None, None)


@pytest.mark.parametrize("rest", [30, 61, 67])
def test_the_cut_on_the_fit_follows_the_best_candidate(rest):
    found = hepgof.build_envelope(ladder([900, 3.2, 3.2], rest - 3.2), Polynomial, toys=0)
    chosen = found.selections["Polynomial"].order
    assert [each.order for each in found.candidates] == [*range(chosen + 2)]
    assert [each.order for each in found.candidates if each.entered] == [1, 2]
    assert found.poor_fit == (rest > 60) == ("poor with every family" in str(found))


def test_a_look_ahead_leaves_each_order_its_own_step():
    found = hepgof.build_envelope(ladder([0.1, 9], 25), Polynomial, toys=0, look_ahead=2)
    assert found.members == ["Polynomial(0)", "Polynomial(2)"]
    assert found.candidates[1].step_pvalue == pytest.approx(stats.chi2.sf(0.1, 1))


@pytest.mark.parametrize(("name", "order"), [("atlas_dijet_139fb", 5), ("cms_dijet_137fb", 3)])
def test_real_dijet_data_get_an_order(reference, name, order):
    data = reference(f"spectra/{name}.json")
    found = hepgof.select_order((data["counts"], data["edges"]), lambda k: Dijet(k, sqrt_s=13000))
    assert (found.order, found.poor_fit) == (order, order == 5)


@pytest.mark.parametrize(
    ("family", "first", "highest"), [(Bernstein, 1, 5), (Laurent, 2, 6), (Exponential, 1, 2)]
)
def test_flashgg_keeps_to_the_orders_of_ftest(family, first, highest):
    u = (EDGES - 100) / 80
    shares = {
        Bernstein: np.diff(-((1 - u) ** 7)) + np.diff(-((1 - u) ** 2)),
        Laurent: sum(np.diff((EDGES / 134) ** k / k) for k in (0.5, -7.5)),
        Exponential: sum(np.diff(-np.exp(-k * u)) for k in (1, 5, 25)),
    }[family]
    peak = Gaussian(Floating(125), Floating(2, 1, 3), events=1)
    found = hepgof.select_order((np.round(1e9 * shares), EDGES), family, rule="flashgg")
    orders = found.steps[0].order, found.order, found.steps[-1].order
    if family is Laurent:  # It climbs as far, but no order comes near these data.
        assert orders == (first, None, highest)
    else:
        assert orders == (first, highest, highest + 1)
        assert "goes no higher" in found.chosen.reason
    with_signal = hepgof.select_order(falling(), family, rule="flashgg", signal=peak)
    assert with_signal.steps[0].order == first


@pytest.mark.parametrize(("mean", "toys"), [(4, 100), (6, 0)])
def test_flashgg_tests_sparse_fits_with_toys(mean, toys):
    counts = np.random.default_rng(0).poisson(mean, 80)
    found = hepgof.select_order((counts, EDGES), Bernstein, rule="flashgg", toys=100)
    assert found.toys == found.chosen.gof.samples.size == toys
    assert found.chosen.step_pvalue == pytest.approx(stats.chi2.sf(found.chosen.step.statistic, 1))


def test_the_flashgg_envelope_climbs_while_steps_are_below_a_tenth():
    data = ladder([900, 3.2, 3.2, 0.1], 30)
    found = hepgof.build_envelope(data, Polynomial, rule="flashgg")
    assert found.members == ["Polynomial(1)", "Polynomial(2)", "Polynomial(3)"]


@pytest.mark.parametrize("rule", ["wilks", "fisher", "flashgg"])
def test_a_step_that_is_not_nested_gets_no_formula(rule):
    models = [hepgof.spectrum(falling(), background=f) for f in (Exponential(), Bernstein(3))]
    alone = hepgof.select_model(models, rule=rule, toys=0)
    assert (alone.order, alone.steps[0].step_pvalue) == (None, None)
    assert "not nested" in alone.reason
    step = hepgof.select_model(models, rule=rule, toys=300).steps[0].step
    assert step.asymptotic_pvalue is None
    assert (step.statistic is None) == (rule == "fisher")
    if rule != "flashgg":
        assert step.pvalue == pytest.approx(hepgof.compare(*models, toys=300).pvalue)


def test_wilks_is_withheld_at_a_bound():
    models = [hepgof.spectrum(falling(), background=Exponential(k)) for k in (1, 2)]
    found, test = hepgof.select_model(models, toys=200), hepgof.compare(*models, toys=200)
    assert found.steps[0].step.asymptotic_pvalue is None
    assert "at a bound" in str(found)
    assert (test.nested, test.asymptotic_pvalue, test.fisher_pvalue) == (True, None, None)


def test_a_false_claim_of_nesting_is_refused():
    models = [hepgof.spectrum(falling(), background=f) for f in (Exponential(), Bernstein(1))]
    with pytest.raises(InputError, match="not nested"):
        hepgof.compare(*models, nested=True, toys=0)


def test_what_cannot_be_fitted_is_a_row(tmp_path):
    data = falling()[0], falling()[1] - 100

    def family(order):
        return PowerLaw() if order in (0, 3) else Bernstein(order)

    found = hepgof.select_order(data, family, toys=50)
    rest = hepgof.select_order(data, Bernstein, orders=[1, 2, 4, 5, 6], toys=50)
    assert found.order == rest.order is not None
    assert [step.order for step in found.steps if "axis above 0" in step.reason] == [0, 3]
    hepgof.save(found, tmp_path / "order.json")
    assert str(hepgof.load(tmp_path / "order.json")) == str(found)
    legends = (hepgof.plot.orders(each).get_legend().texts for each in (found, rest))
    ours, theirs = ([name.get_text() for name in each] for each in legends)
    assert ours == theirs

    envelope = hepgof.build_envelope(data, [PowerLaw, Exponential], toys=0)
    assert "Exponential(1)" in envelope.members
    assert "axis above 0" in envelope.candidates[0].reason
    with pytest.raises(InputError, match="axis above 0"):
        hepgof.build_envelope(data, [PowerLaw, Laurent], toys=0)


def test_a_parameter_is_fixed_in_the_orders_that_have_it():
    found = hepgof.select_order(falling(), Bernstein, fixed={"spectrum.c2": 0}, toys=0)
    assert ["spectrum.c2" in step.fit.fixed for step in found.steps[:3]] == [False, False, True]
    with pytest.raises(InputError, match="unknown parameter 'nu'"):
        hepgof.build_envelope(falling(), [Bernstein, Exponential], fixed={"nu": 0})


def regions(count, floats):
    spec = counting(count, 5, 20)
    modifiers = [{"name": "k", "type": "normfactor", "data": None}] * floats
    samples = [{"name": "b", "data": [90.0, 40.0], "modifiers": modifiers}]
    spec["channels"].append({"name": "CR", "samples": samples})
    spec["observations"].append({"name": "CR", "data": [120.0, 50.0]})
    return spec


@pytest.mark.parametrize("build", [dict, hepgof.from_pyhf])
def test_blind_bins_are_not_read(build, tmp_path):
    texts = set()
    for counts in ((20, 20), (4711, 99)):
        models = [build(regions(count, floats)) for floats, count in enumerate(counts)]
        test = hepgof.compare(*models, blind="SR", toys=50)
        hepgof.save(test, tmp_path / "a.json")
        hepgof.save(hepgof.select_model(models, blind="SR", toys=50), tmp_path / "b.json")
        texts.add(json.dumps([(tmp_path / name).read_text() for name in ("a.json", "b.json")]))
    assert len(texts) == 1
    n, nu = np.array([120, 50]), np.array([90, 40])
    drop = 2 * (stats.poisson.logpmf(n, nu * 170 / 130) - stats.poisson.logpmf(n, nu)).sum()
    assert test.statistic == pytest.approx(drop)
    assert "mu is fixed" in str(test)


def test_models_that_are_blind_in_other_bins_quote_no_count():
    models = hepgof.from_pyhf(regions(4711, 0), blind="SR"), regions(4711, 1)
    with pytest.raises(InputError, match=r"other bins are blind$"):
        hepgof.compare(*models)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"orders": [1, 1]}, "twice"),
        ({"orders": [1.5]}, "an order"),
        ({"orders": [3, 1]}, "does not contain"),
        ({"threshold": 1e-4, "toys": 2000}, "use 10000 or more"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        hepgof.select_order(falling(), Bernstein, **options)
