"""Options whose defaults are those of the methods."""

import json

import pytest
from cases import counting, falling
from click.testing import CliRunner

import hepgof
from hepgof.cli import main
from hepgof.cli.job import Job


@pytest.fixture
def write(tmp_path):
    def written(content, name="input.json"):
        (tmp_path / name).write_text(json.dumps(content))
        return str(tmp_path / name)

    return written


def run(*arguments):
    found = CliRunner().invoke(main, [*arguments, "--workers", "1"])
    assert found.exit_code == 0, found.output
    return found.output


def test_few_events_get_feldman_cousins_intervals(write):
    path = write(counting(4, 1, 0.5))
    assert "Feldman-Cousins" in run("envelope", path)
    assert "Feldman-Cousins" not in run("envelope", path, "--fc-toys", "0")


def test_bias_studies_the_named_parameter(write, tmp_path):
    counts, edges = falling(20)
    path = write({"counts": counts.tolist(), "edges": edges.tolist()})
    model = [path, "-b", "Exponential", "--signal", "Gaussian:125,2", "--toys", "20"]
    (slope,) = (
        n for n in Job([path], backgrounds=["Exponential"]).model().parameters if "slope" in n
    )
    saved = str(tmp_path / "bias.json")
    run("bias", *model, "--parameter", slope, "--inject", "-0.03", "-o", saved)
    assert hepgof.load(saved).rows[0].fitted.mean() == pytest.approx(-0.03, abs=0.003)


def test_a_patch_acts_on_the_chosen_measurement(write):
    spec = counting(40, 1, 1)
    config = {"poi": "mu", "parameters": [{"name": "mu", "bounds": [[0, 9]]}]}
    spec["measurements"].append({"name": "second", "config": config})
    patch = write([{"op": "replace", "path": "/parameters/0/bounds", "value": [[0, 3]]}], "p.json")
    model = Job([write(spec)], [patch], "second").model()
    assert hepgof.fit(model).values["mu"] == 3
