"""What every public function promises. One that is missing from the tables fails here."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import hepgof
from hepgof.saving import to_json
from hepgof.shapes import Bernstein, Exponential, Gaussian, PowerLaw

FUNCTIONS = [name for name in hepgof.__all__ if inspect.isfunction(getattr(hepgof, name))]


def keywords(name):
    return inspect.signature(getattr(hepgof, name)).parameters


class Untouchable:
    """An argument that fails the test as soon as any work is done with it."""

    def __getattribute__(self, name):
        pytest.fail(f"the work began: {name} was read")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param(name, options, id=f"{name}-{options}")
        for name in FUNCTIONS
        for options in [{}, *[{"toys": 0}, {"toys": 50}] * ("toys" in keywords(name))]
    ],
)
@pytest.mark.parametrize("misspelt", ["blinded", "worker"])
def test_a_misspelt_keyword_is_refused_before_any_work(name, options, misspelt):
    required = {
        key: Untouchable()
        for key, each in keywords(name).items()
        if each.default is each.empty and each.kind is not each.VAR_KEYWORD
    }
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{misspelt}'"):
        getattr(hepgof, name)(**required, **options, **{misspelt: 1})


EDGES = np.linspace(100, 160, 13)
COUNTS = np.array([412, 371, 296, 270, 251, 199, 171, 160, 128, 121, 95, 88], dtype=float)
HIDDEN, WINDOW = [4, 5], (120, 130)
PEAK = Gaussian(125, 4, events=60)
SECRETS = [COUNTS[HIDDEN], [9000, 0], [np.nan, np.nan]]


def counts(secret):
    values = COUNTS.copy()
    values[HIDDEN] = secret
    return values


def workspace(secret, signal=60):
    rates = {
        "signal": signal * np.array([0, 0, 0, 1, 4, 4, 1, 0, 0, 0, 0, 0]) / 10,
        "background": 415 * np.exp(-0.143 * np.arange(12)),
    }
    modifiers = {
        "signal": [{"name": "mu", "type": "normfactor", "data": None}],
        "background": [{"name": "rate", "type": "normsys", "data": {"lo": 0.9, "hi": 1.1}}],
    }
    samples = [{"name": n, "data": r.tolist(), "modifiers": modifiers[n]} for n, r in rates.items()]
    return {
        "version": "1.0.0",
        "channels": [{"name": "SR", "samples": samples}],
        "observations": [{"name": "SR", "data": counts(secret).tolist()}],
        "measurements": [{"name": "all", "config": {"poi": "mu", "parameters": []}}],
    }


def hits(secret, **options):
    line = Bernstein(3)
    return hepgof.measurements(
        counts(secret), errors=8, x=EDGES[1:] - 2.5, function=line, **options
    )


def events(secret):
    """Events outside the window, and as many inside as the first secret count."""
    visible = 100 + np.random.default_rng(0).exponential(30, 300)
    visible = visible[(visible < 120) | ((visible > 130) & (visible < 160))]
    return np.r_[visible, np.linspace(121, 129, int(np.nan_to_num(secret[0])))]


def spectrum(secret, background=None):
    background = background or hepgof.Envelope([Exponential(), PowerLaw()])
    return hepgof.spectrum(
        (counts(secret), EDGES), background=background, signal=PEAK, blind=WINDOW
    )


def transfer(secret):
    regions = (counts(secret), EDGES), (10 * COUNTS, EDGES)
    return hepgof.transfer_factor(*regions, factor=Bernstein(1), blind=WINDOW)


def card(secret):
    lines = [
        "imax 2\njmax 1\nkmax 0\nbin SR CR",
        f"observation {np.nan_to_num(secret[0])} 90",
        "bin SR SR CR\nprocess s b b\nprocess 0 1 1\nrate 20 250 100\n",
    ]
    Path("card.txt").write_text("\n".join(lines))
    return "card.txt"


BLIND = {"blind": {"SR": HIDDEN}}
TOYS = {"toys": 20, "workers": 1}
CALLS = {
    "abcd": lambda f, s: hepgof.gof(
        f((counts(s), EDGES), *[(COUNTS + k, EDGES) for k in range(3)], blind=WINDOW), **TOYS
    ),
    "asimov": lambda f, s: hepgof.fit(f(workspace(s), **BLIND)),
    "bias_study": lambda f, s: f(
        spectrum(s), truths=[Exponential(), PowerLaw()], injected=[1], **TOYS
    ),
    "build_envelope": lambda f, s: f(
        (counts(s), EDGES), [Exponential, Bernstein], signal=PEAK, blind=WINDOW, **TOYS
    ),
    "combine": lambda f, s: hepgof.fit(
        f({"mass": spectrum(s), "counts": hepgof.from_pyhf(workspace(s), **BLIND)})
    ),
    "compare": lambda f, s: f(workspace(s, 30), workspace(s), **BLIND, **TOYS),
    "compatibility": lambda f, s: f(
        hepgof.combine([spectrum(s), spectrum(s)]), fixed={"mu": None}, **TOYS
    ),
    "contour": lambda f, s: f(workspace(s), ("rate", "mu"), fixed={"mu": None}, **BLIND),
    "fit": lambda f, s: f(workspace(s), **BLIND),
    "fit_many": lambda f, s: f(workspace(s), [counts(s)] * 2, **BLIND, workers=1),
    "fit_ratio": lambda f, s: hepgof.fit(
        hepgof.transfer_factor(
            (COUNTS, EDGES), (9 * COUNTS, EDGES), factor=f(transfer(s)) * Bernstein(1)
        )
    ),
    "from_datacard": lambda f, s: hepgof.gof(f(card(s), blind={"SR": [0]}), **TOYS),
    "from_histograms": lambda f, s: hepgof.gof(
        f((COUNTS + 3, EDGES), (counts(s), EDGES), blind=WINDOW), **TOYS
    ),
    "from_pyhf": lambda f, s: hepgof.fit(f(workspace(s), **BLIND)),
    "gof": lambda f, s: f(workspace(s), **BLIND, **TOYS),
    "hypotest": lambda f, s: f(workspace(s), **BLIND, **TOYS),
    "impacts": lambda f, s: f(workspace(s), **BLIND),
    "mass_scan": lambda f, s: f(lambda m: workspace(s, m), [50, 60], **BLIND, **TOYS),
    "measurements": lambda f, s: hepgof.gof(hits(s, blind=WINDOW), **TOYS),
    "merge": lambda f, s: f([hepgof.gof(spectrum(s), seed=seed, **TOYS) for seed in (1, 2)]),
    "reject_outliers": lambda f, s: f(hits(s, blind=WINDOW), **TOYS),
    "reject_outliers_many": lambda f, s: f(hits(s, blind=WINDOW), [counts(s)] * 2, **TOYS),
    "scan": lambda f, s: f(workspace(s), 10, parameter="rate", **BLIND),
    "select_model": lambda f, s: f([workspace(s)], **BLIND, **TOYS),
    "select_order": lambda f, s: f((counts(s), EDGES), Bernstein, blind=WINDOW, **TOYS),
    "significance": lambda f, s: f(workspace(s), **BLIND, **TOYS),
    "spectrum": lambda f, s: hepgof.upper_limit(spectrum(s)),
    "spurious_signal": lambda f, s: f(
        hepgof.fit(spectrum(s, PowerLaw())), [Exponential()], signal=PEAK
    ),
    "transfer_factor": lambda f, s: hepgof.gof(transfer(s), **TOYS),
    "unbinned": lambda f, s: hepgof.gof(
        f(events(s), (100, 160), background=Exponential(), blind=WINDOW, bins=60), **TOYS
    ),
    "upper_limit": lambda f, s: f(workspace(s), **BLIND),
    "validate": lambda f, s: f(workspace(s), {"SR": [3, 4, 5]}, **BLIND, **TOYS),
    "upper_limits": lambda f, s: f({m: workspace(s, m) for m in (50, 60)}, **BLIND, workers=1),
}
READ_NO_DATA = {"fit_peak", "load", "optimizer", "report", "save"}


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in READ_NO_DATA])
def test_the_blind_bins_leave_no_trace(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, *others = (to_json(CALLS[name](getattr(hepgof, name), each)) for each in SECRETS)
    assert others == [first, first]
