"""Large models, each side in a process of its own.

A fit starts from the nominal values and gives the error on mu. hepgof's toys are those of `gof`,
with its four default tests; rabbit draws and refits, from the fit to the data.
"""

from benchmarks import generated
from benchmarks.harness import (
    REPEATS,
    SETTINGS,
    Job,
    agreement,
    apart,
    each,
    tabulate,
    timing,
    toys,
    wanted,
)

# The generator, its arguments, and the repeats that the slowest side leaves time for.
CASES = (
    ("precision", (960, 300), REPEATS),
    ("precision", (2880, 1000), 1),
    ("precision", (2880, 4000), 1),
    ("combination", (6, 10, 15, 400), REPEATS),
    ("combination", (60, 10, 15, 400), 1),
)


def rows():
    """Yield the rows."""
    for kind, sizes, repeats in CASES:
        if wanted(case := f"`{kind}{sizes}`"):
            yield from _rows(case, kind, sizes, repeats)
    if wanted(case := "`gof`, 20,000 staterror bins, 200 toys"):
        found, memory = apart(_many_bins)
        yield tabulate(case, "call", {"hepgof": found}).note(f"peak memory {memory:.0f} MB")


def _rows(case, kind, sizes, repeats):
    sides = {"hepgof": apart(_hepgof, kind, sizes, repeats)}
    if kind == "precision":
        sides["rabbit"] = apart(_rabbit, sizes, repeats)
    elif SETTINGS.baseline:
        sides["baseline"] = apart(_hepgof, kind, sizes, repeats, path=SETTINGS.baseline)
    fit, toy = (
        tabulate(case, unit, {name: found[unit] for name, (found, _) in sides.items()})
        for unit in ("fit", "toy")
    )
    answers = {name: found for name, (found, _) in sides.items() if "deviance" in found}
    fit.note(", ".join(f"{name} ± {found['error']:.4g}" for name, found in answers.items()))
    if ours := answers.pop("hepgof", None):
        fit.note(*(agreement(n, it["deviance"] - ours["deviance"]) for n, it in answers.items()))
    yield fit
    yield toy.note("peak memory: " + ", ".join(f"{n} {mb:.0f} MB" for n, (_, mb) in sides.items()))


def _hepgof(kind, sizes, repeats):
    # Imported here, so that rabbit's process does not carry it.
    import hepgof

    made, found = getattr(generated, kind)(*sizes), {}
    model = hepgof.from_pyhf(made.workspace() if kind == "precision" else made)

    def fit():
        result = hepgof.fit(model)
        found.update(deviance=result.deviance, error=result.errors["mu"])

    jobs = {"fit": each(fit), "toy": toys(hepgof.gof, model)}
    return {unit: timing(job, repeats) for unit, job in jobs.items()} | found


def _rabbit(sizes, repeats):
    from benchmarks import rabbit_peer

    jobs = rabbit_peer.jobs(generated.precision(*sizes), found := {})
    return {unit: timing(job, repeats) for unit, job in jobs.items()} | found


def _many_bins():
    import hepgof

    def run(calls, bins=20_000):
        spec = generated.simulated_bins(bins)
        return sum(hepgof.gof(spec, toys=200, workers=1).failed for _ in range(calls))

    seconds, failed, calls = timing(Job(run, warm=lambda: run(1, 500)), 1)
    return seconds, failed, 200 * calls
