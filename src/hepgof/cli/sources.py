"""The workspaces, datacards and histograms that a command's arguments name."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hepgof.axes import Histogram, read_categories
from hepgof.builders.datacards.table import NO_RATE, is_card
from hepgof.builders.pyhf.patches import apply_patch, read_patch_set
from hepgof.cli.histogram_files import describes_histogram, from_json, from_root, pick
from hepgof.errors import InputError, refuse_repeats, unknown
from hepgof.files import parse_json, read_file, read_json

FORMATS = (
    "hepgof reads a pyhf workspace in JSON, a histogram in UHI JSON or as "
    '{"counts": [...], "edges": [...]}, any of these gzipped; a ROOT histogram as '
    "FILE.root:NAME; or a Combine datacard, which has a line that starts with 'rate'"
)


@dataclass(frozen=True)
class Datacard:
    """A card or a folder of them, and what is to go before the names of its channels."""

    path: str
    label: str | None


def split(argument: str) -> tuple[str, str | None]:
    """Part ``FILE:NAME``, unless a file has that whole name."""
    path, colon, name = argument.rpartition(":")
    return (path, name) if colon and not Path(argument).exists() else (argument, None)


def split_label(argument: str) -> tuple[str | None, str]:
    """Part ``NAME=FILE``, if only the second is a file."""
    label, sign, path = argument.partition("=")
    labelled = sign and not Path(argument).exists() and Path(path).is_file()
    return (label, path) if labelled else (None, argument)


def read_source(argument: str) -> dict[str, Any] | Datacard | dict[str | None, Histogram]:
    """Return a workspace's dictionary, a datacard, or the categories of a histogram."""
    if argument != "-" and Path(argument).is_dir():
        return Datacard(argument, None)
    label, file = split_label(argument)
    if label is not None:
        if not is_card(read_file(file)):
            raise InputError(f"{file} is not a datacard: leave out '{label}='")
        return Datacard(file, label)
    path, name = split(argument)
    if path.lower().endswith(".root"):
        return read_categories(from_root(path, name), argument)
    stored, where = (
        (sys.stdin.buffer.read(), "standard input") if path == "-" else (read_file(path), path)
    )
    try:
        content = parse_json(stored, where)
    except InputError as error:
        if is_card(stored):
            if path == "-" or name is not None:
                raise InputError(f"{where} holds a datacard: give just its file's name") from None
            return Datacard(path, None)
        raise InputError(f"{where} {NO_RATE}, and {error}; {FORMATS}") from None
    content = content if isinstance(content, dict) else {}
    is_histogram = describes_histogram(content)
    named = [key for key, each in content.items() if describes_histogram(each)]
    if named and (name is not None or not is_histogram):
        return from_json(content[pick(where, name, named)], argument)
    if not (is_histogram or content.keys() & {"channels", "observations", "measurements"}):
        raise InputError(f"{where} holds neither a workspace nor a histogram; {FORMATS}")
    if name is not None:
        raise InputError(f"{where} holds no histograms by name: leave out ':{name}'")
    return from_json(content, argument) if is_histogram else content


def is_model(source: Mapping[Any, Any] | Datacard) -> bool:
    """Say whether `read_source` has returned a whole model, and not histograms."""
    return isinstance(source, Datacard) or not any(
        isinstance(h, Histogram) for h in source.values()
    )


def combination(cards: Sequence[Datacard], *, absolute: bool = False) -> str | dict[str, str]:
    """Return the cards for `from_datacard`. Among several, one without a label is numbered.

    Workers that stand in other folders need `absolute` paths.
    """
    for card in (each for each in cards if Path(each.path).is_dir()):
        raise InputError(f"{card.path} is a folder, which only `hepgof limit` takes")
    paths = [str(Path(card.path).absolute()) if absolute else card.path for card in cards]
    if len(cards) == 1 and cards[0].label is None:
        return paths[0]
    labels = [card.label or f"ch{count}" for count, card in enumerate(cards, 1)]
    refuse_repeats(labels, "the label")
    return dict(zip(labels, paths, strict=True))


def patched(
    workspace: dict[str, Any], patches: Sequence[str], measurement: str | None = None
) -> dict[str, Any]:
    """Apply JSON patches in turn, each a file or ``PATCHSET:NAME``."""
    for argument in patches:
        workspace = apply_patch(workspace, read_patch(argument, workspace), argument, measurement)
    return workspace


def read_patch(argument: str, workspace: dict[str, Any]) -> list[Any]:
    """Return the steps of a JSON patch, or of one patch of a set that was made for `workspace`."""
    path, name = split(argument)
    content = read_json(path)
    if isinstance(content, dict):
        patches = read_patch_set(content, path, workspace)
        if name not in (names := [patch.name for patch in patches]):
            raise unknown(f"patch in {path} (write {path}:NAME),", name, names)
        return list(patches[name].patch)
    if not isinstance(content, list):
        raise InputError(f"{path} holds neither a JSON patch nor a pyhf patch set")
    if name is not None:
        raise InputError(f"{path} is a single patch and not a patch set: leave out ':{name}'")
    return content


def cropped(histogram: Histogram, span: tuple[float, float] | None, rebin: int) -> Histogram:
    """Keep the whole bins within `span`, and join them in groups of `rebin`."""
    if span is None and rebin == 1:
        return histogram
    if len(histogram.axes) != 1:
        raise InputError("--range and --rebin need a one-dimensional histogram")
    (axis,) = histogram.axes
    low, high = span or (-np.inf, np.inf)
    slack = 1e-3 * np.diff(axis.edges).min()
    kept = ((low - slack <= axis.edges) & (axis.edges <= high + slack)).nonzero()[0]
    if kept.size < 2:
        raise InputError(
            f"--range holds no bin; the axis runs from {axis.edges[0]:g} to {axis.edges[-1]:g}"
        )
    if (kept.size - 1) % rebin:
        raise InputError(f"--rebin {rebin} does not divide the {kept.size - 1} bins in the range")

    def joined(values: Any) -> Any:
        return None if values is None else values[kept[:-1]].reshape(-1, rebin).sum(axis=1)

    axes = (replace(axis, edges=axis.edges[kept[::rebin]]),)
    return replace(
        histogram, values=joined(histogram.values), variances=joined(histogram.variances), axes=axes
    )
