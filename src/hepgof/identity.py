"""What defines an object, in a form that another process or machine can compare."""

import copyreg
import dis
import hashlib
import importlib
import io
import sys
import sysconfig
import threading
import types
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from hepgof.arrays import Floats

LIBRARIES = {"hepgof", "numpy", "scipy", "numba", "pyhf", "iminuit", "hist", "boost_histogram"}
LIBRARIES |= {"awkward", "uproot", "pandas", "sklearn", "jax", "torch", "matplotlib"}
"""Code that is known by its name, as Python's own is. All other code is read."""

USER_BITS = 36
"""The precision of a user's numbers: 11 digits, well clear of a processor's rounding."""

TOLERANCE = 1e-6
"""How far fitted numbers may differ: far above rounding, and far below any uncertainty."""

_CHUNK = 16_384
"""Numbers whose temporaries stay in the cache."""

_PLAIN = {str, bytes, int, bool, complex, range, type(None), type(...)}
_STATELESS = io.IOBase, type(threading.Lock()), type(threading.RLock())


class Identity(NamedTuple):
    """An object, split into what must be equal and what must be close.

    Attributes
    ----------
    structure
        A hash of its types, names and integers, and of all that users' code holds.
    numbers
        The floats in hepgof's own objects. Fits give them other last digits on other processors.
    """

    structure: str
    numbers: list[Floats]

    def matches(self, numbers: Floats) -> bool:
        """Say whether these are the joined `numbers` of the same thing."""
        ours = self.joined()
        # An entry that happens to be near 0 is as uncertain as its neighbours.
        typical = [np.median(abs(np.nan_to_num(a, posinf=0, neginf=0))) for a in self.numbers]
        slack = TOLERANCE * np.repeat(typical, [a.size for a in self.numbers])
        close = np.isclose(ours, numbers, TOLERANCE, slack, equal_nan=True)
        return bool(np.where(_whole(ours) & _whole(numbers), ours == numbers, close).all())

    def joined(self) -> Floats:
        """Return the `numbers` as one array."""
        return np.concatenate([np.empty(0), *self.numbers])

    def digest(self) -> str:
        """Return one short hash, with the `numbers` in single precision."""
        content, numbers = hashlib.sha256(self.structure.encode()), self.joined()
        for first in range(0, numbers.size, _CHUNK):
            content.update(_as_bytes(numbers[first : first + _CHUNK], 24))
        return content.hexdigest()[:16]


def identify(thing: Any, stand_ins: dict[type, Callable[[Any], Any]] | None = None) -> Identity:
    """Walk through all that `thing` holds.

    A function is its bytecode, constants, defaults and closure, and the globals that it
    uses; where it was written does not count. Any other object is its class and what pickle
    would keep. One that hides its state equals nothing, not even itself. An instance of a
    class in `stand_ins` is replaced by what that returns.
    """
    structure, numbers, stand_ins = hashlib.sha256(), [], stand_ins or {}
    replaced = tuple(stand_ins)
    # Holding on to each object keeps its id from being used again.
    seen: dict[int, tuple[int, Any]] = {}
    stack = [(thing, True)]
    while stack:
        item, ours = stack.pop()
        kind = type(item)
        if kind in _PLAIN:
            structure.update(f"{item!r},".encode())
        elif kind is tuple:
            structure.update(b"(%d," % len(item))
            stack += [(each, ours) for each in item]
        elif kind in (float, np.ndarray) or isinstance(item, np.generic):
            array = np.asarray(item)
            structure.update(f"{array.dtype.kind}{array.shape}".encode())
            if array.dtype.kind != "f":
                plain = array.dtype.kind in "biu"
                stack.append((array.astype("<i8").tobytes() if plain else array.tolist(), ours))
            elif not ours:
                structure.update(_as_bytes(array.astype(np.float64), USER_BITS))
            elif array.size:
                numbers.append(array.astype(np.float64).ravel())
        elif id(item) in seen:
            structure.update(b"@%d," % seen[id(item)][0])
        else:
            seen[id(item)] = len(seen), item
            if isinstance(item, replaced):
                stack += [(f(item), True) for k, f in stand_ins.items() if isinstance(item, k)]
            elif kind in (list, dict, set, frozenset):
                stack.append(((kind.__name__, *_members(item)), ours))
            else:
                stack.append((_parts(item), _home(item).partition(".")[0] == "hepgof"))
    return Identity(structure.hexdigest(), numbers)


def rounded(values: Floats, bits: int) -> Floats:
    """Round to some significant bits, at any magnitude."""
    mantissa, exponent = np.frexp(values)
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(np.rint(mantissa * 2.0**bits), exponent - bits))


def _whole(values: Floats) -> Any:
    """Say which are counts. Past 2**53 every float is a whole number."""
    return (values == np.rint(values)) & (abs(values) < 2**53)


def _as_bytes(values: Floats, bits: int) -> bytes:
    kept = np.where(_whole(values), values, rounded(values, bits))
    # Processors disagree on the signs of zero and of NaN.
    return np.where(np.isnan(kept), np.nan, kept + 0.0).astype("<f8").tobytes()


def _members(items: Any) -> Any:
    if isinstance(items, set | frozenset):
        return sorted(items, key=lambda x: x if isinstance(x, str) else identify(x).digest())
    return items.items() if isinstance(items, dict) else items


def _home(item: Any) -> str:
    """Return the module with an object's code. A decorator rewrites ``__module__``."""
    if isinstance(item, types.FunctionType):
        return str(item.__globals__.get("__name__"))
    return str((item if isinstance(item, type) else type(item)).__module__)


@cache
def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        # A user's own statistics.py has such a name too.
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or bool(file.startswith(sysconfig.get_path("stdlib")))
    return package in LIBRARIES


def _parts(item: Any) -> tuple[Any, ...]:
    """Take apart what is neither a number nor a plain container."""
    if isinstance(item, types.FunctionType):
        return _function(item)
    if isinstance(item, type):
        return _class(item)
    if isinstance(item, types.CodeType):
        signature = item.co_argcount, item.co_kwonlyargcount, item.co_varnames
        return item.co_code, item.co_exceptiontable, item.co_consts, item.co_names, signature
    if isinstance(item, types.ModuleType):
        return _module(item, {name for name in vars(item) if not name.startswith("__")})
    if isinstance(item, types.MethodType):
        return item.__func__, item.__self__
    if isinstance(item, property):
        return (item.fget,)
    if isinstance(item, cached_property):
        return (item.func,)
    if isinstance(item, types.MappingProxyType):
        return (dict(item),)
    # Each SciPy distribution holds NumPy's global generator, which starts anew in each process.
    if isinstance(item, _STATELESS) or item is np.random.mtrand._rand:
        return (type(item).__name__,)
    # Such as numba.njit, numpy.vectorize and functools.cache make, with a cache that grows.
    if _is_library(_home(item)) and hasattr(item, "__wrapped__") and not isinstance(item, partial):
        return type(item), item.__wrapped__
    return _instance(item)


def _function(function: types.FunctionType) -> tuple[Any, ...]:
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            cells.append(cell.cell_contents)
    held = function.__defaults__, function.__kwdefaults__
    if _is_library(home := _home(function)):
        return home, function.__qualname__, held, cells
    steps = list(_instructions(function.__code__))
    names = {step.argval for step in steps if isinstance(step.argval, str)}
    for step in steps:
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            cells.append(function.__globals__.get(step.argval))
        elif step.opname == "IMPORT_NAME" and not _is_library(step.argval):
            cells += _imported(step.argval, function.__globals__.get("__package__"))
    used = [_module(x, names) if isinstance(x, types.ModuleType) else x for x in cells]
    return function.__code__, held, used, vars(function)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)


def _imported(name: str, package: str | None) -> list[types.ModuleType]:
    """Return what an import inside a function may mean, be it absolute or relative."""
    found = []
    for each in (name, f"{package}.{name}".rstrip(".")) if package else (name,):
        with suppress(ImportError, ValueError):
            found.append(importlib.import_module(each))
    return found


def _module(module: types.ModuleType, names: set[str], *outer: types.ModuleType) -> tuple[Any, ...]:
    """Return those of a user's module's attributes that have one of the `names`."""
    if module in outer or _is_library(module.__name__):
        return (module.__name__,)
    return tuple(
        (name, _module(x, names, module, *outer) if isinstance(x, types.ModuleType) else x)
        for name, x in sorted(vars(module).items())
        if name in names
    )


def _class(kind: type) -> tuple[Any, ...]:
    if _is_library(kind.__module__):
        return kind.__module__, kind.__qualname__
    own = {
        name: each
        for name, each in vars(kind).items()
        if (isinstance(each, types.FunctionType) or not name.startswith(("__", "_abc_")))
        and not isinstance(each, types.MemberDescriptorType)
    }
    return kind.__name__, kind.__bases__, own


def _instance(item: Any) -> tuple[Any, ...]:
    kind: Any = type(item)
    try:
        special = copyreg.dispatch_table.get(kind)
        recipe = special(item) if special else item.__reduce_ex__(4)
    except Exception:
        return (uuid.uuid4().hex,)
    if isinstance(recipe, str):
        # numpy.frompyfunc names a function that it does not show.
        hidden = recipe.endswith("(vectorized)")
        return uuid.uuid4().hex if hidden else recipe, getattr(item, "__module__", None)
    maker, arguments, state, listed, mapped = (*recipe, None, None, None)[:5]
    if isinstance(state, dict):
        lazy = _lazy(kind)
        state = tuple(pair for pair in state.items() if pair[0] not in lazy)
    return maker, arguments, state, tuple(listed or ()), tuple(mapped or ())


@cache
def _lazy(kind: Any) -> set[str]:
    """Name the attributes that an instance has only once they have been asked for."""
    return {n for k in kind.__mro__ for n, a in vars(k).items() if isinstance(a, cached_property)}
