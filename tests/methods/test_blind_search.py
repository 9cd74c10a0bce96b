"""Expected limits and significances of blind analyses, and Asimov data."""

import json
import math

import numpy as np
import pytest
from cases import counting, envelope_model, every_modifier
from click.testing import CliRunner
from scipy import optimize, stats

import hepgof
from hepgof.cli import main
from hepgof.models.model import compiled
from hepgof.plot.catalogue import figures, render
from hepgof.saving import to_json
from hepgof.shapes import Exponential, Gaussian, PowerLaw

WINDOW = (120, 130)


def regions(observed, strength="mu"):
    """A signal region, and a control region that scales its background by 1.1."""

    def sample(name, count, factor):
        modifiers = [{"name": factor, "type": "normfactor", "data": None}]
        return {"name": name, "data": [count], "modifiers": modifiers}

    inside = [sample("s", 25.0, strength), sample("b", 200.0, "k")]
    return {
        "version": "1.0.0",
        "channels": [
            {"name": "SR", "samples": inside},
            {"name": "CR", "samples": [sample("b", 1e8, "k")]},
        ],
        "observations": [{"name": "SR", "data": [observed]}, {"name": "CR", "data": [1.1e8]}],
        "measurements": [{"name": "m", "config": {"poi": strength, "parameters": []}}],
    }


def asimov_z(s, b):
    return math.sqrt(2 * ((s + b) * math.log(1 + s / b) - s))


def scan_of(model, **options):
    return hepgof.mass_scan(lambda _: model, [1, 2], **options)


@pytest.mark.parametrize(
    "method", [hepgof.upper_limit, hepgof.hypotest, hepgof.significance, scan_of]
)
def test_no_result_depends_on_a_blind_count(method, tmp_path):
    first, second = (method(regions(n), blind="SR") for n in (3, 4711))
    assert to_json(first) == to_json(second)
    assert str(first) == str(method(hepgof.from_pyhf(regions(9), blind="SR")))
    for name in ("observed", "cls", "statistic", "z", "pvalue", "best", "local_z", "global_z"):
        assert getattr(first, name, None) is None
    hepgof.save(first, tmp_path / "r.json")
    assert "blind" in str(first) == str(hepgof.load(tmp_path / "r.json"))
    assert all(render(each, ["png"], None)[0] for each in figures(first).values())


def test_the_control_region_predicts_the_signal_region():
    assert hepgof.significance(regions(0), blind="SR").expected == pytest.approx(
        asimov_z(25, 220), abs=1e-3
    )
    assert hepgof.hypotest(regions(0), blind="SR").expected == pytest.approx(
        hepgof.hypotest(counting(220, 25, 220)).expected, abs=1e-3
    )


def test_with_every_bin_blind_the_prediction_is_the_nominal_one():
    found = hepgof.significance(counting(7, 25, 200), blind=True)
    assert found.expected == pytest.approx(asimov_z(25, 200), abs=1e-3)
    assert "left as they start: k" in str(hepgof.upper_limit(regions(1), blind=True))


def test_few_blind_events_get_the_poisson_sums():
    model = hepgof.from_pyhf(counting(50, 4, 1.1), blind=True)
    tail = stats.poisson.sf(stats.poisson.median(5.1) - 1, 1.1)
    assert hepgof.significance(model).expected == pytest.approx(stats.norm.isf(tail), abs=0.1)
    exact = optimize.brentq(
        lambda mu: stats.poisson.cdf(1, 4 * mu + 1.1) / stats.poisson.cdf(1, 1.1) - 0.05, 0, 9
    )
    limit = hepgof.upper_limit(model)
    assert (limit.method, limit.expected[2]) == ("toys", pytest.approx(exact, rel=0.06))
    scan = scan_of(model, toys=10_000, limits=False)
    assert scan.expected_z == pytest.approx(stats.norm.isf(tail), abs=0.15)


def test_a_blind_envelope_expects_what_its_asimov_data_show():
    model = envelope_model(blind=WINDOW)
    assert hepgof.upper_limit(model).expected == pytest.approx(
        hepgof.upper_limit(hepgof.asimov(model)).expected, rel=1e-3
    )
    assert hepgof.significance(model).expected == pytest.approx(
        hepgof.significance(envelope_model()).expected, rel=0.05
    )


def test_blind_events_expect_what_their_histogram_does():
    events = 100 + np.random.default_rng(0).exponential(30, 3000)
    events = events[events < 180]
    members = hepgof.Envelope([Exponential(), PowerLaw()])
    parts = {"background": members, "signal": Gaussian(125, 1.5, events=50), "blind": WINDOW}
    unbinned = hepgof.unbinned(events, (100, 180), **parts)
    binned = hepgof.spectrum(np.histogram(events, 320, (100, 180)), **parts)
    for method in (hepgof.upper_limit, hepgof.significance):
        assert method(unbinned).expected == pytest.approx(method(binned).expected, rel=0.01)
    assert hepgof.significance(unbinned, toys=400).expected == pytest.approx(
        hepgof.significance(binned).expected, abs=0.7
    )
    injected = hepgof.fit(hepgof.asimov(unbinned, {"mu": 2}))
    assert injected.values["mu"] == pytest.approx(2, abs=1e-3)


def test_asimov_data_give_back_the_fit_that_made_them():
    truth = hepgof.fit(every_modifier(), fixed={"mu": 1.5})
    found = hepgof.fit(hepgof.asimov(every_modifier(), {"mu": 1.5}))
    assert found.values == pytest.approx(truth.values, abs=1e-3)
    assert found.deviance == pytest.approx(0, abs=1e-5)
    model = hepgof.asimov(regions(4711), blind="SR")
    assert model.data[compiled(model).slices["SR"]] == pytest.approx([220])
    assert not model.blind.any()


def test_a_negative_prediction_is_refused():
    model = hepgof.measurements([1.0], errors=1)
    assert hepgof.asimov(model, {model.poi: -2}).data == pytest.approx([-2])
    with pytest.raises(hepgof.FitError, match="predicted to hold -30 events"):
        hepgof.asimov(regions(1), {"mu": -10}, blind="SR")


def test_another_strength_can_be_named():
    spec = regions(250, strength="r")
    other = {**spec, "measurements": [{"name": "m", "config": {"poi": "k", "parameters": []}}]}
    for blind in (None, "SR"):
        for method in (hepgof.upper_limit, hepgof.hypotest, hepgof.significance):
            assert method(other, parameter="r", blind=blind).expected == pytest.approx(
                method(spec, blind=blind).expected, rel=1e-3
            )
    assert scan_of(other, parameter="r", toys=0).limits[0].parameter == "r"


def test_the_commands_print_what_is_expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.json").write_text(json.dumps(regions(4711)))

    def run(*words):
        done = CliRunner().invoke(main, [*words, "w.json", "--blind-channel", "SR"])
        assert done.exit_code == 0, done.output
        return done.output

    z = f"z = {hepgof.significance(regions(220)).expected:.2f}"
    assert z in run("significance", "--parameter", "mu")
    assert f"{hepgof.upper_limit(regions(220)).expected[2]:.3g}" in run("limit")
    run("report", "--toys", "20")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert z in page
    assert "The expected limit is" in page
