from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from grids import patch_set
from matplotlib.figure import Figure

import hepgof
from hepgof.plot.catalogue import render

PLANE = tuple((a, b) for a in range(300, 1000, 100) for b in range(0, 300, 100))


@cache
def table(points, blind=None):
    return hepgof.upper_limits(*patch_set(points), toys=0, blind=blind, workers=1)


def draw(result, **labels):
    return hepgof.plot.limit_table(result, ax=Figure().add_subplot(), **labels)


def names(ax):
    return [each.get_text() for each in ax.get_legend().get_texts()]


def test_the_contour_is_where_the_limit_is_one():
    ax = draw(result := table(PLANE), unit="GeV")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("m1 [GeV]", "m2 [GeV]")
    first, second = ax.collections[1].get_paths()[0].vertices.T
    # The signals differ only in their size, so that any one of them gives the limit on all.
    size = (1 - second / first) * (300 / first) ** 2
    assert result["p_300_0"].limit.observed / size == pytest.approx(1, rel=0.03)


def test_blind_planes_have_no_observed_line_and_failures_are_marked():
    result = table(PLANE, "SR")
    rows = (replace(result.rows[0], limit=None, test=None, reason="no"), *result.rows[1:])
    assert {"Observed", "Expected", "Failed"} & {*names(draw(replace(result, rows=rows)))} == {
        "Expected",
        "Failed",
    }


@pytest.mark.parametrize("second", [(100, 100, 100), (400, 200, 300)])
def test_models_on_a_line_are_drawn_as_bands_in_the_order_of_their_mass(second):
    result = table(tuple(zip((500, 300, 400), second, strict=True)))
    (line,) = (each for each in draw(result).lines if each.get_label() == "Observed")
    observed = [result.rows[i].limit.observed for i in (1, 2, 0)]
    assert np.array_equal(line.get_xydata().T, [[300, 400, 500], observed])


def test_other_models_get_a_row_each():
    result = table(((300, "wino"), (300, "bino")))
    assert [each.get_text() for each in draw(result).get_yticklabels()] == [
        "p_300_wino",
        "p_300_bino",
    ]
    (drawing,) = hepgof.plot.figures(result, experiment="CMS").values()
    assert render(drawing, ["png"], "CMS")[0].startswith(b"\x89PNG")
