"""The one toy runner.

A toy's random numbers depend only on the seed, the stream and its own number. Its data are
therefore the same for any size of block, any number of workers and any number of toys after it.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict, Unpack

import numpy as np

from hepgof.arrays import Floats, whole_number
from hepgof.destinations import check_file
from hepgof.errors import InputError
from hepgof.toys.blocks import Block, Outcome, Streams, Task, one_thread, run_blocks
from hepgof.toys.checkpoint import open_checkpoint
from hepgof.toys.cores import cores
from hepgof.toys.executors import check_executor, finish, width

MAX_TOYS = 50_000_000
MAX_WORKERS = 4096
MAX_KEPT = 300_000_000
"""The most statistics, over all its toys, that a result may hold."""

PROGRESS_FROM = 3.0
LOG_EVERY = 30.0
"""Seconds between two lines of progress in a log."""

BATCH = 0.2
"""Seconds of work that a worker is handed at a time."""


class Running(TypedDict, total=False):
    """Where toys run. None of this changes a result.

    Attributes
    ----------
    workers
        How many cores to use; by default all that this process may, or that Slurm or
        HTCondor granted.
    executor
        A ``concurrent.futures.Executor`` or a ``dask.distributed.Client`` to run on instead.
    progress
        Whether to show a progress bar; by default on long runs in a terminal or notebook.
        A log gets a line every half minute.
    checkpoint
        A file that keeps each block of toys as it finishes. The same call resumes from it.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 10.0, 11.0, 10.0], errors=1)
    >>> first = hepgof.gof(model, toys=200, workers=1, checkpoint="toys.part")
    >>> first.pvalue == hepgof.gof(model, toys=200, progress=False).pvalue
    True
    """

    workers: int | None
    executor: Any
    progress: bool | None
    checkpoint: str | os.PathLike[str] | None


def check_running(running: Running) -> None:
    """Refuse options that are not understood, before any work is done and toys or not."""
    if extra := sorted(running.keys() - Running.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {extra[0]!r}")
    check_executor(running.get("executor"))
    check_flags(progress=running.get("progress"))
    if (workers := running.get("workers")) is not None:
        whole_number(workers, "workers", 1, MAX_WORKERS)
    if (checkpoint := running.get("checkpoint")) is not None:
        if not isinstance(checkpoint, str | os.PathLike):
            raise InputError(f"checkpoint must be the name of a file, not {checkpoint!r}")
        check_file(checkpoint)


def check_flags(**flags: object) -> None:
    """Refuse a switch that is neither a boolean nor left open: the text "no" would be true."""
    for name, value in flags.items():
        if not isinstance(value, bool | np.bool_ | None):
            raise InputError(f"{name} must be True or False, not {value!r}")


def check_toys(toys: int | None, seed: int, running: Running, least: int = 0) -> None:
    """Refuse a number of toys, a seed or an option that makes no sense. None leaves it open."""
    check_running(running)
    whole_number(least if toys is None else toys, "toys", least, MAX_TOYS)
    whole_number(seed, "seed", 0, 2**63)


def run_toys(
    task: Task,
    toys: int,
    seed: int,
    block: int,
    stream: Sequence[int] = (),
    **running: Unpack[Running],
) -> Outcome:
    """Run `task` on `toys` toys, `block` at a time.

    Runs with one seed that are to be independent differ in their `stream`.
    """
    return _run(task, task, toys, seed, block, stream, running)


def _run(
    task: Task,
    definition: Any,
    toys: int,
    seed: int,
    block: int,
    stream: Sequence[int],
    running: Running,
) -> Outcome:
    """Run the toys. A checkpoint knows them by their `definition`."""
    check_toys(toys, seed, running, least=1)
    workers, executor = running.get("workers") or cores(), running.get("executor")
    blocks = [
        Block(int(seed), tuple(stream), first, int(min(block, toys - first)))
        for first in range(0, toys, block)
    ]
    with (
        one_thread(),
        open_checkpoint(running.get("checkpoint"), (definition, blocks[0])) as checkpoint,
    ):
        started = time.perf_counter()
        (first,) = run_blocks(task, blocks[:1])
        each = time.perf_counter() - started
        stacked, summed = (
            {blocks[0]: dict(first.stacked)},
            {k: v.copy() for k, v in first.summed.items()},
        )
        if checkpoint:
            checkpoint.join(first)
        with progress_bar(running.get("progress"), toys, each * len(blocks)) as advance:

            def collect(block: Block, outcome: Outcome) -> None:
                stacked[block] = dict(outcome.stacked)
                for key, value in outcome.summed.items():
                    summed[key] += value
                advance(block.size)

            advance(blocks[0].size)
            for one in blocks[1:]:
                if checkpoint and (saved := checkpoint.load(one)):
                    collect(one, saved)
            left = [one for one in blocks if one not in stacked]
            size = max(1, min(int(BATCH / each), len(left) // (8 * width(executor, workers))))
            batches = [left[i : i + size] for i in range(0, len(left), size)]
            for batch, outcomes in finish(task, batches, executor, workers, each * len(left)):
                finished = list(zip(batch, outcomes, strict=True))
                if checkpoint:
                    checkpoint.store(finished)
                for pair in finished:
                    collect(*pair)
    joined = {
        key: np.concatenate([stacked[one].pop(key) for one in blocks]) for key in first.stacked
    }
    return Outcome(joined, summed)


def run_rows(
    function: Callable[[Floats], Outcome], rows: Floats, block: int, **running: Unpack[Running]
) -> Outcome:
    """Apply `function` to a user's datasets, `block` rows at a time, as if they were toys."""

    def task(rng: Streams, size: int) -> Outcome:
        return function(rows[rng.block.first :][:size])

    if not len(rows):
        raise InputError("there are no datasets to fit")
    definition = function, hashlib.sha256(rows.data).digest()
    return _run(task, definition, len(rows), 0, block, (), running)


def _progress_lines(console: Any, total: int, what: str) -> Callable[[int], None]:
    count, last = 0, time.monotonic()

    def advance(done: int) -> None:
        nonlocal count, last
        count += done
        if time.monotonic() - last >= LOG_EVERY:
            console.out(f"{what}: {count} of {total}", highlight=False)
            last = time.monotonic()

    return advance


@contextmanager
def progress_bar(
    wanted: bool | None, total: int, seconds: float, what: str = "Toys"
) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts what is done, for work that will take some `seconds`."""
    if wanted is False or (wanted is None and seconds < PROGRESS_FROM):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not (wanted or console.is_terminal or console.is_jupyter):
        yield _progress_lines(console, total, what)
        return
    with Progress(console=console, transient=not wanted) as bar:
        line = bar.add_task(what, total=total)
        yield lambda done: bar.advance(line, done)
