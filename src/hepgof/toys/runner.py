"""The one toy runner.

Toys come in blocks, and each block has a random stream of its own that depends only on
the seed and on its number. The result is therefore the same for any number of workers.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from hepgof.arrays import whole_number

MAX_TOYS = 100_000_000
THREADS_FROM = 0.02
PROCESSES_FROM = 8.0
PROGRESS_FROM = 3.0
"""Seconds of work left after the first block."""


class Running(TypedDict, total=False):
    """Where toys run. None of this changes a result.

    Attributes
    ----------
    workers
        How many cores to use; by default all that this process may.
    executor
        A ``concurrent.futures.Executor`` to run on instead.
    progress
        Whether to show a progress bar; by default on long runs in a terminal or notebook.
    """

    workers: int | None
    executor: Executor | None
    progress: bool | None


class Outcome(NamedTuple):
    """What some toys gave.

    Attributes
    ----------
    stacked
        Arrays that are joined along their first axis, in the order of the blocks.
    summed
        Arrays of integers that are added up.
    """

    stacked: Mapping[str, NDArray[Any]]
    summed: Mapping[str, NDArray[Any]] = {}


Task = Callable[[np.random.Generator, int], Outcome]
"""Draws and analyses a number of toys. It must be picklable, by cloudpickle."""


def check_toys(toys: int, seed: int, least: int = 0) -> None:
    """Refuse a number of toys or a seed that makes no sense, before any work is done."""
    whole_number(toys, "toys", least, MAX_TOYS)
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
    check_toys(toys, seed, least=1)
    if extra := running.keys() - Running.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {extra.pop()!r}")
    workers = running.get("workers")
    workers = _cores() if workers is None else whole_number(workers, "workers", 1, 4096)
    sizes = [min(block, toys - first) for first in range(0, toys, block)]
    jobs = [(int(seed), (*stream, i), size) for i, size in enumerate(sizes)]

    with _blas().limit(limits=1):
        started = time.perf_counter()
        first = _run_block(task, *jobs[0])
        left = (time.perf_counter() - started) * (len(jobs) - 1)
        stacked, summed = (
            {0: first.stacked},
            {key: value.copy() for key, value in first.summed.items()},
        )
        with (
            _executor(running.get("executor"), workers, left) as executor,
            _progress(running.get("progress"), toys, left) as advance,
        ):
            advance(sizes[0])
            for i, outcome in _outcomes(executor, task, jobs, 4 * workers):
                stacked[i] = outcome.stacked
                for key, value in outcome.summed.items():
                    summed[key] += value
                advance(sizes[i])
    return Outcome(
        {key: np.concatenate([stacked[i][key] for i in range(len(jobs))]) for key in first.stacked},
        summed,
    )


def _run_block(task: Task, seed: int, key: tuple[int, ...], size: int) -> Outcome:
    return task(np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key)), size)


def _run_pickled(payload: bytes, *job: Any) -> Outcome:
    import cloudpickle

    with _blas().limit(limits=1):
        return _run_block(cloudpickle.loads(payload), *job)


def _outcomes(
    executor: Executor | None, task: Task, jobs: Sequence[Any], ahead: int
) -> Iterator[tuple[int, Outcome]]:
    """Yield all blocks but the first as they finish, with few of them pending at a time."""
    if executor is None:
        yield from ((i, _run_block(task, *jobs[i])) for i in range(1, len(jobs)))
        return
    import cloudpickle

    call: Any = (
        (_run_block, task)
        if isinstance(executor, ThreadPoolExecutor)
        else (_run_pickled, cloudpickle.dumps(task))
    )
    pending: dict[Future[Outcome], int] = {}
    try:
        for i in range(1, len(jobs)):
            pending[executor.submit(*call, *jobs[i])] = i
            while len(pending) >= ahead or (pending and i == len(jobs) - 1):
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    yield pending.pop(future), future.result()
    finally:
        for future in pending:
            future.cancel()


@contextmanager
def _executor(given: Executor | None, workers: int, seconds: float) -> Iterator[Executor | None]:
    """Pick threads, which start at once, or for a long run processes, which scale better."""
    if given or workers == 1 or seconds < THREADS_FROM:
        yield given
    elif seconds < PROCESSES_FROM:
        with ThreadPoolExecutor(workers) as threads:
            yield threads
    else:
        import loky

        yield loky.get_reusable_executor(workers)


@contextmanager
def _progress(wanted: bool | None, toys: int, seconds: float) -> Iterator[Callable[[int], None]]:
    if wanted is False or (wanted is None and seconds < PROGRESS_FROM):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    hidden = not (wanted or console.is_terminal or console.is_jupyter)
    with Progress(console=console, transient=not wanted, disable=hidden) as bar:
        line = bar.add_task("Toys", total=toys)
        yield lambda done: bar.advance(line, done)


def _cores() -> int:
    import loky

    return int(loky.cpu_count())


@cache
def _blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()
