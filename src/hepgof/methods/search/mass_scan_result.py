"""The result of a mass scan: its local and global p-values, and its table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from scipy import special

from hepgof.arrays import Bools, Floats
from hepgof.methods.result import Provenance, Result, since
from hepgof.methods.search.limit import Limit
from hepgof.methods.search.tail import Estimate, WeightedToys, estimate, statistic_at, z_value
from hepgof.methods.search.wording import limit_text, pvalue_texts, z_text
from hepgof.tables import Table, number

ENOUGH = 10
"""With fewer toys than this beyond the data, a file of format 1 counts up-crossings."""

REFERENCE = 1.0
"""The level of the statistic at which up-crossings are counted."""


@dataclass(frozen=True, eq=False, repr=False)
class MassScan(Result):
    """A search across signal hypotheses.

    What is missing at one mass is NaN, or None among the `limits`, and `reasons` says why.
    If any bin is blind, all that is observed is None.

    Attributes
    ----------
    masses, statistics, strengths
        Each hypothesis, with its ``q0`` and its fitted signal strength.
    sparse
        Where the asymptotic p-value of the excess would fail.
    samples, failed
        ``q0`` for each plain background-only toy and mass, and how many were not fitted.
    weighted
        The weighted toys, if any were run: their ``samples`` and ``log_weights``.
    local_weighted
        For each mass, the weighted toys that were run for its local p-value alone, or None.
    limits
        The `Limit` at each mass; empty if they were not asked for.
    reasons
        For each mass, what is missing there and why, or None.
    confident
        Whether bounds hold at 95% CL. A file of format 1 keeps its ``1 / (N + 1)``: 63%.
    expected_z, expected_z_errors, expected_is_bound
        If blind: the median local significance of a signal of strength 1 at each mass, its
        Monte-Carlo error if it is from toys, and where it is a lower bound, at 95% CL.
    label
        That of the axis on which the signal is a peak; empty for templates.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> def model_at(mass):
    ...     return hepgof.spectrum(data, background=PowerLaw(), signal=Gaussian(mass, 1.5))
    >>> result = hepgof.mass_scan(model_at, [120, 125, 130], toys=100, limits=False)
    >>> result.best_mass, bool(result.global_z < result.local_z.max())
    (125.0, True)
    """

    masses: Floats
    statistics: Floats | None
    strengths: Floats | None
    sparse: Bools
    samples: Floats
    failed: int
    limits: tuple[Limit | None, ...]
    provenance: Provenance
    reasons: tuple[str | None, ...] = field(default=(), metadata=since(2))
    expected_z: Floats | None = field(default=None, metadata=since(2))
    expected_is_bound: Bools | None = field(default=None, metadata=since(2))
    notes: tuple[str, ...] = field(default=(), metadata=since(2))
    confident: bool = field(default=False, metadata=since(2))
    weighted: WeightedToys | None = field(default=None, metadata=since(2))
    expected_z_errors: Floats | None = field(default=None, metadata=since(2))
    local_weighted: tuple[WeightedToys | None, ...] = field(default=(), metadata=since(2))
    label: str = field(default="", metadata=since(2))

    derived = (
        *("local_pvalues", "local_z", "local_z_errors", "local_is_bound", "best_mass"),
        *(
            "global_pvalue",
            "global_z",
            "global_z_error",
            "global_is_bound",
            "effective_toys",
            "method",
        ),
    )

    def _estimate(self, mass: int | None, level: float | None = None) -> Estimate | None:
        """Return the p-value of the data, or of `level`, at one mass, or for None at any."""
        if self.statistics is None or not (len(self.samples) or self.weighted):
            return None
        if level is None:
            level = float(self.statistics[self.best if mass is None else mass])
        plain, weighted = statistic_at(self.samples, mass), self.weighted and self.weighted.at(mass)
        return estimate(plain, self.failed, weighted, level, self.confident)

    def _local_at(self, mass: int) -> Estimate | None:
        if self.statistics is None or not (found := self._estimate(mass)):
            return None
        level = float(self.statistics[mass])
        if self.local_weighted and (own := self.local_weighted[mass]):
            alone = estimate(np.empty(0), 0, own, level)
            if alone.weighted and alone.effective > found.effective:
                return alone
        # What is rare at any mass is at least as rare at this one.
        anywhere = self._estimate(None, level) if found.is_bound else None
        if anywhere and anywhere.pvalue < found.pvalue:
            return found._replace(pvalue=anywhere.pvalue)
        return found

    @cached_property
    def _local(self) -> list[Estimate | None]:
        return [self._local_at(i) if sparse else None for i, sparse in enumerate(self.sparse)]

    @property
    def local_pvalues(self) -> Floats | None:
        """The p-value at each mass: asymptotic, or where `sparse` from the toys if any were run."""
        if self.statistics is None:
            return None
        pairs = zip(self._local, special.ndtr(-np.sqrt(self.statistics)), strict=True)
        return np.array([found.pvalue if found else formula for found, formula in pairs])

    @property
    def local_z(self) -> Floats | None:
        """The local significances."""
        if self.statistics is None:
            return None
        pairs = zip(self._local, np.sqrt(self.statistics), strict=True)
        return np.array([found.z if found else formula for found, formula in pairs])

    @property
    def local_z_errors(self) -> Floats:
        """The Monte-Carlo standard errors of `local_z`; NaN for the formula and for a bound."""
        return np.array([found and found.z_error for found in self._local], dtype=np.float64)

    @property
    def local_is_bound(self) -> Bools:
        """Where the toys fall short of the data, so that `local_z` is a lower bound, at 95% CL."""
        return np.array([bool(found and found.is_bound) for found in self._local])

    @property
    def best(self) -> int | None:
        """The position of the mass with the largest statistic."""
        if self.statistics is None or np.isnan(self.statistics).all():
            return None
        return int(np.nanargmax(self.statistics))

    @property
    def best_mass(self) -> float | None:
        """The mass with the largest statistic."""
        return None if self.best is None else float(self.masses[self.best])

    @property
    def method(self) -> str | None:
        """Where `global_pvalue` comes from: ``"toys"``, or None without any.

        In a file of format 1 it may be ``"up-crossings"``.
        """
        if self.statistics is None or not (found := self._estimate(None)):
            return None
        beyond = found.effective < ENOUGH and self.statistics[self.best] >= 4 * REFERENCE
        return "up-crossings" if beyond and self.upcrossing_pvalue is not None else "toys"

    @property
    def upcrossing_pvalue(self) -> float | None:
        """In a file of format 1, the bound of Gross and Vitells (arXiv:1005.1891); else None."""
        if self.confident or self.statistics is None or not len(self.samples) or self.sparse.any():
            return None
        above, largest = self.samples > REFERENCE, self.statistics[self.best]
        crossings = (above[:, 1:] & ~above[:, :-1]).sum(axis=1).mean()
        local = float(special.ndtr(-math.sqrt(largest)))
        bound = local + crossings * math.exp((REFERENCE - largest) / 2)
        return float(min(bound, local * above.shape[1], 1.0))

    @property
    def _global(self) -> Estimate | None:
        return self._estimate(None) if self.method == "toys" else None

    @property
    def global_pvalue(self) -> float | None:
        """The probability without signal of so large a statistic at any mass; None without toys."""
        return found.pvalue if (found := self._global) else self.upcrossing_pvalue

    @property
    def global_z(self) -> float | None:
        """The global significance, which is at most the local one."""
        pvalue, local = self.global_pvalue, self.local_z
        if pvalue is None or local is None:
            return None
        if self.local_is_bound[self.best]:
            return z_value(pvalue)
        return min(z_value(pvalue), float(local[self.best]))

    @property
    def global_z_error(self) -> float | None:
        """The Monte-Carlo standard error of `global_z`; None for a bound."""
        return found.z_error if (found := self._global) else None

    @property
    def effective_toys(self) -> float | None:
        """The toys that reach the data at any mass; if weighted, how many they are worth."""
        return found.effective if (found := self._global) else None

    @property
    def global_is_bound(self) -> bool:
        """Whether the toys fall short of the data, so that `global_z` is a 95% CL lower bound."""
        return found.is_bound if (found := self._global) else False

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`, and the limits of the first."""
        local = zip_longest(*(run.local_weighted for run in runs))
        return replace(
            self,
            local_weighted=tuple(map(WeightedToys.joined, local)),
            samples=np.vstack([run.samples for run in runs]),
            failed=sum(run.failed for run in runs),
            weighted=WeightedToys.joined([run.weighted for run in runs]),
        )

    def tables(self) -> list[Table]:
        """Return the table of the masses."""
        cells = {"mass": [f"{mass:g}" for mass in self.masses], **self._significances()}
        if first := next(filter(None, self.limits), None):
            if self.statistics is not None:
                observed = [
                    limit_text(each.observed, each.observed_error) if each else limit_text(None)
                    for each in self.limits
                ]
                cells[f"{100 * first.cl:.4g}% limit"] = observed
            expected = [
                limit_text(each.expected[2], each.expected_errors[2]) if each else limit_text(None)
                for each in self.limits
            ]
            cells[f"expected {100 * first.cl:.4g}% limit"] = expected
            cells["limit by"] = [each.method if each else "" for each in self.limits]
        if any(self.reasons):
            cells["remark"] = [each or "" for each in self.reasons]
        words = [i for i, name in enumerate(cells) if name in ("limit by", "remark")]
        rows = list(zip(*cells.values(), strict=True))
        name = self.provenance.settings.get("parameter")
        title = f"Mass scan of {name}" if name else "Mass scan"
        return [Table(title, list(cells), rows, self._heading(), text_columns=words)]

    def _significances(self) -> dict[str, list[str]]:
        def sigmas(values: Any, bounds: Any, errors: Any) -> list[str]:
            texts = map(z_text, values, bounds, errors)
            return [each.removeprefix("z ").removeprefix("= ") for each in texts]

        if self.statistics is None:
            found = sigmas(self.expected_z, self.expected_is_bound, self.expected_z_errors)
            return {"expected z": [each.replace("unknown", "-") for each in found]}
        # Without an excess, a fit may end a rounding error away from 0.
        strengths = (self.statistics != 0) * np.asarray(self.strengths)
        pvalues = zip(np.asarray(self.local_pvalues), self._local, strict=True)
        cells = {
            "strength": [limit_text(each) for each in strengths],
            "local p": [
                "< " * toys.is_bound + number(p, 2) if toys else number(p, 3) for p, toys in pvalues
            ],
            "z": sigmas(self.local_z, self.local_is_bound, self.local_z_errors),
        }
        missing = np.isnan(self.statistics)
        return {name: np.where(missing, "-", own).tolist() for name, own in cells.items()}

    @property
    def excess(self) -> str | None:
        """The largest excess in words, with its local and global significance."""
        if self.best is None or (z := self.local_z) is None:
            return None
        local = z_text(z[self.best], self.local_is_bound[self.best], self.local_z_errors[self.best])
        parts = [f"local {local}"]
        if self.method:
            parts.append(
                f"global {z_text(self.global_z, self.global_is_bound, self.global_z_error)}"
            )
        return f"largest excess at {self.best_mass:g}: {', '.join(parts)}"

    def _heading(self) -> list[str]:
        if self.excess is None:
            return [*self.notes]
        if not (found := self._estimate(None)):
            return [self.excess, "no global p-value: it needs toys", *self.notes]
        pvalue, ends = pvalue_texts(found.pvalue, found.interval)
        if self.method != "toys":
            pvalue = number(self.global_pvalue, 2)
        overall = (
            f"global p {'<' if self.global_is_bound else '='} {pvalue}, by "
            f"{self.method}; {ends} from {found.basis}, {found.failed} failed"
        )
        return [self.excess, overall, *self.notes]
