"""Which parameters samples share, and input that would silently give another model."""

import hist
import numpy as np
import pytest

import hepgof
from hepgof import Floating, InputError, Sample, from_histograms
from hepgof.shapes import Exponential, Gaussian, PowerLaw


def counts(*values):
    return np.array(values, float), [0, 1, 2, 3]


B, S, DATA = counts(100, 80, 60), counts(10, 2, 0), counts(120, 95, 61)


def test_an_unnamed_floating_is_one_parameter():
    def fitted(f):
        other = Sample(counts(140, 100, 36), scale=1 - f)
        return hepgof.fit(from_histograms([Sample(B, scale=f), other], DATA))

    unnamed, named = fitted(Floating(0.5, 0, 1)), fitted(Floating(0.5, 0, 1, name="f"))
    assert [*unnamed.values.values()] == pytest.approx([named.values["f"]])
    equal = [Sample(B, scale=Floating(1)), Sample(S, scale=Floating(1))]
    assert len(from_histograms(equal, DATA).parameters) == 2


def test_an_unnamed_floating_joins_peaks_members_and_regions():
    mass, data = Floating(125, 120, 130), hepgof.examples.diphoton()
    signal = {"a": Gaussian(mass, 1.5), "b": Gaussian(mass + 15, 2)}
    model = hepgof.spectrum(data, background=PowerLaw(), signal=signal)
    assert [name for name in model.parameters if "mean" in name] == ["spectrum.a.mean"]
    k = Floating(1)
    members = hepgof.Envelope({"one": Sample(B, scale=k), "two": Sample(DATA, scale=k)})
    result = hepgof.fit(hepgof.spectrum(counts(240, 190, 122), background=members))
    assert [*result.values.values()] == pytest.approx([2], abs=1e-3)
    model = from_histograms(Sample(hepgof.examples.coffea(), scale=k), "data")
    assert sum(name.endswith("scale") for name in model.parameters) == 1


def test_a_strength_counts_once():
    signal = Sample(S, modifiers=[{"name": "mu", "type": "normfactor", "data": None}])
    expected = from_histograms(B, DATA, signal=signal).expected({"mu": 2})
    assert expected == pytest.approx(B[0] + 2 * S[0])
    with pytest.raises(InputError, match="'mu' already"):
        from_histograms(B, DATA, signal=Sample(S, scale=Floating(1, name="mu")))


def simulation(skip=(), entries=30, central="nominal"):
    axes = [hist.axis.StrCategory([], name=name, growth=True) for name in ("region", "systematic")]
    h = hist.Hist(*axes, hist.axis.Regular(3, 0, 3), storage="weight")
    for region in ("SR", "CR"):
        for systematic in (central, "JESUp", "JESDown"):
            if (region, systematic) not in skip:
                h.fill(region, systematic, np.arange(entries) % 3)
    return h


def test_variations_are_checked_in_each_region():
    data = simulation()[{"systematic": "nominal"}]
    with pytest.raises(InputError, match="in 'CR': 'JESUp' is filled, and its partner"):
        from_histograms(simulation([("CR", "JESDown")]), data)
    with pytest.raises(InputError, match=r"in 'CR'.* and 'nominal' is not"):
        from_histograms(simulation([("CR", "nominal")]), data)
    assert "JES" in from_histograms(simulation([("CR", "JESDown")], 3), data).parameters


def test_a_search_needs_a_strength_and_names_it():
    data = hepgof.examples.diphoton()

    def model_at(mass):
        signal = {"a": Gaussian(140, 2), "b": Gaussian(mass, 1.5)}
        return hepgof.spectrum(data, background=Exponential(), signal=signal)

    with pytest.raises(InputError, match="no strength"):
        hepgof.significance(model_at(Floating(125, 120, 130, name="mH")), parameter="mH")
    with pytest.raises(InputError, match="parameter=: mu_a, mu_b"):
        hepgof.mass_scan(model_at, [124, 125], toys=0)
    assert "scan of mu_b" in str(hepgof.mass_scan(model_at, [125], toys=0, parameter="mu_b"))
    assert "Significance of mu_a" in str(hepgof.significance(model_at(125), toys=0))


def test_messages_say_what_to_do():
    k = Floating(1, name="k")
    with pytest.raises(InputError, match="with a Sample"):
        np.ones(3) * k
    with pytest.raises(InputError, match=r"np\.maximum"):
        max(k, 1)
    with pytest.raises(InputError, match=r"a normal constraint of 0 \+- 1"):
        from_histograms([Sample(B, scale=k), Sample(S, variations={"k": (0.9, 1.1)})], DATA)


def test_the_axis_at_fault_is_named():
    data = simulation()[{"systematic": "nominal"}]
    with pytest.raises(InputError, match="axis 'systematic', and no 'nominal': rename 'central'"):
        from_histograms(simulation(central="central"), data)
    h = hepgof.examples.coffea()
    with pytest.raises(InputError, match="different categories"):
        from_histograms(h, h[{"dataset": "data", "region": slice(0, 1)}])
    with pytest.raises(InputError, match="drop name="):
        from_histograms(h, name="y2018")


def test_signal_and_data_leave_the_prediction():
    h = hepgof.examples.coffea()
    named = from_histograms(h, signal="zprime")
    for model in (
        from_histograms(h, signal=h[{"dataset": "zprime"}]),
        from_histograms(h, signal={"z": [Sample(h[{"dataset": "zprime"}])]}),
        from_histograms(h, h[{"dataset": "top"}], signal="zprime"),
    ):
        assert model.expected({model.poi: 2}) == pytest.approx(named.expected({"mu": 2}))
    doubled = from_histograms(h, signal=Sample("zprime", scale=2))
    assert doubled.expected({"mu": 1}) == pytest.approx(named.expected({"mu": 2}))
    assert from_histograms([B, S], DATA, signal=S).expected({"mu": 0}) == pytest.approx(B[0])
