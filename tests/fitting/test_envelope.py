import itertools

import numpy as np
import pytest
from cases import (
    PEAK,
    counting,
    envelope_model,
    every_modifier,
    exponential_fit,
    falling,
    sample,
    workspace,
)
from scipy import stats

import hepgof
from hepgof import Envelope, FitError, InputError
from hepgof.models.model import compiled
from hepgof.shapes import Bernstein, Custom, Exponential, Gaussian, Laurent, PowerLaw, Shifted

MEMBERS = [Exponential(), PowerLaw(), Bernstein(2), Laurent(2)]


def categories(seed, count=3, members=MEMBERS):
    rng, models = np.random.default_rng(seed), []
    for c in range(count):
        size = rng.uniform(0.05, 0.3)
        rate = {"name": "rate", "type": "normsys", "data": {"lo": 1 - size, "hi": 1 + size}}
        events = 10 ** rng.uniform(1.3, 4)
        peak = Gaussian(
            Shifted(125, {"scale": 0.01}), Shifted(2, {"smear": 0.1}), events=events**0.5
        )
        data = falling(32, events, rng.integers(10**6), events**0.5 / 60, rng.uniform(25, 60))
        models.append(
            hepgof.spectrum(
                data,
                background=Envelope(members),
                signal=peak,
                signal_modifiers=[rate],
                name=f"c{c}",
            )
        )
    return hepgof.combine(models)


def brute_force(model, points):
    curves = []
    for picks in itertools.product(*(choice.members for choice in compiled(model).choices)):
        one = model.choose(dict(zip(model.channels, picks, strict=True)))
        scan = hepgof.scan(one, points, breakdown=False)
        curves.append(scan.envelope + scan.minimum)
    return np.min(curves, axis=0)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(s, marks=pytest.mark.slow) for s in range(2, 20))]
)
def test_the_search_equals_brute_force(seed):
    model = categories(seed)
    scan = hepgof.scan(model, 12)
    assert scan.envelope + scan.minimum == pytest.approx(brute_force(model, scan.points), abs=0.005)
    parts = scan.breakdown
    assert np.hypot(np.hypot(parts.statistical, parts.choice), parts.systematic) == pytest.approx(
        parts.total, rel=0.02
    )


def test_ten_categories_of_five_members_sit_in_their_minimum():
    model = categories(0, 10, [*MEMBERS, Bernstein(3)])
    best = hepgof.fit(model)
    for name, member in itertools.product(model.channels[:3], compiled(model).choices[0].members):
        other = hepgof.fit(model.choose({**best.choice, name: member}))
        assert other.deviance + other.penalty > best.deviance + best.penalty - 1e-3


@pytest.mark.parametrize("penalty", [0, 1, "akaike", "pvalue"])
def test_the_envelope_is_the_lowest_penalised_member(penalty):
    data, points, curves = falling(mu=1), np.linspace(-1, 3, 9), []
    for shape, size in ((Exponential(), 2), (PowerLaw(), 2), (Bernstein(2), 3)):
        plain = hepgof.scan(hepgof.spectrum(data, background=shape, signal=PEAK), points)
        deviance = plain.envelope + plain.minimum
        if penalty == "pvalue":
            curves.append(stats.chi2.isf(stats.chi2.sf(deviance, 40 - size), 40))
        else:
            curves.append(deviance + size * (2 if penalty == "akaike" else penalty))
    scan = hepgof.scan(envelope_model(data, penalty), points)
    assert np.array([*scan.curves.values()]) + scan.minimum == pytest.approx(
        np.array(curves), abs=1e-3
    )
    assert scan.envelope + scan.minimum == pytest.approx(np.min(curves, axis=0), abs=1e-3)
    assert scan.winners["spectrum"] == [[*scan.curves][i] for i in np.argmin(curves, axis=0)]
    assert scan.spread == max(abs(each.best - scan.best) for each in scan.members.values())


def test_one_member_is_the_plain_model_and_its_interval_is_minos():
    data = falling(events=300, mu=0.3)
    scan = hepgof.scan(hepgof.spectrum(data, background=Envelope([Exponential()]), signal=PEAK))
    minuit = exponential_fit(*data).minos(0)
    error = minuit.merrors[0]
    assert scan.fit.deviance == pytest.approx(minuit.fval, abs=1e-5)
    assert scan.interval() == pytest.approx(
        minuit.values[0] + np.array([error.lower, error.upper]), abs=5e-4
    )
    assert scan.breakdown.choice == scan.breakdown.systematic == (0, 0)


def test_a_fixed_parameter_of_a_member_costs_nothing():
    held = Custom(lambda x, a=-0.03, b=0.0: np.exp(a * x + b * x * x), fixed=["b"])
    assert hepgof.fit(hepgof.spectrum(falling(), background=Envelope([held]))).penalty == 2


def test_whole_models_can_give_disjoint_intervals():
    scan = hepgof.scan(Envelope({"low": counting(400, 100, 100), "high": counting(400, 100, 300)}))
    low, high = scan.segments()
    assert (np.mean(low), np.mean(high)) == pytest.approx((1, 3), abs=0.01)
    assert scan.interval(0.8) == (scan.segments(0.8)[0].low, scan.segments(0.8)[1].high)
    with pytest.raises(InputError, match="bin 0 holds 401 and 400"):
        hepgof.fit(Envelope([counting(400, 100, 100), counting(401, 100, 300)]))


def test_whole_workspaces_keep_their_own_nuisances():
    first, second = every_modifier(0), every_modifier(1)
    second["observations"] = first["observations"]
    second["measurements"][0]["config"]["parameters"][0]["sigmas"] = [0.1]
    best = min(hepgof.fit(each).deviance for each in (first, second))
    assert hepgof.fit(Envelope([first, second])).deviance == pytest.approx(best, abs=1e-4)


def test_templates_as_members_beside_a_control_region():
    data, templates = falling(mu=1), [falling(seed=None, scale=scale) for scale in (25, 35)]
    control = workspace({"CR": ([48], sample("b", [50]))})
    model = hepgof.combine(
        [
            hepgof.spectrum(data, background=Envelope(templates), signal=PEAK),
            control,
            envelope_model(name="other"),
        ]
    )
    assert hepgof.fit(model).choice["spectrum"] == "template 1"
    assert hepgof.gof(model, toys=30).failed == 0


def test_every_toy_profiles_the_choice():
    model = envelope_model()
    toys = model.sample(hepgof.fit(model).values, 60)
    found = hepgof.fit_many(model, toys)
    members = compiled(model).choices[0].members
    totals = [
        hepgof.fit_many(model.choose(m), toys).deviance + size
        for m, size in zip(members, (2, 2, 3), strict=True)
    ]
    assert found.choice["spectrum"] == [members[i] for i in np.argmin(totals, axis=0)]
    assert len(set(found.choice["spectrum"])) > 1


def test_an_interval_ends_at_a_bound_or_at_a_rate_of_zero():
    scan = hepgof.scan(counting(10, 3, 10))
    assert scan.interval()[0] == 0
    assert "ends at a bound" in str(scan)
    counts, edges = falling(20, 30)
    counts[4:8] = 0
    sparse = hepgof.scan(envelope_model((counts, edges)), toys=0)
    assert sparse.best < 0
    assert sparse.fit.expected["spectrum"].values().min() >= 0


def test_any_parameter_can_be_scanned():
    fit, scan = hepgof.fit(every_modifier()), hepgof.scan(every_modifier(), parameter="lumi")
    assert np.ptp(scan.interval()) / 2 == pytest.approx(fit.errors["lumi"], rel=0.01)


def test_a_member_that_cannot_be_fitted_is_not_dropped():
    counts, edges = falling()
    members = Envelope({"good": Exponential(), "hole": (counts * (edges[1:] < 170), edges)})
    with pytest.raises(FitError, match="member 'hole'"):
        hepgof.fit(hepgof.spectrum((counts, edges), background=members))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Envelope([]), "1 to 200 members"),
        (lambda: Envelope(Exponential()), "a list or a dictionary"),
        (lambda: Envelope(MEMBERS, "bic"), "a penalty is"),
        (lambda: hepgof.fit(Envelope(MEMBERS)), "pass it to spectrum"),
        (lambda: hepgof.fit(Envelope([envelope_model()])), "may not hold an envelope"),
        (lambda: hepgof.fit(Envelope([counting(1, 1, 1), every_modifier()])), "has the channels"),
        (lambda: hepgof.combine([]), "at least one"),
        (lambda: envelope_model().choose("Laurent(9)"), "unknown member"),
        (lambda: envelope_model().choose({"SR": 0}), "unknown envelope"),
        (lambda: envelope_model().sample({"mu": 1}, 1), "pass choice="),
        (
            lambda: hepgof.scan(envelope_model(), parameter="spectrum.Bernstein(2).c0"),
            "only some members",
        ),
        (lambda: hepgof.scan(envelope_model(), parameter="nu"), "unknown parameter"),
        (lambda: hepgof.scan(envelope_model(), fixed={"mu": 1}), "both measured and fixed"),
        (lambda: hepgof.scan(envelope_model(), []), "points must be"),
        (lambda: hepgof.scan(envelope_model()).interval(95), "between 0 and 1"),
        (lambda: hepgof.scan(counting(1, 1, 1), [-1]), "outside the bounds"),
        (
            lambda: hepgof.scan(hepgof.spectrum(falling(), background=Exponential())),
            "no parameter of interest",
        ),
    ],
)
def test_bad_envelopes_and_scans_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
