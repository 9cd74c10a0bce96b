"""A p-value that no toy reaches is written as a bound."""

import pytest
from scipy import stats

import hepgof
from hepgof.methods.search.wording import stated, toy_text

EDGES = [0, 1, 2, 3]


def test_a_test_beyond_all_toys_is_a_bound_and_so_is_the_combination():
    result = hepgof.gof(([100, 100, 100], EDGES), ([100, 190, 100], EDGES), toys=300, workers=1)
    test = result["saturated"]
    assert test.pvalue == 1 / 301
    assert stated(test.pvalue_text) == "p < 0.0099"
    assert test.pvalue_text == toy_text(test.samples, test.statistic, 2)
    ties = round(301 * result.pvalue) - 1
    bound = float(result.pvalue_text.removeprefix("< "))
    assert stats.binom.cdf(ties, 300, bound) == pytest.approx(0.05, abs=0.01)
    rows = {row[0]: row[2] for row in result.tables()[0].rows}
    assert (rows["saturated"], rows["combined"]) == (test.pvalue_text, result.pvalue_text)


def test_any_other_is_a_number():
    result = hepgof.gof(([100, 100, 100], EDGES), ([95, 110, 100], EDGES), toys=100, workers=1)
    assert stated(result.pvalue_text) == f"p = {result.pvalue:.2g}"
    assert "<" not in str(result)
