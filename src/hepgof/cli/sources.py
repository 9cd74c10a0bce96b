"""Workspaces and histograms from files."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hepgof.axes import Histogram, is_histogram, read_categories
from hepgof.builders.pyhf.schema import validate
from hepgof.errors import InputError, unknown
from hepgof.files import parse_json, read_json


def split(argument: str) -> tuple[str, str | None]:
    """Part ``FILE:NAME``, unless a file has that whole name."""
    path, colon, name = argument.rpartition(":")
    return (path, name) if colon and not Path(argument).exists() else (argument, None)


def read_source(argument: str) -> dict[str, Any] | dict[str | None, Histogram]:
    """Return a workspace's dictionary, or the categories of a histogram."""
    path, name = split(argument)
    if path.lower().endswith(".root"):
        return read_categories(_from_root(path, name), argument)
    content = (
        parse_json(sys.stdin.buffer.read(), "standard input") if path == "-" else read_json(path)
    )
    if not isinstance(content, dict):
        raise InputError(f"{path} holds neither a workspace nor a histogram")
    if name is None and content.keys() & {"channels", "observations", "measurements"}:
        return content
    if name is not None or not _describes_histogram(content):
        found = [key for key, each in content.items() if _describes_histogram(each)]
        if not found:
            raise InputError(f"{path} holds neither a workspace nor histograms by name")
        content = content[_pick(path, name, found)]
    return read_categories(_from_json(content, argument), argument)


def is_workspace(source: Mapping[Any, Any]) -> bool:
    """Say which of the two `read_source` has returned."""
    return not any(isinstance(each, Histogram) for each in source.values())


def _pick(path: str, name: str | None, found: Sequence[str]) -> str:
    if name is None and len(found) == 1:
        return found[0]
    if name is None or name not in found:
        wanted = f"no histogram {name!r}" if name else "to be read as FILE:NAME"
        listed = ", ".join(found[:40]) + f" and {len(found) - 40} more" * (len(found) > 40)
        raise InputError(f"{path} has {wanted}; its histograms are: {listed or 'none'}")
    return name


def _describes_histogram(content: Any) -> bool:
    return isinstance(content, dict) and any(
        keys <= content.keys() for keys in ({"axes", "storage"}, {"counts", "edges"})
    )


def _from_json(content: dict[str, Any], argument: str) -> Any:
    if "axes" not in content:
        return content["counts"], content["edges"]
    import hist

    try:
        storage = {
            k: np.array(v) if isinstance(v, list) else v for k, v in content["storage"].items()
        }
        axes = [
            a | {"bins": int(a["bins"])} if a.get("bins", 0.5) % 1 == 0 else a
            for a in content["axes"]
        ]
        return hist.Hist({**content, "axes": axes, "storage": storage})
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{argument} is not a valid UHI histogram: {error!r:.160}") from None


def _from_root(path: str, name: str | None) -> Any:
    import uproot

    try:
        # An open file keeps uproot from reading the path as an address.
        with Path(path).open("rb") as stream, uproot.open(stream) as file:
            kinds = file.classnames(cycle=False)
            if name is None or name not in file:
                name = _pick(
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


def patched(workspace: dict[str, Any], patches: Sequence[str]) -> dict[str, Any]:
    """Apply JSON patches in turn, each a file or ``PATCHSET:NAME``."""
    import jsonpatch

    for argument in patches:
        path, name = split(argument)
        patch = read_json(path)
        if isinstance(patch, dict):
            patch = _from_patch_set(patch, path, name, workspace)
        try:
            workspace = jsonpatch.JsonPatch(patch).apply(workspace)
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError) as error:
            raise InputError(f"the patch {argument} does not apply: {str(error)[:200]}") from None
    return workspace


def _from_patch_set(content: dict[str, Any], path: str, name: str | None, workspace: Any) -> Any:
    import pyhf

    validate(content, "patchset")
    patches = {each["metadata"]["name"]: each["patch"] for each in content["patches"]}
    if name not in patches:
        raise unknown(f"patch in {path} (write {path}:NAME),", name, patches)
    for algorithm, digest in content["metadata"]["digests"].items():
        if pyhf.utils.digest(workspace, algorithm) != digest:
            raise InputError(
                f"{path} was made for another workspace: the {algorithm} digests differ"
            )
    return patches[name]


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
