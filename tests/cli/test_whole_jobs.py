"""What a whole analysis asks of the commands: staying blind, names, uncertainties and a log."""

import json
import re
import shlex
from pathlib import Path

import hist
import numpy as np
import pytest
import uproot
from cases import MU, sample, workspace
from click.testing import CliRunner
from matplotlib.figure import Figure

import hepgof
from hepgof.cli import main
from hepgof.cli.samples import named_samples
from hepgof.shapes import Polynomial
from hepgof.toys import runner

AXIS = hist.axis.Regular(8, 0, 8, name="x")
BUMP = np.exp(-((AXIS.centers - 4) ** 2))
VALUES = {"top_pass": 40 * BUMP, "top_fail": 90 * BUMP, "higgs": 50 * np.roll(BUMP, 2)}
VALUES["fail"] = np.round(3000 + VALUES["top_fail"])
VALUES["pass"] = np.round(300 + VALUES["top_pass"] + VALUES["higgs"])
H = {name: hist.Hist(AXIS, data=each) for name, each in VALUES.items()}
TRANSFER = (
    "h.root:pass --fail h.root:fail -b Polynomial:0 --signal h.root:higgs "
    "--known h.root:top_pass h.root:top_fail"
)
SLOW = "--skip gof --skip bias --skip interval --skip significance --skip limit --skip validate"


def spec(factor=1):
    rate = "rate", "normsys", {"lo": 0.9, "hi": 1.1}
    backgrounds = sample("tt", [150, 70], rate), sample("tW", [50, 30], rate)
    signal = [228 * factor, 133 * factor], *backgrounds, sample("s", [30, 30], MU)
    channels = {f"y{year}_SR{i}": signal for year in (17, 18) for i in (1, 2)}
    return workspace({"CR": ([210, 95], *backgrounds), **channels})


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ws.json").write_text(json.dumps(spec()))
    Path("other.json").write_text(json.dumps(spec(2)))
    with uproot.recreate("h.root") as file:
        file.update(H)


def run(line, status=0):
    done = CliRunner().invoke(main, shlex.split(f"{line} --workers 1"))
    assert done.exit_code == status, (done.output, done.exception)
    return done


def test_asimov_reads_no_data_unless_it_is_told_to():
    ours, other = (run(f"fit {name}.json --asimov").stdout for name in ("ws", "other"))
    assert ours == other
    assert "before any fit" in ours
    assert "after a fit to the observed data" in run("fit ws.json --fitted-asimov").stdout
    assert "--fitted-asimov" in run(f"fit {TRANSFER} --asimov", 1).stderr
    assert "not blind" in run(f"fit {TRANSFER} --asimov --blind 5 8").stdout


@pytest.mark.parametrize("pattern", ["'*SR*'", "'.*SR.*'", "'y17_SR?' --blind-channel 'y18.*'"])
def test_patterns_pick_the_blind_channels(pattern):
    for command in ("fit", "limit --toys 0"):
        ours, other = (
            run(f"{command} {name}.json --blind-channel {pattern}").stdout
            for name in ("ws", "other")
        )
        assert ours == other
        assert "8 of 10 bins are blind" in ours


def test_a_pattern_blinds_each_model_of_a_table_and_must_match():
    hepgof.examples.datacard(".")
    assert "nothing is observed" in run("limit . -m 400,600 --toys 0 --blind-channel 'S*'").stdout
    assert "y17_SR1" in run("fit ws.json --blind-channel '*VR*'", 1).stderr


def test_samples_are_named_after_their_histograms_or_as_asked():
    given = [
        ("h.root:top_pass", "h.root:top_fail"),
        ("h.root:W", "h.root:W"),
        ("Z=h.root:a", "none"),
        ("none", "d/qcd.json"),
        ("a.root:h", "a.root:h"),
        ("b.root:h", "none"),
    ]
    found = named_samples(given, "--known")
    assert [*found] == ["top", "W", "Z", "qcd", "a.root:h a.root:h", "b.root:h none"]
    assert found["Z"] == ("h.root:a", "none")


def test_a_category_can_be_named():
    def channels(line):
        return [*json.loads(run(f"fit {line} --json").stdout)["result"]["channels"]]

    assert channels("Tag0=h.root:pass h.root:fail -b Bernstein:1") == ["Tag0", "fail"]
    assert channels(f"tight={TRANSFER}") == ["tight", "fail"]


def test_an_uncertainty_is_that_of_a_sample_in_python():
    line = f"fit {TRANSFER} --lnN lumi top,signal 1.1 --lnN xs top 0.7/1.2 --json"
    found, lumi = json.loads(run(line).stdout)["result"], {"lumi": (1 / 1.1, 1.1)}

    def plain(name):
        return VALUES[name], AXIS.edges

    model = hepgof.transfer_factor(
        plain("pass"),
        plain("fail"),
        factor=Polynomial(0),
        signal=(hepgof.Sample(H["higgs"], variations=lumi), None),
        background=tuple(
            {"top": hepgof.Sample(H[name], variations=lumi | {"xs": (0.7, 1.2)})}
            for name in ("top_pass", "top_fail")
        ),
    )
    errors = hepgof.fit(model).errors
    for name in ("mu", "lumi", "xs"):
        assert found["errors"][name] == pytest.approx(errors[name], rel=1e-2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"fit {TRANSFER} --lnN a W 1.1", "sample for --lnN"),
        (f"fit {TRANSFER} --lnN a top 10%", "1.1 for 10%"),
        (f"fit {TRANSFER} --lnN a top 1.1 --lnN a top 1.2", "twice"),
        ("fit ws.json --lnN a tt 1.1", "for histograms"),
        ("fit ws.json --asimov --fitted-asimov", "either"),
        ("report ws.json --channel-group a=y17.* --skip compatibility", "--skip"),
        ("fit ws.json --label top=Top", "top"),
        ("gof ws.json --label tt=Top", "--plots"),
        ("report ws.json --toys -3", "toys"),
    ],
)
def test_a_slip_gets_one_line(line, cause):
    (message,) = run(line, 1).stderr.splitlines()
    assert cause in message


def test_labels_reach_the_yields_and_the_legends():
    labels = "--label 'tt=$t$ quarks' --label 'tW=$t$ quarks'"
    run(f"fit ws.json {labels} --yields y.tex")
    written = Path("y.tex").read_text()
    assert written.count("\n$t$ quarks & ") == written.count(r"\caption{Yields after") > 0
    assert "rate" not in written
    drawing = hepgof.plot.figures(hepgof.fit(spec()), samples={"tt": "Top"})["fit in CR"]
    legend = drawing(ax=Figure().add_subplot()).get_legend()
    assert "Top" in [each.get_text() for each in legend.get_texts()]
    # A spectrum has no stack, so only its table takes the label.
    line = "fit h.root:pass -b Bernstein:0 --signal h.root:higgs --label signal=Higgs --plots p"
    assert "Higgs" in run(line).stdout


def test_a_report_compares_eras_and_logs_its_sections():
    eras = "--channel-group '2017=y17.*' --channel-group '2018=y18.*'"
    done = run(f"report ws.json {eras} --window 1 2 --toys 30 {SLOW} --skip impacts")
    assert "] Compatibility of the channels ..." in done.stderr
    page = Path("report.html").read_text()
    assert "2018: y18_SR1, y18_SR2" in page
    assert "in the bins from 1 to 2" in page


def test_a_report_on_histograms_has_impacts_and_yields_before_the_fit():
    run(f"report {TRANSFER} --lnN xs top 1.2 {SLOW}")
    page = Path("report.html").read_text()
    for words in ("Impacts on mu", "Yields before the fit", "signal in pass"):
        assert words in page


def test_a_log_gets_lines_of_progress(monkeypatch, capsys):
    monkeypatch.setattr(runner, "LOG_EVERY", 0)
    with runner.progress_bar(None, 200, seconds=100) as advance:
        advance(50)
        advance(70)
    assert capsys.readouterr().err == "Toys: 50 of 200\nToys: 120 of 200\n"


def test_a_report_throws_the_toys_that_it_is_asked_for():
    few = workspace({"SR": ([6], sample("b", [2.0]), sample("s", [3.0], MU))})
    Path("few.json").write_text(json.dumps(few))
    skipped = "--skip gof --skip interval --skip impacts"
    done = CliRunner().invoke(main, shlex.split(f"report few.json --toys 321 {skipped}"))
    assert done.exit_code == 0
    sections = Path("report.html").read_text(encoding="utf-8").split("<h2 id=")
    for title in ("Significance", "Limit"):
        (own,) = (each for each in sections if f">{title}</h2>" in each)
        assert re.search(r"\b321 (weighted )?toys", own)
