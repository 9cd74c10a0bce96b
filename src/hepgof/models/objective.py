"""The deviance of a batch of datasets, expanded to second order in the parameters."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.compiled import plain
from hepgof.models.constraints import Constraints
from hepgof.models.rates import add_products, by_row, chain
from hepgof.models.regions import Region


class Expansion(NamedTuple):
    """A deviance, its gradient, and its curvature as ``J W J' + diag(curvature)``.

    Every array but `panels` and the places of the locals has one row per dataset.

    Attributes
    ----------
    rates, weight
        Per bin, region after region: the expected count, and ``W``.
    jacobian, columns, panels
        ``J`` as one dense panel per region, flattened; the parameter of each of its
        rows; and each panel's number of rows and of bins.
    local, local_columns, local_bins
        The rest of ``J``: the entries of the parameters that act on a single bin of a
        region.
    link_of_local, linking
        A parameter with such an entry in several regions is a *link*. For each entry, the
        number of its link; and for each bin, the entry of a link in it. Otherwise -1.
    """

    deviance: Floats
    gradient: Floats
    curvature: Floats
    rates: Floats
    weight: Floats
    jacobian: Floats
    columns: Ints
    panels: Ints
    local: Floats
    local_columns: Ints
    local_bins: Ints
    link_of_local: Ints
    linking: Ints

    def diagonal(self) -> Floats:
        """Return the diagonal of the curvature matrix."""
        diagonal = self.curvature.copy()
        np.add.at(
            diagonal.T, self.local_columns, (self.local**2 * self.weight[:, self.local_bins]).T
        )
        rows = np.arange(len(diagonal))[:, None]
        for panel, columns, bins in self.panels_of():
            np.add.at(diagonal, (rows, columns), (panel**2 @ self.weight[:, bins, None])[:, :, 0])
        return diagonal

    def matrix(self, wanted: Ints) -> Floats:
        """Return the curvature in some columns, with the single-bin parameters profiled out."""
        size, parameters = len(self.gradient), wanted.size + 1
        # All other columns end up in one more, which is dropped.
        position = np.full(self.gradient.shape[1], wanted.size)
        position[wanted] = np.arange(wanted.size)
        slack = np.zeros(self.weight.shape)
        stiffness = self.curvature[:, self.local_columns] + 1e-100
        np.add.at(slack.T, self.local_bins, (self.local**2 / stiffness).T)
        weight = self.weight / (1 + self.weight * slack)
        matrix, rows = np.zeros((size, parameters, parameters)), np.arange(size)[:, None, None]
        for panel, columns, bins in self.panels_of():
            gram = (panel * weight[:, None, bins]) @ panel.transpose(0, 2, 1)
            own = position[columns]
            places = (rows * parameters + own[:, :, None]) * parameters + own[:, None]
            matrix += np.bincount(places.ravel(), gram.ravel(), matrix.size).reshape(matrix.shape)
        np.einsum("rii->ri", matrix)[:, :-1] += self.curvature[:, wanted]
        return matrix[:, :-1, :-1]

    def dense(self, free: Bools) -> Floats:
        """Return the rows of ``J`` for the `free` parameters, ``(batch, free, bins)``."""
        jacobian = np.zeros((*self.gradient.shape, self.weight.shape[1]))
        jacobian[:, self.local_columns, self.local_bins] = self.local
        rows = np.arange(len(jacobian))
        for panel, columns, bins in self.panels_of():
            for c in range(columns.shape[1]):
                jacobian[rows, columns[:, c], bins] += panel[:, c]
        return jacobian[:, free]

    def hessian(self, free: Bools) -> Floats:
        """Return each curvature matrix over the `free` parameters, none of them profiled."""
        scaled = self.dense(free) * np.sqrt(self.weight)[:, None]
        matrix = scaled @ scaled.transpose(0, 2, 1)
        diagonal = np.einsum("rii->ri", matrix)
        diagonal += self.curvature[:, free] + 1e-11 * diagonal + 1e-100
        return np.asarray(matrix)

    def panels_of(self) -> Iterator[tuple[Floats, Ints, slice]]:
        """Yield each region's part of ``J``, with the parameters of its rows, and its bins."""
        at = column = start = 0
        for width, bins in self.panels:
            panel = self.jacobian[:, at : at + width * bins].reshape(
                len(self.jacobian), width, bins
            )
            yield panel, self.columns[:, column : column + width], slice(start, start + bins)
            at, column, start = at + width * bins, column + width, start + bins


class Objective:
    """What the fitter minimises: the regions' deviances plus the constraints."""

    def __init__(self, regions: Sequence[Region], constraints: Constraints) -> None:
        self.regions, self.constraints = regions, constraints
        starts = np.cumsum([0] + [region.bins.size for region in regions])
        self.bins = int(starts[-1])
        self.local_columns = np.concatenate([r.local_columns for r in regions])
        self.local_bins = np.concatenate(
            [r.local_bins + start for r, start in zip(regions, starts, strict=False)]
        )
        _, owner, entries = np.unique(self.local_columns, return_inverse=True, return_counts=True)
        self.link_of_local = np.where(entries > 1, np.cumsum(entries > 1) - 1, -1)[owner]
        self.linking, linked = np.full(self.bins, -1), np.flatnonzero(self.link_of_local >= 0)
        self.linking[self.local_bins[linked]] = linked
        self.order = np.concatenate([region.bins for region in regions])

    def expected(self, values: Floats) -> Floats:
        """Return the expected counts for each row of `values`, in the order of the data."""
        expected = np.empty((len(values), self.bins))
        with np.errstate(all="ignore"):
            for region in self.regions:
                expected[:, region.where] = region.rates.total(values)
        return expected

    def jacobian(self, values: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return the expected counts, and their derivatives ``(batch, columns, bins)``."""
        expected = np.empty((len(values), self.bins))
        # One further row takes the derivatives that are not wanted.
        jacobian = np.zeros((len(values), columns.size + 1, self.bins))
        position, rows = np.full(values.shape[1], columns.size), np.arange(len(values))
        position[columns] = np.arange(columns.size)
        for region in self.regions:
            with np.errstate(all="ignore"):
                rates = region.rates(values)
            own = np.zeros((*jacobian.shape[:2], region.bins.size))
            for c, places in enumerate(position[rates.columns].T):
                own[rows, places] += rates.first[:, c]
            if rates.local is not None:
                own[:, position[region.local_columns], region.local_bins] += rates.local
            expected[:, region.where], jacobian[:, :, region.where] = rates.total, own
        return expected, jacobian[:, :-1]

    def gradient(self, values: Floats, data: Floats) -> tuple[Floats, Floats]:
        """Return the deviance and its gradient alone, where that spares building a Jacobian."""
        values, data = plain(values), plain(data)
        deviance, gradient = np.zeros(len(values)), np.zeros(values.shape)
        self.constraints.add(values, data, deviance, gradient, np.zeros(values.shape))
        with np.errstate(all="ignore"):
            for region in self.regions:
                own = data[:, region.where]
                terms, pull_back = region.likelihood.linearise(
                    own, region.rates, region.slots, values
                )
                deviance += terms.deviance
                pull_back(terms.slope, gradient)
        return deviance, gradient

    def __call__(self, values: Floats, data: Floats) -> Expansion:
        """Expand the deviance of each row of `data` about the same row of `values`."""
        values, data, size = plain(values), plain(data), len(values)
        deviance = np.zeros(size)
        gradient, curvature = np.zeros(values.shape), np.zeros(values.shape)
        self.constraints.add(values, data, deviance, gradient, curvature)
        bend = np.zeros(values.shape)
        pieces: list[tuple[Any, ...]] = []
        panels = []
        # A trial step may overflow. Its deviance is then not finite, and it is rejected.
        with np.errstate(all="ignore"):
            for region in self.regions:
                terms, rates = region.likelihood.expand(data[:, region.where], region.rates, values)
                deviance += terms.deviance
                first, columns = plain(rates.first), by_row(rates.columns, size)
                chain(rates._replace(columns=columns), region.slots, terms.slope, gradient)
                if rates.second is not None:
                    add_products(rates.second, columns, terms.slope, bend)
                slots = (
                    np.zeros((size, region.local_bins.size)) if rates.local is None else rates.local
                )
                panels.append(first.shape[1:])
                flat = first.reshape(size, -1)
                pieces.append((rates.total, terms.weight, flat, columns, slots))
            # The fitter needs a positive curvature, so a parameter's own second
            # derivative may cancel only a part of its constraint's.
            curvature += np.maximum(bend, -0.5 * curvature)
        total, weight, jacobian, rows, local = (
            plain(each[0]) if len(each) == 1 else np.concatenate(each, axis=1)
            for each in zip(*pieces, strict=True)
        )
        return Expansion(
            deviance,
            gradient,
            curvature,
            total,
            weight,
            jacobian,
            np.asarray(rows, dtype=np.intp),
            np.array(panels, dtype=np.intp),
            local,
            self.local_columns,
            self.local_bins,
            self.link_of_local,
            self.linking,
        )
