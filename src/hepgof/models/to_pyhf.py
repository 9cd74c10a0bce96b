"""A model as a ``pyhf.Model``. What HistFactory lacks goes through its custom-modifier hook."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyhf

from hepgof.arrays import Bools
from hepgof.errors import InputError
from hepgof.models.channel import Channel
from hepgof.models.factors.base import Factor, Layout
from hepgof.models.factors.custom_modifiers import PyhfChannel
from hepgof.models.factors.histfactory import PER_BIN, Modifier, Settings, Template
from hepgof.models.factors.rotated import fitted_from
from hepgof.models.likelihoods.poisson import POISSON
from hepgof.models.problem import Problem
from hepgof.models.terms import Term
from hepgof.parameters import Parameter

CUSTOM = "hepgof_factors"


class _Sample(NamedTuple):
    """A term as pyhf sees it: a template, and the `factors` that only hepgof can evaluate."""

    channel: str
    visible: Bools
    template: Template
    factors: list[Factor]


def export(problem: Problem) -> tuple[Any, list[float]]:
    """Return the ``pyhf.Model`` and its data."""
    channels = sorted(
        (part for part in problem.parts if not part.blind.all()), key=lambda c: c.name
    )
    samples = [sample for channel in channels for sample in _samples(problem, channel)]
    sets = _parameter_sets(problem, samples)
    spec = {
        "channels": [
            {"name": c.name, "samples": [_written(s) for s in samples if s.channel == c.name]}
            for c in channels
        ],
        "parameters": [_config(name, each) for name, each in sets.items()],
    }
    interpolating = (s.template for s in samples if s.template.modifiers)
    setting, *others = {template.settings for template in interpolating} or {Settings()}
    if others:
        raise InputError("pyhf cannot hold channels with different interpolation codes or clipping")
    kinds = {
        kind: (partial(_declaring, builder, sets), applier)
        for kind, (builder, applier) in pyhf.modifiers.histfactory_set.items()
    }
    if custom := [sample for sample in samples if sample.factors]:
        names = [name for s in custom for factor in s.factors for name in factor.parameters]
        kinds[CUSTOM] = partial(_Builder, {n: [sets[n]] for n in names}), partial(_Applier, custom)
    pdf = pyhf.Model(
        spec,
        modifier_set=kinds,
        validate=False,
        poi_name=problem.poi if problem.poi in sets else None,
        modifier_settings={k: {"interpcode": getattr(setting, k)} for k in ("normsys", "histosys")},
        clip_sample_data=setting.clip_sample,
        clip_bin_data=setting.clip_bin,
    )
    return pdf, [n for c in channels for n in c.observed[~c.blind].tolist()] + pdf.config.auxdata


def _samples(problem: Problem, channel: Channel) -> list[_Sample]:
    if channel.likelihood is not POISSON:
        raise InputError(
            f"pyhf has only unweighted Poisson counts, which channel {channel.name!r} is not"
        )
    for choice in problem.choices:
        if len(choice.allowed) > 1:
            raise InputError(
                f"pyhf cannot profile an envelope: pass choice=, one of {choice.members}"
            )
    present = {None, *((choice.key, choice.allowed[0]) for choice in problem.choices)}
    terms = [term for term in channel.terms if term.member in present]
    names = [term.name for term in terms]
    return [
        _sample(channel, term, term.name + " shifts" * names[:i].count(term.name))
        for i, term in enumerate(terms)
    ]


def _sample(channel: Channel, term: Term, name: str) -> _Sample:
    template, factors, constant = Template(name, np.ones(1)), [], np.ones(channel.size)
    for factor in term.factors:
        if isinstance(factor, PyhfChannel):
            raise InputError(
                "a model with a custom modifier cannot be rebuilt: use its own pyhf.Model"
            )
        if isinstance(factor, Template):
            template = replace(factor, name=name)
        elif factor.parameters:
            factors.append(factor)
        else:
            constant = (
                constant * factor.compile(Layout(channel.size, {}))(np.empty((1, 0))).total[0]
            )
    return _Sample(channel.name, ~channel.blind, template.mapped(lambda x: constant * x), factors)


def _written(sample: _Sample) -> dict[str, Any]:
    channel, visible, template, factors = sample
    modifiers = [
        {"name": m.name, "type": m.kind, "data": _data(m, visible)} for m in template.modifiers
    ]
    if factors:
        modifiers.append({"name": f"{channel}.{template.name}", "type": CUSTOM, "data": None})
    return {
        "name": template.name,
        "data": template.nominal[visible].tolist(),
        "modifiers": modifiers,
    }


def _data(modifier: Modifier, visible: Bools) -> Any:
    if modifier.kind == "normsys":
        return dict(zip(("lo", "hi"), modifier.data, strict=True))
    if modifier.kind == "histosys":
        low, high = (side[visible].tolist() for side in modifier.data)
        return {"lo_data": low, "hi_data": high}
    return None if modifier.data is None else modifier.data[visible].tolist()


def _parameter_sets(problem: Problem, samples: Sequence[_Sample]) -> dict[str, dict[str, Any]]:
    """Describe each of pyhf's parameter sets by the model's own, whatever modifier uses it."""
    groups: dict[str, dict[str, None]] = {}
    for sample in samples:
        groups |= {name: {name: None} for factor in sample.factors for name in factor.parameters}
        for m in sample.template.modifiers:
            names = np.array(m.parameters)[sample.visible] if m.kind in PER_BIN else m.parameters
            groups.setdefault(m.name, {}).update(dict.fromkeys(names))
    starts = problem.quoted(problem.start).tolist()
    specs = {
        spec.name: replace(spec, start=x) for spec, x in zip(problem.specs, starts, strict=False)
    }
    return {
        name: _parameter_set([specs[each] for each in group], name, _reach(problem, name))
        for name, group in groups.items()
    }


def _reach(problem: Problem, name: str) -> float:
    """Return the strength at which a signal alone would give all the events; 0 for the rest."""
    if name not in problem.pois:
        return 0.0
    signal = abs(
        problem.objective.jacobian(problem.start[None], np.array([problem.index[name]]))[1]
    ).sum()
    return float(sum(part.observed.sum() + 10 for part in problem.parts) / (signal or 1.0))


def _parameter_set(group: Sequence[Parameter], name: str, reach: float) -> dict[str, Any]:
    """Return pyhf's requirement. Its minimisers need finite bounds that hold the start."""
    bounds = []
    for p in group:
        width = max(reach, 10 * abs(p.start), 10 * (p.scale if p.scale < math.inf else p.unit))
        low = p.low if p.low > -math.inf else p.start - width
        high = p.high if p.high < math.inf else p.start + width
        bounds.append((float(min(low, p.start)), float(max(high, p.start))))
    found = {
        "paramset_type": "unconstrained",
        "n_parameters": len(group),
        "is_scalar": name == group[0].name,
        "inits": tuple(float(p.start) for p in group),
        "bounds": tuple(bounds),
        "fixed": tuple(bool(p.fixed) for p in group),
    }
    if constraints := [p.constraint for p in group if p.constraint]:
        if any(each.above for each in constraints):
            raise InputError(f"pyhf has no constraint with two widths, as {name!r} has")
        kind, sizes = constraints[0].kind, tuple(each.size for each in constraints)
        found["paramset_type"] = f"constrained_by_{kind}"
        found["auxdata"] = tuple(each.datum for each in constraints)
        if kind == "poisson" or sizes != (1.0,) or name == "lumi" or not found["is_scalar"]:
            found["factors" if kind == "poisson" else "sigmas"] = sizes
    return found


def _config(name: str, found: Mapping[str, Any]) -> dict[str, Any]:
    """Return a measurement's entry, for those who read the model's ``spec``."""
    keys = ("inits", "bounds", "auxdata", "sigmas", "factors")
    config = {"name": name} | {key: np.array(found[key]).tolist() for key in keys if key in found}
    return config | ({"fixed": True} if all(found["fixed"]) else {})


def _declaring(builder: Any, sets: Mapping[str, Any], config: Any) -> Any:
    """Return one of pyhf's builders, made to declare the model's parameters in place of its own."""

    class Declaring(builder):  # type: ignore[misc]
        is_shared = True

        def finalize(self) -> Any:
            data = super().finalize()
            self.required_parsets: Any = {name: [sets[name]] for name in self.required_parsets}
            return data

    return Declaring(config)


class _Builder:
    """Tells pyhf which parameters the custom factors need."""

    is_shared = True

    def __init__(self, sets: Mapping[str, Any], config: Any) -> None:
        self.required_parsets = sets

    def append(self, *_: Any) -> None:
        pass

    def finalize(self) -> None:
        pass


class _Applier:
    """Gives pyhf the custom factors, in the shape ``(1, samples, batch, bins)``."""

    name, op_code = CUSTOM, "multiplication"

    def __init__(self, samples: Sequence[_Sample], *, pdfconfig: Any, **_: Any) -> None:
        self.config = pdfconfig
        self.factors = [
            (
                (0, pdfconfig.samples.index(sample.template.name)),
                sample,
                [pdfconfig.par_slice(name).start for name in factor.parameters],
                factor.basis,
                factor.compile(
                    Layout(sample.visible.size, {n: i for i, n in enumerate(factor.parameters)})
                ),
            )
            for sample in samples
            for factor in sample.factors
        ]

    def apply(self, pars: Any) -> Any:
        config, values = self.config, np.atleast_2d(np.asarray(pars, dtype=np.float64))
        product = np.ones((1, len(config.samples), len(values), config.nmaindata))
        for place, sample, columns, basis, rates in self.factors:
            own = values[:, columns]
            own = own if basis is None else np.array([fitted_from(basis, row) for row in own])
            with np.errstate(all="ignore"):
                counts = np.broadcast_to(rates(own).total, (len(own), sample.visible.size))
            product[place][:, config.channel_slices[sample.channel]] *= counts[:, sample.visible]
        return pyhf.tensorlib.astensor(product)
