"""The ABCD method: a background from three control regions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from hepgof.arrays import Floats, as_floats
from hepgof.builders.histograms import Inputs
from hepgof.builders.laying import Addition
from hepgof.builders.regions import ESTIMATED, LEAST_START, Region, free_in_each_bin, join, read_one
from hepgof.builders.samples import Sample
from hepgof.errors import InputError, unknown
from hepgof.models.channel import Blind, blind_channels
from hepgof.models.description import refuse_size
from hepgof.models.factors.transferred import Yields
from hepgof.models.model import Model
from hepgof.models.terms import Term

REGIONS = ("a", "b", "c", "d")


def abcd(
    a: Any,
    b: Any,
    c: Any,
    d: Any,
    *,
    background: Sequence[Any] | Mapping[str, Any] | None = None,
    signal: Sequence[Any] | Mapping[str, Any] | None = None,
    blind: Blind = None,
) -> Model:
    """Build a model in which the background in region `a` is ``b * c / d``, bin by bin.

    The four regions are channels with Poisson likelihoods, so known backgrounds and a signal
    that leaks into the control regions need no subtraction, and few events no approximation.
    Each bin has three free parameters: ``b.yield`` and ``d.yield`` in events, and ``c.ratio``,
    which is ``c / d`` and ``a / b``.

    With `a` blind, the fit predicts it. Without a signal, `gof` is the closure test: it has one
    degree of freedom a bin, and asks whether ``a d = b c``.

    Parameters
    ----------
    a, b, c, d
        The data: each a count, a list of counts or a histogram, with the same bins.
    background, signal
        The known samples: four entries in the order of the regions, or a dictionary with the
        keys ``"a"`` to ``"d"``. Each is None, a count, a list of counts, or as for
        `from_histograms`. A `Sample` may hold a count too.
    blind
        True for all of region `a`, or some of its bins as for `spectrum`.

    Examples
    --------
    >>> predicted = hepgof.fit(hepgof.abcd(0, 50, 100, 500, blind=True))
    >>> predicted.channels["a"].expected.round(2).tolist()
    [10.0]
    >>> closure = hepgof.gof(hepgof.abcd(12, 50, 100, 500), toys=200, seed=1)
    >>> closure.pvalue > 0.05
    True
    >>> search = hepgof.fit(hepgof.abcd(16, 50, 100, 500, signal=(3, 0.5, 0.5, None)))
    >>> round(search.values["mu"], 2)
    2.1
    """
    known, signals = _by_region(background, "background"), _by_region(signal, "signal")
    inputs: dict[str, Inputs] = {}
    for name, data in zip(REGIONS, (a, b, c, d), strict=True):
        edges = inputs["a"].data.axes[0].edges if inputs else None
        data = _binned(data, edges)
        edges = read_one(name, data, None, None).data.axes[0].edges
        inputs[name] = read_one(
            name, data, *(_binned(x.get(name), edges) for x in (known, signals))
        )
        inputs[name].data.require_axes(inputs["a"].data.axes, f"beside region 'a', region {name!r}")
    every = np.ones(inputs["a"].data.values.size, dtype=bool)
    refuse_size(4 * every.size, 3 * every.size)
    hidden = blind_channels(blind, ["a"])
    regions = {
        name: Region.of(name, each, every, hidden.get(name)) for name, each in inputs.items()
    }
    _require_bounded(regions)

    left = {name: np.maximum(regions[name].left, LEAST_START) for name in "bcd"}
    in_b, b_specs = free_in_each_bin("b.yield", left["b"], every)
    in_d, d_specs = free_in_each_bin("d.yield", left["d"], every)
    ratio, ratio_specs = free_in_each_bin("c.ratio", left["c"] / left["d"], every)
    for name, modifiers, specs in (
        ("a", (in_b, ratio), []),
        ("b", (in_b,), b_specs),
        ("c", (in_d, ratio), ratio_specs),
        ("d", (in_d,), d_specs),
    ):
        term = Term(ESTIMATED, (Yields(ESTIMATED, np.ones(every.size), modifiers),))
        regions[name] = regions[name].adding(Addition([term], specs, []))
    return Model(join({"a": regions.pop("a")}, regions))


def _by_region(samples: Any, what: str) -> Mapping[str, Any]:
    if samples is None:
        return {}
    if isinstance(samples, Mapping):
        if strange := samples.keys() - REGIONS:
            raise unknown(f"region for the {what}", strange.pop(), REGIONS)
        return samples
    if not isinstance(samples, tuple | list | np.ndarray) or len(samples) != len(REGIONS):
        raise InputError(
            f"{what} must have four entries (in a, in b, in c, in d), with None where there is "
            "none; or be a dictionary by region"
        )
    return dict(zip(REGIONS, samples, strict=True))


def _binned(given: Any, edges: Floats | None) -> Any:
    """Turn bare counts, wherever they stand, into histograms with `edges` or with unit bins."""
    if isinstance(given, Mapping):
        return {name: _binned(each, edges) for name, each in given.items()}
    if isinstance(given, Sample):
        return replace(given, source=_binned(given.source, edges))
    listed = isinstance(given, tuple | list)
    if isinstance(given, Real | np.ndarray) or (listed and all(isinstance(x, Real) for x in given)):
        counts = np.atleast_1d(as_floats(given, "the counts"))
        return counts, np.arange(len(counts) + 1.0) if edges is None else edges
    if listed and any(isinstance(each, Sample) for each in given):
        return [_binned(each, edges) for each in given]
    return given


def _require_bounded(regions: Mapping[str, Region]) -> None:
    """Refuse a bin in which nothing limits ``c / d``."""
    searched, empty = regions["a"], regions["d"].channel.observed == 0
    # One bin's count is no limit, if a signal of either sign can make up the difference.
    free = searched.channel.blind | (bool(searched.signals) and empty.all())
    if (unbounded := empty & free).any():
        raise InputError(
            f"region 'd' is empty in bin {unbounded.argmax()}, so b * c / d has no upper limit "
            "there: merge bins, loosen the region, or use transfer_factor"
        )
