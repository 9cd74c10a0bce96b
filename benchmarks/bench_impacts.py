"""The impacts of all nuisances, before and after the fit.

cabinetry runs on JAX, its quickest backend, with its default options. It needs about an hour for
`1Lbb_700_250`, so it is stopped unless ``--limit 7200`` lets it finish. hepgof's time includes the
breakdown of the interval, which cabinetry does not give.
"""

import contextlib
import io

import cabinetry
import numpy as np
import pyhf

import hepgof
from benchmarks import generated
from benchmarks.harness import each, race, reference, wanted

WORKSPACES = "cabinetry_example", "1Lbb_700_250"
ALONE = {
    "`precision(960, 300)`": lambda: generated.precision(960, 300).workspace(),
    "`precision(2880, 1000)`": lambda: generated.precision(2880, 1000).workspace(),
    "`combination(6, 10, 15, 400)`": lambda: generated.combination(6, 10, 15, 400),
}


def rows():
    """Yield a row for each model."""
    for name in filter(wanted, WORKSPACES):
        yield _beside_cabinetry(name)
    for case in filter(wanted, ALONE):
        model = hepgof.from_pyhf(ALONE[case]())
        job = each(
            lambda m=model: not hepgof.impacts(m).failures, warm=lambda m=model: hepgof.fit(m)
        )
        yield race(f"`impacts`, {case}", "ranking", job)


def _beside_cabinetry(name):
    spec, answers = reference(f"workspaces/{name}.json"), {}
    pyhf.set_backend("numpy")
    # As a ``pyhf.Model`` it has the default bounds that cabinetry applies.
    model = hepgof.from_pyhf(*cabinetry.model_utils.model_and_data(spec))
    pyhf.set_backend("jax", precision="64b")
    pdf, data = cabinetry.model_utils.model_and_data(spec)

    def ours():
        answers["hepgof"] = hepgof.impacts(model, bounded=True)
        return not answers["hepgof"].failures

    def theirs():
        try:
            answers["cabinetry"] = cabinetry.fit.ranking(pdf, data)
        except pyhf.exceptions.FailedMinimization:
            return False
        return True

    def warm():
        cabinetry.fit.fit(pdf, data)

    # Minuit reports on every fit.
    with contextlib.redirect_stdout(io.StringIO()):
        row = race(
            f"`impacts`, `{name}`", "ranking", each(ours), {"cabinetry": each(theirs, warm=warm)}
        )
    if ranking := answers.get("cabinetry"):
        found = {each.name: (each.up, each.down) for each in answers["hepgof"].rows}
        shifts = np.array([found.get(label, (0, 0)) for label in ranking.labels])
        gap = abs(shifts.T - [ranking.postfit_up, ranking.postfit_down]).max() / abs(shifts).max()
        row.note(f"impacts differ by up to {gap:.1%} of the largest")
    return row
