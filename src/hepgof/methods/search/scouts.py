"""Ways into the tail of ``q0`` that the look-alikes miss, found by trial toys.

With few events there are several. Besides a large excess, a small one over a background that
happens to lie elsewhere will do. Toys that take such a way are rare and heavy, so their fits
join the mixture (population Monte Carlo: Cappé, Guillin, Marin and Robert, 2004). The trial toys
count in no p-value, which therefore stays unbiased.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepgof.arrays import Floats
from hepgof.fitting.crossings import profile_at
from hepgof.fitting.search import profile
from hepgof.methods.search.hypotheses import FEW_EVENTS, Search
from hepgof.methods.search.lookalikes import lookalikes
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.toys.blocks import Outcome
from hepgof.toys.importance import Mixture
from hepgof.toys.pvalues import DEVIANCE_TIE
from hepgof.toys.runner import Running, run_toys

ROUNDS, TRIALS = 3, 400
"""Each round starts from what the last has found, and so reaches further."""

HEAVIEST, UNLIKE = 8, 6
"""So many toys of each round join the mixture for their weight, and so many to explore."""

FAR = 9.0
"""Below this ``q0``, 3 sigma, the toys without signal take every way often enough."""


def mixture_for(
    search: Search, level: float, seed: int, stream: Sequence[int], running: Running
) -> tuple[Floats, Floats]:
    """Return points whose toys cover the tail beyond `level`, and their shares."""
    problem, points = search.problem, lookalikes(search, level)
    shares, first = np.full(len(points), 1 / len(points)), len(points)
    if level < FAR or not _few_events(search, points):
        return points, shares
    for i in range(ROUNDS):
        task = _Trials(Mixture(problem, points, shares), search.column, search.null.values, level)
        found = run_toys(task, TRIALS, seed, problem.block, (*stream, i), **running).stacked
        order = np.argsort(-found["log_weights"], kind="stable")
        fits = found["fits"][order[found["log_weights"][order] > -np.inf]]
        points = np.vstack([points, fits[:HEAVIEST], _unlike(search, fits, points)])
        # The look-alikes keep half of the toys.
        sizes = [first, len(points) - first]
        shares = 1 / np.repeat(sizes, sizes)
    return points, shares / shares.sum()


def _unlike(search: Search, fits: Floats, known: Floats) -> Floats:
    """Return the `fits` whose backgrounds differ most in shape from `known` and from each other.

    This is farthest-point sampling, by the Hellinger distance.
    """
    problem, points = search.problem, np.vstack([known, fits])
    points[:, search.column] = 0
    rates = problem.objective.expected(points)[:, problem.counted & problem.support.used]
    rates = np.maximum(rates, 1e-100)
    old, new = np.split(np.sqrt(rates / rates.sum(axis=1, keepdims=True)), [len(known)])
    overlap, chosen = (new @ old.T).max(axis=1), []
    for _ in range(min(UNLIKE, len(fits))):
        chosen.append(int(overlap.argmin()))
        overlap = np.maximum(overlap, new @ new[chosen[-1]])
    return fits[sorted(set(chosen))]


def _few_events(search: Search, points: Floats) -> bool:
    """Say whether there are nuisances, and too few events for them to respond linearly."""
    nuisances = search.problem.support.free.sum() - 1 - search.signal_only.size
    strength = float(np.median(points[:, search.column]))
    return bool(nuisances) and search.effective_events(strength) < FEW_EVENTS


@dataclass(frozen=True, eq=False)
class _Trials:
    """Draws toys, and gives their fits, with a weight for those that reach `level`."""

    mixture: Mixture
    column: int
    truth: Floats
    level: float

    def __call__(self, rng: Uniforms, size: int) -> Outcome:
        problem, data = self.mixture.problem, self.mixture.draw(rng, size)
        null = profile_at(problem, data, self.truth, self.column, np.zeros(size))
        free = profile(problem, data, null.values)
        beyond = null.converged & free.converged & (free.values[:, self.column] > 0)
        beyond &= null.total >= free.total + self.level - DEVIANCE_TIE
        # A fit may dip below 0 where its toy has no events, and no toy can be drawn from that.
        rates = problem.objective.expected(free.values)[:, problem.counted & problem.support.used]
        beyond &= (rates >= 0).all(axis=1)
        log_weights = np.where(beyond, self.mixture.log_weights(data, self.truth)[:, 0], -np.inf)
        return Outcome({"fits": free.values, "log_weights": log_weights})
