"""Intervals with few events, the conventional systematic, and scans with parts that fail."""

import numpy as np
import pytest
from cases import MU, PEAK, counting, falling, sample, workspace

import hepgof
from hepgof.shapes import Bernstein, Exponential, Floating, Gaussian, PowerLaw


@pytest.mark.parametrize(
    ("observed", "background", "cl", "ends"),
    [
        (0, 0, 0.95, (0, 3.09)),
        (6, 3, 0.9, (0.15, 8.47)),
        (4, 0, 0.6827, (2.34, 6.78)),
    ],
)
def test_few_events_give_the_table_of_feldman_and_cousins(observed, background, cl, ends):
    found = hepgof.scan(counting(observed, 1, background), workers=1)
    assert found.interval(cl) == pytest.approx(ends, abs=0.015)
    assert found.breakdown is None
    assert "Feldman-Cousins" in str(found)


def test_toys_are_used_only_where_the_formula_fails_and_can_be_refused():
    assert hepgof.scan(counting(110, 10, 100)).toy_pvalues is None
    assert hepgof.scan(counting(0, 1, 0), toys=0).interval(0.95)[1] == pytest.approx(1.92, abs=0.01)


def test_automatic_toys_enclose_the_intervals_wherever_the_points_lie(tmp_path):
    found = hepgof.scan(counting(6, 1, 3), [0.5, 1.0], workers=1)
    assert found.points.tolist() == [0.5, 1.0]
    assert found.interval(0.9)[1] == pytest.approx(8.47, abs=0.1)
    hepgof.save(found, tmp_path / "r.json")
    assert hepgof.load(tmp_path / "r.json").interval(0.9) == found.interval(0.9)


def test_a_blind_scan_reads_no_blind_count():
    def shown(n):
        k = ("k", "normfactor", None)
        signal_region = ([n], sample("s", [25], MU), sample("b", [200], k))
        spec = workspace({"CR": ([400], sample("b", [400], k)), "SR": signal_region})
        return hepgof.scan(spec, parameter="k", blind="SR").interval()

    assert shown(200) == shown(4711) == pytest.approx((0.951, 1.051), abs=1e-3)


def test_the_conventional_systematic_leaves_out_what_does_not_fit():
    data, good = falling(mu=1), [Exponential(), PowerLaw(), Bernstein(4)]

    def scan(members):
        return hepgof.scan(hepgof.spectrum(data, background=hepgof.Envelope(members), signal=PEAK))

    found = scan([*good, Bernstein(0)])
    assert found.members["Bernstein(0)"].reason == "does not fit"
    shifts = [
        hepgof.fit(hepgof.spectrum(data, background=each, signal=PEAK)).values["mu"] - found.best
        for each in good
    ]
    assert found.spread == pytest.approx(max(map(abs, shifts)), abs=1e-3)


@pytest.mark.parametrize("breakdown", [True, False])
def test_a_member_that_cannot_be_fitted_is_a_row(breakdown):
    counts, edges = falling()
    members = {"hole": (counts * (edges[1:] < 170), edges), "good": Exponential()}
    model = hepgof.spectrum((counts, edges), background=hepgof.Envelope(members), signal=PEAK)
    found = hepgof.scan(model, breakdown=breakdown)
    assert found.interval() == pytest.approx(hepgof.scan(model.choose("good")).interval(), abs=1e-3)
    assert found.members["hole"].best is None
    assert "cannot be fitted" in str(found)


def test_a_bad_point_is_a_row_and_leaves_the_others():
    spec, points = counting(110, 10, 100), np.linspace(0, 5, 11)
    whole, found = (hepgof.scan(spec, x, toys=200, workers=1) for x in (points, [*points, 1e30]))
    assert np.isnan(found.toy_pvalues[-1])
    assert found.interval() == whole.interval()
    assert found.failures["mu = 1e+30"] in str(found)


def test_a_mass_is_shown_to_the_digits_of_its_error():
    peak = Gaussian(Floating(125, 120, 130, name="mH"), 2, events=60)
    model = hepgof.spectrum(falling(mu=100), background=Exponential(), signal=peak)
    found = hepgof.scan(model, parameter="mH")
    low, high = found.interval()
    assert f"best value {found.best:.3f}\n" in str(found)
    assert f"[{low:.3f}, {high:.3f}]" in str(found)
