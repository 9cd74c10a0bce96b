"""The plot of contours."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import hepgof
from hepgof import Floating, InputError, Sample, plot

EDGES = [0, 1, 2]


def traced(counts, background=100, pair=("a", "b"), toys=None):
    rates = {"a": [10, 0], "b": [0, 10]}
    signals = [Sample((row, EDGES), scale=Floating(1, 0, 50, name=n)) for n, row in rates.items()]
    model = hepgof.from_histograms([([background] * 2, EDGES), *signals], (counts, EDGES))
    return hepgof.contour(model, pair, toys=toys)


def drawn(result, **options):
    return plot.contour(result, ax=Figure().add_subplot(), **options)


def legend(ax):
    return [each.get_text() for each in ax.get_legend().get_texts()]


def test_results_are_overlaid_with_their_lines_and_the_references():
    results = {"Observed": traced([160, 170]), "Expected": traced([150, 150])}
    ax = drawn(results, reference={"Theory": (20, 1)}, experiment="CMS", xlabel="$a$")
    assert legend(ax) == ["Observed", "Expected", "68% CL", "95% CL", "Best fit", "Theory"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$a$", "b")
    assert ax.get_xlim()[1] > 20
    for result in results.values():
        assert any(np.array_equal(each.get_xydata(), result.lines(0.95)[0]) for each in ax.lines)


def test_a_bound_is_not_drawn_as_a_contour_and_few_events_are_declared():
    ax = drawn(traced([2, 30], background=2, toys=0))
    along = [each for each in ax.lines if len(each.get_xdata()) == 2 and not each.get_xdata().any()]
    assert [each.get_color() for each in along] == ["0.6", "0.6"]
    assert ax.get_legend().get_title().get_text() == "Approximate: no toys"
    assert not drawn(traced([2, 30], background=2, toys=100)).get_legend().get_title().get_text()


def test_the_catalogue_has_it():
    (drawing,) = plot.figures(traced([160, 170])).values()
    assert "a and b" in drawing.caption
    assert legend(drawing(ax=Figure().add_subplot()))[0] == "68% CL"


def test_bad_input_is_refused():
    result = traced([160, 170])
    with pytest.raises(InputError, match="different parameters"):
        drawn({"one": result, "other": traced([160, 170], pair=("b", "a"))})
    with pytest.raises(InputError, match="pair of finite numbers"):
        drawn(result, reference=(1, 2, 3))
    with pytest.raises(InputError, match="a result of contour"):
        drawn({})
