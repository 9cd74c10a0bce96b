"""Goodness of fit on variations of the published workspaces.

The seed chooses the workspaces and their numbers. It is new in every run unless it is given, so
that nothing can be tuned on them.
"""

import random

from benchmarks.generated import variation
from benchmarks.harness import SETTINGS, geometric_mean
from benchmarks.histfactory_peers import LARGE, published, toy_row

CHOSEN = 4


def rows():
    """Yield a row for each variation, and their mean."""
    known, found = list(published(LARGE)), []
    for name, spec, _ in random.Random(SETTINGS.seed).sample(known, min(CHOSEN, len(known))):
        found.append(toy_row(f"like `{name}`", variation(spec, SETTINGS.seed)))
        yield found[-1]
    yield from geometric_mean(f"geometric mean, `--seed {SETTINGS.seed}`", found)
