"""A discrete parameter of a model: which of several members describes the data."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Literal, TypeAlias

from hepgof.errors import InputError, unknown

Penalty: TypeAlias = float | Literal["pvalue"]


@dataclass(frozen=True)
class Choice:
    """An envelope, as the fitter sees it.

    Attributes
    ----------
    name
        Its channel's name, or ``"model"`` for a choice among whole models.
    own
        For each member, the parameters that are there only if it is picked. Those that
        float without a constraint cost a penalty.
    channels
        The channels whose rates depend on the choice.
    fixed
        The member that it is fixed at, or None if it is profiled.
    """

    name: str
    members: tuple[str, ...]
    own: tuple[frozenset[str], ...]
    channels: tuple[str, ...]
    penalty: Penalty
    fixed: int | None = None

    @property
    def key(self) -> str:
        """Its name among the entries of a point."""
        return choice_key(self.name)

    @property
    def allowed(self) -> range:
        """The positions of the members that a fit may pick."""
        return range(len(self.members)) if self.fixed is None else range(self.fixed, self.fixed + 1)

    def at(self, member: object) -> "Choice":
        """Return the choice fixed at a member, given by name, position or shape."""
        if isinstance(member, Integral) and 0 <= int(member) < len(self.members):
            return replace(self, fixed=int(member))
        if str(member) not in self.members:
            raise unknown(f"member of envelope {self.name!r},", member, self.members)
        return replace(self, fixed=self.members.index(str(member)))

    def without(self, names: Collection[str]) -> "Choice":
        """Return the choice with `names` belonging to no member: they are always there."""
        return replace(self, own=tuple(own.difference(names) for own in self.own))

    def named_by(self, names: Collection[str]) -> int:
        """Return the one member whose own parameters are those among `names`."""
        given = frozenset().union(*self.own).intersection(names)
        found = [i for i in self.allowed if given <= self.own[i]]
        exact = [i for i in found if given == self.own[i]]
        if len(exact or found) != 1:
            raise InputError(
                f"the values do not say which member of {self.name!r} is meant: pass choice="
            )
        return (exact or found)[0]


def choice_key(name: str) -> str:
    """Return the name that a choice has among the entries of a point."""
    return f"<member of {name}>"
