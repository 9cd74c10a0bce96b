"""What are the best parameters for each of many datasets?"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Unpack

from numpy.typing import ArrayLike

from hepgof.arrays import Bools, Floats
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.fitting.minimise import Precision
from hepgof.fitting.minuit import held_by_bound
from hepgof.fitting.search import profile
from hepgof.methods.result import Provenance, Result, provenance, since
from hepgof.models.channel import Blind
from hepgof.models.problem import Problem
from hepgof.tables import Table, listed, rounded
from hepgof.toys.blocks import Outcome
from hepgof.toys.runner import Running, check_running, run_rows


@dataclass(frozen=True, eq=False, repr=False)
class ManyFits(Result):
    """Fits to many datasets.

    Attributes
    ----------
    values
        Of shape ``(datasets, parameters)``, in the order of `parameters`.
    deviance, converged
        One entry for each dataset.
    choice
        For each envelope, the name of the best member in each dataset; or None.
    at_bound
        For each parameter that ever ended at a bound, in how many datasets it did.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 11.0], errors=2**0.5)
    >>> result = hepgof.fit_many(model, [[1.0, 3.0], [10.0, 20.0]])
    >>> result.converged.tolist(), result.deviance.round(3).tolist()
    ([True, True], [1.0, 25.0])
    """

    parameters: tuple[str, ...]
    values: Floats
    deviance: Floats
    converged: Bools
    choice: dict[str, list[str]] | None
    provenance: Provenance
    at_bound: dict[str, int] = field(default_factory=dict, metadata=since(2))

    def tables(self) -> list[Table]:
        """Return the mean and the spread of each parameter."""
        good = self.values[self.converged].T if self.converged.any() else ()
        rows = [
            (n, rounded(v.mean(), v.std()), rounded(v.std(), v.std()))
            for n, v in zip(self.parameters, good, strict=False)
        ]
        heading = describe_many(self.converged, self.at_bound)
        return [Table("Fits to many datasets", ("parameter", "mean", "spread"), rows, heading)]


def describe_many(converged: Bools, resting: Mapping[str, int]) -> list[str]:
    """Say how many fits converged, and how many ended at a bound."""
    counts = [f"{name} in {count}" for name, count in resting.items()]
    heading = [f"{converged.sum()} of {converged.size} fits converged"]
    return heading + [f"at a bound: {listed(counts)}"] * bool(counts)


def count_resting(problem: Problem, resting: Bools) -> dict[str, int]:
    """Count the rows of `at_bound` by parameter."""
    return {problem.specs[i].name: n for i, n in enumerate(resting.sum(axis=0).tolist()) if n}


def fit_many(
    model: ModelLike,
    datasets: ArrayLike,
    *,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    minimizer: str = "batched",
    **running: Unpack[Running],
) -> ManyFits:
    """Fit many datasets in one batch, each starting from the fit to the model's own data.

    Parameters
    ----------
    model, fixed, blind, minimizer
        As for `fit`.
    datasets
        One row for each dataset, laid out as `Model.data`. Rows of counts alone keep
        the model's auxiliary data.
    **running
        As for `gof`.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 11.0], errors=2**0.5)
    >>> hepgof.fit_many(model, [[1.0, 3.0], [10.0, 20.0]]).values.round(3).tolist()
    [[2.0], [15.0]]
    """
    check_running(running)
    problem = as_problem(model, None, fixed, blind=blind)
    data, precision = problem.datasets(datasets), Precision.named(minimizer)
    start = profile(problem, problem.observed, problem.start[None]).values

    def fit_rows(rows: Floats) -> Outcome:
        fitted = profile(problem, rows, start, None, precision)
        return Outcome(
            {
                "values": fitted.values,
                "deviance": fitted.deviance,
                "converged": fitted.converged,
                "resting": held_by_bound(problem, fitted.values, rows),
            }
        )

    found = run_rows(fit_rows, data, problem.block, **running).stacked
    picks = {
        c.name: [c.members[int(i)] for i in found["values"][:, problem.index[c.key]]]
        for c in problem.choices
    }
    return ManyFits(
        parameters=tuple(problem.parameters),
        values=problem.quoted(found["values"])[:, : len(problem.specs)],
        deviance=found["deviance"],
        converged=found["converged"],
        choice=picks or None,
        provenance=provenance("fit_many", problem, minimizer=minimizer),
        at_bound=count_resting(problem, found["resting"]),
    )
