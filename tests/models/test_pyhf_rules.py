"""What pyhf refuses and accepts, and the bounds that it only assumes."""

import numpy as np
import pyhf
import pytest
from cases import MU, counting, every_modifier, pyhf_pair, sample, workspace

import hepgof
from hepgof import InputError

FREE = ("free", "shapefactor", None)
RATE = ("rate", "normsys", {"lo": 0.9, "hi": 1.1})


@pytest.mark.parametrize(
    "modifier",
    [MU, FREE, ("u", "shapesys", [100.0]), ("u", "staterror", [100.0])],
    ids=lambda modifier: modifier[1],
)
def test_a_factor_may_pass_ten(modifier):
    spec = workspace({"c": ([40], sample("b", [1], modifier))})
    (value,) = hepgof.fit(spec).values.values()
    assert value == pytest.approx(40, rel=0.01)
    assert [*hepgof.fit(pyhf.Workspace(spec)).values.values()] == [value]


def test_a_stated_bound_and_that_of_a_pyhf_model_hold():
    spec = counting(40, 1, 0)
    assert hepgof.fit(*pyhf_pair(spec)).values["mu"] == 10
    spec["measurements"][0]["config"]["parameters"] = [{"name": "mu", "bounds": [[0, 10]]}]
    assert hepgof.fit(spec).values["mu"] == 10


@pytest.mark.parametrize("modifier", [MU, FREE, RATE, ("u", "shapesys", [1.0])])
def test_a_modifier_twice_on_a_sample_is_refused(modifier):
    with pytest.raises(InputError, match=f"'{modifier[0]}' is defined twice"):
        hepgof.from_pyhf(workspace({"c": ([4], sample("b", [5], modifier, modifier))}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"poi": "free"}, "several components"),
        ({"parameters": [{"name": "rate", "sigmas": [2]}]}, "no use for 'sigmas'"),
    ],
)
def test_what_pyhf_refuses(options, message):
    spec = workspace({"c": ([4, 5], sample("b", [5, 5], MU, FREE, RATE))}, **options)
    with pytest.raises(pyhf.exceptions.InvalidModel):
        pyhf.Workspace(spec).model()
    with pytest.raises(InputError, match=message):
        hepgof.from_pyhf(spec)


@pytest.mark.parametrize("longer", ["A", "Z"])
def test_a_shapefactor_over_channels_of_different_lengths(longer):
    spec = workspace(
        {
            longer: ([20, 30, 40], sample("b", [10] * 3, FREE)),
            "M": ([4, 6], sample("b", [2, 2], FREE), sample("s", [1, 0], MU)),
        }
    )
    found = hepgof.fit(spec, fixed={"mu": 0})
    assert [found.values[f"free[{i}]"] for i in range(3)] == pytest.approx([2, 3, 4], abs=1e-4)
    pdf, data = pyhf_pair(spec)
    values = 1.5 + np.arange(pdf.config.npars)
    assert hepgof.from_pyhf(pdf, data).expected(values) == pytest.approx(pdf.expected_data(values))


class Continuous(pyhf.interpolators._slow_code2):
    def summand(self, down, nom, up, alpha):
        end = (up - nom) * (alpha > 1) + (down - nom) * (alpha < -1)
        return super().summand(down, nom, up, alpha) + end


@pytest.mark.kernels
@pytest.mark.parametrize(
    "code2", [pyhf.interpolators.code2, pyhf.interpolators._slow_code2, Continuous]
)
def test_code2_is_that_of_the_installed_pyhf(code2, monkeypatch):
    monkeypatch.setattr(pyhf.interpolators, "code2", code2)
    shape = ("shape", "histosys", {"lo_data": [47, 28], "hi_data": [55, 31]})
    spec = workspace({"c": ([50, 30], sample("b", [50, 30], shape, MU))})
    codes = {"normsys": {"interpcode": "code4"}, "histosys": {"interpcode": "code2"}}
    pdf, data = pyhf_pair(spec, modifier_settings=codes)
    model = hepgof.from_pyhf(pdf, data)
    for alpha in (-3.0, -1.1, -0.4, 0.7, 1.1, 2.5):
        assert model.expected([alpha, 1]) == pytest.approx(pdf.expected_data([alpha, 1]))


@pytest.mark.parametrize(
    "observations",
    [
        {"SR": [4711]},
        [[4711]],
        [4711],
        [{"name": "SR", "data": 4711}],
        [{"name": "SR", "data": ["4711"]}],
        [{"name": "SR", "data": [[4711]]}],
        [{"name": "SR", "data": [4711, 4711]}],
        [{"name": "SR", "counts": [4711]}],
        [{"name": [4711], "data": "SR"}],
    ],
)
def test_no_error_quotes_an_observed_count(observations):
    with pytest.raises(InputError) as caught:
        hepgof.from_pyhf(counting(1, 1, 1) | {"observations": observations})
    assert "4711" not in str(caught.value)


def test_migrad_agrees_without_upper_bounds():
    model = hepgof.from_pyhf(every_modifier())
    toys = model.sample(hepgof.fit(model).values, 8, seed=1)
    ours, minuit = (hepgof.fit_many(model, toys, minimizer=m) for m in ("batched", "minuit"))
    assert ours.deviance == pytest.approx(minuit.deviance, abs=0.01)
