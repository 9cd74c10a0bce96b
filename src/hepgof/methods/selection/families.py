"""The models that a ladder is made of, before any is fitted."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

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

SIZES = range(11)
"""The numbers of parameters that a family's shapes are tried with."""

FTEST_SIZES = range(2, 8)
"""The same for flashggFinalFit's orders 1 to 6, which do not count the yield."""

Family = Callable[[int], Shape]
Builder = Callable[[Shape], Problem]


class Entry(NamedTuple):
    """One order, with its model or else with the error that rules it out."""

    order: int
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


def family_shapes(family: Family, orders: Iterable[int] | None = None) -> dict[int, Shape]:
    """Return a family's shapes by order. It refuses those below its first and above its last."""
    if isinstance(family, Shape) or not callable(family):
        raise InputError(
            f"a family is a function from order to shape, such as Bernstein; not {family!r}"
        )
    if orders is not None:
        listed = [whole_number(each, "an order", 0, MAX_PARAMETERS) for each in orders]
        if len(set(listed)) < len(listed):
            raise InputError(f"an order stands twice in {listed}")
        return {order: family(order) for order in listed}
    shapes: dict[int, Shape] = {}
    for order in SIZES:
        try:
            shapes[order] = family(order)
        except (ValueError, LookupError) as error:
            if shapes:
                break
            refusal = error
    if not shapes:
        raise InputError(f"the family has no order up to {SIZES[-1]}: {refusal}")
    return shapes


def entries(shapes: Mapping[int, Shape], build: Builder, sizes: range | None) -> Iterator[Entry]:
    """Build each model when it is asked for: all, or those whose shape has one of `sizes`."""
    started = False
    for order, shape in shapes.items():
        try:
            problem = build(shape)
        except (InputError, FitError) as error:
            yield Entry(order, str(shape), shape, error)
            continue
        size = _size(problem)
        if sizes and size < sizes[0]:
            continue
        if sizes and size > sizes[-1] and started:
            return
        started = True
        yield Entry(order, str(shape), shape, problem)
        if sizes and (size >= sizes[-1] or problem.ndof(problem.start) <= 1):
            return


def _size(problem: Problem) -> int:
    """Count the parameters of the largest background shape."""
    fitted = (term for part in problem.parts for term in part.terms if term.role == "fitted")
    return max((len(term.factors[0].definitions) for term in fitted), default=0)


def with_fixed(
    ladders: list[Iterator[Entry]], fixed: Mapping[str, float | None] | None
) -> list[Iterator[Entry]]:
    """Fix parameters in whichever models have them. That builds them all, to check the names."""
    if not fixed:
        return ladders
    listed = [list(ladder) for ladder in ladders]
    problems = [
        each.problem for ladder in listed for each in ladder if isinstance(each.problem, Problem)
    ]
    done = iter(fix_where_present(problems, fixed))
    return [
        iter(
            [
                e._replace(problem=next(done)) if isinstance(e.problem, Problem) else e
                for e in ladder
            ]
        )
        for ladder in listed
    ]
