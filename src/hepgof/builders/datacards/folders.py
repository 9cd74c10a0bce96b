"""The cards in a folder, and the masses that their names hold."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from hepgof.builders.datacards.table import is_card
from hepgof.errors import InputError
from hepgof.files import read_file

SUFFIXES = (".txt", ".dat", ".card", ".dc")
"""Only such files are opened: their neighbours may be gigabytes of histograms."""

_NUMBER = r"(\d+(?:[.p]\d+)?)"
"""As in 125, 125.5 and 125p5."""

_NAMED = re.compile(rf"([A-Za-z]*)[-_=]?{_NUMBER}")
_MASS_WORD = re.compile(r"(?i:mass|m[ahsxyz]?)|[mM][A-Z][A-Za-z]*")
"""Not ``mu`` or ``mt``, which name channels."""

_MASS_FOLDER = re.compile(rf"(?:(?:{_MASS_WORD.pattern})[-_=]?)?{_NUMBER}(?:_?[GT]eV)?")

FEW_CATEGORIES = 20
"""In the folder of one mass, numbers below this count categories."""

MASS = "mass"


def cards_in(folder: Path) -> list[Path]:
    """Return the cards at any depth in `folder`, with the numbers in their names rising."""
    found = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
        and _may_be_card(path)
    ]
    if not found:
        raise InputError(f"{folder} holds no datacard whose name ends in {', '.join(SUFFIXES)}")
    return sorted(found, key=_natural)


def _may_be_card(path: Path) -> bool:
    """Count in a file that is empty or cannot be read, so that its failure gets a row."""
    try:
        content = read_file(path)
    except InputError:
        return True
    return not content or is_card(content) or bool(re.search(rb"(?m)^\s*imax\s", content))


def _natural(path: Path) -> list[str | float]:
    pieces = re.split(_NUMBER, path.as_posix())
    return [_value(piece) if i % 2 else piece for i, piece in enumerate(pieces)]


def _value(digits: str) -> float:
    return float(digits.replace("p", "."))


def short_names(paths: Sequence[Path]) -> list[str]:
    """Return the paths without the folders that all share."""
    whole = [os.path.abspath(path) for path in paths]  # noqa: PTH100, links keep their names
    shared = os.path.commonpath([PurePath(path).parent for path in whole])
    return [PurePath(path).relative_to(shared).as_posix() for path in whole]


def numbers_in(paths: Sequence[Path]) -> dict[str, list[float]]:
    """Return the numbers that tell the files apart, by the word that stands before them.

    The mass is a number after a word such as ``m`` or ``mH``; or else the whole name of each
    file's folder; or else the only number that differs. A lone column is called ``mass``.
    """
    rows = [_NAMED.findall(name) for name in short_names(paths)]
    columns = zip(*rows, strict=True) if len({*map(len, rows)}) == 1 else ()
    found: dict[str, list[float]] = {}
    for i, column in enumerate(columns, 1):
        words, values = {word for word, _ in column}, [_value(digits) for _, digits in column]
        word = words.pop() if len(words) == 1 else ""
        # A folder and its file often hold the same number.
        if (len({*values}) > 1 or _MASS_WORD.fullmatch(word)) and values not in found.values():
            found[word if word and word not in found else f"number {i}"] = values
    found = found or _after_mass_word(rows)
    folders = [_MASS_FOLDER.fullmatch(path.absolute().parent.name) for path in paths]
    masses = [_value(match[1]) for match in folders if match]
    if len(masses) == len(paths) and not any(map(_MASS_WORD.fullmatch, found)):
        if len({*masses}) > 1:
            return {MASS: masses}
        # One folder for all may be a year or a version, with the masses in the files' names.
        if len(found) != 1 or max(map(max, found.values())) < FEW_CATEGORIES:
            return {MASS: masses, **found}
    return {MASS: found.popitem()[1]} if len(found) == 1 else found


def _after_mass_word(rows: Sequence[Sequence[tuple[str, str]]]) -> dict[str, list[float]]:
    """Find the mass in names that follow no common pattern."""
    masses = [{_value(n) for word, n in row if _MASS_WORD.fullmatch(word)} for row in rows]
    return {MASS: [each.pop() for each in masses]} if {*map(len, masses)} == {1} else {}


def mass_among(labels: Sequence[str]) -> int | None:
    """Return which of the numbers is ``$MASS``: the only one that is named like a mass."""
    found = [i for i, label in enumerate(labels) if _MASS_WORD.fullmatch(label)]
    return found[0] if len(found) == 1 else None
