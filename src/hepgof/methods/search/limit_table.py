"""The limits of many signal hypotheses, as one table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from hepgof.errors import unknown
from hepgof.methods.result import Provenance, Result
from hepgof.methods.search.limit import HypothesisTest, Limit
from hepgof.methods.search.wording import cls_text, limit_text
from hepgof.tables import Table

BANDS = ("-2 sigma", "-1 sigma", "expected", "+1 sigma", "+2 sigma")


@dataclass(frozen=True)
class LimitRow:
    """One hypothesis of a `LimitTable`.

    Attributes
    ----------
    values
        Its masses or the like, one for each of the table's ``labels``.
    limit, test
        What `upper_limit` gives for it, and `hypotest` at a strength of 1; None if that failed.
    reason
        What is missing and why, or None.

    Examples
    --------
    >>> row = hepgof.upper_limits({400: hepgof.examples.workspace()})["400"]
    >>> row.values, row.excluded, row.limit.method
    ((400.0,), True, 'asymptotic')
    """

    name: str
    values: tuple[float | str, ...]
    limit: Limit | None
    test: HypothesisTest | None
    reason: str | None

    @property
    def excluded(self) -> bool | None:
        """Whether the observed limit is below a strength of 1; None if there is none."""
        return (
            None if self.limit is None or self.limit.observed is None else self.limit.observed < 1
        )


@dataclass(frozen=True, eq=False, repr=False)
class LimitTable(Result):
    """Upper limits for many hypotheses. ``table[name]`` is one of its `rows`.

    Attributes
    ----------
    labels
        What the ``values`` of each row are, such as the labels of a patch set.

    Examples
    --------
    >>> table = hepgof.upper_limits({"nominal": hepgof.examples.workspace()})
    >>> table.tables()[0].csv().split(",")[:4]
    ['model', 'observed', '-2 sigma', '-1 sigma']
    """

    labels: tuple[str, ...]
    rows: tuple[LimitRow, ...]
    cl: float
    provenance: Provenance

    def __getitem__(self, name: str) -> LimitRow:
        for row in self.rows:
            if row.name == name:
                return row
        raise unknown("model", name, (row.name for row in self.rows))

    def __iter__(self) -> Iterator[LimitRow]:
        return iter(self.rows)

    @property
    def parameter(self) -> str:
        """The name of the signal strength; the names, if the models differ in it."""
        return ", ".join(dict.fromkeys(row.limit.parameter for row in self.rows if row.limit))

    def tables(self) -> list[Table]:
        """Return the table with a row for each hypothesis."""
        cells = [_cells(row) for row in self.rows]
        # Blind data leave the observed columns empty, and success the remarks.
        kept = [name for name in cells[0] if any(each[name] not in ("", "-") for each in cells)]
        values = [[f"{x:.10g}" if isinstance(x, float) else x for x in r.values] for r in self.rows]
        rows = [
            [row.name, *own, *(each[name] for name in kept)]
            for row, own, each in zip(self.rows, values, cells, strict=True)
        ]
        columns = ["model", *self.labels, *kept]
        if self.labels and all(row[0] == row[1] for row in rows):
            columns, rows = columns[1:], [row[1:] for row in rows]
        words = [i for i, name in enumerate(columns) if name in ("model", "by", "remark")]
        title = f"Upper limits on {self.parameter} at {100 * self.cl:.4g}% CL"
        return [Table(title, columns, rows, self._heading(), self._notes(), words)]

    def _heading(self) -> list[str]:
        failed = sum(row.limit is None for row in self.rows)
        lines = [f"CLs with q-tilde: {len(self.rows)} model(s), {failed} failed"]
        if self.labels and len({row.values for row in self.rows}) < len(self.rows):
            lines.append("some models share their values; each stands alone, and none is combined")
        return lines

    def _notes(self) -> list[str]:
        limits = [row.limit for row in self.rows if row.limit]
        notes = ["CLs is that of a strength of 1."]
        if any(row.limit and row.limit.cls is None for row in self.rows):
            notes.append("Bins are blind, so nothing is observed.")
        if any(math.inf in (each.observed, *each.expected) for each in limits):
            notes.append("inf: no strength is excluded, since other parameters can absorb any.")
        return notes


def _cells(row: LimitRow) -> dict[str, str]:
    cells = dict.fromkeys(("observed", *BANDS, "CLs", "expected CLs", "by"), "-")
    if limit := row.limit:
        cells["observed"] = limit_text(limit.observed, limit.observed_error)
        cells |= zip(BANDS, map(limit_text, limit.expected, limit.expected_errors), strict=True)
        cells["by"] = limit.method
    if test := row.test:
        cells["CLs"] = cls_text(test.observed, test.is_bound, test.observed_error)
        median = test.expected[2], test.expected_is_bound[2], test.expected_errors[2]
        cells["expected CLs"] = cls_text(*median)
    return cells | {"remark": row.reason or ""}
