"""Models from pyhf workspaces and models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Floats
from hepgof.axes import Axis, Histogram, read_axis, read_contents
from hepgof.builders.backgrounds import grid_of, with_background
from hepgof.builders.blinding import hold_hidden_signal
from hepgof.builders.pyhf.modifiers import KINDS, read_parameters, read_samples
from hepgof.builders.pyhf.schema import validate
from hepgof.errors import InputError, refuse_repeats, unknown
from hepgof.models.channel import Blind, blind_channels, observe
from hepgof.models.choice import Choice
from hepgof.models.constraints import with_auxiliary
from hepgof.models.description import refuse_size
from hepgof.models.factors.custom_modifiers import PyhfChannel
from hepgof.models.factors.histfactory import KINKS, Settings, Template
from hepgof.models.model import Model
from hepgof.models.problem import Problem
from hepgof.models.terms import Term
from hepgof.parameters import Constraint, Parameter, merge_parameters

Samples = Mapping[str, Sequence[Template | PyhfChannel]]


def from_pyhf(
    source: Any,
    data: ArrayLike | None = None,
    *,
    backgrounds: Mapping[str, Any] | None = None,
    axes: Mapping[str, Any] | None = None,
    blind: Blind = None,
    measurement: str | None = None,
) -> Model:
    """Build a model from a pyhf workspace or model.

    The likelihood is pyhf's, with its parameter names and order, except that no bin's
    rate may go below zero. A factor has an upper bound only if the workspace states one;
    a ``pyhf.Model`` keeps its own bounds, which end at 10 by default. A workspace whose
    parameter of interest is on no sample gives a model without one. A model with a custom
    modifier is evaluated by pyhf itself, and is much slower.

    Parameters
    ----------
    source
        A ``pyhf.Workspace``, its plain dictionary, or a ``pyhf.Model``.
    data
        The counts, optionally followed by the auxiliary data. A ``pyhf.Model`` needs
        them; for a workspace they replace its observations.
    backgrounds
        For each named channel, a shape or an `Envelope` to add to its samples.
    axes
        For each named channel, a ``hist`` axis or its edges. Channels with a shape
        need one; the others count their bins from 0.
    blind
        A channel's name, a list of names, or a mapping from names to True, a range
        ``(low, high)`` or a list of bin numbers.
    measurement
        The name of the workspace's measurement to use; by default its first.

    Examples
    --------
    >>> model = hepgof.from_pyhf(hepgof.examples.workspace())
    >>> model.channels, model.poi
    (['CR', 'SR'], 'mu')
    """
    samples: Samples
    if isinstance(source, Mapping):
        samples, specs, poi = _read_workspace(source, measurement)
    elif hasattr(source, "main_model"):
        if data is None:
            raise InputError("a pyhf.Model holds no observations: pass its data as well")
        if measurement is not None:
            raise InputError("a pyhf.Model has no measurements to choose from")
        samples, specs, poi = _read_model(source)
    else:
        raise InputError(f"expected a pyhf workspace or model, not {type(source).__name__}")

    sizes = {name: _size(listed[0]) for name, listed in samples.items()}
    if data is None:
        counts = _observations(source, sizes)
    else:
        counts, specs = _split(read_contents(data, "the data"), sizes, specs)
    for name in [*(axes or ()), *(backgrounds or ())]:
        if name not in sizes:
            raise unknown("channel", name, sizes)
    hidden = blind_channels(blind, list(sizes))
    channels = []
    choices: list[Choice] = []
    for name, size in sizes.items():
        axis = _axis(name, size, axes or {}, needed=name in (backgrounds or ()))
        channel = observe(name, Histogram(counts[name], (axis,), counts[name]), hidden[name])
        channel = channel.adding(Term(each.name, (each,)) for each in samples[name])
        if backgrounds and name in backgrounds:
            channel, added = with_background(channel, backgrounds[name], grid_of(channel))
            specs, choices = merge_parameters([*specs, *added.specs]), choices + added.choices
        channels.append(channel)
    return Model(
        hold_hidden_signal(Problem(channels, specs, pois=[poi] if poi else [], choices=choices))
    )


def _size(sample: Template | PyhfChannel) -> int:
    return (
        sample.nominal.size
        if isinstance(sample, Template)
        else sample.bins.stop - sample.bins.start
    )


def _channel_samples(spec: Mapping[str, Any]) -> dict[str, list[Template]]:
    refuse_repeats((channel["name"] for channel in spec["channels"]), "channel")
    channels = sorted(spec["channels"], key=lambda channel: channel["name"])
    return read_samples({channel["name"]: channel["samples"] for channel in channels})


def _read_workspace(
    spec: Mapping[str, Any], measurement: str | None
) -> tuple[Samples, list[Parameter], str | None]:
    if not hasattr(spec, "measurement_names"):
        validate(spec)
    refuse_size(sum(len(channel["samples"][0]["data"]) for channel in spec["channels"]))
    names = [each["name"] for each in spec["measurements"]]
    if measurement is not None and measurement not in names:
        raise unknown("measurement", measurement, names)
    config = spec["measurements"][0 if measurement is None else names.index(measurement)]["config"]
    samples = _channel_samples(spec)
    specs = read_parameters(samples, config["parameters"])
    return samples, specs, _find_poi(config["poi"], {parameter.name for parameter in specs})


def _find_poi(name: str, present: set[str]) -> str | None:
    if f"{name}[1]" in present:
        raise InputError(f"the parameter of interest {name!r} has several components, one per bin")
    return next((each for each in (name, f"{name}[0]") if each in present), None)


def _read_model(pdf: Any) -> tuple[Samples, list[Parameter], str | None]:
    """Read a ``pyhf.Model``. Its settings are not in its ``spec``, but in its parts."""
    config, main = pdf.config, pdf.main_model
    specs = [each for name in config.par_order for each in _read_set(config.param_set(name), name)]
    poi = None if config.poi_name is None else specs[config.poi_index].name
    if not _is_standard(pdf):
        slices = config.channel_slices.items()
        return (
            {name: [PyhfChannel(pdf, bins, specs)] for name, bins in slices},
            specs,
            poi,
        )

    interpolated = {kind for _, kind in config.modifiers} & {"normsys", "histosys"}
    codes = {kind: main.modifiers_appliers[kind].interpcode for kind in interpolated}
    settings = Settings(**codes, clip_sample=main.clip_sample_data, clip_bin=main.clip_bin_data)
    samples = _channel_samples(pdf.spec)
    for listed in samples.values():
        if (settings.clip_sample or 0) > 0:
            # pyhf also lifts the samples that a channel does not have.
            absent = sorted(set(config.samples) - {sample.name for sample in listed})
            listed += [Template(name, np.zeros(listed[0].nominal.size)) for name in absent]
        listed[:] = [replace(sample, settings=settings) for sample in listed]
    kinks: dict[str, set[float]] = {}
    for name, kind in config.modifiers:
        kinks.setdefault(name, set()).update(KINKS[codes[kind]] if kind in codes else ())
    return samples, [replace(s, kinks=tuple(sorted(kinks.get(s.name, ())))) for s in specs], poi


def _is_standard(pdf: Any) -> bool:
    """Say whether a ``pyhf.Model`` predicts what HistFactory's rules make of its ``spec``."""
    import pyhf

    config, appliers = pdf.config, pdf.main_model.modifiers_appliers
    standard = pyhf.modifiers.histfactory_set
    if any(k not in KINDS or type(appliers[k]) is not standard[k][1] for _, k in config.modifiers):
        return False
    # pyhf sizes a shapefactor by its first channel, and gives any further bins to parameter 0.
    return all(
        config.param_set(modifier["name"]).n_parameters >= len(sample["data"])
        for channel in pdf.spec["channels"]
        for sample in channel["samples"]
        for modifier in sample["modifiers"]
        if modifier["type"] == "shapefactor"
    )


def _read_set(group: Any, name: str) -> list[Parameter]:
    specs = []
    for i in range(group.n_parameters):
        constraint = None
        if group.constrained:
            size = group.factors[i] if group.pdf_type == "poisson" else group.width()[i]
            constraint = Constraint(group.pdf_type, float(group.auxdata[i]), float(size))
        low, high = map(float, group.suggested_bounds[i])
        specs.append(
            Parameter(
                name if group.is_scalar else f"{name}[{i}]",
                float(group.suggested_init[i]),
                low,
                high,
                scale=1.0 if constraint and group.is_scalar and name != "lumi" else np.inf,
                fixed=bool(group.suggested_fixed[i]),
                constraint=constraint,
            )
        )
    return specs


def _observations(spec: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Floats]:
    refuse_repeats((each["name"] for each in spec["observations"]), "the observation of channel")
    found = {each["name"]: each["data"] for each in spec["observations"]}
    for name, size in sizes.items():
        if name not in found:
            raise InputError(f"channel {name!r} has no observation")
        if len(found[name]) != size:
            raise InputError(
                f"channel {name!r} has {size} bins and {len(found[name])} observed counts"
            )
    return {name: read_contents(found[name], f"the data of channel {name!r}") for name in sizes}


def _split(
    data: Floats, sizes: Mapping[str, int], specs: Sequence[Parameter]
) -> tuple[dict[str, Floats], list[Parameter]]:
    """Share flat data out among the channels and, if they go that far, the constraints."""
    bins, constrained = sum(sizes.values()), sum(spec.constraint is not None for spec in specs)
    if data.shape not in ((bins,), (bins + constrained,)):
        raise InputError(
            f"data of shape {data.shape} do not fit: a dataset has {bins} counts, "
            f"then {constrained} auxiliary data"
        )
    *counts, auxiliary = np.split(data, np.cumsum(list(sizes.values())))
    return dict(zip(sizes, counts, strict=True)), with_auxiliary(specs, auxiliary)


def _axis(channel: str, size: int, axes: Mapping[str, Any], *, needed: bool) -> Axis:
    if channel not in axes:
        if needed:
            raise InputError(f"channel {channel!r} has a shape and needs its edges: pass axes=")
        return Axis(np.arange(size + 1.0), label="Bin")
    axis = read_axis(axes[channel], f"channel {channel!r}")
    if len(axis) != size:
        raise InputError(f"channel {channel!r} has {size} bins and its axis has {len(axis)}")
    return axis
