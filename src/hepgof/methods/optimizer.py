"""hepgof's fitter behind pyhf's own inference."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.pyhf.workspaces import from_pyhf
from hepgof.errors import FitError, InputError
from hepgof.fitting.covariance import Covariance
from hepgof.fitting.minimise import Precision, minimise
from hepgof.fitting.observed import fit_observed
from hepgof.models.model import compiled
from hepgof.models.problem import Problem

TOLERANCE = 1e-8
"""pyhf takes square roots of differences between minima: this leaves them good to 1e-4."""


class Optimizer:
    """An optimizer for ``pyhf.set_backend``. See `optimizer`."""

    name = "hepgof"

    def minimize(
        self,
        objective: Any,
        data: Any,
        pdf: Any,
        init_pars: Sequence[float],
        par_bounds: Sequence[tuple[float, float]],
        fixed_vals: Sequence[tuple[int, float]] | None = None,
        return_fitted_val: bool = False,
        return_result_obj: bool = False,
        return_uncertainties: bool = False,
        return_correlations: bool = False,
        do_grad: bool | None = None,
        do_stitch: bool = False,
        *,
        maxiter: float = math.inf,
        tolerance: float | None = None,
        **options: Any,
    ) -> Any:
        """Minimise ``twice_nll``, with the arguments and results of pyhf's own optimizers."""
        import pyhf
        from scipy.optimize import OptimizeResult

        if objective is not pyhf.infer.mle.twice_nll:
            raise InputError("hepgof's optimizer minimises pyhf.infer.mle.twice_nll alone")
        if refused := [key for key in options if key != "verbose" or options[key]]:
            raise pyhf.exceptions.Unsupported(f"hepgof's optimizer has no option {refused}")
        if tolerance is not None and not tolerance > 0:
            raise InputError(f"the tolerance must be above 0, not {tolerance!r}")
        precision = Precision(min(tolerance or TOLERANCE, TOLERANCE))
        start, held = np.array(init_pars, dtype=np.float64), np.zeros(len(init_pars), dtype=bool)
        for column, value in fixed_vals or ():
            start[column], held[column] = value, True
        counts = np.array(data, dtype=np.float64)
        if counts.shape != (pdf.config.nmaindata + pdf.config.nauxdata,):
            raise pyhf.exceptions.InvalidPdfData(
                f"data of shape {counts.shape} do not fit the model"
            )
        problem, calls = _released(
            pdf, tuple((float(low), float(high)) for low, high in par_bounds)
        )
        calls.count, calls.limit = 0, maxiter
        try:
            x, errors, correlations = _minimum(problem, counts, start, held, precision), None, None
            if return_uncertainties or return_correlations:
                x, errors, correlations = _with_errors(problem.with_data(counts), x, held)
        except (FitError, InputError) as error:
            failure = OptimizeResult(success=False, message=str(error), nfev=calls.count)
            raise pyhf.exceptions.FailedMinimization(failure) from error

        tensor = pyhf.tensorlib.astensor
        returned = [tensor(np.column_stack([x, errors]) if return_uncertainties else x)]  # type: ignore[list-item]
        if return_correlations:
            returned.append(tensor(correlations))
        if return_fitted_val or return_result_obj:
            value = objective(tensor(x), tensor(counts), pdf)[0]
            result = OptimizeResult(
                x=returned[0], fun=value, unc=errors, corr=correlations, success=True
            )
            result.update(nfev=calls.count, message="Optimization terminated successfully.")
            returned += [tensor(value)] * return_fitted_val + [result] * return_result_obj
        return tuple(returned) if len(returned) > 1 else returned[0]


def optimizer() -> Optimizer:
    """Return an optimizer with which an unchanged pyhf script runs on hepgof's fitter.

    After ``pyhf.set_backend("numpy", hepgof.optimizer())``, pyhf's ``mle.fit``,
    ``fixed_poi_fit``, ``hypotest`` and ``upper_limit`` use it. Uncertainties and
    correlations come from the Hessian, after MIGRAD has confirmed the minimum. A fit that
    fails raises ``pyhf.exceptions.FailedMinimization``.

    A fit takes these of pyhf's options, and raises ``pyhf.exceptions.Unsupported`` for others:

    - ``maxiter``: the fit fails if it needs more evaluations, as counted in ``nfev``.
    - ``tolerance``: the fit ends within this of the minimum of ``twice_nll``, or 1e-8 if less.
    - ``do_grad`` and ``do_stitch``: either value gives the same fit, since the gradient is
      analytic on every backend and fixed parameters take no part in a step.

    Examples
    --------
    >>> import pyhf
    >>> pdf = pyhf.simplemodels.uncorrelated_background([10.0], [50.0], [5.0])
    >>> pyhf.set_backend("numpy", hepgof.optimizer())
    >>> pyhf.infer.mle.fit([70.0, *pdf.config.auxdata], pdf).round(2)
    array([2., 1.])
    >>> pyhf.set_backend("numpy", "scipy")
    """
    return Optimizer()


class _Calls:
    """Stands in for a model's objective, to count and limit its evaluations."""

    def __init__(self, objective: Any) -> None:
        self.objective, self.count, self.limit = objective, 0, math.inf

    def __getattr__(self, name: str) -> Any:
        return getattr(self.objective, name)

    def __call__(self, values: Floats, data: Floats) -> Any:
        if self.count + len(values) > self.limit:
            raise FitError(f"the fit needs more than maxiter={self.limit} evaluations")
        self.count += len(values)
        return self.objective(values, data)


@lru_cache(maxsize=8)
def _released(pdf: Any, bounds: tuple[tuple[float, float], ...]) -> tuple[Problem, _Calls]:
    """Return the model with every parameter free within `bounds`: each fit holds its own."""
    problem = compiled(from_pyhf(pdf, np.zeros(pdf.config.nmaindata)))
    specs = (
        replace(spec, low=low, high=high, start=min(max(spec.start, low), high), fixed=False)
        for spec, (low, high) in zip(problem.specs, bounds, strict=True)
    )
    calls = _Calls(problem.objective)
    return problem.variant(specs=tuple(specs), objective=calls), calls


def _minimum(
    problem: Problem, counts: Floats, start: Floats, held: Any, precision: Precision
) -> Floats:
    found = minimise(problem, problem.datasets(counts[None]), start[None], held, precision)
    if not found.converged[0]:
        raise FitError(f"the fit stopped at a deviance of {found.deviance[0]:.6g}")
    return np.asarray(found.values[0])


def _with_errors(problem: Problem, start: Floats, held: Any) -> tuple[Floats, Floats, Floats]:
    problem = problem.fix({problem.specs[i].name: start[i] for i in held.nonzero()[0]})
    record = fit_observed(problem, start=start)
    found = Covariance(problem, record)
    matrix, known = found.among(np.arange(record.point.size)), found.known
    errors = np.sqrt(abs(matrix.diagonal()))
    units = np.where(errors > 0, errors, np.inf)
    return record.point, np.where(known, errors, np.nan), matrix / units / units[:, None]
