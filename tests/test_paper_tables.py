"""Tables that can go into a paper."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from cases import MU, sample, workspace

import hepgof
from hepgof.tables import Table

EDGES = [0, 1]


def test_numbers_are_set_as_mathematics_and_names_stay_text():
    rows = [("a-1", "-0.5 +- 0.1", "-"), ("1e-05", "< 2.1e-05", "[-3, -1]")]
    latex = Table("T", ("name", "x", "y"), rows, ["in a", "r = -1"], rules=[1]).latex()
    assert "a-1 & $-$0.5 $\\pm$ 0.1 & -- \\\\\n\\hline\n1e-05 &" in latex
    assert r"$2.1\times10^{-5}$ & {[}$-$3, $-$1{]}" in latex
    assert r"\caption{T: in a; r = $-$1.}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_long_and_wide_tables_fit_the_page_and_lose_nothing(tmp_path):
    def table(rows, columns, name="W_jets_MC"):
        cells = [[name, *(f"{i}{j:02d}7 +- 24" for j in range(columns))] for i in range(rows)]
        return Table("T", ["sample", *(f"Y17_CR_W{j}" for j in range(columns))], cells, ["a " * 90])

    tables = [table(8, 3), table(8, 5), table(90, 12), table(2500, 1), table(40, 2, "a word " * 15)]
    for each in tables:
        found = re.findall(r"(\d+) \$\\pm\$ 24", each.latex())
        assert sorted(found) == sorted(x.split()[0] for row in each.rows for x in row[1:])
    body = "\\clearpage\n".join(each.latex() for each in tables)
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-interaction=batchmode", "t"], cwd=tmp_path, check=True)
    assert not re.findall("Overfull.*|Float too large.*", (tmp_path / "t.log").read_text())


def two_samples():
    lumi = hepgof.Floating(1, error=0.1, name="lumi")
    parts = {n: hepgof.Sample(([x], EDGES), scale=lumi) for n, x in (("tt", 60), ("tW", 40))}
    parts["W"] = [30], EDGES
    return hepgof.fit(hepgof.from_histograms(parts, ([150], EDGES), signal=([10], EDGES)))


def test_samples_with_one_label_are_added_with_their_correlation(tmp_path):
    fitted, top = two_samples(), r"$t\bar{t}$ & tW"
    labels = {"tt": top, "tW": top}
    yields = fitted.yields(prefit=True, samples=labels)
    assert yields["histogram"][top] == pytest.approx((100, 10))
    latex = yields.tables()[0].latex()
    assert r"$t\bar{t}$ \& tW & 100 $\pm$ 10" in latex
    ruled = re.findall(r"\\hline\n(\w+)", latex)
    assert ruled == ["sample", "all", "signal", "total", "data"]
    # What a file holds stays text.
    hepgof.save(yields, tmp_path / "y.json")
    assert r"\bar" not in hepgof.load(tmp_path / "y.json").tables()[0].latex()
    hepgof.save(fitted, tmp_path / "f.json")
    loaded = hepgof.load(tmp_path / "f.json").yields(prefit=True, samples=labels)
    assert loaded["histogram"][top] == (pytest.approx(100), None)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [({"ttbar": "x"}, "ttbar"), ({"tt": "signal"}, "signal to a background"), (["tt"], "map")],
)
def test_bad_labels_are_refused(labels, cause):
    with pytest.raises(hepgof.InputError, match=cause):
        two_samples().yields(samples=labels)


def test_parameters_of_single_bins_are_folded_unless_they_are_pulled():
    data = np.full(20, 1010)
    data[7] = 1300
    stat = "stat", "staterror", [30.0] * 20
    parts = sample("b", [1000] * 20, stat), sample("s", [10] * 20, MU)
    fitted = hepgof.fit(workspace({"SR": (data.tolist(), *parts)}))
    rows = fitted.tables()[0].rows
    assert [row[0] for row in rows] == ["mu", "stat[*]", "stat[7]"]
    assert rows[1][2] == "20 floating"
    assert [row[0] for row in fitted.whole_tables()[0].rows] == [
        "mu",
        *(f"stat[{i}]" for i in range(20)),
    ]


def test_a_breakdown_has_a_choice_only_with_an_envelope():
    def parts(model):
        return [name for name, _ in hepgof.impacts(model).breakdown.parts()]

    assert "choice" not in parts(hepgof.examples.workspace())
    envelope = hepgof.Envelope([hepgof.shapes.PowerLaw(), hepgof.shapes.Bernstein(0)])
    peak = hepgof.shapes.Gaussian(125, 1.5, events=150)
    model = hepgof.spectrum(hepgof.examples.diphoton(), background=envelope, signal=peak)
    assert "choice" in parts(model)


def test_a_card_at_a_given_mass_is_named_after_its_file(tmp_path):
    (folder := tmp_path / "2017").mkdir()
    hepgof.examples.datacard(folder)
    card = folder / "example_card.txt"
    table = hepgof.upper_limits(card, masses=[400], toys=0).tables()[0]
    assert table.columns[:3] == ["model", "mass", "observed"]
    assert table.rows[0][:2] == ["example_card.txt", "400"]
    table = hepgof.upper_limits(card, masses=[400, 600], toys=0).tables()[0]
    assert table.columns[:2] == ["mass", "observed"]
