"""The result of `impacts`."""

from dataclasses import dataclass

from hepgof.methods.intervals.result import Breakdown
from hepgof.methods.result import Provenance, Result
from hepgof.tables import Table, failure_table, rounded

SHOWN = 30
"""The nuisances that a table lists."""


@dataclass(frozen=True)
class Impact:
    """How far a nuisance, a group of them or the choice of function moves a parameter.

    Attributes
    ----------
    kind
        ``"nuisance"``, ``"group"`` or ``"choice"``.
    up, down
        For a nuisance, the shift of the parameter when the nuisance is held one `error` above
        and below its `value`; None if that fit failed. For a group or the choice, its part of
        the upper side of the interval, and minus that of the lower side.
    prefit_up, prefit_down
        The shifts with the width of the constraint in place of `error`; None without one.
    value, error
        The nuisance after the fit.
    pull, constraint
        Its distance from the centre of its constraint, and its `error`, both in widths of the
        constraint; None without one.
    remark
        What is unusual about the row.

    Examples
    --------
    >>> signal, data = ([10], [0, 1]), ([130], [0, 1])
    >>> background = hepgof.Sample(([100], [0, 1]), scale=Floating(1, error=0.1, name="norm"))
    >>> (row,) = hepgof.impacts(hepgof.from_histograms(background, data, signal=signal)).rows
    >>> row.name, round(row.up, 2), round(row.down, 2), round(row.constraint, 2)
    ('norm', -1.0, 1.0, 1.0)
    """

    name: str
    kind: str
    up: float | None
    down: float | None
    prefit_up: float | None = None
    prefit_down: float | None = None
    value: float | None = None
    error: float | None = None
    pull: float | None = None
    constraint: float | None = None
    remark: str = ""

    @property
    def size(self) -> float:
        """The larger of the two shifts, by which rows are ranked."""
        return max(abs(self.up or 0.0), abs(self.down or 0.0))


@dataclass(frozen=True, eq=False, repr=False)
class Impacts(Result):
    """What drives the uncertainty of one parameter.

    Attributes
    ----------
    best
        Its best value, from which all shifts count.
    rows
        Each nuisance, each group, and with an envelope the choice of function, largest first.
    breakdown
        The parts of the interval; None if `failures` says why.
    groups
        The nuisances in each group.
    expected
        Whether Asimov data stood in because the signal is blind.
    failures
        What could not be fitted, each with the reason.

    Examples
    --------
    >>> result = hepgof.impacts(hepgof.examples.workspace())
    >>> result.rows[0].size >= result.rows[-1].size
    True
    >>> result.breakdown.statistical[1] < result.breakdown.total[1]
    True
    """

    parameter: str
    best: float
    rows: list[Impact]
    breakdown: Breakdown | None
    groups: dict[str, list[str]]
    expected: bool
    notes: tuple[str, ...]
    failures: dict[str, str]
    provenance: Provenance

    @property
    def nuisances(self) -> list[Impact]:
        """The `rows` of single nuisances."""
        return [row for row in self.rows if row.kind == "nuisance"]

    def tables(self) -> list[Table]:
        """Return the leading nuisances, the parts of the uncertainty, and what failed."""
        return self._tables(SHOWN)

    def whole_tables(self) -> list[Table]:
        """Return the `tables` with every nuisance."""
        return self._tables(len(self.rows))

    def _tables(self, shown: int) -> list[Table]:
        total = self.breakdown.total if self.breakdown else None
        error = sum(total) / 2 if total else max((row.size for row in self.rows), default=None)
        tables = [self._ranking(error, shown)]
        if self.breakdown:
            tables.append(self.breakdown.table(error))
        return tables + [failure_table(self.failures)] * bool(self.failures)

    def _ranking(self, error: float | None, shown: int) -> Table:
        def shift(value: float | None) -> str:
            # Most impacts are a small share of the error, so they get one more digit.
            text = rounded(value, error and error / 10)
            return "+" + text if value and value > 0 and float(text) else text

        ranked = self.nuisances
        rows = [
            (
                row.name,
                *map(shift, (row.up, row.down, row.prefit_up, row.prefit_down)),
                *(rounded(each, 0.1) for each in (row.pull, row.constraint)),
                row.remark,
            )
            for row in ranked[:shown]
        ]
        value = f"{self.parameter} = {rounded(self.best, error)}"
        if self.breakdown:
            value += " -{} +{}".format(*(rounded(each, error) for each in self.breakdown.total))
        notes = [] if ranked else ["The model has no floating nuisance."]
        if rest := ranked[shown:]:
            notes.append(f"{len(rest)} more, of at most {rounded(rest[0].size, rest[0].size)}.")
        columns = "nuisance", "up", "down", "pre-fit up", "pre-fit down", "pull", "constraint", ""
        title = f"{'Expected impacts' if self.expected else 'Impacts'} on {self.parameter}"
        return Table(title, columns, rows, [value, *self.notes], notes, text_columns=(0, 7))
