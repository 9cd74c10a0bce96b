"""Where Combine clips a bin, and how far the corner is rounded.

In an empty bin the best fit often lies exactly on such a corner, where no Newton step
converges. Rounding it over a width ``w`` lowers the bin by at most ``4 w / 27``, and only
while that is between 0 and ``w``.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hepgof.builders.datacards.processes import at_start
from hepgof.models.factors.morphing import Stack
from hepgof.parameters import Parameter

REACH = 3e-3
"""The width in standard deviations of the nuisances that move the bin."""

SHARE = 5e-4
"""The largest width over the bin's starting total, which so changes by less than 1e-4."""


def with_rounding(stack: Stack, specs: Mapping[str, Parameter]) -> Stack:
    """Set the widths for each template, and for the totals that its own errors can empty."""
    scales, contents = at_start(stack.processes, specs)
    scales = np.where(scales == 0, 1.0, abs(scales))
    most = SHARE * (scales * contents).sum(axis=0)
    processes, variances = [], np.zeros(most.size)
    for process, scale in zip(stack.processes, scales, strict=True):
        reach = REACH * np.sqrt((process.morph.shifts**2).mean(axis=1).sum(axis=0))
        processes.append(replace(process, rounding=np.minimum(reach, most / scale)))
        if process.errors is not None:
            bins = list(process.shifted)
            variances[bins] += (scale * process.errors[bins]) ** 2
    widths = np.minimum(REACH * np.sqrt(variances), most)
    clipped = {b: float(widths[b]) for b in np.flatnonzero(widths).tolist()}
    return Stack(tuple(processes), stack.pooled, clipped)
