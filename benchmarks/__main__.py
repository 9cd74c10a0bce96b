"""Run the named benchmarks, or all.

Each is a module ``bench_NAME`` whose ``rows()`` yields `harness.Row`, or the cells of
its own ``COLUMNS``. Everything runs on one core, unless the module sets ``ALL_CORES``.
"""

import argparse
import importlib
import os
import pkgutil
import random
import time
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
    os.environ[variable] = "1"

from benchmarks.harness import DATA, SETTINGS, markdown  # noqa: E402

found = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
known = [name.removeprefix("bench_") for name in found if name.startswith("bench_")]
parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
parser.add_argument("--only", metavar="REGEX", help="run the cases whose names match")
parser.add_argument("--seconds", type=float, help="least CPU time of one repeat")
parser.add_argument("--limit", type=float, help="CPU seconds after which a call is stopped")
parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the variations")
parser.add_argument("--baseline", type=os.path.abspath, help="a folder with an earlier hepgof")
names = parser.parse_args(namespace=SETTINGS).names
if unknown := set(names) - set(known):
    parser.error(f"no benchmark {unknown.pop()!r}; choose from {', '.join(known)}")

cores = os.sched_getaffinity(0)
for name in names or known:
    started = time.perf_counter()
    os.sched_setaffinity(0, {max(cores)})
    module = importlib.import_module(f"benchmarks.bench_{name}")
    if getattr(module, "ALL_CORES", False):
        os.sched_setaffinity(0, cores)
    print(f"\n## {module.__doc__.splitlines()[0].rstrip('.')}\n")
    if columns := getattr(module, "COLUMNS", None):
        print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    else:
        print("| Case | Per | hepgof | Peers | Ratio | Remark |\n|---|---|--:|---|--:|---|")
    try:
        for row in module.rows():
            print(f"| {' | '.join(row)} |" if columns else markdown(row), flush=True)
    except FileNotFoundError as error:
        if not Path(error.filename).is_relative_to(DATA):
            raise
        print(f"\nSkipped from here: {Path(error.filename).name} is not in {DATA.name}/.")
    print(f"\n<!-- {name}: {time.perf_counter() - started:.0f} s -->", flush=True)
