import re
from dataclasses import replace

import numpy as np
from cases import MU, falling, sample, workspace

import hepgof
from hepgof.reporting.sections import sections_of
from hepgof.shapes import Exponential


def many(channels, nuisances):
    rates = [(f"n{i}", "normsys", {"lo": 0.99, "hi": 1.01}) for i in range(nuisances)]
    samples = sample("b", [100, 50], *rates), sample("s", [5, 9], MU)
    return workspace({f"c{i}": ([100 + i, 60], *samples) for i in range(channels)})


def test_a_fit_is_drawn_once_and_says_what_is_left_out():
    tested = hepgof.gof(many(15, 1), toys=20)
    test, fit = sections_of([tested, tested.fit], {})
    assert not {*test.drawings} & {*fit.drawings}
    assert {*test.drawings, *fit.drawings} == {*hepgof.plot.figures(tested)}
    assert not {*test.findings} & {*fit.findings}
    assert (test.remark, fit.remark) == (None, "Of 15 channels, the 12 that fit worst are drawn.")


def test_of_many_envelopes_those_that_need_a_look_are_drawn():
    good = hepgof.build_envelope(falling(20), [Exponential], toys=0)
    results = {f"cat {i}": good for i in range(6)} | {"odd": replace(good, selections={})}
    sections = sections_of(results, {})
    assert all(each.folded for each in sections)
    assert [each.title for each in sections if each.remark] == ["cat 3", "cat 4", "cat 5"]
    titles = [table.title for each in sections for table in each.tables]
    assert len({*titles}) == len(titles)


def test_a_long_table_is_folded_and_whole_in_the_folder(tmp_path):
    page = hepgof.report(hepgof.impacts(many(2, 45)), tmp_path / "r.html").read_text("utf-8")
    assert "Show all 45 rows" in page
    table = min((tmp_path / "r_files").glob("*.csv")).read_text()
    assert np.array_equal(sorted(map(int, re.findall(r"(?m)^n(\d+),", table))), np.arange(45))


def test_a_figure_that_cannot_be_drawn_costs_only_itself(tmp_path):
    fitted = hepgof.fit(hepgof.spectrum(hepgof.examples.diphoton(), background=Exponential()))
    page = hepgof.report(fitted, tmp_path / "r.html", unit="TeV").read_text("utf-8")
    assert re.search("Needs a look.*is missing: .*contradicts", page, re.DOTALL)
    assert "deviance" in page
