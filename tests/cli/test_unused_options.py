"""An option or a key that would change nothing is refused."""

import json

import pytest
from click.testing import CliRunner

from hepgof.cli import main

HISTOGRAM = {"counts": [90, 70, 52, 41, 30, 24], "edges": [1, 2, 3, 4, 5, 6, 7]}


def gof(folder, words, content=HISTOGRAM):
    (folder / "h.json").write_text(json.dumps(content))
    return CliRunner().invoke(main, ["gof", str(folder / "h.json"), "--toys", "0", *words.split()])


@pytest.mark.parametrize(
    "words", ["--penalty 1", "--rule wilks", "--sqrt-s 13", "--fix a=1 --fix a=2"]
)
def test_an_option_without_effect_is_refused(tmp_path, words):
    found = gof(tmp_path, f"-b Exponential:1 {words}")
    assert found.exit_code == 1
    assert words.split()[0] in found.output


def test_the_same_options_pass_where_they_act(tmp_path):
    assert gof(tmp_path, "-b Exponential:1 -b dijet:3 --penalty 2 --sqrt-s 13").exit_code == 0


def test_nested_numbers_are_not_taken_for_a_remark(tmp_path):
    nested = HISTOGRAM | {"sumw2": {"values": [1.0] * 6}}
    assert "'sumw2'" in gof(tmp_path, "-b Exponential:1", nested).output
    assert gof(tmp_path, "-b Exponential:1", HISTOGRAM | {"about": {"year": 2018}}).exit_code == 0
