"""Plots stay legible with many members, hopeless orders and far-off data."""

import hist
import matplotlib.pyplot as plt
import numpy as np
import pytest
from cases import PEAK, falling

import hepgof
from hepgof import plot
from hepgof.shapes import Bernstein, Exponential, ExpPolynomial, Polynomial, PowerLaw


@pytest.fixture(autouse=True)
def close():
    yield
    plt.close("all")


def names(ax):
    return [each.get_text() for each in ax.get_legend().texts]


def test_of_many_members_those_that_form_the_envelope_are_named():
    members = [Exponential(), PowerLaw(), *map(Bernstein, range(2, 7)), *map(ExpPolynomial, (2, 3))]
    data = falling(20, mu=1)
    scan = hepgof.scan(hepgof.spectrum(data, background=hepgof.Envelope(members), signal=PEAK))
    ax = plot.scan(scan)
    named = {line.get_label(): line for line in ax.lines if line.get_label() in scan.curves}
    assert {*scan.winners["spectrum"]} <= named.keys()
    assert len({line.get_color() for line in named.values()}) == len(named) == 5
    assert all(line.get_zorder() < ax.lines[0].get_zorder() for line in ax.lines[6:])
    assert any(name.endswith("other members") for name in names(ax))
    others = {line.get_label(): line.get_color() for line in plot.members(scan).lines}
    assert others[f"{scan.choice['spectrum']} (best)"] == ax.lines[1].get_color()


def test_hopeless_orders_neither_crowd_the_spectrum_nor_empty_the_step():
    result = hepgof.select_order(falling(20), Bernstein, toys=100)
    assert "Bernstein(0)" not in names(plot.orders(result))
    assert f"{result.chosen.label} (chosen)" in names(plot.orders(result))
    ax, step = plot.step(result, 0), result.steps[0].step
    assert ax.get_xlim()[1] < 2 * step.samples.max() < step.statistic
    assert ax.patches[0].get_data().values.sum() == step.samples.size
    assert names(ax)[1].startswith(f"Data at {step.statistic:.4g}")


@pytest.mark.parametrize("options", [{}, {"rebin": 2}])
def test_the_worst_window_is_marked(options):
    edges, counts = np.arange(10.0, 19), [100, 100, 150, 150, 150, 100, 100, 100]
    tested = hepgof.gof(([100] * 8, edges), (counts, edges), tests="window", toys=100)
    for ax in (plot.fit(tested, **options), plot.stack(tested, panel="residual", **options)):
        (span,) = (each for each in ax.patches if each.get_label().startswith("Worst window"))
        assert (span.get_x(), span.get_width()) == (12, 3)


def test_a_map_of_residuals_merges_bins():
    axes = hist.axis.Regular(4, 0, 4), hist.axis.Regular(2, 0, 2)
    counts = np.array([[90.0, 100], [130, 80], [100, 100], [120, 70]])
    blind = np.arange(8).reshape(4, 2) == 7
    model = hepgof.spectrum(
        hist.Hist(*axes, data=counts), background=Polynomial((0, 0)), blind=blind
    )
    cells = plot.residuals(hepgof.fit(model), rebin=(2, [0, 1, 2])).collections[0].get_array().T
    wanted = hepgof.stats.residuals([220, 180, 220], [2 * 720 / 7] * 3)
    assert cells.mask.tolist() == [[False, False], [False, True]]
    assert cells.compressed() == pytest.approx(wanted, abs=1e-4)
