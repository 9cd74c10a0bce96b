"""Orders on a grid, for transfer factors and for spectra in two dimensions."""

import hist
import numpy as np
import pytest
from scipy import optimize, stats

import hepgof
from hepgof.shapes import Bernstein, ExpPolynomial, Polynomial

AXES = [hist.axis.Regular(8, 0, 1, name="u"), hist.axis.Regular(5, 0, 1, name="v")]
U, V = np.meshgrid(*(axis.centers for axis in AXES), indexing="ij")
FALLING = np.exp(-2 * U - V)
PEAK = np.exp(-0.5 * ((U - 0.45) / 0.07) ** 2 - V)
SLOPED = 0.1 * (1 + U)
CURVED = 0.1 * (1 + 3 * U**2) * (1 + V)


def histogram(counts):
    return hist.Hist(*AXES, data=np.asarray(counts, float))


def regions(factor, size=5000, seed=None):
    """Return the pass and fail counts: the expected ones, or with a seed a draw from them."""
    rates = np.array([factor * size * FALLING, size * FALLING])
    return rates if seed is None else np.random.default_rng(seed).poisson(rates)


def builder(counts, **options):
    return lambda factor: hepgof.transfer_factor(*map(histogram, counts), factor=factor, **options)


@pytest.fixture(scope="module")
def climbed():
    build = builder(regions(CURVED, seed=1))
    return hepgof.select_order(build, Polynomial, dimensions=2, toys=100, workers=1)


def test_the_climb_finds_the_true_orders(climbed):
    assert (climbed.order, climbed.shape) == ((2, 1), Polynomial((2, 1)))
    assert climbed.path == ((0, 0), (1, 0), (1, 1), (2, 1))
    for step in climbed.steps:
        n, m = step.order
        above = {(n + 1, m), (n, m + 1)} if step.order in climbed.path else set()
        assert {each.order for each in step.branches} == above
    assert "(0, 0) -> (1, 0) -> (1, 1) -> (2, 1)" in repr(climbed)
    assert climbed.chosen.reason == "chosen: a higher order gains too little"


def test_a_step_allows_for_its_directions(climbed):
    tests = [each.test for each in climbed.chosen.branches]
    assert all(each.samples.size == 100 for each in tests)
    least = min(each.toy_pvalue for each in tests)
    assert climbed.chosen.step_pvalue == pytest.approx(1 - (1 - least) ** 2)


def test_drops_are_those_of_a_binomial_regression(climbed):
    passing, failing = regions(CURVED, seed=1).reshape(2, -1)

    def deviance(order):
        basis = np.polynomial.polynomial.polyvander2d(U.ravel(), V.ravel(), order)

        def cost(p):
            factor = np.maximum(basis @ p / 10, 1e-9)
            return -2 * stats.binom.logpmf(passing, passing + failing, factor / (1 + factor)).sum()

        return optimize.minimize(cost, np.eye(basis.shape[1])[0]).fun

    for each in climbed.chosen.branches:
        drop = deviance((2, 1)) - deviance(each.order)
        assert each.test.statistic == pytest.approx(drop, abs=0.01)


def test_a_grid_is_saved_whole(climbed, tmp_path):
    hepgof.save(climbed, tmp_path / "orders.json")
    loaded = hepgof.load(tmp_path / "orders.json")
    assert (loaded.order, loaded.path, loaded.shape) == ((2, 1), climbed.path, climbed.shape)
    assert repr(loaded) == repr(climbed)


@pytest.mark.parametrize("rule", ["wilks", "fisher", "flashgg"])
def test_a_spectrum_in_two_dimensions(rule):
    data = histogram(np.random.default_rng(0).poisson(900 * np.exp(-2 * V**2)))
    assert hepgof.select_order(data, ExpPolynomial, dimensions=2, rule=rule, toys=0).order == (0, 2)


def test_looking_ahead_finds_a_saddle():
    build = builder(regions(0.1 + 0.05 * (U - 0.5) * (V - 0.5), size=4000 / FALLING))
    near, far = (
        hepgof.select_order(build, Polynomial, dimensions=2, look_ahead=k, toys=0) for k in (1, 2)
    )
    assert (near.order, far.order) == ((0, 0), (1, 1))


def test_given_orders_may_have_gaps_and_any_sequence():
    orders = [(2, 2), (0, 2), (2, 1), (0, 0)]
    found = hepgof.select_order(builder(regions(CURVED)), Polynomial, orders=orders, toys=0)
    assert found.path == ((0, 0), (2, 1))
    assert [each.order for each in found.steps[0].branches] == [(0, 2), (2, 1)]


def test_a_step_passes_over_an_order_without_a_model():
    def build(shape):
        if shape.degree == (1, 0):
            raise hepgof.InputError("not this one")
        return builder(regions(SLOPED))(shape)

    found = hepgof.select_order(build, Polynomial, dimensions=2, toys=0)
    assert found.path == ((0, 0), (2, 0))
    assert [step.order for step in found.steps if step.fit is None] == [(1, 0)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dimensions": 0}, "dimensions"),
        ({"orders": [(0, 0), 1]}, "each dimension"),
        ({"orders": [0, 1], "dimensions": 2}, "each dimension"),
        ({"orders": [(1, 2), (2, 1)]}, r"add \(1, 1\)"),
        ({"orders": [(0, 0), [0, 0]]}, "twice"),
        ({"dimensions": 2, "toys": 30}, "use 40 or more"),
    ],
)
def test_bad_grids_are_refused(options, cause):
    with pytest.raises(hepgof.InputError, match=cause):
        hepgof.select_order(builder(regions(SLOPED)), Polynomial, **options)


def test_an_envelope_takes_its_candidates_from_along_the_path(tmp_path):
    build = builder(regions(SLOPED))
    found = hepgof.build_envelope(build, [Polynomial, Bernstein], dimensions=2, toys=0)
    orders = [each.order for each in found.candidates if each.family == "Polynomial"]
    assert orders == [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]
    assert found.members == ["Polynomial((1, 0))", "Bernstein((1, 0))"]
    assert hepgof.fit(build(found.envelope)).deviance == pytest.approx(0, abs=1e-3)
    hepgof.save(found, tmp_path / "envelope.json")
    assert hepgof.load(tmp_path / "envelope.json").candidates == found.candidates


@pytest.mark.parametrize("family", [Polynomial, Bernstein])
@pytest.mark.parametrize("factor", [0.1, CURVED], ids=["flat", "curved"])
def test_compare_knows_which_orders_are_nested(family, factor):
    # With the flat factor every order fits the data alike.
    build = builder(regions(factor))
    for low in [(0, 0), (1, 0), (0, 2), (1, 1)]:
        for high in [(2, 0), (1, 1), (2, 1), (1, 2)]:
            found = hepgof.compare(build(family(low)), build(family(high)), toys=0)
            assert found.nested == (low != high and low[0] <= high[0] and low[1] <= high[1])


@pytest.mark.parametrize("size", [5000, 20], ids=["dense", "sparse"])
def test_pvalues_of_the_true_orders_are_uniform(size):
    orders, steps, fits = [(1, 0), (2, 0), (1, 1)], [], []
    for seed in range(30):
        build = builder(regions(SLOPED, size, seed))
        found = hepgof.select_order(build, Bernstein, orders=orders, toys=40, seed=seed, workers=1)
        steps.append(found.steps[0].step_pvalue)
        fits.append(found.steps[0].gof_pvalue)
    assert stats.kstest(steps, "uniform").pvalue > 0.01
    assert stats.kstest(fits, "uniform").pvalue > 0.01


def with_signal(factor, size=5000):
    signal = histogram(np.sqrt(size) / 2 * PEAK), None
    return builder(regions(CURVED, size, seed=2), signal=signal)(factor)


def test_too_low_an_order_is_biased_and_the_envelope_covers():
    members = [Polynomial((1, 1)), Polynomial((2, 1))]
    model = with_signal(hepgof.Envelope(members))
    study = hepgof.bias_study(
        model, truths=members[1:], injected=[1], singles=True, toys=200, workers=1
    )
    rows = {row.fit: row for row in study.rows}
    assert abs(rows["Polynomial((1, 1))"].pulls.mean()) > 1
    assert rows["envelope"].pulls.mean() == pytest.approx(0, abs=0.25)
    assert np.mean(abs(rows["envelope"].pulls) < 1) == pytest.approx(0.68, abs=0.1)


def test_each_toy_can_choose_its_own_orders():
    model, seen = with_signal(Polynomial((2, 1))), []

    def procedure(toy):
        (passing, _), (failing, edges) = toy
        seen.append((passing.shape, len(edges), failing.sum()))
        return Polynomial((2, 1))

    options = {"injected": [1], "toys": 4, "workers": 1}
    own, rebuilt = hepgof.bias_study(model, rebuild=procedure, **options).rows
    assert rebuilt.pulls == pytest.approx(own.pulls, abs=0.01)
    assert {each[:2] for each in seen} == {((8, 5), 2)}
    assert len(set(seen)) == 4
    rebuilt = hepgof.bias_study(model, rebuild=[Polynomial], **options).rows[-1]
    assert next(iter(rebuilt.wins)) == "Polynomial((2, 1))"


def test_the_rule_reaches_the_toys():
    # fTest starts at two parameters, and the other rules at one.
    flat = np.full(20, 400.0), np.linspace(0, 1, 21)
    signal = hepgof.shapes.Gaussian(0.5, 0.05, events=50)
    model = hepgof.spectrum(flat, background=Bernstein(0), signal=signal)
    options = {"injected": [0], "toys": 6, "workers": 1}
    wins = [
        hepgof.bias_study(model, rebuild=[Bernstein], rule=rule, **options).rows[-1].wins
        for rule in (None, "flashgg")
    ]
    assert ["Bernstein(0)" in each for each in wins] == [True, False]
    with pytest.raises(hepgof.InputError, match="families in rebuild"):
        hepgof.bias_study(model, rule="fisher", **options)


@pytest.mark.parametrize("seed", range(4))
def test_steps_that_no_toy_reaches_go_by_their_asymptotic_pvalues(seed):
    build = builder(regions(0.1 * (1 + U) * (1 + 0.8 * V), seed=1))
    options = {"dimensions": 2, "orders": [(0, 0), (1, 0), (0, 1), (1, 1)], "workers": 1}
    deviances = {n: hepgof.fit(build(Polynomial(n))).deviance for n in [(1, 0), (0, 1)]}
    result = hepgof.select_order(build, Polynomial, toys=50, seed=seed, **options)
    (passed_by,) = (step.order for step in result.steps if step.reason == "off the path")
    assert passed_by == max(deviances, key=deviances.get)
