"""What the benchmarks share: one stopwatch for hepgof and its peers, and the table."""

import json
import math
import multiprocessing
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SETTINGS = Namespace(only="", seconds=0.25, limit=45.0, baseline=None)

REPEATS = 3
LONG = 2.0
"""If a repeat of any side takes more seconds than this, every side is timed once."""

AGAIN = 0.05
"""A call that swallows its stop, as a callback of JAX does, gets another after so many seconds."""

SAME_MINIMUM = 0.01
"""Deviances that differ by less are the same minimum, for any use that is made of them."""


class Stopped(BaseException):
    """A call ran out of time. It is no `Exception`, so that few peers catch it."""


class AtLeast(float):
    """The time of a job that was stopped."""


@dataclass
class Job:
    """One side of a comparison: ``run(n)`` does `n` units, and returns how many failed.

    With `marginal`, the time of one unit alone is taken off, and with it the fit to the data
    that precedes the toys. `warm` stands in for a first call where something shorter compiles
    the same code. One of the row's units is `per` of the job's.
    """

    run: Callable[[int], int]
    marginal: bool = False
    warm: Callable[[], object] | None = None
    per: float = 1
    size: int = 1
    done: int = 0
    failed: int = 0
    overhead: float = 0.0
    times: list[float] = field(default_factory=list)

    def prepare(self):
        """Warm up, then grow the number of units until they fill a repeat. That is the first."""
        try:
            _clock(self.warm or (lambda: self.run(1)))
            if self.marginal:
                self.overhead = _clock(lambda: self.run(1))[0]
        except Stopped:
            self.times = [AtLeast(SETTINGS.limit)]
            return
        # The units must also outlast the overhead, or its scatter would decide.
        wanted = max(SETTINGS.seconds, min(2 * self.overhead, LONG))
        while (seconds := self._repeat()) < wanted:
            self.size = math.ceil(self.size * min(1.3 * wanted / max(seconds, 1e-9), 8))
        self.times = [seconds]

    def finish(self, repeats):
        """Return the median time of a unit, over so many repeats."""
        if not isinstance(self.times[0], AtLeast):
            self.times += [self._repeat() for _ in range(repeats - 1)]
        median = statistics.median_low(self.times)
        return type(median)(median * self.per / self.size)

    def _repeat(self):
        try:
            seconds, failed = _clock(lambda: self.run(self.size + self.marginal))
        except Stopped:
            return AtLeast(SETTINGS.limit - self.overhead)
        self.done, self.failed = self.done + self.size + self.marginal, self.failed + int(failed)
        return seconds - self.overhead


def _clock(call):
    """Return the CPU time and the result of `call`, or raise `Stopped` if it passes the limit."""
    stops = []

    def stop(_, frame):
        stops.append(True)
        # The stopwatch's own lines must run, to switch the timer off.
        if frame.f_code is not _clock.__code__:
            raise Stopped

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, SETTINGS.limit, AGAIN)
    try:
        started = time.process_time()
        result = call()
        return time.process_time() - started, result
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        # Whatever the call made of its stop, its result or its error is void.
        if stops:
            raise Stopped


def each(unit, **options):
    """Return the job of calling `unit` again and again. It returns False if it failed."""
    return Job(lambda n: sum(unit() is False for _ in range(n)), **options)


def toys(method, *arguments, per=1, **options):
    """Return the job of the toys of one of hepgof's methods."""

    def run(n):
        return np.sum(method(*arguments, toys=n, workers=1, **options).failed)

    return Job(run, marginal=True, per=per)


@dataclass
class Row:
    """One job, with the seconds that hepgof and each peer took for one `unit` of it."""

    case: str
    unit: str
    ours: float
    peers: dict[str, float] = field(default_factory=dict)
    remark: str = ""

    def note(self, *remarks):
        """Add to the remark, and return the row."""
        self.remark = "; ".join(filter(None, (self.remark, *remarks)))
        return self


def race(case, unit, ours, peers=None):
    """Time hepgof's job and those of its `peers` alike."""
    jobs = {"hepgof": ours, **(peers or {})}
    for job in jobs.values():
        job.prepare()
    repeats = 1 if any(job.times[0] + job.overhead > LONG for job in jobs.values()) else REPEATS
    return tabulate(case, unit, {name: timing(job, repeats) for name, job in jobs.items()})


def timing(job, repeats):
    """Return the seconds of a unit, the failures and the units done."""
    if not job.times:
        job.prepare()
    return job.finish(repeats), job.failed, job.done


def tabulate(case, unit, timings):
    """Return the row of each side's `timing`."""
    seconds = {name: found[0] for name, found in timings.items()}
    failures = ", ".join(f"{name} {bad}/{done:,}" for name, (_, bad, done) in timings.items())
    return Row(case, unit, seconds.pop("hepgof"), seconds, f"failed: {failures}")


def agreement(peer, excess):
    """Say how a peer's minima lie, given their `excess` over hepgof's on the same data."""
    excess = np.atleast_1d(np.asarray(excess, dtype=float))
    kinds = {
        "higher": excess > SAME_MINIMUM,
        "lower": excess < -SAME_MINIMUM,
        "undefined": np.isnan(excess),
    }
    odd = [
        f"{which.sum()} {kind}"
        + f" by up to {abs(excess[which]).max():.2g}" * (kind != "undefined")
        for kind, which in kinds.items()
        if which.any()
    ]
    return f"minima of {peer} ({excess.size}): {', '.join(odd) or 'the same'}"


def apart(function, *arguments, path=None, **variables):
    """Call `function` in a new process, which looks for hepgof in `path` first.

    Return its result, and the peak memory of the process in MB.
    """
    context, settings = multiprocessing.get_context("spawn"), vars(SETTINGS)
    with ProcessPoolExecutor(1, context, _set_up, (settings, path, variables)) as pool:
        return pool.submit(function, *arguments).result(), pool.submit(_peak_memory).result()


def _set_up(settings, path, variables):
    vars(SETTINGS).update(settings)
    os.environ.update(variables)
    sys.path[:0] = [path] if path else []


def _peak_memory():
    # Unlike ru_maxrss, this does not start from the parent's peak.
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def run_python(arguments, folder, **variables):
    """Return the wall time, the CPU time and the peak MB of a Python command."""
    # A small process starts it, since a child's peak memory counts from its parent's.
    launcher = (
        "import resource, subprocess, sys, time; started = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
        "print(time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, *arguments]
    printed = subprocess.check_output(command, cwd=folder, env=os.environ | variables)
    return tuple(map(float, printed.split()))


def wanted(case):
    """Say whether ``--only`` selects a case."""
    return bool(re.search(SETTINGS.only, case))


def reference(name):
    """Load a file of the reference data, which lie in ``shared/data`` beside the checkout."""
    return json.loads((DATA / name).read_text(encoding="utf-8"))


def geometric_mean(case, rows):
    """Yield the row of the geometric means, with the fastest peer of each of `rows`, if any."""
    if rows:
        peer = statistics.geometric_mean(min(row.peers.values()) for row in rows)
        ours = statistics.geometric_mean(row.ours for row in rows)
        yield Row(case, rows[0].unit, ours, {"fastest peer": peer}, f"{len(rows)} rows")


def duration(seconds):
    """Format a time in the unit that suits it."""
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return "> " * isinstance(seconds, AtLeast) + f"{float(f'{seconds * factor:.3g}'):g} {unit}"


def markdown(row):
    """Format a row for the table on the benchmark page. The ratio is to the fastest peer."""
    peers = "; ".join(f"{name} {duration(seconds)}" for name, seconds in row.peers.items())
    ratio = ""
    if row.peers:
        best = min(row.peers.values())
        bound = "> " * isinstance(best, AtLeast) + "< " * isinstance(row.ours, AtLeast)
        digits = 0 if best >= 10 * row.ours else 1 if best >= row.ours else 2
        ratio = "" if bound == "> < " else f"{bound}{best / row.ours:.{digits}f}"
    return f"| {row.case} | {row.unit} | {duration(row.ours)} | {peers} | {ratio} | {row.remark} |"
