import numpy as np
import pytest
from cases import MU, every_modifier, falling, pyhf_pair, sample, workspace
from scipy import stats as scipy_stats

import hepgof
from hepgof import InputError, stats
from hepgof.shapes import Exponential

ALL = ["saturated", "ks", "ad", "runs", "pearson", "neyman", "window"]


def test_totals_are_made_of_the_channels_as_defined():
    found = hepgof.gof(every_modifier(), tests=ALL, toys=100)
    pairs = {name: (c.observed, c.expected) for name, c in found.fit.channels.items()}
    for test in ALL:
        each = [getattr(stats, test)(*pair) for pair in pairs.values()]
        assert [found.channels[name][test].statistic for name in pairs] == pytest.approx(each)
        if test in ("saturated", "pearson", "neyman", "ks", "ad"):
            constraints = 0 if test in ("ks", "ad") else found.constraint_deviance
            assert found[test].statistic == pytest.approx(sum(each) + constraints)
    assert found["runs"].statistic == pytest.approx(
        stats.Runs(*np.sum([stats.count_runs(*p) for p in pairs.values()], axis=0)).z
    )
    assert found.data_deviance + found.constraint_deviance == pytest.approx(found.fit.deviance)
    saturated = found["saturated"]
    assert saturated.pvalue == (np.sum(saturated.samples >= saturated.statistic) + 1) / 101
    assert "P-values by channel" in found._repr_html_()


@pytest.mark.parametrize("events", [1.5, 200], ids=["sparse", "dense"])
@pytest.mark.parametrize("datasets", [500, pytest.param(5000, marks=pytest.mark.slow)])
def test_true_models_are_rejected_at_the_nominal_rate(events, datasets):
    rates = events * np.linspace(1.6, 0.4, 20)
    tilt = {
        "lo_data": (rates * np.linspace(0.8, 1.2, 20)).tolist(),
        "hi_data": (rates * np.linspace(1.2, 0.8, 20)).tolist(),
    }
    model = hepgof.from_pyhf(
        workspace({"c": (rates, sample("b", rates, MU, ("tilt", "histosys", tilt)))})
    )
    results = [
        hepgof.gof(model, data, toys=399, seed=i)
        for i, data in enumerate(model.sample({}, datasets))
    ]
    for test in ("saturated", "ks", "ad", "runs", None):
        rejected = sum((each[test] if test else each).pvalue <= 0.05 for each in results)
        # The runs are discrete. KS has no sqrt(N), so at 30 events it is a little cautious.
        side = "greater" if test == "runs" or (events < 2 and datasets > 500) else "two-sided"
        print(f"{test or 'combined'}: {rejected / datasets:.2%}")
        assert scipy_stats.binomtest(rejected, datasets, 0.05, alternative=side).pvalue > 0.0027
    residuals = np.array([each.residuals["c"] for each in results])
    assert residuals.mean() == pytest.approx(0, abs=0.03)
    # An empty bin cannot be lower, so sparse ones have a thinner tail on that side.
    assert np.mean(residuals > 1.96) == pytest.approx(0.025, abs=0.007)
    assert np.mean(residuals < -1.96) < 0.032


def test_a_bump_is_found_and_placed():
    model = hepgof.spectrum(falling(mu=4), background=Exponential())
    found = hepgof.gof(model, tests=["saturated", "window"], toys=500)
    assert found["window"].pvalue == 1 / 501
    assert 120 <= found.window.low < 125 < found.window.high <= 130
    assert found.residuals["spectrum"][12] > 5
    assert "observed and" in str(found)


def test_a_users_statistic_shares_the_toys():
    def mine(n, nu):
        return np.sum((n - nu) ** 2 / nu)

    found = hepgof.gof(
        hepgof.spectrum(falling(), background=Exponential()), tests=["pearson", mine], toys=50
    )
    assert found["mine"].samples == pytest.approx(found["pearson"].samples)


def test_prior_toys_and_minuit_toys_agree_with_the_default():
    spec = every_modifier()
    usual = hepgof.gof(spec, toys=1000)["saturated"].samples
    assert hepgof.gof(spec, toys=1000, prior=True)["saturated"].samples.mean() == pytest.approx(
        usual.mean(), abs=0.6
    )
    few = [
        hepgof.gof(*pyhf_pair(spec), toys=8, minimizer=each)["saturated"].samples
        for each in ("batched", "minuit")
    ]
    assert few[0] == pytest.approx(few[1], abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tests": "kuiper"}, "unknown test"),
        ({"tests": []}, "at least one"),
        ({"tests": {"ks": np.dot}}, "is taken"),
        ({"tests": np.subtract}, "one number"),
        ({"tests": lambda n, nu: np.nan}, "not finite"),
        ({"toys": 5 * 10**7}, "the limit is"),
    ],
)
def test_bad_tests_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        hepgof.gof(every_modifier(), **options)
