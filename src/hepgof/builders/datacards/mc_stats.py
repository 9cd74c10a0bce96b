"""autoMCStats: Barlow and Beeston's parameters for the statistical errors of templates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepgof.builders.datacards.card import Channel
from hepgof.builders.datacards.parameters import gaussian_bin, poisson_bin
from hepgof.builders.datacards.processes import at_start
from hepgof.models.factors.morphing import Linear, Process, Stack
from hepgof.parameters import Parameter

GROUP = "autoMCStats"
"""Combine's name for all these parameters together."""


def with_mc_stats(
    channel: Channel, processes: Sequence[Process], specs: Mapping[str, Parameter]
) -> tuple[Stack, list[Parameter]]:
    """Give each bin one parameter or, with few effective events, one for each process.

    That is decided once, at the starting values of the `specs`.
    """
    settings = channel.mc_stats
    if settings is None or settings.threshold < 0 or channel.counting:
        return Stack(tuple(processes), {}), []
    columns = channel.processes
    errors = np.sqrt(np.array([c.nominal.variances for c in columns if c.nominal]))
    scales, contents = at_start(processes, specs)
    scales *= [[settings.include_signal or not column.signal] for column in columns]
    totals, variances = (scales * contents).sum(axis=0), ((scales * errors) ** 2).sum(axis=0)

    added, pooled = [], {}
    scaled: list[dict[int, Linear]] = [{} for _ in columns]
    shifted: list[dict[int, str]] = [{} for _ in columns]
    for b in np.flatnonzero(variances).tolist():
        prefix = f"prop_bin{channel.name}_bin{b}"
        if _events(totals[b], variances[b]) > settings.threshold:
            pooled[b] = prefix
            added.append(gaussian_bin(prefix))
            continue
        for p in np.flatnonzero(errors[:, b]).tolist():
            name, content, error = f"{prefix}_{columns[p].name}", contents[p, b], errors[p, b]
            count = _events(content, error**2)
            # A single event has a content equal to its error, up to rounding.
            if content >= 0.999 * error and count <= settings.threshold:
                scaled[p][b] = Linear(name, slope=1 / count)
                added.append(poisson_bin(name, count))
            else:
                shifted[p][b] = name
                added.append(gaussian_bin(name))
    whole = (
        replace(process, errors=errors[p], scaled=scaled[p], shifted=shifted[p])
        for p, process in enumerate(processes)
    )
    return Stack(tuple(whole), pooled), [replace(spec, groups=(GROUP,)) for spec in added]


def _events(content: float, variance: float) -> float:
    """Return the nearest whole number of unweighted events with the same relative error."""
    return float(np.floor(0.5 + content**2 / variance))
