"""What defines a model, and so anything that holds one."""

from typing import Any

import numpy as np

from hepgof.identity import Identity, identify, rounded
from hepgof.models.factors.histfactory import Template
from hepgof.models.factors.rotated import Rotated
from hepgof.models.factors.shaped import Shaped
from hepgof.models.model import Model

PROBE_BITS = 8
"""Starting values come from rough fits, of which machines share only the first digits."""


def identity(thing: Any) -> Identity:
    """Identify models, users' functions, or anything made of them."""
    return identify(thing, {Model: _definition, Template: _sample, Shaped: _curve, Rotated: _curve})


def fingerprint(thing: Any) -> str:
    """Return a short hash of `identity`, on which machines agree."""
    return identity(thing).digest()


def _definition(model: Model) -> tuple[Any, ...]:
    """List what a model was built from. The numbers inside its curves show in its rates."""
    low, high = model.limits[:2]
    probes = np.clip(rounded(model.probes, PROBE_BITS), low, high)
    with np.errstate(all="ignore"):
        rates = model.objective.expected(np.where(model.fixed, model.probes, probes))
    parameters = repr(model.parameters), model.pois, model.fixed, low, high, model.constraints
    return model.parts, model.choices, parameters, rates


def _curve(curve: Shaped | Rotated) -> str:
    return identify(curve).structure


def _sample(sample: Template) -> tuple[Any, ...]:
    """Take the modifiers together: one by one they would cost more than a fit."""
    names = repr([(each.kind, each.name, each.parameters) for each in sample.modifiers])
    data = [each.data for each in sample.modifiers if each.data is not None]
    return vars(sample) | {"modifiers": names}, np.concatenate([[], *data], axis=None)
