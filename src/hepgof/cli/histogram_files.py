"""Histograms in ROOT and JSON files. No error quotes their contents, which may be blind."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hepgof.axes import Histogram, is_histogram, read_categories, read_contents, read_spectrum
from hepgof.errors import InputError

STORED = {"int": {"values"}, "double": {"values"}, "weighted": {"values", "variances"}}
"""The arrays in each of UHI's storages of counts."""

UHI_KEYS = ("axes", "storage", "metadata", "writer_info")
"""UHI lets the last two hold anything."""


def pick(path: str, name: str | None, found: Sequence[str]) -> str:
    """Return the wanted one of a file's histograms. A single one needs no name."""
    if name is None and len(found) == 1:
        return found[0]
    if name is None or name not in found:
        wanted = f"no histogram {name!r}" if name else "to be read as FILE:NAME"
        listed = ", ".join(found[:40]) + f" and {len(found) - 40} more" * (len(found) > 40)
        raise InputError(f"{path} has {wanted}; its histograms are: {listed or 'none'}")
    return name


def from_root(path: str, name: str | None) -> Any:
    """Return a histogram of a ROOT file, as uproot reads it."""
    import uproot

    try:
        # An open file keeps uproot from reading the path as an address.
        with Path(path).open("rb") as stream, uproot.open(stream) as file:
            kinds = file.classnames(cycle=False)
            if name is None or name not in file:
                name = pick(
                    path, name, [key for key, kind in kinds.items() if kind.startswith("TH")]
                )
            if not is_histogram(found := file[name]):
                listed = ", ".join(f"{key} ({kind})" for key, kind in list(kinds.items())[:40])
                raise InputError(f"{name!r} in {path} is not a histogram; the file holds: {listed}")
            return found
    except InputError:
        raise
    except (OSError, ValueError, uproot.deserialization.DeserializationError) as error:
        detail = getattr(error, "strerror", None) or "it is not a whole ROOT file"
        raise InputError(f"cannot read {path}: {detail}") from None


def describes_histogram(content: Any) -> bool:
    """Say whether a JSON value is meant as a histogram."""
    return isinstance(content, dict) and any(
        keys <= content.keys() for keys in ({"axes", "storage"}, {"counts", "edges"})
    )


def from_json(content: dict[str, Any], what: str) -> dict[str | None, Histogram]:
    """Read UHI JSON, or counts with their edges and perhaps their variances."""
    uhi = {"axes", "storage"} <= content.keys()
    _refuse_unread(content, UHI_KEYS if uhi else ("counts", "edges", "variances"), what)
    return _from_uhi(content, what) if uhi else {None: _from_counts(content, what)}


def _refuse_unread(content: Mapping[str, Any], known: Sequence[str], what: str) -> None:
    """Let remarks pass, but no list of numbers: it may be errors or weights."""
    for key, value in content.items():
        if key not in known and _lists_numbers(value):
            raise InputError(
                f"{what} has numbers under the unknown key {key!r}, which would be ignored; "
                f"remove it, or move them to a key that is read: {', '.join(map(repr, known))}"
            )


def _lists_numbers(value: Any) -> bool:
    """Say whether a JSON value has a list of numbers, at any depth."""
    if isinstance(value, dict):
        return any(map(_lists_numbers, value.values()))
    return isinstance(value, list) and any(
        isinstance(each, int | float) or _lists_numbers(each) for each in value
    )


def _from_counts(content: Mapping[str, Any], what: str) -> Histogram:
    histogram = read_spectrum((content["counts"], content["edges"]), what)
    if content.get("variances") is None:
        return histogram.without_variances()
    variances = read_contents(content["variances"], f"the variances of {what}")
    if variances.shape != histogram.values.shape:
        raise InputError(f"{what} has {variances.size} variances for {histogram.values.size} bins")
    return replace(histogram, variances=variances, weighted=True)


def _from_uhi(content: Mapping[str, Any], what: str) -> dict[str | None, Histogram]:
    import hist
    import uhi.io

    invalid = f"{what} is not a valid UHI histogram"
    storage = _read_storage(content["storage"], invalid)
    try:
        # JSON does not tell 40 from 40.0.
        axes = [
            a | {"bins": int(a["bins"])} if a.get("bins", 0.5) % 1 == 0 else a
            for a in content["axes"]
        ]
        outline: Any = {"uhi_schema": content.get("uhi_schema", 1), "axes": axes}
        shape = hist.Hist(outline | {"storage": {"type": "double"}}).axes.extent
    except (KeyError, TypeError, ValueError, AttributeError, MemoryError) as error:
        raise InputError(f"{invalid}: its axes cannot be read: {error!r:.160}") from None
    _require_shape(storage, shape, invalid)
    found = read_categories(hist.Hist(uhi.io.from_sparse(outline | {"storage": storage})), what)
    return {key: h if h.weighted else h.without_variances() for key, h in found.items()}


def _read_storage(storage: Any, invalid: str) -> dict[str, Any]:
    kind = str(storage.get("type")) if isinstance(storage, dict) else None
    if kind not in STORED:
        raise InputError(f"{invalid} of counts: its storage must have a type in {[*STORED]}")
    keys = storage.keys() - {"type", "writer_info"}
    if keys - {"index"} != STORED[kind]:
        raise InputError(
            f"{invalid}: {kind} storage holds {sorted(STORED[kind])}, and this has {sorted(keys)}"
        )
    arrays = {key: read_contents(storage[key], f"{invalid}: {key!r}") for key in keys}
    return {**arrays, "type": "weighted" if kind == "weighted" else "double"}


def _require_shape(storage: Mapping[str, Any], shape: tuple[int, ...], invalid: str) -> None:
    """Refuse arrays that would be folded to fit, and sparse entries that have no bin."""
    if (index := storage.get("index")) is not None:
        if not (
            index.shape[:-1] == (len(shape),)
            and all(np.isin(row, np.arange(n)).all() for row, n in zip(index, shape, strict=True))
            and np.unique(index, axis=1).shape == index.shape
        ):
            raise InputError(f"{invalid}: its index must list distinct bins, in a row per axis")
        shape = index.shape[1:]
    for key in sorted(STORED[storage["type"]]):
        if storage[key].shape != shape:
            raise InputError(f"{invalid}: its {key} have shape {storage[key].shape}, not {shape}")
