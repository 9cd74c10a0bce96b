import copy
import gc
import pickle
import tracemalloc

import numpy as np
import pyhf
import pytest
from cases import MU, counting, every_modifier, migrad, pyhf_deviance, pyhf_pair, sample, workspace
from hypothesis import given
from hypothesis import strategies as st

import hepgof
from hepgof import InputError
from hepgof.models.model import compiled


def random_values(pdf, rng):
    low, high = np.transpose(pdf.config.suggested_bounds())
    return np.clip(
        pdf.config.suggested_init() + rng.normal(size=low.size) * np.where(low < 0, 1.5, 0.1),
        low,
        high,
    )


def migrad_deviance(pdf, data):
    minuit = migrad(
        lambda p: pyhf_deviance(pdf, data, p),
        pdf.config.suggested_init(),
        pdf.config.suggested_bounds(),
    )
    return minuit.fval


@given(st.integers(0, 10**6))
def test_names_data_rates_and_deviance_are_pyhfs(seed):
    spec = every_modifier(seed)
    (pdf, data), model = pyhf_pair(spec), hepgof.from_pyhf(spec)
    assert (model.parameters, model.channels, model.poi) == (
        pdf.config.par_names,
        pdf.config.channels,
        "mu",
    )
    assert model.data == pytest.approx(data)
    values = random_values(pdf, np.random.default_rng(seed))
    assert model.expected(values) == pytest.approx(pdf.expected_data(values), rel=1e-10)
    fixed = dict(zip(model.parameters, values, strict=True))
    assert hepgof.fit(model, fixed=fixed).deviance == pytest.approx(
        pyhf_deviance(pdf, data, values)
    )


@pytest.mark.kernels
@pytest.mark.parametrize("clip", [{}, {"clip_sample_data": 20.0}, {"clip_bin_data": 110.0}])
@pytest.mark.parametrize(
    ("normsys", "histosys"), [("code4", "code4p"), ("code1", "code0"), ("code4", "code2")]
)
def test_interpolation_codes_and_clipping_are_honoured(normsys, histosys, clip):
    codes = {"normsys": {"interpcode": normsys}, "histosys": {"interpcode": histosys}}
    pdf, data = pyhf_pair(every_modifier(), modifier_settings=codes, **clip)
    model, rng = hepgof.from_pyhf(pdf, data), np.random.default_rng(0)
    for values in (random_values(pdf, rng) for _ in range(5)):
        assert model.expected(values) == pytest.approx(pdf.expected_data(values), rel=1e-10)
        steps = 1e-6 * np.eye(values.size)
        slope = [
            (pyhf_deviance(pdf, data, values + s) - pyhf_deviance(pdf, data, values - s)) / 2e-6
            for s in steps
        ]
        assert compiled(model).objective(values[None], compiled(model).observed).gradient[
            0
        ] == pytest.approx(slope, abs=1e-3)


@pytest.mark.kernels
@pytest.mark.parametrize("codes", [("code4", "code4p"), ("code1", "code0")])
def test_the_minimum_is_migrads_on_pyhfs_likelihood(codes):
    settings = {
        kind: {"interpcode": c} for kind, c in zip(("normsys", "histosys"), codes, strict=True)
    }
    pdf, data = pyhf_pair(every_modifier(3), modifier_settings=settings)
    found = hepgof.fit(pdf, data)
    assert found.deviance == pytest.approx(pyhf_deviance(pdf, data, list(found.values.values())))
    assert found.deviance < migrad_deviance(pdf, data) + 1e-3


def test_a_custom_modifier_goes_through_pyhf(pyhf_backend):
    from cases import PEAK, falling

    from hepgof.shapes import Exponential

    ours = hepgof.spectrum(falling(8, mu=1), background=Exponential(), signal=PEAK)
    pdf, data = ours.to_pyhf()
    pyhf_backend.set_backend("numpy", precision="32b")
    foreign = hepgof.from_pyhf(pdf, data)
    assert hepgof.fit(foreign).deviance == pytest.approx(hepgof.fit(ours).deviance, abs=1e-4)
    assert pyhf.tensorlib.precision == "32b"
    with pytest.raises(InputError, match="custom modifier"):
        foreign.to_pyhf()


def test_pyhfs_backend_and_the_global_seed_are_left_alone(pyhf_backend):
    wanted, state = hepgof.gof(every_modifier(), toys=50), np.random.get_state()[1].copy()  # noqa: NPY002
    pyhf_backend.set_backend("numpy", precision="32b")
    assert np.array_equal(
        hepgof.gof(pyhf.Workspace(every_modifier()), toys=50)["ks"].samples, wanted["ks"].samples
    )
    assert pyhf.tensorlib.precision == "32b"
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_a_constraint_is_measured_from_its_auxiliary_datum():
    rate = ("n", "normsys", {"lo": 0.9, "hi": 1.1})
    spec = workspace({"c": ([110], sample("b", [100], rate))}, [{"name": "n", "auxdata": [1.0]}])
    found = hepgof.gof(spec, toys=0)
    assert found.fit.values["n"] == pytest.approx(1, abs=1e-4)
    assert found["saturated"].statistic == pytest.approx(0, abs=1e-8)


def test_fixed_and_constrained_parameters_cost_no_degree_of_freedom():
    rate = ("n", "normsys", {"lo": 0.9, "hi": 1.1})
    spec = workspace({"c": ([11, 9, 14], sample("b", [10] * 3, rate), sample("s", [1, 2, 3], MU))})
    assert (hepgof.fit(spec).ndof, hepgof.fit(spec, fixed={"mu": 0}).ndof) == (2, 3)


def test_a_fixed_lumi_adds_nothing_to_the_toys():
    lumi = {
        "name": "lumi",
        "auxdata": [1.0],
        "sigmas": [0.02],
        "bounds": [[0.5, 1.5]],
        "inits": [1.01],
        "fixed": True,
    }
    spec = workspace({"c": ([505] * 3, sample("b", [500] * 3, ("lumi", "lumi", None)))}, [lumi])
    found = hepgof.gof(spec, toys=4000)
    assert found["saturated"].samples.mean() == pytest.approx(3, abs=0.15)
    assert found["saturated"].statistic == pytest.approx(0, abs=1e-9)
    assert found.fit.deviance == pytest.approx(0.25)


def test_one_bin_and_one_factor_leave_nothing_to_test():
    found = hepgof.gof(workspace({"c": ([7], sample("s", [5], MU))}), toys=100)
    assert found["saturated"].statistic == pytest.approx(0, abs=1e-8)
    assert found["saturated"].asymptotic_pvalue is None
    assert "no degree of freedom" in found["saturated"].reason
    assert found["ks"].pvalue is None
    assert "more than one bin" in found["ks"].reason


@pytest.mark.parametrize(
    ("counts", "nominal", "error"),
    [
        ([3, 1], [2, 2], 1.0),
        ([103, 95], [100, 100], 3e-6),
        ([0, 1], [0.25, 0.25], 0.3),
        ([5.3e6, 3.1e6], [4e6, 4e6], 0.2),
    ],
    ids=["100% shapesys", "auxiliary datum of 1e11", "half an event", "millions of events"],
)
def test_extreme_shapesys_match_the_closed_form(counts, nominal, error):
    n, b = np.array(counts, float), np.array(nominal, float)
    spec = workspace({"c": (n, sample("b", b, ("u", "shapesys", (error * b).tolist())))})
    found, tau = hepgof.gof(spec, toys=500), error**-2
    gamma = (n + tau) / (b + tau)
    wanted = hepgof.stats.saturated(n, gamma * b) + hepgof.stats.saturated([tau, tau], gamma * tau)
    assert found["saturated"].statistic == pytest.approx(wanted, abs=1e-5)
    assert found.failed == 0
    assert all(
        np.isfinite(test.samples).all() and test.samples.size == 500
        for test in found.tests.values()
    )


def test_a_bin_that_expects_nothing():
    assert hepgof.fit(workspace({"c": ([4, 0, 6], sample("b", [5, 0, 5]))})).ndof == 2
    with pytest.raises(InputError, match="channel 'c', bin 1"):
        hepgof.gof(workspace({"c": ([4, 2, 6], sample("b", [5, 0, 5]))}))


@pytest.mark.kernels
def test_a_negative_signal_stops_where_a_rate_reaches_zero():
    spec = workspace(
        {"c": ([0, 0, 5], sample("b", [1, 2, 5]), sample("s", [2, 1, 0], MU))},
        [{"name": "mu", "bounds": [[-10, 10]]}],
    )
    found = hepgof.fit(spec)
    assert found.values["mu"] == pytest.approx(-0.5, abs=1e-4)
    assert found.expected["c"].values().min() >= 0


def test_a_negative_sample_a_partial_staterror_and_fractional_data():
    stat = ("stat", "staterror", [1.0, 0.0])
    spec = workspace({"c": ([7.5, 1e-8], sample("a", [10, 3], stat), sample("i", [-2, -1]))})
    model = hepgof.from_pyhf(spec)
    assert model.poi is None
    assert hepgof.fit(model).fixed == ("stat[1]",)
    pdf, data = pyhf_pair(spec)
    assert hepgof.fit(model).deviance == pytest.approx(
        pyhf_deviance(pdf, data, [*hepgof.fit(model).values.values()])
    )


def test_sampling_has_the_right_moments_and_models_pickle():
    model = pickle.loads(pickle.dumps(hepgof.from_pyhf(every_modifier())))
    toys, mean = model.sample({"mu": 2}, 4000, seed=1), model.expected({"mu": 2})
    assert toys.shape == (4000, len(model.data))
    assert (abs(toys.mean(axis=0) - mean) < 4.5 * toys.std(axis=0) / 4000**0.5).all()
    assert toys[:, :11].var(axis=0) == pytest.approx(mean[:11], rel=0.1)
    assert "3 channel(s)" in repr(model)


def test_a_thousand_models_leave_no_memory_behind():
    from cases import falling

    def build(count):
        for seed in range(count):
            compiled(
                hepgof.spectrum(falling(seed=seed), background=hepgof.shapes.Bernstein(2))
            ).ndof([])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -build(20) + build(1000) < 200_000
    finally:
        tracemalloc.stop()


def test_the_measurement_and_other_data_can_be_chosen():
    spec = counting(12, 2, 10)
    spec["measurements"].append(
        {
            "name": "held",
            "config": {"poi": "mu", "parameters": [{"name": "mu", "fixed": True, "inits": [3]}]},
        }
    )
    assert hepgof.fit(hepgof.from_pyhf(spec, measurement="held")).values == {"mu": 3}
    assert hepgof.fit(hepgof.from_pyhf(spec, measurement="held"), fixed={"mu": None}).values[
        "mu"
    ] == pytest.approx(1)
    assert hepgof.fit(spec, [14]).values["mu"] == pytest.approx(2)
    assert hepgof.fit(pyhf_pair(spec)).values["mu"] == pytest.approx(1)


SR = ("channels", 0, "samples")


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("observations", 0, "data", 1), -1, "channel 'SR', bin 1: -1 is negative"),
        (("observations", 0, "data", 1), float("nan"), "bin 1: nan"),
        (("observations", 0, "data", 1), 1e30, "above the limit"),
        (("observations", 0, "data"), [1], "5 bins and 1 observed"),
        (("observations", 0, "name"), "other", "'SR' has no observation"),
        (("channels", 1, "name"), "SR", "defined twice"),
        ((*SR, 0, "data", 0), "many", r"samples\['a'\].data"),
        ((*SR, 0, "modifiers", 1, "data"), {"lo": 0.9}, "'hi' is a required"),
        ((*SR, 0, "modifiers", 1, "type"), "NormSys", "'NormSys'; choose from"),
        ((*SR, 0, "modifiers", 1, "data", "lo"), 0, "must be positive"),
        ((*SR, 0, "modifiers", 0, "data", "lo_data"), [1], "has 1 bins"),
        ((*SR, 0, "modifiers", 0, "name"), "mu", "another kind"),
        ((*SR, 0), sample("a", [1]), "5 bins and sample 'a' has 1"),
        ((*SR, 1, "modifiers", 0, "name"), "sys_CR", "cannot be shared"),
        (("measurements", 0, "config", "parameters"), [], "lumi modifier needs"),
        (("measurements", 0, "config", "parameters", 0, "inits"), [9], "outside its bounds"),
        (("measurements", 0, "config", "parameters", 0, "sigmas"), [0], "not positive"),
        (("measurements", 0, "config", "parameters", 0, "inits"), [1, 1], "has shape"),
        (("measurements", 0, "config", "parameters", 0, "factors"), [1], "no use for"),
        (("version",), 2, "not a valid pyhf workspace"),
    ],
)
def test_a_bad_workspace_names_its_fault(path, value, message):
    node = spec = copy.deepcopy(every_modifier())
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    with pytest.raises(InputError, match=message):
        hepgof.fit(spec)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: hepgof.fit(s, fixed={"nu": 0}), "unknown parameter 'nu'.*'mu'"),
        (lambda s: hepgof.fit(s, fixed={"mu": np.nan}), "finite number"),
        (lambda s: hepgof.fit(s, fixed=["mu"]), "map names to values"),
        (lambda s: hepgof.fit(s, [1, 2]), "11 counts"),
        (lambda s: hepgof.fit(hepgof.from_pyhf(s), [1, 2]), "11 counts"),
        (lambda s: hepgof.fit(hepgof.from_pyhf(s), [[1, 2]]), "flat list"),
        (lambda s: hepgof.fit(pyhf_pair(s)[0]), "pass its data"),
        (lambda s: hepgof.fit(3), "expected a hepgof.Model"),
        (lambda s: hepgof.from_pyhf(3), "expected a pyhf workspace"),
        (lambda s: hepgof.from_pyhf(s, blind="ZR"), "'ZR'"),
        (lambda s: hepgof.from_pyhf(s, measurement="x"), "unknown measurement"),
        (lambda s: hepgof.from_pyhf(s, axes={"ZR": [0, 1]}), "unknown channel"),
        (lambda s: hepgof.from_pyhf(s, axes={"SR": [0, 1]}), "its axis has 1"),
        (
            lambda s: hepgof.from_pyhf(s, backgrounds={"SR": hepgof.shapes.Bernstein(1)}),
            "pass axes=",
        ),
        (lambda s: hepgof.gof(s, blind=["SR", "CR", "VR"]), "no bin is left"),
        (lambda s: hepgof.gof(s, likelihood="neyman"), "Poisson likelihood"),
        (lambda s: hepgof.from_pyhf(s).sample([1], 1), "1 values for"),
        (lambda s: hepgof.from_pyhf(s).sample({"mu": -99}, 1), "expects -"),
        (lambda s: hepgof.from_pyhf(s).choose(0), "no envelope"),
        (lambda s: hepgof.fit_many(s, np.empty((0, 11))), "no datasets"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call(every_modifier())


def test_a_blind_signal_is_held_at_zero_however_the_model_is_hidden():
    spec = hepgof.examples.workspace()
    built, later = hepgof.from_pyhf(spec, blind="SR"), hepgof.from_pyhf(spec)
    fits = hepgof.fit(built), hepgof.gof(later, blind="SR", toys=0).fit
    assert fits[0].values == fits[1].values
    assert fits[0].values["mu"] == 0
    assert hepgof.fit(built, fixed={"mu": 1}).values["mu"] == 1
