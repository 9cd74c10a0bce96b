"""Transfer factors on real histograms, against fits with iminuit and Combine."""

import hist
import numpy as np
import pytest

import hepgof
from hepgof.shapes import Polynomial


def build(saved, factor, *, signal):
    axes = [hist.axis.Variable(edges, name=name) for name, edges in saved["axes"].items()]

    def both(key):
        return tuple(
            hist.Hist(*axes, data=np.array(saved[r][key], float)) for r in ("pass", "fail")
        )

    return hepgof.transfer_factor(
        *both("data"),
        factor=factor,
        coordinates=(saved["u"], saved["v"]),
        background=both("known"),
        signal=both("signal") if signal else None,
        valid=saved["valid"],
    )


@pytest.mark.parametrize("name", ["boosted_2017", "tprime_signal_region"])
def test_every_reference_fit(reference, name):
    saved = reference(f"transfer/{name}.json")
    for wanted in saved["fits"]:
        found = hepgof.fit(build(saved, Polynomial(wanted["order"]), signal="mu" in wanted))
        assert found.deviance == pytest.approx(wanted["deviance"], abs=0.01)
        assert found.ndof == wanted["ndof"]
        if "mu" in wanted:
            assert found.values["mu"] == pytest.approx(wanted["mu"], abs=0.003)
            assert found.errors["mu"] == pytest.approx(np.ptp(wanted["interval"]) / 2, rel=0.01)
