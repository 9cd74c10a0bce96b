"""The rows of a table of parameters, where those of single bins would bury the others."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from hepgof.tables import number

LARGE_PULL = 2.0

FEW = 10
"""Up to so many parameters of single bins are all listed."""

_PER_BIN = re.compile(r"(prop_bin).*_bin\d+.*|(.*)\[\d+\]")


def families(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the parameters of single bins under a wildcard for each kind, if they are many."""
    found: dict[str, list[str]] = {}
    for name in names:
        if match := _PER_BIN.fullmatch(name):
            found.setdefault("prop_bin*" if match[1] else f"{match[2]}[*]", []).append(name)
    return found if sum(map(len, found.values())) > FEW else {}


def folded(
    family: str,
    rows: Mapping[str, Sequence[str]],
    values: Mapping[str, float],
    pulls: Mapping[str, float],
    fixed: Collection[str],
    at_bound: Collection[str],
) -> list[Sequence[str]]:
    """Return one row for the `rows` of a `family`, and then those that are remarkable."""
    if len(rows) == 1:
        return [*rows.values()]
    free = [values[name] for name in rows if name not in fixed]
    counts = {"floating": len(free), "fixed": len(rows) - len(free)}
    counts["at bound"] = sum(name in at_bound for name in rows)
    span = f"{number(min(free), 3)} to {number(max(free), 3)}" if free else ""
    summary = family, span, ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    # A free yield rests at 0 in every empty bin, which is not remarkable.
    odd = (n for n in rows if n in pulls and (abs(pulls[n]) > LARGE_PULL or n in at_bound))
    return [summary, *(rows[name] for name in odd)]
