"""Histograms as samples, with their statistical uncertainty if they store one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepgof.arrays import require_counts, require_finite
from hepgof.axes import Axis, Histogram


def template_spec(
    name: str, template: Histogram, axes: Sequence[Axis], staterror: str, what: str
) -> dict[str, Any]:
    """Return the pyhf sample dictionary of a template."""
    template.require_axes(tuple(axes), what)
    require_finite(template.values, what)
    modifiers = []
    if template.weighted and template.variances is not None:
        require_counts(template.variances, f"the variances of {what}")
        errors = np.sqrt(template.variances).ravel()
        modifiers.append({"name": staterror, "type": "staterror", "data": errors})
    return {"name": name, "data": template.values.ravel(), "modifiers": modifiers}
