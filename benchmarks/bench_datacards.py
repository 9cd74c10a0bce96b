"""Goodness of fit on Combine's datacards.

hepgof draws, refits and runs its four default tests. Combine is not run: its time for a toy of
the saturated test alone was recorded with the reference data, on the same kind of machine.
"""

import hepgof
from benchmarks.harness import DATA, geometric_mean, race, reference, toys, wanted

LARGE = 30


def rows():
    """Yield a row for each card, and the mean over the large ones."""
    large = []
    for folder in sorted((DATA / "datacards").iterdir()):
        if not wanted(folder.name):
            continue
        facts = reference(f"datacards/{folder.name}/reference.json")
        yield (row := _row(folder, facts))
        large += [row] * (facts["n_free_parameters"] >= LARGE)
    yield from geometric_mean(f"geometric mean, {LARGE} or more parameters", large)


def _row(folder, facts):
    model = hepgof.from_datacard(folder / "card.txt", mass=facts["mass"])
    case = f"`{folder.name}`, {facts['n_free_parameters']} parameters"
    row = race(case, "toy", toys(hepgof.gof, model))
    row.peers["Combine (recorded)"] = facts["toys"]["cpu_s_per_toy"]
    return row
