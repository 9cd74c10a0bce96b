"""Models made of other models: several categories, or a choice among them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

import numpy as np
from uhi.typing.plottable import PlottableHistogram

from hepgof.axes import is_histogram
from hepgof.builders.blinding import blinded, hold_hidden_signal
from hepgof.builders.histograms import from_histograms
from hepgof.builders.pyhf.workspaces import from_pyhf
from hepgof.builders.samples import Sample
from hepgof.errors import InputError
from hepgof.models.channel import Channel
from hepgof.models.choice import Choice, choice_key
from hepgof.models.envelope import Envelope
from hepgof.models.model import Model, compiled
from hepgof.models.problem import Problem
from hepgof.models.terms import Member, Term
from hepgof.parameters import merge_parameters
from hepgof.shapes import Shape


class PyhfModel(Protocol):
    """A ``pyhf.Model``, which is known by these and so needs no import of pyhf."""

    config: Any
    main_model: Any


ModelLike: TypeAlias = (
    Model | Envelope | PyhfModel | Mapping[str, Any] | Sample | PlottableHistogram | Sequence[Any]
)
"""What a method takes as its model.

A `Model` or an `Envelope` of models; a pyhf workspace, a ``pyhf.Model`` or a pair of that and
its data; or a prediction as for `from_histograms`.
"""

WHOLE = "model"
"""The name of a choice among whole models."""


def as_problem(
    source: Any,
    data: Any = None,
    fixed: Mapping[str, float | str | None] | None = None,
    **options: Any,
) -> Problem:
    """Return the model that a method's ``model``, ``data`` and ``fixed`` arguments describe.

    The `options` that are not None go to the function that builds it.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(source, tuple) and len(source) == 2 and hasattr(source[0], "main_model"):
        source, data = source
    if isinstance(source, Envelope | Model | Problem):
        blind = options.pop("blind", None)
        if options:
            raise InputError(f"pass {' and '.join(options)} when you build the model")
        problem = compiled(source) if isinstance(source, Model) else source
        problem = _choice_among(problem) if isinstance(problem, Envelope) else problem
        # Hidden first, so that other data are not read there either.
        problem = problem if blind is None else blinded(problem, blind)
        return (problem if data is None else problem.with_data(data)).fix(fixed)
    if hasattr(source, "main_model") or (
        isinstance(source, Mapping) and not _holds_histograms(source)
    ):
        if options.pop("likelihood", "poisson") != "poisson":
            raise InputError("a pyhf model has the Poisson likelihood")
        return compiled(from_pyhf(source, data, **options)).fix(fixed)
    if data is None:
        raise InputError(
            "expected a hepgof.Model, a pyhf workspace, a pyhf.Model with its data, or a "
            f"predicted histogram with the data; got {type(source).__name__} alone"
        )
    return compiled(from_histograms(source, data, **options)).fix(fixed)


def _holds_histograms(source: Mapping[str, Any]) -> bool:
    return any(
        is_histogram(each) or isinstance(each, tuple | Sample | Shape) for each in source.values()
    )


def combine(models: Iterable[ModelLike] | Mapping[str, ModelLike]) -> Model:
    """Join models of separate data into one.

    Parameters are shared by name: those of interest, which are all kept, the nuisances and
    every named `Floating`. A background's own parameters start with the name of their channel,
    so they stay apart. Channels of the same name get the suffixes ``_1``, ``_2``, ...

    Parameters
    ----------
    models
        A list of models or workspaces. In a dictionary, each key names the channel of
        a model that has one, and is put before the names of several.

    Examples
    --------
    >>> signal, background = ([10], [0, 1]), ([100], [0, 1])
    >>> years = {
    ...     year: hepgof.from_histograms(background, ([n], [0, 1]), signal=signal, name=year)
    ...     for year, n in (("2017", 110), ("2018", 130))
    ... }
    >>> round(hepgof.fit(hepgof.combine(years.values())).values["mu"], 2)
    2.0
    """
    if isinstance(models, Mapping):
        listed = [_named(as_problem(each), str(name)) for name, each in models.items()]
    else:
        listed = [as_problem(each) for each in models]
    if not listed:
        raise InputError("combine needs at least one model")
    uses = Counter(name for problem in listed for name in problem.channels)
    listed = [
        _renamed(problem, {name: f"{name}_{i}" for name in problem.channels if uses[name] > 1})
        for i, problem in enumerate(listed, 1)
    ]
    users = Counter(name for problem in listed for name in problem.parameters)
    shared = {name for name, count in users.items() if count > 1}
    choices = [choice.without(shared) for problem in listed for choice in problem.choices]
    if sum(choice.name == WHOLE for choice in choices) > 1:
        raise InputError("only one of the combined models may be an envelope of whole models")
    whole = Problem(
        [part for problem in listed for part in problem.parts],
        merge_parameters([spec for problem in listed for spec in problem.specs]),
        pois=_all_pois(listed),
        choices=choices,
        notes=list(dict.fromkeys(note for problem in listed for note in problem.notes)),
    )
    return Model(hold_hidden_signal(whole))


def _all_pois(problems: Iterable[Problem]) -> list[str]:
    return list(dict.fromkeys(name for problem in problems for name in problem.pois))


def _named(problem: Problem, name: str) -> Problem:
    return _renamed(
        problem,
        {old: name if len(problem.parts) == 1 else f"{name}_{old}" for old in problem.channels},
    )


def _renamed(problem: Problem, channels: Mapping[str, str]) -> Problem:
    """Rename channels, with the parameters and the envelopes that are named after them."""
    if not channels:
        return problem
    keys = {choice_key(old): choice_key(new) for old, new in channels.items()}

    def rename(name: str) -> str:
        old = next((old for old in channels if name.startswith(f"{old}.")), None)
        return keys.get(name, name) if old is None else channels[old] + name.removeprefix(old)

    parts = [
        replace(
            part,
            name=channels.get(part.name, part.name),
            terms=tuple(term.renamed(rename) for term in part.terms),
        )
        for part in problem.parts
    ]
    choices = [
        replace(
            choice,
            name=channels.get(choice.name, choice.name),
            own=tuple(frozenset(map(rename, own)) for own in choice.own),
            channels=tuple(channels.get(name, name) for name in choice.channels),
        )
        for choice in problem.choices
    ]
    specs = [replace(spec, name=rename(spec.name)) for spec in problem.specs]
    return Problem(
        parts, specs, pois=[*map(rename, problem.pois)], choices=choices, notes=problem.notes
    )


def _choice_among(envelope: Envelope) -> Problem:
    """Return the model in which a choice picks one of the envelope's whole models."""
    if any(
        isinstance(member, Shape | Sample) or is_histogram(member)
        for member in envelope.members.values()
    ):
        raise InputError("an envelope of shapes or templates is a background: pass it to spectrum")
    members = {name: as_problem(member) for name, member in envelope.members.items()}
    require_same_data(members)
    if any(problem.choices for problem in members.values()):
        raise InputError("a member of an envelope of models may not hold an envelope itself")
    pois = _all_pois(members.values())
    if any(problem.pois and {*problem.pois} != {*pois} for problem in members.values()):
        raise InputError(f"the members have different parameters of interest: {pois}")
    # A nuisance is common to the members only if they all describe it alike.
    variants = Counter(
        spec.name for spec in {spec for problem in members.values() for spec in problem.specs}
    )
    terms: dict[str, list[Term]] = {}
    specs, own = [], []
    for position, (name, problem) in enumerate(members.items()):
        names = {
            n: n if variants[n] == 1 or n in pois else f"{name}.{n}" for n in problem.parameters
        }
        member = Member(choice_key(WHOLE), position)
        for part in problem.parts:
            renamed = (term.renamed(lambda n: names.get(n, n)) for term in part.terms)  # noqa: B023
            terms.setdefault(part.name, []).extend(replace(each, member=member) for each in renamed)
        specs += [replace(spec, name=names[spec.name]) for spec in problem.specs]
        own.append(frozenset(names.values()) - {*pois})
    first = next(iter(members.values()))
    return Problem(
        [replace(part, terms=tuple(terms[part.name])) for part in first.parts],
        merge_parameters(specs),
        pois=pois,
        choices=[
            Choice(WHOLE, tuple(members), tuple(own), tuple(first.channels), envelope.penalty)
        ],
        notes=first.notes,
    )


def require_same_data(problems: Mapping[str, Problem]) -> None:
    """Refuse models that do not describe the same observations in the same way."""
    (label, first), *others = problems.items()
    for name, problem in others:
        if problem.channels != first.channels:
            raise InputError(
                f"{name} has the channels {problem.channels} and {label} has {first.channels}"
            )
        for ours, theirs in zip(problem.parts, first.parts, strict=True):
            if difference := _difference(ours, theirs):
                raise InputError(
                    f"the data of {name} and {label} differ in channel {ours.name!r}: {difference}"
                )


def _difference(a: Channel, b: Channel) -> str | None:
    if a.size != b.size:
        return f"{a.size} and {b.size} bins"
    if not np.array_equal(a.blind, b.blind):
        return "other bins are blind"
    if not (same := np.isclose(a.observed, b.observed, rtol=1e-12, atol=0, equal_nan=True)).all():
        i = int(same.argmin())
        return f"bin {i} holds {a.observed[i]:g} and {b.observed[i]:g}"
    return None if a.likelihood.matches(b.likelihood) else "their likelihoods or variances differ"
