"""Contours by marching triangles, on a Delaunay mesh that is refined along them.

A vertex is *inside* if it lies below the level. The contour crosses each edge from an inside
vertex to one that is not, where the root finder places it, and runs straight through each
triangle between two such crossings. That sorts out islands and holes by itself.

Each straight segment is then checked by a fit at its middle. If that misses the level, the
third edge of its triangle is split behind it. So kinks, corners and the ends of thin arms get
their vertices, and pieces that belong together grow until they meet.
A vertex is fitted only once it has a neighbour inside, and all fits of a step are one batch.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import Delaunay

from hepgof.arrays import Bools, Floats, Ints
from hepgof.errors import FitError
from hepgof.fitting.roots import NEARLY, find_roots
from hepgof.methods.contours.surface import Surface

TOLERANCE = 5e-3
"""How far the middle of a segment may miss the level, in standard deviations."""

ACCURACY = 1e-3
"""How far a crossing may miss it."""

SPOKES = 36
"""Two rings of so many vertices give 72 crossings, between which an ellipse sags by 0.1%."""

SPACING = 1.6
"""The ratio of one ring's radius to the next. The levels for 68% and 95% differ by as much."""

LONG = 0.5
"""A segment of more standard deviations is checked at its quarters too, for an inflection."""

SHARP = 0.05
"""A miss of this share of a segment's length is no gentle bend, and becomes a vertex itself.

A vertex that is all but on the level takes crossings from its neighbours, so others do not.
"""

NEEDLE = 1e-3
"""So does any miss if the third edge is this share of the segment: splitting that gains nothing."""

CLIFF, CLIFF_SEGMENT, CLIFF_CORNER = 1e-3, 0.3, 0.02
"""Where the height jumps, no miss can be measured. These lengths stand in for it.

They are how well the jump is located, the longest segment along it, and the longest onto it.
"""

COARSE = 0.03
"""A triangle with more than this share of a region's area is split, as it may hide a hole."""

PATIENCE = 10
"""After so many rounds the mesh is creeping along a thin arm. Fits can find its floor faster."""

AHEAD = np.linspace(0, 1, 40)[1:-1] ** 2
"""Where they look, as shares of the way from the arm's tip to the side of the window."""

MOST_FAILED = 0.1
"""Contours of which a larger share rests on failed fits are not reported."""

MAX_ROUNDS, MAX_VERTICES = 120, 6000
"""An arm that is a thousand times longer than wide needs about half of these."""


class Crossings(NamedTuple):
    """Where some edges cross their level.

    Attributes
    ----------
    drifts
        How far each place moves when the level rises by 1.
    jumps
        Which of them lie at a jump in the height.
    """

    values: Floats
    drifts: Floats
    jumps: Bools
    failed: Bools


class Segments(NamedTuple):
    """The triangles that a level crosses, with the inside to the left of each segment.

    Attributes
    ----------
    levels
        The number of the level.
    corners
        The triangle's vertices: first the one that is alone on its side of the level.
    edges
        For the start and the end of the segment, its vertex inside and its vertex outside.
    """

    levels: Ints
    corners: Ints
    edges: Ints


class Mesh:
    """Vertices in the plane of a surface, and the triangles of those within a window.

    Attributes
    ----------
    values, heights, failed
        For each vertex: its fit, or a start for it while the height is NaN.
    rough
        The segments that still miss their level.
    """

    def __init__(self, surface: Surface, levels: Floats) -> None:
        self.surface, self.levels = surface, levels
        self.values = surface.record.best.values.copy()
        self.heights, self.failed = np.zeros(1), np.zeros(1, dtype=bool)
        self._crossed: dict[tuple[int, ...], int] = {}
        self._checked: dict[tuple[int, ...], int] = {}
        self._crossings = Crossings(
            self.values[:0], np.empty((0, 2)), *np.empty((2, 0), dtype=bool)
        )
        self._misses = np.empty((0, 2))

        # Rings pass on both sides of each level. Those further out wait until they are needed.
        lowest, highest = levels.min() / SPACING**0.5, levels.max() * SPACING**0.4
        count = 1 + int(np.ceil(np.log(highest / lowest) / np.log(SPACING) - 1e-9))
        radii = lowest * SPACING ** np.arange(count + 2)
        rings = [self._ring(r, SPOKES // (1 + (i >= count)), i) for i, r in enumerate(radii)]
        self._add(np.vstack([surface.valleys(levels.max()), *rings[:count]]))
        self._fit(np.arange(1, self.heights.size))
        self._add(np.vstack(rings[count:]))

    @property
    def places(self) -> Floats:
        """The two parameters at each vertex."""
        return self.values[:, self.surface.columns]

    def _ring(self, radius: float, spokes: int, turn: int) -> Floats:
        angles = (np.arange(spokes) + turn / 2 + 0.2) * 2 * np.pi / spokes
        circle = radius * np.column_stack([np.cos(angles), np.sin(angles)])
        return self._from_best(self.surface.centre + circle @ self.surface.frame)

    def _from_best(self, places: Floats) -> Floats:
        points = self.values[:1].repeat(len(places), axis=0)
        points[:, self.surface.columns] = places.clip(*self.surface.bounds)
        return points

    def _add(self, points: Floats) -> None:
        self.values = np.vstack([self.values, points])
        self.heights = np.append(self.heights, np.full(len(points), np.nan))
        self.failed = np.append(self.failed, np.zeros(len(points), dtype=bool))

    def _fit(self, rows: Ints) -> None:
        found = self.surface.at(self.places[rows], self.values[rows])
        self.values[rows], self.heights[rows], self.failed[rows] = found

    def _between(self, first: Floats, second: Floats, shares: Floats) -> Floats:
        """Return starts that lie `shares` of the way, with the members of the nearer end."""
        points = first + shares[:, None] * (second - first)
        choices = np.s_[:, len(self.surface.problem.specs) :]
        points[choices] = np.where(shares[:, None] < 0.5, first, second)[choices]
        return points

    def refine(self, window: Floats) -> None:
        """Refine the contours within `window`, the rows of its lower and its upper corner."""
        self.window = window
        self._add(self._from_best(window[[[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1]]))
        for done in range(1, MAX_ROUNDS + 1):
            self._triangulate()
            self._flood()
            self.segments = self._march()
            self.ends = self._cross(self.segments)
            if (failed := self.ends.failed).sum() > MOST_FAILED * failed.size:
                x, y = self.ends.values[failed][0, self.surface.columns]
                raise FitError(
                    f"{failed.mean():.0%} of the fits along the contour failed, as at "
                    f"({x:.6g}, {y:.6g})"
                )
            misses = self._check()
            self.rough = misses[:, 0] > TOLERANCE
            new = np.vstack([self._splits(*misses[self.rough].T), self._coarse()])
            if not len(new) or self.heights.size > MAX_VERTICES:
                return
            self._add(new)
            if done % PATIENCE == 0:
                self._run_ahead()

    def _run_ahead(self) -> None:
        """Add the floor of the valley past the ends of the region, where it lies inside."""
        for axis, sides in enumerate(self.window.T):
            inside = self.values[self.heights < self.levels.max()]
            along = inside[:, column := self.surface.columns[axis]]
            tips = inside[[along.argmin(), along.argmax()]].repeat(AHEAD.size, axis=0)
            tips[:, column] += np.tile(AHEAD, 2) * (sides.repeat(AHEAD.size) - tips[:, column])
            # From all along an arm, its pieces grow together at once.
            self._add(found := self.surface.floors(tips, axis, self.levels.max()))
            if len(found):
                self._fit(np.arange(self.heights.size - len(found), self.heights.size))

    def sides(self, rows: Ints) -> Bools:
        """Say on which sides of the window all vertices along the last axis of `rows` lie."""
        return np.asarray((self.places[rows][..., None, :] == self.window).all(axis=-3))

    def _triangulate(self) -> None:
        places, (low, high) = self.places, self.window
        (rows,) = ((low <= places) & (places <= high)).all(axis=1).nonzero()
        triangles = rows[Delaunay(self.surface.whitened(places[rows])).simplices]
        # Rounding makes triangles of vertices that lie in line along a side.
        self.triangles = triangles[~self.sides(triangles).any(axis=(1, 2))]

    def _flood(self) -> None:
        """Fit the neighbours of the vertices inside, until none is left."""
        pairs = self.triangles[:, [0, 1, 1, 2, 2, 0, 1, 0, 2, 1, 0, 2]].reshape(-1, 2)
        while True:
            inner, outer = self.heights[pairs].T
            if not len(wanted := pairs[(inner < self.levels.max()) & np.isnan(outer)]):
                return
            self._fit(np.unique(wanted[:, 1]))

    def _march(self) -> Segments:
        inside = self.heights[self.triangles] < self.levels[:, None, None]
        count = inside.sum(axis=2)
        levels, rows = (count % 3).nonzero()
        single = count[levels, rows, None] == 1
        apex = (inside[levels, rows] == single).argmax(axis=1)
        corners = self.triangles[rows[:, None], (apex[:, None] + np.arange(3)) % 3]
        # The corners run anticlockwise.
        edges = np.where(single, corners[:, [0, 1, 0, 2]], corners[:, [2, 0, 1, 0]])
        return Segments(levels, corners, edges.reshape(-1, 2, 2))

    def _cross(self, segments: Segments) -> Crossings:
        """Return the start and the end of each segment, along the second axis."""
        keys = np.column_stack([segments.levels.repeat(2), segments.edges.reshape(-1, 2)])
        rows, new = _numbered(self._crossed, keys)
        if new.size:
            levels, inner, outer = keys[new].T
            both = zip(self._crossings, self._roots(self.levels[levels], inner, outer), strict=True)
            self._crossings = Crossings._make(map(np.concatenate, both))
        return Crossings._make(each[rows.reshape(-1, 2)] for each in self._crossings)

    def _roots(self, levels: Floats, inner: Ints, outer: Ints) -> Crossings:
        """Find the crossing on each edge, as a share of the way from `inner` to `outer`."""
        columns, size = self.surface.columns, len(levels)
        first, below = self.values[inner], self.heights[inner] - levels
        above, steps = self.heights[outer] - levels, self.places[outer] - first[:, columns]
        lengths = self.surface.lengths(steps)
        # The bracket: its shares and its fits, of which one past a cliff is no use as a start.
        near, far, cliff = np.zeros(size), np.ones(size), np.isinf(above)
        nearer, further = first.copy(), np.where(cliff[:, None], first, self.values[outer])
        last, last_miss, slopes = np.zeros(size), below.copy(), np.full(size, np.inf)
        failed, narrow = np.zeros((2, size), dtype=bool)

        def miss(rows: Ints, shares: Floats) -> Floats:
            within = (shares - near[rows]) / (far[rows] - near[rows] + 1e-300)
            starts = self._between(nearer[rows], further[rows], within.clip(0, 1))
            places = (first[rows][:, columns] + shares[:, None] * steps[rows]).clip(*self.window)
            values, heights, failed[rows] = self.surface.at(places, starts)
            found = heights - levels[rows]
            with np.errstate(all="ignore"):
                slopes[rows] = (found - last_miss[rows]) / (shares - last[rows])
            last[rows], last_miss[rows] = shares, found
            under, over = found < 0, found >= 0
            near[rows[under]], nearer[rows[under]] = shares[under], values[under]
            far[rows[over]], cliff[rows[over]] = shares[over], np.isinf(found[over])
            further[rows[over]] = values[over]
            further[cliff] = nearer[cliff]
            narrow[rows] = cliff[rows] & ((far - near) * lengths < CLIFF)[rows]
            return np.where(narrow[rows], 0, found)

        guess = np.where(cliff, 0.5, below / (below - above))
        roots = find_roots(
            miss, np.zeros(size), below, guess, (0, 1), ACCURACY / NEARLY, np.ones(size)
        )
        jumps = roots.at_bound | narrow
        # The last secant step is not taken: on an edge that grazes the level it can go far astray.
        values = np.where((jumps | (last_miss < 0))[:, None], nearer, further)
        # A finite step shows that the fits on its high side have missed their lowest minimum.
        if (stepped := jumps & ~cliff & ~failed).any():
            self.surface.learn(values[stepped.argmax()])
        # Where the height hardly changes along an edge, a change of level need not be followed.
        drifts = steps / np.where(~jumps & (slopes > 2 * TOLERANCE), slopes, np.inf)[:, None]
        return Crossings(values, drifts, jumps, failed | stepped | ~roots.found)

    def _check(self) -> Floats:
        """Return by how much each segment misses its level, and at which share of its length."""
        surface, (levels, _, edges), ends = self.surface, self.segments, self.ends
        rows, new = _numbered(self._checked, np.column_stack([levels, edges.reshape(-1, 4)]))
        start, end, jumps = ends.values[new, 0], ends.values[new, 1], ends.jumps[new].sum(axis=1)
        lengths = surface.lengths((end - start)[:, surface.columns])
        misses, shares = np.zeros((new.size, 3)), np.array([0.5, 0.25, 0.75])
        misses[:, 0] = lengths > np.array([np.inf, CLIFF_CORNER, CLIFF_SEGMENT])[jumps]
        which, share = ((jumps == 0)[:, None] & (lengths[:, None] > [0, LONG, LONG])).nonzero()
        if which.size:
            starts = self._between(start[which], end[which], shares[share])
            found = surface.at(starts[:, surface.columns], starts)
            miss = abs(found.heights - self.levels[levels[new[which]]])
            # A fit that failed says nothing about its segment.
            misses[which, share] = np.where(found.failed, 0, miss)
        worst = np.column_stack([misses.max(axis=1), shares[misses.argmax(axis=1)]])
        self._misses = np.vstack([self._misses, worst])
        return self._misses[rows]

    def _splits(self, misses: Floats, shares: Floats) -> Floats:
        """Return the vertices that mend the `rough` segments, given what `_check` found."""
        columns, corners = self.surface.columns, self.segments.corners[self.rough]
        start, end = self.ends.values[self.rough].swapaxes(0, 1)
        missed = self._between(start, end, shares)
        lengths = self.surface.lengths((end - start)[:, columns])
        # The line from the apex through the miss divides the third edge as these areas do.
        apex, left, right = self.places[corners.T]
        needle = self.surface.lengths(right - left) < NEEDLE * lengths
        sharp = needle | (misses > SHARP * lengths.clip(0, 1))
        ray = missed[:, columns] - apex
        before, after = (
            abs(np.linalg.det(np.stack([ray, each - apex], axis=1))) for each in (left, right)
        )
        # A split at the very end would gain nothing, and nor would a second from the other side.
        shares = (before / (before + after + 1e-300)).clip(0.1, 0.9)
        _, once = np.unique(np.sort(corners[:, 1:], axis=1), axis=0, return_index=True)
        behind = self._on_edges(corners[once, 1:], shares[once], corners[once, 0])
        # A needle along a side of the window goes only if that side is split.
        for side in self.window:
            close = abs(missed[:, columns] - side) < NEEDLE * np.hypot(*self.surface.frame)
            missed[:, columns] = np.where(needle[:, None] & close, side, missed[:, columns])
        return np.vstack([missed[sharp], behind])

    def _on_edges(self, edges: Ints, shares: Floats, beside: Ints) -> Floats:
        """Return points along some edges, to start from their ends or else from `beside`."""
        points = self._between(self.values[edges[:, 0]], self.values[edges[:, 1]], shares)
        places, unfit = (
            points[:, self.surface.columns],
            ~np.isfinite(self.heights[edges]).all(axis=1),
        )
        points[unfit] = self.values[beside[unfit]]
        points[:, self.surface.columns] = places.clip(*self.window)
        return points

    def _coarse(self) -> Floats:
        """Return the centres of the triangles inside that are too large."""
        corners = self.places[self.triangles]
        areas = np.linalg.det(corners[:, 1:] - corners[:, :1])
        inside = (self.heights[self.triangles] < self.levels.max()).sum(axis=1)
        rows = (inside == 3) & (areas > COARSE * (areas @ inside) / 3)
        points = self.values[self.triangles[rows, 0]]
        points[:, self.surface.columns] = corners[rows].mean(axis=1)
        return np.asarray(points)


def _numbered(known: dict[tuple[int, ...], int], keys: Ints) -> tuple[Ints, Ints]:
    """Return a number for each row of `keys`, and where those that are new first stand."""
    before = len(known)
    rows = [known.setdefault(key, len(known)) for key in map(tuple, keys.tolist())]
    numbers, first = np.unique(rows, return_index=True)
    return np.array(rows, dtype=np.intp), first[numbers >= before]
