"""What the benchmarks share: the clock, the reference data and the table."""

import json
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass
class Row:
    """One job, with the seconds that hepgof and each peer took for one `unit` of it."""

    case: str
    unit: str
    ours: float
    peers: dict[str, float] = field(default_factory=dict)
    remark: str = ""

    @property
    def ratio(self):
        """How many times faster than the fastest peer."""
        return min(self.peers.values()) / self.ours if self.peers else None


def cpu_time(job, *, repeat=3, warm=True):
    """Return the least CPU time of some calls, after one that loads or compiles code."""
    if warm:
        job()
    times = []
    for _ in range(repeat):
        started = time.process_time()
        job()
        times.append(time.process_time() - started)
    return min(times)


def reference(name):
    """Load a file of the reference data, which lie in ``shared/data`` beside the checkout."""
    return json.loads((DATA / name).read_text(encoding="utf-8"))


def geometric_mean(case, rows):
    """Return the row of the geometric means, with the fastest peer of each of `rows`."""

    def mean(values):
        return math.exp(sum(map(math.log, values)) / len(rows))

    peer = mean(min(row.peers.values()) for row in rows)
    return Row(case, rows[0].unit, mean(row.ours for row in rows), {"fastest peer": peer})


def duration(seconds):
    """Format a time in the unit that suits it."""
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * factor:.3g}'):g} {unit}"


def markdown(row):
    """Format a row for the table on the benchmark page."""
    peers = "; ".join(f"{name} {duration(seconds)}" for name, seconds in row.peers.items())
    ratio = "" if row.ratio is None else f"{row.ratio:.{0 if row.ratio >= 10 else 1}f}"
    return f"| {row.case} | {row.unit} | {duration(row.ours)} | {peers} | {ratio} | {row.remark} |"


def time_each(job, seconds=2.0, most=400):
    """Return the mean CPU time of as many calls as fit into `seconds`, after one to warm up."""
    job()
    started, calls = time.process_time(), 0
    while calls < 3 or (calls < most and time.process_time() - started < seconds):
        job()
        calls += 1
    return (time.process_time() - started) / calls
