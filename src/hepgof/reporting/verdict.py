"""What passed and what needs a look, in plain words."""

from collections.abc import Iterable, Iterator
from typing import Any

from hepgof.errors import FitError, InputError
from hepgof.methods.asimov import ASIMOV, FITTED, PREFIT
from hepgof.methods.bias.result import BiasStudy
from hepgof.methods.bias.spurious import SpuriousSignal
from hepgof.methods.contours.result import ContourResult
from hepgof.methods.fit import FitResult
from hepgof.methods.fit_many import ManyFits
from hepgof.methods.gof.outliers import ManyRejections, Rejection
from hepgof.methods.gof.result import GofResult
from hepgof.methods.impacts.result import Impacts
from hepgof.methods.intervals.result import ScanResult
from hepgof.methods.peak import PeakFit
from hepgof.methods.regions.compatible import Compatibility
from hepgof.methods.regions.validated import Validation
from hepgof.methods.search.limit import HypothesisTest, Limit
from hepgof.methods.search.limit_table import LimitTable
from hepgof.methods.search.mass_scan_result import MassScan
from hepgof.methods.search.significance import Significance
from hepgof.methods.search.wording import cls_text, limit_text, toy_text, z_text
from hepgof.methods.selection.compare import Comparison
from hepgof.methods.selection.envelope import EnvelopeSelection
from hepgof.methods.selection.orders import UNFITTED, Selection
from hepgof.reporting.checks import (
    Finding,
    check,
    of_bias,
    of_compatibility,
    of_gof,
    of_pulls,
    of_validation,
)
from hepgof.tables import interval, listed, measured, number, rounded

LEADING, TIGHT = 10, 0.5
"""A nuisance that matters, and that the data constrain so far, may be modelled too simply."""

ZERO = 1e-6
"""A strength that rests at a bound this close to 0 has no signal."""


def preamble(results: Iterable[Any]) -> list[str]:
    """Say what a reader must know before any finding: what is blind, and what is not observed."""
    fits, blind, notes = [], False, set()
    for result in results:
        fits += _fits(result)
        limits = (
            [row.limit for row in result if row.limit] if isinstance(result, LimitTable) else []
        )
        blind |= any(isinstance(x, Limit) and x.cls is None for x in (result, *limits))
        notes |= {*getattr(result, "notes", ())}
    channels = {
        name: each for fit in fits for name, each in fit.channels.items() if each.blind.any()
    }
    places = [name if not each.used.any() else f"part of {name}" for name, each in channels.items()]
    lines = []
    if places or blind:
        where = f": {listed(places)}" * bool(places)
        lines.append(f"Blind{where}. No test sees those bins, so none vouches for them.")
    elif fits and all(ASIMOV in fit.notes for fit in fits):
        kind = next((f", {note}" for note in (PREFIT, FITTED) if note in notes), "")
        lines.append(f"{ASIMOV}{kind}.")
    return lines


def _fits(result: Any) -> list[FitResult]:
    """Return the fits of the whole model that a result holds."""
    match result:
        case FitResult():
            return [result]
        case GofResult() | Rejection() | ScanResult() | Significance():
            return [result.fit] if result.fit else []
        case Selection():
            return [step.fit for step in result.steps if step.fit]
        case EnvelopeSelection():
            return [fit for each in result.selections.values() for fit in _fits(each)]
    return []


def findings(result: Any) -> Iterator[Finding]:
    """Say what a result means."""
    yield from _conclusions(result)
    if resting := [*dict.fromkeys(_resting(result))]:
        yield Finding("look", f"At a bound: {listed(resting)}.")
    parts: dict[str, list[str]] = {}
    for part, reason in _failures(result):
        parts.setdefault(reason.rstrip("."), []).append(part)
    for reason, names in parts.items():
        yield Finding("look", f"{listed(names)}: {reason}.")


def _held(fit: FitResult) -> list[str]:
    """Return the parameters at a bound, but no strength at 0: in a search that is usual."""
    return [name for name in fit.at_bound if not _is_absent(fit, name)]


def _is_absent(fit: FitResult, name: str) -> bool:
    return name in fit.pois and name in fit.at_bound and abs(fit.values[name]) < ZERO


def _resting(result: Any) -> Iterable[str]:
    """Return the parameters at a bound, in the fits on which the result rests."""
    match result:
        case FitResult():
            return _held(result)
        case ManyFits() | ManyRejections():
            return result.at_bound
        case GofResult() | Rejection() | ScanResult() | Significance():
            return _resting(result.fit)
        case Comparison():
            fits = {"null": result.null, "alternative": result.alternative}
            return [f"{name} of the {role}" for role, fit in fits.items() for name in _held(fit)]
        case Selection(chosen=step) if step:
            return [f"{name} of {step.label}" for name in _resting(step.fit)]
        case EnvelopeSelection():
            return [name for each in result.selections.values() for name in _resting(each)]
    return ()


def _failures(result: Any) -> Iterable[tuple[str, str]]:
    """Return the parts that are missing or left out, each with its reason."""
    match result:
        case Selection():
            return [(step.label, step.reason) for step in result.steps if step.fit is None]
        case EnvelopeSelection():
            return [(c.label, c.reason) for c in result.candidates if c.reason.startswith(UNFITTED)]
        case BiasStudy():
            return result.failures.items()
        case SpuriousSignal():
            return [(row.name, row.reason) for row in result.rows if row.reason]
        case ScanResult():
            members = {name: each.reason for name, each in result.members.items() if each.reason}
            return (members | result.failures).items()
        case Impacts():
            return result.failures.items()
        case Validation():
            regions = result.channels.items()
            return [
                (name, f"{r.failed} toys could not be fitted") for name, r in regions if r.failed
            ]
        case LimitTable():
            return [(row.name, row.reason) for row in result.rows if row.reason]
        case MassScan():
            remarks = zip(result.masses, result.reasons, strict=False)
            return [(f"mass {mass:g}", reason) for mass, reason in remarks if reason]
    return ()


def _conclusions(result: Any) -> Iterator[Finding]:
    match result:
        case GofResult():
            yield from of_gof(result)
        case FitResult():
            yield from _of_strengths(result)
            yield from of_pulls(result)
        case PeakFit():
            yield from of_gof(result.gof)
            yield from findings(result.selection)
        case Selection():
            doubtful = any(step.borderline for step in result.steps)
            remark = "; more toys might change that" * doubtful
            passed = result.order is not None and not (doubtful or result.poor_fit)
            yield check(passed, f"{result.reason}{remark}.")
        case EnvelopeSelection():
            yield _of_envelope(result)
        case BiasStudy():
            yield of_bias(result)
        case SpuriousSignal():
            name = result.chosen.name if result.chosen else "No function"
            yield check(result.chosen is not None, f"{name} passes the spurious-signal test.")
        case Rejection():
            yield check(not result.rejected, f"{len(result.rejected)} outlier(s) were rejected.")
        case Comparison():
            yield _of_comparison(result)
        case ScanResult():
            yield _of_scan(result)
        case Significance():
            yield from _of_significance(result)
        case Limit():
            yield _of_limit(result)
        case Validation():
            yield from of_validation(result)
        case Compatibility():
            yield of_compatibility(result)
        case Impacts():
            yield from _of_impacts(result)
        case ContourResult():
            yield from _of_contour(result)
        case LimitTable():
            yield _of_limits(result)
        case HypothesisTest():
            observed = cls_text(result.observed, result.is_bound, result.observed_error)
            expected = cls_text(
                result.expected[2], result.expected_is_bound[2], result.expected_errors[2]
            )
            seen = "is not observed" if result.observed is None else f"is {observed}"
            yield Finding("result", f"CLs {seen} at {result.strength:g}, with {expected} expected.")
        case MassScan():
            if result.excess:
                yield Finding("result", f"The scan has its {result.excess}.")
            elif result.statistics is None:
                yield Finding("result", "The scan is blind, and gives what is expected.")


def _of_envelope(result: EnvelopeSelection) -> Finding:
    chosen = any(each.order is not None for each in result.selections.values())
    remark = "" if chosen else "; no order of any family passes the selection"
    text = f"The envelope holds {', '.join(result.members) or 'nothing'}{remark}."
    return check(chosen and not result.poor_fit, "The fit is poor. " * result.poor_fit + text)


def _of_strengths(fit: FitResult) -> Iterator[Finding]:
    texts = [
        f"{name} rests at 0, since the data ask for no signal"
        if _is_absent(fit, name)
        else f"{name} = {measured(fit.values[name], fit.errors[name])}"
        for name in fit.pois
        if name in fit.values and name not in (*fit.fixed, *_held(fit))
    ]
    if texts:
        yield Finding("result", f"{listed(texts)}.")


def _of_comparison(result: Comparison) -> Finding:
    pvalue = result.asymptotic_pvalue if result.pvalue is None else result.pvalue
    if pvalue is None:
        return Finding("look", f"The comparison needs toys. {result.reason or ''}".strip())
    text = (
        number(pvalue, 2)
        if result.pvalue is None
        else toy_text(result.null_samples, result.statistic, 2)
    )
    return Finding("result", f"The null hypothesis has a p-value of {text}.")


def _of_scan(result: ScanResult) -> Finding:
    try:
        stretches = result.segments()
    except (InputError, FitError) as error:
        return Finding("look", f"The scan gives no interval: {error}.")
    best = rounded(result.best, (stretches[-1].high - stretches[0].low) / 2)
    ends = " and ".join(map(interval, stretches))
    return Finding("result", f"{result.parameter} = {best}, within {ends} at 68%.")


def _of_significance(result: Significance) -> Iterator[Finding]:
    if result.z is not None:
        z = z_text(result.z, result.is_bound, result.z_error)
        yield Finding("result", f"The significance is {z} ({result.method}).")
    if result.expected is not None:
        z = z_text(result.expected, result.expected_is_bound, result.expected_error)
        yield Finding("result", f"The expected significance at {result.expected_signal} is {z}.")
    elif result.expected_reason:
        yield Finding("look", result.expected_reason)


def _of_limit(result: Limit) -> Finding:
    level, expected = (
        f"at {100 * result.cl:.4g}% CL",
        limit_text(result.expected[2], result.expected_errors[2]),
    )
    text = f"The expected limit is {result.parameter} < {expected} {level}"
    if result.observed is not None:
        observed = limit_text(result.observed, result.observed_error)
        text = f"{result.parameter} < {observed} {level}, with {expected} expected"
    return Finding("result", f"{text} ({result.method}).")


def _of_limits(result: LimitTable) -> Finding:
    limits = [row.limit for row in result.rows if row.limit]
    expected, among = sum(each.expected[2] < 1 for each in limits), f"of {len(limits)} models"
    level = f"at {100 * result.cl:.4g}% CL"
    if all(each.observed is None for each in limits):
        return Finding("result", f"{expected} {among} are expected to be excluded {level}.")
    excluded = sum(bool(row.excluded) for row in result.rows)
    return Finding("result", f"{excluded} {among} are excluded {level}, with {expected} expected.")


def _of_impacts(result: Impacts) -> Iterator[Finding]:
    sentences = []
    if parts := result.breakdown:
        total = sum(parts.total) / 2
        sizes = {"statistical": parts.statistical, "systematic": parts.systematic}
        sizes["from the choice of function"] = parts.choice
        shares = (f"{rounded(sum(x) / 2, total)} {name}" for name, x in sizes.items() if any(x))
        whole = f"The uncertainty of {result.parameter} is {rounded(total, total)}"
        sentences += [f"{whole}: {', '.join(shares)}."]
    if leading := [row for row in result.nuisances[:3] if row.size]:
        sizes_of = (f"{row.name} ({row.size:.2g})" for row in leading)
        sentences += [f"It is moved most by {', '.join(sizes_of)}."]
    if sentences:
        yield Finding("result", " ".join(sentences))
    tight = [
        f"{row.name} ({row.constraint:.2f})"
        for row in result.nuisances[:LEADING]
        if row.constraint is not None and row.constraint < TIGHT
    ]
    if tight:
        text = f"Among the {LEADING} leading nuisances, constrained to under half their width"
        yield Finding("look", f"{text}: {listed(tight)}.")


def _of_contour(result: ContourResult) -> Iterator[Finding]:
    first = result.outlines[0]
    extents = " and ".join(
        f"{name} within {interval((low, high))}"
        for name, (low, high) in zip(result.parameters, first.extent.T.tolist(), strict=True)
    )
    yield Finding("result", f"The joint {first.cl:.0%} region has {extents}.")
    if result.reason and result.method != "toys":
        yield Finding("look", f"The contours rest on Wilks' theorem, but {result.reason}.")
    if failed := sum(len(each.failed) for each in result.outlines):
        yield Finding("look", f"{failed} fits along the contours failed.")
