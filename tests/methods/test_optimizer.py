import numpy as np
import pyhf
import pytest
from cases import counting, every_modifier, pyhf_pair

import hepgof

pytestmark = pytest.mark.usefixtures("pyhf_backend")


def under_both(script):
    pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(tolerance=1e-4, strategy=1))
    wanted = script()
    pyhf.set_backend("numpy", hepgof.optimizer())
    return script(), wanted


def test_fits_return_what_pyhfs_minuit_does():
    pdf, data = pyhf_pair(every_modifier())
    flags = {
        "return_uncertainties": True,
        "return_correlations": True,
        "return_fitted_val": True,
        "return_result_obj": True,
    }
    ours, theirs = under_both(lambda: pyhf.infer.mle.fixed_poi_fit(0.7, data, pdf, **flags))
    for mine, wanted in zip(ours[:3], theirs[:3], strict=True):
        assert (type(mine), np.shape(mine)) == (type(wanted), np.shape(wanted))
        assert mine == pytest.approx(np.array(wanted), abs=0.02)
    assert ours[3].success
    assert ours[3].fun == pytest.approx(theirs[3].fun, abs=1e-3)
    bounds = [
        (0, 0.2) if name == "mu" else b
        for name, b in zip(pdf.config.par_names, pdf.config.suggested_bounds(), strict=True)
    ]
    start = np.clip(pdf.config.suggested_init(), *np.transpose(bounds)).tolist()
    ours, theirs = under_both(lambda: pyhf.infer.mle.fit(data, pdf, start, bounds))
    assert ours == pytest.approx(theirs, abs=5e-3)


def test_an_unchanged_script_gives_the_same_limit():
    pdf, data = pyhf_pair(every_modifier())
    ours, theirs = under_both(
        lambda: np.hstack(
            pyhf.infer.intervals.upper_limits.upper_limit(data, pdf, np.linspace(0.2, 4, 5))
        )
    )
    assert ours == pytest.approx(theirs, abs=5e-3)


def test_failures_are_pyhfs_exceptions():
    pdf, data = pyhf_pair(counting(3, 1, 0))
    pyhf.set_backend("numpy", hepgof.optimizer())
    with pytest.raises(pyhf.exceptions.FailedMinimization):
        pyhf.infer.mle.fixed_poi_fit(0, data, pdf)
    with pytest.raises(pyhf.exceptions.InvalidPdfData):
        pyhf.infer.mle.fit([1, 2], pdf)
    with pytest.raises(hepgof.InputError, match="twice_nll"):
        pyhf.optimizer.minimize(sum, data, pdf, [1], [(0, 2)])
