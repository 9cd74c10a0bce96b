"""A block of toys: the unit of work, and its random numbers."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepgof.arrays import Floats

JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835
"""The period over the golden ratio, whose multiples stay furthest apart; as in NumPy's `jumped`."""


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


class Block(NamedTuple):
    """`size` toys, from number `first` of those that `seed` and `stream` name."""

    seed: int
    stream: tuple[int, ...]
    first: int
    size: int


class Streams:
    """The uniform numbers of a block, which are the same however toys are cut into blocks.

    The n-th request reads the n-th of many far-apart stretches of one PCG64DXSM sequence. That
    stretch is a table with a row for every toy of the run, and the block skips to its own rows.
    A task must therefore make the same requests in every block, whatever it draws.
    """

    def __init__(self, block: Block) -> None:
        self.block, self._requests, self._position = block, 0, 0
        self._bits = np.random.PCG64DXSM(np.random.SeedSequence(block.seed, spawn_key=block.stream))

    def random(self, shape: int | tuple[int, ...], /) -> Floats:
        """Return numbers from 0 up to but excluding 1, with a row for each toy of the block."""
        numbers = np.empty(shape)
        if len(numbers) != self.block.size:
            raise ValueError(f"{len(numbers)} rows were asked of {self.block.size} toys")
        start = self._requests * JUMP + self.block.first * numbers[0].size
        self._bits.advance((start - self._position) % 2**128)
        self._requests, self._position = self._requests + 1, start + numbers.size
        return np.random.Generator(self._bits).random(out=numbers)


Task = Callable[[Streams, int], Outcome]
"""Draws and analyses a number of toys. It must be picklable, by cloudpickle."""


def run_blocks(task: Task, blocks: Sequence[Block]) -> list[Outcome]:
    """Run some blocks here and now."""
    return [task(Streams(block), block.size) for block in blocks]


def one_thread() -> Any:
    """Return a context in which linear algebra leaves the other cores to other blocks."""
    return _blas().limit(limits=1)


@cache
def _blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()
