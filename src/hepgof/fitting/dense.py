"""Gram matrices and Cholesky's method inside a kernel: loops if small, and LAPACK if not.

Matrices are flat and row-major, and a symmetric one has only its upper triangle. To LAPACK,
which is column-major, that is the lower triangle, and every other matrix is transposed.
"""

import math
from typing import Any

import numpy as np
from llvmlite import binding
from numba import config, types
from numba.extending import get_cython_function_address

from hepgof.arrays import Floats
from hepgof.compiled import dot, routine
from hepgof.packs import WIDTH, first, read, spread, write

SMALL, FEW = (math.inf, math.inf) if config.DISABLE_JIT else (128, 24)
"""Up to these orders the loops are faster: blocked ones, and plain scalar products.

Only compiled code can call LAPACK as it is linked here.
"""

PIVOT = 1e-15
"""A pivot keeps at least this share of its diagonal, so that rounding cannot make it negative."""


def _external(module: str, name: str, arguments: int) -> Any:
    """Return one of SciPy's routines. It is linked by name, so that kernels can be kept on disk."""
    symbol = f"hepgof_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{module}", name))
    return types.ExternalFunction(symbol, types.void(*[types.voidptr] * arguments))


_dsyrk, _dpotrf = _external("blas", "dsyrk", 10), _external("lapack", "dpotrf", 5)

# Fortran takes every argument by its address.
_LETTERS = np.frombuffer(b"LTN", dtype=np.uint8).copy()
_NUMBERS = np.array([0.0, 1.0])


@routine
def padded(length: int) -> int:
    """Return a length in whole packs. Reading next to a masked write would stall the processor."""
    return (length + WIDTH - 1) // WIDTH * WIDTH


@routine
def gram(rows: Floats, count: int, length: int, across: bool, into: Floats, sizes: Any) -> None:
    """Set `into` to ``A A'``, or `across` the rows to ``A' A``, for `count` rows of that `length`.

    Each row starts a `padded` length after the last. `sizes` is room for four 32-bit integers.
    """
    n, stride = length if across else count, padded(length)
    if n > (SMALL if across else FEW) and count * length:
        sizes[0], sizes[1], sizes[2] = n, count if across else length, stride
        order, letters = sizes.ctypes, _LETTERS[2 if across else 1 :].ctypes
        one, zero = _NUMBERS[1:].ctypes, _NUMBERS.ctypes
        _dsyrk(
            _LETTERS.ctypes,
            letters,
            order,
            sizes[1:].ctypes,
            one,
            rows.ctypes,
            sizes[2:].ctypes,
            zero,
            into.ctypes,
            order,
        )
        return
    for i in range(0 if across else n):
        for j in range(i, n):
            into[i * n + j] = dot(rows[i * stride : i * stride + length], rows[j * stride :])
    # Four rows of two packs keep the processor's multipliers busy.
    for i in range(0, n if across else 0, 4):
        i1, i2, i3 = min(i + 1, n - 1), min(i + 2, n - 1), min(i + 3, n - 1)
        for j in range(i, n, 2 * WIDTH):
            near, far = n - j, n - j - WIDTH
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = spread(0.0)
            for k in range(count):
                line = rows[k * stride :]
                a, b = read(line, j, near), read(line, j + WIDTH, far)
                a0, a1, a2, a3 = (
                    a0 + line[i] * a,
                    a1 + line[i1] * a,
                    a2 + line[i2] * a,
                    a3 + line[i3] * a,
                )
                b0, b1, b2, b3 = (
                    b0 + line[i] * b,
                    b1 + line[i1] * b,
                    b2 + line[i2] * b,
                    b3 + line[i3] * b,
                )
            for row, a, b in ((i, a0, b0), (i1, a1, b1), (i2, a2, b2), (i3, a3, b3)):
                write(into, row * n + j, near, a)
                write(into, row * n + j + WIDTH, far, b)


@routine
def factorise(matrix: Floats, n: int, root: Floats, sizes: Any) -> None:
    """Set `root` to the Cholesky factor of a matrix that is positive definite but for rounding."""
    if n > SMALL:
        for i in range(n * n):
            root[i] = matrix[i]
        sizes[0] = n
        _dpotrf(_LETTERS.ctypes, sizes.ctypes, root.ctypes, sizes.ctypes, sizes[1:].ctypes)
        if sizes[1] == 0:
            return
    for i in range(n):
        pivot = inverse = 0.0
        for j in range(i, n, 2 * WIDTH):
            near, far, at = n - j, n - j - WIDTH, i * n + j
            a, b = read(matrix, at, near), read(matrix, at + WIDTH, far)
            for k in range(i):
                line = root[k * n :]
                a, b = a - line[i] * read(line, j, near), b - line[i] * read(line, j + WIDTH, far)
            if j == i:
                pivot = math.sqrt(max(first(a), PIVOT * matrix[at]))
                inverse = 1 / pivot
            write(root, at, near, a * inverse)
            write(root, at + WIDTH, far, b * inverse)
        root[i * n + i] = pivot


@routine
def solve(root: Floats, n: int, vector: Floats) -> None:
    """Solve in place, with the Cholesky factor."""
    for i in range(n):
        vector[i] /= root[i * n + i]
        line, rest, solved = root[i * n + i + 1 :], vector[i + 1 :], vector[i]
        for j in range(n - i - 1):
            rest[j] -= solved * line[j]
    for i in range(n - 1, -1, -1):
        line, rest, known = root[i * n + i + 1 :], vector[i + 1 :], 0.0
        for j in range(n - i - 1):
            known += line[j] * rest[j]
        vector[i] = (vector[i] - known) / root[i * n + i]
