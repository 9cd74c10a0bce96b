"""Two cores, memory and start-up, by the wall clock."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hepgof
from benchmarks import peers
from benchmarks.harness import DATA, Row
from hepgof.shapes import Bernstein, Exponential, Gaussian, PowerLaw

ALL_CORES = True
COMMAND = (sys.executable, "-m", "hepgof")


def rows():
    """Yield the rows."""
    members = hepgof.Envelope([Exponential(), Bernstein(2), PowerLaw()])
    signal = Gaussian(125, 1.5, events=50)
    model = hepgof.spectrum(peers.falling_spectrum(160), background=members, signal=signal)
    hepgof.bias_study(model, toys=10)
    times = []
    for workers in (2, 1):
        started = time.perf_counter()
        hepgof.bias_study(model, toys=50_000, workers=workers, progress=False)
        times.append(time.perf_counter() - started)
    yield Row("`bias_study` on two cores, 300,000 toys", "study", times[0], {"one core": times[1]})

    with tempfile.TemporaryDirectory() as folder:
        for bins in (160, 320):
            counts, edges = peers.falling_spectrum(bins)
            content = json.dumps({"counts": counts.tolist(), "edges": edges.tolist()})
            Path(folder, f"{bins}.json").write_text(content, encoding="utf-8")
        peak = "--signal", "Gaussian(125, 1.5, events=50)"
        yield _run("`import hepgof`", folder, sys.executable, "-c", "import hepgof")
        yield _run("`hepgof --help`", folder, *COMMAND, "--help")
        yield _run("`hepgof demo`, first run", folder, *COMMAND, "demo", NUMBA_CACHE_DIR=folder)
        yield _run("`hepgof demo`", folder, *COMMAND, "demo", NUMBA_CACHE_DIR=folder)
        million = "gof", "160.json", "-b", "Bernstein(2)", *peak, "--toys", "1000000"
        yield _run("`hepgof gof`, a million toys, 160 bins", folder, *COMMAND, *million)
        yield _run(
            "`hepgof report`, 320 bins, 4 families", folder, *COMMAND, "report", "320.json", *peak
        )
        (workspace := DATA / "workspaces" / "1Lbb_700_250.json").stat()
        yield _run("`hepgof gof`, 2000 toys, `1Lbb_700_250`", folder, *COMMAND, "gof", workspace)


def _run(case, folder, *command, **variables):
    # A process of its own starts the command, so that ours does not count as its memory.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=-3); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    started = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-c", measure, *command], cwd=folder, env=os.environ | variables
    )
    return Row(
        case,
        "run",
        time.perf_counter() - started,
        remark=f"{int(peak) / 1024:.0f} MB in the largest process",
    )
