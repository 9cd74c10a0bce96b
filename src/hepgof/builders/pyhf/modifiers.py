"""Samples and parameters from pyhf's JSON, under pyhf's names and in its order.

Building a ``pyhf.Model`` takes longer than thousands of toys do, so the rules for
its parameters are restated here, and tested against it. One differs: where
pyhf ends a factor at 10 for want of a stated bound, it has no end here.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.arrays import Floats, as_floats, require, require_counts, require_finite
from hepgof.errors import InputError, refuse_repeats, unknown
from hepgof.models.factors.histfactory import PER_BIN, Modifier, Template
from hepgof.parameters import Constraint, Parameter, unit_nuisance

KINDS = ("histosys", "lumi", "normfactor", "normsys", "shapefactor", "shapesys", "staterror")
CONSTRAINT_SETTINGS = {
    "histosys": ("auxdata",),
    "lumi": ("auxdata", "sigmas"),
    "normsys": ("auxdata",),
    "shapesys": ("auxdata", "factors"),
    "staterror": ("auxdata", "sigmas"),
}

Uses = list[tuple[str, Template, Modifier]]


def read_samples(channels: Mapping[str, Iterable[Mapping[str, Any]]]) -> dict[str, list[Template]]:
    """Read each channel's list of pyhf sample dictionaries."""
    # A staterror that spans channels numbers its bins through all of them.
    first_bin: defaultdict[str, int] = defaultdict(int)
    samples = {}
    for channel, specs in channels.items():
        read = [_read_sample(s, f"channel {channel!r}", first_bin) for s in specs]
        for sample in read:
            if sample.nominal.size != read[0].nominal.size:
                raise InputError(
                    f"channel {channel!r}: sample {sample.name!r} has {sample.nominal.size} "
                    f"bins and sample {read[0].name!r} has {read[0].nominal.size}"
                )
        refuse_repeats([sample.name for sample in read], f"channel {channel!r}: sample")
        for name in {m.name for s in read for m in s.modifiers if m.kind == "staterror"}:
            first_bin[name] += read[0].nominal.size
        samples[channel] = sorted(read, key=lambda sample: sample.name)
    return samples


def _read_sample(spec: Mapping[str, Any], where: str, first_bin: Mapping[str, int]) -> Template:
    where = f"{where}, sample {spec['name']!r}"
    nominal = as_floats(spec["data"], where)
    require_finite(nominal, where)
    for kind in KINDS:
        names = (m["name"] for m in spec["modifiers"] if m["type"] == kind)
        refuse_repeats(names, f"{where}: {kind}")
    modifiers = []
    for modifier in sorted(spec["modifiers"], key=lambda m: (m["name"], m["type"])):
        name, kind, data = modifier["name"], modifier["type"], modifier.get("data")
        if kind not in KINDS:
            raise unknown("modifier type", kind, KINDS)
        first = first_bin.get(name, 0) if kind == "staterror" else 0
        per_bin = (f"{name}[{first + i}]" for i in range(nominal.size))
        checked = _read_data(kind, data, nominal.size, f"{where}, {kind} {name!r}")
        modifiers.append(
            Modifier(kind, name, tuple(per_bin) if kind in PER_BIN else (name,), checked)
        )
    return Template(spec["name"], nominal, tuple(modifiers))


def _read_data(kind: str, data: Any, bins: int, where: str) -> Any:
    def per_bin(values: Any) -> Floats:
        array = as_floats(values, where)
        if array.shape != (bins,):
            raise InputError(f"{where} has {array.size} bins and its sample has {bins}")
        require_finite(array, where)
        return array

    if kind == "normsys":
        factors = (float(data["lo"]), float(data["hi"]))
        if not all(0 < factor < np.inf for factor in factors):
            raise InputError(f"{where}: lo and hi must be positive, not {factors}")
        return factors
    if kind == "histosys":
        return per_bin(data["lo_data"]), per_bin(data["hi_data"])
    return per_bin(data) if kind in ("shapesys", "staterror") else None


def read_parameters(
    samples: Mapping[str, Sequence[Template]], configs: Sequence[Mapping[str, Any]] = ()
) -> list[Parameter]:
    """List the parameters that the modifiers need, with a measurement's settings."""
    uses: dict[str, dict[str, Uses]] = {kind: defaultdict(list) for kind in KINDS}
    for channel, listed in samples.items():
        for sample in listed:
            for modifier in sample.modifiers:
                uses[modifier.kind][modifier.name].append((channel, sample, modifier))
    uses["staterror"] = dict(sorted(uses["staterror"].items()))
    refuse_repeats((config["name"] for config in configs), "the measurement's parameter")
    settings = {config["name"]: config for config in configs}

    groups: dict[str, list[Parameter]] = {}
    for kind in KINDS:
        for name, places in uses[kind].items():
            group = _configure(_defaults(kind, name, places), settings.get(name, {}), kind)
            if groups.setdefault(name, group) != group:
                raise InputError(f"{kind} {name!r} shares its name with another kind of modifier")
    if uses["lumi"] and not {"auxdata", "sigmas"} <= settings.get("lumi", {}).keys():
        raise InputError("the lumi modifier needs 'auxdata' and 'sigmas' in the measurement")
    return [parameter for group in groups.values() for parameter in group]


def _defaults(kind: str, name: str, uses: Uses) -> list[Parameter]:
    _, sample, modifier = uses[0]
    if kind in ("histosys", "normsys"):
        return [unit_nuisance(name)]
    if kind == "lumi":
        return [Parameter(name, 1.0, 0.0, constraint=Constraint("normal", 1.0))]
    if kind == "staterror":
        return _staterror(uses)
    if kind != "shapesys":
        # A shorter channel shares the first bins of a longer one's shapefactor.
        longest = max((each.parameters for _, _, each in uses), key=len)
        return [Parameter(each, 1.0, 0.0) for each in longest]
    if len(uses) > 1:
        raise InputError(f"shapesys {name!r} is on {len(uses)} samples and cannot be shared")
    valid = (sample.nominal > 0) & (modifier.data > 0)
    counts = np.divide(sample.nominal**2, modifier.data**2, np.ones(valid.size), where=valid)
    return [
        _gamma(each, Constraint("poisson", count, count), fixed=not ok)
        for each, count, ok in zip(modifier.parameters, counts.tolist(), valid, strict=True)
    ]


def _staterror(uses: Uses) -> list[Parameter]:
    parameters = []
    for channel in dict.fromkeys(channel for channel, _, _ in uses):
        here = [(sample, modifier) for name, sample, modifier in uses if name == channel]
        total = np.sum([sample.nominal for sample, _ in here], axis=0)
        error = np.sqrt(np.sum([modifier.data**2 for _, modifier in here], axis=0))
        sigmas = np.divide(error, total, np.zeros(total.size), where=total > 0)
        parameters += [
            _gamma(each, Constraint("normal", 1.0, sigma or 1.0), fixed=sigma == 0)
            for each, sigma in zip(here[0][1].parameters, sigmas.tolist(), strict=True)
        ]
    return parameters


def _gamma(name: str, constraint: Constraint, *, fixed: bool) -> Parameter:
    return Parameter(name, 1.0, 1e-10, fixed=fixed, constraint=constraint)


def _configure(group: list[Parameter], config: Mapping[str, Any], kind: str) -> list[Parameter]:
    """Apply a measurement's settings to the parameters of one modifier."""
    allowed = {"inits", "bounds", *CONSTRAINT_SETTINGS.get(kind, ())}
    for key in sorted(config.keys() - {"name", "fixed"}):
        where = f"{key!r} of parameter {config['name']!r}"
        if key not in allowed:
            raise InputError(f"{kind} {config['name']!r} has no use for {key!r}")
        values = as_floats(config[key], where)
        if values.shape != ((len(group), 2) if key == "bounds" else (len(group),)):
            raise InputError(f"{where} has shape {values.shape} for {len(group)} parameter(s)")
        if key != "bounds":
            require_finite(values, where, "entry")
        if key in ("sigmas", "factors"):
            require(values > 0, values, where, "is not positive", "entry")
        if key == "auxdata" and kind == "shapesys":
            require_counts(values, where)
        group = [_with(p, key, value) for p, value in zip(group, values.tolist(), strict=True)]
    if "fixed" in config:
        group = [replace(parameter, fixed=config["fixed"]) for parameter in group]
    return group


def _with(parameter: Parameter, key: str, value: Any) -> Parameter:
    if key == "inits":
        return replace(parameter, start=value)
    if key == "bounds":
        return replace(parameter, low=value[0], high=value[1])
    assert parameter.constraint
    change = {"datum" if key == "auxdata" else "size": value}
    return replace(parameter, constraint=replace(parameter.constraint, **change))
