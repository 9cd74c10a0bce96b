"""A datacard as fully read: edited, checked, and with its histograms loaded."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from hepgof.axes import Histogram
from hepgof.errors import InputError
from hepgof.expressions import Quantity

Column: TypeAlias = tuple[str, str]
"""The names of a channel and of a process in it."""


@dataclass(frozen=True)
class Place:
    """A line of a card, counted from 1."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"

    def error(self, cause: object) -> InputError:
        """Return the error for a fault in this line."""
        return InputError(f"{self}: {cause}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this place before the message of an `InputError`."""
        try:
            yield
        except InputError as error:
            raise self.error(error) from None


@dataclass(frozen=True, eq=False)
class Process:
    """A column of the card. Those with a rate of 0, or an empty histogram, are left out.

    Attributes
    ----------
    id
        Its number. A signal's is 0 or less.
    rate
        The card's rate, or the histogram's integral where the card says -1. It is above 0,
        unless a gmN row replaces it.
    nominal
        The histogram, always with variances; None in a counting channel.
    """

    name: str
    id: int
    rate: float
    nominal: Histogram | None
    place: Place

    @property
    def signal(self) -> bool:
        """Whether the signal strength scales it."""
        return self.id <= 0


@dataclass(frozen=True)
class MCStats:
    """The settings of an ``autoMCStats`` line."""

    threshold: float
    include_signal: bool
    mode: int
    place: Place


@dataclass(frozen=True, eq=False)
class Channel:
    """What a card calls a bin.

    Attributes
    ----------
    data
        The observation, on one axis. A counting channel has one bin, from 0 to 1.
    counting
        Whether it has no histograms: no ``shapes`` line applies, or one that says ``FAKE``.
    """

    name: str
    data: Histogram
    processes: tuple[Process, ...]
    counting: bool
    mc_stats: MCStats | None = None


@dataclass(frozen=True, eq=False)
class Variation:
    """A shape effect: the histograms at ``scale * theta`` = -1 and 1.

    Both sum to above 0, unless the hist-mode is 2, which does not scale them.
    """

    scale: float
    down: Histogram
    up: Histogram


Entry: TypeAlias = float | tuple[float, float]
"""A number in a row, or the two of ``down/up``."""


@dataclass(frozen=True, eq=False)
class Nuisance:
    """A row with an entry for each column. Rows of one name share their parameter.

    Attributes
    ----------
    kind
        As the card spells it: lnN, lnU, gmN, gmM, trG, shape, shapeN, shapeN2 or shapeU.
        A shape may end in ``?``.
    effects
        Only the columns on which it acts, of which there is at least one. In a shape row each
        is a `Variation`, but for the columns where ``?`` fell back on lnN: those have its entry.
    count
        The events in the sideband of gmN.
    """

    name: str
    kind: str
    effects: Mapping[Column, Entry | Variation]
    place: Place
    count: int | None = None


@dataclass(frozen=True)
class Variable:
    """A number of a ``rateParam`` or ``extArg`` line.

    Attributes
    ----------
    bounds
        None where the card gives no range.
    constant
        Whether it is an ``extArg`` with ``[const]``.
    """

    value: float
    bounds: tuple[float, float] | None
    place: Place
    constant: bool = False


@dataclass(frozen=True)
class Formula:
    """The formula of a ``rateParam`` line.

    Attributes
    ----------
    arguments
        The names for which ``@0``, ``@1`` and so on stand.
    evaluate
        Takes a number or an expression for each of those names, and returns the formula's.
    """

    text: str
    arguments: tuple[str, ...]
    evaluate: Callable[[Mapping[str, Quantity]], Quantity]
    place: Place


@dataclass(frozen=True)
class Param:
    """A Gaussian constraint, with the widths below and above its mean, both positive."""

    mean: float
    below: float
    above: float
    bounds: tuple[float, float] | None
    place: Place


@dataclass(frozen=True)
class Freeze:
    """A ``freeze`` that matches nothing above it, but may match what the model adds."""

    pattern: str
    optional: bool
    place: Place


@dataclass(frozen=True, eq=False)
class Card:
    """One datacard, or the combination of several.

    Attributes
    ----------
    variables
        Each ``rateParam`` with a value, and each ``extArg``.
    formulas
        Each ``rateParam`` with a formula, after the formulas that it uses. An argument is
        one of those, a variable, a ``param``, a nuisance, or else a signal strength such as
        ``r``, which only the model can check. ``MH`` is a constant variable if it is used.
    multipliers
        The variables and formulas that multiply a column.
    params
        The ``param`` lines.
    flat
        The ``flatParam`` lines whose names the card does not define.
    groups
        The names in each group, without the rows that have no effect.
    frozen
        The names that stay at their starting values.
    empty
        The columns that are left out, for a rate of 0 or an empty histogram.
    """

    channels: tuple[Channel, ...]
    nuisances: tuple[Nuisance, ...] = ()
    variables: Mapping[str, Variable] = field(default_factory=dict)
    formulas: Mapping[str, Formula] = field(default_factory=dict)
    multipliers: Mapping[Column, tuple[str, ...]] = field(default_factory=dict)
    params: Mapping[str, Param] = field(default_factory=dict)
    flat: Mapping[str, Place] = field(default_factory=dict)
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    frozen: frozenset[str] = frozenset()
    freezes: tuple[Freeze, ...] = ()
    empty: Mapping[Column, Process] = field(default_factory=dict)
