import json
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import hepgof
from hepgof.cli import main

CARD = "example_card.txt"
COUNTING = "bin a\nobservation 7717\nbin a a\nprocess Y top\nprocess 0 1\nrate 90 7600\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hepgof.examples.datacard(".")
    Path("counting.dat").write_text(COUNTING + "lumi lnN 1.02 1.02\n")
    Path("ws.json").write_text(json.dumps(hepgof.examples.workspace()))


def run(line):
    return CliRunner().invoke(main, shlex.split(line))


@pytest.mark.parametrize(
    ("arguments", "cards", "settings"),
    [
        (CARD, CARD, {}),
        (f"{CARD} counting.dat", [CARD, "counting.dat"], {}),
        (f"mu={CARD} counting.dat", {"mu": CARD, "ch2": "counting.dat"}, {}),
        (f"mu={CARD} --blind-channel mu_SR", {"mu": CARD}, {"blind": "mu_SR"}),
        (f"{CARD} counting.dat --poi r_Y=Y", [CARD, "counting.dat"], {"pois": {"r_Y": "Y"}}),
    ],
)
def test_a_command_gives_what_python_does(arguments, cards, settings):
    done = run(f"gof {arguments} -m 600 --toys 50 --workers 1 -o out.json")
    assert done.exit_code == 0, done.output
    model = hepgof.from_datacard(cards, mass=600, **settings)
    expected = hepgof.gof(model, toys=50, seed=0, workers=1)
    assert hepgof.load("out.json").pvalue == expected.pvalue
    assert hepgof.load("out.json").fit.values == expected.fit.values


@pytest.mark.parametrize(
    "command",
    [
        "limit --toys 0",
        "significance",
        "envelope --fc-toys 0",
        "bias --toys 20",
        "report --toys 20",
    ],
)
def test_every_command_for_a_model_takes_a_card(command):
    done = run(f"{command} {CARD} --mass 400 --workers 1")
    assert done.exit_code == 0, done.output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"gof {CARD}", "line 5: $MASS needs a mass"),
        (f"gof {CARD} -m 500", "'SR/X400'"),
        (f"gof {CARD} ws.json", "only be combined with other datacards"),
        (f"gof a={CARD} a=counting.dat", "'a' is defined twice"),
        ("gof a=ws.json", "leave out 'a='"),
        ("gof ws.json --mass 125", "need a datacard"),
        ("gof counting.dat --measurement m", "need a workspace"),
        ("gof counting.dat --rebin 2", "a datacard takes no range"),
        ("gof counting.dat --penalty 2", "--penalty needs an envelope"),
        ("gof counting.dat --poi Y", "NAME=PROCESSES"),
        ("gof counting.dat:x", "just its file's name"),
        ("gof a=counting.dat -o counting.dat", "counting.dat"),
        ("order counting.dat", "is a datacard, and this needs a histogram"),
        ("limit counting.dat --masses 1 2 1", "has neither $MASS nor MH"),
    ],
)
def test_what_does_not_apply_is_refused(line, message):
    done = run(line)
    assert (done.exit_code, message in done.output) == (1, True), done.output
    assert "7717" not in done.output
    assert Path("counting.dat").read_text().startswith(COUNTING)
