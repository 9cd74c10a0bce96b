"""A template times a shape."""

from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.arrays import require_counts
from hepgof.axes import Axis, read_spectrum
from hepgof.errors import InputError
from hepgof.shapes.base import Curve, Grid, Shape


class Reweighted(Shape):
    """A template, with each bin multiplied by the mean of a shape over that bin.

    This is a transfer factor, or a smooth correction to a simulation. The template is
    taken as exact, and the parameters are those of the shape.

    Parameters
    ----------
    template
        A histogram or a ``(counts, edges)`` pair, with the bins of the data.
    shape
        Any background shape.

    Examples
    --------
    >>> edges = [0, 1, 2, 3]
    >>> background = Reweighted(([100, 50, 20], edges), Polynomial(1))
    >>> result = hepgof.fit(hepgof.spectrum(([100, 100, 60], edges), background=background))
    >>> result.channels["spectrum"].expected.round().tolist()
    [100.0, 100.0, 60.0]
    """

    def __init__(self, template: Any, shape: Shape) -> None:
        self.template, self.shape = read_spectrum(template, "the template"), shape
        require_counts(self.template.values, "the template")
        if not isinstance(shape, Shape) or not self.template.values.any():
            raise InputError("Reweighted needs a template that is not empty, and a shape")

    def __repr__(self) -> str:
        return f"Reweighted({self.shape})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        self.template.require_axes((Axis(grid.edges),), "the template")
        return self.shape.on(
            replace(grid, factor=grid.factor * self.template.values / np.diff(grid.edges))
        )
