"""Commands on pass and fail histograms, against the same calls in Python."""

import shlex

import hist
import numpy as np
import pytest
import uproot
from click.testing import CliRunner

import hepgof
from hepgof.cli import main
from hepgof.shapes import Polynomial

AXES = hist.axis.Regular(6, 0, 6, name="x"), hist.axis.Regular(3, 0, 3, name="y")
X, Y = np.meshgrid(*(axis.centers for axis in AXES), indexing="ij")
PEAK = 60 * np.exp(-((X - 4) ** 2))
RNG = np.random.default_rng(0)
VALUES = {
    "pass": RNG.poisson(320 + 40 * X + PEAK),
    "loose": RNG.poisson(600 + 60 * X),
    "fail": RNG.poisson(3100 + 2 * PEAK),
    "top": 20 + 0 * X,
    "top_fail": 100 + 0 * X,
    "signal": PEAK,
    "signal_fail": 2 * PEAK,
    "valid": X + Y < 8,
    "u": np.sqrt(X),
    "v": Y,
}
H = {name: hist.Hist(*AXES, data=each.astype(float)) for name, each in VALUES.items()}
BOTH = "h.root:pass --fail h.root:fail"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    regions = hist.axis.StrCategory(["tight", "anti"], name="region")
    with uproot.recreate("h.root") as file:
        file.update(H)
        for name, pair in (("data", ("pass", "fail")), ("higgs", ("signal", "signal_fail"))):
            file[name] = hist.Hist(regions, *AXES, data=np.array([H[x].values() for x in pair]))


def run(command, status=0):
    done = CliRunner().invoke(main, shlex.split(command))
    assert done.exit_code == status, (done.output, done.exception)
    return done.output


def saved(command):
    run(f"{command} -o out.json")
    return hepgof.load("out.json")


def test_gof_passes_every_option_on():
    found = saved(
        f"gof {BOTH} -b Polynomial:1,1 --known h.root:top h.root:top_fail --known none h.root:top "
        "--signal h.root:signal --fail-signal h.root:signal_fail --valid h.root:valid "
        "--coordinate h.root:u --coordinate h.root:v --blind 1 2 --toys 50"
    )
    model = hepgof.transfer_factor(
        H["pass"],
        H["fail"],
        factor=Polynomial((1, 1)),
        background=(H["top"], [H["top_fail"], H["top"]]),
        signal=(H["signal"], H["signal_fail"]),
        valid=VALUES["valid"],
        coordinates=(np.sqrt(X), Y),
        blind=(1, 2),
    )
    wanted = hepgof.gof(model, toys=50)
    assert found.ndof == wanted.ndof
    for name, test in wanted.tests.items():
        assert found[name].statistic == pytest.approx(test.statistic, rel=1e-4)


def test_the_regions_may_be_categories():
    options = "-b 'Polynomial((1, 0))' --toys 0"
    found = saved(f"gof h.root:data --fail anti --signal h.root:higgs {options}")
    wanted = saved(f"gof {BOTH} --signal h.root:signal --fail-signal h.root:signal_fail {options}")
    assert [*found.channels] == ["tight", "fail"]
    assert found.fit.values["mu"] == pytest.approx(wanted.fit.values["mu"], rel=1e-6)


def test_order_climbs_the_grid_for_several_pass_regions():
    found = saved(f"order h.root:loose {BOTH} --blind 3 5 --toys 100")

    def build(factor):
        passing = {name: H[name] for name in ("loose", "pass")}
        return hepgof.transfer_factor(passing, H["fail"], factor=factor, blind=(3, 5))

    wanted = hepgof.select_order(build, Polynomial, dimensions=2, toys=100)
    assert found.order == wanted.order == (1, 0)
    assert found.chosen.deviance == pytest.approx(wanted.chosen.deviance)


def test_the_report_has_the_grid_the_maps_and_the_interval(tmp_path):
    run(f"report {BOTH} --signal h.root:signal --toys 50 -o page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for words in ("grid of orders", "transfer factor of pass", "P-values by axis", "mu = "):
        assert words in page
    assert "could not be found" not in page


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("gof h.root:pass -b Polynomial:1,1 --valid h.root:valid", "need --fail"),
        ("order h.root:data --fail loose", "tight, anti"),
        (f"gof {BOTH} --prediction h.root:top", "--known"),
        (f"gof {BOTH} -b Polynomial:1,1 -o h.root", "is an input"),
    ],
)
def test_bad_input_is_named(command, cause):
    assert cause in run(command, 1)


@pytest.mark.parametrize("option", ["--known h.root:top none", "--signal h.root:signal"])
def test_one_histogram_is_not_copied_into_several_pass_regions(option):
    found = CliRunner().invoke(main, f"gof h.root:loose {BOTH} -b Polynomial:1,0 {option}".split())
    assert found.exit_code
    assert "would count in each" in " ".join(found.output.split())


def test_the_range_of_the_coordinates_is_passed_on():
    given = "--coordinate h.root:u --coordinate h.root:v --coordinate-range -1 9"
    found = saved(f"gof {BOTH} -b Polynomial:1,0 {given} --toys 0")
    model = hepgof.transfer_factor(
        H["pass"], H["fail"], factor=Polynomial((1, 0)), coordinates=(np.sqrt(X), Y), ranges=(-1, 9)
    )
    assert found.fit.values == pytest.approx(hepgof.fit(model).values, rel=1e-3)
