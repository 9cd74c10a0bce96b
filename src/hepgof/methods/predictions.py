"""What a fit predicts: for each sample, and where it goes below zero."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.models.channel import Channel
from hepgof.models.factors.morphing import Morphed
from hepgof.models.likelihoods.poisson import POISSON
from hepgof.models.problem import Problem
from hepgof.models.regions import Region, build_regions
from hepgof.models.terms import Term

ROUNDING = 1e-6
"""Beside the largest of some fitted rates, a smaller share than this counts as 0."""


def terms_by_sample(problem: Problem, part: Channel, point: Floats) -> dict[str, list[Term]]:
    """Return a channel's terms, and of an envelope only those of the member at `point`."""
    terms: dict[str, list[Term]] = {}
    for term in part.terms:
        if not term.member or point[problem.index[term.member.choice]] == term.member.position:
            terms.setdefault(term.name, []).append(replace(term, member=None))
    return terms


def by_sample(problem: Problem, part: Channel, point: Floats) -> dict[str, Floats]:
    """Return what each sample of a channel expects."""
    samples = terms_by_sample(problem, part, point).items()
    return {name: alone(problem, part, own).rates.total(point[None])[0] for name, own in samples}


def signal_samples(problem: Problem, part: Channel) -> tuple[str, ...]:
    """Name a channel's signals. Those of a workspace are known only by their strength."""
    pois = {*problem.pois}

    def scaled(term: Term) -> bool:
        # A card's pooled statistics make every process depend on the strength.
        own = (each for each in term.factors if not isinstance(each, Morphed))
        return any(not pois.isdisjoint(each.parameters) for each in own)

    own = (term for term in part.terms if term.role == "signal" or scaled(term))
    return tuple(dict.fromkeys(term.name for term in own))


def transfer_factor(problem: Problem, part: Channel, point: Floats) -> Floats | None:
    """Return the factor of a pass region, with NaN in the bins that are not valid."""
    if not part.transfer:
        return None
    valid = problem.support.used[problem.cells[part.name]] | part.blind
    return np.where(valid, problem.rates_of(part, part.transfer)(point[None]).total[0], np.nan)


def negative_rates(problem: Problem, point: Floats) -> Iterator[str]:
    """Say where a fit went below 0, which the likelihood forbids only for a visible bin's sum."""
    expected = problem.objective.expected(point[None])[0] if problem.blind.any() else None
    for part in problem.parts:
        factor = transfer_factor(problem, part, point)
        if factor is not None and (bins := _negative(np.nan_to_num(factor)).sum()):
            yield (
                f"the transfer factor of {part.name} is negative in {bins} bin(s): check the known "
                "samples, or use Bernstein or ExpPolynomial, which stay above 0"
            )
        if expected is not None and part.likelihood.counts:
            own = _negative(expected[problem.cells[part.name]]) & part.blind[: part.cells]
            if own.any():
                yield f"the prediction is negative in {own.sum()} blind bin(s) of {part.name}"


def _negative(values: Floats) -> Bools:
    return np.asarray(values < -ROUNDING * abs(values).max())


def alone(problem: Problem, part: Channel, terms: Iterable[Term]) -> Region:
    """Compile some terms as a region, where a parameter for each bin needs no square Jacobian."""
    return build_regions([replace(part, terms=tuple(terms), likelihood=POISSON)], problem.index)[0]
