"""The plots of `validate` and `compatibility`."""

import numpy as np
import pytest
from cases import HOSTILE, MU, envelope_model, sample, workspace
from matplotlib.figure import Figure

import hepgof
from hepgof import InputError, plot
from hepgof.plot.catalogue import render

TOYS = {"toys": 50, "workers": 1}


def axes():
    return Figure(layout="constrained").add_subplot()


def search(hidden=(30, 20)):
    background = sample("b", [20, 10], ("k", "normfactor", None))
    counts = {"a": [25, 17], HOSTILE: [90, 15], "c": hidden}
    return workspace({n: (x, background, sample("s", [4, 6], MU)) for n, x in counts.items()})


def test_a_region_shows_its_data_and_its_band():
    result = hepgof.validate(search(), toys=0)
    ax, region = plot.prediction(result, "a", ax=axes()), result.channels["a"]
    assert ax.containers[0].lines[0].get_ydata().tolist() == [25, 17]
    (band,) = (each for each in ax.collections if each.get_label() == "Uncertainty")
    assert np.unique(band.get_paths()[0].vertices[:, 1]) == pytest.approx(np.unique(region.band))


def test_the_summary_shows_the_totals_and_their_pulls():
    result = hepgof.validate(search(), ["a", "c"], toys=0)
    ax = plot.validation(result, ax=axes())
    assert ax.containers[0].lines[0].get_ydata().tolist() == [42, 50]
    pulls = ax.figure.axes[1].patches[0].get_data().values
    assert pulls.tolist() == [each.pull for each in result.channels.values()]


def test_a_window_is_marked_and_can_be_rebinned():
    result = hepgof.validate(envelope_model(), (116, 132), toys=0)
    ax = plot.prediction(result, rebin=2, ax=axes())
    assert ax.containers[0].lines[0].get_ydata().sum() == result.channels["spectrum"].observed.sum()
    assert {"Not in the fit", "Uncertainty"} <= {each.get_text() for each in ax.get_legend().texts}


def test_the_forest_holds_the_values_and_their_intervals():
    result = hepgof.compatibility(search(), **TOYS)
    lines, points = plot.compatibility(result, ax=axes()).collections[:2]
    assert points.get_offsets()[:, 0].tolist() == [*result.values.values(), result.common]
    assert tuple(lines.get_segments()[0][:, 0]) in result.intervals.values()


def test_blind_data_change_no_figure():
    def pictures(hidden):
        result = hepgof.validate(search(hidden), blind={"c": [1]}, **TOYS)
        figures = plot.figures(result, experiment="CMS")
        titles = "p-values by region", "predicted regions", "prediction of c"
        return [render(figures[title], ["png"], "CMS") for title in titles]

    assert pictures((30, 20)) == pictures((30, 900))


def test_what_cannot_be_drawn_is_explained():
    result = hepgof.validate(hepgof.combine([envelope_model(), envelope_model()]), toys=0)
    assert not plot.figures(result)
    for draw, message in [
        (plot.prediction, "envelope"),
        (plot.region_pvalues, "from toys"),
        (plot.compatibility, "needs a Compatibility"),
    ]:
        with pytest.raises(InputError, match=message):
            draw(result, ax=axes())
