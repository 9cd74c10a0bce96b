"""Blocks of toys on threads, on processes or on a Dask cluster."""

import multiprocessing
import os
import pickle
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import cloudpickle

from hepgof.errors import InputError
from hepgof.toys.blocks import Block, Outcome, Task, one_thread, run_blocks

THREADS_FROM = 0.02
PROCESSES_FROM = 4.0
"""Seconds of work that repay their start."""

IDLE = 60
"""Seconds after which processes without work end."""

LOOK_EVERY = 0.5
"""Seconds between looks at a cluster's size, and a worker's looks at its parent."""

Batch = Sequence[Block]
Submit = Callable[[Batch, bool], Future[list[Outcome] | None]]
"""Hands blocks to a worker, and with True the task too. The result is None if it lacks that."""

_recent: deque[tuple[float, float]] = deque(maxlen=50)
"""When the latest runs started, and how many seconds of work each was."""

_received: deque[tuple[str, Task]] = deque(maxlen=4)
"""In a worker process, the latest tasks."""


def width(executor: Any, workers: int) -> int:
    """Return how many batches can run at once."""
    if hasattr(executor, "nthreads"):
        return max(sum(executor.nthreads().values()), workers)
    return int(getattr(executor, "_max_workers", workers))


def finish(
    task: Task, batches: Sequence[Batch], executor: Any, workers: int, seconds: float
) -> Iterator[tuple[Batch, list[Outcome]]]:
    """Yield each batch with its outcomes as it finishes, with few pending at a time."""
    if executor is None and (workers == 1 or seconds < THREADS_FROM):
        yield from ((batch, run_blocks(task, batch)) for batch in batches)
        return
    slots, counted = width(executor, workers), time.monotonic()
    waiting = deque((batch, i < slots) for i, batch in enumerate(batches))
    pending: dict[Future[list[Outcome] | None], Batch] = {}
    with _connect(task, executor, workers, seconds) as submit:
        try:
            while waiting or pending:
                # A cluster may grow while it works.
                if time.monotonic() > counted + LOOK_EVERY:
                    slots, counted = width(executor, workers), time.monotonic()
                while waiting and len(pending) < 3 * slots:
                    batch, with_task = waiting.popleft()
                    pending[submit(batch, with_task)] = batch
                for future in wait(pending, LOOK_EVERY, FIRST_COMPLETED).done:
                    batch, outcomes = pending.pop(future), future.result()
                    if outcomes is None:
                        waiting.appendleft((batch, True))
                    else:
                        yield batch, outcomes
        finally:
            for future in pending:
                future.cancel()


@contextmanager
def _connect(task: Task, executor: Any, workers: int, seconds: float) -> Iterator[Submit]:
    if executor is None:
        executor = _own_processes(task, workers, seconds)
    if executor is None:
        with ThreadPoolExecutor(workers) as threads, _connect(task, threads, workers, 0) as submit:
            yield submit
    elif isinstance(executor, ThreadPoolExecutor):
        yield lambda batch, _: executor.submit(run_blocks, task, batch)
    elif hasattr(executor, "get_executor"):
        # As the result of a Dask task, the model goes once to each worker and outlives any.
        name, pool = uuid.uuid4().hex, executor.get_executor(pure=False)
        shared = executor.submit(bytes, cloudpickle.dumps(task), pure=False)
        yield lambda batch, _: pool.submit(_run_remotely, name, shared, _Opaque(batch))
    else:
        name, payload = uuid.uuid4().hex, cloudpickle.dumps(task)
        yield lambda batch, send: executor.submit(
            _run_remotely, name, payload if send else None, _Opaque(batch)
        )


def _own_processes(task: Task, workers: int, seconds: float) -> Executor | None:
    """Return processes, which scale better than threads, once the work repays their start."""
    _recent.append((time.monotonic(), seconds))
    work = sum(each for when, each in _recent.copy() if when > _recent[-1][0] - IDLE)
    if work < PROCESSES_FROM or seconds < PROCESSES_FROM / 10 or multiprocessing.parent_process():
        return None
    import loky

    try:
        cloudpickle.dumps(task)
    except (TypeError, pickle.PicklingError):
        # A user's function may hold what only threads can share.
        return None
    pool: Executor = loky.get_reusable_executor(
        workers, timeout=IDLE, initializer=_end_with, initargs=(os.getpid(),)
    )
    return pool


def _end_with(parent: int) -> None:
    """Make this worker end when its parent does, which after a kill cannot tell it to."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(LOOK_EVERY)
        os._exit(1)

    # Only there does an orphan get another parent.
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def check_executor(executor: Any) -> None:
    """Refuse what can run nothing."""
    if not (
        executor is None or isinstance(executor, Executor) or hasattr(executor, "get_executor")
    ):
        raise InputError(
            f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}"
        )


class _Opaque:
    """Blocks in a form that Dask does not search for tasks."""

    def __init__(self, blocks: Batch) -> None:
        self.blocks = blocks


def _run_remotely(name: str, payload: bytes | None, batch: _Opaque) -> list[Outcome] | None:
    task = dict(_received.copy()).get(name)
    if task is None:
        if payload is None:
            return None
        _received.append((name, task := cloudpickle.loads(payload)))
    with one_thread():
        return run_blocks(task, batch.blocks)
