"""What a card or its user says is honoured or refused, and never passed over."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import uproot
from click.testing import CliRunner

import hepgof
from hepgof import InputError, from_datacard
from hepgof.cli import main
from hepgof.models.model import compiled

CARD = """imax 2
bin a b
observation 27 113
bin a a a b b
process sig tt qcd tt qcd
process 0 1 2 1 2
rate 5 10 8 60 40
lumi lnN 1.1 1.1 - 1.1 -
xs lnN - - 0.8/1.3 - 1.2
"""
GROUPED = CARD + "n rateParam * tt 1\nn param 1 0.1\ng group = lumi n\nh group = lumi xs\n"
FAINT = CARD.replace("rate 5", "rate 0.05")
SHAPES = """shapes * * s.root $PROCESS $PROCESS_$SYSTEMATIC
bin a a
process sig tt
process 0 1
rate -1 -1
jes shape - 1
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contents = {"data_obs": [30, 20], "sig": [1, 5], "tt": [28, 14]}
    contents |= {"tt_jesUp": [30, 13], "tt_jesDown": [27, 16]}
    with uproot.recreate("s.root") as file:
        for name, values in contents.items():
            file[name] = np.array(values, float), np.array([0.0, 10, 20])
        file["other"] = np.array([1.0, 5]), np.array([0.0, 5, 20])
        file["counted"] = np.array([1.0, 5]), np.arange(3.0)


def read(text, **options):
    Path("card.txt").write_text(text)
    return from_datacard("card.txt", **options)


def run(line):
    return CliRunner().invoke(main, line.split())


def held(model):
    return {spec.name: spec.start for spec in compiled(model).specs if spec.fixed}


def above(line):
    return CARD.replace("rate", f"{line}\nrate")


@pytest.mark.parametrize(
    ("fixed", "expected"),
    [
        ({"g": "nominal"}, {"lumi": 0, "n": 1}),
        ({"n": "nominal"}, {"n": 1}),
        ({"h": 0.5}, {"lumi": 0.5, "xs": 0.5}),
        ({"g": "nominal", "h": 0}, {"lumi": 0, "n": 1, "xs": 0}),
        ({"n": 1.1, "g": 0}, {"lumi": 0, "n": 1.1}),
        ({"lumi": 1, "g": "nominal", "h": -1}, {"lumi": 1, "n": 1, "xs": -1}),
        ({"lumi": None, "g": "nominal"}, {"n": 1}),
    ],
)
def test_a_group_is_frozen_and_a_named_member_wins_in_any_order(fixed, expected):
    model = read(GROUPED)
    assert held(model.fix(fixed)) == held(model.fix(dict(reversed(fixed.items())))) == expected


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"g": 0}, "'n' is at 1 and 'lumi' at 0.*nominal"),
        ({"h": True}, "nominal"),
        ({"g": "nominal", "h": 1}, "disagree on 'lumi'"),
        ({"r": "nominal"}, "no nominal value"),
        ({"gg": 0}, "unknown parameter 'gg'.*'g'"),
    ],
)
def test_values_that_a_group_cannot_take(fixed, message):
    with pytest.raises(InputError, match=message):
        read(GROUPED).fix(fixed)


def test_a_frozen_group_gives_the_limit_of_a_card_without_it():
    without = hepgof.upper_limit(read(CARD.replace("lumi", "#")), toys=0).observed
    read(GROUPED)
    assert "frozen groups: g" in run("limit card.txt --fix g --toys 0 -o out.json").output
    assert hepgof.load("out.json").observed == pytest.approx(without, rel=1e-3)


def test_the_parameters_of_mc_statistics_freeze_together():
    text, both = SHAPES + "* autoMCStats 0\n", {"prop_bina_bin0": 0, "prop_bina_bin1": 0}
    assert held(read(text).fix({"autoMCStats": "nominal"})) == both
    assert held(read(text + "nuisance edit freeze prop_bin.*")) == both
    counts = held(read(SHAPES + "* autoMCStats 100").fix({"autoMCStats": "nominal"}))
    assert (counts["prop_bina_bin0_tt"], counts["prop_bina_bin1_sig"]) == (28, 5)


def test_the_range_of_r_can_be_set_in_three_ways():
    expected = pytest.approx(100 * hepgof.fit(read(CARD)).values["r"], rel=1e-3)
    assert hepgof.fit(read(FAINT + "r extArg 1 [-500,500]")).values["r"] == expected
    assert hepgof.fit(read(FAINT, bounds={"r": (0, np.inf)})).values["r"] == expected
    run("gof card.txt --bounds r=-5,500 --toys 0 -o out.json")
    assert hepgof.load("out.json").fit.values["r"] == expected
    own = read(FAINT, pois={"x": "sig"}, bounds={"x": (0, 500)})
    assert hepgof.fit(own).values["x"] == expected


def test_a_range_that_binds_or_is_lifted_is_reported():
    model = read(FAINT)
    scan = hepgof.scan(model, toys=0)
    assert scan.breakdown is None
    for result in (hepgof.fit(model), hepgof.gof(model, toys=0).fit, scan.fit):
        assert any("ask for r above 20" in note for note in result.notes)
    for method in (hepgof.upper_limit, hepgof.significance):
        assert "r runs from 0 upwards here, not within [0, 20]" in method(model, toys=0).notes
    assert "fixed outside its range: r" in hepgof.fit(model, fixed={"r": -1}).notes
    narrow = hepgof.upper_limit(read(CARD, bounds={"r": (0, 2)}), toys=0)
    assert "r runs from 0 upwards here, not within [0, 2]" in narrow.notes
    assert len(hepgof.upper_limit(read(CARD), toys=0).notes) == len(narrow.notes) - 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (above("foo lnN - 1.5 - - -"), "7: .*no 'rate' line above this lnN"),
        (above("n rateParam * tt 1"), "7: .*above this rateParam"),
        (above("g group = lumi"), "7: .*above this group"),
        (above("shape * * s.root x"), "7: write 'shapes' for 'shape'"),
        (CARD.replace("observation", "observations"), "3: write 'observation' for"),
        (CARD.replace("bin a b", "Bin b a"), "2: write 'bin' for 'Bin'"),
        ("process list follows\n" + CARD, "1: lines 1, 6, 7 start with 'process'"),
        (CARD + "z lnN - - - - - 1.5", "10: 'z' has 6 entries for 5 columns"),
        (CARD + "z", "10: 'z' stands alone"),
        (CARD + "shapes * * s.root x", "10: 'shapes' must come before 'rate'"),
        (CARD + "rate 1 1 1 1 1", "10: this is the second 'rate'"),
        (CARD + "g group lumi xs", "10: this line must read: g group = NAMES"),
        (CARD + "lumi group = xs", "10: the group 'lumi' has the name of a parameter"),
        (CARD + "lumi rateParam * tt 1", "8: 'lumi' is lnN here.*line 10"),
        (CARD + "z gmN 5 - 1 - - -", "10: .* is 10, and its entry times the count is 5"),
        (CARD + "n rateParam a tt 1\nn rateParam b tt 2", "11: .*another definition.*line 10"),
        (CARD + "n rateParam a tt 1 [0,2]\nn rateParam b tt 1 [0,3]", "11: .*another definition"),
        (CARD + "n rateParam * tt 1\nn rateParam a tt 1", "11: 'n' already multiplies 'tt'"),
        (CARD + "n rateParam * tt 1\nnn param 1 0.1", "11: .*unknown parameter 'nn'"),
        (CARD + "n rateParam * tt 1\nn param 1 0.1 0,2", "11: a range is written"),
        (CARD + "zz flatParam", "10: unknown parameter 'zz'"),
        (CARD + "* autoMCStats 10", "10: autoMCStats needs histograms"),
        (CARD + "nuisance edit drop qcd * lumi", "10: 'lumi' has no entry.*ifexists"),
        (CARD + "nuisance edit rename qcd * lumi l", "10: 'lumi' has no entry"),
        (CARD + "nuisance edit freeze prop_bin.*", "10: unknown parameter.*ifexists"),
        ("shapes sgi * s.root sig\n" + SHAPES, "1: unknown process 'sgi'"),
        ("shapes sig A s.root sig\n" + SHAPES, "1: unknown channel 'A'"),
        ("shapes sig a s.root other\n" + SHAPES, "1: .*edge at 5, where the data have 10"),
        ("shapes tt a s.root tt other\n" + SHAPES, "7: the variation 'other'.*edge at 5"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_slip_is_refused_at_its_line(text, message):
    with pytest.raises(InputError, match=f"^card.txt, line {message}"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "A shape analysis\nTop group card\ndate 2011\n" + CARD,
        CARD + "=====\nz lnN - - - - - 4% at most\nnuisance edit drop qcd * lumi ifexists",
    ],
    ids=["titles", "remarks"],
)
def test_remarks_are_still_remarks(text):
    assert hepgof.fit(read(text)).deviance == hepgof.fit(read(CARD)).deviance


def test_edges_that_only_count_the_bins_fit_any_data():
    counted = read("shapes sig a s.root counted\n" + SHAPES)
    assert hepgof.fit(counted).deviance == hepgof.fit(read(SHAPES)).deviance


def test_one_line_gives_the_range_in_any_order():
    lines = ["n rateParam a tt 1\n", "n rateParam b tt 1 [0.5,3]\n"]
    for text in (lines, lines[::-1]):
        (spec,) = (s for s in compiled(read(CARD + "".join(text))).specs if s.name == "n")
        assert (spec.low, spec.high) == (0.5, 3)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CARD, {"bounds": {"x": (0, 1)}}, "unknown parameter 'x'"),
        (CARD, {"bounds": {"r": (2, 1)}}, "two rising numbers"),
        (CARD, {"bounds": (0, 1)}, "must map names"),
        (CARD, {"pois": {"x": "sig[1,0,200]"}}, "--bounds"),
        (CARD.replace("rate 5", "rate 0"), {"pois": {"x": "sig"}}, "rate of 0"),
        (CARD.replace("rate 5", "rate 0"), {}, "rate of 0"),
    ],
    ids=range(6),
)
def test_bad_arguments_name_their_cause(text, options, message):
    with pytest.raises(InputError, match=message):
        hepgof.upper_limit(read(text, **options), toys=0)


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (CARD.replace("rate", "Rate").encode(), "gof", "write 'rate' for 'Rate'"),
        (CARD.encode("utf-16"), "gof", "plain UTF-8"),
        (gzip.compress(CARD.encode(), mtime=0), "gof", "plain UTF-8"),
        (CARD.encode(), "envelope --toys 7 --fc-toys 0", "--toys chooses an order"),
        (CARD.encode(), "gof --bounds r=5", "NAME=LOW,HIGH"),
    ],
    ids=range(5),
)
def test_a_command_names_the_cause(content, line, message):
    Path("card.txt").write_bytes(content)
    result = run(f"{line} card.txt")
    assert result.exit_code
    assert message in " ".join(result.output.split())


def test_a_command_reads_no_break_spaces():
    Path("card.txt").write_bytes(CARD.replace(" ", "\N{NO-BREAK SPACE}").encode())
    assert json.loads(run("gof card.txt --toys 0 --json").stdout)
