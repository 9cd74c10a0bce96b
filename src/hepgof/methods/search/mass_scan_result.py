"""The result of a mass scan: its local and global p-values, and its table."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import special

from hepgof.arrays import Bools, Floats
from hepgof.methods.result import Provenance, Result, since
from hepgof.methods.search.limit import Limit
from hepgof.methods.search.significance import z_value
from hepgof.methods.search.wording import limit_text, z_text
from hepgof.tables import Table, interval, number
from hepgof.toys.pvalues import DEVIANCE_TIE, beyond_all, pvalue_or_bound, tail

ENOUGH = 10
"""With fewer toys than this beyond the data, they have run out."""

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
        ``q0`` for each background-only toy and mass, and how many toys were not fitted.
    limits
        The `Limit` at each mass; empty if they were not asked for.
    reasons
        For each mass, what is missing there and why, or None.
    asymptotic
        Whether the background has enough events at every mass to count up-crossings.
    confident
        Whether bounds hold at 95% CL. A file of format 1 keeps its ``1 / (N + 1)``: 63%.
    expected_z, expected_is_bound
        If blind: the median local significance of a signal of strength 1 at each mass, and
        where that is a lower bound, at 95% CL.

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
    asymptotic: bool = field(default=True, metadata=since(2))
    expected_z: Floats | None = field(default=None, metadata=since(2))
    expected_is_bound: Bools | None = field(default=None, metadata=since(2))
    notes: tuple[str, ...] = field(default=(), metadata=since(2))
    confident: bool = field(default=False, metadata=since(2))

    derived = (
        *("local_pvalues", "local_z", "local_is_bound", "best_mass"),
        *("global_pvalue", "global_z", "global_is_bound", "method"),
    )

    @property
    def _by_toys(self) -> Bools:
        return self.sparse & bool(len(self.samples))

    @property
    def local_pvalues(self) -> Floats | None:
        """The p-value at each mass: asymptotic, or where `sparse` from the toys if any were run."""
        if self.statistics is None:
            return None
        pairs = zip(self.samples.T, self.statistics, strict=True)
        by_toys = [pvalue_or_bound(toys, q, self.confident) for toys, q in pairs]
        return np.asarray(np.where(self._by_toys, by_toys, special.ndtr(-np.sqrt(self.statistics))))

    @property
    def local_z(self) -> Floats | None:
        """The local significances."""
        if self.statistics is None or (pvalues := self.local_pvalues) is None:
            return None
        by_toys = np.maximum(-special.ndtri(pvalues), 0)
        return np.where(self._by_toys, by_toys, np.sqrt(self.statistics))

    @property
    def local_is_bound(self) -> Bools:
        """Where no toy reaches the data, so that `local_z` is a lower bound, at 95% CL."""
        if self.statistics is None or not len(self.samples):
            return np.zeros(self.masses.size, dtype=bool)
        return np.asarray(self.sparse & (self.samples.max(axis=0) < self.statistics - DEVIANCE_TIE))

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
    def _largest(self) -> tuple[Floats, float]:
        """The largest statistic of each toy, and that of the data."""
        assert self.statistics is not None
        return np.nanmax(self.samples, axis=1), float(self.statistics[self.best])

    @property
    def method(self) -> str | None:
        """Where `global_pvalue` comes from: ``"toys"``, ``"up-crossings"``, or None."""
        if not len(self.samples):
            return None
        toys, largest = self._largest
        enough = np.count_nonzero(toys >= largest - DEVIANCE_TIE) >= ENOUGH
        by_toys = enough or largest < 4 * REFERENCE or self.upcrossing_pvalue is None
        return "toys" if by_toys else "up-crossings"

    @property
    def upcrossing_pvalue(self) -> float | None:
        """The global p-value of Gross and Vitells (arXiv:1005.1891), an upper bound.

        It rests on the asymptotic formula, and is None if that fails at any mass.
        """
        if not len(self.samples) or not self.asymptotic or self.sparse.any():
            return None
        above, largest = self.samples[:, ~np.isnan(self.samples[0])] > REFERENCE, self._largest[1]
        crossings = (above[:, 1:] & ~above[:, :-1]).sum(axis=1).mean()
        local = float(special.ndtr(-math.sqrt(largest)))
        bound = local + crossings * math.exp((REFERENCE - largest) / 2)
        return float(min(bound, local * above.shape[1], 1.0))

    @property
    def global_pvalue(self) -> float | None:
        """The probability without signal of so large a statistic at any mass; None without toys."""
        return (
            pvalue_or_bound(*self._largest, self.confident)
            if self.method == "toys"
            else self.upcrossing_pvalue
        )

    @property
    def global_z(self) -> float | None:
        """The global significance, which is at most the local one."""
        pvalue, local = self.global_pvalue, self.local_z
        if pvalue is None or local is None:
            return None
        return min(z_value(pvalue), float(local[self.best]))

    @property
    def global_is_bound(self) -> bool:
        """Whether no toy reaches the data, so that `global_z` is a lower bound, at 95% CL."""
        return self.method == "toys" and beyond_all(*self._largest)

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`, and the limits of the first."""
        samples = np.vstack([run.samples for run in runs])
        return replace(self, samples=samples, failed=sum(run.failed for run in runs))

    def tables(self) -> list[Table]:
        """Return the table of the masses."""
        cells = {"mass": [f"{mass:g}" for mass in self.masses], **self._significances()}
        if first := next(filter(None, self.limits), None):
            if self.statistics is not None:
                observed = [limit_text(each.observed if each else None) for each in self.limits]
                cells[f"{100 * first.cl:.4g}% limit"] = observed
            expected = [limit_text(each.expected[2] if each else None) for each in self.limits]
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
        def column(values: Any, bounds: Any, sign: str, text: Callable[[float], str]) -> list[str]:
            pairs = zip(values, bounds, strict=True)
            return ["-" if math.isnan(v) else sign * bool(bound) + text(v) for v, bound in pairs]

        sigmas, bounds = "{:.2f}".format, self.local_is_bound
        if self.statistics is None:
            return {"expected z": column(self.expected_z, self.expected_is_bound, "> ", sigmas)}
        # Without an excess, a fit may end a rounding error away from 0.
        strengths = (self.statistics != 0) * np.asarray(self.strengths)
        return {
            "strength": column(strengths, bounds, "", limit_text),
            "local p": column(self.local_pvalues, bounds, "< ", lambda p: number(p, 3)),
            "z": column(self.local_z, bounds, "> ", sigmas),
        }

    @property
    def excess(self) -> str | None:
        """The largest excess in words, with its local and global significance."""
        if self.best is None or (z := self.local_z) is None:
            return None
        parts = [f"local {z_text(z[self.best], self.local_is_bound[self.best])}"]
        if self.method:
            parts.append(f"global {z_text(self.global_z, self.global_is_bound)}")
        return f"largest excess at {self.best_mass:g}: {', '.join(parts)}"

    def _heading(self) -> list[str]:
        if self.excess is None:
            return [*self.notes]
        if self.method is None:
            return [self.excess, "no global p-value: it needs toys", *self.notes]
        ends = tail(*self._largest, failed=self.failed).interval
        overall = (
            f"global p {'<' if self.global_is_bound else '='} {self.global_pvalue:.3g}, by "
            f"{self.method}; {len(self.samples) + self.failed} toys give {interval(ends)}, "
            f"{self.failed} failed"
        )
        return [self.excess, overall, *self.notes]
