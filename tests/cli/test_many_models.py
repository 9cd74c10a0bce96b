import csv
import json
import shlex
from pathlib import Path

import pytest
import uproot
from click.testing import CliRunner
from grids import card, patch_set, write

import hepgof
from hepgof.cli import main
from hepgof.saving import to_json
from hepgof.shapes import Exponential

WORKSPACE, PATCHES = patch_set([(300, 100), (500, 100), (900, 300)])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("ws.json", json.dumps(WORKSPACE))
    write("set.json", json.dumps(PATCHES))
    for mass in (100, 200):
        write(f"cards/card_{mass}.txt", card(mass / 4))


def run(line):
    return CliRunner().invoke(main, shlex.split(line))


def saved(line):
    done = run(f"{line} --workers 1 -o out.json")
    assert done.exit_code == 0, done.output
    return hepgof.load("out.json")


def test_a_patch_set_without_a_name_gives_the_table():
    table = saved("limit ws.json -p set.json --cl 0.9 --table t.csv")
    assert to_json(table) == to_json(hepgof.upper_limits(WORKSPACE, PATCHES, cl=0.9, workers=1))
    assert [row["m1"] for row in csv.DictReader(Path("t.csv").read_text().splitlines())] == [
        "300",
        "500",
        "900",
    ]


def test_later_patches_follow_each_of_the_set():
    write("more.json", '[{"op": "replace", "path": "/observations/1/data/1", "value": 230}]')
    table = saved("limit ws.json -p set.json -p more.json")
    alone = saved("limit ws.json -p set.json:p_500_100 -p more.json")
    assert table["p_500_100"].limit.observed == alone.observed


def test_several_cards_are_combined_unless_each_is_asked_for():
    both = "cards/card_100.txt cards/card_200.txt"
    assert isinstance(saved(f"limit {both}"), hepgof.Limit)
    table = saved(f"limit {both} --each")
    assert to_json(table) == to_json(saved("limit cards"))
    assert table["card_200.txt"].limit.observed == saved("limit cards/card_200.txt").observed


@pytest.mark.parametrize("masses", ["-m 400,600", "-m 400 -m 600", "--masses 400 600 200"])
def test_one_card_at_several_masses(masses):
    hepgof.examples.datacard(".")
    table = saved(f"limit example_card.txt {masses} --blind-channel SR")
    alone = saved("limit example_card.txt -m 600 --blind-channel SR")
    assert (table["600"].limit.expected, table["600"].limit.observed) == (alone.expected, None)


def test_named_signals_have_their_own_strengths():
    categories = hepgof.examples.higgs()
    with uproot.recreate("h.root") as file:
        for name, own in categories.items():
            file[name] = own["data"]
    peaks = {"ggH": [(1.2, 500), (1.5, 40)], "VBF": [(1.2, 25), (1.5, 120)]}
    signals = " ".join(
        f"--signal {mode}=Gaussian:125,{width},events={events}"
        for mode, own in peaks.items()
        for width, events in own
    )
    found = saved(f"gof h.root:central h.root:dijet -b Exponential {signals} --toys 0").fit
    models = [
        hepgof.spectrum(
            categories[name]["data"],
            background=Exponential(),
            signal={
                mode: hepgof.shapes.Gaussian(125, own[i][0], events=own[i][1])
                for mode, own in peaks.items()
            },
            name=name,
        )
        for i, name in enumerate(("central", "dijet"))
    ]
    assert found.values == pytest.approx(hepgof.fit(hepgof.combine(models)).values)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gof cards", "only `hepgof limit` takes"),
        ("gof ws.json -p set.json", "set.json:NAME"),
        ("gof cards/card_100.txt -m 1,2", "several values of --mass"),
        ("limit cards -m heavy", "--mass takes numbers"),
        ("limit cards -m 1 --masses 1 2 1", "either"),
        ("limit cards -p set.json", "need a workspace"),
        ("limit cards/card_100.txt --combine", "needs a folder"),
        ("limit a=cards/card_100.txt --each", "NAME=FILE"),
        ("limit ws.json --each", "need datacards"),
        ("limit ws.json --masses 1 2 1", "takes a patch set"),
        ("limit cards --table t.xlsx", ".csv or a .tex"),
    ],
)
def test_slips_are_explained(line, message):
    done = run(line)
    assert (done.exit_code, message in done.output) == (1, True), done.output
