import numpy as np
import pyhf
import pytest
from cases import assert_flat, counting, envelope_model, every_modifier, falling, pyhf_pair
from scipy import optimize, stats

import hepgof
from hepgof import FitError, InputError
from hepgof.shapes import Exponential, Floating, Gaussian

TIGHT = pyhf.optimize.scipy_optimizer(tolerance=1e-10)


def exact_cls(signal, observed, background):
    return stats.poisson.cdf(observed, signal + background) / stats.poisson.cdf(
        observed, background
    )


@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")
@pytest.mark.parametrize("spec", [every_modifier(), counting(80, 20, 100), counting(125, 20, 100)])
def test_asymptotic_results_are_pyhfs(spec, pyhf_backend):
    pyhf.set_backend("numpy", TIGHT)
    (pdf, data), limit = pyhf_pair(spec), hepgof.upper_limit(spec, cl=0.9)
    observed, expected = pyhf.infer.hypotest(limit.observed, data, pdf, return_expected_set=True)
    assert (observed, limit.method) == (pytest.approx(0.1, abs=5e-4), "asymptotic")
    ours = hepgof.hypotest(spec, strength=limit.observed)
    assert (ours.observed, *ours.expected) == pytest.approx(
        np.array([observed, *expected]), abs=5e-4
    )
    for band in (0, 3):
        assert pyhf.infer.hypotest(limit.expected[band], data, pdf, return_expected_set=True)[1][
            band
        ] == pytest.approx(0.1, abs=5e-4)
    assert hepgof.significance(spec).pvalue == pytest.approx(
        min(pyhf.infer.hypotest(0, data, pdf, test_stat="q0"), 0.5), abs=5e-4
    )


@pytest.mark.parametrize(
    ("observed", "background"), [(0, 0.0), (2, 0.0), (0, 0.5), (3, 3.0), (7, 2.5), (1, 4.0)]
)
def test_few_events_get_toys_and_the_exact_poisson_sum(observed, background):
    spec = counting(observed, 0.1, background)
    limit = hepgof.upper_limit(spec)

    def exact(n):
        return optimize.brentq(lambda mu: exact_cls(0.1 * mu, n, background) - 0.05, 0, 1000)

    assert limit.method == "toys"
    assert limit.observed == pytest.approx(exact(observed), rel=1e-3)
    assert limit.expected[2] == pytest.approx(exact(stats.poisson.median(background)), rel=1e-3)
    test = hepgof.hypotest(spec, strength=55, toys=40_000)
    assert test.observed == pytest.approx(exact_cls(5.5, observed, background), rel=1e-3)
    assert "too few" in str(hepgof.upper_limit(spec, toys=0))
    assert "toys" in str(test)


def test_toys_and_formulae_agree_with_many_events():
    asymptotic, toys = (hepgof.upper_limit(every_modifier(), toys=n) for n in (0, 4000))
    # The formulae put the lowest band 15% below where toys do, weighted or not.
    wanted = asymptotic.observed, *asymptotic.expected[1:]
    assert (toys.observed, *toys.expected[1:]) == pytest.approx(wanted, rel=0.1)


def test_an_envelope_is_profiled_in_limits_and_significances():
    asymptotic, toys = (hepgof.upper_limit(envelope_model(), toys=n) for n in (0, 1500))
    assert toys.observed == pytest.approx(asymptotic.observed, rel=0.06)
    valleys = hepgof.Envelope([counting(400, 100, 100), counting(400, 100, 300)])
    assert hepgof.upper_limit(valleys).observed > 3
    scan = hepgof.scan(envelope_model(), [0])
    assert hepgof.significance(envelope_model()).z == pytest.approx(
        scan.envelope[0] ** 0.5, abs=1e-3
    )


def test_significance_uses_toys_where_the_formula_fails():
    few = hepgof.significance(counting(4, 1, 1.2))
    assert (few.method, few.pvalue) == ("toys", pytest.approx(stats.poisson.sf(3, 1.2), abs=0.004))
    assert few.pvalue_interval[0] < few.pvalue < few.pvalue_interval[1]
    assert few.z == pytest.approx(stats.norm.isf(few.pvalue))
    huge = hepgof.significance(counting(14, 2, 1.2), weighted=False)
    assert (huge.method, huge.is_bound) == ("toys", True)
    assert "No toy reaches" in str(huge)
    assert hepgof.significance(counting(1, 1, 3)).z == 0
    peak = Gaussian(Floating(125, 120, 130), 2, events=60)
    floating = hepgof.significance(
        hepgof.spectrum(falling(20, mu=0.7), background=Exponential(), signal=peak)
    )
    assert "spectrum.mean floats" in floating.reason
    assert floating.pvalue > floating.asymptotic_pvalue


def test_feldman_cousins_gives_their_table():
    # Table IV of Feldman and Cousins, physics/9711021: 90%, background 3.
    for observed, wanted in ((6, (0.15, 8.47)), (3, (0, 4.42))):
        spec = counting(observed, 2, 3)
        scan = hepgof.scan(spec, np.linspace(0, 5, 101), toys=6000)
        assert 2 * np.array(scan.interval(0.9)) == pytest.approx(wanted, abs=0.25)
    with pytest.raises(InputError, match="more than 100 toys"):
        hepgof.scan(spec, toys=50).interval(0.99)
    assert "do not enclose" in str(hepgof.scan(spec, [0.5, 1], toys=50))


def bump_hunt(data, masses=(110, 116, 122, 128, 134, 140, 146), **options):
    def model_at(mass):
        return hepgof.spectrum(data, background=Exponential(), signal=Gaussian(mass, 3))

    return hepgof.mass_scan(model_at, masses, **options), model_at


def test_the_global_p_value_is_flat():
    assert_flat(
        [
            bump_hunt(falling(20, seed=i), toys=100, seed=i, limits=False)[0].global_pvalue
            for i in range(100)
        ]
    )


def test_a_mass_scan_is_made_of_single_searches_and_extends_its_toys():
    found, model_at = bump_hunt(falling(mu=1.4, seed=None), np.arange(110, 160, 1.5), toys=4000)
    assert (found.best_mass, found.method) == (125, "toys")
    assert found.local_z.max() == pytest.approx(hepgof.significance(model_at(125)).z)
    assert found.limits[10].observed == hepgof.upper_limit(model_at(125)).observed
    large, _ = bump_hunt(falling(mu=3), limits=False)
    assert (large.method, large.global_is_bound) == ("toys", False)
    assert large.local_pvalues.min() < large.global_pvalue < 1e-4
    assert "needs toys" in str(bump_hunt(falling(), toys=0, limits=False)[0])


def test_a_mass_scan_with_nuisances_and_an_envelope():
    def model_at(mass):
        rate = {"name": "rate", "type": "normsys", "data": {"lo": 0.9, "hi": 1 + mass / 1000}}
        members = hepgof.Envelope([Exponential(), hepgof.shapes.PowerLaw()])
        return hepgof.spectrum(
            falling(), background=members, signal=Gaussian(mass, 2), signal_modifiers=[rate]
        )

    found = hepgof.mass_scan(model_at, [120, 140], limits=False)
    assert np.mean(found.samples > 1, axis=0) == pytest.approx(0.159, abs=0.05)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: hepgof.upper_limit(counting(3, 1, 3), cl=95), InputError, "confidence level"),
        (lambda: hepgof.upper_limit(counting(3, 1, 3), toys=10), FitError, "10 toys"),
        (lambda: hepgof.significance(counting(3, 1, 0)), FitError, "has no background"),
        (lambda: hepgof.hypotest(counting(3, 1, 3), strength=0), InputError, "above 0"),
        (
            lambda: hepgof.upper_limit(hepgof.spectrum(falling(), background=Exponential())),
            InputError,
            "add a signal",
        ),
        (lambda: bump_hunt(falling(), [900, 901]), InputError, "at a mass of 900"),
        (lambda: bump_hunt(falling(), []), InputError, "masses must be"),
        (lambda: bump_hunt(falling(), toys=5 * 10**7), InputError, "the limit is"),
        (
            lambda: hepgof.mass_scan(lambda m: counting(99, 9, m), [80, 99]),
            InputError,
            "pass toys=0",
        ),
    ],
)
def test_what_cannot_be_found_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
