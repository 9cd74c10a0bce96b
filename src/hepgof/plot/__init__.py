"""Plots of results, in the current Matplotlib or mplhep style.

Each takes a result, draws on ``ax`` (by default a new figure) and returns the axes. None
shows anything from a blind bin, and none computes a fit. All take the keywords of `Labels`.

Plots of binned data take ``rebin``, which changes only the display: a factor, or some of the
edges. A merged bin that holds a blind one is blind.
"""

from hepgof.plot.catalogue import figures
from hepgof.plot.contours import contour
from hepgof.plot.distributions import comparison, gof, pvalues, significance, step
from hepgof.plot.grids import order_grid
from hepgof.plot.inference import limit, limits, local_pvalues, scan
from hepgof.plot.labels import Labels
from hepgof.plot.limit_table import limit_table
from hepgof.plot.maps import factor, residuals
from hepgof.plot.matrices import correlations
from hepgof.plot.ranking import breakdown, ranking
from hepgof.plot.regions import compatibility, prediction, region_pvalues, validation
from hepgof.plot.signals import subtracted, weighted_sum
from hepgof.plot.spectra import cumulatives, fit, members, orders
from hepgof.plot.stacks import stack, summary
from hepgof.plot.studies import bias, bias_matrix, coverage, nuisances, spurious

__all__ = [
    "Labels",
    "bias",
    "bias_matrix",
    "breakdown",
    "comparison",
    "compatibility",
    "contour",
    "correlations",
    "coverage",
    "cumulatives",
    "factor",
    "figures",
    "fit",
    "gof",
    "limit",
    "limit_table",
    "limits",
    "local_pvalues",
    "members",
    "nuisances",
    "order_grid",
    "orders",
    "prediction",
    "pvalues",
    "ranking",
    "region_pvalues",
    "residuals",
    "scan",
    "significance",
    "spurious",
    "stack",
    "step",
    "subtracted",
    "summary",
    "validation",
    "weighted_sum",
]
