"""Models of measurements with Gaussian errors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from hepgof.arrays import Bools, Floats, as_floats, require, require_finite
from hepgof.axes import Axis
from hepgof.builders.backgrounds import NAME, with_background
from hepgof.builders.laying import Addition
from hepgof.errors import InputError, unknown
from hepgof.models.channel import Blind, Channel, blind_bins
from hepgof.models.description import refuse_size
from hepgof.models.envelope import Envelope
from hepgof.models.factors.shaped import Shaped
from hepgof.models.likelihoods.gaussian import Normal
from hepgof.models.model import Model
from hepgof.models.problem import Problem
from hepgof.models.terms import Term
from hepgof.parameters import merge_parameters
from hepgof.shapes import Custom, Shape
from hepgof.shapes.base import Fixed
from hepgof.shapes.points import Points

MAX_CORRELATED = 5000


def measurements(
    y: ArrayLike,
    *,
    errors: ArrayLike | None = None,
    covariance: ArrayLike | None = None,
    x: ArrayLike | None = None,
    function: Any = None,
    poi: str | None = None,
    blind: Blind = None,
    name: str = "measurements",
) -> Model:
    """Build a model of values with Gaussian errors. Its deviance is ``r' V^-1 r``.

    Parameters
    ----------
    y
        The measured values.
    errors, covariance
        One of the two: standard deviations (one for all, or one each), or a matrix.
    x
        Where each value was measured; by default 0, 1, 2, ...
    function
        What predicts them. None is one constant, ``mean``, whose fit is the weighted
        mean. A function ``f(x, a, b, ...)``, alone or in a `Custom`, is taken as it
        stands and keeps the names of its parameters. A shape is evaluated at `x`, with
        a free scale. An `Envelope` chooses among those. A list of numbers is a fixed
        prediction.
    poi
        The parameter of interest; by default the only parameter, if there is just one.
        The members of an envelope share it.
    blind
        The numbers of the points to hide, a mask, or a range ``(low, high)`` of `x`.
    name
        The name of the channel.

    Examples
    --------
    >>> y = [1.1, 1.9, 3.0]
    >>> model = hepgof.measurements(y, errors=0.1, x=[0, 1, 2], function=Polynomial(1))
    >>> result = hepgof.fit(model)
    >>> round(result.deviance, 2), result.ndof
    (1.5, 1)
    """
    values = as_floats(y, "y")
    if values.ndim != 1 or not values.size:
        raise InputError(f"y must be a flat list of values, not of shape {values.shape}")
    refuse_size(values.size)
    positions = np.arange(values.size, dtype=np.float64) if x is None else _each(x, values, "x")
    hidden = select_points(blind, positions, name)
    values[hidden] = 0
    require_finite(values, "y", "entry")
    likelihood = _likelihood(positions, errors, covariance)
    axis = Axis(np.arange(values.size + 1.0) - 0.5, label="Measurement" if x is None else "x")
    channel = Channel(name, (axis,), values, hidden, likelihood)
    if hidden.all():
        raise InputError(f"channel {name!r} is all blind")

    function = _constant if function is None else function
    if isinstance(function, Envelope):
        function = Envelope({n: _shape(m) for n, m in function.members.items()}, function.penalty)
        shared = frozenset([poi] if poi else [])
    elif isinstance(function, Shape | type) or callable(function):
        function = _shape(function)
        shared = frozenset(function.start if isinstance(function, Custom) else ())
    else:
        fixed = Term(NAME, (Shaped(Fixed(_each(function, values, "the prediction")), name),))
        return _model(channel.adding([fixed]), Addition([fixed], [], []), poi)
    grid = Points.of(positions, values, likelihood.errors, ~hidden, shared)
    return _model(*with_background(channel, function, grid), poi)


def select_points(which: Blind, x: Floats, channel: str) -> Bools:
    """Return the mask of the points that a user's list, mask or range of `x` names."""
    if isinstance(which, tuple) and len(which) == 2:
        inside = (which[0] <= x) & (x <= which[1])
        if not inside.any():
            raise InputError(f"the range {which} covers no point of channel {channel!r}")
        return np.asarray(inside)
    return blind_bins(which, (Axis(np.arange(x.size + 1.0)),), channel)


def _constant(x: Floats, mean: float = 0.0) -> Floats:
    return mean + 0 * x


def _shape(function: Shape | Callable[..., Any]) -> Any:
    return function if isinstance(function, Shape | type) else Custom(function)


def _model(channel: Channel, added: Addition, poi: str | None) -> Model:
    specs = merge_parameters(added.specs)
    names = [spec.name for spec in specs]
    if poi is not None and poi not in names:
        raise unknown("parameter of interest", poi, names)
    if poi is None and len(names) == 1 and not added.choices:
        poi = names[0]
    pois = [poi] if poi else []
    return Model(
        Problem([channel], specs, pois=pois, choices=[c.without(pois) for c in added.choices])
    )


def _each(source: ArrayLike, like: Floats, what: str) -> Floats:
    """Read one finite number for each measurement, or one for all."""
    values = as_floats(source, what)
    if values.ndim and values.shape != like.shape:
        raise InputError(f"{what} has {values.size} entries and y has {like.size}")
    require_finite(values, what, "entry")
    return np.full(like.shape, values)


def _likelihood(x: Floats, errors: ArrayLike | None, covariance: ArrayLike | None) -> Normal:
    if errors is not None and covariance is None:
        sigmas = _each(errors, x, "errors")
        require(sigmas > 0, sigmas, "errors", "is not positive", "entry")
        return Normal(x, sigmas)
    if errors is not None or covariance is None:
        raise InputError("measurements need either errors= or covariance=")
    if x.size > MAX_CORRELATED:
        raise InputError(f"{x.size:,} correlated measurements; the limit is {MAX_CORRELATED:,}")
    matrix = as_floats(covariance, "the covariance")
    if matrix.shape != (x.size, x.size):
        raise InputError(f"the covariance has shape {matrix.shape} and y has {x.size} entries")
    _require_entries(np.isfinite(matrix), matrix, "is not a finite number")
    _require_entries((matrix > 0) | ~np.eye(x.size, dtype=bool), matrix, "is not positive")
    sigmas = np.sqrt(matrix.diagonal())
    correlation = matrix / sigmas / sigmas[:, None]
    symmetric = abs(correlation - correlation.T) < 1e-6
    _require_entries(symmetric, matrix, "differs from its mirror image: it must be symmetric")
    if np.count_nonzero(correlation) == x.size:
        return Normal(x, sigmas)
    root, failed = linalg.lapack.dpotrf((correlation + correlation.T) / 2, lower=True, clean=True)
    if failed or root.diagonal().min() < 1e-7:
        entry = failed - 1 if failed else int(root.diagonal().argmin())
        raise InputError(
            f"the covariance is not positive definite: entry {entry} has no variance left "
            "once those before it are known"
        )
    return Normal(x, sigmas, root, linalg.solve_triangular(root, np.eye(x.size), lower=True))


def _require_entries(good: Bools, matrix: Floats, rule: str) -> None:
    if not good.all():
        i, j = np.argwhere(~good)[0]
        raise InputError(f"the covariance, entry ({i}, {j}): {matrix[i, j]:g} {rule}")
