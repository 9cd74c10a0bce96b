"""What a figure needs to stand on its own in a paper or on a slide."""

import io
from functools import cache

import hist
import matplotlib.style
import numpy as np
import pytest
from cases import MU, sample, workspace
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import hepgof
from hepgof import InputError, plot
from hepgof.plot.canvas import axis_label, symbol
from hepgof.plot.catalogue import read_style, render
from hepgof.shapes import Floating, Gaussian, Polynomial, PowerLaw

EDGES = [0, 1, 2]
TOP, JETS, SIGNAL = np.array([[100.0, 40], [90, 45], [1, 12]])


def axes():
    return Figure(layout="constrained").add_subplot()


def drawn(ax, label):
    return next(each for each in ax.get_children() if each.get_label() == label)


def legend(ax):
    return [each.get_text() for each in (ax.get_legend().get_title(), *ax.get_legend().texts)]


def eras(data=((150, 75), (160, 80)), strength=1):
    def era(name, counts):
        top = hepgof.Sample((TOP, EDGES), scale=Floating(1, error=0.5, name="top_norm"))
        samples, signal = {"top": top, "jets": (JETS, EDGES)}, (strength * SIGNAL, EDGES)
        return hepgof.from_histograms(samples, (counts, EDGES), signal=signal, name=name)

    return hepgof.combine(map(era, "ab", data))


@pytest.mark.parametrize(
    ("label", "shown"),
    [
        ("m_{T} [GeV]", r"$\mathrm{m_{T}}$ [GeV]"),
        ("m_{#gamma#gamma}", r"$\mathrm{m_{\gamma \gamma }}$"),
        ("Jet #it{p}_{T}^{a b}", r"Jet $\mathrm{\mathit{p}_{T}^{a\ b}}$"),
        ("t#bar{t} in #mum", r"$\mathrm{t\bar{t}}$ in $\mathrm{\mu m}$"),
        ("# of b_jets", "# of b_jets"),
        ("m_{T", "m_{T"),
    ],
)
def test_roots_notation_becomes_mathematics(label, shown):
    assert axis_label(label) == shown


PIECES = [*"#_^{}$\\%&~' \nxé", "_{", "^{", "#it{", "#frac{", "#sqrt{", "#mu", "#slash{", "{" * 90]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=7).map("".join))
def test_no_label_makes_drawing_fail(label):
    words = Figure().text(0, 0, axis_label(label) + " [GeV]")
    assert words.get_window_extent().width > 0


def test_an_axis_is_mathematics_and_names_are_not():
    axis = hist.axis.Regular(2, 0, 4, label="m_{T} [GeV/c^{2}]")
    data = hist.Hist(axis, data=TOP)
    ax = plot.stack(
        hepgof.fit(hepgof.from_histograms({"Z_{x}": data}, data, name="#mu")), ax=axes()
    )
    assert ax.get_ylabel() == r"Events / 2 $\mathrm{GeV/c^{2}}$"
    assert {"#mu", "Z_{x}"} <= {*legend(ax)}
    assert [*map(symbol, ("mu_VBF", "muon", "$r"))] == [r"$\mu_{\mathrm{VBF}}$", "muon", r"\$r"]


METHODS = {
    "fit": hepgof.fit,
    "scan": hepgof.scan,
    "impacts": hepgof.impacts,
    "limit": hepgof.upper_limit,
    "limits": lambda model: hepgof.upper_limits({1: model, 2: model}, toys=0, workers=1),
    "masses": lambda model: hepgof.mass_scan(lambda _: model, [1, 2], toys=0),
    "significance": lambda model: hepgof.significance(model, toys=30),
    "validate": lambda model: hepgof.validate(model, "a", toys=0),
    "compatibility": lambda model: hepgof.compatibility(model, toys=0),
}


@pytest.mark.parametrize("method", METHODS)
def test_figures_say_whether_their_data_are_asimov(method):
    def says(model):
        first = next(iter(plot.figures(METHODS[method](model)).values()))
        ax = first(ax=Figure().add_subplot(), title="Mine")
        return (ax.get_title() or legend(ax)[0]).startswith("Asimov data")

    assert says(hepgof.asimov(eras(), {"mu": 1}))
    assert not says(eras())


def test_pulls_show_what_is_constrained_and_only_the_worst_single_bins():
    flat = [1000.0] * 12
    modifiers = ("stat", "staterror", [30.0] * 12), ("wide", "normsys", {"hi": 1.3, "lo": 0.7})
    idle = sample("rare", [1.0] * 12, ("idle", "normsys", {"hi": 1.1, "lo": 0.9}))
    data = [1250, *[1020, 940] * 5, 1000]
    fit = hepgof.fit(workspace({"a": (data, sample("b", flat, *modifiers), idle)}))

    def rows(**options):
        return [
            each.get_text() for each in plot.nuisances(fit, ax=axes(), **options).get_yticklabels()
        ]

    assert rows() == ["stat[0]", "wide", "idle"]
    assert len(rows(per_bin=True)) == 14


@pytest.mark.parametrize("style", [None, "ATLAS", "CMS"])
def test_long_names_stay_on_the_page(style):
    name = "CMS_WWMM_" * 5
    top = hepgof.Sample((TOP, EDGES), scale=Floating(1, error=0.5, name=name))
    fit, starts = hepgof.fit(hepgof.from_histograms(top, (TOP, EDGES))), []

    def draw(ax):
        (label,) = plot.nuisances(fit, ax=ax, experiment="CMS", lumi=138).get_yticklabels()
        ax.figure.canvas.mpl_connect(
            "draw_event", lambda event: starts.append(label.get_window_extent(event.renderer).x0)
        )

    render(draw, ("png", "pdf"), style)
    assert len(starts) == 2
    assert min(starts) > 0


def test_a_blind_fit_shows_its_nominal_signal():
    fit = hepgof.fit(eras(), blind={"a": [1], "b": [1]})
    line = drawn(plot.stack(fit, "a", ax=axes()), "Nominal signal")
    assert line.get_ydata()[::2] == pytest.approx(SIGNAL)
    line = drawn(plot.summary(fit, signal=10, ax=axes()), r"Nominal signal $\times$ 10")
    assert line.get_ydata()[::2] == pytest.approx([10, 10])
    assert "Nominal signal" not in legend(plot.stack(fit, signal=0, ax=axes()))
    with pytest.raises(InputError, match="factor of 0 or more"):
        plot.stack(fit, signal=-1, ax=axes())
    with pytest.raises(InputError, match="no nominal signal"):
        plot.stack(hepgof.fit((TOP, EDGES), (TOP, EDGES)), signal=1, ax=axes())


def test_channels_with_the_same_bins_add_up():
    fit = hepgof.fit(eras())
    ax = plot.stack(fit, ["a", "b"], prefit=True, ax=axes())
    assert ax.containers[0].lines[0].get_ydata().tolist() == [310, 155]
    top = drawn(ax, "top").get_data()
    assert top.values - top.baseline == pytest.approx(2 * TOP)
    # One normalisation moves both, so the errors add linearly.
    band = drawn(ax, "Uncertainty").get_paths()[0].vertices
    assert np.ptp(band[band[:, 0] == 0, 1]) / 2 == pytest.approx(
        2 * fit.band("a", prefit=True).errors[0]
    )
    other = hepgof.from_histograms((TOP, [0, 1, 3]), (TOP, [0, 1, 3]), name="c")
    with pytest.raises(InputError, match="different bins"):
        plot.stack(hepgof.fit(hepgof.combine([eras(), other])), ["a", "c"], ax=axes())


def test_a_sum_leaves_a_blind_bin_out_of_data_and_prediction_alike():
    fit = hepgof.fit(eras(), blind={"a": [1]})
    ax = plot.stack(fit, ["a", "b"], ax=axes())
    assert ax.containers[0].lines[0].get_ydata().tolist() == [310, 80]
    jets = drawn(ax, "jets").get_data()
    assert jets.values - jets.baseline == pytest.approx([180, 45])
    assert "without blind bins" in legend(ax)[0]


def test_a_weighted_sum_of_planes_says_what_to_use():
    plane = hist.Hist(*[hist.axis.Regular(2, 0, 2) for _ in "xy"], data=np.full((2, 2), 50.0))
    fit = hepgof.fit(hepgof.spectrum(plane, background=Polynomial((0, 0))))
    with pytest.raises(InputError, match=r"several axes.*`stack`"):
        plot.weighted_sum(fit)


def test_a_sample_keeps_its_colour_whichever_is_larger():
    fit, left = hepgof.fit(eras()), hepgof.validate(eras(), "a", fixed={"mu": 0}, toys=0)
    assert fit.channels["a"].samples["top"].sum() < JETS.sum() < TOP.sum()
    figures = (
        plot.stack(fit, ax=axes()),
        plot.summary(fit, prefit=True, ax=axes()),
        plot.prediction(left, ax=axes()),
    )
    assert len({drawn(ax, "top").get_facecolor() for ax in figures}) == 1


def test_the_channels_of_a_fit_share_a_scale_that_blinding_does_not_change():
    def scales(tail, **options):
        regions = {"steep": ([900, tail], sample("b", [900, tail]), sample("s", [0, 5], MU))}
        fit = hepgof.fit(
            workspace(regions | {"flat": ([50, 50], sample("b", [50, 50]))}), **options
        )
        return {plot.stack(fit, name, ax=axes()).get_yscale() for name in fit.channels}

    assert scales(2) == scales(2, blind=["steep"]) == {"log"}
    assert scales(90) == {"linear"}


@pytest.mark.parametrize("experiment", ["ATLAS", "CMS"])
def test_a_title_stands_between_the_frame_and_the_experiments_label(experiment):
    with matplotlib.style.context(read_style(experiment)):
        labels = {"experiment": experiment, "lumi": 140, "energy": 13, "title": "Title"}
        ax = plot.correlations(hepgof.fit(eras()), ax=axes(), **labels)
        ax.figure.savefig(io.BytesIO())
        title = ax.title.get_window_extent()
        words = [
            each for each in ax.texts if experiment in each.get_text() or "140" in each.get_text()
        ]
        assert (
            ax.bbox.y1 <= title.y0 < title.y1 <= min(each.get_window_extent().y0 for each in words)
        )


def test_compatibility_writes_each_value_beside_its_row():
    model = hepgof.combine(
        hepgof.from_histograms(([9900], [0, 1]), ([n], [0, 1]), signal=([100], [0, 1]), name=name)
        for name, n in (("a", 10_000), ("b", 10_200))
    )
    ax = plot.compatibility(hepgof.compatibility(model, toys=0), ax=axes())
    assert [each.get_text() for each in ax.texts[:2]] == [
        rf"$\mathdefault{{{value}\pm 1.0}}$" for value in ("1.0", "3.0")
    ]


def test_a_ranking_has_pulls_and_impacts_side_by_side():
    result = hepgof.impacts(eras())
    ax = plot.ranking(result, ax=axes())
    ax.figure.savefig(io.BytesIO())
    pulls, shifts = ax.child_axes
    assert pulls.bbox.x1 == pytest.approx(shifts.bbox.x0)
    assert pulls.containers[0].lines[0].get_xdata().tolist() == [result.nuisances[0].pull]
    rows = [each.transData.transform((0, 0))[1] for each in (ax, pulls, shifts)]
    assert rows == pytest.approx([rows[0]] * 3)


@cache
def over_masses():
    return hepgof.upper_limits(
        {m: eras(strength=m / 100) for m in (100, 200, 300)}, toys=0, workers=1
    )


def test_limits_scale_to_a_cross_section_with_its_theory():
    observed = np.array([row.limit.observed for row in over_masses()])
    ax = plot.limit_table(over_masses(), cross_section={100: 4, 300: 1}, log=True, ax=axes())
    assert drawn(ax, "Theory").get_ydata() == pytest.approx([4, 2, 1])
    assert drawn(ax, "Observed").get_ydata() == pytest.approx(observed * [4, 2, 1])
    assert (ax.get_yscale(), ax.get_ylabel()) == ("log", r"95% CL limit on $\sigma$ [pb]")
    ax = plot.limit_table(over_masses(), cross_section=2, theory=lambda m: 600 / m, ax=axes())
    assert drawn(ax, "Theory").get_ydata() == pytest.approx([6, 3, 2])
    assert drawn(ax, "Observed").get_ydata() == pytest.approx(2 * observed)
    assert r"$\mu$ = 1" in legend(plot.limit_table(over_masses(), ax=axes()))


@pytest.mark.parametrize("bad", [0, -1.0, {100: 1}, {}, lambda m: np.nan, [1, 2, 3], "x"])
def test_a_bad_cross_section_is_refused(bad):
    with pytest.raises(InputError, match="cross_section"):
        plot.limit_table(over_masses(), cross_section=bad, ax=axes())


def test_signal_and_background_each_have_one_colour():
    peak = Gaussian(125, 1.5, events=150)
    fit = hepgof.fit(
        hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw(), signal=peak)
    )
    less, whole = plot.subtracted(fit, ax=axes()), plot.fit(fit, ax=axes())
    inks = [to_hex(drawn(less, name).get_color()) for name in ("Signal", "Background")]
    assert inks[0] != inks[1]
    assert inks == [to_hex(drawn(whole, name).get_color()) for name in ("Fit", "Background")]


def test_a_pvalue_that_no_toy_reaches_is_a_bound():
    result = hepgof.gof(eras(((400, 20), (160, 80))), tests=["saturated"], toys=100)
    bound = 1 - 0.05 ** (1 / 100)
    assert legend(plot.gof(result, ax=axes()))[-1].endswith(f"p $<$ {bound:.2g}")
    points, arrows = plot.pvalues(result, ax=axes()).lines[:2]
    assert np.isnan(points.get_xdata()[0])
    assert arrows.get_xdata()[0] == pytest.approx(bound)


def test_a_coarse_scan_is_a_smooth_curve_through_its_minimum():
    scan = hepgof.scan(
        hepgof.measurements([9.0, 11.0], errors=2**0.5), points=[7.5, 9, 10.6, 12, 13]
    )
    x, y = drawn(plot.scan(scan, ax=axes()), "Profile").get_data()
    assert x.size > 100
    assert y == pytest.approx((x - 10) ** 2, abs=1e-3)


def test_a_fitted_peak_shows_the_residuals_of_its_test():
    simulated = hepgof.examples.higgs()["central"]["ggH"]
    peak = hepgof.fit_peak(simulated, Gaussian, orders=[2], toys=20)
    ax = plot.fit(peak, ax=axes())
    (wanted,) = peak.gof.residuals.values()
    assert ax.figure.axes[1].patches[0].get_data().values == pytest.approx(wanted)
    assert legend(ax)[1] == "Simulation"


def test_the_correlations_of_a_report_leave_out_a_backgrounds_coefficients():
    mean, width = Floating(125, error=0.3, name="scale"), Floating(1.5, error=0.2, name="width")
    peak = Gaussian(mean, width, events=150)
    model = hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw(), signal=peak)
    ax = plot.figures(hepgof.fit(model))["correlations"](ax=axes())
    assert {each.get_text() for each in ax.get_yticklabels()} == {"mu", "scale", "width"}


def test_a_logarithmic_axis_reaches_down_to_the_nominal_signal():
    fit = hepgof.fit(eras(strength=0.01), blind={"a": [1], "b": [1]})
    assert plot.stack(fit, log=True, ax=axes()).get_ylim()[0] < 0.01 * SIGNAL.max()


def test_members_in_a_plane_are_summed_onto_its_first_axis():
    counts = np.array([[50.0, 60], [70, 90], [95, 110]])
    plane = hist.Hist(hist.axis.Regular(3, 0, 3), hist.axis.Regular(2, 0, 2), data=counts)
    members = hepgof.Envelope([Polynomial((1, 0)), Polynomial((1, 1))])
    model = hepgof.spectrum(plane, background=members, signal=plane * np.eye(3, 2) / 10)
    ax = plot.members(hepgof.scan(model), ax=axes())
    assert ax.containers[0].lines[0].get_ydata().tolist() == counts.sum(axis=1).tolist()
