import hist
import numpy as np
import pyhf
import pytest
from cases import PEAK, falling, pyhf_deviance, pyhf_pair, sample, workspace
from hypothesis import given
from hypothesis import strategies as st

import hepgof
from hepgof import InputError, Sample
from hepgof.models.factors.base import Factor, Parameter, Values
from hepgof.models.model import compiled
from hepgof.shapes import (
    Bernstein,
    Custom,
    Dijet,
    DoubleCrystalBall,
    Exponential,
    Floating,
    Gaussian,
    PowerLaw,
    Shifted,
)

EDGES = np.arange(7.0)
TOP, JETS = np.array([90.0, 70, 50, 35, 20, 12]), np.array([60.0, 30, 15, 8, 5, 3])
GGH, VBF = np.array([1.0, 6, 14, 6, 1, 0]), np.array([0.0, 0, 1, 4, 9, 5])
DOWN, UP = TOP * np.linspace(1.1, 0.8, 6), TOP * np.linspace(0.93, 1.25, 6)
DATA = np.array([155.0, 112, 84, 57, 41, 18])
K, LUMI = Floating(1, name="k"), Floating(1, error=0.03, name="lumi")
MASS = Floating(125, 120, 130, name="mH")


def h(values):
    return values, EDGES


def weighted(values):
    filled = hist.new.Var(EDGES).Weight()
    filled[...] = np.stack([values, 0.3 * values], axis=-1)
    return filled


class Tilt(Factor):
    def evaluate(self, values, x=None):
        lever = np.linspace(-1, 1, 6)
        return Values(np.exp(values * lever), (np.exp(values * lever) * lever)[:, None])


def test_two_signals_with_variations_are_pyhfs(pyhf_backend):
    top = Sample(h(TOP), scale=LUMI * K, variations={"JES": (h(DOWN), h(UP))})
    jets = Sample(h(JETS), variations={"fakes": (0.8, 1.3)})
    model = hepgof.from_histograms(
        {"top": top, "jets": jets}, h(DATA), signal={"ggH": h(GGH), "VBF": h(VBF)}
    )
    shifts = "JES", "histosys", {"lo_data": DOWN.tolist(), "hi_data": UP.tolist()}
    samples = (
        sample("top", TOP, ("lumi", "lumi", None), ("k", "normfactor", None), shifts),
        sample("jets", JETS, ("fakes", "normsys", {"lo": 0.8, "hi": 1.3})),
        sample("ggH", GGH, ("mu_ggH", "normfactor", None)),
        sample("VBF", VBF, ("mu_VBF", "normfactor", None)),
    )
    lumi = {"name": "lumi", "auxdata": [1], "sigmas": [0.03], "bounds": [[0.5, 2]], "inits": [1]}
    pdf, data = pyhf_pair(workspace({"SR": (DATA, *samples)}, [lumi], "mu_ggH"))
    pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(tolerance=1e-4))
    best, found = pyhf.infer.mle.fit(data, pdf), hepgof.fit(model)
    assert model.pois == ("mu_ggH", "mu_VBF")
    assert found.deviance == pytest.approx(pyhf_deviance(pdf, data, best), abs=1e-4)
    assert found.values == pytest.approx(
        dict(zip(pdf.config.par_names, best, strict=True)), abs=5e-3
    )
    background = model.expected(found.values | {"mu_ggH": 0, "mu_VBF": 0})[:6]
    assert found.channels["histogram"].background == pytest.approx(background)


def products():
    scale = LUMI * K**2 / (1 + np.exp(-Floating(2, error=0.5, name="eff")))
    top = Sample(weighted(TOP), scale=scale, variations={"JES": (h(DOWN), h(UP))})
    jets = Sample(weighted(JETS), scale=2 * LUMI, modifiers=[Tilt([Parameter("tilt", 0.0)])])
    tails = DoubleCrystalBall(
        Shifted(MASS, {"JES": 0.002}), 1.5, Floating(1.2), Floating(4), 2, 5, events=50 * K
    )
    peaks = [Sample(tails, scale=LUMI), PEAK + 0.3 * Gaussian(MASS - 1, np.hypot(2, Floating(3)))]
    shapes = [Dijet(3, sqrt_s=13000), Gaussian(160, Floating(3))]
    return [
        hepgof.from_histograms([top, jets], h(DATA), signal=Sample(h(GGH), scale=np.sqrt(K))),
        hepgof.spectrum(falling(mu=1), background=shapes, signal=peaks, spurious=3),
    ]


@pytest.mark.parametrize("which", range(2))
@given(seed=st.integers(0, 1000))
def test_derivatives_of_products_are_finite_differences(which, seed):
    model = compiled(products()[which])
    units = np.minimum(model.limits[2], np.maximum(abs(model.start), model.units))
    point = model.start + units * np.random.default_rng(seed).uniform(0.01, 0.1, units.size)
    steps, data = np.diag(1e-5 * units), model.observed.repeat(units.size, axis=0)
    up, down = (model.objective(point + each, data).deviance for each in (steps, -steps))
    gradient = model.objective(point[None], model.observed).gradient[0]
    assert gradient * units == pytest.approx((up - down) / 2e-5, rel=1e-5, abs=1e-4)


@pytest.mark.parametrize("which", range(2))
def test_pyhf_gets_the_same_likelihood(which):
    model = products()[which].fix({"k": 1.1})
    found, (pdf, data) = hepgof.fit(model), model.to_pyhf()
    values = [found.values[name] for name in pdf.config.par_names]
    assert pyhf_deviance(pdf, data, values) == pytest.approx(found.deviance, abs=1e-6)


def test_a_covariance_is_the_gaussian_limit():
    # With a million events the Poisson part is small, and the deviance is r' (V + nu)^-1 r.
    nominal, rng = 1e5 * TOP, np.random.default_rng(0)
    root = 1e-3 * nominal[:, None] * rng.normal(size=(6, 4))
    data = np.round(nominal + root @ [1, -0.5, 0.3, 0.8] + 2 * np.sqrt(nominal))
    chi2 = (data - nominal) @ np.linalg.solve(root @ root.T + np.diag(nominal), data - nominal)
    found = hepgof.fit(Sample(h(nominal), covariance=root @ root.T), h(data))
    assert (len(found.values), found.deviance) == (4, pytest.approx(chi2, rel=3e-3))


def test_a_coffea_histogram_is_the_model_that_one_would_write_out():
    filled = hepgof.examples.coffea()

    def part(dataset, systematic="nominal"):
        return filled[{"dataset": dataset, "systematic": systematic}]

    def varied(dataset, **more):
        jes = part(dataset, "JESDown"), part(dataset, "JESUp")
        return Sample(part(dataset), variations={"JES": jes, **more})

    top = varied("top", btag=(part("top", "btag_down"), part("top", "btag_up")))
    written = hepgof.from_histograms(
        {"top": top, "jets": varied("jets")}, part("data"), signal=varied("zprime")
    )
    sliced = {name: filled[{"dataset": name}] for name in filled.axes["dataset"]}
    for model in (
        hepgof.from_histograms(filled, "data", signal="zprime"),
        hepgof.from_histograms(filled, sliced["data"], signal=["zprime"]),
        hepgof.from_histograms(
            [sliced["top"], sliced["jets"]], sliced["data"], signal=sliced["zprime"]
        ),
    ):
        assert model.channels == ["electron", "muon"]
        assert hepgof.fit(model).deviance == pytest.approx(hepgof.fit(written).deviance)


def test_backgrounds_add_and_signals_share_a_strength_or_not():
    counts, edges = falling(seed=None, mu=2)
    resonance = 300 * np.diff(hepgof.stats.special.ndtr((edges - 150) / 3))
    known = np.full(40, 20.0)
    data, background = (counts + resonance + known, edges), [Exponential(), Gaussian(150, 3)]
    halves = [0.5 * PEAK, 0.5 * PEAK]
    model = hepgof.spectrum(data, background=[*background, (known, edges)], signal=halves)
    assert hepgof.fit(model).values == pytest.approx(
        {
            "mu": 2,
            "spectrum.Exponential.norm1": 4000,
            "spectrum.Exponential.slope1": -1 / 35,
            "spectrum.Gaussian.norm": 300,
        },
        rel=1e-5,
    )
    members = hepgof.Envelope([PowerLaw(), Exponential()])
    model = hepgof.spectrum(
        (counts + resonance, edges),
        background={"continuum": members, "Z": Gaussian(150, 3)},
        signal={"low": PEAK, "high": Gaussian(170, 2, events=10)},
    )
    both = hepgof.combine([model, hepgof.spectrum(falling(), background=Bernstein(3), signal=PEAK)])
    assert both.pois == ("mu_low", "mu_high", "mu")
    assert hepgof.scan(both, parameter="mu_high").best == pytest.approx(0, abs=1e-3)
    assert (
        hepgof.bias_study(model, truths=[Bernstein(3)], injected=[1], toys=20).rows[0].failed == 0
    )


def test_a_spurious_signal_is_no_background():
    model = hepgof.spectrum(falling(mu=3), background=Exponential(), signal=PEAK, spurious=30)
    found = hepgof.fit(model, fixed={"mu": 1})
    assert found.values["spectrum.spurious"] > 1
    bare = model.expected(found.values | {"mu": 0, "spectrum.spurious": 0})[:40]
    assert found.channels["spectrum"].background == pytest.approx(bare)


def systematics(*labels, empty=()):
    filled = hist.new.StrCat(labels, name="systematic").Var(EDGES).Double()
    filled[...] = [TOP * (label not in empty) for label in labels]
    return filled


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        (lambda: systematics("nominal", "JESUp"), "'JESUp' has no partner 'JESDown'"),
        (lambda: systematics("nominal", "pu_down"), "no partner 'pu_up'"),
        (lambda: systematics("nominal", "other"), "'other' ends in neither"),
        (lambda: systematics("nominal", "aUp", "aDown", empty=["aUp"]), "partner 'aUp' is not"),
        (lambda: Sample(h(TOP), variations={"JES": (h(UP), (UP, EDGES + 1))}), "'JES'.*edges"),
        (lambda: Sample(h(TOP), variations={"JES": h(UP)[0]}), "'JES' must be a name with a pair"),
        (lambda: Sample(h(TOP), scale=np.log(K - 1)), "not finite"),
        (
            lambda: [Sample(h(TOP), scale=K), Sample(h(UP), scale=Floating(2, name="k"))],
            "'k' has two",
        ),
        (lambda: Sample(h(TOP), covariance=np.eye(5)), "shape"),
        (lambda: Sample(h(TOP), covariance=-np.eye(6)), "negative eigenvalue"),
        (lambda: Sample(Exponential(), covariance=np.eye(6)), "only a histogram"),
        (lambda: Sample([h(TOP), h(UP)]), "one source"),
        (lambda: Sample(Custom(lambda x, a=1: x**a), variations={"x": (h(UP), h(UP))}), "factors"),
    ],
)
def test_bad_samples_are_explained(prediction, message):
    with pytest.raises(InputError, match=message):
        hepgof.from_histograms(prediction(), h(DATA))
