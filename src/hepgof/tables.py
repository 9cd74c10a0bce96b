"""Tables, and how they look in a terminal, in HTML, LaTeX and CSV. Text always stays text."""

import csv
import html
import io
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Spell out the characters that would steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def number(value: float | None, digits: int = 4) -> str:
    """Format a number for a table. One that does not exist is a dash."""
    if value is None:
        return "-"
    return f"{value:.1f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:.{digits}g}"


def rounded(value: float | None, error: float | None, digits: int = 0) -> str:
    """Format a value down to the second digit of its error, with at least `digits` of its own.

    Without an error it keeps five digits.

    Examples
    --------
    >>> from hepgof.tables import rounded
    >>> rounded(125.36271, 0.0392), rounded(12034.7, 110)
    ('125.363', '12030')
    """
    if value is None or not math.isfinite(value) or not error or not math.isfinite(error):
        return number(value, 5)
    last = _exponent(error, 2) - 1
    if value and digits:
        last = min(last, _exponent(value, digits) - digits + 1)
    value = round(value, -last) + 0.0
    first = _exponent(value, 15) if value else last
    # Scientific notation spares a run of zeros.
    if first < -5 or last > 4:
        return f"{value:.{min(first - last, 15)}e}" if value else "0"
    return f"{value:.{max(-last, 0)}f}"


def supported(value: float, error: float, width: float = math.inf) -> str:
    """Write `value` down to the first digit of its Monte-Carlo `error`, in at most four digits.

    Those are counted from the `width` of an interval that it ends, if that is smaller.

    Examples
    --------
    >>> from hepgof.tables import supported
    >>> supported(3.1416, 0.2), supported(3.1416, 0.004), supported(3.1416, 0)
    ('3.1', '3.142', '3.142')
    """
    if not value or not math.isfinite(value + error):
        return f"{value:.3g}"
    # `rounded` ends at the second digit of what it is given.
    return rounded(value, 10.0 ** (_last_digit(value, error, width) + 1))


def error_text(value: float | None, error: float | None, width: float = math.inf) -> str:
    """Write the Monte-Carlo error of `value` to one digit, unless that lies past those printed."""
    if value is None or error is None:
        return "-"
    if not error or (
        math.isfinite(value + error) and _exponent(error, 1) < _last_digit(value, error, width)
    ):
        return "negligible"
    return f"{float(f'{error:.1g}'):g}"


def _last_digit(value: float, error: float, width: float) -> int:
    """Return the power of ten at which `supported` ends."""
    fourth = _exponent(min(abs(value), width), 4) - 3
    return min(max(_exponent(error, 1), fourth), _exponent(value, 1)) if error else fourth


def _exponent(value: float, digits: int) -> int:
    """Return the power of ten of the first digit, once the value is rounded to `digits`."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def measured(value: float, error: float | None) -> str:
    """Format a value and its error, both down to the second digit of the error."""
    return rounded(value, error) + ("" if error is None else f" +- {rounded(error, error)}")


def interval(ends: tuple[float, float] | None, digits: int = 2) -> str:
    """Format an interval, rounded by half its width. Each end keeps at least `digits`."""
    if ends is None:
        return "-"
    low, high = (rounded(end, (ends[1] - ends[0]) / 2, digits) if end else "0" for end in ends)
    return f"[{low}, {high}]"


def listed(names: Sequence[str], most: int = 8) -> str:
    """Join the first few names, and count the rest."""
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


@dataclass(frozen=True)
class Table:
    """A titled table of text, with lines above and notes below it.

    Attributes
    ----------
    text_columns
        The columns that are aligned left; the others hold numbers.
    rules
        The rows that have a line above them, such as totals.
    mathematics
        The cells in which LaTeX is to read what stands between dollar signs.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    heading: Sequence[str] = ()
    notes: Sequence[str] = ()
    text_columns: Sequence[int] = (0,)
    rules: Collection[int] = ()
    mathematics: Collection[str] = ()

    def __rich_console__(self, console: Any, options: Any) -> Any:
        from rich import box, table, text

        def plain(line: str, style: str = "") -> text.Text:
            return text.Text(printable(line), style=style)

        yield plain(self.title, "bold")
        yield from map(plain, self.heading)
        if self.rows:
            grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for i, name in enumerate(self.columns):
                grid.add_column(
                    plain(name),
                    justify="left" if i in self.text_columns else "right",
                    overflow="fold",
                )
            for row in self.rows:
                grid.add_row(*map(plain, row))
            yield ""
            yield grid
        yield from (plain(note, "dim") for note in self.notes)

    def text(self) -> str:
        """Return the table as plain text."""
        from rich.console import Console

        stream = io.StringIO()
        Console(file=stream, width=160, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())

    def html(self, *, titled: bool = True) -> str:
        """Return the table as a piece of HTML; not `titled` if the page has a heading for it."""

        def safe(text: str) -> str:
            return html.escape(printable(text)).replace(" +- ", " &plusmn; ")

        def line(cells: Sequence[str], tag: str) -> str:
            sides = ("left" if i in self.text_columns else "right" for i in range(len(cells)))
            inner = (
                f'<{tag} style="text-align:{s}">{safe(c)}</{tag}>'
                for c, s in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(inner)}</tr>"

        above = [f"<strong>{safe(self.title)}</strong>"] * titled + [*map(safe, self.heading)]
        parts = [f"<p>{'<br>'.join(above)}</p>"] * bool(above)
        if self.rows:
            body = "".join(line(row, "td") for row in self.rows)
            parts.append(
                f"<table><thead>{line(self.columns, 'th')}</thead><tbody>{body}</tbody></table>"
            )
        if self.notes:
            parts.append(f"<p><small>{'<br>'.join(map(safe, self.notes))}</small></p>")
        # The classes keep a notebook's MathJax away from dollar signs.
        return f'<div class="hepgof tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def csv(self) -> str:
        """Return the columns and rows as comma-separated values. A dash becomes an empty cell."""
        stream = io.StringIO()
        lines = (self.columns, *self.rows)
        cells = (["" if cell == "-" else printable(cell) for cell in line] for line in lines)
        csv.writer(stream, lineterminator="\n").writerows(cells)
        return stream.getvalue()

    def latex(self) -> str:
        """Return the table as a LaTeX ``table``, which needs no package.

        One that would not fit the page of an ``article`` is set smaller, or continued in others.
        """
        from hepgof.typesetting import typeset

        return typeset(self)


def failure_table(failures: Mapping[str, str]) -> Table:
    """Return the parts of a result that are missing, each with its reason."""
    return Table("Not fitted", ("part", "reason"), list(failures.items()), text_columns=(0, 1))
