"""A process of a Combine datacard as one factor: its yield, its shape and its MC statistics."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from hepgof.arrays import Floats
from hepgof.models.factors.base import Factor, Layout
from hepgof.models.factors.morphing_kernel import Processes
from hepgof.models.factors.scale import Scale
from hepgof.models.rates import Component


class Linear(NamedTuple):
    """A parameter that enters as ``offset + slope * value``."""

    name: str
    offset: float = 0.0
    slope: float = 1.0


class Normalisation(NamedTuple):
    """What multiplies a whole template.

    Attributes
    ----------
    nuisances, logs
        Each nuisance, and the logarithms of its factors at -1 and at +1.
    linear, formulas
        Further factors.
    """

    constant: float
    nuisances: tuple[str, ...]
    logs: Floats
    linear: tuple[Linear, ...] = ()
    formulas: tuple[Scale, ...] = ()

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that it depends on."""
        inputs = (name for formula in self.formulas for name in formula.parameters)
        return *self.nuisances, *(each.name for each in self.linear), *inputs


class Morph(NamedTuple):
    """A template, and how the first nuisances of its `Normalisation` change it.

    Attributes
    ----------
    shifts
        ``(nuisances, 2, bins)``: the change per unit of each, far below and far above 0.
    widths
        How far from 0 each nuisance passes smoothly from the one shift to the other.
    logarithmic
        Whether the shifts are those of the logarithm of the template.
    total
        What the result is scaled to add up to; 0 to leave it as it is.
    """

    nominal: Floats
    shifts: Floats
    widths: Floats
    logarithmic: bool = False
    total: float = 0.0


@dataclass(frozen=True, eq=False)
class Process:
    """A column of a datacard.

    Attributes
    ----------
    errors
        The statistical errors of the template, if its channel has autoMCStats.
    scaled, shifted
        By bin, its own parameter for those errors: one that scales the bin by its slope
        times its value, or one that adds its value times the error.
    rounding
        In each bin, the width over which the template's clipping at zero is rounded.
    """

    normalisation: Normalisation
    morph: Morph
    errors: Floats | None = None
    scaled: Mapping[int, Linear] = field(default_factory=dict)
    shifted: Mapping[int, str] = field(default_factory=dict)
    rounding: Floats | float = 0.0


class Stack(NamedTuple):
    """The processes of a channel.

    Attributes
    ----------
    pooled
        By bin, the parameter for the errors of all processes together. Combine solves for
        it in closed form, and never past a total of zero: that is the fitter's own edge.
    clipped
        The bins whose total is clipped at zero, each with the width of the rounded corner.
    """

    processes: tuple[Process, ...]
    pooled: Mapping[int, str]
    clipped: Mapping[int, float] = {}


class Morphed(Factor):
    """The process at one `position` of a `stack`.

    A pooled parameter shifts the sum of the processes. Each takes the share of that shift
    that it has of the variance, and so depends on the normalisations of the others.

    Attributes
    ----------
    names
        For each parameter of the stack that it depends on, its name in the model.
    """

    fusion = "combine"

    def __init__(self, stack: Stack, position: int) -> None:
        super().__init__()
        self.stack, self.position = stack, position
        felt = stack.processes if stack.pooled else [stack.processes[position]]
        wide = (name for process in felt for name in process.normalisation.parameters)
        self.names = {name: name for name in (*wide, *self._bins)}

    @property
    def _bins(self) -> dict[str, int]:
        own = self.stack.processes[self.position]
        scaled = {b: each.name for b, each in own.scaled.items()}
        return {name: b for b, name in {**self.stack.pooled, **own.shifted, **scaled}.items()}

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that it depends on."""
        return tuple(self.names.values())

    @property
    def footprints(self) -> dict[str, int]:
        """The bins of the autoMCStats parameters."""
        return {self.names[name]: b for name, b in self._bins.items()}

    @property
    def absorbing(self) -> tuple[str, ...]:
        """The pooled parameters."""
        return tuple(self.names[name] for name in self.stack.pooled.values())

    def renamed(self, rename: Callable[[str], str]) -> Self:
        """Return the process with other names for its parameters."""
        factor = copy.copy(self)
        factor.names = {own: rename(name) for own, name in self.names.items()}
        return factor

    def compile(self, layout: Layout) -> Component:
        """Return the process alone."""
        return self.fuse({0: [self]}, layout)

    @classmethod
    def fuse(cls, channels: Mapping[int, Sequence[Self]], layout: Layout) -> Component:
        """Return the kernel over all the processes."""
        return Processes(channels, layout)
