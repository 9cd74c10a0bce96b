"""The statistical error of a reweighted template."""

import hist
import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof.shapes import Polynomial, Reweighted

EDGES = np.linspace(0, 1, 13)
CONTROL = 300 * np.exp(-2 * EDGES[1:])


def fitted(counts, background):
    return hepgof.fit(hepgof.spectrum((counts, EDGES), background=background))


def test_counts_are_a_control_region_even_where_it_is_empty():
    data, control = np.random.default_rng(0).poisson(CONTROL / 40, (2, 12))
    data[-2:], control[-2:] = (2, 0), (0, 0)
    found = fitted(data, Reweighted((control, EDGES), Polynomial(0)))
    table = np.array([data, control])[:, data + control > 0]
    wanted = stats.chi2_contingency(table, lambda_="log-likelihood").statistic
    assert (found.deviance, found.ndof) == (pytest.approx(wanted, abs=1e-3), 11)


@pytest.mark.parametrize("weight", [1, 0.3])
def test_true_models_are_rejected_one_time_in_twenty(weight):
    rng, pvalues = np.random.default_rng(1), []
    for _ in range(100):
        template, entries = hist.Hist.new.Var(EDGES).Weight(), rng.poisson(CONTROL)
        template[...] = np.column_stack([weight * entries, weight**2 * entries])
        found = fitted(rng.poisson(CONTROL * (1 + EDGES[1:])), Reweighted(template, Polynomial(1)))
        pvalues.append(stats.chi2.sf(found.deviance, found.ndof))
    assert sum(p < 0.05 for p in pvalues) <= 11  # The 99.5% point of the binomial.
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_other_templates_are_exact():
    for shape in (
        Reweighted((CONTROL, EDGES), Polynomial(0)),
        Reweighted((CONTROL.round(), EDGES), Polynomial(0), exact=True),
    ):
        assert list(fitted(CONTROL.round(), shape).values) == ["spectrum.c0"]


def test_members_share_the_nuisances_of_one_template():
    first, second = ((each, EDGES) for each in np.random.default_rng(2).poisson(CONTROL, (2, 12)))
    members = [Reweighted(t, Polynomial(n)) for t, n in ((first, 0), (first, 1), (second, 0))]
    model = hepgof.spectrum((CONTROL.round(), EDGES), background=hepgof.Envelope(members))
    assert sum("staterror" in name for name in model.parameters) == 2 * 12
    alone = [
        fitted(CONTROL.round(), each).deviance + k
        for each, k in zip(members, (1, 2, 1), strict=True)
    ]
    found = hepgof.fit(model)
    assert found.deviance + found.penalty == pytest.approx(min(alone), abs=1e-3)
