"""A HistFactory sample as one factor: a template with pyhf's modifiers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from hepgof.arrays import Floats
from hepgof.models.factors.base import Factor, Layout
from hepgof.models.factors.histfactory_kernel import Templates
from hepgof.models.rates import Component

KINKS = {"code0": (0.0,), "code1": (0.0,), "code2": (-1.0, 1.0), "code4": (), "code4p": ()}
PER_BIN = ("shapefactor", "shapesys", "staterror")
"""The modifiers that have a parameter in each bin."""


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
class Template(Factor):
    """A template with its modifiers. Beside a shape, `nominal` may be one number for all bins.

    It defines no parameter itself: by pyhf's rules that takes all the samples that share one.
    """

    name: str
    nominal: Floats
    modifiers: tuple[Modifier, ...] = ()
    settings: Settings = field(default_factory=Settings)

    definitions = ()

    @property
    def fusion(self) -> Settings:  # type: ignore[override]
        """Templates with the same settings go through one call of the kernel."""
        return self.settings

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters of its modifiers."""
        return tuple(name for modifier in self.modifiers for name in modifier.parameters)

    @property
    def footprints(self) -> dict[str, int]:
        """The bins of the parameters of its per-bin modifiers."""
        per_bin = (m.parameters for m in self.modifiers if m.kind in PER_BIN)
        return {name: offset for names in per_bin for offset, name in enumerate(names)}

    def renamed(self, rename: Callable[[str], str]) -> Self:
        """Return the template with other names for its modifiers."""
        modifiers = (
            replace(m, name=rename(m.name), parameters=tuple(map(rename, m.parameters)))
            for m in self.modifiers
        )
        return replace(self, modifiers=tuple(modifiers))

    def modified(self, *modifiers: Modifier) -> Self:
        """Return the template with further modifiers."""
        return replace(self, modifiers=(*self.modifiers, *modifiers))

    def mapped(self, function: Callable[[Floats], Floats]) -> Self:
        """Return the template with `function` applied to its counts and to their variations."""
        modifiers = (
            replace(m, data=tuple(map(function, m.data))) if m.kind == "histosys" else m
            for m in self.modifiers
        )
        return replace(self, nominal=function(self.nominal), modifiers=tuple(modifiers))

    def compile(self, layout: Layout) -> Component:
        """Return the template alone."""
        return self.fuse({0: [self]}, layout._replace(bins=self.nominal.size))

    @classmethod
    def fuse(cls, channels: Mapping[int, Sequence[Self]], layout: Layout) -> Component:
        """Return the kernel over all the templates."""
        return Templates(channels, layout)


def multiplier(name: str) -> Modifier:
    """Return the modifier that multiplies by one parameter."""
    return Modifier("normfactor", name, (name,))
