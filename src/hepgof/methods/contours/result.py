"""The result of `contour`."""

from dataclasses import dataclass, field, replace

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import FitError, InputError
from hepgof.methods.contours.calibration import Calibrator
from hepgof.methods.contours.outlines import Outline, height_for, trace
from hepgof.methods.contours.surface import LowerMinimum, Surface
from hepgof.methods.result import TRANSIENT, Provenance, Result
from hepgof.tables import Table, failure_table, interval, rounded
from hepgof.toys.pvalues import ONE_SIGMA
from hepgof.toys.runner import Running

NEAR = 0.01
"""A level within this many sigma of a traced one, as 0.68 is of 0.6827, is a step from it."""


@dataclass(frozen=True, eq=False, repr=False)
class ContourResult(Result):
    """Confidence regions for two parameters.

    Attributes
    ----------
    parameters, best
        The two names, and their fitted values.
    choice
        The best member of each envelope; None without one.
    bounds
        The lower bounds of the two parameters, and their upper bounds.
    outlines
        The levels that were asked for, each with its lines and remarks.
    reason
        Why Wilks' theorem fails here; or None.
    notes
        What else a reader must know about the fit.

    Examples
    --------
    >>> signals = {"a": ([10, 0], [0, 1, 2]), "b": ([0, 10], [0, 1, 2])}
    >>> background, data = ([100, 100], [0, 1, 2]), ([160, 170], [0, 1, 2])
    >>> result = hepgof.contour(hepgof.from_histograms(background, data, signal=signals))
    >>> (line,) = result.lines(0.9)
    >>> line.min(axis=0).round(1).tolist(), line.max(axis=0).round(1).tolist()
    ([3.4, 4.4], [8.9, 10.0])
    """

    parameters: tuple[str, str]
    best: tuple[float, float]
    choice: dict[str, str] | None
    bounds: Floats
    outlines: list[Outline]
    reason: str | None
    notes: tuple[str, ...]
    provenance: Provenance
    surface: Surface | None = field(default=None, metadata=TRANSIENT)
    calibrator: Calibrator | None = field(default=None, metadata=TRANSIENT)

    derived = ("method",)

    @property
    def method(self) -> str:
        """Where the levels come from: ``"toys"`` or ``"asymptotic"``."""
        return "toys" if self.provenance.settings["toys"] else "asymptotic"

    def outline(self, cl: float = ONE_SIGMA) -> Outline:
        """Return the `lines` of a level, with the remarks on them.

        A level that was not asked for is traced now, with new toys if the others had toys. A
        loaded result cannot do that.
        """
        height = height_for(cl)
        known = min(self.outlines, key=lambda each: abs(height_for(each.cl) - height))
        if abs(step := height - height_for(known.cl)) < NEAR:
            pairs = zip(known.lines, known.drifts, strict=True)
            lines = [(line + step * drift).clip(*self.bounds) for line, drift in pairs]
            return replace(known, cl=cl, lines=lines)
        if self.surface is None:
            held = " and ".join(f"{each.cl:g}" for each in self.outlines)
            raise InputError(
                f"a loaded result has the lines for {held} only: pass cl={cl:g} to contour"
            )
        try:
            outlines, _ = trace(self.surface, [cl])
            if own := self.calibrator:
                # The call's executor may be closed by now, and its checkpoint is complete.
                running = Running(workers=own.running.get("workers"))
                outlines = replace(own, running=running).solve(outlines)
            return outlines[0]
        except LowerMinimum:
            raise FitError(
                f"a lower minimum lies within this level: pass cl={cl:g} to contour"
            ) from None

    def lines(self, cl: float = ONE_SIGMA) -> list[Floats]:
        """Return the boundary of the region, as arrays ``(n, 2)`` of the two parameters.

        Each island and each hole has a line, with the region to its left. A closed line ends
        with its first point, and follows any bound that cuts the region. Where the data set no
        limit the lines are open, and the remarks of `outline` say so.
        """
        return self.outline(cl).lines

    def _basis(self) -> list[str]:
        if toys := self.provenance.settings["toys"]:
            why = f", since {self.reason}" if self.reason else ""
            return [f"Feldman-Cousins regions from {toys:,} toys at each place{why}"]
        fails = f"Regions from Wilks' theorem (toys=0), which fails here: {self.reason}"
        return [fails] if self.reason else []

    def tables(self) -> list[Table]:
        """Return the extent of each region, and any fits that failed."""
        rows, failures = [], {}
        for each in self.outlines:
            level = f"{100 * each.cl:.4g}%"
            remarks = each.remarks + [f"{len(each.failed)} fits failed"] * bool(len(each.failed))
            if each.error is not None:
                remarks.append(f"Monte-Carlo error {each.error:.2g} sigma")
            extents = (interval((low, high)) for low, high in each.extent.T.tolist())
            rows.append((level, *extents, str(len(each.lines)), "; ".join(remarks)))
            for x, y in each.failed[:10].tolist():
                failures[f"{level} near ({x:.6g}, {y:.6g})"] = "the fit did not reach its minimum"
        widths = np.ptp(self.outlines[0].extent, axis=0).tolist()
        best = ", ".join(
            f"{name} = {rounded(value, width / 3)}"
            for name, value, width in zip(self.parameters, self.best, widths, strict=True)
        )
        heading = [*self._basis(), f"best values {best}", *self.notes]
        note = "The extents are those of the joint region, which is wider than a scan's interval."
        title, columns = "Contours of {} and {}", ("level", *self.parameters, "lines", "")
        table = Table(title.format(*self.parameters), columns, rows, heading, [note], (0, 1, 2, 4))
        return [table] + [failure_table(failures)] * bool(failures)
