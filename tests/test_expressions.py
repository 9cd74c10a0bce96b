import math
import pickle

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hepgof import InputError
from hepgof.expressions import Floating, Program, Shifted, nominal
from hepgof.expressions.derivatives import PARTIALS
from hepgof.parameters import Parameter

A, B, C = Floating(0.6, name="a"), Floating(0.35, name="b"), Floating(1.4, name="c")
PLACE = Parameter("scale", 1.0)


def grow(branches):
    return st.one_of(
        [st.tuples(st.just(f), *[branches] * f.nin) for f in sorted(PARTIALS, key=str)]
    )


TREES = st.recursive(st.sampled_from(["a", "b", "c", 0.8, 2.0]), grow, max_leaves=6)


def worked_out(tree, values):
    """Apply a tree to expressions or to plain numbers, with NumPy alone."""
    if isinstance(tree, tuple):
        return tree[0](*(worked_out(each, values) for each in tree[1:]))
    return values.get(tree, tree)


@settings(max_examples=300)
@given(TREES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_and_derivatives_of_random_expressions(tree):
    at = {"a": 0.62, "b": 0.33, "c": 1.43}
    try:
        program = Program([worked_out(tree, {"a": A, "b": B, "c": C})], [PLACE])
    except InputError:
        assume(False)
    names = [each.name for each in program.parameters]
    value, slopes = pickle.loads(pickle.dumps(program))(np.array([[at[n] for n in names]]))
    assume(abs(value[0, 0]) < 1e4)
    assert value[0, 0] == pytest.approx(worked_out(tree, at))
    for name, slope in zip(names, slopes[0, 0], strict=True):
        up, down = (worked_out(tree, at | {name: at[name] + step}) for step in (1e-6, -1e-6))
        assert slope == pytest.approx((up - down) / 2e-6, rel=1e-4, abs=1e-5)


def test_operators_work_from_either_side():
    found = nominal((2 - A) / (1 + B) ** 2 * -abs(C) + 2**A + 1 / C + np.float64(3) * +A, "it")
    assert found == pytest.approx(1.4 / 1.35**2 * -1.4 + 2**0.6 + 1 / 1.4 + 1.8)


def test_a_sum_of_thousands_of_terms_is_not_too_deep():
    program = Program([sum(A * k for k in range(5000))], [PLACE])
    assert program(np.array([[2.0]]))[0][0, 0] == 5000 * 4999


def test_a_place_lends_its_name_and_its_bounds_where_they_carry_over():
    mean = Parameter("mean", 125.0, 100.0, 180.0, 0.5)
    (shifted,) = Program([Floating(120) + 5], [mean]).parameters
    assert (shifted.name, shifted.low, shifted.high) == ("mean", 95, 175)
    (bent,) = Program([np.exp(Floating(4.8))], [mean]).parameters
    assert (bent.low, bent.high) == (-math.inf, math.inf)
    mass, scale = Program([Shifted(Floating(125, 120), {"scale": 0.01})], [mean]).parameters
    assert (mass.low, mass.high, scale.constraint.size) == (120, pytest.approx(180), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Program([A + Floating(1, name="a")], [PLACE]), "'a' has two definitions"),
        (lambda: Program([np.log(A - 1)], [PLACE]), r"log\(\(a - 1\)\), is not finite"),
        (lambda: Program([np.sqrt(A - 0.6)], [PLACE]), "no slope"),
        (lambda: np.floor(A), "floor cannot take a parameter"),
        (lambda: math.exp(A), "np.exp"),
        (lambda: Floating(1, 2, 3), "outside its bounds"),
        (lambda: Floating(1, error=0), "above 0"),
        (lambda: Floating("1"), "finite value"),
        (lambda: Shifted(1, 0.1), "effects such as"),
    ],
)
def test_bad_expressions_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
