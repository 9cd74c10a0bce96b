"""What defines a model, and so anything that holds one."""

from typing import Any

import numpy as np

from hepgof.identity import Identity, identify, rounded
from hepgof.models.channel import Channel
from hepgof.models.factors.histfactory import Template
from hepgof.models.factors.rotated import Rotated
from hepgof.models.factors.shaped import Shaped
from hepgof.models.problem import Problem

PROBE_BITS = 8
"""Starting values come from rough fits, of which machines share only the first digits."""


def identity(thing: Any) -> Identity:
    """Identify models, users' functions, or anything made of them."""
    return identify(
        thing, {Problem: _definition, Template: _sample, Shaped: _curve, Rotated: _curve}
    )


def fingerprint(thing: Any) -> str:
    """Return a short hash of `identity`, on which machines agree."""
    return identity(thing).digest()


def _definition(problem: Problem) -> tuple[Any, ...]:
    """List what a model was built from. The numbers inside its curves show in its rates."""
    low, high = problem.limits[:2]
    probes = np.clip(rounded(problem.probes, PROBE_BITS), low, high)
    with np.errstate(all="ignore"):
        rates = problem.objective.expected(np.where(problem.fixed, problem.probes, probes))
    parameters = (
        repr(problem.parameters),
        problem.pois,
        problem.fixed,
        low,
        high,
        problem.constraints,
    )
    # A grid holds only what the channel does, and what shows in the rates.
    channels = [
        (p.name, *p.axes, p.observed, p.blind, p.likelihood, *_terms(p)) for p in problem.parts
    ]
    return tuple(channels), problem.choices, parameters, rates


def _terms(channel: Channel) -> tuple[Any, ...]:
    labels = repr(
        [(term.name, term.role, term.member, len(term.factors)) for term in channel.terms]
    )
    return labels, *(factor for term in channel.terms for factor in term.factors)


def _curve(factor: Shaped | Rotated) -> tuple[Any, ...]:
    """List its names and any user's function, which may differ where no probe lies."""
    shaped = factor.original if isinstance(factor, Rotated) else factor
    return repr(factor.parameters), shaped.curve.code if isinstance(shaped, Shaped) else shaped


def _sample(sample: Template) -> tuple[Any, ...]:
    """Take the modifiers together: one by one they would cost more than a fit."""
    names = repr([(each.kind, each.name, each.parameters) for each in sample.modifiers])
    data = [each.data for each in sample.modifiers if each.data is not None]
    return names, repr(sample.settings), np.concatenate([sample.nominal, *data], axis=None)
