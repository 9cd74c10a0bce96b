"""Reading JSON, and writing files whole or not at all."""

import gzip
import json
import os
import uuid
import zlib
from pathlib import Path
from typing import Any

from hepgof.errors import InputError

PathLike = str | os.PathLike[str]

GZIP = b"\x1f\x8b"
"""The bytes that open a gzip stream."""


def read_json(path: PathLike) -> Any:
    """Return the contents of a JSON file, which may be gzipped."""
    return parse_json(read_file(path), os.fspath(path))


def read_file(path: PathLike) -> bytes:
    """Return the bytes of a file."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def parse_json(content: bytes, name: str) -> Any:
    """Return what `content` says. A key that stands twice is refused: one would be lost."""
    try:
        content = gzip.decompress(content) if content.startswith(GZIP) else content
        return json.loads(content, object_pairs_hook=_unique)
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{name} is not a whole gzip file") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(found, key=keys.count)!r} stands twice in one object")
    return found


def write_file(path: PathLike, content: bytes) -> None:
    """Write beside `path` and then rename, so that a failure leaves what was there."""
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if target.exists() and not target.is_file():
            # A device or a pipe must be written to, not replaced.
            target.write_bytes(content)
            return
        try:
            partial.write_bytes(content)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def make_folder(path: PathLike) -> Path:
    """Create a folder, unless it is there."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {os.fspath(path)}: {error.strerror}") from None
    return Path(path)
