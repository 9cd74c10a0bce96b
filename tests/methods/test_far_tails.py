"""Significances beyond the reach of plain toys, against exact sums and against plain toys."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from cases import counting, falling
from scipy import special, stats

import hepgof
from hepgof.methods.search.wording import z_text
from hepgof.plot.catalogue import figures, render
from hepgof.shapes import Bernstein, Exponential, Floating, Gaussian, PowerLaw


def on_off(on, off, ratio):
    """Each bin has a free background, and a control bin with `ratio` times as much."""
    spec, size = counting(0, 1, 1), len(on)
    signal, background = spec["channels"][0]["samples"]
    signal["data"], background["data"] = [5] * size, [1] * size
    background["modifiers"] = [{"name": "k", "type": "shapefactor", "data": None}]
    spec["channels"].append({"name": "CR", "samples": [{**background, "data": [ratio] * size}]})
    spec["observations"] = [{"name": "SR", "data": on}, {"name": "CR", "data": off}]
    spec["measurements"][0]["config"]["parameters"] = [{"name": "k", "bounds": [[0, 999]] * size}]
    return spec


def one_bin_of(size, count, background):
    def model_at(mass):
        edges, bins = np.arange(size + 1), np.eye(size)
        data, signal = (count * bins[size // 2], edges), (bins[int(mass)], edges)
        return hepgof.from_histograms((np.full(size, background), edges), data, signal=signal)

    return model_at


@pytest.mark.parametrize(("n", "b"), [(2, 0.05), (3, 1e-4), (4, 0.06), (22, 3), (22, 10), (90, 40)])
def test_a_count_against_the_poisson_sum(n, b):
    found = hepgof.significance(counting(n, 3, b), workers=1)
    assert found.z == pytest.approx(stats.norm.isf(stats.poisson.sf(n - 1, b)), abs=0.04)
    assert found.z_error < 0.015
    assert found.effective_toys > 100


@pytest.mark.parametrize(("on", "off", "ratio"), [(7, 0, 1), (12, 3, 5), (35, 0, 1), (35, 12, 3)])
def test_a_control_region_against_the_double_sum(on, off, ratio):
    def q0(n, m):
        b = (n + m) / (1 + ratio) + 1e-300
        return 2 * (special.xlogy(n, n / b) + special.xlogy(m, m / (ratio * b))) * (n * ratio > m)

    n, m = np.ogrid[:150, :150]
    b = (on + off) / (1 + ratio)
    chances = stats.poisson.pmf(n, b) * stats.poisson.pmf(m, ratio * b)
    exact = stats.norm.isf(chances[q0(n, m) >= q0(on, off) - 1e-5].sum())
    found = hepgof.significance(on_off([on], [off], ratio), workers=1)
    assert found.z == pytest.approx(exact, abs=0.04)


@pytest.mark.parametrize("toys", [None, 3000])
def test_the_stated_error_is_the_scatter(toys):
    model = hepgof.from_pyhf(counting(7 if toys else 14, 9, 3))
    runs = [hepgof.significance(model, toys=toys, seed=i, workers=1) for i in range(100)]
    z, errors = np.array([(each.z, each.z_error) for each in runs]).T
    assert errors.mean() == pytest.approx(z.std(), rel=0.25)


@pytest.mark.parametrize(
    ("background", "mean"),
    [
        (Exponential(), Floating(125, 110, 150)),
        (hepgof.Envelope([Exponential(), PowerLaw(), Bernstein(3)]), 125),
    ],
)
def test_weighted_and_plain_toys_agree(background, mean):
    peak = Gaussian(mean, 3, events=60)
    model = hepgof.spectrum(falling(20, mu=1.2, seed=None), background=background, signal=peak)
    plain, weighted = (
        hepgof.significance(model, toys=3000, weighted=each, workers=1) for each in (False, True)
    )
    assert weighted.effective_toys > 2 * plain.effective_toys > 10
    assert weighted.z == pytest.approx(plain.z, abs=3 * np.hypot(plain.z_error, weighted.z_error))


def test_the_expected_significance_is_no_bound():
    found = hepgof.significance(counting(0, 6.1, 0.05), workers=1)
    assert found.expected == pytest.approx(stats.norm.isf(stats.poisson.sf(5, 0.05)), abs=0.04)
    assert (found.z, found.expected_is_bound) == (0, False)
    assert 0 < found.expected_error < 0.02


@pytest.mark.parametrize(("count", "b"), [(2, 0.005), (4, 0.005), (8, 0.5)])
def test_a_sparse_scan_against_the_exact_pvalue(count, b):
    found = hepgof.mass_scan(one_bin_of(8, count, b), range(8), limits=False, workers=1)
    local = stats.poisson.sf(count - 1, b)
    assert found.global_pvalue / -np.expm1(8 * np.log1p(-local)) == pytest.approx(1, abs=0.2)
    assert found.local_pvalues[4] / local == pytest.approx(1, abs=0.2)
    assert "weighted toys" in str(found)


def test_a_number_of_toys_is_obeyed():
    spec, model_at = counting(5, 3, 0.05), one_bin_of(3, 5, 0.05)
    for run in (
        lambda **options: hepgof.significance(spec, toys=700, **options),
        lambda **options: hepgof.mass_scan(model_at, range(3), limits=False, toys=700, **options),
    ):
        assert (len(run().samples), run().weighted) == (700, None)
        assert len(run(weighted=True).weighted.samples) == 700
    with pytest.raises(hepgof.InputError, match="toys=0"):
        hepgof.significance(spec, toys=0, weighted=True)


def test_degenerate_weights_leave_a_bound():
    found = hepgof.significance(counting(5, 3, 0.05), workers=1)
    lopsided = replace(found.weighted, log_weights=-np.arange(found.weighted.samples.size) - 20.0)
    few = [hepgof.significance(counting(5, 3, 0.05), toys=n, weighted=True) for n in (1, 40)]
    for each in (replace(found, weighted=lopsided), *few):
        assert (each.is_bound, each.z_error) == (True, None)
        assert each.pvalue > 1e-3
        assert "Too few weighted toys" in str(each)


def test_toys_that_keep_totals_stay_plain():
    spec = on_off([9] * 6, [1] * 6, 2)
    found = hepgof.significance(spec, toys=300, workers=1)
    assert (found.weighted, found.is_bound) == (None, True)
    with pytest.raises(hepgof.InputError, match="cannot be weighted"):
        hepgof.significance(spec, weighted=True, toys=300)


@pytest.mark.parametrize("scan", [False, True])
def test_weighted_toys_resume_merge_save_and_plot(scan, tmp_path):
    model_at = one_bin_of(3, 9, 0.7)

    def run(**options):
        if scan:
            return hepgof.mass_scan(model_at, range(3), limits=False, **options)
        return hepgof.significance(model_at(1), **options)

    first, file = run(workers=1), tmp_path / "toys.part"
    with ThreadPoolExecutor(2) as pool:
        for options in ({"executor": pool}, {"checkpoint": file}, {"checkpoint": file}):
            assert np.array_equal(run(**options).weighted.log_weights, first.weighted.log_weights)
    second = run(seed=1)
    merged = hepgof.merge([first, second])
    both = first.effective_toys + second.effective_toys
    assert merged.effective_toys == pytest.approx(both, rel=0.05)
    hepgof.save(merged, tmp_path / "merged.json")
    assert str(hepgof.load(tmp_path / "merged.json")) == str(merged)
    assert all(render(each, ["png"], None)[0] for each in figures(merged).values())


def test_z_has_the_digits_that_its_error_supports():
    texts = [z_text(3.14159, error=error) for error in (0.3, 0.096, 0.012, 0.004, None)]
    assert [each[4:] for each in texts] == [
        *("3.1 +- 0.3", "3.1 +- 0.1", "3.14 +- 0.01", "3.142 +- 0.004", "3.14")
    ]
