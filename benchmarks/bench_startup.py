"""The first run after installing, with nothing compiled, and the second."""

import tempfile
from pathlib import Path

import hepgof
from benchmarks.harness import SETTINGS, Row, run_python


def rows():
    """Yield the rows. Each is one run."""
    paths = {"hepgof": str(Path(hepgof.__file__).parents[1]), "baseline": SETTINGS.baseline}
    found = {name: _twice(path) for name, path in paths.items() if path}
    for i, case in enumerate(("`hepgof demo`, empty numba cache", "`hepgof demo`, again")):
        seconds = {name: runs[i][1] for name, runs in found.items()}
        memory = ", ".join(f"{name} {runs[i][2]:.0f} MB" for name, runs in found.items())
        yield Row(case, "run", seconds.pop("hepgof"), seconds, f"peak memory: {memory}")


def _twice(path):
    with tempfile.TemporaryDirectory() as folder:
        variables, command = (
            {"NUMBA_CACHE_DIR": folder, "PYTHONPATH": path},
            ("-m", "hepgof", "demo"),
        )
        return [run_python(command, folder, **variables) for _ in range(2)]
