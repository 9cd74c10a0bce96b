"""Transfer factors, against SciPy and closed forms."""

import hist
import numpy as np
import pytest
from scipy import optimize, special, stats

import hepgof
from hepgof import Envelope, InputError, Sample
from hepgof.builders.variations import with_backgrounds
from hepgof.models.model import Model, compiled
from hepgof.shapes import Bernstein, Custom, Exponential, ExpPolynomial, Gaussian, Polynomial

AXES = hist.axis.Regular(6, 40, 160, name="mass"), hist.axis.Variable([4, 5, 7, 10], name="pt")
U, V = np.meshgrid((np.arange(6) + 0.5) / 6, np.array([0.5, 2, 4.5]) / 6, indexing="ij")
YIELDS, RATIO = 4000 * np.exp(-2 * U - V), 0.1 + 0.1 * U + 0.05 * U * V
PEAK = 40 * np.exp(-(((U - 0.45) / 0.15) ** 2))
PASS, FAIL = np.random.default_rng(0).poisson([RATIO * YIELDS + PEAK, YIELDS + 2 * PEAK])


def h(counts):
    return hist.Hist(*AXES, data=np.array(counts, float))


def weighted(values, variances):
    found = hist.Hist(*AXES, storage="weight")
    found[...] = np.stack([values, variances], axis=-1)
    return found


def model(factor, passing=PASS, failing=FAIL, **options):
    return hepgof.transfer_factor(h(passing), h(failing), factor=factor, **options)


def least_deviance(passing, failing, ratio, start):
    """Minimise with the yields in closed form: q = (pass + fail) / (1 + T)."""

    def deviance(values):
        yields = (passing + failing) / (1 + ratio(*values))
        return 2 * special.kl_div([passing, failing], [ratio(*values) * yields, yields]).sum()

    return optimize.minimize(deviance, start, method="Nelder-Mead", options={"xatol": 1e-8}).fun


def bilinear(a, b, c, d):
    return a + b * U + c * V + d * U * V


@pytest.mark.parametrize(
    ("factor", "ratio", "start"),
    [
        (Polynomial((1, 1)), bilinear, [0.1] * 4),
        (Bernstein((1, 1)), bilinear, [0.1] * 4),
        (Custom(lambda u, v, a, b, c, d: a + b * u + c * v + d * u * v), bilinear, [0.1] * 4),
        (ExpPolynomial((1, 0)), lambda a, b: a * np.exp(b * U), [0.1, 0.5]),
        (
            Exponential() * Polynomial(1),
            lambda a, b, c: np.exp(a * U) * (b + c * V),
            [0.5, 0.1, 0.1],
        ),
    ],
    ids=["polynomial", "bernstein", "custom", "exponential", "product"],
)
def test_the_minimum_is_scipys(factor, ratio, start):
    found = hepgof.fit(model(factor))
    assert found.deviance == pytest.approx(least_deviance(PASS, FAIL, ratio, start), abs=1e-3)
    assert found.ndof == 18 - len(start)


def test_bernstein_coefficients_are_ratios_and_the_map_is_saved(tmp_path):
    valid = U + V < 1.3
    passing = np.where(valid, RATIO * YIELDS, np.nan)
    found = hepgof.fit(model(Bernstein((1, 1)), passing, YIELDS, valid=valid))
    corners = [found.values[f"pass.c{each}"] for each in ("0_0", "0_1", "1_0", "1_1")]
    assert corners == pytest.approx([0.1, 0.1, 0.2, 0.25], abs=1e-4)
    hepgof.save(found, tmp_path / "fit.json")
    channels = hepgof.load(tmp_path / "fit.json").channels
    wanted = np.where(valid, RATIO, np.nan).ravel()
    assert channels["pass"].factor == pytest.approx(wanted, abs=1e-4, nan_ok=True)
    assert channels["fail"].factor is None


def test_empty_bins_are_ordinary():
    passing, failing = np.random.default_rng(1).poisson([RATIO * YIELDS / 300, YIELDS / 1000])
    assert ((failing == 0) & (passing > 0)).any()
    assert (failing + passing == 0).any()
    sparse = model(Polynomial((0, 0)), passing, failing)
    wanted = least_deviance(passing, failing, lambda a: a, [0.3])
    assert hepgof.fit(sparse).deviance == pytest.approx(wanted, abs=1e-3)
    assert hepgof.gof(sparse, tests=["saturated"], toys=200, seed=1, workers=1).failed == 0


def test_known_samples_and_signal_in_both_regions():
    top = [
        Sample(h(k * V), variations={"JES": (h(k * V * U), h(k * V * (2 - U)))}) for k in (9, 90)
    ]
    found = hepgof.fit(
        model(
            Polynomial((1, 1)),
            RATIO * YIELDS + 9 * V + 1.5 * PEAK + 3,
            YIELDS + 90 * V + 3 * PEAK,
            background=({"top": top[0], "w": h(np.full(U.shape, 3))}, [top[1]]),
            signal=(h(PEAK), h(2 * PEAK)),
        )
    )
    assert [found.values["mu"], found.values["JES"], found.deviance] == pytest.approx(
        [1.5, 0, 0], abs=2e-3
    )


def test_invalid_bins_are_neither_used_nor_blind():
    valid = U + V < 1.3
    found = hepgof.fit(
        model(
            Polynomial((1, 0)),
            valid=valid,
            background=(weighted(5 * V, V), None),
            signal=(Gaussian(90, 10, events=50) * Gaussian(6, 3), None),
            coordinates=(np.where(valid, U, np.nan), V),
        )
    )
    for channel in found.channels.values():
        assert (channel.used == valid.ravel()).all()
        assert not channel.blind.any()
        assert not channel.expected[~valid.ravel()].any()
    assert found.ndof == valid.sum() - 3
    assert len(found.constraints) == valid.sum()


def test_a_blind_window_hides_the_pass_region_alone():
    options = {"blind": (80, 120), "signal": (h(PEAK), h(100 * V + 50 * PEAK))}
    window = (U > 1 / 3) & (U < 2 / 3)
    found, other = (
        hepgof.fit(model(Polynomial((1, 1)), np.where(window, x, PASS), **options))
        for x in (PASS, np.nan)
    )
    assert found.values == other.values
    assert "mu" in found.fixed
    assert [each.blind.sum() for each in found.channels.values()] == [6, 0]
    assert found.channels["pass"].factor == pytest.approx(RATIO.ravel(), rel=0.15)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_coordinates_in_any_form_and_unit(unit):
    wanted = least_deviance(PASS, FAIL, lambda a, b: a + b * (U - V), [0.1, 0.01])
    for coordinates in (
        unit * (U - V),
        [unit * (U - V).ravel()],
        lambda mass, pt: unit * (mass / 120 - pt / 6),
    ):
        found = hepgof.fit(model(Polynomial(1), coordinates=coordinates))
        assert found.deviance == pytest.approx(wanted, abs=1e-3)


def test_several_pass_regions_share_the_yields():
    loose = np.random.default_rng(2).poisson(0.5 * YIELDS)
    passing = {"tight": h(PASS), "loose": h(loose)}
    found = hepgof.fit(hepgof.transfer_factor(passing, h(FAIL), factor=Polynomial((0, 0))))
    table = stats.chi2_contingency(np.reshape([PASS, loose, FAIL], (3, -1)), lambda_=0)
    assert (found.deviance, found.ndof) == (pytest.approx(table.statistic, abs=1e-3), table.dof)

    def total(tight, loose):
        factors, signals = {"tight": tight, "loose": loose}, ({"tight": h(PEAK)}, None)
        found = hepgof.fit(hepgof.transfer_factor(passing, h(FAIL), factor=factors, signal=signals))
        return found.deviance + found.penalty

    shapes = Polynomial((0, 0)), Polynomial((1, 0))
    best = min(total(a, b) + a.degree[0] + b.degree[0] + 2 for a in shapes for b in shapes)
    assert total(Envelope(shapes), Envelope(shapes)) == pytest.approx(best, abs=1e-3)


def test_coffea_histograms():
    categories = {
        "dataset": ["data", "top", "higgs"],
        "region": ["tight", "loose", "fail"],
        "systematic": ["nominal", "JESUp", "JESDown"],
    }
    whole = hist.Hist(*(hist.axis.StrCategory(x, name=n) for n, x in categories.items()), *AXES)
    for region, factor in zip(categories["region"], (RATIO, 0.5, 1), strict=True):
        whole["data", region, "nominal", :, :] = factor * YIELDS + 20 * V + 2 * PEAK
        whole["higgs", region, "nominal", :, :] = PEAK
        for name, size in zip(categories["systematic"], (20, 22, 18), strict=True):
            whole["top", region, name, :, :] = size * V
    passing, failing = whole[{"region": slice(0, 2)}], whole[{"region": "fail"}]
    built = hepgof.transfer_factor(
        *(each[{"dataset": "data"}] for each in (passing, failing)),
        factor=Polynomial((1, 1)),
        background=(passing, failing),
        signal=("higgs", "higgs"),
    )
    assert (built.channels, "JES" in built.parameters) == (["tight", "loose", "fail"], True)
    assert hepgof.fit(built).values["mu"] == pytest.approx(2, abs=2e-3)


def simulated_ratio(factor):
    passing, failing = RATIO * YIELDS, YIELDS
    pair = weighted(passing, 2 * passing), weighted(failing, 2 * failing)
    return hepgof.fit_ratio(hepgof.transfer_factor(*pair, factor=factor))


def test_a_simulated_ratio_has_the_error_of_a_weighted_fit():
    ratio = simulated_ratio(Bernstein((1, 1)))
    design = np.reshape([U**0, U, V, U * V], (4, -1))
    weights = (YIELDS / (2 * RATIO * (1 + RATIO))).ravel()
    wanted = design.T @ np.linalg.inv(design * weights @ design.T) @ design
    assert ratio.values == pytest.approx(RATIO.ravel(), rel=1e-3)
    assert ratio.shifts.T @ ratio.shifts == pytest.approx(wanted, abs=3e-3 * wanted.max())
    assert ratio.errors == pytest.approx(wanted.diagonal() ** 0.5, rel=3e-3)


def test_a_residual_shape_multiplies_the_simulated_ratio():
    ratio, truth = simulated_ratio(Polynomial((1, 1))), RATIO * (1 + 3 * V)
    shapes = Envelope([Polynomial((0, 0)), Polynomial((0, 1))])
    found = hepgof.fit(model(ratio * shapes, truth * YIELDS, YIELDS))
    assert (found.choice, len(found.pulls)) == ({"pass": "Polynomial((0, 1))"}, 4)
    assert found.channels["pass"].factor == pytest.approx(truth.ravel(), rel=2e-3)


@pytest.mark.parametrize("simulated", [False, True])
def test_another_factor_takes_its_place_after_a_combination(simulated):
    def years(shape):
        factor = simulated_ratio(Polynomial((1, 0))) * shape if simulated else shape
        return hepgof.combine({year: model(factor) for year in ("2017", "2018")})

    shapes = dict.fromkeys(("2017_pass", "2018_pass"), Bernstein((1, 1)))
    replaced = Model(with_backgrounds(compiled(years(Polynomial((0, 0)))), shapes))
    wanted = years(Bernstein((1, 1)))
    assert sorted(replaced.parameters) == sorted(wanted.parameters)
    assert hepgof.fit(replaced).deviance == pytest.approx(hepgof.fit(wanted).deviance, abs=1e-4)


def test_too_low_an_order_is_biased():
    curved = np.random.default_rng(3).poisson(YIELDS * (0.1 + 0.4 * U * (1 - U)))
    truth = [Polynomial((2, 0))]
    low, right = (
        hepgof.bias_study(
            model(Polynomial((n, 0)), curved, signal=(h(PEAK), None)),
            truths=truth,
            toys=100,
            seed=1,
            workers=1,
        ).rows[0]
        for n in (1, 2)
    )
    assert low.pulls.mean() > 2
    assert abs(right.pulls.mean()) < 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factor": Polynomial(1)}, "give an order for each"),
        ({"factor": Polynomial}, "is a family"),
        ({"factor": None}, "is None"),
        ({"factor": [Polynomial((0, 0))]}, "Envelope"),
        ({"factor": {"tight": Polynomial((0, 0))}}, "pass region"),
        ({"background": h(V)}, "must be a pair"),
        ({"background": (Envelope([Polynomial((0, 0))]), None)}, "cannot be an envelope"),
        ({"coordinates": (U.T, V)}, "shape"),
        ({"coordinates": (U * np.nan, V)}, "coordinate 0"),
        ({"coordinates": 3}, "arrays over the bins"),
        ({"valid": U > 1}, "True in some"),
        ({"blind": "fail"}, "to blind"),
        ({"failing": 0 * FAIL}, "fail region is empty"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        model(**{"factor": Polynomial((1, 1))} | options)


def test_a_simulated_ratio_is_used_as_it_must_be():
    ratio = simulated_ratio(Polynomial((0, 0)))
    for wrong, message in (
        (lambda: model(ratio), "alone"),
        (lambda: model(Envelope([ratio * Polynomial((0, 0))])), "stands outside"),
        (lambda: ratio * 2, "one shape or envelope"),
        (lambda: hepgof.fit_ratio(hepgof.abcd(1, 2, 3, 4)), "from transfer_factor"),
        (lambda: hepgof.fit_ratio(model(Polynomial((0, 0))), region="tight"), "pass region"),
    ):
        with pytest.raises(InputError, match=message):
            wrong()
