"""The curvature of the deviance at one point, factorised by the structure of the model.

It is the Gauss-Newton matrix ``H = J W J' + D``. The parameters are split into *inner* ones,
whose part of ``H`` has a cheap inverse, and *outer* ones, whose Schur complement is dense:

- **Blocks.** The inner ones act on single bins, or link a few, so their part is block-diagonal.
- **Low rank.** With more nuisances than bins, all constrained parameters are inner, and
  Woodbury's identity inverts their part over the bins.
- **Dense.** Without inner parameters only LAPACK's Cholesky factor is left.
"""

from collections.abc import Callable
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
        diagonal = local.curvature[0] + REGULARISATION * local.diagonal()[0] + 1e-100
        self._solve_inner = (_woodbury if low_rank else _blocks)(inside, diagonal[self.inner])
        self._coupling = inside @ outside.T
        self._response = self._solve_inner(self._coupling)
        schur = _dense(outside @ outside.T) - _dense(self._coupling.T @ self._response)
        schur[np.diag_indices(self.outer.size)] += diagonal[self.outer]
        self._root = linalg.cho_factor(schur, overwrite_a=True, check_finite=False)

    def solve(self, vectors: Floats) -> Floats:
        """Return ``H^-1`` times each row of `vectors`, with 0 for parameters that are not free."""
        inner, outer = vectors[:, self.inner].T, vectors[:, self.outer].T
        outer = linalg.cho_solve(self._root, outer - self._response.T @ inner, check_finite=False)
        solved = np.zeros(vectors.shape)
        solved[:, self.outer] = outer.T
        solved[:, self.inner] = (self._solve_inner(inner) - self._response @ outer).T
        return solved

    def inverse(self, columns: Ints) -> Floats:
        """Return some rows of ``H^-1``."""
        return self.solve((columns[:, None] == np.arange(self.size)).astype(np.float64))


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


def _blocks(rows: Any, diagonal: Floats) -> Callable[[Any], Any]:
    """Invert a block-diagonal matrix, all blocks of one size in one call."""
    matrix = sparse.csr_array(rows @ rows.T) + sparse.diags_array(diagonal)
    labels = csgraph.connected_components(matrix, directed=False)[1]
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)[labels]
    inverse = sparse.csr_array(matrix.shape)
    for size in np.unique(sizes):
        members = order[sizes[order] == size].reshape(-1, size, 1)
        i, j = (each.ravel() for each in np.broadcast_arrays(members, members.transpose(0, 2, 1)))
        inverses = np.linalg.inv(matrix[i, j].reshape(-1, size, size))
        inverse += sparse.csr_array((inverses.ravel(), (i, j)), matrix.shape)
    return inverse.__matmul__  # type: ignore[no-any-return]


def _woodbury(rows: Any, diagonal: Floats) -> Callable[[Any], Any]:
    """Invert ``D + A A'`` as ``D^-1 - D^-1 A (1 + A' D^-1 A)^-1 A' D^-1``."""
    unit = diagonal[:, None] ** -0.5
    scaled = rows * unit
    over_bins = _dense(scaled.T @ scaled)
    over_bins[np.diag_indices(len(over_bins))] += 1
    root = linalg.cho_factor(over_bins.T, overwrite_a=True, check_finite=False)

    def solve(vectors: Any) -> Floats:
        vectors = unit * _dense(vectors)
        absorbed = scaled @ linalg.cho_solve(root, scaled.T @ vectors, check_finite=False)
        return np.asarray(unit * (vectors - absorbed))

    return solve
