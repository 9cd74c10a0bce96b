"""The curvature in some columns, with the parameters of single bins profiled."""

import numpy as np
import pytest
from cases import every_modifier

from hepgof.builders.combine import as_problem


def test_it_is_the_schur_complement_of_the_whole():
    problem = as_problem(every_modifier())
    local = problem.objective(problem.start[None], problem.observed)
    (whole,) = local.hessian(np.ones(problem.start.size, dtype=bool))
    single = np.unique(local.local_columns)
    wanted = np.setdiff1d(np.arange(problem.start.size), single)[::-2]
    coupling = whole[np.ix_(single, wanted)]
    profiled = coupling.T @ np.linalg.solve(whole[np.ix_(single, single)], coupling)
    assert local.matrix(wanted)[0] == pytest.approx(
        whole[np.ix_(wanted, wanted)] - profiled, abs=1e-5
    )
