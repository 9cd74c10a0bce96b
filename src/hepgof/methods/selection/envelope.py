"""Which background functions belong in the envelope?"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Unpack

from hepgof.errors import InputError
from hepgof.methods.result import Provenance, Result, since
from hepgof.methods.selection.families import (
    Entry,
    Family,
    Order,
    Orders,
    family_shapes,
    fix_in_all,
    model_builder,
)
from hepgof.methods.selection.ladder import Ladder, settled
from hepgof.methods.selection.orders import UNFITTED, Selection, bound_notes, climb
from hepgof.methods.selection.rules import Rule
from hepgof.methods.selection.verdicts import Verdict, fit_level
from hepgof.models.channel import Blind
from hepgof.models.envelope import Envelope, read_penalty
from hepgof.models.problem import Problem
from hepgof.shapes import Shape
from hepgof.tables import Table, number
from hepgof.toys.runner import Running, check_toys

OWN_STEP = 0.10
ACCEPTABLE_FIT = 0.01
"""The two cuts of flashggFinalFit's envelope."""

SHARE_OF_BEST = 0.25
"""Data that fluctuate lower every p-value alike, so the cut on the fit follows the best."""

NO_MEMBERS = "none, since no order describes the data; try other families or a narrower range"


@dataclass(frozen=True)
class Candidate:
    """One order of one family, and why it entered the envelope or did not.

    Attributes
    ----------
    step_pvalue
        That of the step from the order below; the lowest has none.
    gof, step
        The tests behind the two p-values, with their toys. Files of format 1 have none.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.build_envelope(data, [PowerLaw], blind=(120, 130), toys=100)
    >>> candidate = result.candidates[0]
    >>> candidate.label, candidate.entered
    ('PowerLaw(1)', True)
    """

    family: str
    order: Order
    label: str
    gof_pvalue: float | None
    step_pvalue: float | None
    entered: bool
    reason: str
    gof: Verdict | None = field(default=None, repr=False, compare=False, metadata=since(2))
    step: Verdict | None = field(default=None, repr=False, compare=False, metadata=since(2))


@dataclass(frozen=True, eq=False, repr=False)
class EnvelopeSelection(Result):
    """An envelope, and how its members were chosen.

    Attributes
    ----------
    selections
        The order selection of each family. One that cannot be fitted at any order has
        none, and its row in `candidates` says why.
    envelope
        The `Envelope`, to pass as a background. None if no order of any family describes
        the data, and after loading if a member is not a built-in shape.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.build_envelope(data, [PowerLaw], blind=(120, 130), toys=100)
    >>> list(result.envelope.members), result.poor_fit
    (['PowerLaw(1)'], False)
    """

    candidates: tuple[Candidate, ...]
    selections: dict[str, Selection]
    provenance: Provenance
    envelope: Envelope | None

    @property
    def members(self) -> list[str]:
        """The names of the members."""
        return [each.label for each in self.candidates if each.entered]

    @property
    def poor_fit(self) -> bool:
        """Whether there are members, but no family's chosen order passes its test of fit."""
        chosen = [each for each in self.selections.values() if each.order is not None]
        return bool(chosen) and all(each.poor_fit for each in chosen)

    def _quote(self, family: str, test: Verdict | None, pvalue: float | None) -> str:
        return self.selections[family].quote(test) if test and test.toys else number(pvalue, 3)

    def tables(self) -> list[Table]:
        """Return the table of who entered and why."""
        rows = [
            (
                c.label,
                self._quote(c.family, c.gof, c.gof_pvalue),
                self._quote(c.family, c.step, c.step_pvalue),
                "yes" if c.entered else "no",
                c.reason,
            )
            for c in self.candidates
        ]
        columns = ("function", "fit p", "own step p", "enters", "reason")
        heading = ["The fit is poor with every family."] * self.poor_fit
        heading.append(f"members: {', '.join(self.members) or NO_MEMBERS}")
        if any(each.sequential for each in self.selections.values()):
            heading.append("toys until decided, in brackets")
        notes = [
            f"{name}: {each.reason}"
            for name, each in self.selections.items()
            if each.order is None or each.poor_fit
        ]
        steps = (step for each in self.selections.values() for step in each.steps)
        notes += bound_notes(step for step in steps if step.label in self.members)
        return [Table("Envelope", columns, rows, heading, notes, (0, 3, 4))]


def build_envelope(
    data: Any,
    families: Iterable[Family] | Mapping[str, Family],
    *,
    signal: Any = None,
    blind: Blind = None,
    dimensions: int | None = None,
    penalty: float | str = 1.0,
    rule: str = "wilks",
    threshold: float = 0.05,
    look_ahead: int = 1,
    toys: int | None = None,
    seed: int = 0,
    fixed: Mapping[str, float | str | None] | None = None,
    **running: Unpack[Running],
) -> EnvelopeSelection:
    """Select the order of several families, and gather an envelope from them.

    Each family gives its chosen order. It also gives every other order whose step from
    the order below has a p-value under 0.10 (the lowest has no such step) and whose
    saturated test has one above 0.01, or above a quarter of the best candidate's if that
    is lower. Candidates go up to one order past the chosen one. A family that chooses no
    order gives none, and one that cannot be fitted is listed with the reason.

    On a grid the candidates are the orders on the path up to the chosen one, and those one
    step above any of these. The order below a candidate is the one on the path.

    With ``rule="flashgg"`` the cut stays at 0.01, and candidates go on for as long as
    their steps are under 0.10, as in fTest.

    Parameters
    ----------
    families
        Functions from order to shape. A dictionary names them.
    penalty
        As for `Envelope`.
    data, signal, blind, dimensions, rule, threshold, look_ahead, toys, seed, fixed, **running
        As for `select_order`.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> found = hepgof.build_envelope(data, [Exponential, PowerLaw], blind=(120, 130), toys=100)
    >>> "PowerLaw(1)" in found.members
    True
    """
    check_toys(toys, seed, running)
    penalty, chooser = read_penalty(penalty), Rule(rule, threshold, look_ahead, own_range=True)
    shapes, build = _named_shapes(families, dimensions), model_builder(data, signal, blind)
    tried = {name: Orders.of(each, build, chooser.sizes(each)) for name, each in shapes.items()}
    fix_in_all(tried.values(), fixed)
    ladders = {name: Ladder(each, rule, toys, seed, running) for name, each in tried.items()}
    selections, applicants, cut = settled(lambda: _examine(ladders, chooser), [*ladders.values()])
    candidates, members = [], {}
    for each in applicants:
        entered, reason = each.admit(cut)
        order, label, shape, _ = each.entry
        label = f"{each.family} {order}" if label in members else label
        own = each.step.pvalue if each.step else None
        candidates.append(
            Candidate(
                each.family,
                order,
                label,
                each.gof.pvalue,
                own,
                entered,
                reason,
                each.gof,
                each.step,
            )
        )
        if entered:
            members[label] = shape
    first = next(iter(selections.values())).provenance
    settings = {**first.settings, "families": list(shapes), "penalty": penalty}
    record = replace(first, method="build_envelope", settings=settings)
    envelope = Envelope(members, penalty) if members else None
    return EnvelopeSelection(tuple(candidates), selections, record, envelope)


def _named_shapes(
    families: Iterable[Family] | Mapping[str, Family], dimensions: int | None
) -> dict[str, dict[Order, Shape]]:
    if callable(families) or isinstance(families, Shape):
        families = [families]  # type: ignore[list-item]
    named = {}
    for label, family in (
        families.items() if isinstance(families, Mapping) else ((None, f) for f in families)
    ):
        shapes = family_shapes(family, dimensions=dimensions)
        name = label or str(next(iter(shapes.values()))).partition("(")[0]
        if name in named:
            raise InputError(f"two families are called {name!r}: name them in a dictionary")
        named[name] = shapes
    if not named:
        raise InputError("build_envelope needs at least one family")
    return named


class _Applicant(NamedTuple):
    """An order with its tests, and the order that its family chose. The lowest has no step."""

    family: str
    entry: Entry
    chosen: Order | None = None
    gof: Verdict = Verdict()
    step: Verdict | None = None

    @property
    def hangs_on_fit(self) -> bool:
        """Whether the cut on the fit is all that could keep it out."""
        return self.chosen not in (None, self.entry.order) and (not self.step or _gains(self.step))

    def admit(self, cut: float) -> tuple[bool, str]:
        """Say whether it enters if a fit needs a p-value above `cut`, and why."""
        if not isinstance(self.entry.problem, Problem):
            return False, f"{UNFITTED}: {self.entry.problem}"
        if self.entry.order == self.chosen:
            return True, "the family's chosen order"
        if self.gof.pvalue is None:
            return False, f"the fit has no p-value: {self.gof.reason}"
        if fit_level(self.gof) <= cut:
            return False, "bad fit"
        if self.chosen is None:
            return False, "its family chooses no order"
        if self.step is None:
            return True, "the lowest order, with an acceptable fit"
        if self.step.pvalue is None:
            return False, f"its step has no p-value: {self.step.reason}"
        if _gains(self.step):
            return True, "better than the order below, with an acceptable fit"
        return False, "gains too little over the order below"


def _examine(
    ladders: Mapping[str, Ladder], rule: Rule
) -> tuple[dict[str, Selection], list[_Applicant], float]:
    """Return each family's choice, all the candidates, and the cut on their fits."""
    selections = {
        name: climb("select_order", ladder, rule)
        for name, ladder in ladders.items()
        if not ladder.error
    }
    if not selections and (error := next(iter(ladders.values())).error):
        raise error
    applicants = [
        each
        for name, ladder in ladders.items()
        for each in _applicants(name, ladder, selections.get(name), rule.ftest)
    ]

    def compare(applicant: _Applicant, level: float) -> None:
        # A level that is itself from toys is rounded, so that their noise asks for nothing new.
        ladder = ladders[applicant.family]
        ladder.fit_quality(ladder.positions[applicant.entry.order], level=float(f"{level:.2g}"))

    best = max(applicants, key=lambda each: fit_level(each.gof))
    relative = SHARE_OF_BEST * fit_level(best.gof)
    cut = ACCEPTABLE_FIT if rule.ftest else min(ACCEPTABLE_FIT, relative)
    for each in applicants:
        if each.hangs_on_fit:
            compare(each, cut)
            # The best fit decides too, for one that is under the fixed cut but not far under.
            if not rule.ftest and SHARE_OF_BEST * cut < fit_level(each.gof) <= ACCEPTABLE_FIT:
                compare(best, fit_level(each.gof) / SHARE_OF_BEST)
    return selections, applicants, cut


def _applicants(
    family: str, ladder: Ladder, selection: Selection | None, ftest: bool
) -> Iterator[_Applicant]:
    """Yield the candidates of one family; just its lowest order if none can be fitted."""
    if selection is None:
        yield from (_Applicant(family, entry) for entry in ladder.tried[:1])
        return
    path = selection.path
    end = len(path) - 1 if selection.order is None else path.index(selection.order) + 1
    climbed = [ladder.positions[order] for order in path[:end]]
    # Each candidate's position, with that of the order below it.
    below: dict[int, int | None] = {0: None}
    while climbed:
        lower = climbed.pop(0)
        for upper in (each for each in ladder.above(lower) if each not in below):
            below[upper] = lower
            if ftest and upper not in climbed and _gains(ladder.step(lower, upper)):
                climbed.append(upper)
    for entry in ladder.tried:
        if not isinstance(entry.problem, Problem):
            yield _Applicant(family, entry)
        elif (position := ladder.positions[entry.order]) in below:
            start = below[position]
            cut = None if selection.order in (None, entry.order) else OWN_STEP
            step = None if start is None else ladder.step(start, position, cut=cut)
            yield _Applicant(family, entry, selection.order, ladder.fit_quality(position), step)


def _gains(step: Verdict) -> bool:
    return step.pvalue is not None and step.pvalue < OWN_STEP
