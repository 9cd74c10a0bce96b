"""A model as a ``pyhf.Model``, with its shapes behind pyhf's custom-modifier hook."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyhf

from hepgof.arrays import Bools, Floats
from hepgof.errors import InputError
from hepgof.models.channel import Channel
from hepgof.models.choice import Choice
from hepgof.models.likelihoods.poisson import POISSON
from hepgof.models.samples import PER_BIN, Modifier, Sample, Settings
from hepgof.parameters import Parameter

SHAPE = "hepgof_shape"
Shapes = Mapping[tuple[str, str], tuple[Sample, Bools]]


def export(
    channels: Sequence[Channel],
    specs: Sequence[Parameter],
    choices: Sequence[Choice],
    poi: str | None,
) -> tuple[Any, list[float]]:
    """Return the ``pyhf.Model`` and its data."""
    kept = [channel for channel in channels if not channel.blind.all()]
    samples = {channel.name: _picked(channel, choices) for channel in kept}
    by_name = {spec.name: spec for spec in specs}
    groups: dict[str, list[Parameter]] = {}
    shapes: dict[tuple[str, str], tuple[Sample, Bools]] = {}
    spec: dict[str, Any] = {"channels": []}
    for channel in sorted(kept, key=lambda each: each.name):
        visible = ~channel.blind
        spec["channels"].append(
            {"name": channel.name, "samples": [_sample(s, channel) for s in samples[channel.name]]}
        )
        for sample in samples[channel.name]:
            if sample.curve and sample.curve_parameters:
                shapes[channel.name, sample.name] = sample, visible
                groups.update({name: [by_name[name]] for name in sample.curve_parameters})
            for m in sample.modifiers:
                names = np.array(m.parameters)[visible] if m.kind in PER_BIN else m.parameters
                group = groups.setdefault(m.name, [])
                group += [by_name[name] for name in names if by_name[name] not in group]
    reach = _reach(kept, samples, poi)
    spec["parameters"] = [
        _config(name, group, reach if name == poi else 0) for name, group in groups.items()
    ]

    settings = {s.settings for listed in samples.values() for s in listed if not s.curve} or {
        Settings()
    }
    if len(settings) > 1:
        raise InputError("pyhf cannot hold channels with different interpolation codes or clipping")
    (setting,) = settings
    custom = (partial(_Builder, shapes, by_name), partial(_Applier, shapes))
    pdf = pyhf.Model(
        spec,
        modifier_set={**pyhf.modifiers.histfactory_set, **({SHAPE: custom} if shapes else {})},
        validate=False,
        poi_name=poi,
        modifier_settings={
            kind: {"interpcode": getattr(setting, kind)} for kind in ("normsys", "histosys")
        },
        clip_sample_data=setting.clip_sample,
        clip_bin_data=setting.clip_bin,
    )
    for name, group in groups.items():
        pdf.config.param_set(name).suggested_fixed = [each.fixed for each in group]
    observed = {channel.name: channel.observed[~channel.blind].tolist() for channel in kept}
    return pdf, [n for name in pdf.config.channels for n in observed[name]] + pdf.config.auxdata


def _picked(channel: Channel, choices: Sequence[Choice]) -> list[Sample]:
    if channel.likelihood is not POISSON:
        raise InputError(
            f"pyhf has only unweighted Poisson counts, which channel {channel.name!r} is not"
        )
    for choice in choices:
        if len(choice.allowed) > 1:
            raise InputError(
                f"pyhf cannot profile an envelope: pass choice=, one of {choice.members}"
            )
    present = {None, *((choice.key, choice.allowed[0]) for choice in choices)}
    picked = [sample for sample in channel.samples if sample.member in present]
    if not all(isinstance(sample, Sample) for sample in picked):
        raise InputError("a model with a custom modifier cannot be rebuilt: use its own pyhf.Model")
    return [sample for sample in picked if isinstance(sample, Sample)]


def _nominal(sample: Sample, size: int) -> Floats:
    """Return the template, with a shape that has no parameters multiplied in."""
    constant = sample.curve and not sample.curve_parameters
    shape = sample.curve(np.empty((1, 0))).total[0] if sample.curve and constant else np.ones(size)
    return np.asarray(sample.nominal * shape)


def _sample(sample: Sample, channel: Channel) -> dict[str, Any]:
    visible = ~channel.blind
    modifiers = [
        {"name": m.name, "type": m.kind, "data": _data(m, visible)} for m in sample.modifiers
    ]
    if sample.curve_parameters:
        modifiers.append({"name": f"{channel.name}.{sample.name}", "type": SHAPE, "data": None})
    nominal = _nominal(sample, channel.size)[visible]
    return {"name": sample.name, "data": nominal.tolist(), "modifiers": modifiers}


def _data(modifier: Modifier, visible: Bools) -> Any:
    if modifier.kind == "normsys":
        return dict(zip(("lo", "hi"), modifier.data, strict=True))
    if modifier.kind == "histosys":
        return {
            "lo_data": modifier.data[0][visible].tolist(),
            "hi_data": modifier.data[1][visible].tolist(),
        }
    return None if modifier.data is None else modifier.data[visible].tolist()


def _reach(
    channels: Sequence[Channel], samples: Mapping[str, list[Sample]], poi: str | None
) -> float:
    """Return the signal strength at which the signal alone would give all the events."""
    signal = 0.0
    for channel in channels:
        for sample in samples[channel.name]:
            if poi in sample.parameters:
                start = [[p.start for p in sample.curve.parameters]] if sample.curve else None
                shape = sample.curve(np.array(start)).total if sample.curve else 1.0
                signal += float(np.sum(sample.nominal * shape))
    return sum(channel.observed.sum() + 10 for channel in channels) / (abs(signal) or 1.0)


def _config(name: str, group: Sequence[Parameter], reach: float) -> dict[str, Any]:
    """Return a measurement's entry. pyhf's minimisers need finite bounds that hold the start."""
    bounds = []
    for p in group:
        width = max(reach, 10 * abs(p.start), 10 * (p.scale if p.scale < math.inf else 1))
        low, high = (
            (p.low if p.low > -math.inf else p.start - width),
            (p.high if p.high < math.inf else p.start + width),
        )
        bounds.append([float(min(low, p.start)), float(max(high, p.start))])
    config = {"name": name, "inits": [float(p.start) for p in group], "bounds": bounds}
    if constraints := [p.constraint for p in group if p.constraint]:
        config["auxdata"] = [each.datum for each in constraints]
        if name == "lumi" or name != group[0].name:
            config["factors" if constraints[0].kind == "poisson" else "sigmas"] = [
                each.size for each in constraints
            ]
    return config


class _Builder:
    """Tells pyhf which parameters the shapes need."""

    is_shared = True

    def __init__(self, shapes: Shapes, specs: Mapping[str, Parameter], config: Any) -> None:
        names = [name for sample, _ in shapes.values() for name in sample.curve_parameters]
        # As pyhf's own modifiers declare them, so that the two can share a name.
        nuisance, free = (
            pyhf.modifiers.normsys.required_parset,
            pyhf.modifiers.normfactor.required_parset,
        )
        self.required_parsets = {
            name: [(nuisance if specs[name].constraint else free)(None, None)] for name in names
        }

    def append(self, *_: Any) -> None:
        pass

    def finalize(self) -> None:
        pass


class _Applier:
    """Gives pyhf the shapes, as factors of shape ``(1, samples, batch, bins)``."""

    name, op_code = SHAPE, "multiplication"

    def __init__(self, shapes: Shapes, *, pdfconfig: Any, **_: Any) -> None:
        self.shapes, self.config = shapes, pdfconfig

    def apply(self, pars: Any) -> Any:
        config, values = self.config, np.atleast_2d(np.asarray(pars, dtype=np.float64))
        factors = np.ones((1, len(config.samples), len(values), config.nmaindata))
        for (channel, name), (sample, visible) in self.shapes.items():
            assert sample.curve
            columns = [config.par_slice(each).start for each in sample.curve_parameters]
            with np.errstate(all="ignore"):
                counts = sample.curve(values[:, columns]).total
            factors[0, config.samples.index(name), :, config.channel_slices[channel]] = counts[
                :, visible
            ]
        return pyhf.tensorlib.astensor(factors)
