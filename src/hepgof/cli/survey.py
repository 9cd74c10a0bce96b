"""Which methods apply to a model, in the order of a review."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import hepgof
from hepgof.builders.combine import as_problem
from hepgof.cli import budget
from hepgof.cli.job import Job
from hepgof.errors import FitError, InputError
from hepgof.methods.fit import FitResult

TOYS = 2000
"""For the goodness of fit and the bias, as in their own functions."""

CHANNEL_TOYS, FEWEST_TOYS, FEW_CHANNELS = 1000, 200, 8
"""Toys that are fitted once for each channel. Past a few, they fall to what still resolves 0.05."""

MOST_SCANS = 4
"""The parameters of interest that get an interval each."""

Step = tuple[str, str, Callable[[], Any]]
"""The name that ``--skip`` knows, the title of the section, and what gives its result."""


def yields_of(fit: FitResult, window: Any = None) -> dict[str, Any]:
    """Return the yields by title. Before the fit, free functions predict none."""
    before = {"Yields before the fit": fit.yields(window, prefit=True)} if fit.prefit else {}
    return before | {"Yields after the fit": fit.yields(window)}


def survey(
    job: Job,
    toys: int | None,
    skip: Collection[str],
    announce: Callable[[str], None],
    groups: Any = None,
) -> tuple[dict[str, Any], list[str]]:
    """Return the results by section, and what could not be done. `groups` are for the impacts."""
    if groups and (not job.is_model or "impacts" in skip):
        raise InputError("--group is for the impacts in the report of a workspace or a datacard")
    results = {f"Envelope of {name}": each for name, each in job.selections.items()}
    if not all(each.members for each in results.values()):
        return results, ["Without a background that describes the data, nothing further was run."]
    model = job.model()
    as_problem(model, None, job.fixed)  # A slip in --fix is no finding.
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
    steps = [*_checks(job, model, fit, toys)] if fit else []
    for name, title, find in (*steps, *_answers(job, model, toys, groups)):
        if name not in skip:
            attempt(title, find)
    if not results:
        raise next(iter(errors.values()))
    reasons = (f"{title} could not be found: {error}" for title, error in errors.items())
    return results, [reason.rstrip(".") + "." for reason in reasons]


def _checks(job: Job, model: Any, fit: FitResult, toys: int | None) -> Iterator[Step]:
    """Yield what looks at the channels one by one."""
    yield "yields", "Yields", partial(yields_of, fit)
    visible = [each for each in fit.channels.values() if each.used.any()]
    if toys is None:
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
    if separate and with_signal > 1 and _free(job, model) and not model.blind.any():
        find = partial(hepgof.compatibility, model, parameter=_free(job, model)[0], **settings)
        yield "compatibility", "Compatibility of the channels", find


def _free(job: Job, model: Any) -> list[str]:
    return [name for name in model.pois if name not in job.fixed]


def _answers(job: Job, model: Any, toys: int | None, groups: Any) -> Iterator[Step]:
    """Yield what measures the parameters of interest; if any bin is blind, what is expected."""
    if not (pois := _free(job, model)):
        return
    blind = model.blind.any()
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
    if job.is_model:
        title = f"{'Expected impacts' if blind else 'Impacts'} on {pois[0]}"
        yield "impacts", title, partial(on_data_or_asimov, hepgof.impacts, groups=groups, **first)
    yield (
        "significance",
        f"Significance{of_first}",
        partial(budget.significance, job, model, pois[0], toys),
    )
    title = "Limit" + f" on {pois[0]}" * (len(pois) > 1)
    yield "limit", title, partial(budget.limit, job, model, pois[0], toys)
