"""Results as versioned JSON. The annotations of a result's fields say how to read them."""

import dataclasses
import json
import math
import types
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

import hepgof
from hepgof import shapes
from hepgof.arrays import Bools, Floats, Ints
from hepgof.errors import InputError
from hepgof.expressions import Expression
from hepgof.files import PathLike, read_json, write_file
from hepgof.methods.result import Result
from hepgof.models.envelope import Envelope
from hepgof.models.model import Model
from hepgof.shapes.peaks import PeakSum

VERSION = 2

_PEAKS = ("CrystalBall", "DoubleCrystalBall", "Gaussian", "Gaussians", "Voigt")
_SHAPES = {name: getattr(shapes, name) for name in (*shapes.FAMILIES, *_PEAKS)}
_hints: Any = cache(typing.get_type_hints)
_ARRAYS: dict[Any, Any] = {Floats: np.float64, Ints: np.intp, Bools: np.bool_}


def save(result: Result, path: PathLike) -> None:
    """Write a result as JSON, with its toys, seed, settings and versions.

    The file appears whole or not at all. It holds no code, and nothing from blind bins.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 10.0, 11.0, 10.0], errors=1)
    >>> hepgof.save(hepgof.gof(model, toys=100, seed=7), "gof.json")
    >>> hepgof.load("gof.json").provenance.seeds
    (7,)
    """
    write_file(path, to_json(result).encode())


def to_json(result: Result) -> str:
    """Return what `save` writes."""
    if type(result) is not _result_class(type(result).__name__):
        raise InputError(f"only a result can be saved, not a {type(result).__name__}")
    head = {"format": "hepgof", "version": VERSION, "type": type(result).__name__}
    return json.dumps({**head, "result": _encode(result)}, allow_nan=False) + "\n"


def load(path: PathLike) -> Any:
    """Read a result that `save` wrote.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 10.0, 11.0, 10.0], errors=1)
    >>> hepgof.save(hepgof.fit(model), "fit.json")
    >>> round(hepgof.load("fit.json").deviance, 3)
    2.0
    """
    saved = read_json(path)
    if not isinstance(saved, dict) or saved.get("format") != "hepgof":
        raise InputError(f"{path} is not a result saved by hepgof")
    version: Any = saved.get("version")
    if version not in range(1, VERSION + 1):
        raise InputError(
            f"{path} has format version {version!r} and this hepgof reads 1 to {VERSION}"
        )
    try:
        if (kind := _result_class(saved["type"])) is None:
            raise KeyError(saved["type"])
        return _decode(saved["result"], kind, version)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def _result_class(name: str) -> type[Result] | None:
    """Return the result that the package exports under `name`. A file may hold nothing else."""
    kind = getattr(hepgof, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, Result) else None


def _fields(kind: Any, version: int = VERSION) -> dict[str, Any]:
    """Return the types of the fields that a file of that format `version` holds."""
    hints = _hints(kind)
    return {
        f.name: hints[f.name]
        for f in dataclasses.fields(kind)
        if not f.metadata.get("transient") and f.metadata.get("since", 1) <= version
    }


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        flat = value.ravel().tolist()
        flat = flat if np.isfinite(value).all() else [_encode(each) for each in flat]
        return flat if value.ndim == 1 else {"shape": value.shape, "values": flat}
    if isinstance(value, shapes.Shape | Model | Envelope):
        return _encode_background(value)
    if dataclasses.is_dataclass(value):
        names = [*_fields(type(value)), *getattr(value, "derived", ())]
        return {name: _encode(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {key: _encode(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(each) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    # JSON has no infinity; Python reads it back from its name.
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _encode_background(value: Any) -> Any:
    """Describe a built-in shape or an envelope of them. Code and expressions are left out."""
    if isinstance(value, Envelope):
        members = {name: _encode_background(each) for name, each in value.members.items()}
        return {"members": members, "penalty": value.penalty} if all(members.values()) else None
    if isinstance(value, PeakSum):
        peaks = [_encode_background(each) for each in value.peaks]
        return {"peaks": peaks} if all(peaks) else None
    if isinstance(value, shapes.Product):
        sides = [_encode_background(each) for each in value.shapes]
        return {"product": sides} if all(sides) else None
    name = type(value).__name__
    if type(value) is not _SHAPES.get(name):
        return None
    settings = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if any(isinstance(each, Expression) for each in settings.values()):
        return None
    return {"family": name, **_encode(settings)}


def _decode(value: Any, hint: Any, version: int) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint in _ARRAYS:
        if isinstance(value, dict):
            return np.array(value["values"], dtype=_ARRAYS[hint]).reshape(value["shape"])
        return np.array([*value], dtype=_ARRAYS[hint])
    if origin in (types.UnionType, typing.Union):
        # An order is a number or a tuple, and only the value says which.
        tuples = [each for each in arguments if typing.get_origin(each) is tuple]
        kind = tuples[0] if tuples and isinstance(value, list) else arguments[0]
        # So is a patch's value a number or a word.
        kind = str if str in arguments and isinstance(value, str) else kind
        return None if value is None else _decode(value, kind, version)
    if origin in (dict, Mapping):
        return {key: _decode(each, arguments[1], version) for key, each in value.items()}
    if origin is list or arguments[-1:] == (...,):
        return origin(_decode(each, arguments[0], version) for each in value)
    if origin is tuple:
        return tuple(_decode(*pair, version) for pair in zip(value, arguments, strict=True))
    if hint is Any:
        return value
    if hint is shapes.Shape:
        if "product" in value:
            return shapes.Product(*(_decode(each, hint, version) for each in value["product"]))
        if "peaks" in value:
            return PeakSum(tuple(_decode(each, hint, version) for each in value["peaks"]))
        return _SHAPES[value["family"]](**{key: x for key, x in value.items() if key != "family"})
    if hint is Envelope:
        members = {
            name: _decode(each, shapes.Shape, version) for name, each in value["members"].items()
        }
        return Envelope(members, value["penalty"])
    if dataclasses.is_dataclass(hint):
        fields = _fields(hint, version).items()
        return hint(**{n: _decode(value[n], each, version) for n, each in fields})  # type: ignore[operator]
    return hint(*map(float, value)) if issubclass(hint, tuple) else hint(value)
