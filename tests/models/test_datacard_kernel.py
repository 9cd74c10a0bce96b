"""The datacard kernel's three modes agree, whichever toys share a pack."""

import numpy as np
import pytest
from models.test_datacard_model import SETTINGS, example, points

from hepgof.builders.datacards.model import build
from hepgof.models.factors.packed import unpack
from hepgof.packs import WIDTH, table

pytestmark = pytest.mark.kernels


@pytest.fixture(params=SETTINGS.values(), ids=SETTINGS)
def problem(request):
    return build(example(request.param))


def test_pull_back_is_the_product_with_the_jacobian(problem):
    at, objective = points(problem, 11), problem.objective
    expected, jacobian = objective.jacobian(at, np.arange(at.shape[1]))
    slope, gradient = np.random.default_rng(2).normal(size=expected.shape), np.ones(at.shape)
    for region in objective.regions:
        total, pull_back = region.rates.linearise(at, region.slots)
        assert total == pytest.approx(expected[:, region.where], rel=1e-13)
        pull_back(slope[:, region.where], gradient)
    assert gradient == pytest.approx(1 + np.einsum("tpb,tb->tp", jacobian, slope), abs=1e-10)


def test_a_toy_that_overflows_leaves_the_others_alone(problem):
    at, rates = points(problem, WIDTH + 2), problem.objective.regions[0].rates
    at[0] = 1e200
    with np.errstate(all="ignore"):
        together = rates(at)
    for toy in (1, WIDTH):
        alone = rates(at[toy, None])
        for name in ("total", "first", "second", "local"):
            if (wanted := getattr(alone, name)) is not None:
                assert getattr(together, name)[toy] == pytest.approx(wanted[0], rel=1e-13)


@pytest.mark.parametrize(("toys", "bins"), [(1, 1), (8, 8), (5, 19)])
def test_unpacking_transposes_into_one_row(toys, bins):
    numbers = np.random.default_rng(3).normal(size=(bins, WIDTH))
    packs, found = table(2 + bins + WIDTH), np.ones((toys, 3, bins + 3))
    packs[2 : 2 + bins] = numbers
    unpack(packs, found, 1, 2, 2 + bins)
    wanted = np.ones(found.shape)
    wanted[:, 1, 2:-1] = numbers.T[:toys]
    assert np.array_equal(found, wanted)
    assert not packs.any()
