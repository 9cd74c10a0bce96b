"""The curvature of the deviance at one point, factorised by the structure of the model.

It is the Gauss-Newton matrix ``H = J W J' + D``. The parameters are split into *inner* ones,
whose part of ``H`` has a cheap inverse, and *outer* ones, whose Schur complement is dense:

- **Blocks.** The inner ones act on single bins, or link a few, so their part is block-diagonal.
- **Low rank.** With more nuisances than bins, all constrained parameters are inner, and
  Woodbury's identity inverts their part over the bins.
- **Dense.** Without inner parameters only LAPACK's Cholesky factor is left.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from hepgof.arrays import Bools, Floats, Ints
from hepgof.fitting.step import REGULARISATION
from hepgof.models.objective import Expansion

DENSE = 0.1
"""With more than this share of its entries filled, BLAS multiplies a Jacobian faster."""


class Curvature:
    """The factorised curvature of the first row of `local`, over the `free` parameters.

    Raises
    ------
    numpy.linalg.LinAlgError
        If it is not positive definite, as at a point where the rates are not finite.
    """

    def __init__(self, local: Expansion, free: Bools) -> None:
        self.size = free.size
        single = free & np.isin(np.arange(free.size), local.local_columns)
        constrained = free & (local.curvature[0] > 0)
        # Woodbury's identity loses digits on a parameter with no curvature of its own.
        low_rank = (constrained & ~single).sum() > local.weight.shape[1]
        inner = constrained if low_rank else single
        self.inner, self.outer = inner.nonzero()[0], (free & ~inner).nonzero()[0]
        inside, outside = _rows(local, self.inner), _rows(local, self.outer)
        diagonal = _own(local)
        own = diagonal[self.inner]
        self._inner = _Woodbury(inside, own) if low_rank else Blocks(_sparse_sum(inside, own))
        self._coupling = inside @ outside.T
        self._response = self._inner.solve(self._coupling)
        schur = _dense(outside @ outside.T) - _dense(self._coupling.T @ self._response)
        schur[np.diag_indices(self.outer.size)] += diagonal[self.outer]
        self._root = linalg.cho_factor(schur, overwrite_a=True, check_finite=False)

    def solve(self, vectors: Floats) -> Floats:
        """Return ``H^-1`` times each row of `vectors`, with 0 for parameters that are not free."""
        inner, outer = vectors[:, self.inner].T, vectors[:, self.outer].T
        outer = linalg.cho_solve(self._root, outer - self._response.T @ inner, check_finite=False)
        solved = np.zeros(vectors.shape)
        solved[:, self.outer] = outer.T
        solved[:, self.inner] = (self._inner.solve(inner) - self._response @ outer).T
        return solved

    def inverse(self, columns: Ints) -> Floats:
        """Return some rows of ``H^-1``."""
        return self.solve((columns[:, None] == np.arange(self.size)).astype(np.float64))


def gauss_newton(local: Expansion, columns: Ints) -> Floats:
    """Return ``H`` for some columns, from the first row of `local`."""
    rows = _rows(local, columns)
    return _dense(rows @ rows.T + np.diag(local.curvature[0, columns]))


def sparse_gauss_newton(local: Expansion, columns: Ints) -> Any:
    """Return ``H``, regularised, for some of the parameters that act on single bins."""
    return _sparse_sum(_rows(local, columns), _own(local)[columns])


def _own(local: Expansion) -> Floats:
    """Return ``D``, regularised."""
    return np.asarray(local.curvature[0] + REGULARISATION * local.diagonal()[0] + 1e-100)


def _sparse_sum(rows: Any, diagonal: Floats) -> Any:
    return sparse.csr_array(rows @ rows.T) + sparse.diags_array(diagonal)


def _rows(local: Expansion, columns: Ints) -> Any:
    """Return some rows of ``J sqrt(W)``: sparse, unless they are well filled."""
    position, root = np.full(local.gradient.shape[1], -1), np.sqrt(local.weight[0])
    position[columns] = np.arange(columns.size)
    shape, panels = (columns.size, root.size), []
    for panel, own, bins in local.panels_of():
        (kept,) = (position[own[0]] >= 0).nonzero()
        # A parameter may stand twice in a panel; this adds its rows.
        gather = sparse.csr_array(
            (np.ones(kept.size), (position[own[0, kept]], kept)), (shape[0], own.size)
        )
        panels.append((gather, panel[0], bins))
    rows = position[local.local_columns]
    entries = (local.local[0] * root[local.local_bins])[rows >= 0]
    single = sparse.coo_array((entries, (rows[rows >= 0], local.local_bins[rows >= 0])), shape)
    if sum(gather.nnz * panel.shape[1] for gather, panel, _ in panels) <= DENSE * np.prod(shape):
        parts = [
            gather @ sparse.csr_array(panel * root[bins])
            if gather.nnz
            else sparse.csr_array((shape[0], panel.shape[1]))
            for gather, panel, bins in panels
        ]
        return (sparse.hstack(parts) + single).tocsr()
    whole = single.toarray()
    for gather, panel, bins in panels:
        whole[:, bins] += (gather @ panel) * root[bins]
    return whole


def _dense(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


class Blocks:
    """The inverse of a sparse block-diagonal matrix, all blocks of one size found in one call."""

    def __init__(self, matrix: Any) -> None:
        labels = csgraph.connected_components(matrix, directed=False)[1]
        order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)[labels]
        self._inverse = sparse.csr_array(matrix.shape)
        for size in np.unique(sizes):
            members = order[sizes[order] == size].reshape(-1, size, 1)
            i, j = (each.ravel() for each in np.broadcast_arrays(members, members.mT))
            inverses = np.linalg.inv(matrix[i, j].reshape(-1, size, size))
            self._inverse += sparse.csr_array((inverses.ravel(), (i, j)), matrix.shape)

    def solve(self, vectors: Any) -> Any:
        """Return its product with some columns."""
        return self._inverse @ vectors

    def among(self, which: Ints) -> Floats:
        """Return some of its rows and columns."""
        return _dense(self._inverse[which][:, which])

    def diagonal(self) -> Floats:
        """Return its diagonal."""
        return np.asarray(self._inverse.diagonal())


class _Woodbury:
    """The inverse of ``D + A A'`` as ``D^-1 - D^-1 A (1 + A' D^-1 A)^-1 A' D^-1``."""

    def __init__(self, rows: Any, diagonal: Floats) -> None:
        self._unit = diagonal[:, None] ** -0.5
        self._scaled = rows * self._unit
        over_bins = _dense(self._scaled.T @ self._scaled)
        over_bins[np.diag_indices(len(over_bins))] += 1
        self._root = linalg.cho_factor(over_bins.T, overwrite_a=True, check_finite=False)

    def solve(self, vectors: Any) -> Any:
        vectors = self._unit * _dense(vectors)
        in_bins = linalg.cho_solve(self._root, self._scaled.T @ vectors, check_finite=False)
        return self._unit * (vectors - self._scaled @ in_bins)
