"""How many background parameters do the data need?"""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

from hepgof.builders.combine import ModelLike, as_problem, require_same_data
from hepgof.errors import InputError
from hepgof.methods.fit import FitResult
from hepgof.methods.result import Provenance, Result, provenance, since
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
from hepgof.methods.selection.pairs import fix_where_present
from hepgof.methods.selection.rules import NOT_NEEDED, NOT_TAKEN, Row, Rule, passed_by
from hepgof.methods.selection.verdicts import Verdict, toy_pvalue_text
from hepgof.models.channel import Blind
from hepgof.models.model import Model
from hepgof.models.problem import Problem
from hepgof.shapes import Shape
from hepgof.tables import Table, listed, number
from hepgof.toys.runner import Running, check_toys

UNFITTED = "cannot be fitted"
"""How the reason starts for an order without a fit."""


@dataclass(frozen=True, eq=False)
class Branch:
    """The test of an order against one that contains it.

    Attributes
    ----------
    order, label
        Those of the higher order.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.select_order(data, PowerLaw, blind=(120, 130), toys=100)
    >>> [(each.order, each.test.pvalue > 0.05) for each in result.steps[0].branches]
    [(2, True)]
    """

    order: Order
    label: str
    test: Verdict


@dataclass(frozen=True, eq=False)
class Step:
    """One order of a ladder.

    Attributes
    ----------
    gof, step
        Its goodness-of-fit test, and its test against the next order. With a look-ahead,
        `step` is the most significant of the steps to the next few. On a grid it is the most
        significant direction, and its p-values allow for the number of directions.
    branches
        Each of the tests behind `step`, with its own p-values. Files of format 1 have none.
    borderline
        Whether a threshold lies inside the interval of one of the toy p-values.
    deviance, ndof, fit
        None for an order that cannot be fitted. Its `reason` says why.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.select_order(data, PowerLaw, blind=(120, 130), toys=100)
    >>> step = result.steps[0]
    >>> step.label, round(step.deviance), step.ndof
    ('PowerLaw(1)', 80, 68)
    """

    order: Order
    label: str
    deviance: float | None
    ndof: int | None
    gof: Verdict
    step: Verdict
    borderline: bool
    reason: str
    fit: FitResult | None = field(repr=False)
    shape: Shape | Model | None = None
    branches: tuple[Branch, ...] = field(default=(), metadata=since(2))

    @property
    def gof_pvalue(self) -> float | None:
        """The goodness-of-fit p-value that the decision used."""
        return self.gof.pvalue

    @property
    def step_pvalue(self) -> float | None:
        """The p-value of the step to the next order that the decision used."""
        return self.step.pvalue


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Result):
    """The choice of an order.

    Attributes
    ----------
    order
        The chosen order, a tuple in several dimensions; or a position in a list of models.
        None if none is chosen.
    steps
        Every order that was tried, with its tests and the reason for its fate.
    poor_fit
        Whether the chosen order fails its test of fit, so that only the steps chose it.
    toys, sequential
        The toys of each test; or the most that any took, if each ran until it was decided.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.select_order(data, PowerLaw, blind=(120, 130), toys=100)
    >>> result.order, result.shape, result.poor_fit
    (1, PowerLaw(1), False)
    """

    order: Order | None
    steps: tuple[Step, ...]
    rule: str
    reason: str
    toys: int
    provenance: Provenance
    poor_fit: bool = field(default=False, metadata=since(2))
    sequential: bool = field(default=False, metadata=since(2))

    @property
    def chosen(self) -> Step | None:
        """The step of the chosen order."""
        return next((step for step in self.steps if step.order == self.order), None)

    @property
    def path(self) -> tuple[Order, ...]:
        """The orders that the climb went through. After a poor fit it goes past the chosen one."""
        climbed = (step for step in self.steps if step.reason not in (NOT_NEEDED, NOT_TAKEN))
        return tuple(step.order for step in climbed if step.fit)

    @property
    def leading(self) -> Step:
        """The chosen step, or else the first that could be fitted."""
        return self.chosen or next((step for step in self.steps if step.fit), self.steps[0])

    @property
    def shape(self) -> Any:
        """The chosen shape, or model for `select_model`. Loading restores only built-in shapes."""
        return self.chosen.shape if self.chosen else None

    def quote(self, test: Verdict) -> str:
        """Write a test's p-value from toys for a table, with their number if that varies."""
        return toy_pvalue_text(test) + f" ({test.toys})" * bool(self.sequential and test.toys)

    def tables(self) -> list[Table]:
        """Return the table of the orders, and for a grid that of the steps in each direction."""
        name = "F" if self.rule == "fisher" else "drop"
        columns = (
            "order",
            "deviance",
            "ndof",
            "fit p",
            "asympt.",
            name,
            "step p",
            "asympt.",
            "decision",
        )
        rows = [
            (
                step.label,
                "-" if step.deviance is None else f"{step.deviance:.2f}",
                "-" if step.ndof is None else str(step.ndof),
                self.quote(step.gof),
                number(step.gof.asymptotic_pvalue, 3),
                "-" if step.step.statistic is None else f"{step.step.statistic:.2f}",
                self.quote(step.step),
                number(step.step.asymptotic_pvalue, 3),
                step.reason + " (borderline)" * step.borderline,
            )
            for step in self.steps
        ]
        tested = "fit" if self.rule == "flashgg" else "step"
        toys = (
            "toys until decided, in brackets" if self.sequential else f"{self.toys} toys a {tested}"
        )
        basis = f"{toys} (seed {self.provenance.seeds[0]})" if self.toys else "asymptotic p-values"
        heading = [self.reason, f"rule {self.rule}, {basis}"]
        notes = [*self._gaps(), *bound_notes(self.steps)]
        if isinstance(self.steps[0].order, int):
            return [Table("Order selection", columns, rows, heading, notes, (0, 8))]
        heading.append(f"path: {' -> '.join(map(str, self.path))}")
        return [
            Table("Order selection", columns, rows, heading, notes, (0, 8)),
            self._branches(name),
        ]

    def _branches(self, statistic: str) -> Table:
        taken = set(itertools.pairwise(self.path))
        rows = [
            (
                step.label,
                each.label,
                "-" if each.test.statistic is None else f"{each.test.statistic:.2f}",
                self.quote(each.test),
                number(each.test.asymptotic_pvalue, 3),
                "yes" if (step.order, each.order) in taken else "no",
            )
            for step in self.steps
            for each in step.branches
        ]
        columns = ("from", "to", statistic, "p", "asympt.", "taken")
        note = "An order's step p is the smallest of these, allowing for the number of directions."
        return Table("Steps", columns, rows, [], [note], (0, 1, 5))

    def _gaps(self) -> list[str]:
        """Say why p-values are missing, once for each reason."""
        labels: dict[tuple[str, str], list[str]] = {}
        for step in self.steps:
            for what, test in (("fit of", step.gof), ("step from", step.step)):
                if test.reason:
                    kind = "p-value" if test.pvalue is None else "asymptotic p-value"
                    key = f"No {kind} for the {what}", test.reason
                    labels.setdefault(key, []).append(step.label)
        return [f"{what} {', '.join(each)}: {why}." for (what, why), each in labels.items()]


def bound_notes(steps: Iterable[Step]) -> list[str]:
    """Name the parameters that ended at a bound, in a line for each order that has any."""
    return [
        f"{step.label}: at a bound: {listed(step.fit.at_bound)}"
        for step in steps
        if step.fit and step.fit.at_bound
    ]


def select_model(
    models: Iterable[ModelLike] | Mapping[str, ModelLike],
    *,
    blind: Blind = None,
    rule: str = "wilks",
    threshold: float = 0.05,
    look_ahead: int = 1,
    toys: int | None = None,
    seed: int = 0,
    fixed: Mapping[str, float | str | None] | None = None,
    **running: Unpack[Running],
) -> Selection:
    """Choose the simplest of some nested models that the data do not reject.

    Toys are drawn from each model as fitted to the data, and fitted with it and with
    the next. They decide, since Wilks' theorem fails at bounds and for sums of
    exponentials; the asymptotic p-values stand beside them where they hold.

    If every model fits badly, as happens by chance, the steps alone choose and the result
    has ``poor_fit``. None is chosen if all have p < 0.001. A model that cannot be fitted
    is listed with the reason and passed over.

    Parameters
    ----------
    models
        Models or workspaces of the same data, each containing the one before. A
        dictionary names them. The result's ``order`` is a position among them.
    blind
        Bins to hide in every model, as for `gof`.
    rule
        ``"wilks"`` stops at the first model whose saturated test and whose drop in
        deviance to the next both have p-values above `threshold`. ``"fisher"`` tests
        the step with Fisher's F instead. ``"flashgg"`` is flashggFinalFit's fTest: it
        climbs while the asymptotic step is significant, whatever the fit, and throws
        toys only to test fits with fewer than 5 events a bin.
        For unbinned data, Anderson-Darling takes the place of the saturated test.
    look_ahead
        Test the steps to this many higher models, each at the full `threshold`. A
        symmetric spectrum needs 2, since odd terms gain nothing.
    fixed
        Parameters to fix in whichever model has them.
    toys
        The number for every test. By default each test doubles its toys, from 64 to 16,384,
        until its p-value is clearly on one side of what it is compared with. The p-value allows
        for that stopping. With 0 the asymptotic p-values decide.
    seed, **running
        As for `gof`.

    Examples
    --------
    >>> y = [1.1, 1.9, 3.0, 4.1, 4.9, 6.0]
    >>> models = [
    ...     hepgof.measurements(y, errors=0.1, x=range(6), function=Polynomial(k)) for k in range(3)
    ... ]
    >>> hepgof.select_model(models, toys=200).order
    1
    """
    check_toys(toys, seed, running)
    chooser = Rule(rule, threshold, look_ahead, own_range=False)
    named = (
        dict(models)
        if isinstance(models, Mapping)
        else {f"model {i}": m for i, m in enumerate(models)}
    )
    if not named:
        raise InputError("select_model needs at least one model")
    built = {label: as_problem(model, blind=blind) for label, model in named.items()}
    require_same_data(built)
    fitted = fix_where_present(list(built.values()), fixed)
    entries: dict[Order, Entry] = {
        i: Entry(i, str(label), Model(problem), problem)
        for i, (label, problem) in enumerate(zip(built, fitted, strict=True))
    }
    ladder = Ladder(Orders(entries, entries.__getitem__), rule, toys, seed, running)
    return climb("select_model", ladder, chooser)


def select_order(
    data: Any,
    family: Family,
    *,
    signal: Any = None,
    blind: Blind = None,
    dimensions: int | None = None,
    orders: Iterable[Order] | None = None,
    rule: str = "wilks",
    threshold: float = 0.05,
    look_ahead: int = 1,
    toys: int | None = None,
    seed: int = 0,
    fixed: Mapping[str, float | str | None] | None = None,
    **running: Unpack[Running],
) -> Selection:
    """Choose the order of a background family for a spectrum, as `select_model` does.

    In several dimensions the orders form a grid. ``(n, m)`` is tested against ``(n + 1, m)``
    and ``(n, m + 1)``, and the climb takes the more significant step. The step's p-value allows
    for that choice, so a true order is still rejected with the probability `threshold`.

    Parameters
    ----------
    data, signal, blind
        As for `spectrum`. With a signal, its strength floats in every fit. `data` may
        also be a function from a shape to a model, such as one that calls `transfer_factor`,
        `unbinned` or `from_pyhf`.
    family
        A function from order to shape, such as `Bernstein` or
        ``lambda k: Dijet(k, sqrt_s=13600)``.
    dimensions
        The number of variables. With several, the family is given a tuple of orders.
        By default it is that of `orders`, or else 1.
    orders
        The orders to try. By default they run from the family's lowest until a shape
        has 10 parameters, or 30 on a grid. With ``rule="flashgg"`` the last only tests the
        one before it, and in one dimension they have 2 to 7 parameters, as in fTest.
    rule, threshold, look_ahead, toys, seed, fixed, **running
        As for `select_model`.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> hepgof.select_order(data, PowerLaw, blind=(120, 130), toys=100).shape
    PowerLaw(1)
    >>> import hist
    >>> axes = [hist.axis.Regular(5, 0, 1) for _ in range(2)]
    >>> plane = hist.Hist(*axes, data=np.outer([100, 150, 200, 250, 300], np.ones(5)))
    >>> hepgof.select_order(plane, Polynomial, dimensions=2, toys=100).path
    ((0, 0), (1, 0))
    """
    check_toys(toys, seed, running)
    chooser = Rule(rule, threshold, look_ahead, own_range=orders is None)
    shapes = family_shapes(family, orders, dimensions)
    tried = Orders.of(shapes, model_builder(data, signal, blind), chooser.sizes(shapes))
    fix_in_all([tried], fixed)
    return climb("select_order", Ladder(tried, rule, toys, seed, running), chooser)


def _step(ladder: Ladder, position: int, row: Row) -> Step:
    rung, uppers = ladder.rungs[position], (ladder.rungs[each].entry for each in row.branches)
    tests = zip(uppers, row.branches.values(), strict=True)
    return Step(
        rung.entry.order,
        rung.entry.label,
        rung.deviance,
        rung.ndof,
        row.gof,
        row.step,
        row.borderline,
        row.reason,
        rung.fit,
        rung.entry.shape,
        tuple(Branch(upper.order, upper.label, test) for upper, test in tests),
    )


def climb(method: str, ladder: Ladder, rule: Rule) -> Selection:
    """Choose an order from a ladder, and list every one that was tried."""
    if ladder.error:
        raise ladder.error
    decision = settled(lambda: rule.decide(ladder), [ladder])
    rows = decision.rows | passed_by(ladder, decision.rows)
    steps = []
    for order, label, shape, problem in ladder.tried:
        if not isinstance(problem, Problem):
            reason, blank = f"{UNFITTED}: {problem}", Verdict()
            steps.append(Step(order, label, None, None, blank, blank, False, reason, None, shape))
        elif (position := ladder.positions[order]) in rows:
            steps.append(_step(ladder, position, rows[position]))
    record = provenance(
        method,
        *(rung.problem for rung in ladder.rungs),
        seed=ladder.seed,
        rule=rule.name,
        threshold=rule.threshold,
        look_ahead=rule.look_ahead,
    )
    chosen = None if decision.chosen is None else ladder.rungs[decision.chosen].entry.order
    toys = (ladder.toys or max(ladder.used.values(), default=0)) * ladder.fit_toys
    sequential = ladder.toys is None and ladder.fit_toys
    return Selection(
        chosen,
        tuple(steps),
        rule.name,
        decision.reason,
        toys,
        record,
        decision.poor_fit,
        sequential,
    )
