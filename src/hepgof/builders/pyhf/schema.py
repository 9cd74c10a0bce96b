"""pyhf's JSON schemas, with errors that fit on a line and quote no count."""

import importlib.util
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from hepgof.errors import InputError, unknown


def validate(spec: Mapping[str, Any], schema: str = "workspace") -> None:
    """Check `spec` against one of pyhf's schemas, naming the place that fails."""
    import jsonschema

    validator = _validator(schema)
    if schema == "workspace" and validator.is_valid(_plain(spec, outline=True)):
        return
    if (error := next(validator.iter_errors(_plain(spec, outline=False)), None)) is None:
        return
    # Of the seven kinds of modifier, only the one that it claims to be matters.
    mistyped = [e for e in error.context if [*e.relative_path] == ["type"]]
    others = {e.relative_schema_path[0] for e in mistyped}
    own = [e for e in error.context if e.relative_schema_path[0] not in others]
    if mistyped and not own:
        kinds = [e.validator_value for e in mistyped]
        raise unknown(f"type of {_place(spec, error.absolute_path)},", mistyped[0].instance, kinds)
    error = jsonschema.exceptions.best_match(own) or error
    place = _place(spec, error.absolute_path)
    raise InputError(f"not a valid pyhf {schema}: {place}: {_rule(error)}")


def _rule(error: Any) -> str:
    """Say which rule is broken. jsonschema's own words quote the value, which may be blind."""
    if error.validator in ("required", "additionalProperties"):
        return f"{error.message:.200}"  # These name keys alone.
    words = {
        "type": "must be of type {!r}",
        "const": "must be {!r}",
        "enum": "must be one of {}",
        "pattern": "must match {}",
        "minItems": "must have {} or more entries",
        "maxItems": "must have at most {} entries",
        "minProperties": "must have {} or more keys",
    }
    rule = words.get(error.validator, "has none of the allowed forms")
    return rule.format(error.validator_value)


@cache
def _validator(schema: str) -> Any:
    """Read the schema from pyhf's files: importing pyhf takes longer than most jobs do."""
    import jsonschema

    package: Any = importlib.util.find_spec("pyhf")
    text = Path(package.origin).with_name("schemas").joinpath("1.0.0", "defs.json").read_bytes()
    definitions = json.loads(text)["definitions"]
    return jsonschema.Draft6Validator({"definitions": definitions, "allOf": [definitions[schema]]})


def _plain(node: Any, *, outline: bool) -> Any:
    """Return `node` in JSON's types, or just its `outline`.

    An outline has the same faults, but no names, numbers or repeats. Checking each of a
    workspace's thousands of modifiers would take longer than its toys do.
    """
    node = node.tolist() if hasattr(node, "tolist") else node
    if isinstance(node, Mapping):
        return {
            key: ""
            if outline and key == "name" and isinstance(each, str) and each != "lumi"
            else _plain(each, outline=outline)
            for key, each in node.items()
        }
    if not isinstance(node, list | tuple):
        return 0 if outline and type(node) in (int, float) else node
    if all(type(each) in (int, float) for each in node):
        return [0] * min(len(node), 3) if outline else list(node)
    items = [_plain(each, outline=outline) for each in node]
    return [each for _, each in sorted({repr(i): i for i in items}.items())] if outline else items


def _place(node: Any, path: Any) -> str:
    steps = []
    for key in path:
        node = node[key]
        name = node.get("name") if isinstance(node, Mapping) else None
        steps.append(
            f".{key}" if isinstance(key, str) else f"[{name if isinstance(name, str) else key!r}]"
        )
    return "".join(steps).lstrip(".") or "at the top level"
