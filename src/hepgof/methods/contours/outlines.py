"""From the segments of a mesh to the lines around each region."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.methods.contours.mesh import Mesh
from hepgof.methods.contours.surface import NewBranch, Surface
from hepgof.toys.pvalues import require_level

MARGIN = 3
"""The first window reaches so many times further than the widest contour of a Gaussian."""

GROWTH, WINDOWS = 4, 5
"""A side that a region touches moves out by this factor, which ends near 2000 sigma."""

SETTLED = 0.02
"""An open region's end is one only if it moves by less than this share in half the window."""

Node = tuple[int, int]
"""A crossing, as the vertices inside and outside; or a vertex on the rim, twice."""


@dataclass(frozen=True, eq=False)
class Outline:
    """The boundary of the confidence region at one level.

    Attributes
    ----------
    lines
        As `ContourResult.lines` returns them.
    drifts
        For each point of the lines, how it moves with the root of the level's rise in deviance.
    extent
        The lowest values of the two parameters in the traced region, and their highest. They
        are infinite where it is open.
    remarks
        Why a line is open, or leaves the level, or is rough.
    failed
        The places along the lines, ``(n, 2)``, whose fits did not converge or missed their
        lowest minimum. The region can only be wider there. With toys, also the places at which
        too many of them could not be fitted.
    error
        With toys, the typical Monte-Carlo error of the lines, in standard deviations.

    Examples
    --------
    >>> signals = {"a": ([10, 0], [0, 1, 2]), "b": ([0, 10], [0, 1, 2])}
    >>> background, data = ([100, 100], [0, 1, 2]), ([160, 170], [0, 1, 2])
    >>> model = hepgof.from_histograms(background, data, signal=signals)
    >>> [(each.cl, len(each.lines)) for each in hepgof.contour(model).outlines]
    [(0.6827, 1), (0.95, 1)]
    """

    cl: float
    lines: list[Floats]
    drifts: list[Floats]
    extent: Floats
    remarks: list[str]
    failed: Floats
    error: float | None = None


def height_for(cl: float) -> float:
    """Return the root of the chi-square quantile for two degrees of freedom."""
    require_level(cl)
    return math.sqrt(-2 * math.log1p(-cl))


def trace(surface: Surface, cls: Sequence[float]) -> tuple[list[Outline], Mesh]:
    """Return the outlines for some confidence levels, and the mesh that they come from."""
    while True:
        with suppress(NewBranch):
            return _widening(surface, cls)


def _widening(surface: Surface, cls: Sequence[float]) -> tuple[list[Outline], Mesh]:
    """Trace the levels in a window that grows until it holds them."""
    mesh = Mesh(surface, np.array([*map(height_for, cls)]))
    inside = mesh.places[mesh.heights < mesh.levels.max()]
    margin = MARGIN * mesh.levels.max() * np.hypot(*surface.frame)
    window = np.array([inside.min(axis=0) - margin, inside.max(axis=0) + margin])
    outlines: list[Outline] = []
    for _ in range(WINDOWS):
        mesh.refine(window := window.clip(*surface.bounds))
        if outlines and mesh.rough.any():
            # An arm that thins out for ever ends where it could still be followed.
            break
        outlines = [_outline(mesh, level, cl) for level, cl in enumerate(cls)]
        rows = np.unique(mesh.triangles)
        touched = mesh.sides(rows[mesh.heights[rows] < mesh.levels.max(), None]).any(axis=0)
        if mesh.rough.any() or not (touched := touched & (window != surface.bounds)).any():
            break
        window = np.where(touched, surface.centre + GROWTH * (window - surface.centre), window)
    return outlines, mesh


def _outline(mesh: Mesh, level: int, cl: float) -> Outline:
    """Join the segments of one level, and the stretches of the bounds between them."""
    surface, own = mesh.surface, mesh.segments.levels == level
    nodes = [*map(tuple, mesh.segments.edges[own].reshape(-1, 2).tolist())]
    following: dict[Node, Node] = dict(zip(nodes[::2], nodes[1::2], strict=True))
    places = mesh.ends.values[own][..., surface.columns]
    table = np.concatenate([places, mesh.ends.drifts[own]], axis=2).reshape(-1, 4)
    rows = dict(zip(nodes, table, strict=True))

    # An edge along a side of the window runs anticlockwise around it.
    edges = mesh.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    inside = mesh.heights < mesh.levels[level]
    edges = edges[inside[edges].any(axis=1)]
    sides, bounded = mesh.sides(edges), mesh.window == surface.bounds
    for a, b in edges[(sides & bounded).any(axis=(1, 2))].tolist():
        following[(a, a) if inside[a] else (b, a)] = (b, b) if inside[b] else (a, b)
    for corner in np.flatnonzero(inside & (mesh.places[:, None] == mesh.window).any(1).all(1)):
        rows[corner, corner] = np.append(mesh.places[corner], [0, 0])

    lines = []
    for chain in _chains(following):
        # A straight stretch along a bound needs only its ends.
        kept = [rows[node] for node in chain if node in rows]
        lines.append(np.array(kept + kept[:1] * (chain[0] == chain[-1] and chain[0] not in rows)))
    failed = [places[mesh.ends.failed[own]]]
    outer = np.unique(mesh.segments.edges[own][..., 1])
    failed.append(mesh.places[outer[mesh.failed[outer]]])

    points, drifts = [each[:, :2].copy() for each in lines], [each[:, 2:].copy() for each in lines]
    touched = np.asarray(sides.any(axis=0))
    extent = _extent(mesh, np.vstack([surface.centre, *points]), touched & ~bounded)
    remarks = _remarks(mesh, own, touched)
    return Outline(cl, points, drifts, extent, remarks, np.unique(np.vstack(failed), axis=0))


def _extent(mesh: Mesh, points: Floats, open_sides: Bools) -> Floats:
    """Return the box around `points`, without the ends that grow with the window."""
    halved = np.where(open_sides, (mesh.window + mesh.surface.centre) / 2, mesh.window)
    inner = points[((halved[0] <= points) & (points <= halved[1])).all(axis=1)]
    whole, part = (np.array([each.min(axis=0), each.max(axis=0)]) for each in (points, inner))
    growing = (abs(whole - part) > SETTLED * np.ptp(whole, axis=0)) & (whole != mesh.surface.bounds)
    return np.where(open_sides | growing, [[-np.inf], [np.inf]], whole)


def _remarks(mesh: Mesh, own: Bools, touched: Bools) -> list[str]:
    """Say where the lines of the segments `own`, which touch some sides, leave their level."""
    surface, remarks = mesh.surface, []
    for side, axis in np.argwhere(touched).tolist():
        name, value = surface.problem.specs[surface.columns[axis]].name, mesh.window[side, axis]
        remarks.append(
            f"cut by the bound {name} = {value:g}"
            if value == surface.bounds[side, axis]
            else f"open towards {('low', 'high')[side]} {name}: followed as far as {value:.4g}"
        )
    if (mesh.ends.jumps & ~mesh.ends.failed)[own].any():
        remarks.append("cut by the edge of negative rates")
    if (rough := own & mesh.rough).any():
        x, y = mesh.ends.values[rough.argmax(), 0, surface.columns]
        remarks.append(
            f"too thin or ragged to resolve in {rough.sum()} places, such as ({x:.4g}, {y:.4g}): "
            "parts may be missing"
        )
    return remarks


def _chains(following: dict[Node, Node]) -> list[list[Node]]:
    """Return the open chains, and then the loops, which end with the node that they start at."""
    chains, reached = [], {*following.values()}
    for start in sorted(following, key=lambda node: node in reached):
        chain = [start]
        while chain[-1] in following:
            chain.append(following.pop(chain[-1]))
        if len(chain) > 1:
            chains.append(chain)
    return chains
