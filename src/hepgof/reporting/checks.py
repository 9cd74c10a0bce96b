"""The lines of the verdict on tests. Nothing passes that could not have failed."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from hepgof.builders.regions import ESTIMATED
from hepgof.methods.asimov import ASIMOV
from hepgof.methods.bias.result import ACCEPTABLE_BIAS, BiasStudy
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.fit import FitResult
from hepgof.methods.gof.result import TOO_GOOD, UNTESTED, GofResult
from hepgof.methods.parameter_rows import LARGE_PULL
from hepgof.methods.regions.compatible import Compatibility
from hepgof.methods.regions.validated import Validation
from hepgof.methods.search.wording import pvalue_text, stated, unreached
from hepgof.tables import listed, measured
from hepgof.toys.pvalues import ONE_SIGMA

THRESHOLD = 0.05

COVERAGE_ERRORS = 3
"""Coverage that falls short by so many errors is no chance, even in the worst of a dozen cases."""


class Finding(NamedTuple):
    """One line of the verdict."""

    kind: Literal["look", "passed", "result"]
    text: str


def check(passed: bool, text: str) -> Finding:
    """Return a line that has passed, or that needs a look."""
    return Finding("passed" if passed else "look", text)


def _too_few(toys: int, what: str, statement: str) -> Finding | None:
    """Say so if no data could have given a p-value as low as the threshold."""
    if toys and 1 / (toys + 1) > THRESHOLD:
        return Finding("look", f"{toys} toys are too few to test {what}: {statement}.")
    return None


def of_gof(result: GofResult) -> Iterator[Finding]:
    """Judge the tests together, then each channel, and then the pulls."""
    yield _of_all_tests(result)
    fit = result.fit
    by_channel = [
        (channel, name, test)
        for channel, tests in result.channels.items()
        for name, test in tests.items()
        if test.pvalue and len(result.channels) > 1 and not _mirrors(fit.channels[channel], fit)
    ]
    flagged: dict[str, list[str]] = {}
    for channel, name, test in by_channel:
        # Among many tests, some are small by chance.
        if (test.pvalue or 1) * len(by_channel) < THRESHOLD or unreached(test):
            flagged.setdefault(channel, []).append(f"{name} test gives {stated(test.pvalue_text)}")
    chance = ""
    if len(by_channel) / (result.toys + 1) >= THRESHOLD and (result.pvalue or 1) > THRESHOLD:
        chance = f" Among {len(by_channel)} tests that may be chance; more toys would tell."
    for channel, tests_of in flagged.items():
        yield Finding("look", f"In channel {channel}, the {', the '.join(tests_of)}.{chance}")
    if "saturated" in result.tests and (result["saturated"].lower_pvalue or 1) < TOO_GOOD:
        yield Finding("look", "The fit is too good: the uncertainties may be too large.")
    if result.failed:
        yield Finding("look", f"{result.failed} of {result.toys} toys could not be fitted.")
    yield from of_pulls(fit)


def _of_all_tests(result: GofResult) -> Finding:
    if result.untested:
        return Finding("look", UNTESTED)
    if result.pvalue is None:
        return Finding("look", "The goodness of fit has no p-value from toys.")
    together = f"{stated(result.pvalue_text)} for all tests together"
    beyond = [name for name, test in result.tests.items() if unreached(test)]
    if few := _too_few(result.toys, "the model", together):
        return few
    if result.pvalue > THRESHOLD and not beyond:
        return Finding("passed", f"The model describes the data: {together}.")
    text = f"The model {'does' if result.pvalue <= THRESHOLD else 'may'} not describe the data"
    worse = f" In {listed(beyond)}, the data are worse than all {result.toys} toys."
    return Finding("look", f"{text}: {together}." + worse * bool(beyond))


def _mirrors(channel: ChannelFit, fit: FitResult) -> bool:
    """Say whether it is a fail region. Its free yields leave it the pass regions' residuals."""
    has_pass = any(each.factor is not None for each in fit.channels.values())
    return has_pass and channel.factor is None and ESTIMATED in (channel.samples or ())


def of_pulls(fit: FitResult) -> Iterator[Finding]:
    """Judge the nuisances. Asimov data pull none."""
    large = [f"{name} ({pull:+.1f})" for name, pull in fit.pulls.items() if abs(pull) > LARGE_PULL]
    if large:
        yield Finding("look", f"Pulled by more than 2 sigma: {listed(large)}.")
    elif fit.constraints and ASIMOV not in fit.notes:
        yield Finding("passed", "No nuisance is pulled by more than 2 sigma.")


def of_validation(result: Validation) -> Iterator[Finding]:
    """Judge the regions that were tested, and name those that were not."""
    if result.worst is None:
        yield Finding("result", "No region can be tested; the table says why.")
        return
    if result.pvalue is None:
        yield Finding("look", "The regions have no p-value from toys.")
        return
    visible = {name: each for name, each in result.channels.items() if each.tested.any()}
    tested = {name: each for name, each in visible.items() if each.pvalue is not None}
    together = stated(result.pvalue_text) + f" for {len(tested)} regions together" * (
        len(tested) > 1
    )
    # A region that alone measures a free parameter has no prediction.
    partly = [name for name, each in tested.items() if each.prediction is None]
    if few := _too_few(result.toys, "the regions", together):
        yield few
    elif result.pvalue <= THRESHOLD:
        yield Finding("look", f"{result.worst} disagrees most with the rest: {together}.")
    elif len(partly) < len(tested):
        yield Finding("passed", f"What is left out agrees with the rest: {together}.")
    else:
        yield Finding("result", f"No disagreement is seen: {together}.")
    if partly:
        text = f"The rest does not predict {listed(partly)}: what only they measure is not tested."
        yield Finding("result", text)
    if untested := [name for name in visible if name not in tested]:
        yield Finding("result", f"Not tested: {listed(untested)}.")


def of_compatibility(result: Compatibility) -> Finding:
    """Judge whether the channels agree."""
    pvalue = result.asymptotic_pvalue if result.pvalue is None else result.pvalue
    if pvalue is None:
        return Finding("look", f"The compatibility needs toys: {result.reason}.")
    statement = stated(f"{pvalue:.2g}" if result.pvalue is None else pvalue_text(result))
    about = (
        f"with {result.parameter} = {result.common:g}" if result.fixed else f"on {result.parameter}"
    )
    if few := _too_few(result.toys, "the channels", statement):
        return few
    if pvalue <= THRESHOLD:
        return Finding("look", f"The channels disagree {about}: {statement}.")
    limits = []
    if result.at_bound:
        limits.append(f"a bound of {result.parameter} holds {listed(result.at_bound)}")
    if result.others:
        limits.append(f"{listed([*result.others])} can make up for a difference")
    if limits:
        text = f"The channels are not seen to disagree {about} ({statement})"
        return Finding("result", f"{text}, but {', and '.join(limits)}.")
    return Finding("passed", f"The channels agree {about}: {statement}.")


def of_bias(result: BiasStudy) -> Finding:
    """Judge the bias and the coverage of the model's own fit."""
    rows = [row for row in result.rows if row.fit == result.rows[0].fit]
    worst = max(rows, key=lambda row: (not row.passed, abs(row.bias)))
    least = min(rows, key=lambda row: row.coverage)
    short = least.coverage + COVERAGE_ERRORS * least.coverage_error < ONE_SIGMA
    # Even a bias of 0 must lie two errors inside the limit.
    unsure = result.passed and any(
        row.bias_error > min(ACCEPTABLE_BIAS / 2, ACCEPTABLE_BIAS - abs(row.bias)) for row in rows
    )
    verdict = (
        f"too few toys to show that it is below {ACCEPTABLE_BIAS}" if unsure else worst.verdict
    )
    return check(
        result.passed and not (unsure or short),
        f"The worst bias is {measured(worst.bias, worst.bias_error)} standard deviations "
        f"({verdict}), for {worst.truth} with a true value of {worst.injected:g}. At its worst the "
        f"68% interval covers {measured(100 * least.coverage, 100 * least.coverage_error)}%"
        f"{', which is too little' * short}.",
    )
