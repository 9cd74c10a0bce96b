"""Weighted toys on a spectrum of a dozen events, whose background shape is free."""

from dataclasses import replace

import numpy as np
import pytest

import hepgof
from hepgof.shapes import Exponential, Gaussian


def model_at(mass, extra=(4, 2)):
    edges = np.linspace(100, 160, 61)
    shape = np.exp(-edges[1:] / 30)
    counts = np.random.default_rng(3).poisson(12 * shape / shape.sum())
    counts[30:32] += extra
    peak = Gaussian(mass, 1, events=3)
    return hepgof.spectrum((counts, edges), background=Exponential(), signal=peak)


def test_no_toy_dominates_the_tail():
    runs = [
        hepgof.significance(model_at(131), toys=4000, weighted=True, seed=i, workers=1)
        for i in range(24)
    ]
    z, errors = np.array([(each.z, each.z_error) for each in runs]).T
    assert errors.max() < 1.6 * errors.min()
    assert z.std() < 1.5 * errors.mean()


def test_the_trial_toys_leave_no_bias():
    model = model_at(131, (2, 1))
    plain = hepgof.significance(model, toys=30_000, workers=1)
    found = hepgof.significance(model, weighted=True, workers=1)
    assert found.statistic > 9
    assert found.z == pytest.approx(plain.z, abs=3 * np.hypot(plain.z_error, found.z_error))


def test_a_scan_knows_its_peak_as_well_as_a_single_test(tmp_path):
    scan = hepgof.mass_scan(model_at, range(110, 151, 3), limits=False, seed=3, workers=1)
    single = hepgof.significance(model_at(131), workers=1)
    assert not scan.local_is_bound.any()
    assert scan.local_z.max() == pytest.approx(single.z, abs=0.05)
    assert scan.local_z_errors[scan.best] < 0.015

    hepgof.save(scan, tmp_path / "scan.json")
    assert str(hepgof.load(tmp_path / "scan.json")) == str(scan)
    twice = scan.pooled([scan, scan]).local_z_errors[scan.best]
    assert twice == pytest.approx(scan.local_z_errors[scan.best] / np.sqrt(2), rel=0.01)

    # Without toys that serve the peak, the global p-value still bounds the local one.
    moved = replace(scan.weighted, samples=scan.weighted.samples.copy())
    moved.samples[:, 0], moved.samples[:, scan.best] = moved.samples.max(axis=1), 0
    bare = replace(scan, weighted=moved, local_weighted=())
    assert bare.local_is_bound[scan.best]
    assert bare.local_pvalues[scan.best] == pytest.approx(scan.global_pvalue)
