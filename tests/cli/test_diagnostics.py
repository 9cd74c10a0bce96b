"""The commands that look into a fit, and their sections in the report."""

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

import hepgof
from hepgof.cli import main
from hepgof.cli.job import Job
from hepgof.cli.survey import Wishes, survey
from hepgof.reporting.verdict import findings
from hepgof.saving import to_json
from hepgof.shapes import Exponential, Polynomial

RATE, TILT = (
    (name, "normsys", {"lo": 1 - size, "hi": 1 + size})
    for name, size in (("rate", 0.05), ("tilt", 0.02))
)


def spec(second=(235, 130)):
    def region(data, *further):
        return [*data], sample("b", [200, 100], RATE, *further), sample("s", [30, 30], MU)

    control = [1010, 490], sample("b", [1000, 500], RATE)
    return workspace({"CR": control, "one": region((228, 133)), "two": region(second, TILT)})


AXIS = hist.axis.Regular(12, 0, 12, name="x")
X = AXIS.centers
GGH, VBF = 90 * np.exp(-((X - 4) ** 2)), 50 * np.exp(-((X - 7) ** 2))
VALUES = {"ggH": GGH, "VBF": VBF, "fail": np.full(12, 3000.0)}
VALUES["data"] = np.random.default_rng(0).poisson(500 * np.exp(-X / 9) + GGH + VBF)
H = {name: hist.Hist(AXIS, data=each.astype(float)) for name, each in VALUES.items()}
MODES = "h.root:data --signal ggH=h.root:ggH --signal VBF=h.root:VBF"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ws.json").write_text(json.dumps(spec()))
    with uproot.recreate("h.root") as file:
        file.update(H)


def run(line, status=0):
    done = CliRunner().invoke(main, shlex.split(f"{line} --workers 1"))
    assert done.exit_code == status, (done.output, done.exception)
    return done


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("fit --fix mu=0", lambda m: hepgof.fit(m, fixed={"mu": 0})),
        ("validate --toys 30", lambda m: hepgof.validate(m, toys=30)),
        (
            "validate --region one --toys 30 --seed 2",
            lambda m: hepgof.validate(m, ["one"], toys=30, seed=2),
        ),
        (
            "validate --region one --window 1 2 --toys 0",
            lambda m: hepgof.validate(m, {"one": (1, 2)}, toys=0),
        ),
        (
            "compatibility --toys 30 --unbounded --group a=one",
            lambda m: hepgof.compatibility(
                m, toys=30, bounds=(-np.inf, np.inf), groups={"a": ["one"]}
            ),
        ),
        (
            "impacts --group all=rate,t*",
            lambda m: hepgof.impacts(m, groups={"all": ["rate", "tilt"]}),
        ),
        ("impacts --fitted-asimov", lambda m: hepgof.impacts(hepgof.asimov(m, fixed={"mu": 1}))),
        ("impacts --asimov", lambda m: hepgof.impacts(hepgof.asimov(m, prefit=True))),
        (
            "contour --parameters mu rate --cl 0.9",
            lambda m: hepgof.contour(m, ("mu", "rate"), cl=0.9),
        ),
        (
            "contour --parameters mu rate --cl 0.5 --toys 20 --seed 3",
            lambda m: hepgof.contour(m, ("mu", "rate"), cl=0.5, toys=20, seed=3),
        ),
    ],
)
def test_a_command_gives_what_python_does(line, call):
    assert run(f"{line} ws.json --json").stdout == to_json(call(hepgof.from_pyhf(spec())))


def test_the_yields_of_a_window_are_printed_and_written():
    shown = run("fit ws.json --window 1 2 --table t.csv").stdout
    wanted = hepgof.fit(spec()).yields((1, 2))
    assert str(wanted).splitlines()[-1].split() == shown.strip().splitlines()[-1].split()
    assert "Yields before the fit" in shown
    assert Path("t.csv").read_text().endswith(wanted.tables()[0].csv())


def test_two_named_signals_give_a_contour():
    run(f"contour {MODES} -b Exponential -o c.json")
    signals = {mode: H[mode] for mode in ("ggH", "VBF")}
    wanted = hepgof.contour(hepgof.spectrum(H["data"], background=Exponential(), signal=signals))
    assert hepgof.load("c.json").parameters == ("mu_ggH", "mu_VBF")
    assert hepgof.load("c.json").lines(0.95)[0] == pytest.approx(wanted.lines(0.95)[0])


def test_named_signals_in_pass_and_fail():
    run(f"fit {MODES} --fail h.root:fail --fail-signal VBF=h.root:ggH -b Polynomial:2 -o f.json")
    signal = {"ggH": H["ggH"], "VBF": H["VBF"]}, {"VBF": H["ggH"]}
    model = hepgof.transfer_factor(H["data"], H["fail"], factor=Polynomial(2), signal=signal)
    assert hepgof.load("f.json").values == pytest.approx(hepgof.fit(model).values)


def test_the_labels_reach_the_plots_and_leave_the_fit_alone():
    plain = run("fit h.root:data -b Exponential --json").stdout
    labels = "--experiment CMS --status Preliminary --lumi 138 --energy 13 --unit GeV"
    line = "fit h.root:data -b Exponential --json --plots"
    assert (
        run(f"{line} a {labels}").stdout == run(f"{line} b {labels} --plot-rebin 3").stdout == plain
    )
    run(f"{line} c")
    assert len({min(Path(each).glob("*.png")).read_bytes() for each in "abc"}) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("contour ws.json", "--signal NAME=SIGNAL"),
        ("impacts ws.json --group rate", "NAME=MEMBER"),
        ("fit ws.json --experiment CMS", "need --plots"),
        ("fit ws.json --plots p --lumi much", "lumi must be"),
        ("fit h.root:data -b Exponential --signal a=h.root:ggH --signal h.root:VBF", "or none"),
        (f"fit {MODES} -b Exponential --signal VBF=h.root:ggH", "2 signals called VBF"),
        (f"fit {MODES} --fail h.root:fail --fail-signal h.root:VBF -b Polynomial:1", "by its name"),
        ("report ws.json --fix nope=1", "nope"),
    ],
)
def test_slips_are_explained(line, message):
    assert message in run(line, 1).output


def surveyed(content, skip=(), **options):
    Path("other.json").write_text(json.dumps(content))
    job = Job(["other.json"], toy_options={"seed": 0, "workers": 1}, **options)
    return survey(job, Wishes(100, skip), print)


def test_a_survey_names_the_channel_that_fails():
    results, concerns = surveyed(spec((360, 90)), ["limit", "significance"])
    assert not concerns
    assert not {"Limit", "Significance"} & {*results}
    (line,) = findings(results["Each channel left out in turn"])
    assert (line.kind, line.text.split()[0]) == ("look", "two")
    assert next(findings(surveyed(spec())[0]["Compatibility of the channels"])).kind == "passed"


def test_a_blind_survey_holds_nothing_of_the_hidden_channels():
    first, second = (
        surveyed(spec(data), blind_channels=["one", "two"]) for data in ((235, 130), (900, 1))
    )
    assert not first[1]
    assert {*first[0]} >= {"Expected impacts on mu", "Significance", "Limit"}
    assert [*map(to_json, first[0].values())] == [*map(to_json, second[0].values())]


def test_a_section_that_fails_does_not_lose_the_others():
    content = spec()
    results, concerns = surveyed(
        content, fix=["rate=0", "tilt=0"], blind_channels=["CR", "one", "two"]
    )
    assert "Limit" in results
    assert concerns[0].startswith("Goodness of fit could not be found: ")


def test_the_report_has_each_title_once_and_a_caption_for_each_figure():
    run("report ws.json --toys 30 --experiment ATLAS")
    page = Path("report.html").read_text(encoding="utf-8")
    titles = re.findall(r"<h[23][^>]*>([^<]+)", page)
    figures = re.findall(r"<strong>Figure (\d+): ([^<]+)</strong> ([^<]+)", page)
    assert len({*titles}) == len(titles)
    assert len({title for _, title, _ in figures}) == len(figures) == page.count("<img")
    assert [int(number) for number, _, _ in figures] == [*range(1, len(figures) + 1)]
    assert min(len(caption) for _, _, caption in figures) > 40
    assert {*re.findall(r'href="#([^"]+)', page)} <= {*re.findall(r'id="([^"]+)', page)}
    assert len([*Path("report_files").glob("*.pdf")]) == len(figures)


def test_a_large_model_with_few_events_is_never_given_the_formulae():
    rates = [(f"n{i}", "normsys", {"lo": 0.99, "hi": 1.01}) for i in range(25)]
    content = workspace({"SR": ([2], sample("b", [1.5], *rates), sample("s", [3], MU))})
    results, (concern,) = surveyed(content, ["gof"])
    assert "Interval" not in results
    assert to_json(results["Limit"]) == to_json(hepgof.upper_limit(content, toys=100, workers=1))
    assert results["Significance"].method != "asymptotic"
    assert "`hepgof envelope`" in concern
