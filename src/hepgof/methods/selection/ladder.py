"""A ladder of nested models, fitted and tested only as far as a decision needs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hepgof import stats
from hepgof.arrays import Floats
from hepgof.builders.combine import require_same_data
from hepgof.errors import InputError
from hepgof.fitting.observed import ObservedFit, fit_observed
from hepgof.methods.selection.pairs import PairToys, asymptotic_step, no_worse_than, quality
from hepgof.models.model import Model
from hepgof.toys.pvalues import require_few_failed, tail
from hepgof.toys.runner import Running, run_toys


@dataclass(frozen=True, eq=False)
class Verdict:
    """One test on the ladder, by toys and asymptotically. What does not exist is None."""

    statistic: float | None = None
    toy_pvalue: float | None = None
    interval: tuple[float, float] | None = None
    asymptotic_pvalue: float | None = None
    samples: Floats = field(default_factory=lambda: np.empty(0), repr=False)

    @property
    def pvalue(self) -> float | None:
        """The p-value that decides: from toys, if there are any."""
        return self.asymptotic_pvalue if self.toy_pvalue is None else self.toy_pvalue

    def borderline(self, threshold: float) -> bool:
        """Say whether other toys might well put the p-value across `threshold`."""
        return self.interval is not None and self.interval[0] <= threshold <= self.interval[1]


class Rung(NamedTuple):
    """One fitted model of a ladder."""

    order: int
    label: str
    shape: Any
    model: Model
    record: ObservedFit

    @property
    def deviance(self) -> float:
        """The fit's deviance."""
        return float(self.record.best.deviance[0])

    @property
    def ndof(self) -> int:
        """The fit's degrees of freedom."""
        return self.model.ndof(self.record.point)


class Ladder:
    """Fits `candidates`, each an order, a label, a shape and a model, when first asked.

    With `fisher`, a step's statistic is Fisher's F, not the drop in deviance.
    """

    def __init__(
        self,
        candidates: Iterator[tuple[int, str, Any, Model]],
        *,
        fisher: bool,
        toys: int,
        seed: int,
        running: Running,
    ) -> None:
        self.candidates, self.fisher = candidates, fisher
        self.toys, self.seed, self.running = toys, seed, running
        self.rungs: list[Rung] = []
        self._toys: dict[tuple[int, int], Any] = {}

    def has(self, position: int) -> bool:
        """Fit the ladder up to `position`, and say whether it is that long."""
        while len(self.rungs) <= position and (candidate := next(self.candidates, None)):
            order, label, shape, model = candidate
            if not model.binned.all() and self.fisher:
                raise InputError("unbinned data have no Fisher's F: use the rule 'wilks'")
            record = fit_observed(model)
            if self.rungs:
                below = self.rungs[-1]
                require_same_data({below.label: below.model, label: model})
                record = no_worse_than(model, record, below.model, below.record)
                if record.best.deviance[0] > below.deviance + 1e-2 + 1e-9 * abs(below.deviance):
                    raise InputError(
                        f"{label} fits worse than {below.label} (deviance "
                        f"{record.best.deviance[0]:.3f} "
                        f"against {below.deviance:.3f}), so it does not contain it: use compare"
                    )
            self.rungs.append(Rung(order, label, shape, model, record))
        return position < len(self.rungs)

    def fit_quality(self, position: int, *, alone: bool = False) -> Verdict:
        """Return the test of one model's fit; `alone` if its step up is not wanted."""
        rung = self.rungs[position]
        statistic = float(quality(rung.model, rung.record.best, rung.model.observed)[0])
        chi_square = rung.ndof > 0 and rung.model.binned.all()
        asymptotic = float(stats.chi2_pvalue(statistic, rung.ndof)) if chi_square else None
        if not self.toys:
            return Verdict(statistic, asymptotic_pvalue=asymptotic)
        # The toys of the step up serve this test too.
        upper = position + 1 if not alone and self.has(position + 1) else position
        return self._verdict(statistic, self._run(position, upper)["quality"], asymptotic)

    def step(self, position: int, ahead: int = 1) -> Verdict:
        """Return the test of one model against a higher one; empty if there is none."""
        if not self.has(position + ahead):
            return Verdict()
        low, high = self.rungs[position], self.rungs[position + ahead]
        wilks, fisher, fisher_pvalue = asymptotic_step(
            low.deviance, low.ndof, high.deviance, high.ndof
        )
        statistic = fisher if self.fisher else max(low.deviance - high.deviance, 0.0)
        asymptotic = fisher_pvalue if self.fisher else wilks
        if statistic is None or not self.toys:
            return Verdict(statistic, asymptotic_pvalue=asymptotic)
        found = self._run(position, position + ahead)
        samples = found["drop"]
        if self.fisher:
            samples = (
                samples
                / (low.ndof - high.ndof)
                / np.maximum(found["alternative"] / high.ndof, 1e-12)
            )
        return self._verdict(statistic, samples, asymptotic)

    def _verdict(self, statistic: float, samples: Floats, asymptotic: float | None) -> Verdict:
        found = tail(samples, statistic, failed=self.toys - samples.size)
        return Verdict(statistic, found.pvalue, found.interval, asymptotic, samples)

    def _run(self, lower: int, upper: int) -> Any:
        if (lower, upper) not in self._toys:
            low, high = self.rungs[lower], self.rungs[upper]
            task = PairToys(
                low.model, high.model, low.record.best.values, high.record.best.values, 0, True
            )
            found = run_toys(
                task, self.toys, self.seed, task.block, (lower,), **self.running
            ).stacked
            require_few_failed(self.toys - found["drop"].size, self.toys)
            self._toys[lower, upper] = found
        return self._toys[lower, upper]
