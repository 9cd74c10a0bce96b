"""hepgof's own logarithm and Poisson sampler, against hepgof with the standard ones.

Each side is a whole `gof`, in a process of its own.
"""

import math
import tempfile

import numpy as np

from benchmarks.harness import REPEATS, apart, tabulate, timing, toys, wanted

STANDARD = {"logarithm": "with `math.log`", "Poisson sampler": "with NumPy's `poisson`"}


def rows():
    """Yield a row for each of the two."""
    for part, peer in STANDARD.items():
        if wanted(case := f"own {part}: `gof`, `Bernstein(2)`, 160 bins"):
            with tempfile.TemporaryDirectory() as folder:
                # numba's cache would not notice that the logarithm is another.
                variables = {"NUMBA_CACHE_DIR": folder} if part == "logarithm" else {}
                theirs, _ = apart(_gof, part, **variables)
            yield tabulate(case, "toy", {"hepgof": apart(_gof, None)[0], peer: theirs})


def _gof(replaced):
    # The replacements must precede the modules that import these names.
    from hepgof import compiled

    if replaced == "logarithm":
        compiled.logarithm = math.log
    from hepgof.models.likelihoods import sampling

    if replaced == "Poisson sampler":
        rng = np.random.default_rng(0)
        sampling.draw_counts = lambda _, rates: rng.poisson(rates).astype(float)
    import hepgof
    from benchmarks.peers import falling_spectrum
    from hepgof.shapes import Bernstein, Gaussian

    signal = Gaussian(125, 1.5, events=50)
    model = hepgof.spectrum(falling_spectrum(160), background=Bernstein(2), signal=signal)
    return timing(toys(hepgof.gof, model), 3 * REPEATS)
