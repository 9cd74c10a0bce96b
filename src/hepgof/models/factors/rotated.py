"""Factors that are fitted in other coordinates than are quoted.

The exponents of a dijet function are correlated to 1 part in 1e10 and more, so a point holds
combinations of them that are not: ``quoted = basis @ fitted``. A parameter that is fixed,
bounded or scanned must be a coordinate itself, which `aligned` arranges.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import linalg

from hepgof.arrays import Bools, Floats
from hepgof.models.factors.base import Factor
from hepgof.shapes.base import Values


def mixed(basis: Floats) -> Bools:
    """Say which quoted parameters are not coordinates themselves."""
    return np.asarray((basis != np.eye(len(basis))).any(axis=1))


def fitted_from(basis: Floats, quoted: Floats) -> Floats:
    """Return the coordinates of some quoted values, whose units may differ by many magnitudes."""
    own, fitted = mixed(basis), quoted.copy()
    norms = np.linalg.norm(basis[own], axis=1)
    rest = quoted[own] - basis[own][:, ~own] @ quoted[~own]
    fitted[own] = np.linalg.lstsq(basis[own][:, own] / norms[:, None], rest / norms, 1e-300)[0]
    return fitted


def aligned(factor: Factor, names: Collection[str]) -> Factor:
    """Return the factor in coordinates that include `names`; itself if they do already."""
    if (
        factor.basis is None
        or not (np.isin(factor.parameters, [*names]) & mixed(factor.basis)).any()
    ):
        return factor
    original = factor.original if isinstance(factor, Rotated) else factor
    return Rotated(original, np.isin(factor.parameters, [*names]) | ~mixed(factor.basis), factor)


class Rotated(Factor):
    """A factor whose `kept` quoted parameters are coordinates. The rest stay orthonormal."""

    def __init__(self, original: Factor, kept: Bools, named: Factor) -> None:
        assert original.basis is not None
        self.original, self.exponential = original, original.exponential
        norms = np.linalg.norm(original.basis, axis=1)
        forward = original.basis / norms[:, None]
        forward[~kept] = linalg.null_space(forward[kept], 1e-300).T
        units = np.where(kept, norms, 1.0)
        self.inverse = np.linalg.inv(forward) / units
        self.basis = np.where(kept[:, None], np.eye(kept.size), original.basis @ self.inverse)
        starts = units * (forward @ [each.start for each in original.definitions])
        definitions = []
        for i, (each, name) in enumerate(zip(original.definitions, named.parameters, strict=True)):
            # With the others free to follow, one unit of it still changes the shape by about 1.
            start, unit = float(starts[i]), float(units[i])
            scaled = replace(each, start=start, scale=each.scale * unit, unit=each.unit * unit)
            definitions.append(replace(scaled, name=name))
        super().__init__(definitions)

    def evaluate(self, values: Floats, x: Floats | None = None) -> Values:
        """Evaluate the factor in its own coordinates."""
        total, first = self.original.evaluate(values @ self.inverse.T, x)
        return Values(total, self.inverse.T @ first)
