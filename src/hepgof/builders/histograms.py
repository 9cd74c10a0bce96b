"""Models from predicted histograms: a control plot, or a whole template analysis."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hepgof.axes import Histogram, Labelled, read_labelled
from hepgof.builders.assembly import assemble
from hepgof.builders.backgrounds import grid_of, with_background
from hepgof.builders.categories import by_channel, nominal_part, require_nominal, systematic_axis
from hepgof.builders.samples import Sample, as_sample, is_collection, named_samples
from hepgof.builders.signal import Signals, named_signals, signal_pieces, signals_for
from hepgof.errors import InputError, unknown
from hepgof.expressions import Expression, Floating, nominal
from hepgof.models.channel import Blind, Channel, blind_channels, observe
from hepgof.models.description import refuse_size
from hepgof.models.envelope import Envelope
from hepgof.models.model import Model
from hepgof.shapes import Shape

DATASET_AXES = ("dataset", "process", "sample")
"""A category axis of one of these names holds samples, even if it is the only one."""

OBSERVED = re.compile(r"data(_obs|_?\d.*)?", re.IGNORECASE)
"""A dataset of such a name is never a prediction. One such as ``data_driven`` may be."""


def from_histograms(
    prediction: Any,
    data: Any = "data",
    *,
    signal: Any = None,
    blind: Blind = None,
    likelihood: str = "poisson",
    name: str | None = None,
) -> Model:
    """Build a model that compares a prediction with data, in one region or several.

    Histograms are taken at the size that they have. Those with ``Weight`` storage get a
    statistical nuisance in each bin, shared by the backgrounds (the light form of Barlow and
    Beeston), with a Poisson constraint on the effective entries. Any other is exact. Flow
    bins are ignored.

    Parameters
    ----------
    prediction
        A UHI histogram of any dimension, a ``(counts, edges)`` pair, a shape or a `Sample`;
        or a ``hist.Stack``, a list or a dictionary of those, which add. Of a histogram's
        category axes, the one with ``nominal`` gives variations (see `Sample`), the one that
        the data have gives the channels, and one more gives a sample for each dataset.
    data
        A histogram with the same axes, or the name of the prediction's dataset that holds
        the data. Each category is a channel. Data whose variances differ from their values
        get the scaled Poisson of Bohm and Zech. A dataset called ``data``, ``data_obs`` or
        ``data2018`` and the like is never part of the prediction.
    signal
        As for `spectrum`, with the name of one of the prediction's datasets in place of any
        histogram. A dataset that is given as the signal, either way, leaves the prediction.
    blind
        As for `from_pyhf`; a range or a list of bins alone applies to every channel.
    likelihood
        ``"poisson"``, or ``"multinomial"`` to compare shapes alone: each channel's
        total is then fixed at the observed one. Also ``"pearson"`` and ``"neyman"``.
    name
        The name of the channel, if there is no category axis; by default ``"histogram"``.

    Examples
    --------
    >>> h = hepgof.examples.coffea()  # axes: dataset, region, systematic, pt
    >>> model = hepgof.from_histograms(h, "data", signal="zprime")
    >>> model.channels, [name for name in model.parameters if "staterror" not in name]
    (['electron', 'muon'], ['mu', 'JES', 'btag'])
    """
    if prediction is None:
        raise InputError("the prediction is None")
    regions = read_inputs(prediction, data, signal, name or "histogram")
    if name and [*regions] != [name]:
        raise InputError(
            f"the categories name the channels ({', '.join(regions)}): drop name=, and put it "
            f"before them with hepgof.combine({{{name!r}: model}})"
        )
    hidden = blind_channels(blind, [*regions])
    channels = []
    for own, (counts, background, signal_here) in regions.items():
        channel = observe(own, counts, hidden[own], likelihood)
        if not background:
            raise InputError(f"the prediction has no category {own!r}, which the data have")
        if likelihood == "multinomial":
            norm = _free_total(channel, background)
            background = {n: replace(x, scale=norm * x.scale) for n, x in background.items()}
            signal_here = {
                n: (p, replace(x, scale=norm * x.scale)) for n, (p, x) in signal_here.items()
            }
        grid = grid_of(channel)
        channel, added = with_background(channel, background, grid, as_given=True)
        channels.append(
            (channel, signals_for(channel, signal_pieces(channel, signal_here, grid)), added)
        )
    signals = {label: x for each in regions.values() for label, x in each.signals.items()}
    return Model(assemble(channels, signals, [_note([x.background for x in regions.values()])]))


class Inputs(NamedTuple):
    """The data of one channel, with the samples that it has."""

    data: Histogram
    background: dict[str, Sample]
    signals: Signals


def read_inputs(
    prediction: Any, data: Any, signal: Any, name: str, default: str = "prediction"
) -> dict[str, Inputs]:
    """Sort the arguments of `from_histograms` by channel.

    The prediction may be None. If it is one sample, that is called `default`.
    """
    given = {} if prediction is None else named_samples(prediction, default)
    samples, observed = _datasets(given, data)
    refuse_size(sum(each.values.size for each in observed.values()))
    signals = named_signals(_looked_up(signal, samples))
    names = {key: name if key is None else key for key in observed}
    first = next(iter(names.values()))
    backgrounds = {label: _split(label, each, observed, first) for label, each in samples.items()}
    parts = {label: _split(label, each, observed, first) for label, (_, each) in signals.items()}
    return {
        own: Inputs(
            observed[key],
            {label: each[key] for label, each in backgrounds.items() if key in each},
            {label: (signals[label][0], each[key]) for label, each in parts.items() if key in each},
        )
        for key, own in names.items()
    }


def _datasets(
    samples: dict[str, Sample], data: Any
) -> tuple[dict[str, Sample], dict[str | None, Histogram]]:
    """Return a sample for each dataset of the prediction, and the data of each channel."""
    sources = {
        label: read_labelled(each.source, f"the prediction {label!r}")
        for label, each in samples.items()
        if not isinstance(each.source, Shape | Envelope | type)
    }
    for label, source in sources.items():
        require_nominal(source, f"the prediction {label!r}")
    named = data if isinstance(data, str) else None
    if named is not None:
        places = [(x, i) for x in sources.values() for i in range(len(x.names))]
        if not (found := [x.pick(i, named) for x, i in places if named in x.labels(i)]):
            raise unknown(
                "dataset for the data", named, [n for x, i in places for n in x.labels(i)]
            )
        data = found[0]
    counted = nominal_part(read_labelled(data, "the data"))
    observed = counted.categories("the data")

    split = {}
    for label, sample in samples.items():
        if label not in sources or (axis := _dataset_axis(sources[label], counted, named)) is None:
            split[label] = sample
            continue
        if sample.variations or sample.covariance is not None:
            raise InputError(f"the prediction {label!r} holds several datasets: vary each alone")
        for dataset in sources[label].labels(axis):
            part = sources[label].pick(axis, dataset)
            equal = dataset.lower().startswith("data") and _same(part, counted)
            if not (dataset == named or equal or OBSERVED.fullmatch(dataset)):
                split[dataset if len(samples) == 1 else f"{label} {dataset}"] = replace(
                    sample, source=part
                )
    return split, observed


def _dataset_axis(source: Labelled, data: Labelled, named: str | None) -> int | None:
    axes = [i for i in range(len(source.names)) if i != systematic_axis(source)]
    regions = {label for labels in data.cells for label in labels}
    others = [i for i in axes if regions.isdisjoint(source.labels(i))]
    if len(others) != 1 or source.names[axis := others[0]] in data.names:
        return None
    known = named in source.labels(axis) or source.names[axis] in DATASET_AXES
    return axis if known or len(axes) == 2 else None


def _same(part: Labelled, data: Labelled) -> bool:
    ours = nominal_part(part).cells
    return ours.keys() == data.cells.keys() and all(
        np.array_equal(ours[key].values, each.values, equal_nan=True)
        for key, each in data.cells.items()
    )


def _looked_up(signal: Any, samples: dict[str, Sample]) -> Any:
    """Take the datasets that `signal` names or equals out of `samples`, and return them."""
    if isinstance(signal, str):
        if signal not in samples:
            raise unknown("dataset for the signal", signal, samples)
        return samples.pop(signal)
    if isinstance(signal, Sample) and isinstance(signal.source, str):
        found = _looked_up(signal.source, samples)
        modifiers = (*found.modifiers, *signal.modifiers)
        return replace(
            signal, source=found.source, scale=found.scale * signal.scale, modifiers=modifiers
        )
    if isinstance(signal, Mapping):
        return {key: _looked_up(each, samples) for key, each in signal.items()}
    if isinstance(signal, list | tuple) and (
        is_collection(signal) or any(isinstance(each, str) for each in signal)
    ):
        return [_looked_up(each, samples) for each in signal]
    source = as_sample(signal).source if not is_collection(signal) else None
    for label, each in [*samples.items()]:
        dataset = isinstance(each.source, Labelled) and hasattr(source, "axes")
        if len(samples) > 1 and (
            _same(each.source, nominal_part(read_labelled(source, "the signal")))
            if dataset
            else each.source is source and not isinstance(source, Shape | None)
        ):
            del samples[label]
            break
    return signal


def _split(
    label: str, sample: Sample, observed: Mapping[str | None, Histogram], first: str
) -> dict[str | None, Sample]:
    """Return what a sample contributes to each channel. A shape is in all of them."""
    if isinstance(sample.source, Shape | Envelope | type):
        return dict.fromkeys(observed, sample)
    parts = by_channel(sample, f"the prediction {label!r}", f"{first}.{label}")
    if not parts.keys() <= observed.keys():
        ours, theirs = (", ".join(map(repr, filter(None, x))) or "none" for x in (parts, observed))
        raise InputError(
            f"the prediction {label!r} and the data have different categories ({ours}; {theirs}): "
            "pick one, as in h[{'region': 'SR'}], or add them up, as in h[{'region': sum}]"
        )
    return parts


def _free_total(channel: Channel, samples: Mapping[str, Sample]) -> Floating:
    """Return the one free factor on all of a channel's samples."""
    if not all(isinstance(each.source, Histogram) for each in samples.values()):
        raise InputError("a shape has a free yield already: use spectrum for the multinomial")
    visible = ~channel.blind
    total = sum(
        nominal(each.scale, "the scale") * each.source.values.ravel()[visible].sum()
        for each in samples.values()
        if each.source.values.size == visible.size
    )
    start = channel.observed.sum() / total if total > 0 else 1.0
    return Floating(float(start), 0, name=f"{channel.name}.norm")


def _note(channels: Sequence[Mapping[str, Sample]]) -> str:
    samples = {
        label: [x[label] for x in channels if label in x] for own in channels for label in own
    }
    weighted = [
        label
        for label, parts in samples.items()
        if any(getattr(each.source, "weighted", False) for each in parts)
    ]
    if not weighted:
        return (
            "the prediction is taken as exact"
            if all(
                isinstance(x.source, Histogram)
                and not (isinstance(x.scale, Expression) or x.modifiers or x.variations)
                for parts in samples.values()
                for x in parts
            )
            else "the prediction has no statistical error"
        )
    which = (
        "the prediction stores" if len(weighted) == len(samples) else f"{', '.join(weighted)} store"
    )
    return f"{which} variances: each bin has a statistical nuisance"
