"""Does the choice of background bias the signal, and do the intervals cover?"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Floats, as_floats, require_finite
from hepgof.axes import is_histogram
from hepgof.builders.blinding import unblinded
from hepgof.builders.combine import ModelLike, as_problem, require_same_data
from hepgof.builders.variations import (
    background_channels,
    with_backgrounds,
)
from hepgof.errors import FitError, InputError, unknown
from hepgof.fitting.observed import fit_observed
from hepgof.methods.bias.rebuilding import rebuilders
from hepgof.methods.bias.result import BiasRow, BiasStudy
from hepgof.methods.bias.toys import BiasToys
from hepgof.methods.measured import released
from hepgof.methods.result import provenance
from hepgof.models.channel import Blind
from hepgof.models.envelope import read_penalty
from hepgof.models.fingerprint import fingerprint
from hepgof.models.model import Model
from hepgof.models.problem import Problem
from hepgof.shapes import Shape
from hepgof.toys.runner import Running, check_flags, check_toys, run_toys

REBUILT_BLOCK = 8


def bias_study(
    model: ModelLike,
    *,
    truths: Iterable[Any] | Mapping[str, Any] | None = None,
    injected: ArrayLike | None = None,
    parameter: str | None = None,
    toys: int = 2000,
    singles: bool = False,
    penalties: Iterable[float | str] = (),
    pull: str = "facing",
    rebuild: Callable[[Any], Any] | Iterable[Any] | None = None,
    rule: str | None = None,
    seed: int = 0,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    **running: Unpack[Running],
) -> BiasStudy:
    """Fit toys from several true backgrounds, and measure the signal's pull and coverage.

    Each truth is fitted to the data with the signal strength fixed at the injected value.
    With blind data that fit sees only the sidebands, and the toys cover the whole range.
    The pull is the fitted minus the true strength, over the side of the 68% interval that
    faces the truth. The strength's bounds are lifted, since a bound would pile up the pulls.
    The verdict rests on `BiasRow.bias`, which unlike the mean pull holds with few events.

    Parameters
    ----------
    truths
        By default each member of the envelope; where a category lacks it, that one's best.
        Otherwise a list, or a dictionary that names them, of members' names, shapes,
        templates, whole models, or mappings from channels to members, shapes or templates.
    injected
        The true values; for a strength, by default 0 and 1.
    parameter
        By default the parameter of interest. The others are profiled. One that is no
        strength, such as a mass, keeps its bounds.
    singles
        Also fit the toys with each member alone.
    penalties
        Also fit the toys with each of these penalties in place of the envelope's own.
    pull
        ``"half"`` divides by half the interval's width instead.
    rebuild
        Also repeat the choice of the background inside each toy. This is a function from
        a toy's ``(counts, edges)`` to a shape or an `Envelope`; or a list of families, for
        `build_envelope` with asymptotic p-values, and with the model's signal and blind bins.
        In several dimensions ``edges`` is a list, as from `numpy.histogramdd`, and the families
        climb a grid. For a transfer factor the function gets two such pairs: pass and fail.
    rule
        The rule of `build_envelope` for a list of families in `rebuild`.
    model, toys, seed, fixed, blind, **running
        As for `gof`.

    Examples
    --------
    >>> signal = Gaussian(125, 1.5, events=150)
    >>> model = hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw(), signal=signal)
    >>> hepgof.bias_study(model, injected=[1], toys=1000).passed
    True
    """
    check_flags(singles=singles)
    check_toys(toys, seed, running, least=2)
    if pull not in ("facing", "half"):
        raise unknown("pull", pull, ("facing", "half"))
    strengths = as_floats((0, 1) if injected is None else injected, "injected").ravel()
    require_finite(strengths, "injected", "entry")
    problem = as_problem(model, None, fixed, blind=blind)
    cases = _truths(problem, truths, blind)
    if not cases or not strengths.size:
        raise InputError("a bias study needs at least one truth and one injected signal")
    if (parameter := parameter or problem.poi) is None:
        raise InputError(
            "the model has no parameter of interest: add a signal, or name a parameter"
        )
    bounds = _bounds(problem, parameter, None if injected is None else strengths)
    penalties = [read_penalty(each) for each in penalties]
    procedures = rebuilders(problem, rebuild, rule)

    rows: list[BiasRow] = []
    failures = {}
    for t, (name, case) in enumerate(cases.items()):
        for k, strength in enumerate(strengths.tolist()):
            place = f"truth {name!r} at {parameter} = {strength:g}"
            truth = case.fix({parameter: strength})
            try:
                point = fit_observed(truth).best.values
                expected = _expected(truth, point)
            except FitError as error:
                failures[place] = str(error)
                continue
            whole, _ = released(unblinded(problem, expected), parameter, fixed)
            whole = whole.within(parameter, *bounds)
            fits = _fits(whole, penalties, singles)
            # Released, so that an auxiliary datum of the parameter is drawn anew.
            truth = unblinded(truth, expected).fix({parameter: None})
            task = BiasToys.of(truth, point, fits, parameter, strength, pull, procedures)
            block = REBUILT_BLOCK if procedures else whole.block
            found = run_toys(task, toys, seed, block, (t, k), **running).stacked
            labels = [*fits, *["rebuilt"] * bool(procedures)]
            for i, label in enumerate(labels):
                try:
                    rows.append(_row(name, strength, label, i, found, toys))
                except FitError as error:
                    if label not in _members(whole):
                        raise
                    failures[f"{place}, fitted with {label!r}"] = str(error)
    if not rows:
        raise FitError("; ".join(f"{place}: {reason}" for place, reason in failures.items()))
    settings = {"truths": list(cases), "injected": strengths.tolist(), "fits": labels, "pull": pull}
    settings |= {} if parameter == problem.poi else {"parameter": parameter}
    settings |= {"rebuild": fingerprint(procedures)} if procedures else {}
    record = provenance("bias_study", problem, *cases.values(), seed=seed, **settings)
    return BiasStudy(tuple(rows), record, failures)


def _bounds(problem: Problem, parameter: str, injected: Floats | None) -> tuple[float, float]:
    """Return the bounds in the toys' fits: none for a strength, in which the rates are linear."""
    spec = problem.specs[problem.column(parameter)]
    if parameter == problem.poi or math.isinf(spec.scale):
        return -math.inf, math.inf
    if injected is None or not ((spec.low <= injected) & (injected <= spec.high)).all():
        raise InputError(
            f"injected= must give true values of {parameter!r} within [{spec.low:g}, {spec.high:g}]"
        )
    return spec.low, spec.high


def _members(problem: Problem) -> list[str]:
    return list(dict.fromkeys(c.members[i] for c in problem.choices for i in c.allowed))


def _with_member(problem: Problem, member: str) -> Problem:
    if member not in _members(problem):
        raise unknown("member", member, _members(problem))
    return problem.choose({c.name: member for c in problem.choices if member in c.members})


def _truths(
    problem: Problem, truths: Iterable[Any] | Mapping[str, Any] | None, blind: Blind
) -> dict[str, Problem]:
    def build(truth: Any) -> Problem:
        if isinstance(truth, Model):
            hidden = as_problem(truth, blind=blind)
            require_same_data({"the model": problem, "a truth": hidden})
            return hidden
        if isinstance(truth, str):
            return _with_member(problem, truth)
        each = (
            truth
            if isinstance(truth, Mapping)
            else dict.fromkeys(background_channels(problem), truth)
        )
        members = {name: part for name, part in each.items() if isinstance(part, str)}
        others = {name: part for name, part in each.items() if name not in members}
        return (problem if each and not others else with_backgrounds(problem, others)).choose(
            members or None
        )

    if truths is None:
        return {name: build(name) for name in _members(problem)} or {"the model": problem}
    if isinstance(truths, str | Shape | Model) or is_histogram(truths):
        truths = [truths]
    if not isinstance(truths, Mapping):
        listed = list(truths)
        names = [
            str(t) if isinstance(t, str | Shape) else f"truth {i}" for i, t in enumerate(listed)
        ]
        truths = dict(zip(names, listed, strict=True))
    return {str(name): build(truth) for name, truth in truths.items()}


def _expected(truth: Problem, point: Floats) -> Floats:
    expected = truth.objective.expected(point)[0]
    if (bad := truth.counted & ~(expected >= 0)).any():
        raise FitError(f"it is negative in the blind {truth.locate(int(bad.argmax()))}")
    return np.asarray(expected)


def _fits(problem: Problem, penalties: Sequence[Any], singles: bool) -> dict[str, Problem]:
    fits = {"envelope" if problem.choices else "the model": problem}
    for penalty in penalties:
        choices = tuple(replace(choice, penalty=penalty) for choice in problem.choices)
        label = penalty if isinstance(penalty, str) else f"{penalty:g}"
        fits[f"envelope, penalty {label}"] = problem.variant(choices=choices)
    return fits | {name: _with_member(problem, name) for name in _members(problem) if singles}


def _row(
    truth: str, injected: float, fit: str, i: int, found: Mapping[str, Any], toys: int
) -> BiasRow:
    fitted, pulls, rises, errors = found[f"numbers {i}"].T
    if pulls.size < 2:
        raise FitError(f"{toys - pulls.size} of {toys} toys of {truth!r} failed with {fit!r}")
    wins = Counter(found[f"winners {i}"].tolist())
    return BiasRow(
        truth,
        injected,
        fit,
        fitted,
        pulls,
        rises,
        dict(wins.most_common()),
        toys - pulls.size,
        errors,
    )
