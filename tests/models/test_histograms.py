import boost_histogram as bh
import cabinetry
import hist
import iminuit.cost
import numpy as np
import pyhf
import pytest
from cases import (
    MU,
    PEAK,
    envelope_model,
    every_modifier,
    exponential_fit,
    falling,
    peak_counts,
    pyhf_deviance,
    sample,
    workspace,
)

import hepgof
from hepgof import InputError, stats
from hepgof.saving import to_json
from hepgof.shapes import Bernstein, Exponential, Gaussian, Shifted

RATE = {"name": "rate", "type": "normsys", "data": {"lo": 0.9, "hi": 1.1}}


def filled(values, variances=None, edges=(0, 1, 3, 6)):
    axis = hist.axis.Variable(edges, name="x")
    if variances is None:
        return hist.Hist(axis, data=np.array(values, float))
    return hist.Hist(axis, storage="weight", data=np.stack([values, variances], axis=-1) * 1.0)


def test_a_stack_is_added_up_and_flow_is_ignored():
    data, a, b = filled([12, 25, 8]).fill([-5, 99]), filled([4, 10, 5]), filled([6, 10, 5])
    wanted = stats.saturated([12, 25, 8], [10, 20, 10])
    pair = ([10, 20, 10], [0, 1, 3, 6])
    for prediction in (hist.Stack(a, b), [a, b], {"a": a, "b": b}, bh.Histogram(a + b), pair):
        found = hepgof.gof(prediction, data, toys=0)
        assert (found["saturated"].statistic, found.ndof) == (pytest.approx(wanted), 3)
        assert "exact" in str(found)


def test_a_weighted_prediction_is_pyhfs_shapesys():
    found = hepgof.gof(filled([20, 40, 10], [1, 9, 1]), filled([15, 25, 4]), toys=0)
    spec = workspace({"c": ([15, 25, 4], sample("b", [20, 40, 10], ("s", "shapesys", [1, 3, 1])))})
    assert found["saturated"].statistic == pytest.approx(hepgof.fit(spec).deviance)
    assert "statistical nuisance" in str(found)


def test_weighted_data_use_the_scaled_poisson_of_iminuit():
    values, variances, rates = np.array([[320.0, 250, 180], [800, 400, 200], [300, 260, 190]])
    cost = iminuit.cost.ExtendedBinnedNLL(
        np.stack([values, variances], axis=-1),
        [0, 1, 3, 6],
        lambda x, k: k * np.append(0, rates.cumsum()),
    )
    found = hepgof.gof(
        filled(rates), filled(values, variances), toys=3000, tests=["saturated", "ks", "window"]
    )
    assert found["saturated"].statistic == pytest.approx(cost(1.0))
    assert found["saturated"].samples.mean() == pytest.approx(3, abs=0.2)


def test_multinomial_compares_shapes_alone():
    counts, shares = np.array([120, 250, 80]), np.array([1, 2, 1]) / 4
    found = hepgof.gof(filled(shares), filled(counts), likelihood="multinomial", toys=3000)
    assert found["saturated"].statistic == pytest.approx(2 * counts @ np.log(counts / 450 / shares))
    assert (found.ndof, found["saturated"].samples.mean()) == (2, pytest.approx(2, abs=0.15))
    model = hepgof.from_histograms(filled(shares), filled(counts), likelihood="multinomial")
    assert set(model.sample({}, 20).sum(axis=1)) == {450}


def categories(*axes, **options):
    return hist.Hist(hist.axis.StrCategory(["SR", "CR"], name="region"), *axes, **options)


def test_a_category_axis_gives_channels_and_two_axes_are_tested_along_each():
    axes, rng = (hist.axis.Regular(3, 0, 1), hist.axis.Integer(0, 2)), np.random.default_rng(0)
    counts = rng.poisson(20, (2, 3, 2)) * 1.0
    found = hepgof.gof(
        categories(*axes, data=counts * 0 + 20), categories(*axes, data=counts), toys=50
    )
    assert found.channels["CR"]["saturated"].statistic == pytest.approx(
        stats.saturated(counts[1].ravel(), [20] * 6)
    )
    assert 0 < found["ks"].pvalue <= 1
    assert [[*tests] for tests in found.along["SR"]] == [["ks", "ad", "runs"]] * 2
    assert found.fit.expected["SR"].shape == (3, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: hepgof.gof(filled([1, 2, 3], edges=(0, 1, 2, 6)), filled([1, 2, 3])),
            r"2\., 6.*3\., 6",
        ),
        (
            lambda: hepgof.gof(filled([1, 2, 3]), filled([1, 2, 3]).fill([0.5], weight=0.3)),
            "Weight storage",
        ),
        (lambda: hepgof.gof(filled([1, 2, 3]), filled([1, 2, 3], [1, 0, 1])), "variance of zero"),
        (
            lambda: hepgof.gof(categories(hist.axis.Variable([0, 1, 3, 6])), filled([1, 2, 3])),
            "categories",
        ),
        (
            lambda: hepgof.gof(filled([1, 2, 3]), filled([1, 2, 3]), likelihood="x"),
            "unknown likelihood",
        ),
        (lambda: spectrum(categories(hist.axis.Regular(3, 0, 1))), r"h\[\{'region': 'SR'\}\]"),
        (lambda: spectrum(hist.new.Reg(2, 0, 1).Reg(2, 0, 1).Double()), "project"),
        (lambda: spectrum(hist.new.Reg(2, 0, 1).Mean()), "profile"),
        (lambda: spectrum(([1, 2], [0, 1])), "2 counts for 2 edges"),
        (lambda: spectrum(([1, 2], [0, 2, 1])), "edge 2"),
        (lambda: spectrum((["a", 2], [0, 1, 2])), "array of numbers"),
        (lambda: spectrum([1, 2, 3]), "a histogram or a"),
        (lambda: spectrum((np.ones(200_001), np.arange(200_002))), "limit is 200,000"),
        (lambda: spectrum(falling(), blind=(10, 20)), "covers no bin"),
        (lambda: spectrum(falling(), blind=[120.0, 130.0]), "as a tuple"),
        (lambda: spectrum(falling(), blind=[True, False]), "mask"),
        (lambda: spectrum(falling(), blind=True), "all blind"),
        (lambda: spectrum(falling(), signal=Gaussian(900, 1)), "no events between"),
        (lambda: spectrum(falling(), signal=Bernstein(1)), "background shape"),
        (lambda: spectrum(falling(), signal_modifiers=[RATE]), "need a signal"),
        (lambda: spectrum(falling(), signal=PEAK, spurious=np.nan), "number of events"),
        (
            lambda: spectrum(
                falling(), signal=PEAK, signal_modifiers=[{"name": "lumi", "type": "lumi"}]
            ),
            "normsys",
        ),
        (lambda: envelope_model().to_pyhf(), "pass choice="),
        (lambda: spectrum(falling(), likelihood="neyman").to_pyhf(), "only unweighted"),
    ],
)
def test_bad_histograms_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()


def spectrum(data, **options):
    return hepgof.spectrum(data, background=Exponential(), **options)


def test_a_spectrum_fit_is_iminuits():
    data = falling(mu=1)
    found, minuit = hepgof.fit(spectrum(data, signal=PEAK)), exponential_fit(*data)
    assert (found.deviance, found.values["mu"]) == pytest.approx(
        (minuit.fval, minuit.values[0]), abs=1e-3
    )
    assert found.errors["mu"] == pytest.approx(minuit.errors[0], rel=3e-3)
    assert found.minuit.valid
    assert found.minuit.fval == pytest.approx(found.deviance, abs=1e-4)


def test_templates_and_peaks_serve_as_signal_and_background():
    counts, edges = falling(seed=None, mu=2)
    model = hepgof.spectrum(
        (counts, edges), background=falling(seed=None, events=7), signal=(peak_counts(edges), edges)
    )
    assert hepgof.fit(model).values == pytest.approx({"mu": 2, "spectrum.norm": 4000 / 7})
    bump = hepgof.fit(hepgof.spectrum((3 * peak_counts(edges), edges), background=PEAK))
    assert bump.values["spectrum.norm"] == pytest.approx(180)


@pytest.mark.parametrize(
    "blind",
    [
        (120, 130),
        [(120, 126), (125, 130)],
        [10, 11, 12, 13, 14],
        slice(10, 15),
        np.isin(np.arange(40), range(10, 15)),
    ],
)
def test_every_way_to_blind_hides_the_same_bins(blind):
    assert spectrum(falling(), blind=blind).blind.nonzero()[0].tolist() == [10, 11, 12, 13, 14]


def test_nothing_in_the_blind_window_changes_any_output():
    def outputs(hidden):
        counts, edges = falling()
        counts[10:15] = hidden
        data, window = (counts, edges), (120, 130)
        model = envelope_model(data, blind=window)
        results = (
            hepgof.gof(model, toys=40),
            hepgof.build_envelope(
                data, [Bernstein, Exponential], signal=PEAK, blind=window, toys=40
            ),
            hepgof.bias_study(model, toys=10),
            hepgof.reject_outliers(model, toys=10),
        )
        return [*map(to_json, results), model.data.tolist(), model.to_pyhf(0)[1]]

    assert outputs(np.nan) == outputs(1e6) == outputs(-3)
    with pytest.raises(InputError, match="blind"):
        hepgof.scan(envelope_model(blind=(120, 130)))


def test_a_blind_channel_of_a_workspace_is_not_read():
    spec = every_modifier()
    wanted = to_json(hepgof.gof(spec, blind="SR", toys=30))
    spec["observations"][0]["data"] = [float("nan")] * 5
    assert to_json(hepgof.gof(spec, blind={"SR": True}, toys=30)) == wanted


def mixed():
    """A shape beside templates, a control region, and a moving peak with every kind of modifier."""
    counts, edges = falling(mu=1)
    top = np.linspace(5, 1, 40)
    spec = workspace(
        {
            "SR": (
                counts + 3,
                sample("s", peak_counts(edges), MU),
                sample("top", top, tuple(RATE.values())),
            ),
            "CR": ([55], sample("top", [50], tuple(RATE.values()))),
        }
    )
    first = hepgof.from_pyhf(
        spec, backgrounds={"SR": Exponential()}, axes={"SR": hist.axis.Variable(edges)}
    )
    peak, nominal = Gaussian(Shifted(125, {"scale": 0.004}), 2, events=60), peak_counts(edges)
    shift = {"lo_data": (0.9 * nominal).tolist(), "hi_data": (1.2 * nominal).tolist()}
    modifiers = [RATE, {"name": "shape", "type": "histosys", "data": shift}]
    second = spectrum(falling(seed=5, mu=1), signal=peak, signal_modifiers=modifiers, spurious=5)
    return hepgof.combine([first, second])


@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")
def test_to_pyhf_has_the_same_likelihood_for_pyhf_and_cabinetry(pyhf_backend):
    model = mixed()
    found, (pdf, data) = hepgof.fit(model), model.to_pyhf()
    assert pyhf_deviance(
        pdf, data, [found.values[n] for n in pdf.config.par_names]
    ) == pytest.approx(found.deviance)
    theirs = cabinetry.fit.fit(pdf, data)
    assert pyhf_deviance(pdf, data, theirs.bestfit) == pytest.approx(found.deviance, abs=2e-3)
    assert theirs.bestfit[pdf.config.poi_index] == pytest.approx(found.values["mu"], abs=0.01)
    cls = pyhf.infer.hypotest(1.5, data, pdf, test_stat="q")
    assert cls == pytest.approx(hepgof.hypotest(model, strength=1.5).observed, abs=2e-3)


def test_a_workspace_survives_the_way_back_to_pyhf():
    model = hepgof.from_pyhf(every_modifier(), blind={"SR": [1]})
    assert hepgof.fit(*model.to_pyhf()).deviance == pytest.approx(hepgof.fit(model).deviance)


def test_combine_shares_the_signal_and_keeps_backgrounds_apart():
    one = spectrum(falling(mu=1), signal=PEAK)
    both = hepgof.fit(hepgof.combine({"a": one, "b": one}))
    assert both.deviance == pytest.approx(2 * hepgof.fit(one).deviance)
    assert both.errors["mu"] == pytest.approx(hepgof.fit(one).errors["mu"] / 2**0.5, rel=1e-3)
    assert {"a.slope1", "b.slope1"} < both.values.keys()


def test_a_peak_takes_per_bin_modifiers_as_its_template_does():
    counts, edges = falling(mu=3)
    modifiers = [{"name": "mc", "type": "staterror", "data": (0.3 * peak_counts(edges)).tolist()}]
    still = Gaussian(Shifted(125, {"scale": 0}), 2, events=60)
    fits = [
        hepgof.fit(spectrum((counts, edges), signal=signal, signal_modifiers=modifiers))
        for signal in (still, (peak_counts(edges), edges))
    ]
    assert fits[0].deviance == pytest.approx(fits[1].deviance)
    assert fits[0].deviance < hepgof.fit(spectrum((counts, edges), signal=PEAK)).deviance


def test_chi_squares_bias_the_yield_as_is_known():
    data = falling(80, 4000)
    fits = {
        kind: hepgof.fit(spectrum(data, likelihood=kind))
        for kind in ("poisson", "pearson", "neyman")
    }
    excess = {kind: fit.expected["spectrum"].sum() - data[0].sum() for kind, fit in fits.items()}
    assert excess["poisson"] == pytest.approx(0, abs=1e-3)
    assert excess["pearson"] == pytest.approx(fits["pearson"].deviance / 2, rel=1e-3)
    assert excess["neyman"] == pytest.approx(-fits["neyman"].deviance, rel=1e-3)


@pytest.mark.parametrize("kind", ["pearson", "neyman"])
@pytest.mark.parametrize("background", [Exponential(), Bernstein(2)])
def test_chi_squares_cope_with_empty_bins(kind, background):
    data = falling(40, 80)
    found = hepgof.gof(
        hepgof.spectrum(data, background=background, signal=PEAK, likelihood=kind), toys=200
    )
    wanted = getattr(stats, kind)(data[0], found.fit.expected["spectrum"].values())
    assert (
        found["saturated"].statistic == pytest.approx(wanted) == pytest.approx(found.fit.deviance)
    )
    assert found.failed == 0
