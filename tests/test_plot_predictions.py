"""Stacks, summaries, subtracted and weighted spectra, and correlations."""

import io
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from cases import sample, workspace
from results import result
from scipy import stats

import hepgof
from hepgof import InputError, plot
from hepgof.plot.categories import narrowest
from hepgof.shapes import Exponential, Gaussian

EDGES = np.linspace(100, 150, 201)
CATEGORIES = {"good": (1.0, 60, 900), "poor": (2.5, 90, 20_000)}


@pytest.fixture(autouse=True)
def close():
    yield
    plt.close("all")


def points(ax):
    """Return the heights of the data, and the lengths of their bars below and above."""
    marks, _, bars = ax.containers[0].lines
    y = np.asarray(marks.get_ydata(), dtype=float)
    return y, abs(np.array(bars[-1].get_segments())[..., 1].T - y)


def drawn(ax, label):
    return next(each for each in ax.get_children() if each.get_label() == label)


def ends(band, x):
    """Return the lowest and the highest point of a filled band at each of `x`."""
    corners = band.get_paths()[0].vertices
    rows = [corners[np.isclose(corners[:, 0], each), 1] for each in x]
    return np.array([[each.min(), each.max()] for each in rows]).T


def templates(counts=([130, 70], [260]), **options):
    """Two samples with a Gaussian error on the size of one, in two regions."""
    size = hepgof.Floating(1, error=0.1, name="size")
    parts = {}
    for name, top, jets, data in (("SR", [100, 40], [20, 30], 0), ("CR", [200], [50], 1)):
        edges = np.arange(len(top) + 1)
        known = {"top": hepgof.Sample((top, edges), scale=size), "jets": (jets, edges)}
        parts[name] = hepgof.from_histograms(known, (counts[data], edges))
    return hepgof.fit(hepgof.combine(parts), **options)


def categories(hidden=0, blind=None, **options):
    rng, parts, counts = np.random.default_rng(0), {}, {}
    for name, (width, signal, background) in CATEGORIES.items():
        rates = signal * np.diff(stats.norm.cdf(EDGES, 125, width))
        counts[name] = rng.poisson(rates + background * np.diff(stats.expon.cdf(EDGES, 100, 40)))
        counts[name][100] += hidden * (name == "poor")
        parts[name] = hepgof.spectrum(
            (counts[name], EDGES),
            background=Exponential(),
            signal=Gaussian(125, width, events=signal),
            blind=blind and blind.get(name),
        )
    return hepgof.fit(hepgof.combine(parts), **options), counts


def test_a_stack_has_its_samples_its_band_and_its_ratio():
    fit = templates()
    size, error = fit.values["size"], fit.errors["size"]
    ax, top = plot.stack(fit, "SR"), np.array([100, 40])
    total = size * top + [20, 30]
    assert drawn(ax, "jets").get_data().values == pytest.approx([20, 30])
    assert drawn(ax, "top").get_data().values == pytest.approx(total)
    band = np.array([total - error * top, total + error * top])
    assert ends(drawn(ax, "Uncertainty"), [0, 2]) == pytest.approx(band)
    lower = ax.figure.axes[1]
    assert ends(lower.collections[0], [0, 2]) == pytest.approx(band / total)
    ratio, (_, up) = points(lower)
    assert ratio == pytest.approx([130, 70] / total)
    assert (ratio + up) * total == pytest.approx(stats.gamma.ppf(stats.norm.cdf(1), [131, 71]))


def test_before_the_fit_the_band_is_that_of_the_constraint():
    ax = plot.stack(templates(), "SR", prefit=True, rebin=2, panel=None, log=True)
    assert ends(drawn(ax, "Uncertainty"), [0]).ravel() == pytest.approx([190 - 14, 190 + 14])
    assert (len(ax.figure.axes), ax.get_yscale()) == (1, "log")


def test_samples_with_one_label_are_one_layer():
    ax = plot.stack(templates(), "CR", prefit=True, samples={"top": "$t$", "jets": "$t$"})
    assert drawn(ax, "$t$").get_data().values == pytest.approx([250])


def test_many_samples_keep_their_own_colours_in_every_channel():
    sizes = 10.0 + np.arange(14)
    regions = {
        name: [[own.sum()], *(sample(f"s{i}", [x]) for i, x in enumerate(own))]
        for name, own in (("A", 3 * sizes), ("B", sizes[::-1]))
    }
    regions["A"].append(sample("H", [5], ("mu", "normfactor", None)))
    fit = hepgof.fit(workspace(regions))
    inks = []
    for name in regions:
        layers = plot.stack(fit, name).patches
        inks.append({each.get_label(): each.get_facecolor() for each in layers})
        assert len({*inks[-1].values()}) == len(layers) >= 9
        assert max(each.get_data().values[0] for each in layers) == pytest.approx(
            fit.channels[name].expected[0]
        )
    assert all(inks[0][name] == inks[1][name] for name in inks[0].keys() & inks[1].keys())


def test_a_summary_sums_the_visible_bins_of_each_region():
    fit = templates(blind={"SR": [False, True]})
    ax, size, error = plot.summary(fit, ["CR", "SR"]), fit.values["size"], fit.errors["size"]
    assert points(ax)[0].tolist() == [260, 130]
    assert drawn(ax, "top").get_data().values == pytest.approx([200 * size + 50, 100 * size + 20])
    low, high = ends(drawn(ax, "Uncertainty"), [0, 2])
    assert (high - low) / 2 == pytest.approx([200 * error, 100 * error])
    ax = plot.summary(templates(blind={"SR": [True, True]}), prefit=True, panel="residual")
    assert points(ax)[0].tolist() == [260]
    assert drawn(ax, "top").get_data().values == pytest.approx([190, 250])


def test_the_subtracted_spectrum_has_the_bands_of_the_background():
    fit = result("scan").fit
    ax, channel = plot.subtracted(result("scan")), fit.channels["spectrum"]
    assert points(ax)[0] == pytest.approx(channel.observed - channel.background)
    signal = channel.expected - channel.background
    assert drawn(ax, "Signal").get_ydata()[::2] == pytest.approx(signal)
    for sigmas in (1, 2):
        band = np.array(fit.band("spectrum", "background", sigmas=sigmas)[1:]) - channel.background
        found = ends(drawn(ax, rf"$\pm{sigmas}\sigma$"), [100, 180])
        assert found == pytest.approx(band[:, [0, -1]])


def test_the_narrowest_window_is_that_of_the_density():
    edges = np.linspace(0, 30, 3001)
    assert narrowest(edges, np.diff(stats.norm.cdf(edges, 12, 2))) == pytest.approx((10, 14), 1e-3)
    assert narrowest(edges, np.diff(stats.expon.cdf(edges))) == pytest.approx(
        (0, -np.log(0.317)), abs=1e-3
    )


def test_the_weighted_sum_is_that_of_the_closed_form():
    fit, counts = categories()
    weights, yields = {}, {}
    for name, (width, signal, _) in CATEGORIES.items():
        yields[name] = fit.values["mu"] * signal
        below = np.append(0, np.cumsum(fit.channels[name].background))
        under = np.ptp(np.interp([125 - width, 125 + width], EDGES, below))
        weights[name] = 0.683 * yields[name] / (0.683 * yields[name] + under)
    scale = sum(yields.values()) / sum(weights[name] * yields[name] for name in weights)

    def added(power):
        total = sum((scale * weights[name]) ** power * counts[name] for name in weights)
        return total.reshape(-1, 4).sum(1)

    heights, errors = points(plot.weighted_sum(fit, rebin=4))
    assert heights == pytest.approx(added(1), rel=0.01)
    assert errors[1] == pytest.approx(added(2) ** 0.5, rel=0.01)
    signal = drawn(plot.weighted_sum(fit, subtracted=True), "Signal").get_ydata()
    assert signal.sum() == pytest.approx(sum(yields.values()))


def test_a_bin_that_is_blind_in_one_category_is_blind_in_the_sum():
    def picture(hidden):
        ax = plot.weighted_sum(categories(hidden, blind={"poor": (125, 125.25)})[0], rebin=4)
        assert 125.5 not in ax.containers[0].lines[0].get_xdata()
        assert len(points(ax)[0]) == 49
        ax.figure.savefig(stream := io.BytesIO(), format="raw", dpi=40)
        return stream.getvalue()

    assert picture(0) == picture(5000)


def test_blind_peaks_are_weighted_with_a_nominal_or_fixed_strength():
    blind = plot.weighted_sum(
        categories(blind=dict.fromkeys(CATEGORIES, (120, 130)))[0], subtracted=True
    )
    assert drawn(blind, "Nominal signal").get_ydata().sum() == pytest.approx(150)
    ax = plot.weighted_sum(
        categories(blind=dict.fromkeys(CATEGORIES, (120, 130)), fixed={"mu": 1})[0], subtracted=True
    )
    assert drawn(ax, "Signal").get_ydata().sum() == pytest.approx(150)
    assert len(points(ax)[0]) == 160


def test_correlations_are_those_of_minuit():
    fit = categories()[0]
    ax = plot.correlations(fit)
    names = [each.get_text() for each in ax.get_yticklabels()]
    assert (names[0], sorted(names)) == ("mu", sorted(fit.values))
    theirs = fit.minuit.covariance.correlation()
    wanted = np.array([[theirs[a, b] for b in names] for a in names])
    assert ax.images[0].get_array().data == pytest.approx(wanted, abs=0.01)
    strongest = abs(wanted - np.eye(len(names))).max(axis=1)
    cut = np.sort(strongest)[0] + 0.02
    kept = [each.get_text() for each in plot.correlations(fit, threshold=cut).get_yticklabels()]
    assert kept == [n for n, x in zip(names, strongest, strict=True) if x > cut or n == "mu"]
    assert len(plot.correlations(fit, most=3).get_yticklabels()) == 3


def test_parameters_of_single_bins_are_correlated_only_on_request():
    def names(**options):
        return "".join(x.get_text() for x in plot.correlations(fit, **options).get_yticklabels())

    fit = hepgof.fit(hepgof.examples.workspace())
    assert "staterror" not in names()
    assert "staterror" in names(per_bin=True)


def test_a_loaded_fit_draws_the_same_stack(tmp_path):
    hepgof.save(fit := templates(), tmp_path / "fit.json")
    for draw in (plot.stack, plot.summary):
        ours, theirs = (
            drawn(draw(each), "Uncertainty").get_paths()[0].vertices
            for each in (fit, hepgof.load(tmp_path / "fit.json"))
        )
        assert ours == pytest.approx(theirs)


@pytest.mark.parametrize("draw", [plot.stack, plot.summary, plot.subtracted, plot.fit])
def test_a_file_of_format_1_is_drawn_without_samples_or_bands(draw):
    (path,) = Path(__file__).parent.glob("data/format1/fit.*")
    ax = draw(hepgof.load(path))
    names = {each.get_text() for each in ax.get_legend().texts}
    assert {"Data", "Background"} <= names <= {"Data", "Background", "Signal", "Fit"}


def test_the_catalogue_has_the_plots_that_suit_the_model():
    assert [*plot.figures(categories()[0])] == ["weighted sum", "fit in good", "fit in poor"]
    regions = ["regions before the fit", "regions after the fit", "fit in SR", "nuisance pulls"]
    assert [*plot.figures(templates())] == regions


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.stack(templates(), panel="pull"), "unknown panel"),
        (lambda: plot.stack(templates(), samples={"tpo": "t"}), "unknown sample"),
        (lambda: plot.stack(result("scan"), prefit=True), "free function"),
        (lambda: plot.stack(result("outliers")), "do not add up"),
        (lambda: plot.stack(result("limit")), "needs a fit"),
        (lambda: plot.fit(result("outliers"), rebin=2), "cannot be merged"),
        (lambda: plot.summary(templates(), []), "empty"),
        (lambda: plot.weighted_sum(templates()), "need a signal"),
        (lambda: plot.correlations(templates()), "fewer than two"),
        (lambda: plot.correlations(templates(), ["sise"]), "unknown parameter"),
        (lambda: plot.correlations(templates(), threshold=2), "between 0 and 1"),
    ],
)
def test_what_cannot_be_drawn_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_pooled_statistics_make_no_background_a_signal(tmp_path):
    fit = hepgof.fit(hepgof.from_datacard(hepgof.examples.datacard(tmp_path), mass=400))
    assert any(name.startswith("prop_binSR") for name in fit.values)
    assert len(fit.channels["SR"].signals) == 1
    assert drawn(plot.stack(fit, "SR"), "top").get_data().values == pytest.approx(
        fit.channels["SR"].samples["top"] + fit.channels["SR"].samples["jets"]
    )
