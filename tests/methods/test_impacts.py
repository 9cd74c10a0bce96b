"""Impacts, against closed forms, cabinetry and one fit at a time."""

import math

import matplotlib.pyplot as plt
import numpy as np
import pytest
from cases import HOSTILE

import hepgof
from hepgof import Floating, InputError, Sample
from hepgof.shapes import Bernstein, Dijet, Exponential, Gaussian, PowerLaw

ONE = [0, 1]
EDGES = np.linspace(100, 160, 31)


def counting(observed, background=100, **widths):
    """One bin, in which ``mu = (observed - background * product of the nuisances) / 10``."""
    scale = math.prod(Floating(1, error=error, name=name) for name, error in widths.items())
    sample = Sample(([background], ONE), scale=scale)
    return hepgof.from_histograms(sample, ([observed], ONE), signal=([10], ONE))


def by_name(result):
    return {row.name: row for row in result.rows}


def category(seed, background=None, **options):
    rates = 400 * np.exp(-(EDGES[1:] - 100) / 35) + 40 * np.exp(-((EDGES[1:] - 126) ** 2) / 8)
    signal = Sample(Gaussian(125, 2, events=90), scale=Floating(1, error=0.2, name="lumi"))
    background = background or hepgof.Envelope([Exponential(), PowerLaw(), Bernstein(3)])
    counts = np.random.default_rng(seed).poisson(rates)
    return hepgof.spectrum((counts, EDGES), background=background, signal=signal, **options)


def check_by_refitting(model, result, most=3):
    for row in result.nuisances[:most]:
        for sign, shift in ((1, row.up), (-1, row.down)):
            held = hepgof.fit(model, fixed={row.name: row.value + sign * row.error})
            expected = held.values[result.parameter] - result.best
            assert shift == pytest.approx(expected, abs=1e-3 * result.breakdown.total[1])


def test_one_bin_has_a_closed_form():
    result = hepgof.impacts(counting(160, small=0.02, big=0.1))
    assert [row.name for row in result.rows] == ["big", "small"]
    for row, width in zip(result.rows, (0.1, 0.02), strict=True):
        found = row.up, row.down, row.prefit_up, row.prefit_down
        assert found == pytest.approx(10 * width * np.array([-1, 1, -1, 1]), rel=1e-3)
        assert (row.pull, row.constraint) == pytest.approx((0, 1), abs=1e-3)
    assert not result.failures


@pytest.mark.parametrize(("bins", "nuisances"), [(12, 6), (210, 205)])
def test_a_linear_model_follows_its_covariance(bins, nuisances):
    rng, edges = np.random.default_rng(0), np.arange(bins + 1)
    nominal, signal = np.full(bins, 1e8), rng.uniform(0, 2e5, bins)
    shifts = rng.normal(0, 1e4, (nuisances, bins))
    pairs = {f"s{i}": ((nominal - x, edges), (nominal + x, edges)) for i, x in enumerate(shifts)}
    background = Sample((nominal, edges), variations=pairs)
    model = hepgof.from_histograms(background, (nominal + signal, edges), signal=(signal, edges))
    result = hepgof.impacts(model, groups={"first": ["s0", "s1", "s2"]})

    slopes = np.vstack([signal, shifts]) / np.sqrt(nominal + signal)
    curvature = slopes @ slopes.T + np.diag([0] + [1] * nuisances)
    covariance, rows = np.linalg.inv(curvature), by_name(result)
    expected = covariance[0, 1:] / np.sqrt(covariance.diagonal()[1:])
    error = math.sqrt(covariance[0, 0])
    assert [rows[name].up for name in pairs] == pytest.approx(expected, abs=1e-3 * error)
    kept = np.r_[0, 4 : nuisances + 1]
    part = math.sqrt(error**2 - np.linalg.inv(curvature[np.ix_(kept, kept)])[0, 0])
    assert (rows["first"].up, rows["first"].down) == pytest.approx((part, -part), rel=5e-3)
    assert result.breakdown.statistical[1] == pytest.approx(curvature[0, 0] ** -0.5, rel=1e-3)


def test_cabinetry_agrees(pyhf_backend):
    cabinetry = pytest.importorskip("cabinetry")
    pdf, data = cabinetry.model_utils.model_and_data(small_workspace())
    # At its default tolerance cabinetry's own noise is several per cent of a small impact.
    theirs = cabinetry.fit.ranking(pdf, data, tolerance=1e-3, custom_fit=True)
    rows = by_name(hepgof.impacts(hepgof.from_pyhf(pdf, data), bounded=True))
    assert sorted(rows) == sorted(theirs.labels)
    for ours, name in (
        ("up", "postfit_up"),
        ("down", "postfit_down"),
        ("prefit_up", "prefit_up"),
        ("prefit_down", "prefit_down"),
    ):
        found = [getattr(rows[label], ours) or 0 for label in theirs.labels]
        assert found == pytest.approx(getattr(theirs, name), rel=0.02, abs=1e-3)


def small_workspace():
    def modifier(name, kind, data=None):
        return {"name": name, "type": kind, "data": data}

    background = [
        modifier("norm", "normfactor"),
        modifier("tilt", "histosys", {"lo_data": [210, 150, 85], "hi_data": [195, 150, 110]}),
        modifier("mc", "staterror", [8, 9, 6]),
    ]
    signal = [modifier("mu", "normfactor"), modifier("rate", "normsys", {"lo": 0.8, "hi": 1.1})]
    samples = [
        {"name": "s", "data": [2, 50, 20], "modifiers": signal},
        {"name": "b", "data": [200, 150, 100], "modifiers": background},
    ]
    return {
        "version": "1.0.0",
        "channels": [{"name": "SR", "samples": samples}],
        "observations": [{"name": "SR", "data": [207, 231, 142]}],
        "measurements": [{"name": "all", "config": {"poi": "mu", "parameters": []}}],
    }


@pytest.mark.parametrize("categories", [1, 3])
def test_envelopes_are_profiled_and_their_coefficients_are_not_ranked(categories):
    model = hepgof.combine({f"c{k}": category(k) for k in range(categories)})
    result = hepgof.impacts(model)
    assert {(row.name, row.kind) for row in result.rows} == {
        ("lumi", "nuisance"),
        ("choice of function", "choice"),
    }
    check_by_refitting(model, result)
    parts, choice = result.breakdown, by_name(result)["choice of function"]
    assert (-choice.down, choice.up) == parts.choice
    squares = np.square([parts.statistical, parts.choice, parts.systematic]).sum(axis=0)
    assert squares == pytest.approx(np.square(parts.total), rel=1e-4)


def test_a_groups_part_comes_from_the_scan_with_it_frozen():
    model = hepgof.from_pyhf(small_workspace())
    result, fit = hepgof.impacts(model, groups={"MC": "mc", "free": "norm"}), hepgof.fit(model)
    assert result.groups == {"MC": ["mc[0]", "mc[1]", "mc[2]"], "free": ["norm"]}
    parts = result.breakdown.groups | {"rest": result.breakdown.ungrouped}
    for name, members in (result.groups | {"rest": ["tilt", "rate"]}).items():
        frozen = hepgof.scan(model, 3, fixed={n: fit.values[n] for n in members}, toys=0)
        narrow = np.subtract(frozen.interval(), result.best)
        assert np.hypot(parts[name], narrow) == pytest.approx(result.breakdown.total, rel=1e-3)
    sizes = [row.size for row in result.rows]
    assert sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize("pattern", ["jes*", "jes.*", "jes_(a|b)", ["jes_a", "jes_b"]])
def test_groups_take_names_and_patterns(pattern):
    result = hepgof.impacts(counting(160, jes_a=0.1, jes_b=0.1, lumi=0.1), groups={"j": pattern})
    assert sorted(result.groups["j"]) == ["jes_a", "jes_b"]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": "rat"}, "rat"),
        ({"a": ["rate", "nothing*"]}, "nothing"),
        ({"a": "mu"}, "no floating nuisance"),
        ({"a": []}, "no floating nuisance"),
        ({"a": 3}, "must be text"),
        ({3: "rate"}, "must be text"),
        (3, "must be text"),
    ],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(InputError, match=message):
        hepgof.impacts(counting(160, rate=0.1), groups=groups)


def test_a_cards_groups_are_the_default(tmp_path):
    lines = [
        "imax 1\njmax 1\nkmax 3\nbin SR\nobservation 160",
        "bin SR SR\nprocess s b\nprocess 0 1\nrate 30 100",
        "lumi lnN 1.03 1.03\npdf lnN 1.1 -\nscale lnN - 1.1\ntheory group = pdf scale\n",
    ]
    (path := tmp_path / "card.txt").write_text("\n".join(lines))
    model = hepgof.from_datacard(path)
    result = hepgof.impacts(model)
    assert result.groups == {"theory": ["pdf", "scale"]}
    assert result.rows[0].name == "theory"
    check_by_refitting(model, result)
    assert hepgof.impacts(model, groups=["theory"]).breakdown == result.breakdown
    assert hepgof.impacts(model, groups={}).groups == {}
    assert "pdf" not in by_name(hepgof.impacts(model, fixed={"pdf": 0}))


def test_a_strength_at_its_bound_is_let_past_it():
    model = hepgof.from_pyhf(small_workspace(), [207, 120, 95])
    assert hepgof.fit(model).at_bound == ("mu",)
    lifted, kept = hepgof.impacts(model), hepgof.impacts(model, bounded=True)
    assert lifted.best < 0 == kept.best
    assert lifted.rows[0].size > 0.1 > kept.rows[0].size
    assert "may leave its range" in repr(lifted)


def test_the_bound_stays_where_only_an_empty_bin_would_stop_the_strength():
    result = hepgof.impacts(hepgof.from_pyhf(small_workspace(), [207, 0, 95]), fixed={"mc": 1})
    assert result.best == 0
    assert "no proper minimum" in repr(result)


def test_a_nuisance_at_its_bound_is_held_where_its_profile_rises_by_one():
    edges, extra = [0, 1, 2], Floating(1, 0, 10, name="extra")
    samples = {"b": ([100, 100], edges), "x": Sample(([20, 20], edges), scale=extra)}
    model = hepgof.from_histograms(samples, ([95, 160], edges), signal=([0, 20], edges))
    (row,) = hepgof.impacts(model).rows
    end = hepgof.scan(model, 3, parameter="extra", toys=0).interval()[1]
    assert (row.remark, row.down, row.prefit_up, row.pull) == ("rests at a bound", 0, None, None)
    assert (row.error, row.up) == pytest.approx((end, -end), rel=2e-3)


def test_a_refit_that_is_impossible_is_listed():
    edges, wide = [0, 1, 2], Floating(1, -5, 5, error=2, name="wide")
    background = Sample(([100, 100], edges), scale=wide)
    model = hepgof.from_histograms(background, ([100, 160], edges), signal=([0, 20], edges))
    result = hepgof.impacts(model)
    assert result.rows[0].prefit_down is None
    assert result.rows[0].down == pytest.approx(5 * result.rows[0].error, rel=1e-3)
    assert "impossible" in result.failures["wide, pre-fit down"]
    assert "wide, pre-fit down" in repr(result)


def test_a_blind_signal_gives_the_impacts_on_asimov_data():
    model = category(0, Exponential(), blind=(120, 130))
    blind, asked = hepgof.impacts(model), hepgof.impacts(hepgof.asimov(model, fixed={"mu": 1}))
    assert (blind.expected, asked.expected) == (True, False)
    assert blind.best == pytest.approx(1, abs=1e-4)
    assert blind.rows == asked.rows
    assert blind.rows[0].up == pytest.approx(1 / 1.2 - 1, rel=1e-3)


def other_models():
    rng, peak = np.random.default_rng(0), Gaussian(125, 2, events=60)
    scaled = Sample(peak, scale=Floating(1, error=0.2, name="lumi"))
    events = np.r_[rng.uniform(100, 160, 300), rng.normal(125, 2, 60)]
    counts = np.histogram(events, EDGES)[0]
    bump = Sample((np.histogram(events[300:], EDGES)[0], EDGES), scale=scaled.scale)
    two = {"a": peak, "b": Gaussian(131, 3, events=30)}
    regions = (counts, EDGES), (np.full(30, 90), EDGES)
    return {
        "dijet": (lambda: category(0, Dijet(3, sqrt_s=13000)), ["lumi"]),
        "unbinned": (
            lambda: hepgof.unbinned(events, (100, 160), background=Exponential(), signal=scaled),
            ["lumi"],
        ),
        "transfer": (
            lambda: hepgof.transfer_factor(*regions, factor=Bernstein(2), signal=(bump, None)),
            ["lumi"],
        ),
        "two strengths": (
            lambda: hepgof.spectrum((counts, EDGES), background=Exponential(), signal=two),
            ["mu_b"],
        ),
        "measurements": (lambda: hepgof.measurements([9.0, 11.0], errors=1), []),
    }


@pytest.mark.parametrize("kind", other_models())
def test_every_kind_of_model(kind):
    build, names = other_models()[kind]
    result = hepgof.impacts(model := build())
    assert [row.name for row in result.rows] == names
    assert not result.failures
    check_by_refitting(model, result)


def test_the_plots_show_the_numbers():
    result = hepgof.impacts(counting(160, **{HOSTILE: 0.1, "b": 0.02}), groups={HOSTILE: "b"})
    ax = hepgof.plot.ranking(result, experiment="CMS")
    assert [bar.get_width() for bar in ax.child_axes[1].containers[0]] == [
        row.up for row in result.nuisances
    ]
    ax.figure.canvas.draw()
    ax = hepgof.plot.breakdown(result)
    assert ax.containers[0][0].get_width() == pytest.approx(sum(result.breakdown.total))
    ax.figure.canvas.draw()
    with pytest.raises(InputError, match="no floating nuisance"):
        hepgof.plot.ranking(hepgof.impacts(hepgof.measurements([9.0, 11.0], errors=1)))
    plt.close("all")
