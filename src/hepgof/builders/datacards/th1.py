"""One-dimensional histograms in a ROOT file, by the thousand.

uproot finds and decompresses each record. Building its objects takes it 0.5 ms a histogram,
and 0.1 s a file for an old version of TH1, so the four members that a card needs are taken
from the bytes. ROOT puts its length before each object, which lets the others be skipped.
"""

import struct
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np

from hepgof.arrays import Floats
from hepgof.axes import Axis, Histogram

CONTENTS = {"TH1D": ">f8", "TH1F": ">f4", "TH1L": ">i8", "TH1I": ">i4", "TH1S": ">i2", "TH1C": "i1"}

_HEAD = 6
"""The bytes before an object's members: its length and its version."""

_HAS_LENGTH = 0x40000000
_IS_REFERENCED = 0x10


class RootFile:
    """The keys of a ROOT file. Of several cycles the first listed counts, as it does in ROOT."""

    def __init__(self, stream: BinaryIO) -> None:
        import uproot

        # An open file keeps uproot from reading a path as an address.
        self._top = uproot.open(stream, array_cache=None)
        self._folders: dict[tuple[str, ...], tuple[Any, dict[str, str]]] = {}

    def key(self, name: str) -> Any:
        """Return uproot's key for a path, or None."""
        return self._key(tuple(step for step in name.split("/") if step))

    def names(self) -> list[str]:
        """Return the path of each histogram."""
        return [name for name, kind in self._top.classnames(cycle=False).items() if "TH" in kind]

    def _key(self, path: tuple[str, ...]) -> Any:
        folder = self._top
        for depth, step in enumerate(path):
            if path[:depth] not in self._folders:
                listed = folder.keys(recursive=False)
                first = {each.rpartition(";")[0]: each for each in reversed(listed)}
                self._folders[path[:depth]] = folder, first | {each: each for each in listed}
            folder, cycles = self._folders[path[:depth]]
            if step not in cycles:
                break
            key = folder.key(cycles[step])
            if depth == len(path) - 1:
                return key
            if not key.fClassName.startswith("TDirectory"):
                break
            if path[: depth + 1] not in self._folders:
                folder = key.get()
        return None


def read_th1(key: Any) -> Histogram:
    """Return the histogram of a key whose class is in `CONTENTS`, without its flow bins."""
    chunk, _ = key.get_uncompressed_chunk_cursor()
    record = chunk.raw_data.tobytes()
    contents, _ = _array(record, _skip(record, _HEAD), CONTENTS[key.fClassName])
    # TH1 opens with its name, three sets of drawing attributes, and the number of cells.
    start = _skip(record, 2 * _HEAD, 4) + 4
    axis = _axis(record[start : _skip(record, start)], len(contents) - 2)
    # After the three axes come two shorts and eight doubles, the contours, and then Sumw2.
    _, after_contours = _array(record, _skip(record, start, 3) + 2 * 2 + 8 * 8)
    squares, _ = _array(record, after_contours)
    if len(squares) not in (0, len(contents)):
        raise ValueError("the errors do not fit the contents")
    weighted = bool(len(squares))
    return Histogram(
        contents[1:-1], (axis,), (squares if weighted else abs(contents))[1:-1], weighted
    )


def _skip(record: bytes, position: int, objects: int = 1) -> int:
    for _ in range(objects):
        (word,) = struct.unpack_from(">I", record, position)
        if not word & _HAS_LENGTH:
            raise ValueError("an object lacks its length")
        position += 4 + (word ^ _HAS_LENGTH)
    return position


def _array(record: bytes, position: int, kind: str = ">f8") -> tuple[Floats, int]:
    (size,) = struct.unpack_from(">I", record, position)
    values = np.frombuffer(record, kind, size, position + 4)
    return values.astype(np.float64), position + 4 + values.nbytes


def _string(record: bytes, position: int) -> tuple[str, int]:
    size, start = record[position], position + 1
    if size == 255:
        size, start = struct.unpack_from(">I", record, start)[0], start + 4
    return record[start : start + size].decode(errors="replace"), start + size


@lru_cache(maxsize=256)
def _axis(record: bytes, expected: int) -> Axis:
    """Read a TAxis: its name and title, drawing attributes, and binning."""
    _, _, bits = struct.unpack_from(">HII", record, 2 * _HEAD)
    _, after_name = _string(record, 2 * _HEAD + (12 if bits & _IS_REFERENCED else 10))
    title, _ = _string(record, after_name)
    position = _skip(record, _HEAD, 2)
    bins, low, high = struct.unpack_from(">idd", record, position)
    edges, _ = _array(record, position + 20)
    if bins != expected or bins < 1 or len(edges) not in (0, bins + 1):
        raise ValueError("the axis does not fit the contents")
    edges = edges if len(edges) else np.linspace(low, high, bins + 1)
    # Combine only counts bins, so that cards work whose edges make no sense.
    usable = np.isfinite(edges).all() and (np.diff(edges) > 0).all()
    return Axis(edges if usable else np.arange(bins + 1.0), label=title)
