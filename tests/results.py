"""One small result of every kind."""

from functools import cache

import numpy as np
from cases import PEAK, counting, envelope_model, every_modifier, falling

import hepgof
from hepgof.shapes import Bernstein, Dijet, Exponential, Gaussian, PowerLaw


def plain(background, signal=PEAK):
    return hepgof.spectrum(falling(20, mu=1), background=background, signal=signal)


def envelope():
    return envelope_model(falling(20, mu=1))


def hits():
    return hepgof.measurements([1, 2, 9, 1.5, 0.5], errors=1, x=[0, 1, 2, 4, 3])


MERGEABLE = {
    "gof": lambda seed: hepgof.gof(
        every_modifier(), tests=["saturated", "ks", "window"], toys=20, seed=seed
    ),
    "compare": lambda seed: hepgof.compare(
        plain(Bernstein(2)), plain(Bernstein(3)), toys=20, seed=seed
    ),
    "bias": lambda seed: hepgof.bias_study(
        envelope(), truths=[PowerLaw()], singles=True, toys=10, seed=seed
    ),
    "significance": lambda seed: hepgof.significance(envelope(), toys=20, seed=seed),
    "validate": lambda seed: hepgof.validate(envelope(), (120, 130), toys=20, seed=seed),
    "compatibility": lambda seed: hepgof.compatibility(
        hepgof.combine({"a": envelope(), "b": plain(PowerLaw())}), toys=20, seed=seed
    ),
    "mass_scan": lambda seed: hepgof.mass_scan(
        lambda m: plain(PowerLaw(), Gaussian(m, 2)), [120, 125], toys=20, seed=seed
    ),
}
OTHERS = {
    "fit": lambda: hepgof.fit(every_modifier()),
    "yields": lambda: hepgof.fit(envelope()).yields((120, 130)),
    "peak": lambda: hepgof.fit_peak(
        (np.array([2, 20, 90, 160, 95, 22, 1]), np.arange(8)), Gaussian, toys=20
    ),
    "contour": lambda: hepgof.contour(plain(PowerLaw()), ("mu", "spectrum.power1")),
    "fit_many": lambda: hepgof.fit_many(envelope(), [falling(20)[0]] * 2),
    "order": lambda: hepgof.select_order(
        falling(20), lambda k: Dijet(k, sqrt_s=13000), blind=(120, 130), toys=20
    ),
    "envelope": lambda: hepgof.build_envelope(falling(20), [Bernstein, Exponential], toys=0),
    "scan": lambda: hepgof.scan(envelope(), 30),
    "impacts": lambda: hepgof.impacts(every_modifier(), groups={"all": "*"}),
    "spurious": lambda: hepgof.spurious_signal(
        falling(20, seed=None), [Exponential(), PowerLaw()], signal=PEAK, masses=[120, 130]
    ),
    "limit": lambda: hepgof.upper_limit(envelope()),
    "limits": lambda: hepgof.upper_limits({m: counting(100, m, 100) for m in (9, 40)}, toys=0),
    "hypotest": lambda: hepgof.hypotest(counting(100, 10, 100)),
    "outliers": lambda: hepgof.reject_outliers(hits(), toys=20),
    "tracks": lambda: hepgof.reject_outliers_many(hits(), np.eye(5) * 9, toys=20),
    "unbinned": lambda: hepgof.gof(
        hepgof.unbinned([1, 2, 2.5, 7], (0, 9), background=Exponential(), blind=(4, 5), bins=90),
        toys=20,
    ),
}
NAMES = [*MERGEABLE, *OTHERS]


@cache
def result(name):
    return MERGEABLE[name](0) if name in MERGEABLE else OTHERS[name]()
