import json
import shlex
import subprocess
import sys
from pathlib import Path

import hist
import pyhf
import pytest
import uhi.io.json
import uproot
from cases import HOSTILE, PEAK, counting, envelope_model, every_modifier, falling, peak_counts
from click.testing import CliRunner

import hepgof
from hepgof.cli import main
from hepgof.shapes import Bernstein, Exponential, PowerLaw

SIGNAL = "--signal 'Gaussian(125, 2.0, events=60)'"
MEMBERS = f"-b Exponential -b 'PowerLaw(1)' -b bernstein:2 {SIGNAL}"


def histogram(data):
    return hist.Hist(hist.axis.Variable(data[1], name="m"), data=data[0])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec, data, edges = every_modifier(), histogram(falling(mu=1)), falling()[1]
    patch = [{"op": "replace", "path": "/observations/0/data/0", "value": 200}]
    about = {
        "references": {"hepdata": "ins1234567"},
        "description": "",
        "labels": ["m"],
        "digests": {"sha256": pyhf.utils.digest(spec)},
    }
    contents = {
        "ws": spec,
        "other": counting(100, 10, 100),
        "patch": patch,
        "set": {
            "metadata": about,
            "version": "1.0.0",
            "patches": [{"metadata": {"name": "p1", "values": [1]}, "patch": patch}],
        },
        "h": data,
        "two": {"a": data, "b": histogram(falling(seed=3))},
        "list": [1],
        "empty": {},
        "broken": {"axes": [], "storage": 3},
        "square": hist.new.Reg(2, 0, 1).Reg(2, 0, 1).Double(),
    }
    for name, content in contents.items():
        Path(f"{name}.json").write_text(json.dumps(content, default=uhi.io.json.default))
    Path("cut.json").write_text(json.dumps(spec)[:99])
    Path("fake.root").write_text("no ROOT file")
    with uproot.recreate("f.root") as file:
        file["dir/data"], file["mc"] = data, histogram(falling(seed=None))
        file["peak"], file["note"] = histogram((peak_counts(edges), edges)), "text"
        file["whole/mc"] = histogram((falling(seed=None)[0].round(), edges))
        file["whole/peak"] = histogram((peak_counts(edges).round(), edges))


def run(command, **options):
    return CliRunner().invoke(main, shlex.split(command), catch_exceptions=False, **options)


def saved(command, **options):
    done = run(f"{command} -o out.json", **options)
    assert done.exit_code == 0, done.stderr
    return hepgof.load("out.json")


def test_gof_on_a_workspace_is_the_python_call():
    wanted = hepgof.gof(
        every_modifier(), fixed={"mu": 0}, toys=50, seed=3, tests=["ks", "window"], blind="VR"
    )
    options = "--fix mu=0 --toys 50 --seed 3 -t ks,window --measurement m --blind-channel VR"
    assert run(f"gof ws.json {options}").stdout.split() == str(wanted).split()
    piped = run(f"gof - {options} --json", input=Path("ws.json").read_text())
    assert json.loads(piped.stdout)["result"]["pvalue"] == wanted.pvalue


@pytest.mark.parametrize("patch", ["patch.json", "set.json:p1"])
def test_patches(patch):
    assert saved(f"gof ws.json --toys 0 --patch {patch}").fit.channels["SR"].observed[0] == 200


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(encoding):
    Path("saved.json").write_text(
        json.dumps(every_modifier(), indent=1), encoding=encoding, newline="\r\n"
    )
    assert run("gof saved.json --toys 9").stdout == run("gof ws.json --toys 9").stdout


@pytest.mark.parametrize("source", ["f.root:dir/data", "h.json", "two.json:a"])
def test_histograms_with_range_rebinning_and_a_blind_window(source):
    counts, edges = falling(mu=1)
    data = counts[2:38].reshape(-1, 2).sum(axis=1), edges[2:39:2]
    wanted = hepgof.select_order(data, Bernstein, blind=(120, 130), toys=30)
    assert str(
        saved(f"order {source} -f Bernstein --range 103 176 --rebin 2 --blind 120 130 --toys 30")
    ) == str(wanted)


def test_predictions_and_templates_from_files():
    assert saved(
        "gof h.json --prediction f.root:mc --prediction f.root:peak --toys 0"
    ).fit.deviance == pytest.approx(
        hepgof.stats.saturated(falling(mu=1)[0], falling(mu=1, seed=None)[0])
    )
    assert saved("gof h.json -b f.root:mc --signal f.root:peak --toys 0").ndof == 38


def test_from_histogram_to_interval():
    assert saved(
        f"envelope h.json {MEMBERS} --plots plots --style CMS"
    ).interval() == pytest.approx(hepgof.scan(envelope_model()).interval())
    assert len(list(Path("plots").glob("*.pdf"))) == len(list(Path("plots").glob("*.png"))) == 2
    families = "-f Exponential -f PowerLaw --toys 0"
    both = saved(
        f"envelope two.json:a two.json:b {SIGNAL} --signal Gaussian:125,3 {families} "
        "--penalty akaike"
    )
    assert list(both.choice) == ["a", "b"]
    chosen = hepgof.build_envelope(
        falling(mu=1), [Exponential, PowerLaw], signal=PEAK, blind=(120, 130), toys=0
    )
    for command in ("envelope", "order"):
        assert (
            saved(f"{command} h.json {SIGNAL} {families} --blind 120 130").members == chosen.members
        )


def test_studies_and_their_merging():
    for seed in (1, 2):
        run(
            f"bias h.json {MEMBERS} --truth PowerLaw --inject 1 --toys 20 --seed {seed} "
            f"--checkpoint c.db -o {seed}.json"
        )
    wanted = hepgof.bias_study(envelope_model(), truths=[PowerLaw()], injected=[1], toys=20, seed=2)
    assert saved("merge 1.json 2.json").rows[0].pulls[20:] == pytest.approx(wanted.rows[0].pulls)
    assert "seed 1" in run("merge 1.json 1.json").stderr
    assert (
        saved(
            f"bias h.json {SIGNAL} -f Exponential --rule flashgg --rebuild "
            "--also-penalty pvalue --toys 4"
        )
        .rows[2]
        .fit
        == "rebuilt"
    )
    assert (
        saved(f"spurious f.root:whole/mc {MEMBERS} --masses 120 130 5").chosen.name
        == "Exponential(1)"
    )


def test_limits_and_significances():
    assert (
        saved("limit other.json --cl 0.9").observed
        == hepgof.upper_limit(counting(100, 10, 100), cl=0.9).observed
    )
    assert saved(f"significance h.json {MEMBERS}").z == pytest.approx(
        hepgof.significance(envelope_model()).z
    )
    assert saved(f"limit h.json {MEMBERS} --masses 120 130 5").limits[1].observed == pytest.approx(
        hepgof.upper_limit(envelope_model()).observed
    )
    assert saved(f"significance h.json {MEMBERS} --masses 120 130 5 --toys 50").samples.shape == (
        50,
        3,
    )


FITTED = ["Goodness of fit", "Fit", "Yields after the fit"]


@pytest.mark.parametrize(
    ("arguments", "sections"),
    [
        (
            "other.json --skip yields --skip interval",
            ["Goodness of fit", "Fit", "Impacts on mu", "Significance", "Limit"],
        ),
        ("f.root:whole/peak -f PowerLaw --toys 0", ["Envelope of whole/peak"]),
        (
            f"h.json -f Exponential {SIGNAL} --blind 120 130",
            ["Envelope of h", *FITTED, "Bias", "Significance", "Limit"],
        ),
        (f"h.json {MEMBERS}", [*FITTED, "Bias", "Interval", "Significance", "Limit"]),
    ],
)
def test_the_report_holds_what_applies(arguments, sections):
    assert run(f"report --toys 40 {arguments}").exit_code == 0
    text = Path("report.html").read_text(encoding="utf-8")
    assert [part.split(">")[1].split("<")[0] for part in text.split("<h2 id=")[1:]] == sections


def test_the_demo_runs_the_whole_chain():
    shown = run("demo --write examples").stdout
    assert all(
        title in shown for title in ("Goodness of fit", "Order selection", "Envelope", "Scan of mu")
    )
    assert saved("gof examples/example_spectrum.json -b PowerLaw --toys 0").ndof == 78


def test_help_and_import_load_nothing_heavy():
    script = "import sys, hepgof.cli; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert b"envelope" in subprocess.check_output([sys.executable, "-m", "hepgof", "--help"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("gof missing.json", "cannot read missing.json"),
        ("gof cut.json", "cut.json is not valid JSON"),
        ("gof list.json", "neither a workspace nor"),
        ("gof empty.json", "neither a workspace nor"),
        ("gof broken.json", "not a valid UHI"),
        ("gof ws.json --fix mu", "NAME=VALUE"),
        (f"gof ws.json --fix {shlex.quote(HOSTILE + '=1')}", "unknown parameter '<b>SR_1"),
        ("gof ws.json --blind 1 2", "--blind-channel"),
        ("gof ws.json h.json", "the only input"),
        ("gof h.json --patch patch.json", "need a workspace"),
        ("gof ws.json -p set.json", "choose from 'p1'"),
        ("gof other.json -p set.json:p1", "another workspace"),
        ("gof ws.json -p list.json", "does not apply"),
        ("gof ws.json -p empty.json", "not a valid pyhf patchset"),
        ("gof ws.json -o ws.json", "it is an input"),
        ("gof ws.json -o nowhere/out.json", "folder does not exist"),
        ("gof ws.json --style Belle", "unknown style"),
        ("gof ws.json --scheduler nonsense://here", "no Dask scheduler"),
        ("order ws.json", "needs a histogram"),
        ("order f.root", "dir/data, mc, peak"),
        ("order f.root:mass", "no histogram 'mass'; its histograms are: dir/data"),
        ("order f.root:note", "mc (TH1D)"),
        ("order fake.root:h", "not a whole ROOT file"),
        ("order none.root:h", "No such file"),
        ("order two.json", "a, b"),
        ("order h.json h.json", "one spectrum"),
        ("order h.json --rebin 3", "does not divide the 40"),
        ("order h.json --range 1 2", "holds no bin"),
        ("order square.json --rebin 2", "one-dimensional"),
        ("order h.json -f Chebyshev", "unknown shape"),
        ("gof h.json -b 'Bernstein(two)'", "cannot read the shape"),
        ("gof h.json -b Bernstein:99", "from 0 to 30"),
        ("gof h.json -b ws.json", "holds no histogram"),
        ("gof h.json -b Exponential -f Laurent", "either --family"),
        ("gof h.json -b Exponential --prediction h.json", "stands alone"),
        (f"gof h.json {MEMBERS} {SIGNAL}", "2 signals for 1"),
        ("spurious h.json", "needs a peak"),
        ("limit h.json -b Exponential --masses 1 2 1", "needs a peak"),
        (f"limit h.json {MEMBERS} --masses 2 1 1", "LOW HIGH STEP"),
        ("merge ws.json", "not a result"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = run(command if " -o " in command else f"{command} -o out.json")
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
    assert "\x1b" not in done.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
