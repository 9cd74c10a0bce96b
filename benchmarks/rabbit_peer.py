"""rabbit on a `generated.Linear` model, with the defaults of its command line."""

import contextlib
import os
import sys
import tempfile
from types import SimpleNamespace

import hist
import numpy as np

from benchmarks.harness import each

OPTIONS = {
    "POIMode": "mu",
    "allowNegativePOI": True,
    "binByBinStatMode": "lite",
    "binByBinStatType": "automatic",
    "chisqFit": False,
    "covarianceFit": False,
    "diagnostics": False,
    "expectSignal": 1.0,
    "freezeParameters": [],
    "globalImpactsDisableJVP": False,
    "minimizerMethod": "trust-krylov",
    "noBinByBinStat": True,
    "prefitUnconstrainedNuisanceUncertainty": 0.0,
}
CONVERGED = 1e-2
"""rabbit reports no status. A fit has failed if a component of the gradient is above this."""


def jobs(linear, found):
    """Return the jobs of a fit with errors and of a toy. The fit leaves its answer in `found`."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with contextlib.redirect_stdout(sys.stderr):
        from rabbit import tfhelpers

        fitter = _fitter(linear)
    rng, truth = np.random.default_rng(0), fitter.x.numpy()

    def minimise(counts, auxiliary):
        fitter.set_nobs(counts)
        fitter.theta0.assign(auxiliary)
        fitter.minimize()
        return bool(abs(fitter.loss_val_grad()[1].numpy()).max() < CONVERGED)

    def fit():
        fitter.xdefaultassign()
        converged = minimise(linear.data, np.zeros(len(linear.shifts)))
        truth[:] = fitter.x.numpy()
        value, gradient, hessian = fitter.loss_val_grad_hess()
        covariance = np.asarray(tfhelpers.edmval_cov(gradient, hessian)[1])
        found.update(deviance=2 * float(value), error=covariance[0, 0] ** 0.5)
        return converged

    def toy():
        fitter.x.assign(truth)
        counts = rng.poisson(fitter.expected_yield().numpy()).astype(float)
        return minimise(counts, rng.normal(truth[1:]))

    def trace():
        fitter.set_nobs(linear.data)
        fitter.expected_yield()
        fitter.loss_val_grad_hessp(fitter.loss_val_grad()[1])
        fitter.loss_val_grad_hess.get_concrete_function()

    return {"fit": each(fit, warm=trace), "toy": each(toy, warm=trace)}


def _fitter(linear):
    from rabbit import fitter, inputdata, tensorwriter

    axis = hist.axis.Regular(linear.data.size, 0, 1, name="x", flow=False)

    def histogram(values):
        return hist.Hist(axis, data=values)

    writer = tensorwriter.TensorWriter(systematic_type="normal")
    writer.add_channel([axis], "ch0")
    writer.add_data(histogram(linear.data))
    writer.add_process(histogram(linear.signal), "signal", signal=True)
    writer.add_process(histogram(linear.background), "background")
    for k, shift in enumerate(linear.shifts):
        writer.add_systematic(histogram(linear.background + shift), f"a{k}", "background", "ch0")
    with tempfile.TemporaryDirectory() as folder:
        writer.write(folder, "model.hdf5")
        tensors = inputdata.FitInputData(f"{folder}/model.hdf5")
        return fitter.Fitter(tensors, SimpleNamespace(**OPTIONS))
