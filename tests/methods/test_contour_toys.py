"""Regions from toys, against exact sums over Poisson counts and closed forms."""

import numpy as np
import pytest
from matplotlib.path import Path
from scipy import special, stats

import hepgof
from hepgof import Floating, InputError, Sample
from hepgof.shapes import Gaussian, PowerLaw

LEVELS = (0.6827, 0.95)
PAIR = ("a", "b")


def two_counts(counts, background):
    edges = [0, 1, 2]
    signals = [
        Sample((row, edges), scale=Floating(1, 0, 1000, name=name))
        for row, name in zip(np.eye(2), PAIR, strict=True)
    ]
    return hepgof.from_histograms([([background] * 2, edges), *signals], (counts, edges))


def exact_pvalue(counts, background, signals):
    """Sum over all pairs of counts, in Feldman and Cousins's order."""
    n, rates = np.arange(50), np.add(signals, background)[:, None]
    best = np.maximum(n, background)
    rises = np.add.outer(*2 * (rates - best + special.xlogy(n, best / rates)))
    return np.outer(*stats.poisson.pmf(n, rates))[rises >= rises[counts] - 1e-9].sum()


def inside(result, cl, points):
    return sum(Path(line).contains_points(points) for line in result.lines(cl)) % 2 == 1


@pytest.mark.parametrize(("counts", "background"), [((0, 0), 1), ((2, 4), 0.5), ((1, 7), 2)])
def test_few_counts_give_the_exact_construction(counts, background):
    model = two_counts(counts, background)
    result, wilks = (hepgof.contour(model, PAIR, toys=toys, workers=1) for toys in (None, 0))
    assert (result.method, wilks.method) == ("toys", "asymptotic")
    assert "effective events" in result.reason == wilks.reason
    grid = np.random.default_rng(0).uniform(0, 1.2 * result.outline(0.95).extent[1], (1500, 2))
    pvalues = np.array([exact_pvalue(counts, background, each) for each in grid])
    wrong = np.zeros(2)
    for cl in LEVELS:
        exact = pvalues > 1 - cl
        # The exact boundary is a saw, whose teeth are about this high.
        clear = abs(np.sqrt(np.log(pvalues.clip(0, 1)) / np.log(1 - cl)) - 1) > 0.12
        assert np.array_equal(inside(result, cl, grid)[clear], exact[clear])
        wrong += [np.sum(inside(each, cl, grid) != exact) for each in (result, wilks)]
    assert wrong[0] < wrong[1] / 2


def test_a_line_that_grazes_a_bound_is_resolved():
    result = hepgof.contour(two_counts([2, 2], 0.5), PAIR, workers=1)
    assert "ragged" not in repr(result)


def gaussian(**options):
    model = hepgof.measurements([1, 2], errors=1, function=lambda x, a, b: a * (1 - x) + b * x)
    return hepgof.contour(model, PAIR, **{"toys": 400, "workers": 1} | options)


def test_toys_find_the_circle_of_a_gaussian_within_their_error(tmp_path):
    result = gaussian()
    for cl in (*LEVELS, 0.8):
        outline = result.outline(cl)
        misses = np.hypot(*(outline.lines[0] - [1, 2]).T) - stats.chi.ppf(cl, 2)
        assert np.sqrt(np.mean(misses**2)) < 3 * outline.error < 0.15
    assert (result.method, result.reason) == ("toys", None)
    assert "Feldman-Cousins regions from 400 toys" in repr(result)
    hepgof.save(result, tmp_path / "contour.json")
    assert repr(hepgof.load(tmp_path / "contour.json")) == repr(result)


def test_the_seed_alone_decides_the_lines(tmp_path):
    runs = {}, {"workers": 2, "checkpoint": tmp_path / "toys"}, {"seed": 1}
    first, same, other = (gaussian(cl=0.9, toys=50, **each).lines(0.9)[0] for each in runs)
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)


def test_many_events_need_no_toys():
    model = two_counts([160, 170], 100)
    result, wilks = hepgof.contour(model, PAIR), hepgof.contour(model, PAIR, toys=0)
    assert (result.method, result.reason, result.outline().error) == ("asymptotic", None, None)
    assert np.array_equal(result.lines()[0], wilks.lines()[0])


def peak(strength):
    edges = np.linspace(100, 160, 31)
    rates = 4e4 * -np.diff((edges / 100) ** -3)
    rates += strength * 100 * np.diff(special.ndtr((edges - 125) / 2))
    signal = Gaussian(Floating(125, 105, 155, name="m"), 2, events=100)
    return hepgof.spectrum((rates.round(), edges), background=PowerLaw(), signal=signal)


def test_a_weak_peak_excludes_no_signal_only_by_its_global_significance():
    model, nothing = peak(1.8), [(110, 0), (125, 0), (150, 0)]
    assert hepgof.significance(model, toys=500, weighted=False, workers=1).pvalue > 0.05
    wilks = hepgof.contour(model, ("m", "mu"), cl=0.95, toys=0)
    assert wilks.reason == "m floats only if there is a signal"
    assert not inside(wilks, 0.95, nothing).any()
    assert inside(hepgof.contour(model, ("m", "mu"), cl=0.95, workers=1), 0.95, nothing).all()


def test_a_strong_peak_needs_no_toys():
    assert hepgof.contour(peak(4), ("m", "mu")).method == "asymptotic"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"toys": -1}, "toys"),
        ({"seed": 0.5}, "seed"),
        ({"toys": 10}, "needs toys=20 or more"),
        ({"cl": 1 - 1e-6}, "toys=0 gives"),
    ],
)
def test_toys_that_cannot_give_the_level_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        hepgof.contour(two_counts([2, 4], 0.5), PAIR, **options)
