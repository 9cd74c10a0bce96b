import numpy as np
import pytest
from cases import PEAK, counting, every_modifier, falling
from scipy import stats

import hepgof
from hepgof import InputError
from hepgof.shapes import Bernstein, Dijet, Exponential, Laurent, Polynomial, PowerLaw


def textbook_ladder():
    """Return polynomial fits to 39 points whose chi-squares are 2880, 34.7, 26.0 and 24.0."""
    x = np.linspace(-1, 1, 39)
    basis = np.linalg.qr(np.polynomial.legendre.legvander(x, 9))[0]
    y = basis[:, [1, 2, 3, 9]] @ np.sqrt([2880 - 34.7, 8.7, 2.0, 24.0])
    return [hepgof.measurements(y, errors=1, x=x, function=Polynomial(k)) for k in range(4)]


@pytest.mark.parametrize("toys", [0, 2000])
@pytest.mark.parametrize(
    ("rule", "pvalues"),
    [("wilks", (0.00318, 0.157)), ("fisher", (0.00137, 0.0965)), ("flashgg", (0.00318, 0.157))],
)
def test_the_textbook_ladder_chooses_degree_two(rule, pvalues, toys):
    found = hepgof.select_model(textbook_ladder(), rule=rule, toys=toys)
    assert found.order == 2
    assert [step.deviance for step in found.steps] == pytest.approx([2880, 34.7, 26, 24])
    assert [step.ndof for step in found.steps] == [38, 37, 36, 35]
    assert [s.step.asymptotic_pvalue for s in found.steps[1:3]] == pytest.approx(pvalues, rel=0.01)
    assert found.steps[2].step_pvalue == pytest.approx(pvalues[1], abs=0.025)
    assert found.steps[1].gof_pvalue == pytest.approx(0.577, abs=0.035)


@pytest.mark.parametrize("datasets", [100, pytest.param(600, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("family", "order"), [(Bernstein, 2), (Exponential, 1)])
def test_the_step_rejects_five_per_cent_of_true_orders(family, order, datasets):
    counts, edges = falling(20)
    truth = hepgof.spectrum((counts, edges), background=family(order))
    pvalues = [
        hepgof.select_order((toy, edges), family, orders=[order, order + 1], toys=99, seed=i)
        .steps[0]
        .step_pvalue
        for i, toy in enumerate(truth.sample(hepgof.fit(truth).values, datasets))
    ]
    assert stats.binomtest(int(np.sum(np.array(pvalues) <= 0.05)), datasets, 0.05).pvalue > 0.01


@pytest.mark.parametrize(
    "family", [Bernstein, Exponential, PowerLaw, Laurent, lambda k: Dijet(k, sqrt_s=500)]
)
def test_a_higher_order_never_fits_worse(family):
    found = hepgof.select_order(
        falling(events=1e6, scale=12, mu=40), family, toys=0, orders=[1, 2, 3, 4]
    )
    assert (np.diff([step.deviance for step in found.steps]) < 1e-3).all()
    assert (found.order, found.shape) == (None, None)
    assert "no order passes" in str(found)


def test_a_symmetric_spectrum_needs_a_look_ahead():
    edges = np.linspace(-1, 1, 41)
    data = np.diff(2000 * (edges + 0.08 * edges**3)), edges
    assert [hepgof.select_order(data, Polynomial, toys=0, look_ahead=k).order for k in (1, 2)] == [
        0,
        2,
    ]


def test_the_envelope_admits_by_the_stated_rule():
    found = hepgof.build_envelope(
        falling(mu=1), [Bernstein, Exponential, PowerLaw, Laurent], signal=PEAK, toys=300
    )
    for each in found.candidates:
        chosen = found.selections[each.family].order == each.order
        assert each.entered == (
            chosen or (each.gof_pvalue > 0.01 and (each.step_pvalue or 0) < 0.1)
        )
    assert "Exponential(1)" in found.members == list(found.envelope.members)
    assert "Exponential(1)" in repr(found.envelope)
    empty = hepgof.build_envelope(falling(mu=50), PowerLaw, toys=0)
    assert "no order describes the data" in str(empty)
    with pytest.raises(InputError, match="no order passes"):
        hepgof.spectrum(falling(), background=empty.envelope)


def test_nested_models_get_wilks_fisher_and_toys():
    found = hepgof.compare(*(hepgof.spectrum(falling(), background=Polynomial(k)) for k in (3, 4)))
    assert found.nested
    assert found.asymptotic_pvalue == pytest.approx(stats.chi2.sf(found.statistic, 1))
    assert found.fisher_pvalue == pytest.approx(
        stats.f.sf(found.statistic / found.alternative.deviance * 35, 1, 35)
    )
    assert stats.kstest(found.null_samples, stats.chi2(1).cdf).pvalue > 0.01
    assert "Wilks" in str(found)


def test_simple_hypotheses_match_the_poisson_sums():
    null, other = (hepgof.from_pyhf(counting(14, 8, 10)).fix({"mu": mu}) for mu in (0, 1))
    found = hepgof.compare(null, other, toys=20_000)
    assert found.asymptotic_pvalue is None
    assert "not nested" in found.reason
    wanted = (
        stats.poisson.sf(13, 10),
        stats.poisson.cdf(14, 18),
        stats.poisson.cdf(14, 18) / stats.poisson.cdf(14, 10),
    )
    assert (found.pvalue, found.alternative_pvalue, found.cls) == pytest.approx(wanted, abs=0.01)
    assert found.error_rates(found.statistic) == pytest.approx(
        (stats.poisson.sf(14, 10), wanted[1]), abs=0.01
    )


def test_pyhf_models_form_a_ladder_and_a_bound_is_noticed():
    model = hepgof.from_pyhf(every_modifier())
    model = model.with_data(model.expected({"mu": 4}))
    assert (
        hepgof.select_model(
            {"none": model.fix({"mu": 0}), "signal": model}, fixed={"lumi": 1}, toys=200
        ).order
        == 1
    )
    assert "at a bound" in hepgof.compare(model.fix({"mu": 0}), model, toys=200).reason


def spectra(*shapes):
    return [hepgof.spectrum(falling(), background=shape) for shape in shapes]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hepgof.select_order(falling(), Bernstein(2)), "a family is a function"),
        (lambda: hepgof.select_order(falling(), Bernstein, rule="aic"), "unknown rule"),
        (lambda: hepgof.select_order(falling(), Bernstein, threshold=5), "threshold"),
        (lambda: hepgof.select_order(falling(), Bernstein, orders=[]), "no order to try"),
        (lambda: hepgof.select_order(falling(), lambda k: Bernstein(-1)), "no order up to"),
        (lambda: hepgof.select_order(spectra, Bernstein, blind=(1, 2)), "into that function"),
        (lambda: hepgof.select_model([]), "at least one"),
        (lambda: hepgof.select_model(spectra(Exponential(), Bernstein(1))), "does not contain it"),
        (lambda: hepgof.build_envelope(falling(), []), "at least one"),
        (lambda: hepgof.build_envelope(falling(), [Laurent, Laurent], toys=0), "two families"),
        (lambda: hepgof.compare(counting(1, 1, 1), counting(2, 1, 1)), "differ in channel 'SR'"),
        (
            lambda: hepgof.compare(*spectra(Exponential(), PowerLaw()), toys=0).error_rates(1),
            "need toys",
        ),
    ],
)
def test_bad_ladders_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
