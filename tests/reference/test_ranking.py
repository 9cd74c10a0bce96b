"""Impacts on published workspaces, against cabinetry."""

import numpy as np
import pytest

import hepgof

cabinetry = pytest.importorskip("cabinetry")

# At its default tolerance cabinetry's own noise reaches 5% of an impact.
TIGHT = {"tolerance": 1e-4, "custom_fit": True, "strategy": 2}


@pytest.mark.parametrize("name", ["cabinetry_example", "root_DataDriven"])
def test_every_impact(reference, pyhf_backend, name):
    spec = reference(f"workspaces/{name}.json")
    pdf, data = cabinetry.model_utils.model_and_data(spec)
    # Minuit distorts an error near a bound, and pyhf's default would hold back a shapefactor.
    defaults = zip(pdf.config.par_names, pdf.config.suggested_bounds(), strict=True)
    bounds = [(0, 100) if "Shape[" in label else own for label, own in defaults]
    theirs = cabinetry.fit.ranking(pdf, data, par_bounds=bounds, **TIGHT)
    rows = {row.name: row for row in hepgof.impacts(spec, bounded=True).rows}
    fields = "up", "down", "prefit_up", "prefit_down"
    # cabinetry lists a fixed parameter with impacts of 0.
    ours = [[getattr(rows.get(n), each, 0) or 0 for n in theirs.labels] for each in fields]
    expected = [theirs.postfit_up, theirs.postfit_down, theirs.prefit_up, theirs.prefit_down]
    assert np.array(ours) == pytest.approx(np.array(expected), rel=0.02, abs=1e-4)


@pytest.mark.slow
def test_the_leading_impacts_where_the_whole_ranking_fails(reference, pyhf_backend):
    spec = reference("workspaces/agc_ttbar.json")
    pdf, data = cabinetry.model_utils.model_and_data(spec)
    options, poi = {"tolerance": 1e-3, "custom_fit": True}, pdf.config.poi_index
    best = cabinetry.fit.fit(pdf, data, **options)
    for row in hepgof.impacts(spec).rows[:3]:
        moved = np.array(best.labels) == row.name
        for sign, ours in ((1, row.up), (-1, row.down)):
            start = best.bestfit + sign * moved * best.uncertainty
            held = cabinetry.fit.fit(
                pdf, data, init_pars=start.tolist(), fix_pars=moved.tolist(), **options
            )
            assert ours == pytest.approx(held.bestfit[poi] - best.bestfit[poi], rel=0.02)
