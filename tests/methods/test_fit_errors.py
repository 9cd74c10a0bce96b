"""Errors, bounds and rounding in fits and in the results that hold one."""

import numpy as np
import pytest
from cases import MU, PEAK, counting, envelope_model, sample, workspace

import hepgof
import hepgof.saving
from hepgof.shapes import Bernstein, Exponential, PowerLaw
from hepgof.tables import interval, measured

K, J = ("k", "normfactor", None), ("j", "normfactor", None)


def test_the_error_of_an_envelope_is_half_its_width():
    members = hepgof.Envelope([PowerLaw(), Exponential(2), Bernstein(4), Bernstein(5)])
    model = hepgof.spectrum(hepgof.examples.diphoton(), background=members, signal=PEAK)
    fit = hepgof.fit(model)
    alone = hepgof.fit(model.choose(fit.choice))
    # Brute force: every member alone, on a grid.
    grid = fit.values["mu"] + alone.errors["mu"] * np.linspace(-3, 3, 25)
    curves = [hepgof.scan(model.choose(m), grid) for m in members.members]
    fine = np.linspace(grid[0], grid[-1], 5000)
    totals = [np.polyval(np.polyfit(grid, c.envelope + c.minimum, 4), fine) for c in curves]
    inside = fine[np.min(totals, axis=0) < fit.deviance + fit.penalty + 1]
    assert fit.errors["mu"] == pytest.approx(np.ptp(inside) / 2, rel=3e-3)
    assert fit.errors["mu"] > 1.01 * alone.errors["mu"]
    errors, own = (np.array([*each.errors.values()]) for each in (fit, alone))
    assert fit.covariance / np.outer(errors, errors) == pytest.approx(
        alone.covariance / np.outer(own, own), abs=1e-3
    )
    assert hepgof.gof(model, toys=0).fit.errors == fit.errors


@pytest.mark.parametrize(("bins", "events"), [(2, 1), (30, 3), (30, 1e6), (1100, 50)])
def test_a_degenerate_parameter_has_no_error_at_any_size(bins, events):
    counts = np.random.default_rng(bins).poisson(1.7 * events, bins) + 1.0
    flat = [float(events)] * bins
    spec = workspace(
        {
            "SR": (
                counts.tolist(),
                sample("a", flat, K, J, ("g", "shapesys", [events / 9] * bins)),
            ),
            "CR": ([100], sample("s", [50], MU)),
        }
    )
    errors = hepgof.fit(spec).errors
    assert (errors["k"], errors["j"]) == (None, None)
    assert errors["mu"] == pytest.approx(0.2, rel=3e-3)
    assert 0 < errors["g[0]"] < 0.12


def test_a_parameter_at_a_bound_is_flagged_wherever_the_fit_is_shown():
    spec = workspace(
        {"SR": ([30], sample("s", [20], MU)), "CR": ([40, 24, 30], sample("b", [10, 6, 8], K))}
    )
    spec["measurements"][0]["config"]["parameters"] = [{"name": "k", "bounds": [[0, 2]]}]
    assert hepgof.fit(spec).at_bound == hepgof.fit(spec, minimizer="minuit").at_bound == ("k",)
    assert hepgof.fit(spec, fixed={"k": 2}).at_bound == ()
    rows = [[30, 40, 24, 30], [30, 10, 6, 8]]
    rows = (
        [row[1:] + row[:1] for row in rows] if hepgof.from_pyhf(spec).channels[0] == "CR" else rows
    )
    assert hepgof.fit_many(spec, rows).at_bound == {"k": 1}
    for result in (
        hepgof.fit(spec),
        hepgof.gof(spec, toys=0),
        hepgof.scan(spec),
        hepgof.fit_many(spec, rows),
        hepgof.reject_outliers(spec, limit=0, toys=0),
        hepgof.reject_outliers_many(spec, rows, limit=0),
    ):
        assert "at a bound: k" in str(result)


@pytest.mark.parametrize("bins", [3, 80, 2000])
@pytest.mark.parametrize("background", [Exponential(), Bernstein(2)])
@pytest.mark.parametrize("signal", [None, PEAK])
def test_an_empty_spectrum_fits_as_well_as_its_toys(bins, background, signal):
    data = np.zeros(bins), np.linspace(100, 180, bins + 1)
    model = hepgof.spectrum(data, background=background, signal=signal)
    assert hepgof.gof(model, toys=20, workers=1).pvalue > 0.9


@pytest.mark.parametrize(
    "method",
    [
        lambda spec, n: hepgof.fit(spec, blind="SR"),
        lambda spec, n: hepgof.fit_many(spec, [[90, 110, n]], blind="SR"),
        lambda spec, n: hepgof.reject_outliers(spec, blind="SR", toys=20),
        lambda spec, n: hepgof.reject_outliers_many(spec, [[90, 110, n]], blind="SR"),
        lambda spec, n: hepgof.bias_study(spec, blind="SR", toys=20),
    ],
)
def test_blind_counts_change_nothing(method):
    def shown(n):
        signal_region = ([n], sample("s", [25], MU), sample("b", [200], K))
        spec = workspace({"CR": ([95, 108], sample("b", [100, 100], K)), "SR": signal_region})
        return hepgof.saving.to_json(method(spec, n))

    assert shown(200) == shown(4711)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (125.36271, 0.0392, "125.363 +- 0.039"),
        (12034.7, 110, "12030 +- 110"),
        (-1e-9, 0.0996, "0.00 +- 0.10"),
        (3.21987e-9, 1.2e-11, "3.220e-09 +- 1.2e-11"),
        (4.56789e12, 2.1e9, "4.5679e+12 +- 2.1e+09"),
        (1.234567, None, "1.2346"),
    ],
)
def test_values_are_rounded_by_their_error(value, error, text):
    assert measured(value, error) == text


def test_intervals_are_rounded_by_their_width():
    assert interval((125.3241, 125.4019)) == "[125.324, 125.402]"
    assert interval((0.05129, 5.14)) == "[0.051, 5.1]"
    assert interval((0, np.inf)) == "[0, inf]"


def test_a_fit_shows_the_digits_that_its_error_warrants():
    assert "mu floats: 1.000000 +- 0.000010" in str(hepgof.fit(counting(1e10, 1e10, 0)))
    assert "+-" not in str(hepgof.fit(envelope_model(), fixed={"mu": 1}))
