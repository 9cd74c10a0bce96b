"""The histograms that ``shapes`` lines point to, in ROOT and CSV files."""

import csv
import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from hepgof.axes import Axis, Histogram
from hepgof.builders.datacards.fields import is_number
from hepgof.builders.datacards.th1 import CONTENTS, RootFile, read_th1
from hepgof.errors import InputError, unknown
from hepgof.files import read_file


def needs_workspace(what: str) -> InputError:
    """Return the error for a card that only RooFit can evaluate."""
    return InputError(
        f"{what} needs a RooWorkspace, which only ROOT can read. Save its templates as "
        "histograms, or build the model with hepgof.spectrum for parametric shapes, "
        "hepgof.Envelope for discrete profiling or hepgof.transfer_factor for a pass/fail ratio"
    )


class _Root:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path = path
        with self._reading():
            self._file = RootFile(stack.enter_context(path.open("rb")))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # uproot and each decompressor have errors of their own.
            cause = getattr(error, "strerror", None) or "it is not a whole ROOT file"
            raise InputError(f"cannot read {self._path}: {cause}") from None

    def names(self) -> list[str]:
        with self._reading():
            return self._file.names()

    def get(self, name: str) -> Histogram | None:
        with self._reading():
            if (key := self._file.key(name)) is None:
                return None
            if (kind := key.fClassName) in CONTENTS:
                return read_th1(key)
        if kind.startswith("Roo"):
            raise needs_workspace(f"the {kind} {name!r}")
        raise InputError(f"{name!r} in {self._path} is a {kind}, and a card needs a TH1")


class _Csv:
    """A table with a row for each bin of each histogram. Bins keep their order."""

    INDEX = ("channel", "process", "systematic")
    NEEDED = (*INDEX, "bin", "sum_w", "sum_ww")

    def __init__(self, path: Path) -> None:
        text = read_file(path).decode("utf-8-sig", errors="replace")
        reader = csv.reader(io.StringIO(text, newline=""))
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"cannot read {path}: {error}") from None
        (_, header), *rows = [row for row in rows if any(row[1])] or [(1, [])]
        if any(header.count(column) != 1 for column in self.NEEDED):
            raise InputError(f"{path} must start with the columns {','.join(self.NEEDED)}")
        self._bins: dict[str, dict[str, tuple[float, float]]] = {}
        for line, cells in rows:
            where = f"{path}, line {line}"
            if len(cells) != len(header):
                raise InputError(f"{where} has {len(cells)} fields for {len(header)} columns")
            row = dict(zip(header, cells, strict=True))
            if not (is_number(row["sum_w"]) and is_number(row["sum_ww"])):
                raise InputError(f"{where}: sum_w and sum_ww must be numbers")
            bins = self._bins.setdefault(":".join(row[key] for key in self.INDEX), {})
            if row["bin"] in bins:
                raise InputError(f"{where} repeats a bin")
            bins[row["bin"]] = float(row["sum_w"]), float(row["sum_ww"])

    def names(self) -> list[str]:
        return list(self._bins)

    def get(self, name: str) -> Histogram | None:
        name = name.removesuffix(",sum_w:sum_ww")
        if not (bins := self._bins.get(name) or self._bins.get(f"{name}:nominal")):
            return None
        values, variances = np.array(list(bins.values())).T.copy()
        return Histogram(values, (Axis(np.arange(len(bins) + 1.0)),), variances, weighted=True)


class Files(ExitStack):
    """The files of some cards, each opened once. No error quotes their contents."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[tuple[str, str], _Root | _Csv] = {}

    def find(self, card: str, file: str, name: str) -> Histogram | None:
        """Return a histogram, or None if the file has none of that name."""
        if ":" in name and not file.endswith(".csv"):
            raise needs_workspace(f"{name!r} in {file}")
        found = self._file(card, file).get(name)
        if found and not np.isfinite(found.values).all():
            raise InputError(f"histogram {name!r} in {file} has a bin that is not finite")
        return found

    def missing(self, card: str, file: str, name: str) -> InputError:
        """Return the error for a histogram that `find` did not find."""
        return InputError(f"{file}: {unknown('histogram', name, self._file(card, file).names())}")

    def _file(self, card: str, file: str) -> _Root | _Csv:
        if (card, file) not in self._open:
            path = _locate(Path(card).parent, file)
            self._open[card, file] = _Csv(path) if path.suffix == ".csv" else _Root(path, self)
        return self._open[card, file]


def _locate(folder: Path, file: str) -> Path:
    """Look beside the card, and then in the working directory."""
    beside = folder / file
    try:
        for path in (beside, Path(file)):
            if path.is_file():
                return path
        near = [path.name for path in beside.parent.iterdir() if path.suffix in (".root", ".csv")]
    except (OSError, ValueError):
        near = []
    hint = f": {unknown('file', beside.name, sorted(near))}" if near else ""
    raise InputError(f"cannot find {file} beside the card or in the working directory{hint}")
