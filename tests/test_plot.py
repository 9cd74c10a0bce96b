import io

import hist
import matplotlib.pyplot as plt
import numpy as np
import pytest
from cases import HOSTILE, envelope_model, falling
from results import NAMES, result

import hepgof
from hepgof import InputError, plot


@pytest.fixture(autouse=True)
def close():
    yield
    plt.close("all")


@pytest.mark.parametrize("name", NAMES)
def test_every_plot_draws_on_the_axes_that_it_is_given(name):
    drawings = plot.figures(result(name))
    assert bool(drawings) == (name not in ("fit_many", "hypotest", "tracks", "yields"))
    for drawing in drawings.values():
        figure, ax = plt.subplots()
        assert drawing(ax=ax) is ax
        assert ax.has_data()
        figure.savefig(io.BytesIO(), dpi=20)
        plt.close(figure)


def test_the_toys_and_the_observed_value_are_drawn():
    found = result("gof")
    grid = plot.gof(found)
    assert [ax.get_xlabel() for ax in grid] == [
        "saturated statistic",
        "ks statistic",
        "window statistic",
    ]
    assert (
        plot.gof(found, "ks", channel="SR").lines[-1].get_xdata()[0]
        == found.channels["SR"]["ks"].statistic
    )


def test_the_fit_shows_the_visible_data_and_the_calibrated_residuals():
    counts, edges = falling(20)
    found = hepgof.gof(envelope_model((counts, edges), blind=(120, 128)), toys=50)
    ax = plot.fit(found, ax=plt.figure().add_axes((0.1, 0.4, 0.8, 0.5)))
    assert ax.containers[0].lines[0].get_ydata().tolist() == np.delete(counts, [5, 6]).tolist()
    assert ax.child_axes[0].patches[0].get_data().values == pytest.approx(
        found.residuals["spectrum"]
    )


def test_the_scan_shows_each_member_and_the_interval():
    scan = result("scan")
    ax = plot.scan(scan)
    names = {line.get_label().removesuffix(" (off scale)") for line in ax.lines}
    assert names == {"Envelope", *scan.curves}
    band = ax.patches[-1]
    assert (band.get_x(), band.get_x() + band.get_width()) == pytest.approx(scan.interval())


@pytest.mark.parametrize(
    ("label", "shown"), [(r"$m_{\gamma}$", r"$m_{\gamma}$"), ("$x^$", r"\$x^\$")]
)
def test_names_stay_text_and_axis_labels_may_be_mathematics(label, shown):
    counts, edges = falling(scale=8, events=1e6)
    data = hist.Hist(hist.axis.Variable(edges, label=label), data=counts)
    ax = plot.fit(
        hepgof.fit(hepgof.spectrum(data, background=hepgof.shapes.Exponential(), name=HOSTILE[:30]))
    )
    ax.figure.savefig(io.BytesIO(), dpi=20)
    assert ax.figure.axes[1].get_xlabel() == shown
    assert ax.get_legend().get_title().get_text().startswith(r"<b>SR_1 & 50%</b> [red]\$x^\$")
    assert ax.get_yscale() == "log"


def test_two_axes_are_unrolled():
    data = hist.new.Reg(2, 0, 1).Reg(3, 0, 1).Double() + 5
    found = hepgof.fit(data, data)
    assert plot.fit(found).get_xlim() == (0, 6)
    assert plot.cumulatives(found, axis=1).lines[0].get_ydata()[[0, -1]].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.fit(result("gof"), "ZR"), "unknown channel"),
        (lambda: plot.gof(result("gof"), channel="ZR"), "unknown channel"),
        (lambda: plot.gof(result("gof"), "ad"), "unknown test"),
        (lambda: plot.gof(hepgof.gof(envelope_model(), toys=0)), "no toys"),
        (lambda: plot.pvalues(hepgof.gof(envelope_model(), toys=0)), "no toys"),
        (lambda: plot.step(result("order"), 9), "unknown order"),
        (lambda: plot.bias(result("bias"), "other"), "no fit called"),
        (lambda: plot.bias_matrix(result("bias"), 7), "no signal of 7"),
        (lambda: plot.nuisances(result("scan")), "no constrained"),
    ],
)
def test_what_cannot_be_drawn_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
