"""Seeded models: large ones, and variations of published workspaces."""

import copy
from collections import defaultdict
from typing import NamedTuple

import numpy as np

STRENGTH = {"name": "mu", "type": "normfactor", "data": None}


class Linear(NamedTuple):
    """Counts that expect ``mu * signal + background + alpha @ shifts``, with unit priors."""

    signal: np.ndarray
    background: np.ndarray
    shifts: np.ndarray
    data: np.ndarray

    def workspace(self):
        """Return the same model as a pyhf workspace."""
        shapes = [_shape(f"a{k}", self.background, shift) for k, shift in enumerate(self.shifts)]
        samples = [
            {"name": "signal", "data": self.signal, "modifiers": [STRENGTH]},
            {"name": "background", "data": self.background, "modifiers": shapes},
        ]
        return _workspace({"all": (samples, self.data)})


def precision(bins, nuisances, seed=0):
    """Return a precision measurement: full bins, and many small systematics that ripple.

    Every fifth systematic covers the whole range, and the others a window of it.
    """
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 2 * bins + 1)[1::2]
    background = 40_000 * np.exp(-x) * (np.sin(14 * x) + 1.2)
    signal = 2000 * np.exp(-50 * (np.mod(48 * x, 1) - 0.5) ** 2)
    ranges = (0, 1), (0, 1), (0, 60), (0.01, 0.1), (-3.5, -2.2)
    phases, centres, cycles, half_widths, exponents = (rng.uniform(*r, nuisances) for r in ranges)
    half_widths[::5] = 1
    shifts = np.zeros((nuisances, bins))
    for k, row in enumerate(shifts):
        inside = abs(x - centres[k]) < half_widths[k]
        ripple = np.cos(2 * np.pi * (cycles[k] * x[inside] + phases[k]))
        row[inside] = 10 ** exponents[k] * ripple * background[inside]
    truth = signal + background + rng.standard_normal(nuisances) @ shifts
    return Linear(signal, background, shifts, rng.poisson(truth).astype(float))


def combination(channels, bins, samples, nuisances, seed=0):
    """Return a workspace of many channels. A sample feels 30% of the shared nuisances."""
    rng = np.random.default_rng(seed)

    def systematic(k, nominal):
        (rise, fall), relative = rng.uniform(0, 0.03, 2), rng.normal(0, 0.02, bins)
        if k % 2 == 0:
            return _shape(f"n{k}", nominal, relative * nominal)
        return {"name": f"n{k}", "type": "normsys", "data": {"lo": 1 - fall, "hi": 1 + rise}}

    def sample(c, s, nominal):
        felt = (rng.random(nuisances) < 0.3).nonzero()[0]
        own = [{"name": f"stat{c}", "type": "staterror", "data": nominal / 10}]
        own += [systematic(k, nominal) for k in felt]
        return {"name": f"s{s}", "data": nominal, "modifiers": [STRENGTH] * (s == 0) + own}

    def channel(c):
        yields = rng.uniform(5, 50, (samples, bins))
        return [sample(c, *pair) for pair in enumerate(yields)], rng.poisson(yields.sum(axis=0))

    return _workspace({f"c{c}": channel(c) for c in range(channels)})


def simulated_bins(bins, seed=0):
    """Return a workspace with one free yield, and a staterror of 10% in each bin."""
    rng = np.random.default_rng(seed)
    nominal = rng.uniform(20, 200, bins)
    errors = {"name": "stat", "type": "staterror", "data": nominal / 10}
    sample = {"name": "all", "data": nominal, "modifiers": [STRENGTH, errors]}
    return _workspace({"all": ([sample], rng.poisson(nominal * rng.normal(1, 0.1, bins)))})


def variation(workspace, seed):
    """Return a workspace with the structure of a published one, and other numbers.

    Each channel has 0.5 to 8 times the events, each sample moves by 10%, each systematic has
    0.5 to 2 times its size, and the data are drawn around the scaled observation.
    """
    rng, spec = np.random.default_rng(seed), copy.deepcopy(workspace)
    stretches = defaultdict(lambda: 2 ** rng.uniform(-1, 1))
    observations = {each["name"]: each for each in spec["observations"]}
    for channel in spec["channels"]:
        exposure, observed = 2 ** rng.uniform(-1, 3), observations[channel["name"]]
        observed["data"] = rng.poisson(exposure * np.array(observed["data"])).tolist()
        for sample in channel["samples"]:
            scale, nominal = exposure * rng.lognormal(0, 0.1), np.array(sample["data"])
            sample["data"] = (scale * nominal).tolist()
            for modifier in sample["modifiers"]:
                _vary(modifier, nominal, scale, stretches[modifier["name"]])
    return spec


def _vary(modifier, nominal, scale, stretch):
    kind, data = modifier["type"], modifier["data"]
    if kind == "normsys":
        data.update({side: value**stretch for side, value in data.items() if value > 0})
    elif kind == "histosys":
        for side, varied in data.items():
            # Stretching must not make a yield negative.
            moved = np.maximum(nominal + stretch * (varied - nominal), np.minimum(varied, 0))
            data[side] = (scale * moved).tolist()
    elif kind in ("staterror", "shapesys"):
        modifier["data"] = (scale * stretch * np.array(data)).tolist()


def _shape(name, nominal, shift):
    templates = {"lo_data": nominal - shift, "hi_data": nominal + shift}
    return {"name": name, "type": "histosys", "data": templates}


def _workspace(channels):
    return {
        "channels": [{"name": name, "samples": own} for name, (own, _) in channels.items()],
        "observations": [{"name": name, "data": data} for name, (_, data) in channels.items()],
        "measurements": [{"name": "all", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
