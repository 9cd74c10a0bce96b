"""Which methods apply to a model, in the order of a review."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

import hepgof
from hepgof.builders.combine import as_problem
from hepgof.cli import budget
from hepgof.cli.job import Job
from hepgof.errors import FitError, InputError
from hepgof.methods.fit import FitResult
from hepgof.toys.runner import check_toys

TOYS = 2000
"""For the goodness of fit and the bias, as in their own functions."""

CHANNEL_TOYS, FEWEST_TOYS, FEW_CHANNELS = 1000, 200, 8
"""Toys that are fitted once for each channel. Past a few, they fall to what still resolves 0.05."""

MOST_SCANS = 4
"""The parameters of interest that get an interval each."""

Step = tuple[str, str, Callable[[], Any]]
"""The name that ``--skip`` knows, the title of the section, and what gives its result."""


class Wishes(NamedTuple):
    """What the options of a report ask for, beyond the model."""

    toys: int | None = None
    skip: Collection[str] = ()
    nuisance_groups: Any = None
    channel_groups: Any = None
    window: Any = None


def yields_of(fit: FitResult, window: Any = None, labels: Any = None) -> dict[str, Any]:
    """Return the yields by title. Before the fit, a free function predicts none."""
    before, after = (fit.yields(window, prefit=each, samples=labels) for each in (True, False))
    backgrounds = (x for own in before.values() for n, x in own.items() if n not in before.signals)
    known = any(events is not None for events, _ in backgrounds)
    return ({"Yields before the fit": before} if known else {}) | {"Yields after the fit": after}


def _refuse_unused(job: Job, wishes: Wishes) -> None:
    """Refuse, before any section is announced, what could not be done."""
    running: Any = {key: value for key, value in job.toy_options.items() if key != "seed"}
    check_toys(wishes.toys, job.toy_options.get("seed", 0), running)
    for option, given, section in (
        ("--group", wishes.nuisance_groups, "impacts"),
        ("--channel-group", wishes.channel_groups, "compatibility"),
        ("--window", wishes.window, "yields"),
    ):
        if given and section in wishes.skip:
            raise InputError(f"{option} is for the {section}, which --skip leaves out")


def survey(
    job: Job, wishes: Wishes, announce: Callable[[str], None]
) -> tuple[dict[str, Any], list[str]]:
    """Return the results by section, and what could not be done."""
    _refuse_unused(job, wishes)
    toys, skip = wishes.toys, wishes.skip
    results = {f"Envelope of {name}": each for name, each in job.selections.items()}
    if not all(each.members for each in results.values()):
        return results, ["Without a background that describes the data, nothing further was run."]
    model = job.model()
    as_problem(model, None, job.fixed)  # A slip in --fix is no finding.
    if wishes.nuisance_groups and not _free(job, model):
        raise InputError("--group is for the impacts, which need a strength that floats")
    errors: dict[str, Exception] = {}

    def attempt(title: str, find: Callable[[], Any]) -> Any:
        announce(title)
        try:
            found = find()
        except (FitError, InputError) as error:
            errors[title] = error
            return None
        results.update(found if isinstance(found, dict) else {title: found})
        return found

    common: dict[str, Any] = {
        "fixed": job.fixed,
        **job.toy_options,
        "toys": TOYS if toys is None else toys,
    }
    tested = (
        None if "gof" in skip else attempt("Goodness of fit", partial(hepgof.gof, model, **common))
    )
    fit = attempt("Fit", lambda: tested.fit if tested else hepgof.fit(model, fixed=job.fixed))
    steps = [*_checks(job, model, fit, wishes)] if fit else []
    for name, title, find in (*steps, *_answers(job, model, wishes)):
        if name not in skip:
            attempt(title, find)
    if not results:
        raise next(iter(errors.values()))
    reasons = (f"{title} could not be found: {error}" for title, error in errors.items())
    return results, [reason.rstrip(".") + "." for reason in reasons]


def _checks(job: Job, model: Any, fit: FitResult, wishes: Wishes) -> Iterator[Step]:
    """Yield what looks at the channels one by one."""
    yield "yields", "Yields", partial(yields_of, fit, wishes.window, job.labels)
    visible = [each for each in fit.channels.values() if each.used.any()]
    if (toys := wishes.toys) is None:
        toys = round(CHANNEL_TOYS * FEW_CHANNELS // max(len(visible), FEW_CHANNELS), -2)
        toys = max(toys, FEWEST_TOYS)
    settings: dict[str, Any] = {"toys": toys, "fixed": job.fixed, **job.toy_options}
    # Spectra have backgrounds of their own, which no other channel predicts.
    if job.is_model and len(visible) > 1:
        yield (
            "validate",
            "Each channel left out in turn",
            partial(hepgof.validate, model, **settings),
        )
    with_signal = sum(each.background is not None and bool(each.signals) for each in visible)
    separate = job.is_model or len(job.histograms) > 1
    usual = separate and with_signal > 1 and _free(job, model) and not model.blind.any()
    if usual or wishes.channel_groups:
        # Several strengths move as one, or the others would make up for any difference.
        pois = _free(job, model)
        settings = settings | {"parameter": pois if pois[1:] else next(iter(pois), None)}
        find = partial(hepgof.compatibility, model, groups=wishes.channel_groups, **settings)
        yield "compatibility", "Compatibility of the channels", find


def _free(job: Job, model: Any) -> list[str]:
    return [name for name in model.pois if name not in job.fixed]


def _answers(job: Job, model: Any, wishes: Wishes) -> Iterator[Step]:
    """Yield what measures the parameters of interest; if any bin is blind, what is expected."""
    if not (pois := _free(job, model)):
        return
    blind, toys, groups = model.blind.any(), wishes.toys, wishes.nuisance_groups
    first: dict[str, Any] = {"parameter": pois[0], "fixed": job.fixed}
    running: dict[str, Any] = first | job.toy_options
    of_first = f" of {pois[0]}" * (len(pois) > 1)

    def on_data_or_asimov(method: Callable[..., Any], **settings: Any) -> Any:
        return method(job.asimov(model) if blind else model, **settings)

    if not job.is_model:
        count = TOYS if toys is None else max(toys, 2)
        yield "bias", f"Bias{of_first}", partial(hepgof.bias_study, model, toys=count, **running)
    for name in () if blind else pois[:MOST_SCANS]:
        find = partial(budget.interval, job, model, name)
        yield "interval", "Interval" + f" of {name}" * (len(pois) > 1), find
    if len(pois) == 2:
        find = partial(on_data_or_asimov, partial(budget.contour, job), parameters=pois)
        yield "contour", "Expected contours" if blind else "Contours", find
    if groups or job.is_model or as_problem(model).constrained.any():
        title = f"{'Expected impacts' if blind else 'Impacts'} on {pois[0]}"
        yield "impacts", title, partial(on_data_or_asimov, hepgof.impacts, groups=groups, **first)
    # Blind, nothing else says how well the further strengths will be seen.
    for name in pois[: MOST_SCANS if blind else 1]:
        find = partial(budget.significance, job, model, name, toys)
        yield "significance", "Significance" + f" of {name}" * (len(pois) > 1), find
    title = "Limit" + f" on {pois[0]}" * (len(pois) > 1)
    yield "limit", title, partial(budget.limit, job, model, pois[0], toys)
