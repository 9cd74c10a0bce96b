"""Ambiguous input to a transfer factor is refused, or read in the one way that makes sense."""

import hist
import numpy as np
import pytest

import hepgof
from hepgof import InputError
from hepgof.shapes import Bernstein, Exponential, ExpPolynomial, Polynomial

U, V = np.meshgrid((np.arange(4) + 0.5) / 4, (np.arange(4) + 0.5) / 4, indexing="ij")
PASS, FAIL = np.random.default_rng(0).poisson([400 * (U - 0.1) * (1 + V), 4000 + 0 * U])


def h(counts, names="xy"):
    return hist.Hist(*(hist.axis.Regular(4, 0, 1, name=n) for n in names), data=counts * 1.0)


def model(factor=Polynomial((1, 1)), passing=None, failing=None, **options):  # noqa: B008
    return hepgof.transfer_factor(passing or h(PASS), failing or h(FAIL), factor=factor, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signal": ({"ggF": h(U)}, h(V))}, "'mu' is in the control region"),
        ({"signal": ({"ggF": h(U)}, {"ggf": h(V)})}, "'mu_ggf' is in the control region"),
        ({"background": [(h(U), h(V)), (h(V), h(U))]}, "could be two samples"),
        ({"background": ((h(U), None), (h(V), h(U)))}, "could be two samples"),
        ({"factor": Polynomial((1, 4))}, "only 8 of the 10"),
        ({"factor": ExpPolynomial((4, 0))}, "only 4 of the 5"),
        ({"factor": Polynomial(1) * Polynomial(4)}, "only 5 of the 6"),
        ({"factor": Exponential(3) * Polynomial(0)}, "only 4 of the 6"),
        ({"factor": Bernstein((1, 3)), "blind": V > 0.8}, "only 6 of the 8"),
        ({"coordinates": (U, 3 * U + 1)}, "only 3 of the 4"),
        ({"coordinates": (U, 0 * U)}, "only 2 of the 4"),
        ({"failing": h(FAIL.T, "yx")}, "different orders"),
        ({"background": (h(U, "yx"), None)}, "different orders"),
        ({"coordinates": (2 * U, V), "ranges": (0, 1)}, "not within its range"),
        ({"ranges": (0, 1, 2)}, "ranges must be"),
        ({"passing": {"tight": h(PASS), "fail": h(FAIL)}}, "among the pass regions"),
    ],
)
def test_what_is_ambiguous_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        model(**options)


def test_a_list_in_each_region_adds_up():
    listed = model(background=([h(U), h(V)], [h(9 * U), h(9 * V)]))
    summed = model(background=(h(U + V), h(9 * (U + V))))
    assert hepgof.fit(listed).deviance == pytest.approx(hepgof.fit(summed).deviance, abs=1e-3)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_bernstein_does_not_depend_on_the_unit(unit):
    options = {"factor": Bernstein((1, 1)), "coordinates": (unit * U, unit * V)}
    spanned, stated = (hepgof.fit(model(**options, ranges=x)) for x in (None, (0, unit)))
    assert spanned.deviance == pytest.approx(hepgof.fit(model()).deviance, abs=1e-3)
    # The true factor is negative at U = 0, so the wider range binds.
    assert stated.deviance == pytest.approx(hepgof.fit(model(Bernstein((1, 1)))).deviance, abs=1e-3)
    assert stated.deviance > spanned.deviance + 10


def test_the_grid_of_orders_ends_where_the_bins_do():
    def build(factor):
        return model(factor, valid=V < 0.5)

    chosen = hepgof.select_order(build, Polynomial, dimensions=2, toys=0)
    assert chosen.order == (1, 1)
    assert max(step.order[1] for step in chosen.steps) <= 2
    assert all(step.deviance is None for step in chosen.steps if step.order[1] == 2)


def test_blind_may_be_a_function():
    found = hepgof.fit(model(blind=lambda x, y: (x > 0.5) & (y < 0.5)))
    assert (found.channels["pass"].blind == ((U > 0.5) & (V < 0.5)).ravel()).all()
