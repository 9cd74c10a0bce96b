"""A template times a shape."""

from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.arrays import require_counts
from hepgof.axes import Axis, read_histogram
from hepgof.errors import InputError
from hepgof.shapes.base import Curve, Grid, Shape
from hepgof.shapes.mesh import Mesh


class Reweighted(Shape):
    """A template, with each bin multiplied by the mean of a shape over that bin.

    This is a smooth correction to a simulation or to a control region. A template that stores
    variances, or holds whole numbers and so counts events, has a statistical error: each bin
    gets a nuisance with a Poisson constraint on its effective entries. Any other is exact.
    For a control region that holds known backgrounds or signal, use `transfer_factor`.

    Parameters
    ----------
    template
        A histogram or a ``(counts, edges)`` pair, with the bins of the data.
    shape
        Any background shape.
    exact
        Take the template as exact, whatever it holds.

    Examples
    --------
    >>> edges = [0, 1, 2, 3]
    >>> background = Reweighted(([100, 50, 20], edges), Polynomial(1))
    >>> result = hepgof.fit(hepgof.spectrum(([100, 100, 60], edges), background=background))
    >>> result.channels["spectrum"].expected.round().tolist()
    [100.0, 100.0, 60.0]
    """

    multivariate = True

    def __init__(self, template: Any, shape: Shape, *, exact: bool = False) -> None:
        found = read_histogram(template, "the template")
        require_counts(found.values, "the template")
        if not isinstance(shape, Shape) or not found.values.any():
            raise InputError("Reweighted needs a template that is not empty, and a shape")
        shape.require_exact("Reweighted")
        self.template = found if found.weighted else found.without_variances()
        self.shape = shape
        self.exact = exact or self.template.variances is None or not self.template.variances.any()

    def __repr__(self) -> str:
        return f"Reweighted({self.shape})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        axes = grid.axes if isinstance(grid, Mesh) else (Axis(grid.edges),)
        self.template.require_axes(axes, "the template")
        density = np.ravel(self.template.values) / grid.volumes
        return replace(grid, factor=grid.factor * density).place(self.shape)
