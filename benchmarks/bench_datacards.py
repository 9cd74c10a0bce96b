"""Goodness of fit on Combine's datacards.

hepgof draws, refits and runs its four default tests, and its time includes the fit to the
data. Combine is not run: its time for a toy of the saturated test alone was recorded with
the reference data, on the same kind of machine.
"""

import hepgof
from benchmarks.harness import DATA, Row, cpu_time, duration, geometric_mean, reference

LARGE = 30
TOYS = 2000


def rows():
    """Yield a row for each card, and the mean over the large ones."""
    large = []
    for folder in sorted((DATA / "datacards").iterdir()):
        facts = reference(f"datacards/{folder.name}/reference.json")
        yield (row := _row(folder, facts))
        large += [row] * (facts["n_free_parameters"] >= LARGE)
    yield geometric_mean(f"geometric mean, {LARGE} or more parameters", large)


def _row(folder, facts):
    def read():
        return hepgof.from_datacard(folder / "card.txt", mass=facts["mass"])

    model, results = read(), []
    reading = cpu_time(read, repeat=1, warm=False)
    hepgof.gof(model, toys=20, workers=1)
    ours = cpu_time(
        lambda: results.append(hepgof.gof(model, toys=TOYS, workers=1)), repeat=1, warm=False
    )
    remark = (
        f"{facts['n_bins']} bins, {facts['n_free_parameters']} parameters, "
        f"{results[0].failed} failed, read in {duration(reading)}"
    )
    peers = {"Combine (recorded)": facts["toys"]["cpu_s_per_toy"]}
    return Row(f"`{folder.name}`", "toy", ours / TOYS, peers, remark)
