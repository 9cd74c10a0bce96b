"""Histograms as samples, with their statistical uncertainty if they store one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepgof.arrays import Floats, require_counts, require_finite
from hepgof.axes import Axis, Histogram
from hepgof.models.factors.histfactory import Modifier
from hepgof.models.weights import signs, summed_scale
from hepgof.parameters import Constraint, Parameter

TRACE = 1e-3
"""The effective entries put into an empty bin: too few to show, but something to multiply."""


class Nuisances(NamedTuple):
    """The statistical uncertainty of some templates.

    Attributes
    ----------
    modifier
        Goes on each of the templates.
    nominals
        Their flat values, to be used in place of the histograms' own.
    """

    modifier: Modifier
    specs: list[Parameter]
    nominals: list[Floats]


def require_template(template: Histogram, axes: Sequence[Axis], what: str) -> None:
    """Refuse a histogram that cannot describe data with these `axes`."""
    template.require_axes(tuple(axes), what)
    require_finite(template.values, what)
    if template.weighted and template.variances is not None:
        require_counts(template.variances, f"the variances of {what}")


def statistical_nuisances(
    name: str, templates: Sequence[Histogram], *, fill: bool = True
) -> Nuisances:
    """Give simulated templates one factor in each bin, ``name[bin]``, which they share.

    This is the light form of Barlow and Beeston. The auxiliary datum is the number of
    effective entries of the templates' sum, under a Poisson constraint.

    Parameters
    ----------
    templates
        Weighted histograms with the same axes.
    fill
        Whether events may be expected where the simulation has none, or where its weights
        happen to cancel. Such a bin gets a `TRACE` of an entry and a datum of 0. Without
        `fill` its factor is fixed, as suits a signal, which is empty away from its peak.
    """
    values = np.array([each.values for each in templates])
    variances = np.array(
        [np.zeros(t.values.shape) if t.variances is None else t.variances for t in templates]
    )
    total, variance = values.sum(axis=0), variances.sum(axis=0)
    uncertain = variances.reshape(len(templates), -1).any(axis=1)
    scale, shares = np.ones(total.shape), np.zeros(values.shape)
    if uncertain.any():
        scale, shares[uncertain] = summed_scale([*values[uncertain]], [*variances[uncertain]])
        # Templates without variances add to the contents, and nothing to the error.
        exact, rest = values[~uncertain].sum(axis=0), abs(values[uncertain].sum(axis=0))
        rest = np.maximum(rest, 1 / scale)
        scale = scale * np.where(exact != 0, abs(total) / rest, 1).clip(TRACE)

    sign = signs(total, variance) if fill else np.sign(total)
    entries = sign * total * scale
    empty = entries < TRACE
    filled = empty & fill & uncertain.any()
    fixed = ~filled & (empty | (variance == 0) & (total != 0))
    nominals = np.where(filled, shares * sign * TRACE / scale, values)
    sizes = np.where(empty, TRACE, entries)
    data = np.where(filled, 0.0, sizes)
    specs = [
        _factor(f"{name}[{i}]", data.item(i), sizes.item(i), fixed=fixed.item(i))
        for i in range(total.size)
    ]
    errors = (abs(nominals.sum(axis=0)) / np.sqrt(sizes)).ravel()
    modifier = Modifier("shapesys", name, tuple(spec.name for spec in specs), errors)
    return Nuisances(modifier, specs, [each.ravel() for each in nominals])


def _factor(name: str, datum: float, size: float, *, fixed: bool) -> Parameter:
    # The lower bound is pyhf's. An upper one would cap what a nearly empty bin can hold.
    return Parameter(name, 1.0, 1e-10, fixed=fixed, constraint=Constraint("poisson", datum, size))
