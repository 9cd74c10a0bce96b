"""Which background functions belong in the envelope?"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from hepgof.errors import InputError
from hepgof.methods.result import Provenance, Result
from hepgof.methods.selection.orders import Family, Selection, Step, climb, family_models
from hepgof.models.channel import Blind
from hepgof.models.envelope import Envelope, read_penalty
from hepgof.tables import Table, number
from hepgof.toys.runner import Running

OWN_STEP = 0.10
ACCEPTABLE_FIT = 0.01
NO_MEMBERS = "none, since no order describes the data; try other families or a narrower range"


@dataclass(frozen=True)
class Candidate:
    """One order of one family, and why it entered the envelope or did not.

    Attributes
    ----------
    step_pvalue
        That of the step from the order below; the lowest has none.
    """

    family: str
    order: int
    label: str
    gof_pvalue: float | None
    step_pvalue: float | None
    entered: bool
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class EnvelopeSelection(Result):
    """An envelope, and how its members were chosen.

    Attributes
    ----------
    selections
        The order selection of each family.
    envelope
        The `Envelope`, to pass as a background. None if no order of any family describes
        the data, and after loading if a member is not a built-in shape.
    """

    candidates: tuple[Candidate, ...]
    selections: dict[str, Selection]
    provenance: Provenance
    envelope: Envelope | None

    @property
    def members(self) -> list[str]:
        """The names of the members."""
        return [each.label for each in self.candidates if each.entered]

    def tables(self) -> list[Table]:
        """Return the table of who entered and why."""
        rows = [
            (
                c.label,
                number(c.gof_pvalue, 3),
                number(c.step_pvalue, 3),
                "yes" if c.entered else "no",
                c.reason,
            )
            for c in self.candidates
        ]
        columns = ("function", "fit p", "own step p", "enters", "reason")
        notes = [
            f"{name}: {each.reason}" for name, each in self.selections.items() if each.order is None
        ]
        return [
            Table(
                "Envelope",
                columns,
                rows,
                [f"members: {', '.join(self.members) or NO_MEMBERS}"],
                notes,
                (0, 3, 4),
            )
        ]


def build_envelope(
    data: Any,
    families: Iterable[Family] | Mapping[str, Family],
    *,
    signal: Any = None,
    blind: Blind = None,
    penalty: float | str = 1.0,
    rule: str = "wilks",
    threshold: float = 0.05,
    look_ahead: int = 1,
    toys: int = 2000,
    seed: int = 0,
    fixed: Mapping[str, float | None] | None = None,
    **running: Unpack[Running],
) -> EnvelopeSelection:
    """Select the order of several families, and gather an envelope from them.

    Each family gives its chosen order. It also gives every other order whose step from
    the order below has a p-value under 0.10 (the lowest has no such step) and whose
    saturated test has one above 0.01. A family is climbed past its chosen order for as
    long as those steps are under 0.10.

    Parameters
    ----------
    families
        Functions from order to shape. A dictionary names them.
    penalty
        As for `Envelope`.
    data, signal, blind, rule, threshold, look_ahead, toys, seed, fixed, **running
        As for `select_order`.
    """
    penalty = read_penalty(penalty)
    if callable(families):
        families = [families]
    selections: dict[str, Selection] = {}
    candidates, members = [], {}
    for label, family in (
        families.items() if isinstance(families, Mapping) else ((None, f) for f in families)
    ):
        ladder = family_models(data, family, signal, blind, None, fixed)
        found = climb(
            "select_order", ladder, rule, threshold, look_ahead, toys, seed, running, OWN_STEP
        )
        name = label or found.steps[0].label.partition("(")[0]
        if name in selections:
            raise InputError(f"two families are called {name!r}: name them in a dictionary")
        selections[name] = found
        for below, step in zip((None, *found.steps), found.steps, strict=False):
            own = below.step_pvalue if below else None
            entered, reason = _admit(step, own, step is found.chosen)
            unique = step.label if step.label not in members else f"{name} {step.order}"
            candidates.append(
                Candidate(name, step.order, unique, step.gof_pvalue, own, entered, reason)
            )
            if entered:
                members[unique] = step.shape
    if not selections:
        raise InputError("build_envelope needs at least one family")
    first = next(iter(selections.values())).provenance
    settings = {**first.settings, "families": list(selections), "penalty": penalty}
    record = Provenance("build_envelope", settings, first.seeds, first.model, first.versions)
    envelope = Envelope(members, penalty) if members else None
    return EnvelopeSelection(tuple(candidates), selections, record, envelope)


def _admit(step: Step, own_step: float | None, chosen: bool) -> tuple[bool, str]:
    if chosen:
        return True, "the family's chosen order"
    if step.gof_pvalue is None or step.gof_pvalue <= ACCEPTABLE_FIT:
        return False, "bad fit"
    if own_step is None:
        return True, "the lowest order, with an acceptable fit"
    if own_step < OWN_STEP:
        return True, "better than the order below, with an acceptable fit"
    return False, "gains too little over the order below"
