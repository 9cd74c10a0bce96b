"""Toys that stop once a p-value is clearly on one side of each cut.

The toys are looked at each time that their number has doubled. Where a run stops depends only
on the toys in their order, and so not on who ran them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

from hepgof.arrays import Floats, Ints
from hepgof.toys.blocks import Outcome, Streams, Task
from hepgof.toys.pvalues import MAX_FAILED, require_few_failed
from hepgof.toys.runner import Running, run_toys

RISK = 0.01
"""A count is clear of a cut if a p-value on the cut goes that far no more often than this."""

FIRST = 64
"""Fewer toys are hardly quicker, since they are fitted together."""

CAP, LONGEST = 2**14, 2**20
AT_CUT = 16
"""A run ends at `CAP` toys, which know 0.05 to 0.002. For a small cut it goes on until `AT_CUT`
toys are expected beyond that, but never past `LONGEST`."""

JUDGED_FROM = 2048
"""Fewer toys than this cannot say that over 1% of them fail."""


@dataclass(frozen=True)
class Plan:
    """When to stop the toys of a test whose p-value is compared with `cuts`."""

    cuts: frozenset[float]

    def looks(self) -> Iterator[int]:
        """Yield the numbers of toys at which the run may stop."""
        toys, cap = FIRST, min(max(CAP, AT_CUT / min(self.cuts, default=1)), LONGEST)
        while toys < 2 * cap:
            yield toys
            toys *= 2

    def clear(self, beyond: Ints | int, toys: int) -> NDArray[np.bool_]:
        """Say whether so many toys `beyond` the data settle every cut, by binomial tails."""
        clear = np.ones(np.shape(beyond), dtype=bool)
        for cut in self.cuts:
            fewer, more = special.bdtr(beyond, toys, cut), special.bdtrc(beyond - 1, toys, cut)
            clear &= np.minimum(fewer, more) <= RISK
        return clear

    def pvalue(self, beyond: int, toys: int) -> float:
        """Return the probability, under the null, of a run that ends with a share this small.

        This is how Besag and Clifford (Biometrika 78, 301) keep a stopped p-value exact. It is
        ``(beyond + 1) / (toys + 1)`` if all runs have one length, and close to that otherwise.
        """
        shares, below = _endings(self)
        return float(below[np.searchsorted(shares, (beyond + 1) / (toys + 1), "right") - 1])


@lru_cache(maxsize=64)
def _endings(plan: Plan) -> tuple[Floats, Floats]:
    """Return the share at each way that a run can end, sorted, and the probability up to it.

    Under the null the data are one more toy, so each count is as likely as any other at the
    first look, and grows as in Polya's urn from there.
    """
    looks = list(plan.looks())
    counts, chances = np.arange(FIRST + 1), np.full(FIRST + 1, 1 / (FIRST + 1))
    shares, weights = [], []
    for toys in looks:
        ends = plan.clear(counts, toys) | (toys == looks[-1])
        shares.append((counts[ends] + 1) / (toys + 1))
        weights.append(chances[ends])
        if ends.all():
            break
        counts, chances = _doubled(counts[~ends], chances[~ends], toys)
    order = np.argsort(share := np.concatenate(shares))
    return share[order], np.minimum(np.concatenate(weights)[order].cumsum(), 1.0)


def _doubled(counts: Ints, chances: Floats, toys: int) -> tuple[Ints, Floats]:
    """Return the distribution of a count after as many toys again, which is beta-binomial."""
    # What is added scatters about the count by sqrt(2 count); beyond this lies under 1e-12.
    reach = int(10 * np.sqrt(counts.max())) + 40
    old = counts[:, None]
    added = old + np.arange(-reach, reach + 1)
    possible = (added >= 0) & (added <= toys)
    added = added.clip(0, toys)
    new, factorial = old + added, special.gammaln(np.arange(1, 2 * toys + 2))

    def ways(n: int, k: Ints) -> Floats:
        return np.asarray(factorial[n] - factorial[k] - factorial[n - k])

    split = np.exp(ways(toys, old) + ways(toys, added) - ways(2 * toys, new)) * possible
    total = np.bincount(new.ravel(), (chances[:, None] * split).ravel())
    reached = total.nonzero()[0]
    return reached, total[reached] * (toys + 1) / (2 * toys + 1)


class Supply:
    """The toys of one task, which are run as they are asked for. It drops those that fail."""

    def __init__(
        self, task: Task, seed: int, block: int, stream: tuple[int, ...], running: Running
    ) -> None:
        self.task, self.seed, self.block, self.stream = task, seed, block, stream
        self.running, self.drawn = running, 0
        self.found: dict[str, Floats] = {}

    @property
    def fitted(self) -> int:
        """How many of the toys so far have a result."""
        return len(next(iter(self.found.values()), ()))

    def exactly(self, toys: int) -> tuple[dict[str, Floats], int]:
        """Return the results of a run of this length, and how many of its toys failed."""
        self._draw(toys - self.drawn)
        require_few_failed(toys - self.fitted, toys)
        return self.found, toys - self.fitted

    def first(self, toys: int) -> tuple[dict[str, Floats], int]:
        """Return so many results, and how many toys fail on the way to that number."""
        while True:
            if self.drawn - self.fitted > MAX_FAILED * self.drawn:
                self._draw(JUDGED_FROM - self.drawn)
                require_few_failed(self.drawn - self.fitted, self.drawn)
            if self.fitted >= toys:
                failed = round(toys * (self.drawn / self.fitted - 1))
                return {name: each[:toys] for name, each in self.found.items()}, failed
            self._draw(toys - self.fitted)

    def _draw(self, toys: int) -> None:
        if toys > 0:
            task = _Later(self.task, self.drawn)
            more = run_toys(task, toys, self.seed, self.block, self.stream, **self.running).stacked
            self.found = {n: np.append(self.found.get(n, ()), each) for n, each in more.items()}
            self.drawn += toys


@dataclass(frozen=True)
class _Later:
    """A task that goes on with the toys after the first `done`."""

    task: Task
    done: int

    def __call__(self, rng: Streams, size: int) -> Outcome:
        return self.task(Streams(rng.block._replace(first=rng.block.first + self.done)), size)
