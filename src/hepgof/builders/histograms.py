"""Models from a predicted histogram, or a stack of them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from hepgof.axes import Histogram, is_histogram, read_categories
from hepgof.builders.pyhf.modifiers import read_parameters, read_samples
from hepgof.builders.templates import statistical_nuisances, template_spec
from hepgof.errors import InputError
from hepgof.models.channel import Blind, blind_channels, observe
from hepgof.models.model import Model, refuse_size


def from_histograms(
    prediction: Any,
    data: Any,
    *,
    blind: Blind = None,
    likelihood: str = "poisson",
    name: str = "histogram",
) -> Model:
    """Build a model that compares a prediction with data, as in a control plot.

    A prediction with ``Weight`` storage gets a statistical nuisance in each bin, shared
    by its parts (the light form of Barlow and Beeston), with a Poisson constraint on the
    effective entries. Any other is taken as exact. Flow bins are ignored.

    Parameters
    ----------
    prediction
        A UHI histogram of any dimension or a ``(counts, edges)`` pair; or a
        ``hist.Stack``, a list or a dictionary of those, which are added up.
    data
        A histogram with the same axes. Each category of a category axis is a channel.
        Data whose variances differ from their values get the scaled Poisson of Bohm
        and Zech.
    blind
        As for `from_pyhf`; a range or a list of bins alone applies to every channel.
    likelihood
        ``"poisson"``, or ``"multinomial"`` to compare shapes alone: each channel's
        total is then fixed at the observed one. Also ``"pearson"`` and ``"neyman"``.
    name
        The name of the channel, without a category axis.
    """
    observed = read_categories(data, "the data")
    refuse_size(sum(each.values.size for each in observed.values()))
    stack = {
        label: read_categories(part, f"the prediction {label!r}")
        for label, part in _parts(prediction)
    }
    for label, part in stack.items():
        _require_categories(label, part, observed)
    names = {key: name if key is None else key for key in observed}
    hidden = blind_channels(blind, list(names.values()))
    channels = [
        observe(each, observed[key], hidden[each], likelihood) for key, each in names.items()
    ]

    specs: dict[str, list[dict[str, Any]]] = {channel.name: [] for channel in channels}
    for key, channel in zip(observed, channels, strict=True):
        for label, part in stack.items():
            if key in part:
                what = f"the prediction {label!r}"
                specs[channel.name].append(template_spec(label, part[key], channel.axes, what))
        if not specs[channel.name]:
            raise InputError(
                f"the prediction has no category {channel.name!r}, which the data have"
            )
    configs = [_free_yield(c, specs[c.name]) for c in channels if likelihood == "multinomial"]
    samples = read_samples(specs)
    parameters = read_parameters(samples, configs)
    for key, channel_name in sorted(names.items(), key=lambda item: item[1]):
        own = samples[channel_name]
        weighted = {i: h for i, s in enumerate(own) if (h := stack[s.name][key]).weighted}
        if weighted:
            nuisances = statistical_nuisances(f"{channel_name}.staterror", [*weighted.values()])
            parameters += nuisances.specs
            for position, i in enumerate(weighted):
                own[i] = nuisances.on(own[i], position)
    return Model(
        [replace(c, samples=tuple(samples[c.name])) for c in channels],
        parameters,
        notes=[_note(stack)],
    )


def _parts(prediction: Any) -> list[tuple[str, Any]]:
    if isinstance(prediction, Mapping):
        return [(str(label), part) for label, part in prediction.items()]
    listed = (
        [] if is_histogram(prediction) or not isinstance(prediction, Iterable) else list(prediction)
    )
    if not listed or not all(is_histogram(part) or _is_pair(part) for part in listed):
        return [("prediction", prediction)]
    labels = [str(getattr(part, "name", None) or i) for i, part in enumerate(listed)]
    return list(
        zip(
            labels if len(set(labels)) == len(labels) else map(str, range(len(listed))),
            listed,
            strict=True,
        )
    )


def _is_pair(part: Any) -> bool:
    return isinstance(part, tuple | list) and len(part) == 2 and isinstance(part[0], Iterable)


def _require_categories(
    label: str, part: Mapping[str | None, Histogram], observed: Mapping[str | None, Histogram]
) -> None:
    if part.keys() <= observed.keys():
        return
    ours, theirs = (
        ", ".join(repr(k) for k in each if k is not None) or "none" for each in (part, observed)
    )
    raise InputError(
        f"the prediction {label!r} and the data have different categories ({ours}; {theirs}): "
        "pick one, as in h[{'region': 'SR'}], or add them up, as in h[{'dataset': sum}]"
    )


def _free_yield(channel: Any, specs: list[dict[str, Any]]) -> dict[str, Any]:
    """Put one free factor on all samples, and return its settings."""
    name = f"{channel.name}.norm"
    for spec in specs:
        spec["modifiers"].append({"name": name, "type": "normfactor"})
    total = sum(spec["data"][~channel.blind].sum() for spec in specs)
    start = channel.observed.sum() / total if total > 0 else 1.0
    return {"name": name, "inits": [start], "bounds": [[0, float("inf")]]}


def _note(stack: Mapping[str, Mapping[str | None, Histogram]]) -> str:
    weighted = [label for label, part in stack.items() if any(h.weighted for h in part.values())]
    if not weighted:
        return "the prediction is taken as exact"
    which = (
        "the prediction stores" if len(weighted) == len(stack) else f"{', '.join(weighted)} store"
    )
    return f"{which} variances: each bin has a statistical nuisance"
