"""The terms whose sum a channel expects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from hepgof.models.factors.base import Factor


class Member(NamedTuple):
    """One alternative of a discrete choice: the choice's name, and its position there."""

    choice: str
    position: int


@dataclass(frozen=True, eq=False)
class Term:
    """A sample in one channel: a product of factors.

    Attributes
    ----------
    name
        That of its sample. Several terms may make up one.
    role
        ``"fitted"`` marks the background that another function could take the place of.
        A workspace's signal is known only by its strength, and has no role.
    member
        Set if the term is present only under one alternative of a choice.
    """

    name: str
    factors: tuple[Factor, ...]
    role: Literal["signal", "fitted"] | None = None
    member: Member | None = None

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that it depends on."""
        return tuple(name for factor in self.factors for name in factor.parameters)

    def renamed(self, rename: Callable[[str], str]) -> "Term":
        """Return the term with other names for its parameters and its choice."""
        member = self.member and self.member._replace(choice=rename(self.member.choice))
        return replace(self, factors=tuple(f.renamed(rename) for f in self.factors), member=member)
