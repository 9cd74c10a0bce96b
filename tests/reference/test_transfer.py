"""Transfer factors on real histograms, against fits with iminuit and Combine."""

from pathlib import Path

import hist
import numpy as np
import pytest

import hepgof
from hepgof.shapes import Polynomial

CARDS = Path(__file__).resolve().parents[3] / "shared" / "data" / "datacards"


def build(saved, factor, *, signal, ranges=None):
    axes = [hist.axis.Variable(edges, name=name) for name, edges in saved["axes"].items()]

    def both(key):
        return tuple(
            hist.Hist(*axes, data=np.array(saved[r][key], float)) for r in ("pass", "fail")
        )

    return hepgof.transfer_factor(
        *both("data"),
        factor=factor,
        coordinates=(saved["u"], saved["v"]),
        ranges=ranges,
        background=both("known"),
        signal=both("signal") if signal else None,
        valid=saved["valid"],
    )


@pytest.mark.parametrize("name", ["boosted_2017", "tprime_signal_region"])
@pytest.mark.parametrize("ranges", [None, (0, 1)])
def test_every_reference_fit(reference, name, ranges):
    saved = reference(f"transfer/{name}.json")
    for wanted in saved["fits"]:
        factor = Polynomial(wanted["order"])
        found = hepgof.fit(build(saved, factor, signal="mu" in wanted, ranges=ranges))
        assert found.deviance == pytest.approx(wanted["deviance"], abs=0.01)
        assert found.ndof == wanted["ndof"]
        if "mu" in wanted:
            assert found.values["mu"] == pytest.approx(wanted["mu"], abs=0.003)
            assert found.errors["mu"] == pytest.approx(np.ptp(wanted["interval"]) / 2, rel=0.01)


def test_a_simulated_ratio_takes_up_most_of_the_shape(reference):
    saved = reference("transfer/boosted_2017.json")
    axes = [hist.axis.Variable(edges) for edges in saved["axes"].values()]
    simulated = [hist.Hist(*axes, storage="weight") for _ in range(2)]
    for each, own in zip(simulated, (saved["pass"], saved["fail"]), strict=True):
        each[...] = np.stack([own["qcd_simulated"], own["qcd_simulated_variances"]], axis=-1)
    options = {"coordinates": (saved["u"], saved["v"]), "valid": saved["valid"]}
    ratio = hepgof.fit_ratio(
        hepgof.transfer_factor(*simulated, factor=Polynomial((2, 2)), **options)
    )
    assert len(ratio.shifts) == 9
    found = hepgof.fit(build(saved, ratio * Polynomial((0, 0)), signal=True))
    assert found.ndof == saved["fits"][0]["ndof"]
    assert found.deviance < saved["fits"][0]["deviance"] / 2


def test_abcd_is_combines_card(reference):
    reference("datacards/cat4_abcd/reference.json")
    card = hepgof.from_datacard(CARDS / "cat4_abcd" / "card.txt", mass=120)
    # A normsys with these factors is a log-normal, as Combine's lnN is, to a part in a million.
    signal = hepgof.Sample(3, variations={"lumi": (1 / 1.02, 1.02), "eff": (1 / 1.01, 1.01)})
    model = hepgof.abcd(16, 50, 100, 500, signal={"a": signal})
    ours, theirs = hepgof.fit(model), hepgof.fit(card)
    assert ours.values["mu"] == pytest.approx(theirs.values["r"], abs=1e-3)
    assert ours.errors["mu"] == pytest.approx(theirs.errors["r"], rel=1e-3)
    for value in (0, 1, 5):
        wanted = hepgof.fit(card, fixed={"r": value}).deviance
        assert hepgof.fit(model, fixed={"mu": value}).deviance == pytest.approx(wanted, abs=1e-3)
