"""A block of toys: the unit of work, with a random stream of its own."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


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


class Block(NamedTuple):
    """`size` toys, drawn from the stream that `seed` and `key` name."""

    seed: int
    key: tuple[int, ...]
    size: int


def run_blocks(task: Task, blocks: Sequence[Block]) -> list[Outcome]:
    """Run some blocks here and now."""
    return [
        task(np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key)), size)
        for seed, key, size in blocks
    ]


def one_thread() -> Any:
    """Return a context in which linear algebra leaves the other cores to other blocks."""
    return _blas().limit(limits=1)


@cache
def _blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()
