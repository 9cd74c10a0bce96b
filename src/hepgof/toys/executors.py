"""Blocks of toys on threads, on processes or on a Dask cluster."""

import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from hepgof.errors import InputError
from hepgof.toys.blocks import Block, Outcome, Task, one_thread, run_blocks

THREADS_FROM = 0.02
PROCESSES_FROM = 4.0
"""Seconds of work that repay their start."""

Batch = Sequence[Block]
Submit = Callable[[Batch, bool], Future[list[Outcome] | None]]
"""Hands blocks to a worker, and with True the task too. The result is None if it lacks that."""

_received: deque[tuple[str, Task]] = deque(maxlen=4)
"""In a worker process, the latest tasks."""


def cores() -> int:
    """Return how many cores this process may use."""
    import loky

    return int(loky.cpu_count())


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
    waiting = deque((batch, i < workers) for i, batch in enumerate(batches))
    pending: dict[Future[list[Outcome] | None], Batch] = {}
    with _connect(task, executor, workers, seconds) as submit:
        try:
            while waiting or pending:
                while waiting and len(pending) < 3 * workers:
                    batch, with_task = waiting.popleft()
                    pending[submit(batch, with_task)] = batch
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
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
    """By default pick threads, which start at once, or for a long run processes."""
    if executor is None and seconds < PROCESSES_FROM:
        with ThreadPoolExecutor(workers) as threads, _connect(task, threads, workers, 0) as submit:
            yield submit
        return
    if isinstance(executor, ThreadPoolExecutor):
        yield lambda batch, _: executor.submit(run_blocks, task, batch)
        return
    import cloudpickle
    import loky

    name, payload = uuid.uuid4().hex, cloudpickle.dumps(task)
    if hasattr(executor, "get_executor"):
        # As the result of a Dask task, the model goes once to each worker and outlives any.
        shared, pool = (
            executor.submit(bytes, payload, pure=False),
            executor.get_executor(pure=False),
        )
        yield lambda batch, _: pool.submit(_run_remotely, name, shared, _Opaque(batch))
        return
    pool = executor or loky.get_reusable_executor(workers, timeout=120)
    yield lambda batch, send: pool.submit(
        _run_remotely, name, payload if send else None, _Opaque(batch)
    )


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
    import cloudpickle

    task = dict(_received.copy()).get(name)
    if task is None:
        if payload is None:
            return None
        _received.append((name, task := cloudpickle.loads(payload)))
    with one_thread():
        return run_blocks(task, batch.blocks)
