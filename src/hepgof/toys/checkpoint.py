"""Finished blocks of toys, kept in a file so that a run can resume."""

import hashlib
import io
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

import numpy as np

from hepgof.errors import InputError
from hepgof.toys.blocks import Block, Outcome


class Checkpoint:
    """The blocks of one run in an SQLite file, which a kill cannot leave half written.

    A run is known by what its first block gave. One file can therefore hold all the runs
    of a method, and another model, setting or seed never finds blocks that are not its own.
    """

    def __init__(self, database: sqlite3.Connection, first: Outcome) -> None:
        self.database, digest = database, hashlib.sha256()
        for name, array in sorted({**first.stacked, **first.summed}.items()):
            digest.update(name.encode() + array.tobytes())
        self.run = digest.hexdigest()

    def load(self, block: Block) -> Outcome | None:
        """Return what a block gave, if it has been run."""
        query = "SELECT arrays FROM hepgof_blocks WHERE run = ? AND block = ?"
        row = self.database.execute(query, (self.run, repr(tuple(block)))).fetchone()
        if row is None:
            return None
        with np.load(io.BytesIO(row[0])) as arrays:
            return Outcome(*({n[1:]: arrays[n] for n in arrays if n[0] == mark} for mark in "=+"))

    def store(self, finished: Iterable[tuple[Block, Outcome]]) -> None:
        """Add blocks, in one transaction."""
        with self.database:
            for block, (stacked, summed) in finished:
                arrays = {f"={n}": a for n, a in stacked.items()} | {
                    f"+{n}": a for n, a in summed.items()
                }
                np.savez(stream := io.BytesIO(), **arrays)  # type: ignore[arg-type]
                row = self.run, repr(tuple(block)), stream.getvalue()
                self.database.execute("INSERT OR REPLACE INTO hepgof_blocks VALUES (?, ?, ?)", row)


@contextmanager
def open_checkpoint(
    path: str | os.PathLike[str] | None, first: Outcome
) -> Iterator[Checkpoint | None]:
    """Open or create the file, if there is a `path`."""
    if path is None:
        yield None
        return
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS hepgof_blocks "
                "(run, block, arrays, PRIMARY KEY (run, block))"
            )
            yield Checkpoint(database, first)
    except sqlite3.Error as error:
        raise InputError(f"{os.fspath(path)} cannot serve as a checkpoint: {error}") from None
