"""What passed and what needs a look, in plain words."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from hepgof.errors import InputError
from hepgof.methods.bias.result import BiasStudy
from hepgof.methods.bias.spurious import SpuriousSignal
from hepgof.methods.fit import FitResult
from hepgof.methods.gof.outliers import Rejection
from hepgof.methods.gof.result import TOO_GOOD, GofResult
from hepgof.methods.intervals.result import ScanResult
from hepgof.methods.search.limit import HypothesisTest, Limit
from hepgof.methods.search.mass_scan_result import MassScan
from hepgof.methods.search.significance import Significance
from hepgof.methods.search.wording import cls_text, limit_text, z_text
from hepgof.methods.selection.compare import Comparison
from hepgof.methods.selection.envelope import EnvelopeSelection
from hepgof.methods.selection.orders import Selection
from hepgof.tables import interval, number

THRESHOLD = 0.05
LARGE_PULL = 2.0


class Finding(NamedTuple):
    """One line of the verdict."""

    kind: Literal["look", "passed", "result"]
    text: str


def _check(passed: bool, text: str) -> Finding:
    return Finding("passed" if passed else "look", text)


def findings(result: Any) -> Iterator[Finding]:
    """Say what a result means."""
    match result:
        case GofResult():
            yield from _of_gof(result)
        case FitResult():
            yield from _of_pulls(result)
        case Selection():
            doubtful = any(step.borderline for step in result.steps)
            remark = "; more toys might change that" * doubtful
            yield _check(result.order is not None and not doubtful, f"{result.reason}{remark}.")
        case EnvelopeSelection():
            chosen = any(each.order is not None for each in result.selections.values())
            remark = "" if chosen else "; no order of any family passes the selection"
            yield _check(
                chosen, f"The envelope holds {', '.join(result.members) or 'nothing'}{remark}."
            )
        case BiasStudy():
            rows = [row for row in result.rows if row.fit == result.rows[0].fit]
            worst = max(rows, key=lambda row: (not row.passed, abs(row.mean_pull)))
            lowest = min(row.coverage for row in rows)
            yield _check(
                result.passed,
                f"The worst mean pull is {worst.mean_pull:+.2f} ({worst.verdict}), for "
                f"{worst.truth} with a signal of {worst.injected:g}. The 68% interval covers "
                f"{lowest:.0%} or more.",
            )
        case SpuriousSignal():
            name = result.chosen.name if result.chosen else "No function"
            yield _check(result.chosen is not None, f"{name} passes the spurious-signal test.")
        case Rejection():
            yield _check(not result.rejected, f"{len(result.rejected)} outlier(s) were rejected.")
        case Comparison():
            pvalue = result.asymptotic_pvalue if result.pvalue is None else result.pvalue
            yield Finding("result", f"The null hypothesis has a p-value of {number(pvalue, 2)}.")
        case ScanResult():
            try:
                ends = " and ".join(interval(each) for each in result.segments())
                yield Finding(
                    "result", f"{result.parameter} = {result.best:.3g}, within {ends} at 68%."
                )
            except InputError as error:
                yield Finding("look", f"The scan gives no interval: {error}.")
        case Significance():
            yield from _of_significance(result)
        case Limit():
            yield _of_limit(result)
        case HypothesisTest():
            observed = cls_text(result.observed, result.is_bound)
            expected = cls_text(result.expected[2], result.expected_is_bound[2])
            seen = "is not observed" if result.observed is None else f"is {observed}"
            yield Finding("result", f"CLs {seen} at {result.strength:g}, with {expected} expected.")
        case MassScan():
            if result.excess:
                yield Finding("result", f"The scan has its {result.excess}.")
            elif result.statistics is None:
                yield Finding("result", "The scan is blind, and gives what is expected.")
            if count := sum(map(bool, result.reasons)):
                yield Finding("look", f"The scan has a remark at {count} of its masses.")


def _of_significance(result: Significance) -> Iterator[Finding]:
    if result.z is not None:
        z = z_text(result.z, result.is_bound)
        yield Finding("result", f"The significance is {z} ({result.method}).")
    if result.expected is not None:
        z = z_text(result.expected, result.expected_is_bound)
        yield Finding("result", f"The expected significance at a strength of 1 is {z}.")
    elif result.expected_reason:
        yield Finding("look", result.expected_reason)


def _of_limit(result: Limit) -> Finding:
    level, expected = f"at {100 * result.cl:.4g}% CL", limit_text(result.expected[2])
    text = f"The expected limit is {result.parameter} < {expected} {level}"
    if result.observed is not None:
        observed = limit_text(result.observed)
        text = f"{result.parameter} < {observed} {level}, with {expected} expected"
    return Finding("result", f"{text} ({result.method}).")


def _of_gof(result: GofResult) -> Iterator[Finding]:
    if result.pvalue is None:
        yield Finding("look", "The goodness of fit has no p-value from toys.")
    else:
        verb = "describes" if result.pvalue > THRESHOLD else "does not describe"
        text = f"The model {verb} the data: p = {result.pvalue:.2g} for all tests together."
        yield _check(result.pvalue > THRESHOLD, text)
    by_channel = [
        (c, n, t.pvalue)
        for c, tests in result.channels.items()
        for n, t in tests.items()
        if t.pvalue
    ]
    for channel, name, pvalue in by_channel if len(result.channels) > 1 else ():
        # Among many tests, some are small by chance.
        if pvalue * len(by_channel) < THRESHOLD or pvalue < 1.5 / result.toys:
            yield Finding("look", f"In channel {channel}, the {name} test gives p = {pvalue:.2g}.")
    if "saturated" in result.tests and (result["saturated"].lower_pvalue or 1) < TOO_GOOD:
        yield Finding("look", "The fit is too good: the uncertainties may be too large.")
    if result.failed:
        yield Finding("look", f"{result.failed} of {result.toys} toys could not be fitted.")
    yield from _of_pulls(result.fit)


def _of_pulls(fit: FitResult) -> Iterator[Finding]:
    large = [f"{name} ({pull:+.1f})" for name, pull in fit.pulls.items() if abs(pull) > LARGE_PULL]
    if large:
        more = f" and {len(large) - 8} more" * (len(large) > 8)
        yield Finding("look", f"Pulled by more than 2 sigma: {', '.join(large[:8])}{more}.")
    elif fit.constraints:
        yield Finding("passed", "No nuisance is pulled by more than 2 sigma.")
