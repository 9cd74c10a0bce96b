"""What all results have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from typing import Any, ClassVar, Self

from hepgof.errors import InputError
from hepgof.models.fingerprint import fingerprint
from hepgof.models.problem import Problem
from hepgof.tables import Table

TRANSIENT = {"transient": True}
"""The metadata of a field that is not saved. Such a field defaults to None."""


def since(version: int) -> dict[str, int]:
    """Return the metadata of a field that files before format `version` lack.

    It loads from those with its default, which must say what they meant.
    """
    return {"since": version}


@dataclass
class Deferred:
    """The value of a field that is computed when it is first read."""

    compute: Callable[[], Any]

    @cached_property
    def value(self) -> Any:
        """What the field holds."""
        return self.compute()


class Lazy:
    """A dataclass whose fields may be `Deferred`."""

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        return found.value if isinstance(found, Deferred) else found


class Result(ABC):
    """A frozen dataclass that prints as tables, in a terminal and in a notebook."""

    provenance: "Provenance"
    derived: ClassVar[tuple[str, ...]] = ()
    """Properties that a saved file holds as well, for those who read it without hepgof."""

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`, of which it is the first."""
        raise InputError(
            f"results of {self.provenance.method} cannot be merged: run it with more toys, "
            "on an executor"
        )

    @abstractmethod
    def tables(self) -> list[Table]:
        """Return the tables that show the result."""

    def whole_tables(self) -> list[Table]:
        """Return the `tables` for a file, with any rows that a screen is spared."""
        return self.tables()

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self.tables())

    def _repr_html_(self) -> str:
        return "\n".join(table.html() for table in self.tables())


@dataclass(frozen=True)
class Provenance:
    """How a result came about.

    Attributes
    ----------
    method, settings
        The function that was called, and the options that determine its numbers.
    seeds
        The seed of its toys; several after a merge, and none without toys.
    model
        A fingerprint of the models and their visible data.
    versions
        The versions of the packages behind the numbers.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 10.0, 11.0, 10.0], errors=1)
    >>> record = hepgof.gof(model, toys=100, seed=7).provenance
    >>> record.method, record.seeds
    ('gof', (7,))
    """

    method: str
    settings: dict[str, Any]
    seeds: tuple[int, ...]
    model: str
    versions: dict[str, str]


def provenance(
    method: str, *problems: Problem, seed: int | None = None, **settings: Any
) -> Provenance:
    """Record a call. The `settings` must be plain JSON values: give a function's `fingerprint`."""
    seeds = () if seed is None else (int(seed),)
    return Provenance(method, settings, seeds, fingerprint(problems), dict(_versions()))


@cache
def _versions() -> dict[str, str]:
    return {
        name: metadata.version(name)
        for name in ("hepgof", "iminuit", "numba", "numpy", "pyhf", "scipy")
    }
