"""Run the named benchmarks, or all: ``python -m benchmarks [NAME ...]``.

Each is a module ``bench_NAME`` whose ``rows()`` yields `harness.Row`. Everything runs on
one core, unless the module sets ``ALL_CORES``.
"""

import importlib
import os
import pkgutil
import sys
from pathlib import Path

from benchmarks.harness import DATA, markdown

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
    os.environ[variable] = "1"

found = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
known = [name.removeprefix("bench_") for name in found if name.startswith("bench_")]
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"no benchmark {unknown.pop()!r}; choose from {', '.join(known)}")
cores = os.sched_getaffinity(0)
for name in sys.argv[1:] or known:
    os.sched_setaffinity(0, {max(cores)})
    module = importlib.import_module(f"benchmarks.bench_{name}")
    if getattr(module, "ALL_CORES", False):
        os.sched_setaffinity(0, cores)
    print(f"\n## {module.__doc__.splitlines()[0].rstrip('.')}\n")
    print("| Case | Per | hepgof | Peers | Ratio | Remark |\n|---|---|--:|---|--:|---|")
    try:
        for row in module.rows():
            print(markdown(row), flush=True)
    except FileNotFoundError as error:
        print(f"\nSkipped from here: {Path(error.filename).name} is not in {DATA.name}/.")
