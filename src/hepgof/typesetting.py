"""Tables in LaTeX that fit the page of a plain ``article``, and need no package."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from hepgof.tables import Table, printable

WIDTH, LINES = 345.0, 42
"""The text of an ``article`` at 10 pt: its width in points, and the lines that a float may hold."""

SIZES = {"": 5.0, r"\small": 4.63, r"\footnotesize": 4.25, r"\scriptsize": 3.99}
"""The width of a digit in each size, in points."""

SPLIT = r"\footnotesize"
"""The size of a table that is too wide in any."""

PADDING = 4
"""Points on each side of a column."""

LONGEST = 36
"""A column of words that is wider than so many digits is wrapped."""

MOST_FLOATS = 10
"""LaTeX holds back only a few dozen floats, so a long table ends the page after so many."""

_MINUS = re.compile(r"(?<![\w.)])-(?=\d|inf\b)")
_POWER = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)e([-+]\d+)\b")


def latex_text(text: object) -> str:
    """Escape text for LaTeX. A character that its fonts lack is shown by its code."""
    return _encoder().unicode_to_latex(printable(text))  # type: ignore[no-any-return]


@cache
def _encoder() -> Any:
    from pylatexenc import latexencode

    own = latexencode.UnicodeToLatexConversionRule(
        latexencode.RULE_DICT, {ord(c): f"{{{c}}}" for c in "[]*"} | {ord("|"): r"\textbar{}"}
    )
    return latexencode.UnicodeToLatexEncoder(
        conversion_rules=[own, "defaults"],
        unknown_char_policy=lambda char: f"(U+{ord(char):04X})",
        unknown_char_warning=False,
    )


def _with_numbers(text: str) -> str:
    """Escape text, and set its signs and powers of ten as mathematics."""
    if text == "-":
        return "--"
    signed = _MINUS.sub("$-$", latex_text(text).replace(" +- ", r" $\pm$ "))
    return _POWER.sub(lambda match: rf"${match[1]}\times10^{{{int(match[2])}}}$", signed)


def _with_mathematics(label: str) -> str:
    pieces = re.split(r"(\$[^$]+\$)", printable(label))
    return "".join(piece if i % 2 else latex_text(piece) for i, piece in enumerate(pieces))


def _length(text: str) -> float:
    """Estimate a width in digits, from the widths of Computer Modern's letters."""
    wide, narrow = (len(re.findall(x, text)) for x in (r"[A-Zmw+<>=%-]", r"[][ .,:il]"))
    return len(text) + 0.6 * wide - 0.3 * narrow + 4 * len(_POWER.findall(text))


def _across(widths: Sequence[float]) -> tuple[str, list[list[int]]]:
    """Return the largest size that fits, and the columns of each part. All have the first."""

    def fits(columns: Sequence[int], digit: float) -> bool:
        return sum(digit * widths[i] + 2 * PADDING for i in columns) <= WIDTH

    for size, digit in SIZES.items():
        if fits(every := [*range(len(widths))], digit):
            return size, [every]
    parts = [every[:2]]
    for i in every[2:]:
        if not fits([*parts[-1], i], SIZES[SPLIT]):
            parts.append([0])
        parts[-1].append(i)
    return SPLIT, parts


def _down(heights: Sequence[int], caption: str) -> Iterator[range]:
    """Yield the rows of each part. The first shares its page with the whole caption."""
    start, used = 0, math.ceil(len(caption) * SIZES[""] / WIDTH) + 2
    for i, height in enumerate(heights):
        if used + height > LINES and i > start:
            yield range(start, i)
            start, used = i, 3
        used += height
    yield range(start, len(heights))


def _caption(table: Table) -> str:
    heading = "; ".join(line.rstrip(".") for line in table.heading)
    sentences = (table.title + f": {heading}" * bool(heading), *table.notes)
    return " ".join(each.rstrip(".") + "." for each in sentences)


def _float(caption: str, body: Sequence[str], *, first: bool) -> str:
    # The parts of a table share its number.
    start = [r"\begin{table}[htbp]", r"\centering", *[r"\addtocounter{table}{-1}"] * (not first)]
    return "\n".join([*start, rf"\caption{{{_with_numbers(caption)}}}", *body, r"\end{table}", ""])


def typeset(table: Table) -> str:
    """Return a table as one float, or as several if it is too wide or too long for a page."""
    caption = _caption(table)
    if not table.rows:
        return _float(caption, (), first=True)
    lengths = [[*map(_length, row)] for row in (table.columns, *table.rows)]
    widths = [max(column) for column in zip(*lengths, strict=True)]
    wrapped = [i for i in table.text_columns if widths[i] > LONGEST]
    size, parts = _across([LONGEST if i in wrapped else x for i, x in enumerate(widths)])

    def cell(text: str, i: int) -> str:
        if text in table.mathematics:
            return _with_mathematics(text)
        return latex_text(text) if i in table.text_columns else _with_numbers(text)

    def line(row: Sequence[str], columns: Sequence[int]) -> str:
        return " & ".join(cell(row[i], i) for i in columns) + r" \\"

    sides = ["l" if i in table.text_columns else "r" for i in range(len(widths))]
    sides = [
        f"p{{{LONGEST * SIZES[size]:g}pt}}" if i in wrapped else x for i, x in enumerate(sides)
    ]
    floats: list[str] = []
    for columns in parts:
        own = [i for i in columns if i in wrapped]
        heights = [max((math.ceil(row[i] / LONGEST) for i in own), default=1) for row in lengths]
        for rows in _down([max(each, 1) for each in heights[1:]], "" if floats else caption):
            body = [
                rf"\smallskip{size}\setlength{{\tabcolsep}}{{{PADDING}pt}}",
                rf"\begin{{tabular}}{{{''.join(sides[i] for i in columns)}}}",
                r"\hline",
                line(table.columns, columns),
            ]
            for i in rows:
                body += [r"\hline"] * (i == rows[0] or i in table.rules)
                body.append(line(table.rows[i], columns))
            words = f"{table.title} (continued)." if floats else caption
            floats.append(_float(words, [*body, r"\hline", r"\end{tabular}"], first=not floats))
            floats[-1] += "\\clearpage\n" * (len(floats) % MOST_FLOATS == 0)
    return "".join(floats)
