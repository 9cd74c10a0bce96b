"""Toys of sparse bins that share a free yield keep their totals."""

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof.models.likelihoods.sharing import fill_table, share_total
from hepgof.models.model import compiled
from hepgof.shapes import Bernstein, Reweighted
from hepgof.toys.blocks import Block, Streams

PASS = np.array([1, 0, 2, 0, 1, 3, 0, 1])
FAIL = np.array([2, 0, 3, 1, 0, 4, 2, 5])
ONES = np.ones(8)


def h(counts):
    return counts, np.arange(len(counts) + 1.0)


def transfer(passing=PASS, failing=FAIL, **options):
    return hepgof.transfer_factor(h(passing), h(failing), factor=Bernstein(0), **options)


def reweighted(passing=PASS, failing=FAIL):
    return hepgof.spectrum(h(passing), background=Reweighted(h(failing), Bernstein(0)))


def workspace():
    def channel(name, *others):
        modifiers = [{"name": "q", "type": "shapefactor", "data": None}, *others]
        return {"name": name, "samples": [{"name": "b", "data": [*ONES], "modifiers": modifiers}]}

    return hepgof.from_pyhf(
        {
            "version": "1.0.0",
            "channels": [
                channel("a", {"name": "mu", "type": "normfactor", "data": None}),
                channel("b"),
            ],
            "observations": [
                {"name": "a", "data": PASS.tolist()},
                {"name": "b", "data": FAIL.tolist()},
            ],
            "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        }
    )


def fitted(model, **fixed):
    problem = compiled(model)
    return problem, problem.point(hepgof.fit(model, fixed=fixed).values, None)[None]


def toys(model, size=4000):
    problem, point = fitted(model)
    return problem.draw(np.random.default_rng(1), point, size)


@pytest.mark.parametrize("build", [transfer, reweighted, workspace])
def test_totals_are_kept_and_shared_by_the_fitted_factor(build):
    passing, failing = toys(build()).reshape(-1, 2, 8).transpose(1, 0, 2)
    # The fit's precision leaves a total a little off a whole number.
    assert (passing + failing == PASS + FAIL).mean() > 0.995
    binomial = stats.binom(PASS + FAIL, PASS.sum() / (PASS + FAIL).sum())
    np.testing.assert_allclose(passing.mean(axis=0), binomial.mean(), atol=0.07)
    np.testing.assert_allclose(passing.var(axis=0), binomial.var(), atol=0.1)


def test_a_card_with_a_rate_parameter_in_each_bin(tmp_path):
    names = [f"{region}{i}" for region in "pf" for i in range(8)]
    rows = [
        ["bin", *names],
        ["observation", *PASS, *FAIL],
        ["bin", "p0", *names],
        ["process", "s", *["b"] * 16],
        ["process", 0, *[1] * 16],
        ["rate", 1, *[1] * 16],
        ["t rateParam p* b 0.5 [0,10]"],
        *([f"q{i} rateParam {region}{i} b 2 [0,50]"] for region in "pf" for i in range(8)),
    ]
    lines = ["imax *", "jmax *", "kmax *", *(" ".join(map(str, row)) for row in rows)]
    (tmp_path / "card.txt").write_text("\n".join(lines))
    problem = compiled(hepgof.from_datacard(tmp_path / "card.txt"))
    (links,) = problem.links
    found = {frozenset(problem.channels[entry] for entry in each) for each in links.entries}
    assert found == {frozenset([f"p{i}", f"f{i}"]) for i in range(8)}


def test_abcd_keeps_the_margins_of_each_table():
    table = np.array([PASS, FAIL, PASS[::-1] + 1, FAIL[::-1] + 1])
    a, b, c, d = toys(hepgof.abcd(*table)).reshape(-1, 4, 8).transpose(1, 0, 2)
    top, left = table[0] + table[1], table[0] + table[2]
    assert ((a + b == top) & (a + c == left) & (a + b + c + d == table.sum(axis=0))).mean() > 0.99
    np.testing.assert_allclose(a.mean(axis=0), top * left / table.sum(axis=0), atol=0.06)


def test_known_samples_and_signal_keep_their_means_and_scatter():
    model = transfer(background=(h(0.3 * ONES), h(0.1 * ONES)), signal=(h(ONES), None))
    problem, point = fitted(model, mu=2)
    drawn = problem.draw(np.random.default_rng(2), point, 20_000)
    np.testing.assert_allclose(drawn.mean(axis=0), problem.objective.expected(point)[0], atol=0.05)
    # The second bin is empty in both regions, so it has no yield to keep.
    assert drawn[:, 1].var() == pytest.approx(2.3, rel=0.05)


@pytest.mark.parametrize(
    "model",
    [
        lambda: transfer(failing=FAIL + 100),
        lambda: transfer(PASS[:4], FAIL[:4]),
        lambda: hepgof.abcd(1, 2, 3, 4),
        lambda: hepgof.from_pyhf(hepgof.examples.workspace()),
    ],
)
def test_full_or_few_bins_have_poisson_toys(model):
    assert compiled(model()).links == []


def test_a_users_truth_gives_poisson_counts():
    model = transfer()
    totals = model.sample(hepgof.fit(model).values, 5000).reshape(-1, 2, 8).sum(axis=1)
    np.testing.assert_allclose(totals.var(axis=0), PASS + FAIL, rtol=0.1, atol=0.01)


def test_a_toy_does_not_depend_on_its_block():
    problem, point = fitted(transfer(background=(h(0.3 * ONES), None)))
    whole = problem.draw(Streams(Block(1, (), 0, 30)), point, 30)
    np.testing.assert_array_equal(problem.draw(Streams(Block(1, (), 7, 1)), point, 1), whole[7:8])


def test_the_quantiles_are_scipys():
    levels = np.random.default_rng(3).random((300, 1, 4))
    shared = share_total(np.array([[[600.0, 1500, 900, 0]]]), levels)[:, 0]
    np.testing.assert_array_equal(shared[:, 0], stats.binom.ppf(levels[:, 0, 0], 3000, 0.2))
    assert (shared.sum(axis=1) == 3000).all()
    assert not shared[:, 3].any()
    corner = fill_table(np.array([[[18.0, 6, 6, 2]]]), levels)[:, 0, 0]
    np.testing.assert_array_equal(corner, stats.hypergeom.ppf(levels[:, 0, 3], 32, 24, 24))


@pytest.mark.parametrize("build", [transfer, reweighted])
def test_true_models_have_flat_p_values(build):
    rng = np.random.default_rng(4)
    models = (build(rng.poisson(0.7, 60), rng.poisson(1.0, 60)) for _ in range(25))
    pvalues = [
        hepgof.gof(model, tests=["saturated"], toys=19, seed=seed, workers=1).pvalue
        for seed, model in enumerate(models)
    ]
    # Three standard errors of a flat distribution. Poisson toys give a mean near 0.15.
    assert np.mean(pvalues) == pytest.approx(0.525, abs=0.17)
