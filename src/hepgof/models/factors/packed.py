"""What the kernels that take eight toys at a time have in common."""

from hepgof.arrays import Floats, Ints
from hepgof.compiled import routine
from hepgof.packs import (
    WIDTH,
    Pack,
    interleave_high,
    interleave_low,
    load,
    spread,
    store,
    where_less,
    write,
)

TOTAL, JACOBIAN, PULLBACK = range(3)
"""What a kernel gives: the rates; their derivatives too; or those summed over the bins."""


@routine
def start_of(ends: Ints, owner: int) -> int:
    """Return where an owner's entries begin, given where those of each end."""
    return ends[owner - 1] if owner else 0


@routine
def add(packs: Floats, row: int, value: Pack) -> None:
    """Add to one pack of a table."""
    store(packs, row, load(packs, row) + value)


@routine
def take_column(packs: Floats, row: int, toys: Floats, column: int) -> None:
    """Fill a pack from a column of up to `WIDTH` toys. Places without a toy keep their number."""
    for toy in range(len(toys)):
        packs[row, toy] = toys[toy, column]


@routine
def add_to_column(toys: Floats, column: int, packs: Floats, row: int) -> None:
    """Add a pack to a column of up to `WIDTH` toys."""
    for toy in range(len(toys)):
        toys[toy, column] += packs[row, toy]


@routine
def _shuffled(p: tuple[Pack, ...]) -> tuple[Pack, ...]:
    """Return a perfect shuffle of eight packs' numbers. Three of these transpose them."""
    return (
        interleave_low(p[0], p[4]), interleave_high(p[0], p[4]),
        interleave_low(p[1], p[5]), interleave_high(p[1], p[5]),
        interleave_low(p[2], p[6]), interleave_high(p[2], p[6]),
        interleave_low(p[3], p[7]), interleave_high(p[3], p[7]),
    )  # fmt: skip


@routine
def unpack(packs: Floats, toys: Floats, row: int, low: int, high: int) -> None:
    """Move a pack per bin into ``toys[:, row, low:high]``, and leave zeros.

    The table must have `WIDTH` rows to spare after `high`, which are zeroed too.
    """
    count, rows, bins = toys.shape
    for b in range(low, high, WIDTH):
        block = (
            load(packs, b), load(packs, b + 1), load(packs, b + 2), load(packs, b + 3),
            load(packs, b + 4), load(packs, b + 5), load(packs, b + 6), load(packs, b + 7),
        )  # fmt: skip
        by_toy = _shuffled(_shuffled(_shuffled(block)))
        for toy in range(WIDTH):
            if toy < count:
                write(toys, (toy * rows + row) * bins + b, high - b, by_toy[toy])
            store(packs, b + toy, spread(0.0))


@routine
def rounded_abs(theta: Pack, width: float) -> tuple[Pack, Pack, Pack]:
    """Return ``|theta|``, a polynomial within `width` of 0, and two derivatives of that."""
    sign, inverse = where_less(0.0, theta, 1.0, -1.0), 1.0 / width
    size, z = sign * theta, theta * inverse
    square = z * z
    return (
        where_less(size, width, theta * z * (15.0 + square * (3.0 * square - 10.0)) / 8.0, size),
        where_less(size, width, z * (30.0 + square * (18.0 * square - 40.0)) / 8.0, sign),
        where_less(size, width, inverse * (30.0 + square * (90.0 * square - 120.0)) / 8.0, 0.0),
    )
