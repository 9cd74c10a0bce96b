"""Goodness of fit on published workspaces.

hepgof draws, refits and runs its four default tests. pyhf only refits.
"""

from benchmarks.harness import geometric_mean
from benchmarks.histfactory_peers import LARGE, published, toy_row


def rows():
    """Yield a row for each workspace, and the mean over the large ones."""
    large = []
    for name, spec, parameters in published():
        yield (row := toy_row(f"`{name}`, {parameters} parameters", spec))
        large += [row] * (parameters >= LARGE)
    yield from geometric_mean(f"geometric mean, {LARGE} or more parameters", large)
