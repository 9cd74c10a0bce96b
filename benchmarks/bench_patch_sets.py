"""Limits over a patch set, made from the published signal of `sbottom_A` at many sizes.

pyhf applies a patch, builds its model and tests a strength of 1, which is all that an exclusion
contour needs. hepgof does the same, and also finds the six limits.
"""

import copy
import json

import pyhf

import hepgof
from benchmarks.harness import DATA, Job, race

PATCHES = 40


def generated(count):
    """Return the background and a set of `count` signals, from 0.3 to 10 times the real one."""
    workspace, steps = (
        json.loads((DATA / "workspaces" / f"sbottom_A{end}.json").read_bytes())
        for end in ("", ".patch_1300_205_60")
    )
    patches = []
    for i in range(count):
        scale, own = 10 * 0.03 ** (i / count), copy.deepcopy(steps)
        for sample in (step["value"] for step in own if "modifiers" in step.get("value", ())):
            _scale(sample, scale)
        patches.append({"metadata": {"name": f"m{i}", "values": [800 + 10 * i]}, "patch": own})
    about = {"references": {"hepdata": "ins1748602"}, "description": "", "labels": ["mass"]}
    about["digests"] = {"sha256": pyhf.utils.digest(workspace)}
    return workspace, {"version": "1.0.0", "metadata": about, "patches": patches}


def _scale(sample, scale):
    shapes = [m["data"] for m in sample["modifiers"] if m["type"] == "histosys"]
    errors = [m["data"] for m in sample["modifiers"] if m["type"] in ("staterror", "shapesys")]
    for counts in (sample["data"], *errors, *(side for each in shapes for side in each.values())):
        counts[:] = [scale * each for each in counts]


def rows():
    """Yield the time for each patch."""
    pyhf.set_backend("numpy", "scipy")
    workspace, patches = generated(PATCHES)
    answers = {}

    def ours(n):
        for _ in range(n):
            table = hepgof.upper_limits(workspace, patches, toys=0, workers=1)
        answers["hepgof"] = table.rows[PATCHES // 2].test.observed
        return sum(row.limit is None for row in table)

    def theirs(n):
        for _ in range(n):
            patched = pyhf.Workspace(listed[PATCHES // 2].apply(workspace))
            model = patched.model()
            answers["pyhf"] = float(pyhf.infer.hypotest(1.0, patched.data(model), model))
        return 0

    listed = list(pyhf.PatchSet(patches))
    sides = Job(ours, per=1 / PATCHES), {"pyhf": Job(theirs, warm=lambda: None)}
    row = race(f"`upper_limits`, {PATCHES} patches of `sbottom_A`", "patch", *sides)
    yield row.note("CLs: " + ", ".join(f"{side} {cls:.4g}" for side, cls in answers.items()))
