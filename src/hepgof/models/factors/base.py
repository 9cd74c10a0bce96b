"""What every factor can do."""

import copy
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.axes import Axis
from hepgof.errors import InputError
from hepgof.expressions import Floating
from hepgof.models.rates import Component, Rates
from hepgof.parameters import Parameter
from hepgof.shapes.base import Values


class Layout(NamedTuple):
    """What a factor is compiled for: some bins, and the parameters of a model.

    Attributes
    ----------
    column
        The column of each parameter in a point.
    slots
        For each parameter that acts on one of these bins and on no other bin of the
        model, its column in `Rates.local`.
    """

    bins: int
    column: Mapping[str, int]
    slots: Mapping[str, int] = {}

    def columns(self, names: Collection[str]) -> Ints:
        """Return the columns of some parameters."""
        return np.array([self.column[name] for name in names], dtype=np.intp)


class Factor:
    """One factor of a sample: a function of named parameters, in each bin of a channel.

    A new kind passes a `Floating` or a `Parameter` for each of its parameters to this constructor
    and overrides `evaluate`. Among the ``modifiers`` of a `hepgof.Sample` it then works in every
    method. Its shapes and its derivatives are checked when the model is built.
    One that needs more speed overrides `compile` instead, or `fuse`.

    Attributes
    ----------
    definitions
        The parameters that it brings to a model.
    axes, centres
        For one of a sample's ``modifiers``, the axes of its channel; and if there is just
        one, the centres of the bins, ``(1, bins)``.
    exponential
        Whether it is closer to exponential than to linear in them.
    multimodal
        Whether it offers `restarts`.
    basis
        As for `Curve`, if it is fitted in other coordinates than are quoted.
    fusion
        If not None, samples that are nothing but a factor with the same `fusion` are
        evaluated together, across channels, by `fuse`.

    Examples
    --------
    >>> from hepgof.models.factors.base import Factor, Values
    >>> class Tilt(Factor):
    ...     def evaluate(self, values, x=None):
    ...         return Values(1 + values * (x - 1.5), (x - 1.5)[:, None])
    >>> edges, tilt = [0, 1, 2, 3], Tilt([Floating(0, name="tilt")])
    >>> sample = hepgof.Sample(([100, 100, 100], edges), modifiers=[tilt])
    >>> round(hepgof.fit(sample, ([90, 100, 110], edges)).values["tilt"], 3)
    0.1
    """

    axes: tuple[Axis, ...] = ()
    centres: Floats | None = None
    exponential: bool = False
    multimodal: bool = False
    basis: Floats | None = None
    fusion: Hashable = None

    def __init__(self, definitions: Sequence[Parameter | Floating] = ()) -> None:
        kind, listed = type(self).__name__, []
        for i, each in enumerate(definitions, 1):
            if not isinstance(each, Parameter | Floating):
                raise InputError(f"a parameter of {kind} must be a Floating, not {each!r}")
            listed.append(each.parameter(f"{kind}.p{i}") if isinstance(each, Floating) else each)
        self.definitions: tuple[Parameter, ...] = tuple(listed)

    def on(self, axes: tuple[Axis, ...], prefix: str) -> Self:
        """Return a copy for one channel, in which `prefix` starts the names that were not given."""
        unnamed = {each.name for each in self.definitions if each.origin}
        factor = self.renamed(lambda name: f"{prefix}.{name}" if name in unnamed else name)
        factor.axes, edges = axes, axes[0].edges
        factor.centres = (edges[1:] + edges[:-1])[None] / 2 if len(axes) == 1 else None
        return factor

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that it depends on."""
        return tuple(each.name for each in self.definitions)

    @property
    def footprints(self) -> Mapping[str, int]:
        """The bin of each parameter that it lets act on just one; the others may act on all.

        A factor that names any must override `compile`, to fill their `Layout.slots`.
        """
        return {}

    @property
    def absorbing(self) -> tuple[str, ...]:
        """Those of the `footprints` that are Gaussian and shift their bin linearly, past zero."""
        return ()

    def evaluate(self, values: Floats, x: Floats | None = None) -> Values:
        """Return its value and its derivatives, for each row of its own parameters' `values`.

        An axis along which nothing changes, the batch or the bins, may have a length of 1.
        `x` holds the `centres`, or the positions of unbinned events, ``(batch, events)``.
        """
        raise InputError(f"{type(self).__name__} must override evaluate or compile")

    def restarts(self, values: Floats, counts: Floats, expected: Floats) -> tuple[Ints, Floats]:
        """Given local minima, return the rows that may have a lower one, and starts for it.

        `counts` and `expected` are those of the whole channel, with NaN in `counts`
        for bins that are not used.
        """
        return np.empty(0, dtype=np.intp), values[:0]

    def renamed(self, rename: Callable[[str], str]) -> Self:
        """Return the factor with other names for its parameters."""
        factor = copy.copy(self)
        factor.definitions = tuple(replace(p, name=rename(p.name)) for p in self.definitions)
        return factor

    def compile(self, layout: Layout) -> Component:
        """Return the factor as a function of all the model's parameters."""
        return Evaluated(self, layout)

    @classmethod
    def fuse(cls, channels: Mapping[int, Sequence[Self]], layout: Layout) -> Component:
        """Return the sum of some factors, each channel's under the position of its first bin."""
        raise InputError(f"{cls.__name__} has a fusion, and must override fuse")


class Evaluated(Component):
    """A factor that computes its own value from its own parameters."""

    def __init__(self, factor: Factor, layout: Layout) -> None:
        self.factor, self.columns = factor, layout.columns(factor.parameters)
        self.bins, self.width = layout.bins, self.columns.size
        self.exponential, self.multimodal = factor.exponential, factor.multimodal

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Pick out its parameters, and evaluate it."""
        x = self.factor.centres if x is None else x
        total, first = self.factor.evaluate(values.take(self.columns, axis=1), x)
        return Rates(total, self.columns, first)

    def restarts(
        self, values: Floats, counts: Floats, expected: Floats
    ) -> list[tuple[Ints, Floats]]:
        """Put the factor's own starts into whole points."""
        rows, own = self.factor.restarts(values[:, self.columns], counts, expected)
        starts = values[rows]
        starts[:, self.columns] = own
        return [(rows, starts)]
