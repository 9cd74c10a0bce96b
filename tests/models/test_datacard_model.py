"""The likelihood of a datacard, against a plain NumPy model and finite differences."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

import hepgof
from hepgof.axes import Axis, Histogram
from hepgof.builders.datacards import card as cards
from hepgof.builders.datacards.card import Card, Formula, Nuisance, Param, Variable, Variation
from hepgof.builders.datacards.model import build
from hepgof.fitting.absorbing import Absorbers
from hepgof.fitting.minimise import Precision, minimise
from hepgof.models.model import Model

AT = cards.Place("card.txt", 7)
AXIS = Axis(np.array([0.0, 10, 30, 60, 100]), label="mass")
NOMINAL = {"sig": [1.0, 6, 3, 0.5], "top": [60.0, 30, 4, 0.2], "qcd": [40.0, 10, 2, -0.1]}
ERRORS = {"sig": [0.1, 0.3, 0.2, 0.0], "top": [2.0, 2, 2, 0.3], "qcd": [3.0, 1, 0.4, 0.2]}
SHAPES = {
    ("jes", "top"): (1.0, [55.0, 33, 5, 0.5], [68.0, 29, 2, 0.01]),
    ("res", "top"): (0.5, [62.0, 27, 4, 0.1], [61.0, 35, 4.5, 0.2]),
    ("jes", "sig"): (2.0, [1.2, 5.5, 3, 0.4], [0.9, 6.2, 3.4, 0.6]),
    ("logs", "qcd"): (0.7, [36.0, 12, 0, 0.1], [45.0, 9, 1.5, 0.1]),
}
SETTINGS = {
    "plain": None,
    "stats": (10, False, 1),
    "unscaled": (30, True, 2),
    "off": (-1, False, 1),
}


def histogram(values, errors=0.0):
    return Histogram(np.array(values), (AXIS,), np.zeros(4) + np.square(errors))


def shape_row(name, kind, **others):
    varied = {
        process: Variation(scale, histogram(down), histogram(up))
        for (own, process), (scale, down, up) in SHAPES.items()
        if own == name
    }
    return Nuisance(name, kind, {("sr", p): x for p, x in (varied | others).items()}, AT)


def example(settings=None):
    columns = tuple(
        cards.Process(name, i, 1.005 * sum(values), histogram(values, ERRORS[name]), AT)
        for i, (name, values) in enumerate(NOMINAL.items())
    )
    mc_stats = settings and cards.MCStats(*settings, AT)
    counted = (cards.Process("top", 1, 50.0, None, AT), cards.Process("qcd", 2, 8.0, None, AT))
    one = Histogram(np.array([61.0]), (Axis(np.array([0.0, 1])),), np.array([61.0]))
    return Card(
        (
            cards.Channel("sr", histogram([108.0, 49, 8, 1]), columns, False, mc_stats),
            cards.Channel("cr", one, counted, True),
        ),
        (
            Nuisance("lumi", "lnN", {("sr", "sig"): 1.05, ("sr", "top"): (0.9, 1.2)}, AT),
            shape_row("jes", "shape"),
            shape_row("res", "shape?", sig=1.1),
            shape_row("logs", "shapeN"),
            Nuisance("flat", "lnU", {("cr", "top"): 1.3}, AT),
            Nuisance("side", "gmN", {("cr", "qcd"): 0.5}, AT, 16),
            Nuisance("gam", "gmM", {("sr", "qcd"): 0.1}, AT),
            Nuisance("cut", "trG", {("cr", "top"): 0.2}, AT),
        ),
        variables={"k": Variable(1.0, (0, 5), AT), "c": Variable(2.0, None, AT, True)},
        formulas={
            "f": Formula("", ("k", "c"), lambda x: x["k"] ** x["c"], AT),
            "g": Formula("", ("f", "eff"), lambda x: x["f"] * np.sqrt(x["eff"]), AT),
        },
        multipliers={("sr", "top"): ("g",), ("cr", "top"): ("k", "f")},
        params={"eff": Param(1.0, 0.1, 0.25, None, AT)},
        groups={"detector": ("lumi", "jes")},
    )


def step(x):
    x = np.clip(x, -1, 1)
    return (15 * x - 10 * x**3 + 3 * x**5) / 8


def between(theta, down, up, width):
    return theta * (up - down + step(theta / width) * (up + down)) / 2


def by_hand(v, settings):
    """Return the processes of the signal region, the pooled shift, and the control region."""
    scales = {
        "sig": v["r"] * 1.05 ** v["lumi"] * 1.1 ** v["res"],
        "top": np.exp(between(v["lumi"], *np.log([0.9, 1.2]), 0.5))
        * (v["k"] ** v["c"] * v["eff"] ** 0.5),
        "qcd": v["gam"],
    }
    unscaled, found, variance = settings and settings[2] == 2, {}, 0
    for process, scale in scales.items():
        nominal, errors = np.array(NOMINAL[process]), np.array(ERRORS[process])
        own = {name: each for (name, p), each in SHAPES.items() if p == process}
        y, width = nominal, min(1, *(s for s, _, _ in own.values()))
        for name, (s, *sides) in own.items():
            ratios = np.ones(2) if unscaled else np.sum(sides, axis=1) / nominal.sum()
            scale = scale * np.exp(between(v[name], *(s * np.log(ratios)), 0.5))
            sides = sides / ratios[:, None]
            if name == "logs":
                logs = np.log(np.where((sides > 0) & (nominal > 0), sides / nominal, 1))
                y = np.maximum(y, 0) * np.exp(between(s * v[name], *logs, width))
                y *= nominal.sum() / y.sum()
            else:
                y = y + between(s * v[name], *(sides - nominal), width)
        y = np.maximum(y, 1e-9)
        y = y if settings else y * 1.005 * nominal.sum() / y.sum()
        for b in range(4):
            if (x := v.get(f"prop_binsr_bin{b}_{process}")) is not None:
                events = round((max(nominal[b], 0) / errors[b]) ** 2)
                y[b] = y[b] * x / events if 0 < events <= settings[0] else y[b] + x * errors[b]
        found[process], variance = scale * y, variance + (scale * errors) ** 2
    pooled = np.sqrt(variance) * [v.get(f"prop_binsr_bin{b}", 0) for b in range(4)]
    top = 50 * 1.3 ** v["flat"] * (1 + 0.2 * v["cut"]) * v["k"] ** (1 + v["c"])
    return found, pooled, top + 0.5 * v["side"]


def points(problem, size=12):
    low, high, scale = problem.limits
    spread = np.where(problem.start == 0, 1.0, 0.15 * problem.start)
    drawn = np.random.default_rng(1).normal(problem.start, spread, (size, scale.size))
    return np.clip(drawn, low, high)


@pytest.fixture(params=SETTINGS.values(), ids=SETTINGS)
def settings(request):
    return request.param


@pytest.mark.kernels
def test_rates_are_those_of_the_formulas(settings):
    problem = build(example(settings))
    at, channel = points(problem), problem.parts[0]
    alone = {t.name: problem.rates_of(channel, [t])(at).total for t in channel.terms}
    for i, (point, ours) in enumerate(zip(at, problem.objective.expected(at), strict=True)):
        found, pooled, control = by_hand(
            dict(zip(problem.parameters, point, strict=True)), settings
        )
        total = sum(found.values()) + pooled
        assert ours == pytest.approx([*np.where(pooled, total, total.clip(0)), control], abs=1e-6)
        assert sum(each[i] for each in alone.values()) == pytest.approx(total, abs=1e-6)
        for name, rates in found.items():
            assert alone[name][i][pooled == 0] == pytest.approx(rates[pooled == 0], abs=1e-6)


@pytest.mark.kernels
def test_derivatives_are_the_finite_differences(settings):
    problem = build(example(settings))
    at, channel, h = points(problem, 4), problem.parts[0], 1e-5
    columns, expected = np.arange(at.shape[1]), problem.objective.expected
    jacobian = problem.objective.jacobian(at, columns)[1]
    alone = problem.rates_of(channel, channel.terms[1:2])
    for c, move in enumerate(h * np.eye(columns.size)):
        slope = (expected(at + move) - expected(at - move)) / (2 * h)
        assert jacobian[:, c] == pytest.approx(slope, abs=1e-6)
        slope = (alone(at + move).total - alone(at - move).total) / (2 * h)
        assert alone(at).first[:, alone(at).columns == c].sum(1) == pytest.approx(slope, abs=1e-6)

    at[:, [name.count("_") == 2 for name in problem.parameters]] = 0
    rates = problem.objective.regions[0].rates
    for name in ("lumi", "jes", "res", "logs", "flat"):
        move, row = h * (columns == problem.index[name]), rates(at).columns == problem.index[name]
        bend = (rates(at + move).first - rates(at - move).first) / (2 * h)
        assert rates(at).second[:, row] == pytest.approx(bend[:, row], abs=1e-5)


def test_parameters_have_combines_starts_and_ranges():
    problem = build(example(SETTINGS["stats"]))
    found = {s.name: (s.start, s.low, s.high) for s in problem.specs}
    wanted = {
        "r": (1, 0, 20),
        "k": (1, 0, 5),
        "eff": (1, 0.6, 2),
        "lumi": (0, -7, 7),
        "jes": (0, -4, 4),
        "res": (0, -7, 7),
        "flat": (0, -1, 1),
        "side": (17, 17 * 0.8**12, 17 * 1.2**8),
        "gam": (1, 0.5, 1.5),
        "cut": (0, -5, 7),
        "prop_binsr_bin0": (0, -7, 7),
        "prop_binsr_bin2_top": (4, stats.gamma.ppf(1.28e-12, 4), stats.gamma.isf(1.28e-12, 5)),
    }
    for name, each in wanted.items():
        assert found[name] == pytest.approx(each, rel=1e-4)
    per_bin = {name.removeprefix("prop_binsr_bin") for name in found if "prop" in name}
    assert per_bin == {"0", "1", "2_sig", "2_top", "2_qcd", "3_top", "3_qcd"}
    assert problem.objective.local_columns.size == len(per_bin)
    assert [s.name for s in problem.specs if s.fixed] == ["c"]
    assert [(t.name, t.role) for t in problem.parts[0].terms[:2]] == [
        ("sig", "signal"),
        ("top", None),
    ]
    assert problem.parts[0].axes == (AXIS,)


@pytest.mark.parametrize(("eff", "width"), [(0.8, 0.1), (1.3, 0.25)])
def test_constraints_are_the_densities(eff, width):
    problem = build(example())
    point = problem.point({"eff": eff, "side": 12.0, "gam": 1.2, "flat": 0.7, "cut": -1.5})
    side = stats.poisson.logpmf(16, [16, 12])
    gam = stats.gamma.logpdf([0.99, 1.2], 100, scale=0.01)
    wanted = ((eff - 1) / width) ** 2 + 1.5**2 - 2 * np.diff(side + gam)
    assert problem.constraints.deviance(point[None], problem.data[None]) == pytest.approx(wanted)


def test_two_sided_toys_follow_the_constraint():
    problem, rng = build(example()), np.random.default_rng(2)
    constraints, column = problem.constraints, problem.index["eff"]
    entry = list(constraints.columns).index(column)
    grid = np.linspace(-2, 2, 4001)
    density = np.exp(-0.5 * (grid / np.where(grid < 0, 0.1, 0.25)) ** 2)
    cumulative = integrate.cumulative_trapezoid(density, initial=0) / density.sum()
    data = constraints.sample(rng, np.tile(problem.start, (20_000, 1)))[:, entry]
    truths = constraints.sample_parameters(rng, 20_000)[:, entry]
    for offsets in (1 - data, truths - 1):
        assert stats.kstest(offsets, lambda x: np.interp(x, grid, cumulative)).pvalue > 0.01


def test_fit_is_migrads_and_toys_converge(settings):
    model = Model(build(example(settings)))
    result = hepgof.gof(pickle.loads(pickle.dumps(model)), toys=200, workers=1)
    assert result.failed == 0
    migrad = hepgof.fit(model, minimizer="minuit")
    assert result.fit.deviance == pytest.approx(migrad.deviance, abs=2e-3)


@pytest.mark.kernels
def test_a_clipped_corner_is_smooth_and_within_its_bound():
    problem = build(example(SETTINGS["stats"]))
    for name in ("jes", "prop_binsr_bin3_top"):
        at = np.tile(problem.start, (40_001, 1))
        at[:, problem.index[name]] = grid = np.linspace(-4, 4, len(at))
        rates, slopes = problem.objective.jacobian(at, np.array([problem.index[name]]))
        near = np.flatnonzero(abs(np.diff(slopes[:, 0, 3])) > 1e-2)
        assert near.size > 2
        assert np.gradient(rates[:, 3], grid)[near] == pytest.approx(slopes[near, 0, 3], abs=0.1)
        for i in near:
            found = by_hand(dict(zip(problem.parameters, at[i], strict=True)), SETTINGS["stats"])[0]
            assert rates[i, 3] == pytest.approx(max(sum(found.values())[3], 0), abs=0.7e-4)


def test_a_fit_leaves_a_clipped_bin_that_has_events():
    problem = build(example(SETTINGS["stats"]))
    starts = np.array([problem.start, problem.point({"prop_binsr_bin3_top": -6})])
    assert problem.objective.expected(starts)[1, 3] == 1e-9
    plain, clipped = minimise(problem, problem.observed.repeat(2, axis=0), starts).deviance
    assert clipped == pytest.approx(plain, abs=1e-4)


def test_a_group_is_fixed_as_one_and_survives_combining():
    model = Model(build(replace(example(), frozen=frozenset({"cut"}))))
    both = hepgof.combine([model, model])
    values = hepgof.fit(both, fixed={"detector": 0.5}).values
    assert (values["lumi"], values["jes"], values["cut"]) == (0.5, 0.5, 0)


def test_renamed_parameters_give_the_same_rates():
    problem = build(example(SETTINGS["stats"]))
    parts = [
        replace(part, terms=tuple(term.renamed(str.upper) for term in part.terms))
        for part in problem.parts
    ]
    renamed = type(problem)(parts, [replace(s, name=s.name.upper()) for s in problem.specs])
    at = points(problem)
    assert np.array_equal(renamed.objective.expected(at), problem.objective.expected(at))


def test_a_blind_signal_is_held_and_its_data_are_dropped():
    model = Model(build(example(SETTINGS["stats"]), blind={"sr": (10, 60)}))
    assert model.data[:5].tolist() == [108, 0, 0, 1, 61]
    assert hepgof.fit(model).values["r"] == 0


def test_processes_get_their_own_strengths():
    plain, own = (Model(build(example(), pois=x)) for x in (None, {"a": "s.g", "b": "cr/qcd"}))
    assert own.pois == ("a", "b")
    assert own.expected({"a": 3, "b": 2})[:5] == pytest.approx(
        plain.expected({"r": 3, "side": 34})[:5]
    )
    assert build(example(), pois={"b": "qcd"}).pois == ("b", "r")


def test_pyhf_gets_the_same_rates_or_a_refusal():
    card = example(SETTINGS["stats"])
    with pytest.raises(hepgof.InputError, match="'eff'"):
        Model(build(card)).to_pyhf()
    problem = build(replace(card, params={"eff": Param(1.0, 0.1, 0.1, None, AT)}))
    pdf, data = Model(problem).to_pyhf()
    at = points(problem, 2)
    order = [problem.index[name] for name in pdf.config.par_order]
    theirs = [-2 * pdf.logpdf(point[order], data)[0] for point in at]
    ours = problem.objective(at, problem.observed.repeat(2, axis=0)).deviance
    assert np.diff(theirs) == pytest.approx(np.diff(ours))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (Nuisance("k", "lnN", {("cr", "top"): 1.1}, AT), "already"),
        (Nuisance("x", "gmM", {("cr", "top"): 1.5}, AT), "at most 1"),
        (Nuisance("x", "gmN", {("sr", "qcd"): 2.0}, AT, 0), "count above 0"),
        (replace(shape_row("logs", "shape"), name="x"), "cannot mix"),
    ],
)
def test_rows_that_contradict_are_refused_with_their_line(row, cause):
    card = example(SETTINGS["stats"])
    with pytest.raises(hepgof.InputError, match=f"card.txt, line 7: .*{cause}"):
        build(replace(card, nuisances=(*card.nuisances, row)))


@pytest.mark.parametrize(
    ("pois", "cause"),
    [
        (["a"], "must map"),
        ({"a": "("}, "regular expression"),
        ({"a": "sgi"}, "sgi"),
        ({"a": "sig", "b": ".*"}, "both"),
    ],
)
def test_bad_strengths_are_refused(pois, cause):
    with pytest.raises(hepgof.InputError, match=cause):
        build(example(), pois=pois)


def test_empty_bins_end_where_the_barrier_takes_them(monkeypatch):
    problem = build(example((0, False, 1)))
    data = problem.draw(np.random.default_rng(0), problem.start[None], 40)
    data[:, 2:4], starts = 0, np.tile(problem.start, (40, 1))
    nearest = Precision(restarts=False)
    found = minimise(problem, data, starts, None, nearest)
    assert (problem.objective.expected(found.values) < 1e-6).any()
    assert found.converged.all()
    monkeypatch.setattr(Absorbers, "of", lambda *_: None)
    offsets = found.deviance - minimise(problem, data, starts, None, nearest).deviance
    assert np.median(abs(offsets)) < 1e-4
