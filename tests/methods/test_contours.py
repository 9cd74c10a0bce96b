"""Contours against closed forms, brute-force grids and iminuit."""

import iminuit
import numpy as np
import pyhf
import pytest
from conftest import DATA
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path
from scipy import special, stats

import hepgof
from hepgof import FitError, Floating, InputError, Sample
from hepgof.shapes import Bernstein, Custom, Exponential, Gaussian, PowerLaw

LEVELS = (0.6827, 0.95)
PAIR = ("a", "b")


def radius(cl):
    return np.sqrt(stats.chi2.ppf(cl, 2))


def deviance(counts, rates):
    with np.errstate(all="ignore"):
        terms = 2 * (rates - counts + special.xlogy(counts, counts / rates))
    return np.where(rates >= 0, terms, np.inf).sum(axis=-1)


def counting(function, values, errors, a=(1,), b=(1,)):
    """Return counts so large that they measure each of function(a, b), and their deviance."""
    edges, gains = np.arange(len(values) + 1), 1e4 / np.array(errors)
    scales = function(Floating(*a, name="a"), Floating(*b, name="b"))
    samples = [Sample((row, edges), scale=x) for row, x in zip(np.diag(gains), scales, strict=True)]
    counts = np.round(1e8 + gains * values)
    model = hepgof.from_histograms([(np.full(len(values), 1e8), edges), *samples], (counts, edges))
    return model, lambda x, y: deviance(counts, 1e8 + gains * np.stack(function(x, y), axis=-1))


def heights(result, cost, points):
    return np.sqrt(np.maximum(cost(*points.T) - cost(*np.array([result.best]).T), 0))


def assert_on_level(result, cost, cl):
    for line in result.lines(cl):
        assert heights(result, cost, line) == pytest.approx(radius(cl), abs=1.2e-3)
        middles = (line[1:] + line[:-1]) / 2
        assert heights(result, cost, middles) == pytest.approx(radius(cl), abs=6e-3)


def assert_encloses(result, cost, cl, box, size=120):
    """Compare with a grid, but for the points that all but lie on the level."""
    axes = [np.linspace(*ends, size + 2)[1:-1] for ends in box]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    excess = heights(result, cost, grid) - radius(cl)
    inside = sum(Path(line).contains_points(grid) for line in result.lines(cl)) % 2 == 1
    clear = abs(excess) > 0.015
    assert inside.any()
    assert np.array_equal(inside[clear], excess[clear] < 0)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.sampled_from([0, 0.5, -0.9, 0.999, -0.999]),
    st.integers(-4, 4),
    st.integers(-4, 4),
    st.floats(0.05, 0.9999),
)
def test_gaussian_measurements_give_their_ellipse(rho, first, second, cl):
    errors = 10.0 ** np.array([first, second])
    covariance, centre = np.outer(errors, errors) * [[1, rho], [rho, 1]], errors * [3, -20]
    model = hepgof.measurements(
        centre, covariance=covariance, function=lambda x, a, b: a * (1 - x) + b * x
    )
    result = hepgof.contour(model, ("b", "a"), cl=cl)
    assert result.best == pytest.approx(centre[::-1], rel=1e-4)
    (line,) = result.lines(cl)
    shifts = line[:, ::-1] - centre
    found = np.sqrt(np.einsum("ij,ji->i", shifts, np.linalg.solve(covariance, shifts.T)))
    assert found == pytest.approx(radius(cl), abs=1e-3)
    assert np.ptp(shifts, axis=0) == pytest.approx(2 * radius(cl) * errors, rel=3e-3)
    assert np.array_equal(line[0], line[-1])
    assert (result.reason, result.outline(cl).remarks) == (None, [])


SHAPES = {
    "product": (lambda a, b: (a * b, a), [1, 1], [0.05, 0.3], (1, 1), [(0, 2), (0, 4)]),
    "ratio": (lambda a, b: (a / b, b), [1, 1], [0.05, 0.3], (1, 1), [(0, 2), (0.1, 2)]),
    "four islands": (
        lambda a, b: (a * a, b * b, a * a + b * b),
        [1, 1, 2],
        [0.3, 0.3, 0.1],
        (4, 4),
        None,
    ),
    "both signs": (lambda a, b: (a * b, a / b), [1, 1], [0.1, 0.2], (2, 2), None),
    "mirrored": (lambda a, b: (a * b, a - b), [1, 0], [0.1, 0.2], (2, 2), None),
    "ring": (lambda a, b: (a * a + b * b, a), [1, 0.5], [0.1, 0.8], (1, 2), None),
    "small hole": (lambda a, b: (a * a + b * b, a), [1, 0.1], [0.39, 2], (2, 2), None),
    "no parabola": (lambda a, b: (a * a, b * b + a), [-0.1, -0.1], [0.1, 0.1], (1, 1), None),
}


@pytest.mark.parametrize("name", SHAPES)
def test_odd_shapes_match_a_grid(name):
    function, values, errors, counts, box = SHAPES[name]
    model, cost = counting(function, values, errors)
    result = hepgof.contour(model, PAIR)
    for cl, count in zip(LEVELS, counts, strict=True):
        assert len(result.lines(cl)) == count
        assert result.outline(cl).remarks == []
        assert_on_level(result, cost, cl)
        assert_encloses(result, cost, cl, box or [(-1.6, 1.6)] * 2)


def test_a_thin_arm_is_followed_to_its_end():
    model, _ = counting(lambda a, b: (a * b, a), [1, 1], [0.002, 0.3])
    outline = hepgof.contour(model, PAIR, cl=0.95).outline(0.95)
    low, high = 1 + 0.3 * radius(0.95) * np.array([-1, 1])
    assert (len(outline.lines), outline.remarks) == (1, [])
    assert outline.extent.ravel() == pytest.approx([low, 1 / high, high, 1 / low], rel=5e-3)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_random_couplings_match_a_grid(seed):
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(3, 5)) * [0.3, 0.3, 1, 1, 1]

    def function(a, b):
        return [
            p * a + q * b + r * a * a + s * b * b + t * a * b for p, q, r, s, t in weights.tolist()
        ]

    values = function(*rng.uniform(-1, 1, 2)) + rng.normal(0, 0.2, 3)
    model, cost = counting(function, values, [0.2] * 3, (0.5, -2, 2), (0.5, -2, 2))
    result = hepgof.contour(model, PAIR)
    for cl in LEVELS:
        assert_encloses(result, cost, cl, [(-2, 2)] * 2)


@pytest.mark.parametrize("values", [[0.7, -1.3], [-0.3, 0.1], [0.5, 0.1]])
def test_a_region_follows_the_bounds_that_cut_it(values):
    model, cost = counting(lambda a, b: (a + b, a - b), values, [0.3, 0.5], (1, 0, 5), (1, 0, 1.2))
    result = hepgof.contour(model, PAIR)
    for cl in LEVELS:
        (line,) = result.lines(cl)
        assert np.array_equal(line[0], line[-1])
        assert line[:, 0].min() == 0
        assert "cut by the bound a = 0" in result.outline(cl).remarks
        assert_encloses(result, cost, cl, [(0, 2), (0, 1.2)])


def test_a_region_ends_where_a_rate_would_be_negative():
    edges, counts = [0, 1, 2, 3], np.array([0, 20, 22])
    rates = np.array([[1, 20, 20], [1, 3, 0], [1, 0, 3]])
    a, b = (Floating(1, -50, 50, name=name) for name in PAIR)
    samples = [Sample((row, edges), scale=x) for row, x in zip(rates, (1, a, b), strict=True)]
    result = hepgof.contour(hepgof.from_histograms(samples, (counts, edges)), PAIR, toys=0)

    def cost(x, y):
        return deviance(counts, rates[0] + 1e-9 + np.outer(x, rates[1]) + np.outer(y, rates[2]))

    assert_encloses(result, cost, 0.95, [(-4, 3), (-3.93, 3.1)], 60)
    assert result.lines(0.95)[0].sum(axis=1).min() == pytest.approx(-1, abs=2e-3)
    assert "negative rates" in repr(result)
    assert repr(result).splitlines()[1].startswith("Regions from Wilks' theorem (toys=0), which")


def test_a_degeneracy_leaves_the_lines_open():
    model, cost = counting(lambda a, b: (a + 2 * b,), [1], [0.1])
    result = hepgof.contour(model, PAIR)
    assert len(result.lines(0.95)) == 2
    assert_on_level(result, cost, 0.95)
    assert np.isinf(result.outline(0.95).extent).all()
    assert all(each.startswith("open towards") for each in result.outline(0.95).remarks)


def test_only_the_direction_without_a_limit_is_open():
    def function(x, a, b, c):
        return a * (1 - x) + (b + c) * x

    result = hepgof.contour(hepgof.measurements([1, 2], errors=0.5, function=function), PAIR)
    reach = 0.5 * radius(0.95)
    expected = np.array([[1 - reach, -np.inf], [1 + reach, np.inf]])
    assert result.outline(0.95).extent == pytest.approx(expected, abs=1e-3)


def test_a_region_that_fills_the_bounds_is_their_box():
    model, _ = counting(lambda a, b: (a, b), [0.5, 0.5], [9, 9], (0.5, 0, 1), (0.5, 0, 2))
    (line,) = hepgof.contour(model, PAIR).lines(0.95)
    assert sorted(line[:-1].tolist()) == [[0, 0], [0, 2], [1, 0], [1, 2]]


EDGES = np.linspace(100, 180, 41)


def peak(mass, sigma=2):
    return 100 * np.diff(special.ndtr((EDGES - np.reshape(mass, (-1, 1))) / sigma))


def falling(seed, signal=0):
    rates = 4e4 * -np.diff((EDGES / 100) ** -3) * np.exp((EDGES[1:] - 140) / -400)
    return np.random.default_rng(seed).poisson(rates + signal).ravel()


def profiled(counts, signals, primitives, penalties):
    """Fit a yield and a slope under each row of `signals`, by Gauss-Newton steps."""
    totals = []
    for (primitive, slope), penalty in zip(primitives, penalties, strict=True):

        def shape(slopes, primitive=primitive):
            areas = np.diff(primitive(slopes[:, None]))
            return areas / areas.sum(axis=1, keepdims=True)

        events, slopes = np.tile([[counts.sum()], [slope]], len(signals)).astype(float)
        for _ in range(8):
            shares = shape(slopes)
            rates = events[:, None] * shares + signals
            tilts = events[:, None] * (shape(slopes + 1e-6) - shares) / 1e-6
            jacobian = np.stack([shares, tilts], axis=1)
            weighted = jacobian / rates[:, None]
            step = np.linalg.solve(weighted @ jacobian.mT, weighted @ (counts - rates)[..., None])
            events, slopes = events + step[:, 0, 0], slopes + step[:, 1, 0]
        totals.append(deviance(counts, rates) + penalty)
    return np.array(totals)


EXPONENTIAL = (lambda k: np.exp(k * (EDGES - 100) / 80), -2.5)
POWER = (lambda k: (EDGES / 100) ** k, -3.3)


@pytest.mark.parametrize(("strength", "seed"), [(0, 1), (0, 2), (1.5, 3), (4, 4)])
def test_a_floating_mass_matches_a_grid(strength, seed):
    counts = falling(seed, strength * peak(125))
    signal = Gaussian(Floating(130, 112, 160, name="m"), 2, events=100)
    result = hepgof.contour(
        hepgof.spectrum((counts, EDGES), background=PowerLaw(), signal=signal), ("m", "mu"), toys=0
    )

    def cost(mass, mu):
        return profiled(counts, mu[:, None] * peak(mass), [POWER], [0])[0]

    for cl in LEVELS:
        assert_encloses(result, cost, cl, [(112, 160), (-4, 7)], 70)


@pytest.mark.parametrize("categories", [1, 3])
def test_envelopes_match_a_grid(categories):
    shapes = np.vstack([peak(112, 6), peak(135, 8)])
    rates = 600 * (0.5 * np.exp((100 - EDGES[1:]) / 33) + 0.5 * (EDGES[1:] / 100) ** -4.1)
    data = np.random.default_rng(5).poisson(rates + shapes.sum(axis=0), (categories, 40))
    signal = {key: (row, EDGES) for key, row in zip(PAIR, shapes, strict=True)}
    background = hepgof.Envelope([Exponential(), PowerLaw()])
    parts = [hepgof.spectrum((own, EDGES), background=background, signal=signal) for own in data]
    result = hepgof.contour(hepgof.combine(dict(zip("xyz", parts, strict=False))))
    assert result.parameters == ("mu_a", "mu_b")

    def members(x, y):
        signals = np.column_stack([x, y]) @ shapes
        return np.array([profiled(own, signals, [EXPONENTIAL, POWER], [0, 0]) for own in data])

    def cost(x, y):
        return members(x, y).min(axis=1).sum(axis=0)

    winners = members(*np.vstack(result.lines(0.95)).T).argmin(axis=1)
    assert np.ptp(winners, axis=1).any()
    for cl in LEVELS:
        assert_on_level(result, cost, cl)
        assert_encloses(result, cost, cl, [(-5, 7), (-5, 7)], 50)


def test_a_member_far_from_the_best_has_its_own_island():
    members = {"near": lambda x, a: a * (1 - x), "far": lambda x, a: (a - 9) * (1 - x) + 0.2 * x}
    envelope = hepgof.Envelope({name: Custom(each) for name, each in members.items()})
    first = hepgof.measurements([1, 0], errors=0.1, function=envelope, poi="a")
    second = hepgof.measurements([2], errors=0.1, function=lambda x, b: b + x)
    result = hepgof.contour(hepgof.combine({"first": first, "second": second}))

    def cost(a, b):
        return 100 * (np.minimum((a - 1) ** 2, (a - 10) ** 2 + 0.04) + (b - 2) ** 2)

    assert [len(result.lines(cl)) for cl in LEVELS] == [1, 2]
    assert_on_level(result, cost, 0.95)


def test_a_workspace_matches_mncontour():
    spec = hepgof.examples.workspace()
    workspace = pyhf.Workspace(spec)
    pdf = workspace.model()
    data, config = workspace.data(pdf), pdf.config
    nuisance = next(name for name, kind in config.modifiers if kind == "normsys")
    result = hepgof.contour(hepgof.from_pyhf(pdf, data), (config.poi_name, nuisance))
    minuit = iminuit.Minuit(lambda p: -2 * pdf.logpdf(p, data)[0], config.suggested_init())
    minuit.limits = config.suggested_bounds()
    pair = [f"x{config.par_slice(name).start}" for name in result.parameters]
    minuit.migrad()
    assert result.best == pytest.approx([minuit.values[name] for name in pair], abs=0.01)
    (line,) = result.lines(0.68)
    scale = np.ptp(line, axis=0)
    dense = np.linspace(line[:-1], line[1:], 200).reshape(-1, 2)
    theirs = minuit.mncontour(*pair, cl=0.68, size=8)
    assert len(theirs) >= 8
    assert np.linalg.norm((theirs[:, None] - dense) / scale, axis=2).min(axis=1).max() < 3e-3


def test_a_coefficient_is_traced_as_it_is_quoted():
    model = hepgof.spectrum((falling(1), EDGES), background=Bernstein(3))
    fit = hepgof.fit(model)
    pair = [*fit.values][-2:]
    result = hepgof.contour(model, pair)
    assert result.best == pytest.approx([fit.values[name] for name in pair], rel=1e-3)
    for point in result.lines(0.95)[0][::20].tolist():
        held = hepgof.fit(model, fixed=dict(zip(pair, point, strict=True)))
        assert held.deviance - fit.deviance == pytest.approx(radius(0.95) ** 2, abs=0.01)


def test_a_datacard_with_two_strengths_reaches_the_ends_of_its_scans(reference):
    reference("datacards/cat5_multisignal/reference.json")
    card = DATA / "datacards/cat5_multisignal/card.txt"
    model = hepgof.from_datacard(card, mass=125, pois={"r_ggH": "ggH.*", "r_qqH": "qqH.*"})
    cl = stats.chi2.cdf(1, 2)
    extent = hepgof.contour(model, cl=cl, toys=0).outline(cl).extent
    for name, ends in zip(model.pois, extent.T, strict=True):
        interval = hepgof.scan(model, parameter=name, toys=0).interval()
        assert ends == pytest.approx(interval, abs=3e-3 * np.ptp(ends))


def test_levels_before_and_after_saving(tmp_path):
    model, cost = counting(*SHAPES["product"][:3])
    result = hepgof.contour(model, PAIR)
    hepgof.save(result, tmp_path / "contour.json")
    loaded = hepgof.load(tmp_path / "contour.json")
    assert (repr(loaded), loaded.best) == (repr(result), result.best)
    for cl in (0.68, 0.6827, 0.95):
        assert np.array_equal(loaded.lines(cl)[0], result.lines(cl)[0])
        assert heights(result, cost, loaded.lines(cl)[0]) == pytest.approx(radius(cl), abs=4e-3)
    assert_on_level(result, cost, 0.99)
    with pytest.raises(InputError, match=r"pass cl=0\.99"):
        loaded.lines(0.99)


def test_a_lower_minimum_on_the_way_becomes_the_best_fit():
    def function(x, a=1.0, b=0.0):
        return np.select([x == 0, x == 1], [a * a, b], 0.3 * a)

    y = np.array([1, 0, -0.3])
    result = hepgof.contour(hepgof.measurements(y, errors=0.5, function=function), PAIR)
    assert result.best == pytest.approx((-1, 0), abs=1e-3)


def test_a_profile_that_no_fit_can_follow_is_listed_or_refused():
    def stepping(where):
        def function(x, a, b):
            return np.select([x == 0, x == 1], [a, b], 5.0 * (a > where))

        return hepgof.measurements([0, 0, 0], errors=1, function=function)

    result = hepgof.contour(stepping(2.42), PAIR)
    assert not len(result.outline(0.68).failed)
    assert result.outline(0.95).failed[:, 0] == pytest.approx(2.42)
    assert "Not fitted" in repr(result)
    with pytest.raises(FitError, match="of the fits along the contour failed"):
        hepgof.contour(stepping(1.2), PAIR)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "name two parameters"),
        ({"parameters": "ab"}, "two different parameters"),
        ({"parameters": ("a", "a")}, "two different parameters"),
        ({"parameters": ("a", "b", "a")}, "two different parameters"),
        ({"parameters": ("a", "c")}, "'c'"),
        ({"parameters": PAIR, "fixed": {"b": 1}}, "both measured and fixed"),
        ({"parameters": PAIR, "cl": 95}, "between 0 and 1"),
        ({"parameters": PAIR, "cl": []}, "at least one"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        hepgof.contour(counting(*SHAPES["product"][:3])[0], **options)
