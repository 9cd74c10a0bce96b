"""Two cores and whole commands, by the wall clock."""

import json
import tempfile
import time
from pathlib import Path

import hepgof
from benchmarks import peers
from benchmarks.harness import DATA, Row, run_python, wanted
from hepgof.shapes import Bernstein, Exponential, Gaussian, PowerLaw

ALL_CORES = True
COMMAND = "-m", "hepgof"


def rows():
    """Yield the rows. Each is one run."""
    if wanted(case := "`bias_study` on two cores, 120,000 toys"):
        yield _two_cores(case)
    with tempfile.TemporaryDirectory() as folder:
        for bins in (160, 320):
            counts, edges = peers.falling_spectrum(bins)
            content = json.dumps({"counts": counts.tolist(), "edges": edges.tolist()})
            Path(folder, f"{bins}.json").write_text(content, encoding="utf-8")
        peak = "--signal", "Gaussian(125, 1.5, events=50)"
        million = "gof", "160.json", "-b", "Bernstein(2)", *peak, "--toys", "1000000"
        workspace = DATA / "workspaces" / "1Lbb_700_250.json"
        commands = {
            "`import hepgof`": ("-c", "import hepgof"),
            "`hepgof --help`": (*COMMAND, "--help"),
            "`hepgof gof`, a million toys, 160 bins": (*COMMAND, *million),
            "`hepgof report`, 320 bins, 4 families": (*COMMAND, "report", "320.json", *peak),
        }
        if workspace.exists():
            commands["`hepgof gof`, 2000 toys, `1Lbb_700_250`"] = *COMMAND, "gof", workspace
        for case, command in commands.items():
            if wanted(case):
                seconds, _, memory = run_python(command, folder)
                yield Row(case, "run", seconds, remark=f"{memory:.0f} MB in the largest process")


def _two_cores(case):
    members = hepgof.Envelope([Exponential(), Bernstein(2), PowerLaw()])
    signal = Gaussian(125, 1.5, events=50)
    model = hepgof.spectrum(peers.falling_spectrum(160), background=members, signal=signal)
    hepgof.bias_study(model, toys=10)
    times = []
    for workers in (2, 1):
        started = time.perf_counter()
        hepgof.bias_study(model, toys=20_000, workers=workers, progress=False)
        times.append(time.perf_counter() - started)
    return Row(case, "study", times[0], {"one core": times[1]})
