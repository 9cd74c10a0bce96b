"""Many signal hypotheses, each with a recipe for its model, which is built only when needed."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from hepgof.arrays import as_floats, require_finite
from hepgof.builders.datacards.folders import MASS, cards_in, mass_among, numbers_in, short_names
from hepgof.builders.datacards.model import from_datacard
from hepgof.builders.pyhf.patches import apply_patch, read_patch_set
from hepgof.builders.pyhf.workspaces import from_pyhf
from hepgof.errors import InputError, refuse_repeats
from hepgof.files import read_file, read_json


class Point(NamedTuple):
    """One hypothesis, and the function that returns its model."""

    name: str
    values: tuple[float | str, ...]
    build: Callable[[], Any]


class SignalGrid(NamedTuple):
    """Hypotheses, and the `labels` of their values."""

    labels: tuple[str, ...]
    points: Sequence[Point]


def read_grid(models: Any, patches: Any, **options: Any) -> SignalGrid:
    """Return the hypotheses that the arguments of `upper_limits` describe."""
    given = {name: value for name, value in options.items() if value is not None}

    def only(kind: str, *known: str) -> dict[str, Any]:
        if extra := [name for name in given if name not in known]:
            raise InputError(f"{' and '.join(extra)} cannot be given with {kind}")
        return given

    if patches is not None:
        return of_patch_set(models, patches, **only("a patch set", "measurement"))
    if isinstance(models, SignalGrid):
        only("hypotheses that are already laid out")
        return models
    if isinstance(models, Mapping):
        if {"channels", "measurements"} <= models.keys():
            raise InputError("this is one workspace: pass its patch set too, or call upper_limit")
        only("a mapping of models")
        return _of_mapping(models)
    paths = models if isinstance(models, list | tuple) else [models]
    if not paths or not all(isinstance(each, str | os.PathLike) for each in paths):
        raise InputError(
            "expected a mapping from names to models, a workspace with a patch set, "
            "or datacards: a file, a folder or a list of them"
        )
    return of_cards(paths, **only("datacards", "masses", "combine", "pois", "bounds"))


def _of_mapping(models: Mapping[Any, Any]) -> SignalGrid:
    if not models:
        raise InputError("there are no models")
    keys = [key if isinstance(key, tuple) else (key,) for key in models]
    numeric = len({*map(len, keys)}) == 1 and all(isinstance(x, Real) for k in keys for x in k)
    count = len(keys[0]) * numeric
    labels = (MASS,) if count == 1 else tuple(f"{MASS} {i + 1}" for i in range(count))
    points = []
    for key, model in zip(keys, models.values(), strict=True):
        values = tuple(map(float, key[:count]))
        if isinstance(model, str | os.PathLike):
            build = partial(from_datacard, Path(model).absolute(), mass=_only(values))
        else:
            build = model if callable(model) else partial(_same, model)
        points.append(Point(", ".join(map(str, key)), values, build))
    refuse_repeats((point.name for point in points), "the model")
    return SignalGrid(labels, points)


def _only(values: tuple[float, ...]) -> float | None:
    return values[0] if len(values) == 1 else None


def _same(model: Any) -> Any:
    return model


def of_patch_set(
    workspace: Any,
    patches: Any,
    measurement: str | None = None,
    then: Sequence[tuple[str, Sequence[Any]]] = (),
) -> SignalGrid:
    """Return a hypothesis for each patch. The named patches of `then` follow each."""
    name = "the patch set"
    if isinstance(workspace, str | os.PathLike):
        workspace = read_json(workspace)
    if not isinstance(workspace, Mapping) or "channels" not in workspace:
        raise InputError("a patch set needs the pyhf workspace that it was made for")
    if isinstance(patches, str | os.PathLike):
        name, patches = os.fspath(patches), read_json(patches)
    found, plain = read_patch_set(patches, name, workspace), dict(workspace)
    points = [
        Point(
            each.name,
            tuple(value if isinstance(value, str) else float(value) for value in each.values),
            partial(_patched, plain, [(each.name, each.patch), *then], measurement),
        )
        for each in found
    ]
    return SignalGrid(tuple(found.labels), points)


def _patched(
    workspace: dict[str, Any], patches: Sequence[tuple[str, Any]], measurement: str | None
) -> Any:
    for name, steps in patches:
        workspace = apply_patch(workspace, steps, name, measurement)
    return from_pyhf(workspace, measurement=measurement)


def of_cards(
    sources: Sequence[Any], masses: ArrayLike | None = None, combine: bool = False, **options: Any
) -> SignalGrid:
    """Return a hypothesis for each card in files and folders, at each of the `masses`."""
    listed = [Path(each).absolute() for each in sources]
    paths = [card for each in listed for card in (cards_in(each) if each.is_dir() else [each])]
    names, numbers = short_names(paths), numbers_in(paths)
    refuse_repeats(names, "the card")
    rows = [tuple(column[i] for column in numbers.values()) for i in range(len(paths))]
    cards: dict[str, tuple[tuple[float, ...], Any]]
    cards = dict(zip(names, zip(rows, paths, strict=True), strict=True))
    if combine:
        groups: dict[tuple[float, ...], list[str]] = {}
        for name, row in zip(names, rows, strict=True):
            groups.setdefault(row, []).append(name)
        cards = {
            " + ".join(own): (
                row,
                [cards[name][1] for name in own] if own[1:] else cards[own[0]][1],
            )
            for row, own in groups.items()
        }
    if masses is not None:
        # A number in the names was only taken for the mass. It may still tell the cards apart.
        kept = [i for i, column in enumerate(numbers.values()) if len({*column}) > 1]
        labels = tuple("number" if (x := [*numbers][i]) == MASS else x for i in kept)
        cards = {name: (tuple(row[i] for i in kept), own) for name, (row, own) in cards.items()}
        return at_masses(labels, cards, masses, **options)
    at = mass_among([*numbers])
    points = [
        Point(
            name, row, partial(from_datacard, own, mass=None if at is None else row[at], **options)
        )
        for name, (row, own) in cards.items()
    ]
    return SignalGrid(tuple(numbers), points)


def at_masses(
    labels: tuple[str, ...],
    cards: Mapping[str, tuple[tuple[float, ...], Any]],
    masses: ArrayLike,
    **options: Any,
) -> SignalGrid:
    """Return each of `cards`, which holds its values and its files, at each mass."""
    values = as_floats(masses, "masses").ravel()
    require_finite(values, "masses", "entry")
    if not values.size:
        raise InputError("masses is empty")
    texts = {repr(mass).removesuffix(".0"): mass for mass in values.tolist()}
    if len(texts) < values.size:
        raise InputError("a mass is given twice")
    points = []
    for name, (row, own) in cards.items():
        files = (
            own.values() if isinstance(own, Mapping) else own if isinstance(own, list) else [own]
        )
        if values.size > 1 and not any(re.search(rb"\$MASS|\bMH\b", read_file(f)) for f in files):
            raise InputError(f"{name} has neither $MASS nor MH, and would be the same at each mass")
        for text, mass in texts.items():
            build = partial(from_datacard, own, mass=mass, **options)
            # What is the same in all rows is left out of their names.
            label = name if len(texts) == 1 else f"{name} at {text}" if len(cards) > 1 else text
            points.append(Point(label, (*row, mass), build))
    return SignalGrid((*labels, MASS), points)
