"""The regular expressions of edits, matched in polynomial time.

Python's own engine backtracks, so that ``(a+)+b`` never ends on a long name. Here each piece
of a pattern gives the set of positions at which it can end, once for each starting position.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NoReturn

from hepgof.errors import InputError

DEPTH = 20
"""Nested groups. Cards have one or two."""

STEPS = 100_000
"""The work of one match. A list of 1000 alternatives takes a tenth of it."""

_TOKEN = re.compile(r"\(\?[:=!]|\[\^?\]?(?:\\.|[^\]\\])*\]|\\.|\{[0-9]{0,3},?[0-9]{0,3}\}|.")
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_SETS = {r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", "."}


@dataclass(frozen=True, eq=False)
class _Piece:
    kind: str
    parts: tuple["_Piece", ...] = ()
    accepts: Callable[[str], object] = bool
    least: int = 0
    most: int | None = None


class Pattern:
    """A regular expression for whole names, or ``*`` for any name."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._tokens: list[str] = _TOKEN.findall(".*" if text == "*" else text)[::-1]
        self._root = self._alternatives(0)
        if self._tokens:
            self._refuse("a ')' closes nothing")

    def select(self, names: Iterable[str]) -> set[str]:
        """Return the names that match."""
        return {n for n in set(names) if len(n) in _Match(n, self.text).ends(self._root, 0)}

    def _refuse(self, cause: str) -> NoReturn:
        raise InputError(f"cannot use the regular expression {self.text!r:.80}: {cause}")

    def _alternatives(self, depth: int) -> _Piece:
        if depth > DEPTH:
            self._refuse("it is nested too deeply")
        options: list[list[_Piece]] = [[]]
        while self._tokens and self._tokens[-1] != ")":
            if (token := self._tokens.pop()) == "|":
                options.append([])
            else:
                options[-1].append(self._repeated(self._atom(token, depth)))
        return _Piece("either", tuple(_Piece("chain", tuple(each)) for each in options))

    def _atom(self, token: str, depth: int) -> _Piece:
        if token[0] == "(":
            inner = self._alternatives(depth + 1)
            if not self._tokens:
                self._refuse("a '(' is not closed")
            self._tokens.pop()
            return _Piece(token, (inner,)) if token in ("(?=", "(?!") else inner
        if token in ("^", "$"):
            return _Piece(token)
        if token in _REPEATS:
            self._refuse(f"{token!r} follows nothing that it can repeat; any text is .*")
        if token[0] == "[" or token in _SETS:
            try:
                return _Piece("letter", accepts=re.compile(token).fullmatch)
            except (re.error, FutureWarning):
                self._refuse(f"{token!r:.40} is not a set of characters")
        if token[0] in "\\{" and len(token) > 1 and (token[0] == "{" or token[1].isalnum()):
            self._refuse(f"{token} is not supported here")
        return _Piece("letter", accepts=token[-1].__eq__)

    def _repeated(self, piece: _Piece) -> _Piece:
        token = self._tokens[-1] if self._tokens else ""
        if token in _REPEATS:
            least, most = _REPEATS[token]
        elif token.startswith("{") and token.strip("{}"):
            counts = token[1:-1].split(",")
            least, most = int(counts[0] or 0), int(counts[-1]) if counts[-1] else None
        else:
            return piece
        self._tokens.pop()
        if self._tokens[-1:] == ["?"]:
            self._tokens.pop()  # Being lazy does not change what matches a whole name.
        return _Piece("repeat", (piece,), least=least, most=most)


class _Match:
    def __init__(self, name: str, pattern: str) -> None:
        self._name, self._pattern, self._steps = name, pattern, 0
        self._known: dict[tuple[_Piece, int], set[int]] = {}

    def ends(self, piece: _Piece, start: int) -> set[int]:
        if (found := self._known.get((piece, start))) is None:
            found = self._known[piece, start] = self._explore(piece, start)
        self._steps += 1 + len(found) // 16
        if self._steps > STEPS:
            raise InputError(f"the regular expression {self._pattern!r:.80} is too involved")
        return found

    def _after(self, piece: _Piece, starts: set[int]) -> set[int]:
        return set().union(*(self.ends(piece, start) for start in starts))

    def _explore(self, piece: _Piece, start: int) -> set[int]:
        reached = {start}
        match piece.kind:
            case "letter":
                fits = start < len(self._name) and piece.accepts(self._name[start])
                return {start + 1} if fits else set()
            case "^" | "$":
                return reached & {0 if piece.kind == "^" else len(self._name)}
            case "(?=" | "(?!":
                ahead = bool(self.ends(piece.parts[0], start))
                return reached if ahead == (piece.kind == "(?=") else set()
            case "either":
                return set().union(*(self.ends(part, start) for part in piece.parts))
            case "chain":
                for part in piece.parts:
                    if not (reached := self._after(part, reached)):
                        break
                return reached
        for _ in range(piece.least):
            if not (reached := self._after(piece.parts[0], reached)):
                break
        fresh, count = reached, piece.least
        while fresh and count != piece.most:
            fresh, count = self._after(piece.parts[0], fresh) - reached, count + 1
            reached = reached | fresh
        return reached
