"""The envelope: a choice that the fit makes."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from types import MappingProxyType
from typing import Any

from hepgof.axes import is_histogram
from hepgof.errors import InputError
from hepgof.models.choice import Penalty
from hepgof.shapes import Shape

MAX_MEMBERS = 200


class Envelope:
    """A discrete choice among backgrounds, or among whole models of the same data.

    The choice is a nuisance parameter that every fit profiles, so that an interval
    includes the uncertainty about it (Dauncey, Kenzie, Wardle and Davies,
    arXiv:1408.6865). An envelope of shapes or templates is a background for `spectrum`
    or `from_pyhf`. An envelope of models or workspaces does wherever a model does.

    Parameters
    ----------
    members
        A list, or a dictionary that names them.
    penalty
        What a member adds to its deviance for each of its free parameters: a number,
        or ``"akaike"`` for 2. The default of 1 is Combine's. With ``"pvalue"`` the
        deviance becomes the one that has the same chi-square tail probability without
        any fitted parameter.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> background = hepgof.Envelope([PowerLaw(), Exponential()])
    >>> model = hepgof.spectrum(data, background=background, signal=peak)
    >>> hepgof.fit(model).choice
    {'spectrum': 'PowerLaw(1)'}
    """

    def __init__(
        self, members: Mapping[str, Any] | Iterable[Any], penalty: float | str = 1.0
    ) -> None:
        if isinstance(members, Mapping):
            named = {str(name): member for name, member in members.items()}
        elif isinstance(members, Iterable) and not is_histogram(members):
            listed = list(members)
            names = [_name(member, i) for i, member in enumerate(listed)]
            unique = [
                f"{n} #{names[: i + 1].count(n)}" if names.count(n) > 1 else n
                for i, n in enumerate(names)
            ]
            named = dict(zip(unique, listed, strict=True))
        else:
            raise InputError(
                f"an envelope needs a list or a dictionary of members, not {members!r}"
            )
        if not 0 < len(named) <= MAX_MEMBERS:
            raise InputError(f"an envelope needs 1 to {MAX_MEMBERS} members, not {len(named)}")
        self._members, self._penalty = named, read_penalty(penalty)

    @property
    def members(self) -> Mapping[str, Any]:
        """The members, by name."""
        return MappingProxyType(self._members)

    @property
    def penalty(self) -> Penalty:
        """The penalty for each parameter, or ``"pvalue"``."""
        return self._penalty

    def __repr__(self) -> str:
        return f"Envelope([{', '.join(self.members)}], penalty={self.penalty!r})"


def read_penalty(penalty: object) -> Penalty:
    """Check a user's penalty."""
    if penalty == "pvalue":
        return "pvalue"
    if penalty == "akaike":
        return 2.0
    if isinstance(penalty, Real) and 0 <= float(penalty) < math.inf:
        return float(penalty)
    raise InputError(f"a penalty is a number of 0 or more, 'akaike' or 'pvalue', not {penalty!r}")


def _name(member: Any, position: int) -> str:
    if isinstance(member, Shape):
        return str(member)
    if is_histogram(member) or isinstance(member, tuple):
        return str(getattr(member, "name", None) or f"template {position}")
    return f"model {position}"
