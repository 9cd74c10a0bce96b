"""Tables, and how they look in a terminal, in HTML and in LaTeX. Text always stays text."""

import html
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Spell out the characters that would steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def latex_text(text: object) -> str:
    """Escape text for LaTeX. A character that its fonts lack is shown by its code."""
    return _latex_encoder().unicode_to_latex(printable(text))  # type: ignore[no-any-return]


@cache
def _latex_encoder() -> Any:
    from pylatexenc import latexencode

    own = latexencode.UnicodeToLatexConversionRule(
        latexencode.RULE_DICT, {ord(c): f"{{{c}}}" for c in "[]*"} | {ord("|"): r"\textbar{}"}
    )
    return latexencode.UnicodeToLatexEncoder(
        conversion_rules=[own, "defaults"],
        unknown_char_policy=lambda char: f"(U+{ord(char):04X})",
        unknown_char_warning=False,
    )


def number(value: float | None, digits: int = 4) -> str:
    """Format a number for a table. One that does not exist is a dash."""
    if value is None:
        return "-"
    return f"{value:.1f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:.{digits}g}"


def interval(ends: tuple[float, float] | None, digits: int = 3) -> str:
    """Format an interval for a table."""
    return "-" if ends is None else f"[{number(ends[0], digits)}, {number(ends[1], digits)}]"


@dataclass(frozen=True)
class Table:
    """A titled table of text, with lines above and notes below it.

    Attributes
    ----------
    text_columns
        The columns that are aligned left; the others hold numbers.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    heading: Sequence[str] = ()
    notes: Sequence[str] = ()
    text_columns: Sequence[int] = (0,)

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

    def html(self) -> str:
        """Return the table as a piece of HTML."""

        def safe(text: str) -> str:
            return html.escape(printable(text))

        def line(cells: Sequence[str], tag: str) -> str:
            sides = ("left" if i in self.text_columns else "right" for i in range(len(cells)))
            inner = (
                f'<{tag} style="text-align:{s}">{safe(c)}</{tag}>'
                for c, s in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(inner)}</tr>"

        above = [f"<strong>{safe(self.title)}</strong>", *map(safe, self.heading)]
        parts = [f"<p>{'<br>'.join(above)}</p>"]
        if self.rows:
            body = "".join(line(row, "td") for row in self.rows)
            parts.append(
                f"<table><thead>{line(self.columns, 'th')}</thead><tbody>{body}</tbody></table>"
            )
        if self.notes:
            parts.append(f"<p><small>{'<br>'.join(map(safe, self.notes))}</small></p>")
        # The classes keep a notebook's MathJax away from dollar signs.
        return f'<div class="hepgof tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def latex(self) -> str:
        """Return the table as a LaTeX ``table``, which needs no package."""
        sides = "".join("l" if i in self.text_columns else "r" for i in range(len(self.columns)))
        header, *body = (
            " & ".join(map(latex_text, row)) + r" \\" for row in (self.columns, *self.rows)
        )
        caption = " ".join(
            latex_text(line.rstrip(".")) + "." for line in (self.title, *self.heading, *self.notes)
        )
        grid = [
            rf"\begin{{tabular}}{{{sides}}}",
            r"\hline",
            header,
            r"\hline",
            *body,
            r"\hline",
            r"\end{tabular}",
        ]
        return "\n".join(
            [
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{caption}}}",
                *(grid if self.rows else ()),
                r"\end{table}",
                "",
            ]
        )
