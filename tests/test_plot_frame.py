"""The labels, the units, the room for legends and the merging of bins, which all plots share."""

import inspect
from dataclasses import replace

import hist
import matplotlib.pyplot as plt
import mplhep
import numpy as np
import pytest
from cases import PEAK, falling
from matplotlib.colors import to_hex
from results import result

import hepgof
from hepgof import InputError, plot
from hepgof.plot.canvas import colour
from hepgof.plot.catalogue import figures_of
from hepgof.shapes import Exponential, Gaussian

COUNTS, EDGES = falling(20, mu=1)


def fitted(counts=COUNTS, edges=EDGES, label="", **options):
    data = hist.Hist(hist.axis.Variable(edges, label=label), data=counts)
    return hepgof.fit(hepgof.spectrum(data, background=Exponential(), signal=PEAK, **options))


def points(ax):
    return ax.containers[0].lines[0].get_ydata()


def words(ax):
    return " ".join(each.get_text() for each in ax.texts)


@pytest.fixture(autouse=True)
def close():
    yield
    plt.close("all")


def test_every_plot_takes_the_labels():
    functions = (getattr(plot, name) for name in plot.__all__ if name not in ("Labels", "figures"))
    assert all("labels" in inspect.signature(each).parameters for each in functions)


@pytest.mark.parametrize("experiment", ["ATLAS", "CMS", "LHCb", "ALICE", "Belle II"])
def test_a_label_says_what_was_given_and_nothing_else(experiment):
    assert words(plot.fit(fitted(), experiment=experiment)).strip() == experiment
    full = words(plot.fit(fitted(), experiment=experiment, status="Draft", lumi=36.1, energy=5.02))
    assert all(each in full for each in (experiment, "Draft", "36.1", "5.02", "TeV"))
    assert "Simulation" not in full


@pytest.mark.parametrize("style", ["ATLAS", "CMS"])
@pytest.mark.parametrize("size", [None, (12, 6)])
def test_no_label_or_legend_covers_another_or_the_data(style, size):
    rising = fitted(COUNTS[::-1] * 1e4)
    with plt.style.context(getattr(mplhep.style, style)):
        ax = plt.subplots(figsize=size, layout="constrained")[1]
        plot.fit(rising, ax=ax, experiment=style, status="Preliminary", lumi=140, energy=13.6)
        ax.figure.canvas.draw()
        boxes = [each.get_window_extent() for each in (*ax.texts, ax.get_legend())]
    data = ax.transData.transform(ax.containers[0].lines[0].get_xydata())
    assert all(box.count_overlaps(boxes) == 1 and not box.count_contains(data) for box in boxes)
    assert ax.yaxis.offsetText.get_text() == ""
    assert any("10^{6}" in each.get_text() for each in ax.get_yticklabels())


def test_heights_are_per_width_once_the_axis_has_a_unit():
    ax = plot.fit(fitted(), unit="GeV", xlabel="m", rebin=2)
    assert (ax.figure.axes[1].get_xlabel(), ax.get_ylabel()) == ("m [GeV]", "Events / 8 GeV")
    assert points(ax).tolist() == COUNTS.reshape(-1, 2).sum(1).tolist()
    ax = plot.fit(fitted(label="m [GeV]"), rebin=[104, 108, 120, 180])
    assert ax.get_ylabel() == "Events / GeV"
    assert points(ax) == pytest.approx(np.add.reduceat(COUNTS, [1, 2, 5]) / [4, 12, 60])
    assert plot.fit(fitted(), rebin=[104, 108, 120, 180]).get_ylabel() == "Events / bin"


def test_a_remainder_is_scaled_to_the_width_of_the_others():
    ax = plot.fit(fitted(), unit="GeV", rebin=3)
    assert ax.get_ylabel() == "Events / 12 GeV"
    assert points(ax)[-1] == pytest.approx(1.5 * COUNTS[-2:].sum())


def test_a_merged_bin_that_holds_a_blind_one_is_blind():
    ax = plot.fit(fitted(blind=(124, 128)), rebin=4)
    assert points(ax).tolist() == np.delete(COUNTS.reshape(-1, 4).sum(1), 1).tolist()
    (span,) = (each for each in ax.patches if each.get_label() == "Blind")
    assert (span.get_x(), span.get_width()) == (116, 16)


def test_an_axis_without_a_label_gets_none():
    assert plot.fit(fitted()).figure.axes[1].get_xlabel() == ""
    fit = fitted()
    ((name, channel),) = fit.channels.items()
    old = replace(channel, axes=(replace(channel.axes[0], label="Axis 0"),))
    assert plot.fit(replace(fit, channels={name: old})).figure.axes[1].get_xlabel() == ""


def test_the_bins_of_a_workspace_are_numbered_and_have_no_width():
    ax = plot.stack(result("fit"), unit="GeV", xlabel="m")
    ticks = ax.figure.axes[1].get_xticklabels()
    assert all(each.get_position()[0] == int(each.get_text()) + 0.5 for each in ticks)
    assert ax.get_ylabel() == "Events / bin"


def test_figures_pass_each_option_to_the_plots_that_it_suits():
    scan, members = plot.figures(result("scan"), experiment="CMS", unit="GeV", rebin=2).values()
    assert (scan().get_xlabel(), members().get_ylabel()) == (r"$\mu$", "Events / 8 GeV")
    assert "CMS" in words(scan())
    assert "profile likelihood of mu" in scan.caption
    assert len(figures_of([result("limit"), result("scan")], rebin=2)) == 2
    with pytest.raises(InputError, match="no figure to which rebin applies"):
        plot.figures(result("limit"), rebin=2)


def test_colours_do_not_repeat():
    assert len({to_hex(colour(i)) for i in range(60)}) == 60


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"experimnet": "CMS"}, TypeError, "experiment"),
        ({"lumi": -1}, InputError, "positive"),
        ({"energy": "$13"}, InputError, "positive"),
        ({"status": 3}, InputError, "text"),
        ({"unit": "MeV"}, InputError, "contradicts"),
        ({"rebin": 0}, InputError, "whole number"),
        ({"rebin": 2.5}, InputError, "whole number"),
        ({"rebin": [100, 110, 180]}, InputError, "edge at 110"),
    ],
)
def test_bad_keywords_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        plot.fit(fitted(label="m [GeV]"), **options)


def test_a_mass_has_the_label_of_the_axis_that_its_peak_is_on():
    data = hist.Hist(hist.axis.Variable(EDGES, label="m [GeV]"), data=COUNTS)

    def model_at(mass):
        return hepgof.spectrum(data, background=Exponential(), signal=Gaussian(mass, 2))

    scan = hepgof.mass_scan(model_at, [120, 125], toys=0)
    test = hepgof.spurious_signal(data, [Exponential()], signal=PEAK, masses=[120, 125])
    axes = plot.limits(scan), plot.local_pvalues(scan), plot.spurious(test)
    assert {ax.get_xlabel() for ax in axes} == {"m [GeV]"}
