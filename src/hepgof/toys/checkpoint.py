"""Finished blocks of toys, kept in a file so that a run can resume."""

import io
import os
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from importlib import metadata
from typing import Any

import numpy as np

from hepgof.errors import InputError
from hepgof.models.fingerprint import identity
from hepgof.toys.blocks import Block, Outcome

SAME_TOY = 0.01
"""Fits that stop a step apart differ by less, in a statistic or in a parameter."""

SAME_SHARE = 0.9
"""The share of a block that must agree. Rounding can send a rare toy to another minimum."""


class Checkpoint:
    """The blocks of one run in an SQLite file, which a kill cannot leave half written.

    A run is known by what defines it: its models, settings and functions. One file can
    therefore hold any number of runs, and none finds blocks that are not its own.
    """

    def __init__(self, database: sqlite3.Connection, definition: Any) -> None:
        self.database, self.run = database, uuid.uuid4().hex
        self.identity = identity((metadata.version("hepgof"), definition))

    def join(self, first: Outcome) -> None:
        """Take up the earlier run with this definition, or enter a new one.

        No definition shows a file that a function reads, so the `first` block must agree too.
        """
        query = "SELECT run, numbers, first FROM hepgof_runs WHERE structure = ?"
        known = self.database.execute(query, (self.identity.structure,)).fetchall()
        for run, numbers, theirs in known:
            if self.identity.matches(np.frombuffer(numbers)) and _alike(first, _unpack(theirs)):
                self.run = run
                return
        row = self.run, self.identity.structure, self.identity.joined().tobytes(), _pack(first)
        with self.database:
            self.database.execute("INSERT INTO hepgof_runs VALUES (?, ?, ?, ?)", row)

    def load(self, block: Block) -> Outcome | None:
        """Return what a block gave, if it has been run."""
        query = "SELECT arrays FROM hepgof_blocks WHERE run = ? AND block = ?"
        row = self.database.execute(query, (self.run, repr(tuple(block)))).fetchone()
        return None if row is None else _unpack(row[0])

    def store(self, finished: Iterable[tuple[Block, Outcome]]) -> None:
        """Add blocks, in one transaction."""
        with self.database:
            for block, outcome in finished:
                row = self.run, repr(tuple(block)), _pack(outcome)
                self.database.execute("INSERT OR REPLACE INTO hepgof_blocks VALUES (?, ?, ?)", row)


@contextmanager
def open_checkpoint(
    path: str | os.PathLike[str] | None, definition: Any
) -> Iterator[Checkpoint | None]:
    """Open or create the file, if there is a `path`."""
    if path is None:
        yield None
        return
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            # The last statement changes nothing, but fails on a file that is read-only.
            database.executescript(
                "CREATE TABLE IF NOT EXISTS hepgof_blocks "
                "(run, block, arrays, PRIMARY KEY (run, block));"
                "CREATE TABLE IF NOT EXISTS hepgof_runs (run, structure, numbers, first);"
                "DELETE FROM hepgof_runs WHERE 0"
            )
            yield Checkpoint(database, definition)
    except sqlite3.Error as error:
        raise InputError(f"{os.fspath(path)} cannot serve as a checkpoint: {error}") from None


def _pack(outcome: Outcome) -> bytes:
    arrays = {mark + n: a for mark, own in zip("=+", outcome, strict=True) for n, a in own.items()}
    np.savez(stream := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return stream.getvalue()


def _unpack(content: bytes) -> Outcome:
    with np.load(io.BytesIO(content)) as arrays:
        return Outcome(*({n[1:]: arrays[n] for n in arrays if n[0] == mark} for mark in "=+"))


def _alike(ours: Outcome, theirs: Outcome) -> bool:
    """Say whether a block gave the same twice, as far as two processors can."""
    for name, array in ours.stacked.items():
        if (other := theirs.stacked.get(name)) is None or other.shape != array.shape:
            return False
        if array.dtype.kind == "f":
            close = np.isclose(array, other, SAME_TOY, SAME_TOY, equal_nan=True)
            if close.sum() < SAME_SHARE * close.size:
                return False
    return True
