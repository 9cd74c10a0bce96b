"""A peak or a template as the signal of a channel."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.axes import Histogram, read_spectrum
from hepgof.builders.backgrounds import Addition, curve_parameters
from hepgof.builders.pyhf.modifiers import read_parameters, read_samples
from hepgof.builders.pyhf.schema import validate
from hepgof.builders.templates import statistical_nuisances, template_spec
from hepgof.errors import InputError
from hepgof.models.channel import Channel
from hepgof.models.samples import PER_BIN, Modifier, Sample
from hepgof.parameters import Parameter, merge_parameters, unit_nuisance
from hepgof.shapes.base import Curve, Fixed, Grid, Shape
from hepgof.shapes.peaks import Peak

POI = "mu"


def signal_for(
    channel: Channel, signal: Any, modifiers: Iterable[Mapping[str, Any]], grid: Grid
) -> Addition:
    """Lay a signal on a channel, times ``mu`` and its pyhf modifiers."""
    curve, template = _nominal(channel, signal, grid)
    spec = template_spec("signal", template, channel.axes, "the signal")
    spec["modifiers"] += [{"name": POI, "type": "normfactor"}, *_checked(modifiers)]
    samples = read_samples({channel.name: [spec]})
    (sample,) = samples[channel.name]
    counts = abs(sample.nominal)
    if not counts.sum() > 1e-9 * getattr(signal, "events", 0):
        raise InputError(
            f"the signal has no events between {grid.edges[0]:g} and {grid.edges[-1]:g}"
        )
    own = curve_parameters(curve, channel.name)
    modifying = [each for each in read_parameters(samples) if each.name != POI]
    if template.weighted:
        name = f"{channel.name}.signal_staterror"
        nuisances = statistical_nuisances(name, [template], fill=False)
        sample, modifying = nuisances.on(sample), modifying + nuisances.specs
    specs = merge_parameters([Parameter(POI, 0.0), *modifying, *own])
    return Addition(_factorised(sample, curve, tuple(each.name for each in own)), specs, [])


def spurious_for(channel: Channel, signal: Any, events: float, grid: Grid) -> Addition:
    """Return a yield of ``0 +- events`` with the signal's nominal shape."""
    if not abs(events) < np.inf:
        raise InputError(f"the spurious signal must be a number of events, not {events!r}")
    shift = abs(events) / signal_events(signal) * _nominal(channel, signal, grid)[1].values
    name = f"{channel.name}.spurious"
    modifier = Modifier("histosys", name, (name,), (-shift, shift))
    sample = Sample("spurious signal", np.zeros(shift.size), (modifier,))
    return Addition([sample], [unit_nuisance(name)], [])


def signal_events(signal: Any) -> float:
    """Return the events of a peak or a template at ``mu = 1``."""
    if isinstance(signal, Peak):
        return signal.events
    return float(read_spectrum(signal, "the signal").values.sum())


def _nominal(channel: Channel, signal: Any, grid: Grid) -> tuple[Curve, Histogram]:
    if isinstance(signal, Peak):
        curve = signal.on(grid)
        start = np.array([[parameter.start for parameter in curve.parameters]])
        return curve, Histogram(np.array(curve(start).total[0]), channel.axes)
    if isinstance(signal, Shape):
        raise InputError(f"a signal is a peak or a histogram, and {signal} is a background shape")
    template = read_spectrum(signal, "the signal")
    return Fixed(template.values), template


def _checked(modifiers: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    given = [modifiers] if isinstance(modifiers, Mapping) else list(modifiers)
    listed = [{"data": None, **each} if isinstance(each, Mapping) else each for each in given]
    if listed:
        sample = {"name": "signal", "data": [0.0], "modifiers": listed}
        validate({"channels": [{"name": "spectrum", "samples": [sample]}]}, "model")
    if any(each["type"] == "lumi" for each in listed):
        raise InputError(
            "a lumi modifier has its width in a measurement: use a normsys on the signal"
        )
    return list(listed)


def _factorised(sample: Sample, curve: Curve, names: tuple[str, ...]) -> list[Sample]:
    """Write the sample as its modifiers times the curve, which is cheaper to evaluate."""
    kinds = {modifier.kind for modifier in sample.modifiers}
    if not names and kinds & {"histosys", *PER_BIN}:
        return [sample]
    factors = tuple(modifier for modifier in sample.modifiers if modifier.kind != "histosys")
    ones = np.ones(sample.nominal.size if kinds & {*PER_BIN} else 1)
    product = Sample(sample.name, ones, factors, curve, names)
    if "histosys" not in kinds:
        return [product]
    # A histosys adds to a moving peak what it would add to the nominal one.
    shifts = tuple(
        replace(m, data=tuple(side - sample.nominal for side in m.data))
        if m.kind == "histosys"
        else m
        for m in sample.modifiers
    )
    return [product, Sample("signal shifts", np.zeros(sample.nominal.size), shifts)]
