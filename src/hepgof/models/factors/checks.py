"""Checks on what a user's factor returns, which compiled code would take on trust."""

from typing import Any

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import InputError
from hepgof.models.factors.base import Factor

STEP, TOLERANCE = 1e-5, 1e-3
"""Central differences with this relative step err by far less than this share of a slope."""


def check_factor(factor: Factor, bins: int, x: Floats | None) -> None:
    """Refuse wrong shapes, and derivatives that central differences contradict near the start."""
    if type(factor).evaluate is Factor.evaluate:
        return
    specs = factor.definitions
    # With a batch of another length than the other axes, no two can be swapped unnoticed.
    batch = next(n for n in (3, 4, 5) if n not in (bins, len(specs)))
    start, low, high = (np.array([getattr(s, k) for s in specs]) for k in ("start", "low", "high"))
    size = np.minimum([min(s.scale, abs(s.start) or s.unit) for s in specs], high - low)
    # Beside the start, where a slope may vanish or jump.
    shifts = 0.01 * size * np.sin(1 + np.arange(batch * len(specs))).reshape(batch, -1)
    points = np.clip(start + shifts, low + 2 * STEP * size, high - 2 * STEP * size)
    total, first = _evaluated(factor, points, bins, x)
    for i in size.nonzero()[0]:
        step = STEP * size[i] * (np.arange(len(specs)) == i)
        above, below = (_evaluated(factor, points + s, bins, x)[0] for s in (step, -step))
        slope = (above - below) / (2 * step[i])
        allowed = TOLERANCE * abs(slope).max() + 1e-13 * abs(total).max() / step[i]
        # One point may lie on a kink.
        if (wrong := ~(abs(first[:, i] - slope) <= allowed)).any(axis=1).sum() > 1:
            row, where = np.unravel_index((wrong * abs(first[:, i] - slope)).argmax(), wrong.shape)
            raise InputError(
                f"{type(factor).__name__}.evaluate gives {first[row, i, where]:.6g} for the "
                f"derivative in {specs[i].name!r} in bin {where}, and its values give "
                f"{slope[row, where]:.6g}"
            )


def _evaluated(factor: Factor, points: Floats, bins: int, x: Floats | None) -> list[Floats]:
    """Return the values and the derivatives in their full shapes."""
    name, found = type(factor).__name__, factor.evaluate(points, x)
    if not (isinstance(found, tuple) and len(found) == 2):
        raise InputError(f"{name}.evaluate must return Values(factor, derivatives)")
    shapes = (len(points), bins), (*points.shape, bins)
    axes = "values (batch, bins)", "derivatives (batch, parameters, bins)"
    for array, shape, what in zip(found, shapes, axes, strict=True):
        if not _fits(array, shape):
            raise InputError(
                f"{name}.evaluate must return an array of {what}, here {shape}, and not "
                f"{np.shape(array)}; only the batch and the bins may have a length of 1"
            )
    return [np.broadcast_to(array, shape) for array, shape in zip(found, shapes, strict=True)]


def _fits(array: Any, shape: tuple[int, ...]) -> bool:
    if not isinstance(array, np.ndarray) or array.ndim != len(shape):
        return False
    ends = array.shape[0] in (1, shape[0]) and array.shape[-1] in (1, shape[-1])
    return ends and array.shape[1:-1] == shape[1:-1]
