"""Toys that stop when the decision is known."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import hepgof
from hepgof.cli import main
from hepgof.errors import FitError
from hepgof.methods.selection.verdicts import Verdict, toy_pvalue_text
from hepgof.shapes import Bernstein, Polynomial, PowerLaw
from hepgof.toys.blocks import Outcome
from hepgof.toys.runner import run_toys
from hepgof.toys.sequential import CAP, FIRST, Plan, Supply

X = np.linspace(-1, 1, 21)


def sloped(pvalue):
    """Return a constant and a line, fitted to data whose step has exactly this p-value."""
    y = X * np.sqrt(stats.chi2.isf(pvalue, 1) / (X @ X))
    return [hepgof.measurements(y, errors=1, x=X, function=Polynomial(k)) for k in range(2)]


@pytest.mark.parametrize("cuts", [{0.05}, {0.05, 0.1}, {0.05, 0.01, 0.001}])
def test_a_stopped_pvalue_is_exact(cuts):
    rng, plan, runs = np.random.default_rng(0), Plan(frozenset(cuts)), 200_000
    truth, beyond, done, found, times = rng.random(runs), np.zeros(runs, int), 0, [], []
    for toys in plan.looks():
        beyond, done = beyond + rng.binomial(toys - done, truth), toys
        ends = plan.clear(np.arange(toys + 1), toys)[beyond] | (toys == CAP)
        for count, often in zip(*np.unique(beyond[ends], return_counts=True), strict=True):
            found.append(plan.pvalue(count, toys))
            times.append(often)
        truth, beyond = truth[~ends], beyond[~ends]
    order = np.argsort(found)
    pvalues, shares = np.array(found)[order], np.array(times)[order].cumsum() / runs
    assert pvalues[-1] == pytest.approx(1, abs=1e-9)
    assert (abs(shares - pvalues) <= 4 * np.sqrt(pvalues * (1 - pvalues) / runs) + 1e-5).all()


def test_without_a_cut_it_is_the_usual_pvalue():
    assert Plan(frozenset()).pvalue(7, FIRST) == pytest.approx(8 / (FIRST + 1))


def losing(share):
    def task(rng, size):
        numbers = rng.random(size)
        return Outcome({"x": numbers[numbers >= share]})

    return task


def test_instalments_are_the_toys_of_one_run_and_failures_are_made_up():
    supply = Supply(losing(0.005), 3, 50, (1,), {"workers": 1})
    whole = run_toys(losing(0.005), 5000, 3, 64, (1,), workers=1).stacked["x"]
    for toys in (128, 256, 4096):
        found, failed = supply.first(toys)
        assert np.array_equal(found["x"], whole[:toys])
    assert 8 < failed < 35
    with pytest.raises(FitError, match="more than 1%"):
        Supply(losing(0.03), 3, 50, (), {"workers": 1}).first(512)


@pytest.mark.parametrize(
    ("pvalue", "order", "least", "most"),
    [(1e-6, 1, 128, 128), (0.5, 0, 64, 64), (0.04, 1, 512, CAP), (0.06, 0, 512, CAP)],
)
def test_toys_go_where_the_decision_is_close(pvalue, order, least, most):
    for seed in range(3):
        found = hepgof.select_model(sloped(pvalue), seed=seed, workers=1)
        first = found.steps[0]
        assert (found.order, first.gof.toys, first.borderline) == (order, FIRST, False)
        assert least <= first.step.toys == first.step.samples.size == found.toys <= most


def test_a_small_threshold_is_reached():
    assert hepgof.select_model(sloped(1e-7), threshold=2e-4, workers=1).order == 1


def test_the_cut_of_the_envelope_is_settled_too():
    def build(shape):
        y = X * np.sqrt(stats.chi2.isf(0.11, 1) / (X @ X))
        return hepgof.measurements(y, errors=1, x=X, function=shape)

    found = hepgof.build_envelope(build, Polynomial, workers=1)
    assert found.members == ["Polynomial(0)"]
    assert found.candidates[1].step.toys > 1024


def test_a_given_number_is_obeyed():
    found = hepgof.select_model(sloped(0.05), toys=333, workers=1)
    assert (found.toys, found.sequential) == (333, False)
    assert found.steps[0].step.samples.size == found.steps[0].gof.samples.size == 333


def test_workers_executors_and_checkpoints_change_nothing(tmp_path):
    models, part = sloped(0.052), tmp_path / "toys.part"
    first = hepgof.select_model(models, workers=1).steps[0].step
    assert first.toys > 2048
    with ThreadPoolExecutor(3) as pool:
        ways = {"workers": 2}, {"executor": pool}, {"checkpoint": part}, {"checkpoint": part}
        for running in ways:
            again = hepgof.select_model(models, **running).steps[0].step
            assert again.pvalue == first.pvalue
            assert np.array_equal(again.samples, first.samples)


def test_a_saved_envelope_keeps_its_toys(tmp_path):
    data = hepgof.examples.diphoton()
    found = hepgof.build_envelope(data, [Bernstein, PowerLaw], blind=(120, 130), workers=1)
    hepgof.save(found, tmp_path / "envelope.json")
    assert str(hepgof.load(tmp_path / "envelope.json")) == str(found)
    assert "< 0.023 (128)" in str(found)


def test_the_command_stops_its_toys_by_default(tmp_path):
    (path := tmp_path / "flat.json").write_text('{"counts": [9, 11, 10, 12], "edges": [0,1,2,3,4]}')
    command = ["order", str(path), "--family", "bernstein"]
    assert "until decided" in CliRunner().invoke(main, command).output
    assert "50 toys a step" in CliRunner().invoke(main, [*command, "--toys", "50"]).output


@pytest.mark.parametrize(("error", "text"), [(0.04, "0.23"), (0.003, "0.234"), (0.2, "0.2")])
def test_only_the_digits_that_the_toys_support_are_written(error, text):
    assert toy_pvalue_text(Verdict(1.0, 0.23412, (0.23412 - error, 0.23412 + error))) == text


def test_an_order_that_repeats_a_bad_fit_fails_with_it():
    # Even residuals, so that a slope gains nothing; the two p-values are 0.04 and 0.03.
    y = X**2 - np.mean(X**2)
    y *= np.sqrt(stats.chi2.isf(0.04, X.size - 1) / (y @ y))
    models = [hepgof.measurements(y, errors=1, x=X, function=Polynomial(k)) for k in range(2)]
    for seed in range(5):
        found = hepgof.select_model(models, seed=seed, workers=1)
        assert (found.order, found.poor_fit, found.steps[1].gof.toys) == (0, True, FIRST)
