"""How the inner loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from hepgof.arrays import Floats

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


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls. The machine code is kept on disk."""
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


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
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total
