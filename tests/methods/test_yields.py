"""Yields and bands, against cabinetry, closed forms and the profile likelihood itself."""

import cabinetry
import hist
import numpy as np
import pyhf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from iminuit import Minuit
from scipy import optimize, special

import hepgof
from hepgof import Sample
from hepgof.shapes import Bernstein, Exponential, Floating, Gaussian, Polynomial, PowerLaw

EDGES = [0, 1, 2, 3]


def h(*counts):
    return np.array(counts, float), EDGES


def workspace(size=1.0, spread=0.15):
    def sample(name, rates, *modifiers):
        return {"name": name, "data": [size * x for x in rates], "modifiers": [*modifiers]}

    def modifier(name, kind, data=None):
        return {"name": name, "type": kind, "data": data}

    def normsys(name, up, down):
        return modifier(name, "normsys", {"hi": 1 + up * spread, "lo": 1 - down * spread})

    shape = {
        "hi_data": [size * 44, size * 30, size * 17],
        "lo_data": [size * 37, size * 29, size * 22],
    }
    signal = [
        sample("higgs", [2, 9, 4], modifier("mu", "normfactor"), normsys("theory", 1, 1)),
        sample("top", [40, 30, 20], modifier("jes", "histosys", shape), normsys("top", 1, 0.8)),
        sample("w", [25, 12, 6], normsys("w", 2, 2), modifier("mc", "staterror", [2, 1.5, 1])),
    ]
    control = [
        sample("top", [200, 90], normsys("top", 1, 0.8)),
        sample("w", [50, 70], normsys("w", 2, 2)),
    ]
    counts = {"SR": [70, 55, 28], "CR": [240, 175]}
    return {
        "channels": [{"name": "SR", "samples": signal}, {"name": "CR", "samples": control}],
        "observations": [{"name": n, "data": [size * x for x in c]} for n, c in counts.items()],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


def agrees_with_cabinetry(spec):
    model, data = cabinetry.model_utils.model_and_data(spec)
    ours = hepgof.fit(model, data)
    try:
        theirs = cabinetry.fit.fit(model, data, tolerance=1e-2)
    finally:
        pyhf.set_backend("numpy", "scipy")
    for prefit in (True, False):
        wanted = cabinetry.model_utils.prediction(model, fit_results=None if prefit else theirs)
        yields = ours.yields(prefit=prefit)
        for i, channel in enumerate(model.config.channels):
            events = np.sum(wanted.model_yields[i], axis=1)
            rows = zip([*events, events.sum()], wanted.total_stdev_model_channels[i], strict=True)
            for name, row in zip([*model.config.samples, "total"], rows, strict=True):
                assert yields[channel].get(name, (0, 0)) == pytest.approx(row, rel=0.02, abs=1e-3)
            errors = ours.band(channel, prefit=prefit).errors
            assert errors == pytest.approx(wanted.total_stdev_model_bins[i][-1], rel=0.02)


def test_yields_are_those_of_cabinetry():
    agrees_with_cabinetry(workspace())


@pytest.mark.parametrize("name", ["cabinetry_example", "displaced_leptons", "sbottom_A"])
def test_yields_of_published_workspaces_are_those_of_cabinetry(reference, name):
    spec = reference(f"workspaces/{name}.json")
    spec["measurements"][0]["config"]["poi"] = ""  # Two of them have no signal.
    agrees_with_cabinetry(spec)


def test_precise_data_bound_the_error_of_their_total():
    """Secants over the nuisances' errors would give several times as much."""
    spec = workspace(size=1e5, spread=0.3)
    for channel in spec["channels"]:
        channel["samples"][-1]["modifiers"].append(
            {"name": "twin", "type": "normsys", "data": {"hi": 1.1, "lo": 0.5}}
        )
    events, error = hepgof.fit(spec).yields()["CR"]["total"]
    assert 0.9 < error / events**0.5 <= 1


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(0, 3))
def test_a_free_background_has_the_error_of_its_count(seed, order):
    edges = np.linspace(0, 1, 21)
    counts = np.random.default_rng(seed).poisson(300 * np.exp(-edges[1:]))
    fitted = hepgof.fit(hepgof.spectrum((counts, edges), background=Polynomial(order)))
    wanted = counts.sum(), counts.sum() ** 0.5
    assert fitted.yields()["spectrum"]["total"] == pytest.approx(wanted, rel=1e-3)


def test_the_band_of_a_line_is_that_of_least_squares():
    x, y = np.arange(6.0), np.array([1.1, 1.9, 3.2, 3.9, 5.2, 5.8])
    model = hepgof.measurements(y, errors=0.2, x=x, function=Polynomial(1))
    fitted = hepgof.fit(model)
    design = np.column_stack([np.ones(6), x])
    wanted = 0.2 * np.sqrt(np.diag(design @ np.linalg.pinv(design)))
    assert fitted.band("measurements").errors == pytest.approx(wanted, rel=1e-4)
    with pytest.raises(hepgof.InputError, match="measurements have no yields"):
        fitted.yields()


MASSES = np.linspace(100, 160, 31)
SPECTRUM = np.random.default_rng(2).poisson(200 * (MASSES[1:] / 100) ** -4.4)
PEAK = Gaussian(125, 2, events=100)
WINDOW = (MASSES[:-1] >= 120) & (MASSES[1:] <= 130)


def profiled(family, events):
    """The deviance with the background in the window held at `events`, written out by hand."""
    signal = 100 * np.diff(special.ndtr((MASSES - 125) / 2))

    def deviance(slope, mu):
        shape = -np.diff(np.exp(slope * family(MASSES / 100)))
        rates = events * shape / shape[WINDOW].sum() + mu * signal
        return 2 * special.kl_div(SPECTRUM, rates).sum()

    return Minuit(deviance, slope=-3.4, mu=0).migrad().fval


@pytest.mark.parametrize("sigmas", [1, 2])
def test_the_band_of_an_envelope_is_its_profile(sigmas):
    members = [Exponential(), PowerLaw()]
    model = hepgof.spectrum((SPECTRUM, MASSES), background=hepgof.Envelope(members), signal=PEAK)
    fitted = hepgof.fit(model)
    band = fitted.band({"spectrum": WINDOW}, "background", sigmas=sigmas)

    def miss(events):
        lowest = min(profiled(family, events) for family in (np.log, np.positive))
        return lowest - fitted.deviance - sigmas**2

    (best,) = band.values
    ends = [optimize.brentq(miss, best, best + side * 100) for side in (-1, 1)]
    assert [*band.low, *band.high] == pytest.approx(ends, abs=0.01 * (ends[1] - ends[0]))
    alone = hepgof.fit(model.choose(fitted.choice)).band({"spectrum": WINDOW}, "background")
    assert band.errors > 1.05 * sigmas * alone.errors


def categories(count):
    rng, models = np.random.default_rng(5), {}
    for i in range(count):
        counts = rng.poisson(300 * (MASSES[1:] / 100) ** -4.4)
        members = hepgof.Envelope([Exponential(), PowerLaw(), Bernstein(2)])
        models[f"c{i}"] = hepgof.spectrum((counts, MASSES), background=members, signal=PEAK)
    return hepgof.combine(models)


def test_a_signal_has_the_error_of_its_strength_among_envelopes():
    fitted = hepgof.fit(categories(4))
    wanted = 100 * fitted.values["mu"], 100 * fitted.errors["mu"]
    for own in fitted.yields().values():
        assert own["signal"] == pytest.approx(wanted, rel=0.01)


def test_a_window_takes_the_bins_that_it_overlaps():
    fitted = hepgof.fit(workspace())
    yields = fitted.yields({"SR": (0.5, 2)})
    assert list(yields) == ["SR"]
    assert yields.windows == {"SR": (0, 2)}
    assert yields.observed == {"SR": 125}
    assert yields["SR"]["top"][0] == pytest.approx(fitted.channels["SR"].samples["top"][:2].sum())
    assert "in the bins from 0 to 2" in str(yields)
    with pytest.raises(hepgof.InputError, match=r"window=\(7, 9\) in channel 'SR' covers no bin"):
        fitted.yields({"SR": (7, 9)})
    with pytest.raises(hepgof.InputError, match="unknown channel 'VR'"):
        fitted.yields({"VR": (0, 1)})


def test_a_free_function_has_no_yield_before_the_fit():
    model = hepgof.spectrum(
        (SPECTRUM, MASSES), background=PowerLaw(), signal=PEAK, blind=(120, 130)
    )
    fitted = hepgof.fit(model)
    before = fitted.yields(prefit=True)
    assert before["spectrum"]["signal"] == pytest.approx((100, 0))
    assert fitted.band("spectrum", "signal", prefit=True).values.sum() == pytest.approx(100)
    assert before["spectrum"]["total"] == (None, None)
    assert not fitted.prefit
    assert "free function" in str(before)
    assert before.observed == {"spectrum": None}


def test_what_only_blind_bins_feel_is_not_predicted():
    fakes = Sample(h(0, 5, 0), scale=Floating(1, name="fakes"))
    model = hepgof.from_histograms({"top": h(9, 9, 9), "fakes": fakes}, h(8, 0, 11), blind=(1, 2))
    yields = hepgof.fit(model).yields()
    assert yields["histogram"] == {"top": (27, 0), "fakes": (None, None), "total": (None, None)}


def test_twin_samples_have_no_errors_but_their_sum_has():
    twins = {name: Sample(h(9, 6, 3), scale=Floating(1, name=name)) for name in "ab"}
    yields = hepgof.fit(hepgof.from_histograms(twins, h(18, 12, 6))).yields()["histogram"]
    assert yields["a"][1] is None
    assert yields["total"] == pytest.approx((36, 6), rel=1e-3)


def test_errors_of_thousands_of_bins_need_no_covariance():
    rates = np.full(6000, 50.0)
    edges = np.arange(rates.size + 1.0)
    simulated = hist.Hist(hist.axis.Variable(edges), storage="weight")
    simulated[...] = np.column_stack([rates, rates])
    fitted = hepgof.fit(simulated, (rates, edges))
    assert fitted.covariance is None
    # Data and simulation measure each bin equally well.
    assert fitted.yields()["histogram"]["total"][1] == pytest.approx(
        (rates.sum() / 2) ** 0.5, rel=1e-3
    )


@pytest.mark.parametrize("build", [workspace, lambda: categories(2)])
def test_a_loaded_fit_has_the_yields_and_the_bands_of_its_bins(tmp_path, build):
    fitted = hepgof.fit(build())
    hepgof.save(fitted, tmp_path / "fit.json")
    loaded = hepgof.load(tmp_path / "fit.json")
    for prefit in (False, True):
        assert str(loaded.yields(prefit=prefit)) == str(fitted.yields(prefit=prefit))
    name = [*fitted.channels][-1]
    for of in ("total", "background", "signal"):
        assert np.allclose(loaded.band(name, of, sigmas=2), fitted.band(name, of, sigmas=2))
    window = {name: [0, 1]}
    events, error = loaded.yields(window)[name]["total"]
    assert (events, error) == (pytest.approx(fitted.yields(window)[name]["total"][0]), None)
    assert "fit again" in str(loaded.yields(window))
    hepgof.save(fitted.yields(window), tmp_path / "yields.json")
    assert hepgof.load(tmp_path / "yields.json") == fitted.yields(window)


def test_a_function_that_has_changed_gives_no_errors(tmp_path):
    power = [1.0]
    shape = hepgof.shapes.Custom(lambda x, slope: np.exp(-slope * x ** power[0]), {"slope": 1.0})
    fitted = hepgof.fit(hepgof.spectrum(h(90, 40, 15), background=shape))
    power[0] = 2.0
    assert fitted.yields()["spectrum"]["total"] == (pytest.approx(145), None)
    hepgof.save(fitted, tmp_path / "fit.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"SR": [1, 1]},), "shape"),
        (({"SR": [1, np.nan, 1]},), "weights"),
        (({"SR": np.ones((2, 3)), "CR": [1, 1]},), "same number of rows"),
        (("SR", "tpo"), "unknown sample 'tpo'"),
        ((["SR", "CR"],), "give a channel"),
        (("VR",), "unknown channel 'VR'"),
    ],
)
def test_a_band_refuses_what_it_cannot_read(arguments, message):
    with pytest.raises(hepgof.InputError, match=message):
        hepgof.fit(workspace()).band(*arguments)


@pytest.mark.parametrize("count", [99, 90, 60])
def test_a_signal_that_is_pressed_against_zero_has_the_error_of_its_profile(count):
    def rise(signal):
        return 2 * (special.kl_div(count, 100 + signal) - special.kl_div(count, 100)) - 1

    signal = Sample(([10], [0, 1]), scale=Floating(1, 0, 50, name="r"))
    model = hepgof.from_histograms({"b": ([100], [0, 1]), "s": signal}, ([count], [0, 1]))
    events, error = hepgof.fit(model).yields()["histogram"]["s"]
    assert (events, error) == pytest.approx((0, optimize.brentq(rise, 0, 50)), rel=0.15, abs=1e-3)


@pytest.mark.parametrize("blind", [None, [1]])
def test_the_signal_before_the_fit_is_the_nominal_one(blind):
    model = hepgof.from_histograms(h(50, 30, 20), h(65, 50, 33), signal=h(1, 8, 2), blind=blind)
    fitted = hepgof.fit(model)
    assert fitted.yields(prefit=True)["histogram"]["signal"] == (11, 0)
    assert ("mu is fixed at 0" in str(fitted.yields())) == bool(blind)


def test_asimov_data_leave_the_yields_before_the_fit_as_they_are():
    expected = hepgof.fit(hepgof.asimov(workspace(), fixed={"mu": 0})).yields(prefit=True)
    assert expected == hepgof.fit(workspace()).yields(prefit=True)
    assert "Asimov data" in str(expected)


def test_nothing_before_the_fit_is_made_from_the_data():
    for model in (hepgof.abcd(9, 50, 100, 500), hepgof.spectrum(h(9, 8, 7), background=h(3, 2, 1))):
        for own in hepgof.fit(model).yields(prefit=True).values():
            assert own["total"] == (None, None)


def test_no_error_exceeds_the_range_of_its_parameter():
    flat = Sample(([20], [0, 1]), scale=Floating(1, 0.9, 1.1, name="flat"))
    model = hepgof.from_histograms({"b": flat}, ([30], [0, 1]), signal=([10], [0, 1]))
    yields = hepgof.fit(model).yields()["histogram"]
    assert yields["b"][1] == pytest.approx(2, rel=1e-3)
    assert yields["signal"][1] == pytest.approx((30 + 2**2) ** 0.5, rel=1e-3)


def test_an_empty_control_region_adds_what_a_rise_of_one_allows():
    k, edges = Floating(1, 0, name="k"), [0, 1]
    known = Sample(([3], edges), scale=Floating(1, error=0.1, name="rate"))
    control = hepgof.from_histograms(Sample(([5], edges), scale=k), ([0], edges), name="CR")
    samples = {"fakes": Sample(([10], edges), scale=k), "known": known}
    search = hepgof.from_histograms(samples, ([9], edges), name="SR", blind=True)
    total = hepgof.fit(hepgof.combine([control, search])).yields()["SR"]["total"]
    assert total == pytest.approx((3, np.hypot(0.3, 1)), rel=1e-3)


def test_a_sample_may_have_the_name_of_a_sum():
    model = hepgof.from_histograms({"background": h(9, 9, 9), "total": h(1, 1, 1)}, h(9, 9, 9))
    fitted = hepgof.fit(model)
    assert fitted.yields()["histogram"]["total (sample)"] == (3, 0)
    assert fitted.band("histogram", "background (sample)").values.tolist() == [9, 9, 9]
    assert fitted.band("histogram", "background").values.tolist() == [10, 10, 10]


def test_a_table_of_yields_has_the_sign_of_a_paper():
    (table,) = hepgof.fit(workspace()).yields({"SR": [0, 2]}).tables()
    assert r" $\pm$ " in table.latex()
    assert table.heading == ("in some bins from 0 to 3",)


def test_correlated_measurements_have_a_test_and_no_pull():
    model = hepgof.measurements([10, 11.5], covariance=[[1, 0.9], [0.9, 1]])
    (region,) = hepgof.validate(model, [1], toys=0).channels.values()
    assert (region.statistic, region.pull) == (pytest.approx(1.5**2 / 0.2), None)


def weighted(counts, weight=0.1):
    found = hist.Hist(hist.axis.Regular(len(counts), 0, len(counts)), storage="weight")
    found[...] = np.column_stack([counts, weight * np.array(counts)])
    return found


@pytest.mark.parametrize("repeats", [1, 400])
def test_empty_simulated_bins_add_little_to_a_sample(repeats):
    rates, counts = np.tile([0, 0, 50.0], repeats), np.tile([1000, 1000, 1050.0], repeats)
    edges = np.arange(counts.size + 1)
    samples = {"flat": (np.full(counts.size, 1000.0), edges), "z": weighted(rates)}
    error = hepgof.fit(samples, (counts, edges)).yields()["histogram"]["z"][1]
    assert error == pytest.approx((5 * repeats) ** 0.5, rel=0.01)


def test_the_band_of_twin_members_is_that_of_one():
    def model(factor):
        rng = np.random.default_rng(1)
        regions = (weighted(rng.poisson(mean, 8), 1) for mean in (120, 3000))
        known = weighted([0, 0, 2, 30, 4, 0, 0, 0]), weighted([0, 0, 9, 50, 0, 0, 0, 0])
        return hepgof.transfer_factor(*regions, factor=factor, background=known)

    one, both = (
        hepgof.fit(model(factor)).band("pass").errors
        for factor in (Polynomial(1), hepgof.Envelope([Polynomial(1), Bernstein(1)]))
    )
    assert both == pytest.approx(one, rel=0.03)
