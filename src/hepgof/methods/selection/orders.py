"""How many background parameters do the data need?"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

from hepgof.arrays import whole_number
from hepgof.builders.combine import as_model
from hepgof.builders.spectra import spectrum
from hepgof.errors import InputError, unknown
from hepgof.methods.fit import FitResult, summarise
from hepgof.methods.result import Provenance, Result, provenance
from hepgof.methods.selection.ladder import Ladder, Verdict
from hepgof.methods.selection.pairs import fix_where_present
from hepgof.models.channel import Blind
from hepgof.models.model import Model
from hepgof.shapes import Shape
from hepgof.tables import Table, number
from hepgof.toys.runner import Running, check_toys

RULES = ("wilks", "fisher", "flashgg")
MAX_PARAMETERS = 10
"""A family is climbed until its shape has this many parameters."""

HOPELESS = 3
"""It is also given up after this many steps in a row that gain nothing."""

Family = Callable[[int], Shape]


@dataclass(frozen=True, eq=False)
class Step:
    """One order of a ladder.

    Attributes
    ----------
    gof, step
        Its goodness-of-fit test, and its test against the next order. With a look-ahead,
        `step` is the most significant of the steps to the next few.
    borderline
        Whether a threshold lies inside the interval of one of the toy p-values.
    """

    order: int
    label: str
    deviance: float
    ndof: int
    gof: Verdict
    step: Verdict
    borderline: bool
    reason: str
    fit: FitResult = field(repr=False)
    shape: Shape | Model | None = None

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
        The chosen order, or position in a list of models. None if none passes.
    steps
        Every order that was fitted, with its tests and the reason for its fate.
    """

    order: int | None
    steps: tuple[Step, ...]
    rule: str
    reason: str
    toys: int
    provenance: Provenance

    @property
    def chosen(self) -> Step | None:
        """The step of the chosen order."""
        return next((step for step in self.steps if step.order == self.order), None)

    @property
    def shape(self) -> Any:
        """The chosen shape, or model for `select_model`. Loading restores only built-in shapes."""
        return self.chosen.shape if self.chosen else None

    def tables(self) -> list[Table]:
        """Return the table of the steps."""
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
                f"{step.deviance:.2f}",
                str(step.ndof),
                number(step.gof.toy_pvalue, 3),
                number(step.gof.asymptotic_pvalue, 3),
                "-" if step.step.statistic is None else f"{step.step.statistic:.2f}",
                number(step.step.toy_pvalue, 3),
                number(step.step.asymptotic_pvalue, 3),
                step.reason + " (borderline)" * step.borderline,
            )
            for step in self.steps
        ]
        basis = (
            f"{self.toys} toys a step (seed {self.provenance.seeds[0]})"
            if self.toys
            else "asymptotic p-values"
        )
        heading = [self.reason, f"rule {self.rule}, {basis}"]
        return [Table("Order selection", columns, rows, heading, text_columns=(0, 8))]


def select_model(
    models: Iterable[Any] | Mapping[str, Any],
    *,
    rule: str = "wilks",
    threshold: float = 0.05,
    look_ahead: int = 1,
    toys: int = 2000,
    seed: int = 0,
    fixed: Mapping[str, float | None] | None = None,
    **running: Unpack[Running],
) -> Selection:
    """Choose the simplest of some nested models that the data do not reject.

    Toys are drawn from each model as fitted to the data, and fitted with it and with
    the next. They decide, since Wilks' theorem fails at bounds and for sums of
    exponentials; the asymptotic p-values stand beside them.

    Parameters
    ----------
    models
        Models or workspaces of the same data, each containing the one before. A
        dictionary names them. The result's ``order`` is a position among them.
    rule
        ``"wilks"`` stops at the first model whose saturated test and whose drop in
        deviance to the next both have p-values above `threshold`. ``"fisher"`` tests
        the step with Fisher's F instead. ``"flashgg"`` is the CMS diphoton recipe: it
        climbs while the asymptotic step is significant, without toys or a test of fit.
        For unbinned data, Anderson-Darling takes the place of the saturated test.
    look_ahead
        Test the steps to this many higher models, each at the full `threshold`. A
        symmetric spectrum needs 2, since odd terms gain nothing.
    fixed
        Parameters to fix in whichever model has them.
    toys, seed, **running
        As for `gof`. With no toys the asymptotic p-values decide.
    """
    named = (
        dict(models)
        if isinstance(models, Mapping)
        else {f"model {i}": m for i, m in enumerate(models)}
    )
    if not named:
        raise InputError("select_model needs at least one model")
    listed = fix_where_present([as_model(model) for model in named.values()], fixed)
    candidates = (
        (i, str(label), model, model)
        for i, (label, model) in enumerate(zip(named, listed, strict=True))
    )
    return climb("select_model", candidates, rule, threshold, look_ahead, toys, seed, running)


def select_order(
    data: Any,
    family: Family,
    *,
    signal: Any = None,
    blind: Blind = None,
    orders: Iterable[int] | None = None,
    rule: str = "wilks",
    threshold: float = 0.05,
    look_ahead: int = 1,
    toys: int = 2000,
    seed: int = 0,
    fixed: Mapping[str, float | None] | None = None,
    **running: Unpack[Running],
) -> Selection:
    """Choose the order of a background family for a spectrum, as `select_model` does.

    Parameters
    ----------
    data, signal, blind
        As for `spectrum`. With a signal, its strength floats in every fit. `data` may
        also be a function from a shape to a model, such as one that calls `unbinned`
        or `from_pyhf`.
    family
        A function from order to shape, such as `Bernstein` or
        ``lambda k: Dijet(k, sqrt_s=13600)``.
    orders
        The orders to try. By default they run from the family's lowest until a shape
        has 10 parameters.
    rule, threshold, look_ahead, toys, seed, fixed, **running
        As for `select_model`.
    """
    candidates = family_models(data, family, signal, blind, orders, fixed)
    return climb("select_order", candidates, rule, threshold, look_ahead, toys, seed, running)


def family_models(
    data: Any,
    family: Family,
    signal: Any,
    blind: Blind,
    orders: Iterable[int] | None,
    fixed: Mapping[str, float | None] | None,
) -> Iterator[tuple[int, str, Shape, Model]]:
    """Yield each order of a family with its label, its shape and its model."""
    if isinstance(family, Shape) or not callable(family):
        raise InputError(
            f"a family is a function from order to shape, such as Bernstein; not {family!r}"
        )
    build = model_builder(data, signal, blind)
    for order, shape in ((k, family(k)) for k in orders) if orders is not None else _shapes(family):
        model = build(shape).fix(fixed)
        yield int(order), str(shape), shape, model
        own = max(
            len(getattr(s, "curve_parameters", ())) for part in model.parts for s in part.samples
        )
        if orders is None and (own >= MAX_PARAMETERS or model.ndof(model.start) <= 1):
            return


def model_builder(data: Any, signal: Any, blind: Blind) -> Callable[[Any], Model]:
    """Return the function that makes a model of `data` from a background."""
    if callable(data) and not hasattr(data, "axes"):
        if signal is not None or blind is not None:
            raise InputError(
                "with a function that builds the model, put signal and blind into that function"
            )
        return lambda background: as_model(data(background))
    return lambda background: spectrum(data, background=background, signal=signal, blind=blind)


def _shapes(family: Family) -> Iterator[tuple[int, Shape]]:
    """Yield the orders that a family has: it refuses those below its first and above its last."""
    refusal, started = None, False
    for order in range(MAX_PARAMETERS + 1):
        try:
            shape = family(order)
        except (ValueError, LookupError) as error:
            if started:
                return
            refusal = error
        else:
            started = True
            yield order, shape
    if not started:
        raise InputError(f"the family has no order up to {MAX_PARAMETERS}: {refusal}")


def climb(
    method: str,
    candidates: Iterator[tuple[int, str, Any, Model]],
    rule: str,
    threshold: float,
    look_ahead: int,
    toys: int,
    seed: int,
    running: Running,
    further: float = 0.0,
) -> Selection:
    """Climb a ladder until an order passes, and on while a step's p-value is below `further`."""
    check_toys(toys, seed, running)
    whole_number(look_ahead, "look_ahead", 1, MAX_PARAMETERS)
    if rule not in RULES:
        raise unknown("rule", rule, RULES)
    if not 0 < threshold < 1:
        raise InputError(f"threshold must lie between 0 and 1, not {threshold!r}")
    toys = 0 if rule == "flashgg" else toys
    ladder = Ladder(candidates, fisher=rule == "fisher", toys=toys, seed=seed, running=running)
    steps: list[Step] = []
    chosen, idle, last = None, 0, False
    for position in itertools.takewhile(ladder.has, itertools.count()):
        rung = ladder.rungs[position]
        if last:
            gof, step = ladder.fit_quality(position, alone=True), Verdict()
        else:
            ups = [ladder.step(position, ahead) for ahead in range(1, look_ahead + 1)]
            gof, step = (
                ladder.fit_quality(position),
                min(ups, key=lambda up: 2 if up.pvalue is None else up.pvalue),
            )
        passes, reason = (
            (False, "not needed") if chosen or last else _judge(gof, step, rule, threshold)
        )
        tested = [step] if rule == "flashgg" else [gof, step]
        borderline = not chosen and any(each.borderline(threshold) for each in tested)
        fit = summarise(rung.model, rung.record)
        steps.append(
            Step(
                rung.order,
                rung.label,
                rung.deviance,
                rung.ndof,
                gof,
                step,
                borderline,
                reason,
                fit,
                rung.shape,
            )
        )
        if last:
            break
        chosen = steps[-1] if passes else chosen
        idle = idle + 1 if step.statistic is not None and step.statistic < 1e-3 else 0
        if idle >= max(HOPELESS, look_ahead) and not chosen and method != "select_model":
            break
        last = chosen is not None and not (step.pvalue is not None and step.pvalue < further)
    if not steps:
        raise InputError("there is no order to try")
    reason = f"{chosen.label} is chosen" if chosen else "no order passes, so none is chosen"
    record = provenance(
        method,
        *(r.model for r in ladder.rungs),
        seed=seed,
        rule=rule,
        threshold=threshold,
        look_ahead=look_ahead,
    )
    return Selection(chosen.order if chosen else None, tuple(steps), rule, reason, toys, record)


def _judge(gof: Verdict, step: Verdict, rule: str, threshold: float) -> tuple[bool, str]:
    """Say whether an order passes, and why."""
    if rule != "flashgg" and gof.pvalue is None:
        return False, "no p-value for the fit: it needs toys or a degree of freedom"
    if rule != "flashgg" and gof.pvalue is not None and gof.pvalue <= threshold:
        return False, "bad fit"
    if step.pvalue is None:
        return True, "chosen: no higher order to test"
    if step.pvalue <= threshold:
        return False, "a higher order fits better"
    return True, "chosen: a higher order gains too little"
