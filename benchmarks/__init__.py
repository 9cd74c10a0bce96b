"""Timings of hepgof beside its peers. Run them with ``nox -s benchmarks``."""
