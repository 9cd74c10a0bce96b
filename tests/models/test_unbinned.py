import pickle

import iminuit.cost
import numpy as np
import pytest
from cases import assert_flat, falling
from scipy import stats

import hepgof
from hepgof import InputError, unbinned
from hepgof.saving import to_json
from hepgof.shapes import Bernstein, Exponential, Gaussian, PowerLaw

RANGE, PEAK = (100, 180), Gaussian(125, 2)


def exponential(scale):
    return stats.truncexpon(80 / scale, 100, scale)


def events(size=300, signal=0, seed=0):
    rng = np.random.default_rng(seed)
    return np.append(exponential(30).rvs(size, random_state=rng), rng.normal(125, 2, signal))


def minimum(cost, *start):
    minuit = iminuit.Minuit(cost, *start)
    minuit.tol, minuit.strategy = 1e-8, 2
    return minuit.migrad()


@pytest.mark.kernels
@pytest.mark.parametrize("extended", [True, False])
def test_fits_and_statistics_are_iminuits_and_scipys(extended):
    x, peak = events(signal=40), stats.norm(125, 2)

    def density(x, signal, scale, total=x.size):
        return signal * peak.pdf(x) + (total - signal) * exponential(scale).pdf(x)

    if extended:
        cost = iminuit.cost.ExtendedUnbinnedNLL(x, lambda x, s, t, n: (n, density(x, s, t, n)))
    else:
        cost = iminuit.cost.UnbinnedNLL(x, lambda x, s, t: density(x, s, t) / x.size)
    minuit = minimum(cost, 40, 30, *[340] * extended)
    model = pickle.loads(
        pickle.dumps(unbinned(x, RANGE, background=Exponential(), signal=PEAK, extended=extended))
    )
    found = hepgof.gof(model, toys=3)
    signal, scale = found.fit.values["mu"], -1 / found.fit.values["events.slope1"]
    assert abs(signal - minuit.values[0]) < 1e-4 * minuit.errors[0]
    assert abs(scale - minuit.values[1]) < 1e-4 * minuit.errors[1]
    assert found.fit.errors["mu"] == pytest.approx(minuit.errors[0], rel=1e-3)

    uniform = (signal * peak.cdf(x) + (x.size - signal) * exponential(scale).cdf(x)) / x.size
    known = {"known_params": {"loc": 0, "scale": 1}, "n_mc_samples": 1}
    for test in ("ks", "ad"):
        wanted = stats.goodness_of_fit(stats.uniform, uniform, statistic=test, **known).statistic
        assert found[test].statistic == pytest.approx(wanted, rel=1e-5)
    assert found["saturated"].pvalue is None
    assert "340 events" in str(found)


@pytest.mark.parametrize("blind", [None, (120, 131.1)])
def test_p_values_are_flat(blind):
    models = (
        unbinned(events(40, seed=s), RANGE, background=Exponential(), blind=blind)
        for s in range(400)
    )
    results = [hepgof.gof(model, toys=100, seed=i) for i, model in enumerate(models)]
    assert_flat([each["ad"].pvalue for each in results])
    assert_flat([each["ks"].pvalue for each in results])


def test_toys_follow_the_model_even_beyond_their_places():
    model = unbinned(events(50), RANGE, background=Exponential(), signal=PEAK)
    truth = {"mu": 200, "events.norm1": 1, "events.slope1": -2}
    fits = hepgof.fit_many(model, model.sample(truth, 400))
    assert fits.converged.all()
    assert fits.values[:, 0].mean() == pytest.approx(200, abs=3)


def test_blind_events_are_dropped_unread():
    def output(hidden):
        x = np.append(events(), hidden)
        return to_json(
            hepgof.gof(
                unbinned(x, RANGE, background=PowerLaw(), signal=PEAK, blind=(120, 130)), toys=20
            )
        )

    assert output([125] * 50) == output([])


def test_orders_envelopes_and_limits_work_unbinned():
    x = events(2000, 60)

    def model(background):
        return unbinned(x, RANGE, background=background, signal=PEAK)

    selection = hepgof.select_order(model, Bernstein, toys=100)
    assert selection.order in (2, 3)
    assert selection.chosen.gof.statistic == pytest.approx(
        hepgof.gof(model(selection.shape), toys=0)["ad"].statistic
    )
    members = hepgof.Envelope([Exponential(), Exponential(2), selection.shape])
    binned = hepgof.spectrum(np.histogram(x, 640, RANGE), background=members, signal=PEAK)
    assert hepgof.scan(model(members)).interval() == pytest.approx(
        hepgof.scan(binned).interval(), abs=1
    )
    assert hepgof.upper_limit(model(members)).expected == pytest.approx(
        hepgof.upper_limit(binned).expected, rel=0.02
    )
    test = hepgof.compare(
        unbinned(x, RANGE, background=Exponential()), model(Exponential()), toys=50
    )
    assert test.statistic == pytest.approx(
        hepgof.significance(model(Exponential())).statistic, abs=1e-4
    )
    assert test.fisher is None


def test_forty_events_with_a_signal_that_may_go_negative():
    model = unbinned(events(40), RANGE, background=Bernstein(2), signal=PEAK)
    found = hepgof.gof(model, tests=["ad", lambda n, nu: abs(n - nu).sum()], toys=300)
    assert found.failed == 0
    assert found["custom"].samples.size == 300


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": [120, 99]}, "entry 1: 99 is outside the range"),
        ({"events": [np.nan]}, "entry 0"),
        ({"events": [[120]]}, "flat list"),
        ({"events": np.zeros(10_000_001)}, "limit"),
        ({"range": (180, 100)}, "low below high"),
        ({"background": falling()}, "no density"),
        (
            {"signal": PEAK, "signal_modifiers": [{"name": "a", "type": "shapefactor"}]},
            "only normsys",
        ),
        ({"background": hepgof.Envelope([Exponential()], "pvalue")}, "no chi-square"),
    ],
)
def test_bad_events_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        hepgof.fit(
            unbinned(**{"events": events(), "range": RANGE, "background": Exponential(), **options})
        )
