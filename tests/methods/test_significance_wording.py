"""What a significance says about its toys, in its table, its command and its plot."""

import json

import pytest
from cases import counting
from click.testing import CliRunner

import hepgof
from hepgof.cli.commands import significance
from hepgof.methods.search.wording import pvalue_texts


def test_a_pvalue_and_its_interval_are_written_alike():
    assert pvalue_texts(2.9e-5, (2.76e-5, 3.06e-5)) == ("2.9e-05", "[2.8e-05, 3.1e-05]")
    assert pvalue_texts(0.3951, (0.3906, 0.3996)) == ("0.395", "[0.391, 0.400]")
    assert pvalue_texts(0.0074, (0, 0.0046)) == ("0.0074", "[0, 0.0046]")


def test_weighted_toys_that_are_too_few_are_named():
    found = hepgof.significance(counting(5, 3, 0.05), toys=40, weighted=True, workers=1)
    basis = f"{found.samples.size} toys without signal; 40 weighted are worth too few"
    assert found.tables()[0].rows[0][0] == basis


def test_one_toy_gives_no_value_without_an_error():
    for seed in range(10):
        found = hepgof.significance(counting(3, 3, 2), toys=1, seed=seed, workers=1)
        assert found.is_bound or found.z_error > 0.3
        assert found.tables()[0].rows[0][0] == "1 toy"
        assert found.expected_is_bound or found.expected_error > 0


def test_a_deficit_explains_its_pvalue():
    assert "no excess" in str(hepgof.significance(counting(1, 3, 5), toys=0))


@pytest.mark.parametrize("flag", ["--weighted", "--plain"])
def test_the_command_takes_the_kind_of_toys(flag, tmp_path):
    source, saved = tmp_path / "model.json", tmp_path / "found.json"
    source.write_text(json.dumps(counting(5, 3, 0.05)))
    CliRunner().invoke(significance, [str(source), flag, "-o", str(saved)], catch_exceptions=False)
    assert hepgof.load(saved).is_bound == (flag == "--plain")


def test_the_plot_of_weighted_toys_shows_probabilities():
    ax = hepgof.plot.significance(hepgof.significance(counting(5, 3, 0.05), workers=1))
    assert ax.get_ylabel() == "Probability per bin"
    assert ax.patches[0].get_data().values.sum() == pytest.approx(1, abs=0.1)
    assert [each.get_fill() for each in ax.patches[:2]] == [True, False]
