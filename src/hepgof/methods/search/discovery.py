"""The distribution of ``q0`` without signal, at one mass or many, far into its tail."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.errors import FitError, InputError
from hepgof.fitting.crossings import profile_at
from hepgof.fitting.search import profile
from hepgof.methods.search.hypotheses import Search
from hepgof.methods.search.scouts import mixture_for
from hepgof.methods.search.tail import WeightedToys, estimate, statistic_at
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.translation import translate
from hepgof.toys.blocks import Outcome
from hepgof.toys.densities import weighable
from hepgof.toys.importance import Mixture, pick
from hepgof.toys.pvalues import DEVIANCE_TIE, require_few_failed
from hepgof.toys.runner import Running, check_flags, run_toys

ENOUGH = 50
"""With fewer plain toys than this beyond the data, they have run out."""

FIRST_WEIGHTED = 2000
"""These show how many weighted toys it takes to reach `Z_ERROR`."""

Z_ERROR = 0.012
"""The Monte-Carlo error that weighted toys aim for: z is then all but surely within 0.05."""

BACKGROUND_SHARE = 0.2
"""This share of weighted toys has no signal, so that no weight exceeds 5."""


class Aim(NamedTuple):
    """A value of ``q0`` whose p-value is wanted: at one mass, or for None at any."""

    level: float
    mass: int | None = None


def check_weighted(weighted: bool | None, toys: int | None) -> None:
    """Refuse a request for weighted toys that makes no sense."""
    check_flags(weighted=weighted)
    if weighted and toys == 0:
        raise InputError("weighted=True asks for toys, and toys=0 for none")


def may_weight(toys: int | None, weighted: bool | None) -> bool:
    """Say whether a call allows weighted toys. A number of toys alone means plain ones."""
    return toys is None if weighted is None else bool(weighted)


@dataclass(frozen=True, eq=False)
class Background:
    """Runs the toys of `searches`, which share their background.

    Attributes
    ----------
    searches, masses
        The search at some positions in a list of that many masses. The rest get NaN.
    stream
        Sets these toys apart from others with the same seed.
    """

    searches: Mapping[int, Search]
    masses: int
    seed: int
    running: Running
    stream: tuple[int, ...] = ()

    @property
    def weighable(self) -> bool:
        """Whether there can be weighted toys."""
        return all(weighable(each.problem) for each in self.searches.values())

    def plain(self, toys: int) -> Floats:
        """Return ``q0`` for each toy and mass, with NaN where a fit failed."""
        return self._run(_Toys([*self.searches.values()]), toys, ())["statistics"]

    def beyond(self, plain: Floats, aims: Sequence[Aim], most: int) -> WeightedToys | None:
        """Return weighted toys if the `plain` ones have run out, and there can be any."""
        if not (self.weighable and any(_run_out(plain, aim) for aim in aims)):
            return None
        try:
            return self.weighted(aims, None, most)[0]
        except FitError:
            return None

    def alone(self, aim: Aim, most: int) -> WeightedToys | None:
        """Return weighted toys that are fitted only at the mass of `aim`, and so cost little."""
        assert aim.mass is not None
        stream = *self.stream, 4, aim.mass
        single = Background({0: self.searches[aim.mass]}, 1, self.seed, self.running, stream)
        found = single.beyond(np.empty((0, 1)), [Aim(aim.level)], most)
        return found and found.at(0)

    def weighted(
        self, aims: Sequence[Aim], toys: int | None, most: int
    ) -> tuple[WeightedToys, Floats]:
        """Return weighted toys, and ``q0`` for those of them that are plain.

        Without `toys` they go on until every aim has its z to `Z_ERROR`, or to `most`.
        """
        if not self.weighable:
            raise InputError(
                "the toys of this model keep the totals of its sparse bins, so they cannot be "
                "weighted: leave out weighted=True"
            )
        task = _Toys([*self.searches.values()], *self._mixtures(aims))
        done = toys or FIRST_WEIGHTED
        found, plain = self._weighted(task, done, 0)
        # One heavy toy among the further ones can undo the estimate of how many it takes.
        while toys is None:
            worst = max(_z_error(found, aim) for aim in aims)
            wanted = 1000 * math.ceil(min(done * (worst / Z_ERROR) ** 2, most) / 1000)
            if wanted <= done:
                break
            rest, others = self._weighted(task, wanted - done, done)
            found, plain = WeightedToys.joined([found, rest]) or found, np.vstack([plain, others])
            done = wanted
        return found, plain

    def _mixtures(self, aims: Sequence[Aim]) -> tuple[list[Mixture], Floats]:
        """Return the signals at each mass, and the shares of the background and of each mass."""
        mixtures, totals = [], []
        # The aims at single masses together get as many toys as one that spans them all.
        single = sum(aim.mass is not None for aim in aims)
        for mass, search in self.searches.items():
            own = [aim for aim in aims if aim.mass in (None, mass)]
            found = [
                mixture_for(search, aim.level, self.seed, (*self.stream, 3, mass, i), self.running)
                for i, aim in enumerate(own)
            ]
            groups = [points for points, _ in found]
            parts = [1 / (len(self.searches) if aim.mass is None else single) for aim in own]
            shares = [part * each for (_, each), part in zip(found, parts, strict=True)]
            mixtures.append(Mixture(search.problem, np.vstack(groups), np.concatenate(shares)))
            totals.append(sum(parts))
        signals = (1 - BACKGROUND_SHARE) * np.array(totals) / sum(totals)
        return mixtures, np.append(BACKGROUND_SHARE, signals)

    def _weighted(self, task: "_Toys", toys: int, after: int) -> tuple[WeightedToys, Floats]:
        found = self._run(task, toys, (2, after))
        samples = found["statistics"]
        fitted = ~np.isnan(samples[:, [*self.searches]]).any(axis=1)
        require_few_failed(failed := int((~fitted).sum()), toys)
        weighted = WeightedToys(samples[fitted], found["log_weights"][fitted], failed)
        return weighted, samples[fitted & (found["source"] == 0)]

    def _run(self, task: "_Toys", toys: int, stream: Sequence[int]) -> dict[str, Floats]:
        block = min(each.problem.block for each in self.searches.values())
        stream = *self.stream, *stream
        found = run_toys(task, toys, self.seed, block, stream, **self.running).stacked
        samples = np.full((toys, self.masses), np.nan)
        samples[:, [*self.searches]] = found["statistics"]
        return {**found, "statistics": samples}


def _run_out(plain: Floats, aim: Aim) -> bool:
    return bool((statistic_at(plain, aim.mass) >= aim.level - DEVIANCE_TIE).sum() < ENOUGH)


def _z_error(toys: WeightedToys, aim: Aim) -> float:
    error = estimate(np.empty(0), 0, toys.at(aim.mass), aim.level).z_error
    return 0 if not aim.level else math.inf if error is None else error


class _Toys:
    """Draws toys, and fits each at every mass.

    With a mixture for each mass, `shares` says how many come from the background and from each.
    """

    def __init__(
        self,
        searches: Sequence[Search],
        mixtures: Sequence[Mixture] = (),
        shares: Floats | None = None,
    ) -> None:
        self.fits = [(each.problem, each.column, each.null.values) for each in searches]
        self.mixtures, self.shares = mixtures, shares

    def __call__(self, rng: Uniforms, size: int) -> Outcome:
        first, _, truth = self.fits[0]
        drawn = first.draw(rng, truth, size)
        if self.shares is None:
            return Outcome({"statistics": self._fit(rng, drawn)})
        source = pick(rng, size, self.shares)
        for i, mixture in enumerate(self.mixtures, 1):
            # Every mass draws the whole block, so that no toy depends on the others in it.
            own = translate(mixture.draw(rng, size), mixture.problem, first)
            drawn[source == i] = own[source == i]
        # Each mass has its own model, so it gives its density over that of the background.
        ratios = [np.zeros(size)] + [
            -mixture.log_weights(translate(drawn, first, problem), null)[:, 0]
            for mixture, (problem, _, null) in zip(self.mixtures, self.fits, strict=True)
        ]
        log_weights = -special.logsumexp(ratios, axis=0, b=self.shares[:, None])
        statistics = self._fit(rng, drawn)
        # What background cannot give has no fit without signal, and no weight either.
        statistics[np.isneginf(log_weights)] = 0
        return Outcome({"statistics": statistics, "log_weights": log_weights, "source": source})

    def _fit(self, rng: Uniforms, drawn: Floats) -> Floats:
        first, size, statistics = self.fits[0][0], len(drawn), []
        null, layout = None, None
        for problem, column, start in self.fits:
            data = translate(drawn, first, problem, rng)
            # Models that differ in their signal alone share the fit without it.
            if null is None or layout != problem.specs:
                null = profile_at(problem, data, start, column, np.zeros(size))
                layout = problem.specs
            free = profile(problem, data, null.values)
            drop = null.total - free.total
            found = np.where((free.values[:, column] > 0) & (drop > DEVIANCE_TIE), drop, 0)
            statistics.append(np.where(null.converged & free.converged, found, np.nan))
        return np.column_stack(statistics)
