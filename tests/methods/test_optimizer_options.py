import pyhf
import pytest
from cases import counting, every_modifier, pyhf_pair

import hepgof


@pytest.fixture
def fit(pyhf_backend):
    pyhf_backend.set_backend("numpy", hepgof.optimizer())
    pdf, data = pyhf_pair(every_modifier())
    return lambda **options: pyhf.infer.mle.fit(data, pdf, return_result_obj=True, **options)[-1]


def test_maxiter_limits_what_nfev_counts(fit):
    found = fit()
    assert "success" in found.message
    assert 2 < found.nfev < fit(return_uncertainties=True).nfev
    assert fit(maxiter=found.nfev).fun == found.fun
    with pytest.raises(pyhf.exceptions.FailedMinimization, match="maxiter=2") as caught:
        fit(maxiter=2)
    assert caught.value.result.nfev <= 2


@pytest.mark.parametrize(
    "options",
    [
        {"tolerance": 0.1},
        {"tolerance": 1e-12},
        {"do_grad": False},
        {"do_stitch": True, "verbose": 0},
    ],
)
def test_options_that_are_met(fit, options):
    assert fit(**options).fun == pytest.approx(fit().fun, abs=1e-7)


@pytest.mark.parametrize("name", ["method", "strategy", "solver_options", "verbose", "maxitr"])
def test_other_options_are_refused(fit, name):
    with pytest.raises(pyhf.exceptions.Unsupported, match=name):
        fit(**{name: 1})


def test_pyhfs_bounds_hold(pyhf_backend):
    pyhf_backend.set_backend("numpy", hepgof.optimizer())
    pdf, data = pyhf_pair(counting(40, 1, 1))
    assert pyhf.infer.mle.fit(data, pdf) == [10]
