"""The models that a ladder is made of, before any is fitted."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from hepgof.arrays import whole_number
from hepgof.builders.combine import as_problem
from hepgof.builders.spectra import spectrum
from hepgof.errors import FitError, InputError
from hepgof.methods.selection.pairs import fix_where_present
from hepgof.models.channel import Blind
from hepgof.models.description import MAX_PARAMETERS
from hepgof.models.model import compiled
from hepgof.models.problem import Problem
from hepgof.shapes import Shape
from hepgof.shapes.mesh import UndeterminedError

SIZES = range(11)
"""The numbers of parameters that a family's shapes are tried with."""

FTEST_SIZES = range(2, 8)
"""The same for flashggFinalFit's orders 1 to 6, which do not count the yield."""

GRID_SIZES = range(31)
"""The same in several variables, where the orders (5, 4) have 30 coefficients."""

MAX_DIMENSIONS = 4

Order: TypeAlias = int | tuple[int, ...]
Family = Callable[[Any], Shape]
Builder = Callable[[Shape], Problem]


class Entry(NamedTuple):
    """One order, with its model or else with the error that rules it out."""

    order: Order
    label: str
    shape: Any
    problem: Problem | InputError | FitError


def model_builder(data: Any, signal: Any, blind: Blind) -> Builder:
    """Return the function that makes a model of `data` from a background."""
    if not callable(data) or hasattr(data, "axes"):
        return lambda background: compiled(
            spectrum(data, background=background, signal=signal, blind=blind)
        )
    if signal is not None:
        raise InputError("with a function that builds the model, put signal into that function")

    def build(background: Shape) -> Problem:
        built = data(background)
        try:
            return as_problem(built, blind=blind)
        except InputError as error:
            if blind is None:
                raise
            raise InputError(f"{error}; put blind into that function") from None

    return build


def family_shapes(
    family: Family, orders: Iterable[Order] | None = None, dimensions: int | None = None
) -> dict[Order, Shape]:
    """Return a family's shapes by order. It refuses those below its first and above its last."""
    if isinstance(family, Shape) or not callable(family):
        raise InputError(
            f"a family is a function from order to shape, such as Bernstein; not {family!r}"
        )
    if dimensions is not None:
        whole_number(dimensions, "dimensions", 1, MAX_DIMENSIONS)
    if orders is not None:
        return {order: family(order) for order in _read_orders(orders, dimensions)}
    shapes: dict[Order, Shape] = {}
    ends: list[Order] = []
    for degrees in sorted(itertools.product(SIZES, repeat=dimensions or 1), key=sum):
        order = _as_order(degrees)
        if sum(degrees) > SIZES[-1] or any(_no_lower(order, end) for end in ends):
            continue
        try:
            shapes[order] = family(order)
        except (ValueError, LookupError) as error:
            refusal = error
            if any(_no_lower(order, lower) for lower in shapes):
                ends.append(order)
    if not shapes:
        raise InputError(f"the family has no order up to {SIZES[-1]}: {refusal}")
    return shapes


def _read_orders(orders: Iterable[Any], dimensions: int | None) -> list[Order]:
    """Check the user's orders. Tuples are sorted, so that each follows those that it contains."""
    given = [[*each] if isinstance(each, Iterable) else [each] for each in orders]
    listed = [
        _as_order([whole_number(n, "an order", 0, MAX_PARAMETERS) for n in each]) for each in given
    ]
    if len(set(listed)) < len(listed):
        raise InputError(f"an order stands twice in {listed}")
    if any(len(each) != (dimensions or len(given[0]) or 1) for each in given):
        raise InputError(f"each order needs one number for each dimension, unlike some of {listed}")
    if listed and isinstance(listed[0], tuple):
        listed.sort(key=lambda order: (sum(_degrees(order)), order))
        if not all(_no_lower(order, listed[0]) for order in listed):
            lowest = tuple(map(min, zip(*map(_degrees, listed), strict=True)))
            raise InputError(f"the orders need one to start from that all contain: add {lowest}")
    return listed


def _as_order(degrees: Sequence[int]) -> Order:
    return degrees[0] if len(degrees) == 1 else tuple(degrees)


def _degrees(order: Order) -> tuple[int, ...]:
    return order if isinstance(order, tuple) else (order,)


def _no_lower(order: Order, other: Order) -> bool:
    return all(n >= m for n, m in zip(_degrees(order), _degrees(other), strict=True))


class Orders:
    """The orders of a family, each after those that it contains.

    A model is built when it is first asked for. With `sizes`, an order has none unless its shape
    has one of those numbers of parameters.
    """

    def __init__(
        self, orders: Iterable[Order], make: Callable[[Order], Entry], sizes: range | None = None
    ) -> None:
        self.listed, self._make, self._sizes = [*orders], make, sizes
        self.built: dict[Order, Entry | None] = {}
        self._ends: list[Order] = []
        self._started = False

    @classmethod
    def of(cls, shapes: Mapping[Order, Shape], build: Builder, sizes: range | None) -> Self:
        """Return the orders of some shapes."""

        def make(order: Order) -> Entry:
            shape = shapes[order]
            try:
                return Entry(order, str(shape), shape, build(shape))
            except (InputError, FitError) as error:
                return Entry(order, str(shape), shape, error)

        return cls(shapes, make, sizes)

    def contains(self, upper: Order, lower: Order) -> bool:
        """Say whether `upper` is no lower in any variable; in one, whether it is no earlier."""
        if isinstance(upper, tuple):
            return _no_lower(upper, lower)
        return self.listed.index(upper) >= self.listed.index(lower)

    def entry(self, order: Order) -> Entry | None:
        """Return an order with its model, or None if it is not to be tried."""
        if order not in self.built:
            beyond = any(self.contains(order, end) for end in self._ends)
            self.built[order] = None if beyond else self._within_sizes(self._make(order))
        return self.built[order]

    def _within_sizes(self, entry: Entry) -> Entry | None:
        problem, sizes = entry.problem, self._sizes
        if sizes and isinstance(problem, UndeterminedError):
            self._ends.append(entry.order)
        if not sizes or not isinstance(problem, Problem):
            return entry
        if (size := _size(problem)) < sizes[0]:
            return None
        if size >= sizes[-1] or problem.ndof(problem.start) <= 1:
            self._ends.append(entry.order)
        if size > sizes[-1] and self._started:
            return None
        self._started = True
        return entry


def _size(problem: Problem) -> int:
    """Count the parameters of the largest background shape."""
    fitted = (term for part in problem.parts for term in part.terms if term.role == "fitted")
    return max((len(term.factors[0].definitions) for term in fitted), default=0)


def fix_in_all(families: Iterable[Orders], fixed: Mapping[str, float | str | None] | None) -> None:
    """Fix parameters in whichever models have them. That builds them all, to check the names."""
    if not fixed:
        return
    found = [
        (orders, entry, entry.problem)
        for orders in families
        for entry in map(orders.entry, orders.listed)
        if entry and isinstance(entry.problem, Problem)
    ]
    done = fix_where_present([problem for *_, problem in found], fixed)
    for (orders, entry, _), problem in zip(found, done, strict=True):
        orders.built[entry.order] = entry._replace(problem=problem)
