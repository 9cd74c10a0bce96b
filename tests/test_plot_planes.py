"""Maps, projections and the grid of orders."""

import io

import hist
import matplotlib.pyplot as plt
import numpy as np
import pytest

import hepgof
from hepgof import InputError, plot
from hepgof.shapes import Polynomial

X, Y = np.meshgrid(np.arange(6) + 0.5, np.arange(3) + 0.5, indexing="ij")
VALID, BLIND = X + Y < 8, (X > 2) & (X < 4) & (Y < 2)
SHOWN = VALID & ~BLIND
KNOWN, SIGNAL = 20 + X, 40 * np.exp(-((X - 4) ** 2))
FAIL, PASS = np.random.default_rng(0).poisson([3000 + 0 * X, 300 + 40 * X + KNOWN + SIGNAL])


def histogram(values):
    axes = hist.axis.Regular(6, 0, 6, name="x"), hist.axis.Regular(3, 0, 3, name="y")
    return hist.Hist(*axes, data=values.astype(float))


def build(factor, passing=PASS):
    return hepgof.transfer_factor(
        histogram(passing),
        histogram(FAIL),
        factor=factor,
        background=(histogram(KNOWN), None),
        signal=(histogram(SIGNAL), None),
        valid=VALID,
        blind=BLIND,
    )


@pytest.fixture(scope="module")
def tested():
    return hepgof.gof(build(Polynomial((1, 0))), tests=["ks", "window"], toys=100)


@pytest.fixture(autouse=True)
def close():
    yield
    plt.close("all")


def test_the_maps_hold_the_factor_and_the_residuals_of_the_visible_bins(tested):
    wanted = {
        plot.factor: tested.fit.channels["pass"].factor,
        plot.residuals: tested.residuals["pass"],
    }
    for draw, values in wanted.items():
        cells = draw(tested).collections[0].get_array().T
        blind = tested.fit.channels["pass"].blind.reshape(X.shape) & (draw is plot.factor)
        assert (cells.mask == ~(SHOWN | blind)).all()
        assert cells[SHOWN].tolist() == values[SHOWN.ravel()].tolist()


@pytest.mark.parametrize(("axis", "at"), [(0, None), ("y", None), ("x", 1.2), (1, 4.0)])
def test_a_stack_adds_up_to_the_fit_over_the_same_bins_as_the_data(tested, axis, at):
    other = int(axis in (0, "x"))
    line = at is None or np.floor((X, Y)[other]) == np.floor(at)
    kept, blind = SHOWN & line, tested.fit.channels["pass"].blind.reshape(X.shape) & line
    predicted = np.where(kept.any(other, keepdims=True), kept, blind)
    ax = plot.stack(tested, axis=axis, at=at)
    tops = {each.get_label(): each.get_data().values for each in ax.patches[:3]}
    expected = tested.fit.channels["pass"].expected.reshape(X.shape)
    assert tops["Known"] == pytest.approx((KNOWN * predicted).sum(other))
    assert tops["Signal"] == pytest.approx((expected * predicted).sum(other))
    drawn = ax.containers[0].lines[0].get_ydata()
    assert drawn.tolist() == (PASS * kept).sum(other)[kept.any(other)].tolist()


def test_no_figure_depends_on_the_blind_bins():
    def pictures(passing):
        result = hepgof.gof(build(Polynomial((1, 0)), passing), tests="ks", toys=0)
        for title, drawing in plot.figures(result).items():
            if "pass" in title:
                figure, ax = plt.subplots()
                assert drawing(ax=ax) is ax
                figure.savefig(stream := io.BytesIO(), format="raw", dpi=25)
                plt.close(figure)
                yield title, stream.getvalue()

    ours = dict(pictures(PASS))
    assert {"transfer factor of pass", "slice of pass from 2 to 3"} < ours.keys()
    assert ours == dict(pictures(PASS + 5000 * BLIND))


def test_the_grid_shows_each_order_and_each_step():
    chosen = hepgof.select_order(build, Polynomial, dimensions=2, toys=100)
    ax = plot.figures(chosen)["grid of orders"]()
    words = {each.get_position(): each.get_text() for each in ax.texts[::-1]}
    for step in chosen.steps:
        assert f"{step.deviance:.1f} / {step.ndof}" in words[step.order]
    arrows = [each.arrow_patch for each in ax.texts if getattr(each, "arrow_patch", None)]
    assert len(arrows) == sum(len(step.branches) for step in chosen.steps)
    assert sum(each.get_linewidth() > 1 for each in arrows) == len(chosen.path) - 1 > 0


def test_what_cannot_be_drawn_is_refused(tested):
    with pytest.raises(InputError, match="no transfer factor"):
        plot.factor(tested, "fail")
    with pytest.raises(InputError, match="axis"):
        plot.stack(tested, axis="z")
    with pytest.raises(InputError, match="outside y"):
        plot.stack(tested, at=3)
    with pytest.raises(InputError, match="two axes"):
        plot.residuals(hepgof.fit(([9, 9], [0, 1, 2]), ([8, 9], [0, 1, 2])))
