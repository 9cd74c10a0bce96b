"""Published workspaces and spectra, and results of Combine and of the envelope paper."""

from functools import partial

import jsonpatch
import numpy as np
import pyhf
import pytest
from cases import migrad, poisson_deviance, pyhf_pair

import hepgof
from hepgof.models.model import compiled
from hepgof.shapes import (
    Bernstein,
    Custom,
    Dijet,
    Exponential,
    ExpPolynomial,
    Gaussian,
    Laurent,
    Polynomial,
    PowerLaw,
    Shifted,
)
from hepgof.shapes.base import Grid

slow = pytest.mark.slow
QUICK = [
    "cabinetry_example",
    "root_DataDriven",
    "displaced_leptons",
    "3L_RJR",
    "sbottom_A",
    "agc_ttbar",
    "ttZ_3l",
]
LARGE = [
    "1Lbb_700_250",
    "3L_offshell",
    "agc_ttbar_ml",
    "cms_ttgamma_2l",
    "compressed_ewkinos",
    "ttbar_ljets",
]
WORKSPACES = [*QUICK, *(pytest.param(name, marks=slow) for name in LARGE)]


@pytest.mark.parametrize("name", WORKSPACES)
def test_workspaces_have_pyhfs_rates_and_the_known_minimum(reference, name):
    spec, known = reference(f"workspaces/{name}.json"), reference("workspace_minima.json")[name]
    (pdf, _), model, rng = pyhf_pair(spec), hepgof.from_pyhf(spec), np.random.default_rng(0)
    low, high = np.transpose(pdf.config.suggested_bounds())
    values = np.clip(
        pdf.config.suggested_init() + rng.normal(size=low.size) * np.where(low < 0, 1, 0.05),
        low,
        high,
    )
    assert model.expected(values) == pytest.approx(pdf.expected_data(values), rel=1e-10, abs=1e-10)
    found = hepgof.gof(model)
    assert found["saturated"].statistic < known["deviance"] + 0.002
    assert found.ndof == known["ndof"]
    assert found.failed <= 2


@slow
def test_toys_of_all_workspaces_fit_as_well_as_with_migrad(reference):
    worse = 0
    for name in QUICK + LARGE:
        model = hepgof.from_pyhf(reference(f"workspaces/{name}.json"))
        toys = model.sample(hepgof.fit(model).values, 100)
        ours, theirs = (
            hepgof.fit_many(model, toys, minimizer=m).deviance for m in ("batched", "minuit")
        )
        excess = (ours - theirs)[np.isfinite(theirs)]
        print(f"{name}: mean excess {excess.mean():.2g}, {np.sum(excess > 0.01)} above 0.01")
        assert excess.mean() < 1e-6
        worse += np.sum(excess > 0.01)
    assert worse <= 0.03 * 1300


def test_cabinetrys_asymptotic_p_value(reference):
    found = hepgof.gof(reference("workspaces/cabinetry_example.json"), toys=0)
    assert found["saturated"].asymptotic_pvalue == pytest.approx(0.24679, abs=1e-4)


@pytest.mark.parametrize("name", ["expo20", "lowcount30", "slope40", "staterror10", "threechan60"])
def test_goodness_of_fit_is_combines(reference, name):
    case = reference(f"combine/gof_{name}.json")
    found = hepgof.gof(case["workspace"], toys=10_000)
    for theirs in ("saturated", "KS", "AD"):
        test, toys = found[theirs.lower()], case["combine"][theirs]["toys"]
        assert test.statistic == pytest.approx(case["exact"][theirs], abs=1e-3)
        assert test.pvalue == pytest.approx(
            toys["p_value"], abs=3 * np.hypot(toys["p_error"], np.ptp(test.pvalue_interval) / 2)
        )


def spectrum(reference, name, unit=1):
    content = reference(f"spectra/{name}.json")
    return np.array(content["counts"], float), unit * np.array(content["edges"], float)


def paper(reference, background, unit=1):
    signal = Gaussian(125 * unit, 1.19 * unit, events=50.8)
    return hepgof.spectrum(
        spectrum(reference, "envelope_paper_toy_hgg", unit), background=background, signal=signal
    )


PAPER = {
    PowerLaw(1): (0.930, 204.440),
    Laurent(2): (0.933, 204.450),
    Exponential(1): (0.726, 204.962),
    Polynomial(1): (0.010, 241.434),
    Polynomial(2): (0.696, 205.348),
    Polynomial(3): (0.951, 203.834),
    Polynomial(4): (0.966, 201.810),
    Polynomial(5): (1.096, 201.517),
}
FOUR = hepgof.Envelope(list(PAPER)[:4])


@pytest.mark.parametrize("unit", [1, 1000])
def test_single_functions(reference, unit):
    for shape, (mu, deviance) in PAPER.items():
        found = hepgof.fit(paper(reference, shape, unit))
        assert (found.values["mu"], found.deviance) == (
            pytest.approx(mu, abs=0.005),
            pytest.approx(deviance, abs=0.01),
        )
    for name, wanted in (
        ("cms_dijet_137fb", [41.302, 41.300, 40.923]),
        ("atlas_dijet_139fb", [144.494, 123.770, 118.483]),
    ):
        models = (
            hepgof.spectrum(
                spectrum(reference, name, unit), background=Dijet(k, sqrt_s=13000 * unit)
            )
            for k in (3, 4, 5)
        )
        assert [hepgof.fit(model).deviance for model in models] == pytest.approx(wanted, abs=0.01)


SPECTRA = [
    "atlas_dijet_139fb",
    "atlas_diphoton_750",
    "cms_dijet_137fb",
    "cms_dimuon_1b",
    "cms_diphoton_highmass_ebeb",
    "envelope_paper_toy_hgg",
    "pybumphunter_example",
]


@slow
@pytest.mark.parametrize("name", SPECTRA)
def test_every_family_reaches_the_best_of_twenty_migrad_starts(reference, name):
    (counts, edges), rng = spectrum(reference, name), np.random.default_rng(0)
    shapes = [f(k) for f in (Polynomial, Bernstein, ExpPolynomial) for k in range(6)] + [
        Exponential(k) for k in (1, 2, 3)
    ]
    if edges[0] > 0:
        shapes += [f(k) for f in (Laurent, partial(Dijet, sqrt_s=13000)) for k in range(1, 7)] + [
            PowerLaw(k) for k in (1, 2, 3)
        ]
    for shape in shapes:
        found = hepgof.fit(hepgof.spectrum((counts, edges), background=shape))
        curve = shape.on(Grid(edges, counts, np.ones(counts.size, bool)))
        start, low, high, scale = np.transpose(
            [(p.start, p.low, p.high, p.scale) for p in curve.parameters]
        )

        def cost(p):
            return poisson_deviance(counts, curve(p[None]).total[0])  # noqa: B023

        with np.errstate(all="ignore"):
            spread = np.where(np.isinf(scale), 0.2, 1 + abs(start))
            starts = np.clip(
                start + spread * rng.normal(size=(20, start.size)), low + 1e-3, high - 1e-3
            )
            best = np.nanmin(
                [migrad(cost, each, [*zip(low, high, strict=True)]).fval for each in starts]
            )
        assert found.deviance < best + 0.01, shape


def test_the_papers_envelopes(reference):
    for members, end in ((FOUR, 1.936), (hepgof.Envelope(list(PAPER)), 2.135)):
        scan = hepgof.scan(paper(reference, members))
        assert (*scan.interval(), *scan.interval(0.9545)) == pytest.approx(
            (0.392, 1.426, -0.159, end), abs=0.005
        )
    assert hepgof.significance(paper(reference, FOUR)).z == pytest.approx(1.685, abs=1e-3)


def test_the_papers_p_value_correction(reference):
    from hepgof.fitting.members import pvalue_correction

    for scan in reference("envelope_paper/profile_scans.json")["scans"].values():
        ours = pvalue_correction(
            np.array(scan["Lambda"]), 160, np.full(len(scan["Lambda"]), scan["n_par"])
        )
        assert ours == pytest.approx(scan["exact_pvalue_correction"], abs=0.01)


def test_the_papers_biases(reference):
    truths = ["Exponential(1)", "PowerLaw(1)"]
    study = hepgof.bias_study(
        paper(reference, FOUR), truths=truths, injected=[1], toys=5000, singles=True
    )
    rows = {(row.truth, row.fit): row for row in study.rows}
    cases = [truths, truths[::-1], (truths[0], "envelope"), (truths[1], "envelope")]
    assert [rows[tuple(case)].mean_pull for case in cases] == pytest.approx(
        [0.38, -0.47, 0.09, -0.16], abs=0.08
    )
    assert [rows[truth, "envelope"].coverage for truth in truths] == pytest.approx(
        [0.68, 0.68], abs=0.025
    )


def combine_model(case):
    (category,), modifiers = case["categories"], []
    for name, kappa in (case.get("signal_lnN") or {}).items():
        low, high = (
            map(float, kappa.split("/")) if "/" in str(kappa) else (1 / float(kappa), float(kappa))
        )
        modifiers.append({"name": name, "type": "normsys", "data": {"lo": low, "hi": high}})
    mean, sigma, events = (category["signal"][key] for key in ("mean", "sigma", "yield_at_r1"))
    if case.get("signal_shape_nuisances"):
        mean, sigma = Shifted(mean, {"scale": 0.003}), Shifted(sigma, {"smear": 0.045})
    middle = Bernstein(2) if "bern2" in str(category["functions"]) else Polynomial(4)
    return hepgof.spectrum(
        (category["counts"], category["bin_edges"]),
        background=hepgof.Envelope([Exponential(), middle, PowerLaw()]),
        signal=Gaussian(mean, sigma, events=events),
        signal_modifiers=modifiers,
        centres=True,
    )


@pytest.mark.parametrize("name", ["toyhgg", "parametric_exercise_stat", "parametric_exercise_full"])
def test_envelopes_and_limits_are_combines(reference, name):
    case = reference(f"combine/envelope_{name}.json")
    model, theirs = combine_model(case), case["combine"]["envelope"]
    scan, limit = hepgof.scan(model), hepgof.upper_limit(model)
    assert scan.choice["spectrum"] == compiled(model).choices[0].members[theirs["best_index"][0]]
    wanted = theirs["best_r"], *theirs["interval_68"], *theirs["interval_95"]
    assert (scan.best, *scan.interval(), *scan.interval(0.95)) == pytest.approx(wanted, abs=0.01)
    assert limit.observed == pytest.approx(theirs["limits"]["observed"], rel=0.02)
    bands = [
        theirs["limits"][f"expected_{q}"] for q in ("0.025", "0.160", "0.500", "0.840", "0.975")
    ]
    assert limit.expected == pytest.approx(bands, rel=0.05)


def test_the_published_cls_of_sbottom(reference):
    patch = jsonpatch.JsonPatch(reference("workspaces/sbottom_A.patch_1300_205_60.json"))
    found = hepgof.hypotest(patch.apply(reference("workspaces/sbottom_A.json")), toys=0)
    assert found.observed == pytest.approx(0.2444, abs=1e-4)


@slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", QUICK + LARGE)
def test_cls_is_pyhfs(reference, name, pyhf_backend):
    pytest.importorskip("jax")
    spec = reference(f"workspaces/{name}.json")
    if hepgof.from_pyhf(spec).poi is None:
        pytest.skip("no parameter of interest")
    pyhf.set_backend("jax", pyhf.optimize.scipy_optimizer(tolerance=1e-9), precision="64b")
    pdf, data = pyhf_pair(spec)
    bounds = pdf.config.suggested_bounds()
    mu = hepgof.upper_limit(spec, cl=0.8, toys=0).observed
    bounds[pdf.config.poi_index] = 0, max(bounds[pdf.config.poi_index][1], 2 * mu)
    try:
        found = pyhf.infer.hypotest(mu, data, pdf, par_bounds=bounds, return_expected_set=True)
    except pyhf.exceptions.FailedMinimization:
        pytest.skip("pyhf's own fit fails")
    if not np.isfinite(theirs := np.array([found[0], *found[1]])).all():
        pytest.skip("pyhf's own result is NaN")
    ours = hepgof.hypotest(spec, strength=mu, toys=0)
    print(f"{name}: largest difference {abs((ours.observed, *ours.expected) - theirs).max():.1g}")
    assert (ours.observed, *ours.expected) == pytest.approx(theirs, abs=1e-3)


def test_the_diphoton_excess_of_2015(reference):
    data = spectrum(reference, "atlas_diphoton_750")
    background = Custom(lambda m, b=10, a=-2: (1 - (m / 13000) ** (1 / 3)) ** b * (m / 13000) ** a)

    def model_at(mass):
        return hepgof.spectrum(data, background=background, signal=Gaussian(mass, 0.01 * mass))

    found = hepgof.mass_scan(model_at, np.arange(250, 1700, 10), toys=0, limits=False)
    assert 720 <= found.best_mass <= 780
    assert found.local_z.max() == pytest.approx(3.5, abs=0.3)
