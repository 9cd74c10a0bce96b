"""pyhf's JSON schemas, with errors that fit on a line."""

from collections.abc import Mapping
from typing import Any

from hepgof.errors import InputError


def validate(spec: Mapping[str, Any], schema: str = "workspace") -> None:
    """Check `spec` against one of pyhf's schemas, naming the place that fails."""
    import jsonschema
    import pyhf

    try:
        pyhf.schema.validate(dict(spec), f"{schema}.json", version="1.0.0")
    except pyhf.exceptions.InvalidSpecification as failure:
        error = failure.parent
        # Of the seven kinds of modifier, only the one that it claims to be matters.
        others = {
            e.relative_schema_path[0] for e in error.context if [*e.relative_path] == ["type"]
        }
        own = [e for e in error.context if e.relative_schema_path[0] not in others]
        error = jsonschema.exceptions.best_match(own) or error
        message = error.message if len(error.message) < 200 else f"...{error.message[-200:]}"
        raise InputError(
            f"not a valid pyhf {schema}: {_place(spec, error.absolute_path)}: {message}"
        ) from None


def _place(node: Any, path: Any) -> str:
    steps = []
    for key in path:
        node = node[key]
        name = node.get("name") if isinstance(node, Mapping) else None
        steps.append(f".{key}" if isinstance(key, str) else f"[{name or key!r}]")
    return "".join(steps).lstrip(".") or "at the top level"
