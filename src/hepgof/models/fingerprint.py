"""What defines a model, and so anything that holds one."""

from typing import Any

import numpy as np

from hepgof.identity import Identity, identify, rounded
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
    return problem.parts, problem.choices, parameters, rates


def _curve(curve: Shaped | Rotated) -> str:
    return identify(curve).structure


def _sample(sample: Template) -> tuple[Any, ...]:
    """Take the modifiers together: one by one they would cost more than a fit."""
    names = repr([(each.kind, each.name, each.parameters) for each in sample.modifiers])
    data = [each.data for each in sample.modifiers if each.data is not None]
    return vars(sample) | {"modifiers": names}, np.concatenate([[], *data], axis=None)
