"""JSON patches and pyhf's patch sets, with errors that quote no count."""

import pickle
from collections.abc import Mapping, Sequence
from typing import Any

from hepgof.builders.pyhf.schema import validate
from hepgof.errors import InputError


def apply_patch(
    workspace: Mapping[str, Any], steps: Sequence[Any], name: str, measurement: str | None
) -> dict[str, Any]:
    """Return a copy of `workspace` after the `steps` of the patch `name`."""
    import jsonpatch

    errors = jsonpatch.JsonPatchException, jsonpatch.JsonPointerException
    # A deep copy, several times faster than `copy` makes it. Steps may edit what others added.
    changed, steps = pickle.loads(pickle.dumps((dict(workspace), steps)))
    for number, step in enumerate(steps, 1):
        try:
            changed = jsonpatch.apply_patch(changed, _placed(step, changed, measurement), True)
        except (*errors, TypeError, KeyError, AttributeError):
            # jsonpatch's own message quotes the workspace, and so its observations.
            action = f" ({step.get('op')} {step.get('path')})" if isinstance(step, dict) else ""
            raise InputError(
                f"the patch {name} does not apply: its step {number}{action} fails"
            ) from None
    return dict(changed)


def _placed(
    step: dict[str, Any], workspace: dict[str, Any], measurement: str | None
) -> list[dict[str, Any]]:
    """Send a step on ``/parameters``, where pyhf's models keep them, to the measurement in use."""
    keys = [key for key in ("path", "from") if step.get(key, "").split("/")[1:2] == ["parameters"]]
    if not keys:
        return [step]
    names = [each["name"] for each in workspace["measurements"]]
    # `from_pyhf` refuses an unknown measurement, and lists the known ones.
    chosen = [i for i, name in enumerate(names) if measurement in (None, name)][:1]
    return [step | {key: f"/measurements/{i}/config{step[key]}" for key in keys} for i in chosen]


def read_patch_set(content: Any, name: str, workspace: Mapping[str, Any]) -> Any:
    """Return `content` as a ``pyhf.PatchSet``, if its digests are those of `workspace`."""
    import jsonpatch
    import pyhf
    from pyhf import exceptions

    if not isinstance(content, dict | pyhf.PatchSet):
        raise InputError(f"{name} is not a pyhf patch set")
    try:
        patches = pyhf.PatchSet(content) if isinstance(content, dict) else content
        patches.verify(workspace)
    except exceptions.PatchSetVerificationError:
        raise InputError(f"{name} was made for another workspace: the digests differ") from None
    except exceptions.InvalidPatchSet as error:
        raise InputError(f"{name} is not a valid pyhf patchset: {error}") from None
    except (
        exceptions.InvalidSpecification,
        exceptions.SchemaNotFound,
        jsonpatch.JsonPatchException,
        jsonpatch.JsonPointerException,
    ):
        # pyhf's own message may quote observations.
        validate(content, "patchset")
        raise InputError(f"{name} is not a valid pyhf patchset: a patch is malformed") from None
    return patches
