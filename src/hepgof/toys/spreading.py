"""Independent jobs on the executors that run toys."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from hepgof.toys.blocks import Block, Outcome, Streams, one_thread
from hepgof.toys.cores import cores
from hepgof.toys.executors import finish
from hepgof.toys.runner import Running, progress_bar

Item = TypeVar("Item")
Found = TypeVar("Found")


def spread(
    job: Callable[[Item, Running], Found],
    items: Sequence[Item],
    running: Running,
    typical: Callable[[Found], bool],
    what: str,
) -> list[Found]:
    """Return what `job` gives for each item, with one level of parallelism.

    Jobs run here, with all of `running` for their toys, until a `typical` one has shown how long
    they take. The others are shared among the workers, and each keeps its toys to one core.
    """
    found: dict[int, Found] = {}
    alone: Running = {"workers": 1, "progress": False, "checkpoint": running.get("checkpoint")}

    def task(rng: Streams, _: int) -> Outcome:
        held: Any = np.empty(1, dtype=object)
        held[0] = job(items[rng.block.first], alone)
        return Outcome({"found": held})

    with one_thread():
        for i, item in enumerate(items):
            started = time.perf_counter()
            found[i] = job(item, running)
            if typical(found[i]):
                break
        left = [[Block(0, (), i, 1)] for i in range(len(found), len(items))]
        seconds = (time.perf_counter() - started) * len(left)
        workers, executor = running.get("workers") or cores(), running.get("executor")
        with progress_bar(running.get("progress"), len(items), seconds, what) as advance:
            advance(len(found))
            for (block,), (outcome,) in finish(task, left, executor, workers, seconds):
                found[block.first] = outcome.stacked["found"][0]
                advance(1)
    return [found[i] for i in range(len(items))]
