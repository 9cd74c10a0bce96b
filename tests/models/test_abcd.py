"""ABCD against its closed forms."""

import hist
import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof import InputError, Sample


def test_a_blind_region_is_predicted():
    b, c, d = np.array([[50, 20, 0], [100, 0, 7], [500, 40, 9]])
    found = hepgof.fit(hepgof.abcd([np.nan] * 3, b, c, d, blind=True))
    assert found.channels["a"].expected == pytest.approx(b * c / d, abs=1e-3)
    assert (found.ndof, found.channels["a"].blind.all()) == (0, True)


def test_the_excess_has_the_error_of_the_closed_form():
    a, b, c, d = 16, 50, 100, 500
    found = hepgof.fit(hepgof.abcd(a, b, c, d, signal={"a": 1}))
    background = b * c / d
    assert found.values["mu"] == pytest.approx(a - background, abs=1e-3)
    variance = a + background**2 * (1 / b + 1 / c + 1 / d)
    assert found.errors["mu"] == pytest.approx(variance**0.5, rel=1e-3)


def test_contamination_and_known_backgrounds_are_taken_out():
    signal, known = np.array([10, 4, 6, 1]), np.array([3, 5, 20, 8])
    counts = np.array([10, 50, 100, 500]) + 2 * signal + known
    found = hepgof.fit(hepgof.abcd(*counts, background=known, signal=signal))
    assert found.values["mu"] == pytest.approx(2, abs=1e-3)
    assert found.values["c.ratio[0]"] == pytest.approx(0.2, rel=1e-3)


def test_closure_is_the_test_of_independence_in_each_bin():
    tables = np.random.default_rng(1).poisson([[[20]], [[50]], [[80]], [[200]]], (4, 2, 3))
    regions = [hist.Hist.new.Reg(2, 0, 1).Reg(3, 0, 9).Double() for _ in tables]
    for region, counts in zip(regions, tables, strict=True):
        region[...] = counts
    wanted = sum(
        stats.chi2_contingency(each.reshape(2, 2), False, "log-likelihood").statistic
        for each in tables.reshape(4, -1).T
    )
    model = hepgof.abcd(*regions)
    found = hepgof.fit(model)
    assert (found.deviance, found.ndof) == (pytest.approx(wanted, abs=1e-4), 6)
    tested = hepgof.gof(model, tests=["saturated"], toys=1000, seed=2, workers=1)
    assert tested.pvalue == pytest.approx(stats.chi2.sf(wanted, 6), abs=0.05)


def test_samples_of_counts_share_their_nuisances():
    top = [Sample(n, variations={"norm": (0.9, 1.1)}) for n in (2, 3)]
    model = hepgof.abcd(16, 50, 100, 500, background=({"top": top[0]}, [top[1]], None, None))
    assert model.parameters.count("norm") == 1
    assert hepgof.fit(model).values["norm"] > 0


def test_a_blind_signal_is_held_however_much_leaks():
    found = hepgof.fit(hepgof.abcd(16, 50, 100, 500, signal=(3, 30, 30, 90), blind="a"))
    assert (found.values["mu"], "mu" in found.fixed) == (0, True)


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ((1, 2, 3, 0), {"blind": True}, "no upper limit"),
        ((1, 2, 3, 0), {"signal": {"a": 1}}, "no upper limit"),
        ((1, 2, 3, [4, 5]), {}, "2 counts"),
        ((1, -2, 3, 4), {}, "negative"),
        ((1, 2, 3, 4), {"signal": 3}, "four entries"),
        ((1, 2, 3, 4), {"background": {"e": 3}}, "region"),
        ((1, 2, 3, 4), {"blind": "b"}, "to blind"),
    ],
)
def test_bad_input_is_explained(counts, options, message):
    with pytest.raises(InputError, match=message):
        hepgof.abcd(*counts, **options)
