"""How the inner loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from hepgof.arrays import Floats
from hepgof.packs import WIDTH, read, spread, summed, write

Function = TypeVar("Function", bound=Callable[..., Any])

# Compiled code allocates nothing: its caller hands it the arrays to fill. That lets
# numba drop reference counting, which would cost more than a small fit does. Sums may
# be reordered, so that they vectorise. That breaks `isfinite`: compare with infinity.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


# Freeing one large array teaches glibc to keep such memory. Otherwise it hands each block's
# temporaries back to the system, and faulting them in again takes a third of a fit's time.
np.empty(4_000_000)


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls. The machine code is kept on disk, if it can be."""
    # numba raises this if it finds no folder to write to: a read-only install without a home.
    with suppress(RuntimeError):
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """Let kernels call a function; it is compiled into them."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def plain(array: Floats) -> Floats:
    """Return `array` contiguous and writeable: any other layout would be compiled anew."""
    flags = array.flags
    return array if flags.c_contiguous and flags.writeable else array.copy()


@routine
def dot(a: Floats, b: Floats) -> float:
    """Return the scalar product over the length of `a`."""
    even, odd = spread(0.0), spread(0.0)
    for i in range(0, a.size, 2 * WIDTH):
        left = a.size - i
        even += read(a, i, left) * read(b, i, left)
        odd += read(a, i + WIDTH, left - WIDTH) * read(b, i + WIDTH, left - WIDTH)
    return summed(even + odd)


@routine
def add_multiple(into: Floats, factor: float, values: Floats, size: int) -> None:
    """Add `factor` times the first `size` of `values`."""
    for i in range(0, size, WIDTH):
        write(into, i, size - i, read(into, i, size - i) + factor * read(values, i, size - i))


@routine
def add_up(values: Floats) -> float:
    """Return the sum."""
    total = 0.0
    for i in range(values.size):
        total += values[i]
    return total


@routine
def logarithm(x: float) -> float:
    """Return ``ln x`` for ``0 < x < inf``. Unlike ``math.log``, this vectorises."""
    # x is a power of 2 times a mantissa between 1/sqrt(2) and sqrt(2).
    bits = np.float64(x).view(np.int64)
    power = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    series = 1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17 + z / 19)))
    series = 1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * series))))
    return 2 * s * series + power * 0.6931471805599453
