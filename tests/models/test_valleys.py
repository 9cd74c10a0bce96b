"""Minima of expressions that are not affine, against grids and closed forms."""

import numpy as np
import pytest
from scipy import special

import hepgof
from hepgof import Floating, Sample
from hepgof.fitting.minimise import minimise
from hepgof.models.model import compiled

EDGES = [0, 1, 2, 3]
B, LINEAR, SQUARE = np.array([[100.0, 80, 60], [2, 8, 0], [10, 2, 0]])


def deviance(counts, rates):
    return 2 * special.kl_div(counts, np.maximum(rates, 0)).sum(axis=-1)


def model(data, *scaled):
    samples = [Sample((counts, EDGES), scale=scale) for counts, scale in scaled]
    return hepgof.from_histograms([(B, EDGES), *samples], (np.array(data, float), EDGES))


@pytest.mark.parametrize("c", [Floating(1, -10, 10, name="c"), Floating(1, name="c")])
@pytest.mark.parametrize(
    ("first", "second"), [(np.positive, np.square), (lambda c: 3 * np.sin(c / 2), np.square)]
)
def test_data_and_toys_end_in_the_lowest_valley(c, first, second):
    problem = compiled(model([170, 65, 60], (LINEAR, first(c)), (SQUARE, second(c))))
    toys = np.random.default_rng(1).poisson([150, 88, 60], (300, 3))
    data = np.vstack([[170.0, 65, 60], toys])
    found = minimise(problem, data, np.tile(problem.start, (len(data), 1)))
    grid = np.linspace(-5, 5, 4001)[:, None]
    best = deviance(data[:, None], B + first(grid) * LINEAR + second(grid) * SQUARE).min(axis=1)
    assert found.deviance == pytest.approx(best, abs=2e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_saddle_at_the_start_is_left(sign):
    data = B + sign * 2 * SQUARE
    for scale in (sign * Floating(0, name="c") ** 2, Floating(0, name="c") * Floating(0, name="g")):
        assert hepgof.fit(model(data, (SQUARE, scale))).deviance < 1e-4


def test_a_valley_is_seen_with_a_free_yield_following():
    c, edges = Floating(1, name="c"), EDGES
    samples = [
        Sample((B, edges), scale=Floating(1)),
        Sample((LINEAR, edges), scale=c),
        Sample((SQUARE, edges), scale=c**2),
    ]
    result = hepgof.fit(hepgof.from_histograms(samples, (2 * B - 4 * LINEAR + 16 * SQUARE, edges)))
    assert result.values["c"] == pytest.approx(-4, abs=1e-2)


def test_scan_shows_both_valleys_and_splits_the_error_of_one():
    found = hepgof.scan(
        model(B + 4 * SQUARE, (SQUARE, Floating(1) ** 2)),
        parameter="histogram.prediction 1.scale",
        toys=0,
    )
    grid = np.linspace(0, 4, 40001)
    inside = grid[deviance(B + 4 * SQUARE, B + grid[:, None] ** 2 * SQUARE) < 1]
    ends = [-inside[-1], -inside[0], inside[0], inside[-1]]
    assert np.ravel(found.segments()) == pytest.approx(ends, abs=2e-3)
    assert sum(found.breakdown.total) == pytest.approx(inside[-1] - inside[0], abs=2e-3)


def test_an_angle_stays_near_its_start():
    angle = Floating(0.5, name="angle")
    data = B + 4 * np.cos(3.5) * LINEAR + 4 * np.sin(3.5) * SQUARE
    result = hepgof.fit(model(data, (4 * LINEAR, np.cos(angle)), (4 * SQUARE, np.sin(angle))))
    assert result.deviance < 1e-4
    assert abs(result.values["angle"]) < 10


def test_a_straight_path_costs_no_look():
    (restart,) = compiled(model(B, (SQUARE, np.exp(Floating(1))))).restarts
    assert not restart.looks


def test_a_formula_of_a_datacard_is_searched(tmp_path):
    card = tmp_path / "card.txt"
    card.write_text(
        "imax 2\njmax *\nkmax *\nbin a b\nobservation 170 65\n"
        "bin a a a a b b b b\nprocess s bkg lin quad s bkg lin quad\nprocess 0 1 2 3 0 1 2 3\n"
        "rate 1 100 2 10 1 80 8 2\nc rateParam * lin 1 [-10,10]\ncc rateParam * quad (@0*@0) c\n"
    )
    result = hepgof.fit(hepgof.from_datacard(card), fixed={"r": 0})
    grid = np.linspace(-5, 5, 10001)[:, None]
    best = deviance(np.array([170, 65]), (B + grid * LINEAR + grid**2 * SQUARE)[:, :2]).min()
    assert result.deviance == pytest.approx(best, abs=1e-3)
