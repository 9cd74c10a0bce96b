"""Array types, and the checks that numbers from a user pass on their way in."""

from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepgof.errors import InputError

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]


def as_floats(values: ArrayLike, what: str) -> Floats:
    """Copy `values` into an array of floats, or say that `what` holds something else."""
    try:
        return np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from None


def require(good: Bools, values: Floats, what: str, rule: str, entry: str = "bin") -> None:
    """Raise an error that names the first entry of `values` that is not `good`."""
    if not good.all():
        first = int(np.argmin(good))
        raise InputError(f"{what}, {entry} {first}: {values.flat[first]:g} {rule}")


def require_finite(values: Floats, what: str, entry: str = "bin") -> None:
    """Refuse NaN and infinities."""
    require(np.isfinite(values), values, what, "is not a finite number", entry)


def require_counts(values: Floats, what: str) -> None:
    """Refuse anything but finite numbers of zero or more."""
    require_finite(values, what)
    require(values >= 0, values, what, "is negative")


def whole_number(value: Any, what: str, low: int, high: int) -> int:
    """Return `value` as an integer, which must lie between `low` and `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{what} must be a whole number, not {value!r}")
    if not low <= int(value) <= high:
        raise InputError(f"{what} must be from {low} to {high:,}, not {value}")
    return int(value)
