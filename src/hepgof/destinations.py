"""Where output goes: checked before the work, and cleared of an earlier run's files."""

import errno
import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hepgof.errors import InputError
from hepgof.files import PathLike, make_folder, write_file

LEDGER = ".hepgof-files"
"""Lists the files that the last run wrote into its folder, each with its SHA-256."""


def check_file(path: PathLike) -> None:
    """Refuse a file that could not be written. Nothing is left behind."""
    with _writing(path):
        target = Path(path)
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        if target.exists() and not target.is_file():
            # A device or a pipe is written in place, and opening it has effects.
            if not os.access(target, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        elif (folder := target.resolve().parent).is_dir():
            tempfile.TemporaryFile(dir=folder).close()
        else:
            raise FileNotFoundError(errno.ENOENT, "its folder does not exist")


def check_folder(path: PathLike) -> None:
    """Refuse a folder that could not be created or filled. Nothing is left behind."""
    with _writing(path):
        target = Path(path).absolute()
        nearest = next(p for p in (target, *target.parents) if p.exists() or p.is_symlink())
        if not nearest.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, f"{nearest.name} is not a folder")
        tempfile.TemporaryFile(dir=nearest).close()


def fill_folder(path: PathLike, files: Mapping[str, bytes]) -> None:
    """Write `files` in place of the last run's. What a user added or edited is not removed."""
    folder = make_folder(path)
    with _writing(path):
        ledger = folder / LEDGER
        earlier = ledger.read_bytes().splitlines() if ledger.exists() else []
        names = {line.partition(b"  ")[2] for line in earlier}
        for file in list(folder.iterdir()):
            listed = os.fsencode(file.name) in names and file.is_file()
            if listed and _entry(file.name, file.read_bytes()) in earlier:
                file.unlink()
    # The list comes first, so that a run that is killed here leaves no file off it.
    write_file(ledger, b"".join(_entry(*each) + b"\n" for each in files.items()))
    for name, content in files.items():
        write_file(folder / name, content)


def _entry(name: str, content: bytes) -> bytes:
    return os.fsencode(f"{hashlib.sha256(content).hexdigest()}  {name}")


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror}") from None
