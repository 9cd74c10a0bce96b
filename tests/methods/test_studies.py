import hist
import numpy as np
import pytest
from cases import PEAK, counting, envelope_model, exponential_fit, falling
from scipy import special

import hepgof
from hepgof import InputError
from hepgof.methods.bias.pulls import measure_pulls
from hepgof.models.model import compiled
from hepgof.shapes import Bernstein, Exponential, Gaussian, PowerLaw


def test_the_true_function_is_unbiased_and_a_wrong_one_has_its_asimov_bias():
    model = envelope_model()
    study = hepgof.bias_study(
        model, truths="PowerLaw(1)", injected=[1], singles=True, penalties=[1, "akaike"], toys=3000
    )
    rows = {row.fit: row for row in study.rows}
    true = rows["PowerLaw(1)"]
    assert abs(true.mean_pull) < 0.03 + 3 * true.mean_pull_error
    assert true.pull_width == pytest.approx(1, abs=0.01 + 3 * true.pull_width_error)
    for rise, (share, error) in true.coverages.items():
        assert share == pytest.approx(special.erf((rise / 2) ** 0.5), abs=3.5 * error + 1e-3)
    asimov = hepgof.fit(model.choose("PowerLaw(1)"), fixed={"mu": 1}).expected["spectrum"]
    minuit = exponential_fit(asimov.values(), asimov.axes[0].edges)
    assert rows["Exponential(1)"].mean_pull == pytest.approx(
        (minuit.values[0] - 1) / minuit.errors[0], abs=0.08
    )
    assert true.passed
    assert rows["Exponential(1)"].verdict == "biased"
    assert np.array_equal(rows["envelope"].pulls, rows["envelope, penalty 1"].pulls)
    assert sum(share for share, _ in rows["envelope"].wins.values()) == pytest.approx(1)
    assert rows["envelope, penalty 2"].wins["Bernstein(2)"] < rows["envelope"].wins["Bernstein(2)"]


@pytest.mark.parametrize("facing", [True, False])
def test_each_pull_uses_the_interval_that_scan_gives(facing):
    model = envelope_model()
    toys = model.sample(hepgof.fit(model).values, 8)
    found = measure_pulls(
        compiled(model), toys, compiled(model).start[None], 1.0, 0.3, facing=facing
    )
    for toy, pull, rise in zip(toys, found.pulls, found.rises, strict=True):
        scan = hepgof.scan(model.with_data(toy), [1.0])
        low, high = scan.interval()
        unit = (
            (scan.best - low if scan.best > 1 else high - scan.best) if facing else (high - low) / 2
        )
        assert (pull, rise) == pytest.approx(((scan.best - 1) / unit, scan.envelope[0]), abs=3e-3)


def test_blind_and_sparse_categories_with_every_kind_of_truth():
    def build(background):
        return hepgof.combine(
            {
                name: hepgof.spectrum(
                    falling(events=events), background=background, signal=PEAK, blind=(120, 130)
                )
                for name, events in (("dense", 4000), ("sparse", 40))
            }
        )

    model = build(hepgof.Envelope([Exponential(), PowerLaw()]))
    truths = [
        "Exponential(1)",
        Exponential(),
        build(Exponential()),
        {"dense": "Exponential(1)", "sparse": falling(seed=None)},
    ]
    study = hepgof.bias_study(model, truths=dict(enumerate(truths)), injected=[0.5], toys=300)
    for row in study.rows:
        assert row.failed == 0
        assert row.fitted.mean() == pytest.approx(0.5, abs=0.03)
    assert "dense: Exponential(1)" in str(study)


def test_a_workspace_without_an_envelope_has_one_truth_and_no_bound():
    (row,) = hepgof.bias_study(counting(1000, 100, 900), injected=0, pull="half").rows
    assert (row.mean_pull, row.coverage) == pytest.approx((0, 0.683), abs=0.06)


def test_the_envelope_can_be_rebuilt_in_every_toy():
    model, seen = envelope_model(), []

    def procedure(toy):
        seen.append(toy[0].sum())
        return PowerLaw()

    settings = {"truths": ["Exponential(1)"], "injected": [1], "toys": 16, "workers": 1}
    rows = {
        row.fit: row
        for row in hepgof.bias_study(model, rebuild=procedure, singles=True, **settings).rows
    }
    assert len(set(seen)) > 10
    assert rows["rebuilt"].pulls == pytest.approx(rows["PowerLaw(1)"].pulls, abs=3e-3)
    blind = envelope_model(blind=(120, 130))
    rebuilt = hepgof.bias_study(blind, rebuild=[Exponential, Bernstein], **settings).rows[-1]
    assert rebuilt.wins["Exponential(1)"][0] > 0.5
    unblind = hepgof.bias_study(model, rebuild=[Exponential], **settings | {"injected": [8]}).rows[
        -1
    ]
    assert unblind.fitted.mean() == pytest.approx(8, abs=0.5)
    with pytest.raises(hepgof.FitError, match="16 of 16 toys"):
        hepgof.bias_study(model, rebuild=lambda toy: None, **settings)


def test_spurious_signal_is_zero_for_the_truth_and_iminuits_otherwise():
    truth = hepgof.fit(hepgof.spectrum(falling(events=20_000), background=PowerLaw()))
    found = hepgof.spurious_signal(
        truth, [Exponential(), Bernstein(5), PowerLaw()], signal=PEAK, masses=[115, 125, 140]
    )
    wrong, _, right = found.rows
    minuit = exponential_fit(truth.expected["spectrum"].values(), falling()[1])
    assert right.spurious == pytest.approx(0, abs=1e-3)
    assert (wrong.yields[1], wrong.errors[1]) == pytest.approx(
        (60 * minuit.values[0], 60 * minuit.errors[0]), rel=5e-3
    )
    assert (found.chosen, wrong.passed, wrong.parameters) == (right, False, 2)
    by_toys = hepgof.spurious_signal(truth, [Exponential()], signal=PEAK, toys=2000).rows[0]
    assert by_toys.yields == pytest.approx(wrong.yields[1], abs=3.5 * by_toys.template_errors[0])


def test_the_templates_own_error_is_its_scatter():
    def result(seed):
        counts, edges = falling(events=40_000, seed=seed)
        template = hist.Hist(
            hist.axis.Variable(edges), storage="weight", data=np.stack([counts / 2, counts / 4], -1)
        )
        return hepgof.spurious_signal(
            template, [Exponential()], signal=lambda m: Gaussian(m, 2), masses=[125], events=4000
        ).rows[0]

    rows = [result(seed) for seed in range(100)]
    assert np.std([row.yields for row in rows]) == pytest.approx(
        rows[0].template_errors[0], rel=0.2
    )
    assert rows[0].template_errors == pytest.approx(rows[0].errors / 10**0.5, rel=0.02)


def test_the_spurious_signal_widens_the_error_in_quadrature():
    plain, wider = (
        hepgof.fit(hepgof.spectrum(falling(), background=Exponential(), signal=PEAK, spurious=s))
        for s in (0, 30)
    )
    assert wider.errors["mu"] == pytest.approx(np.hypot(plain.errors["mu"], 30 / 60), rel=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hepgof.bias_study(envelope_model(), pull="full"), "unknown pull"),
        (lambda: hepgof.bias_study(envelope_model(), truths=["Laurent(2)"]), "unknown member"),
        (
            lambda: hepgof.bias_study(envelope_model(), truths=[{"SR": PowerLaw()}]),
            "unknown channel",
        ),
        (lambda: hepgof.bias_study(envelope_model(), injected=[]), "at least one"),
        (
            lambda: hepgof.bias_study(hepgof.spectrum(falling(), background=PowerLaw())),
            "add a signal",
        ),
        (lambda: hepgof.bias_study(counting(9, 1, 9), truths=[PowerLaw()]), "no fitted background"),
        (lambda: hepgof.bias_study(counting(9, 1, 9), rebuild=[PowerLaw]), "rebuild needs"),
        (
            lambda: hepgof.spurious_signal(falling(), [PowerLaw()], signal=lambda m: PEAK),
            "needs masses=",
        ),
        (lambda: hepgof.spurious_signal(falling(), [PowerLaw()], signal=PEAK, events=0), "above 0"),
        (
            lambda: hepgof.spurious_signal(falling(), [PowerLaw()], signal=PEAK, masses=[2, 1]),
            "entry 1",
        ),
    ],
)
def test_bad_studies_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
