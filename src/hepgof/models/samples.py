"""The samples whose sum a channel expects."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hepgof.arrays import Floats
from hepgof.shapes.base import Curve

PER_BIN = ("shapefactor", "shapesys", "staterror")
"""The modifiers that have a parameter in each bin."""


class Member(NamedTuple):
    """One alternative of a discrete choice: the choice's name, and its position there."""

    choice: str
    position: int


@dataclass(frozen=True)
class Settings:
    """pyhf's interpolation codes and clipping, with its defaults."""

    normsys: str = "code4"
    histosys: str = "code4p"
    clip_sample: float | None = None
    clip_bin: float | None = None


@dataclass(frozen=True, eq=False)
class Modifier:
    """A pyhf modifier. Its data are ``[low, high]`` variations, or per-bin errors."""

    kind: str
    name: str
    parameters: tuple[str, ...]
    data: Any = None


@dataclass(frozen=True, eq=False)
class Sample:
    """A HistFactory sample, optionally multiplied by a shape.

    Attributes
    ----------
    nominal
        The template. Beside a `curve` it is 1, and may be one number for all bins.
    curve, curve_parameters
        A shape laid on the channel's bins, and the model's names for its parameters.
    member
        Set if the sample is present only under one alternative of a choice.
    """

    name: str
    nominal: Floats
    modifiers: tuple[Modifier, ...] = ()
    curve: Curve | None = None
    curve_parameters: tuple[str, ...] = ()
    member: Member | None = None
    settings: Settings = field(default_factory=Settings)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that the sample depends on."""
        modifying = (name for m in self.modifiers for name in m.parameters)
        return (*modifying, *self.curve_parameters)


@dataclass(frozen=True, eq=False)
class ForeignSample:
    """Some bins of a pyhf model that only pyhf can evaluate."""

    name: str
    pdf: Any
    bins: slice
    parameters: tuple[str, ...]
    member: Member | None = None
