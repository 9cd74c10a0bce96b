import hist
import numpy as np
import pyhf
import pytest
from scipy import optimize, special

import hepgof
from hepgof.models.model import compiled
from hepgof.models.weights import summed_scale, weight_scale
from hepgof.shapes import Exponential

FLAT, FALLING = np.ones(20), 4 * np.exp(-np.arange(20) / 5)
EDGES = np.linspace(0, 1, 21)


def weighted(values, variances=None):
    values = np.asarray(values, float)
    axes = (hist.axis.Regular(size, 0, 1) for size in values.shape)
    contents = np.stack([values, values if variances is None else variances], axis=-1)
    return hist.Hist(*axes, storage="weight", data=contents)


def simulate(rng, entries, weight, negative=0.0):
    bins = np.repeat(np.arange(entries.size), rng.poisson(entries).ravel())
    weights = rng.exponential(np.broadcast_to(weight, entries.shape).ravel()[bins])
    weights *= np.where(rng.random(bins.size) < negative, -1, 1) / (1 - 2 * negative)
    sums = (np.bincount(bins, weights**k, entries.size).reshape(entries.shape) for k in (1, 2))
    return weighted(*sums)


def deviance(n, nu):
    return 2 * np.sum(special.kl_div(n, nu))


def test_well_filled_bins_keep_their_own_scale():
    values, variances = np.array([[500.0, 900, 40], [2000, 100, 3]])
    assert weight_scale(values, variances) == pytest.approx(values / variances)


@pytest.mark.parametrize("shape", [(30,), (6, 7), (3, 1, 4)])
def test_one_weight_gives_one_scale_even_in_empty_bins(shape):
    entries = np.random.default_rng(0).poisson(1.0, shape)
    assert weight_scale(0.3 * entries, 0.09 * entries) == pytest.approx(np.full(shape, 1 / 0.3))


def test_falling_weights_are_followed_as_far_as_there_are_entries():
    weights, entries = 0.7 ** np.arange(12), np.append(np.full(10, 20), [0, 0])
    scale = weight_scale(entries * weights, entries * weights**2)
    # The prior on the slope flattens it a little.
    assert scale == pytest.approx(1 / np.maximum(weights, weights[9]), rel=0.05)


def test_a_heavy_sample_adds_variance_where_it_has_no_entry():
    light, heavy = 100 * FLAT, 10.0 * (np.arange(20) % 2)
    right = 105 / (10 + 50)
    apart, _ = summed_scale([light, heavy], [0.1 * light, 10 * heavy])
    assert apart == pytest.approx(right * FLAT, rel=0.15)
    together = weight_scale(light + 3 * heavy, 0.1 * light + 90 * heavy)
    assert together[::2] == pytest.approx(np.full(10, 115 / (10 + 450)), rel=0.15)


def test_the_deviance_is_that_of_two_poisson_counts_with_one_rate():
    entries, counts = np.array([40.0, 21, 9, 0, 0]), np.array([70, 48, 16, 3, 0])
    rate = (entries + counts) / 3
    right = deviance(counts, 2 * rate) + deviance(entries, rate)
    whole, part = weighted(2 * entries, 4 * entries), weighted(entries // 2 * 2, entries // 2 * 4)
    for prediction in whole, [part, weighted(*(k * (entries - entries // 2) for k in (2, 4)))]:
        model = hepgof.from_histograms(prediction, weighted(counts))
        assert model.parameters == [f"histogram.staterror[{i}]" for i in range(5)]
        assert hepgof.fit(model).deviance == pytest.approx(right, abs=1e-3)


def test_an_empty_simulated_bin_takes_one_event_and_not_thirty():
    simulated = weighted([40, 21, 9, 2, 0])
    for build in hepgof.from_histograms, lambda mc, data: hepgof.spectrum(data, background=mc):
        one, thirty = (build(simulated, weighted([37, 24, 8, 3, n])) for n in (1, 30))
        assert hepgof.gof(one, toys=200, workers=1).pvalue > 0.2
        assert hepgof.gof(thirty, toys=200, workers=1)["saturated"].pvalue < 0.01


def test_a_signal_stays_empty_away_from_its_peak_and_goes_to_pyhf():
    background, signal = weighted([40, 21, 9, 4]), weighted([0, 6, 3, 0], [0, 3, 1.5, 0])
    model = hepgof.spectrum(weighted([37, 34, 12, 3]), background=background, signal=signal)
    fixed = [spec.name for spec in compiled(model).specs if spec.fixed]
    assert fixed == ["spectrum.signal_staterror[0]", "spectrum.signal_staterror[3]"]
    pdf, data = model.to_pyhf()
    minima = [
        pyhf.infer.mle.fixed_poi_fit(mu, data, pdf, return_fitted_val=True)[1] for mu in (0, 2)
    ]
    ours = [hepgof.fit(model, fixed={"mu": mu}).deviance for mu in (0, 2)]
    assert np.diff(minima) == pytest.approx(np.diff(ours), abs=1e-3)


def test_a_subtracted_sample_keeps_its_sign_and_its_error():
    exact, subtracted = ([900.0], [0, 1]), weighted([-400], [400])
    right = optimize.minimize_scalar(
        lambda x: deviance(560, 900 - x) + deviance(400, x), bounds=(200, 600)
    )
    found = hepgof.fit(hepgof.from_histograms([exact, subtracted], weighted([560])))
    assert found.deviance == pytest.approx(right.fun, abs=1e-3)


def test_a_bin_of_data_may_be_negative_only_by_chance():
    prediction = ([30, 9, 1], np.linspace(0, 1, 4))
    found = hepgof.gof(prediction, weighted([28, 11, -1], [40, 15, 1]), toys=0)
    assert "1 negative bin(s) taken as empty" in str(found)
    with pytest.raises(hepgof.InputError, match="bin 2"):
        hepgof.gof(prediction, weighted([28, 11, -20], [40, 15, 25]), toys=0)


def test_blind_bins_lend_nothing_to_their_neighbours():
    data = simulate(np.random.default_rng(0), 10 * FALLING, 1)
    scales = []
    for hidden in (1, 1), (1e4, 1e8), (np.nan, np.nan):
        data[5] = hidden
        model = hepgof.spectrum(data, background=Exponential(1), blind=[5])
        scales.append(compiled(model).parts[0].likelihood.scale.tolist())
    assert scales[0] == scales[1] == scales[2]


GRID = np.outer(FALLING[::4], FALLING[:8:2])
TRUE = {
    "few entries": lambda r: (simulate(r, 3 * FALLING, 2), weighted(r.poisson(6 * FALLING))),
    "two axes": lambda r: (simulate(r, 5 * GRID, 3, 0.1), weighted(r.poisson(15 * GRID))),
    "rare heavy entries": lambda r: (
        simulate(r, 500 * FLAT, 0.1) + simulate(r, 2 * FLAT, 10),
        weighted(r.poisson(70 * FLAT)),
    ),
    "weighted data": lambda r: ((20 * FALLING, EDGES), simulate(r, 20 * FALLING, 1, 0.1)),
}


@pytest.mark.parametrize("case", TRUE)
def test_true_models_are_seldom_rejected(case):
    rng = np.random.default_rng(0)
    pvalues = np.array(
        [hepgof.gof(*TRUE[case](rng), toys=99, seed=i, workers=1).pvalue for i in range(100)]
    )
    assert np.mean(pvalues <= 0.05) <= 0.11
    assert 0.35 < pvalues.mean() < 0.7


def test_a_wrong_slope_is_found():
    rng = np.random.default_rng(0)
    data = weighted(rng.poisson(50 * FALLING * np.linspace(0.5, 2, 20)))
    assert hepgof.gof(simulate(rng, 50 * FALLING, 1), data, toys=400, workers=1).pvalue < 0.02
