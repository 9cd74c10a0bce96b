"""Every method with its defaults, at a usual size and at ten times that.

The usual sizes are a workspace or card of 4 channels with 10 bins, 6 samples and 40 nuisances; a
spectrum of 160 bins; a transfer factor on 20 by 6 bins; 1000 events; and 1000 tracks of 10 hits.
"""

import json
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import hist
import numpy as np
import pyhf
import uproot

import hepgof
from benchmarks import generated, peers
from benchmarks.harness import duration, run_python, wanted
from hepgof.shapes import Bernstein, Exponential, Gaussian, Laurent, Polynomial, PowerLaw

COLUMNS = "Method", "Python", "Ten times", "Command", "Ten times"
ONE = {"workers": 1, "progress": False}
FAMILIES, MASSES = [Bernstein, Exponential, PowerLaw, Laurent], range(110, 151, 2)
MEMBERS = hepgof.Envelope([Exponential(), PowerLaw(), Bernstein(3)])
PEAK = Gaussian(125, 1.5, events=50)
SPECTRUM = "h.json --signal Gaussian(125,1.5,events=50)"
ENVELOPE = f"{SPECTRUM} -b Exponential:1 -b PowerLaw:1 -b Bernstein:3"

# The call, given the inputs, and the command that does the same.
CASES = {
    "`from_pyhf`": (lambda x: hepgof.from_pyhf(x.workspace), None),
    "`from_datacard`": (lambda x: hepgof.from_datacard(x.folder / "card.txt", mass=1), None),
    "`from_histograms`": (lambda x: hepgof.from_histograms(x.simulated, x.h), None),
    "`spectrum`": (lambda x: at_mass(x, 125), None),
    "`transfer_factor`": (lambda x: transfer(x), None),
    "`abcd`": (lambda x: hepgof.abcd(x.h, x.h, x.h, x.h), None),
    "`unbinned`": (lambda x: hepgof.unbinned(x.events, (0, 9), background=Exponential()), None),
    "`measurements`": (lambda x: hepgof.measurements(x.events, errors=1), None),
    "`combine`": (lambda x: hepgof.combine({"a": x.model, "b": x.envelope}), None),
    "`asimov`": (lambda x: hepgof.asimov(x.model), None),
    "`fit`": (lambda x: hepgof.fit(x.model), None),
    "`fit` and both `yields`": (lambda x: yields(hepgof.fit(x.model)), "fit w.json"),
    "`fit_many`, tracks": (lambda x: hepgof.fit_many(x.line, x.tracks, **ONE), None),
    "`fit_peak`": (lambda x: hepgof.fit_peak(x.peak, **ONE), None),
    "`fit_ratio`": (lambda x: hepgof.fit_ratio(transfer(x)), None),
    "`optimizer`": (lambda x: optimize(x), None),
    "`gof`": (lambda x: hepgof.gof(x.model, **ONE), "gof w.json"),
    "`gof`, card": (lambda x: hepgof.gof(x.card, **ONE), "gof card.txt -m 1"),
    "`gof`, transfer factor": (
        lambda x: hepgof.gof(transfer(x), **ONE),
        "gof t.root:pass --fail t.root:fail -b Polynomial:1,1",
    ),
    "`validate`": (lambda x: hepgof.validate(x.model, **ONE), "validate w.json"),
    "`compatibility`": (lambda x: hepgof.compatibility(x.model, **ONE), "compatibility w.json"),
    "`impacts`": (lambda x: hepgof.impacts(x.model), "impacts w.json"),
    "`contour`": (
        lambda x: hepgof.contour(x.model, ("mu", "n0")),
        "contour w.json --parameters mu n0",
    ),
    "`compare`": (lambda x: hepgof.compare(*orders(x)[:2], **ONE), None),
    "`select_model`": (lambda x: hepgof.select_model(orders(x), **ONE), None),
    "`select_order`": (
        lambda x: hepgof.select_order(x.h, Bernstein, **ONE),
        "order h.json -f Bernstein",
    ),
    "`build_envelope`": (lambda x: hepgof.build_envelope(x.h, FAMILIES, **ONE), "order h.json"),
    "`scan`, envelope": (lambda x: hepgof.scan(x.envelope, **ONE), f"envelope {ENVELOPE}"),
    "`bias_study`": (lambda x: hepgof.bias_study(x.envelope, **ONE), f"bias {ENVELOPE}"),
    "`spurious_signal`": (
        lambda x: hepgof.spurious_signal(x.h, [PowerLaw()], signal=PEAK, masses=MASSES, **ONE),
        f"spurious {SPECTRUM} -b PowerLaw:1 --masses 110 150 2",
    ),
    "`significance`": (lambda x: hepgof.significance(x.model, **ONE), "significance w.json"),
    "`mass_scan`, 21 masses": (
        lambda x: hepgof.mass_scan(lambda m: at_mass(x, m), MASSES, limits=False, **ONE),
        f"significance {ENVELOPE} --masses 110 150 2",
    ),
    "`hypotest`": (lambda x: hepgof.hypotest(x.model, **ONE), None),
    "`upper_limit`": (lambda x: hepgof.upper_limit(x.model, **ONE), "limit w.json"),
    "`upper_limits`, 5 masses": (
        lambda x: hepgof.upper_limits(x.folder / "card.txt", masses=range(1, 6), **ONE),
        "limit card.txt --masses 1 5 1",
    ),
    "`reject_outliers`": (lambda x: hepgof.reject_outliers(x.long_line, **ONE), None),
    "`reject_outliers_many`": (
        lambda x: hepgof.reject_outliers_many(x.line, x.tracks, **ONE),
        None,
    ),
    "`save` and `load`": (lambda x: reload(x), None),
    "`merge`": (lambda x: hepgof.merge(x.tests), "merge 0.json 1.json"),
    "`report`: of a `gof`; of all": (
        lambda x: hepgof.report(x.tests[:1], x.folder / "report.html"),
        "report w.json",
    ),
}


def at_mass(x, mass):
    """Return the spectrum with an envelope and a peak."""
    return hepgof.spectrum(x.h, background=MEMBERS, signal=Gaussian(mass, 1.5, events=50))


def orders(x):
    """Return a ladder of models."""
    return [hepgof.spectrum(x.h, background=Bernstein(k)) for k in range(2, 7)]


def transfer(x):
    """Return the model of the pass and fail histograms."""
    return hepgof.transfer_factor(*x.regions, factor=Polynomial((1, 1)))


def yields(fitted):
    """Return the yields before and after a fit."""
    return fitted.yields(prefit=True), fitted.yields()


def optimize(x):
    """Fit a new pyhf model through hepgof's optimizer."""
    pdf, data = x.model.to_pyhf()
    config = pdf.config
    starts, bounds = config.suggested_init(), config.suggested_bounds()
    return hepgof.optimizer().minimize(pyhf.infer.mle.twice_nll, data, pdf, starts, bounds, [])


def reload(x):
    """Test a model without toys, save the result with its bands, and read it."""
    hepgof.save(hepgof.gof(x.model, toys=0), x.folder / "saved.json")
    return hepgof.load(x.folder / "saved.json")


def write_card(workspace, folder):
    """Write a workspace's samples and systematics as a card, with the signal at five masses."""
    columns = [(c["name"], s) for c in workspace["channels"] for s in c["samples"]]
    rows = {}
    with uproot.recreate(folder / "shapes.root") as file:

        def write(name, counts):
            file[name] = np.array(counts, float), np.arange(len(counts) + 1.0)

        for each in workspace["observations"]:
            write(f"{each['name']}/data_obs", each["data"])
        for i, (channel, sample) in enumerate(columns):
            signal = sample["name"] == "s0"
            for mass in range(1, 6) if signal else [""]:
                write(f"{channel}/{sample['name']}{mass}", sample["data"])
            for each in (m for m in sample["modifiers"] if not signal):
                if each["type"] == "normsys":
                    entry = "{lo}/{hi}".format(**each["data"])
                    rows.setdefault(f"{each['name']} lnN", ["-"] * len(columns))[i] = entry
                elif each["type"] == "histosys":
                    rows.setdefault(f"{each['name']} shape", ["-"] * len(columns))[i] = "1"
                    for side, key in (("Down", "lo_data"), ("Up", "hi_data")):
                        write(f"{channel}/{sample['name']}_{each['name']}{side}", each["data"][key])
    channels = [each["name"] for each in workspace["observations"]]
    lines = [
        ["shapes * * shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC"],
        ["shapes s0 * shapes.root $CHANNEL/$PROCESS$MASS"],
        ["bin", *channels],
        ["observation", *["-1"] * len(channels)],
        ["bin", *(channel for channel, _ in columns)],
        ["process", *(sample["name"] for _, sample in columns)],
        ["process", *(sample["name"][1:] for _, sample in columns)],
        ["rate", *["-1"] * len(columns)],
        *([name, *entries] for name, entries in rows.items()),
    ]
    (folder / "card.txt").write_text("\n".join(map(" ".join, lines)) + "\n", encoding="utf-8")


def inputs(folder, size):
    """Return what the cases need, and write it into `folder` too."""
    rng, x = np.random.default_rng(1), SimpleNamespace(folder=folder)
    x.workspace, x.h = (
        generated.combination(4 * size, 10, 6, 40),
        peers.falling_spectrum(160 * size),
    )
    x.model, x.envelope = hepgof.from_pyhf(x.workspace), at_mass(x, 125)
    x.simulated = hist.Hist(hist.axis.Variable(x.h[1]), storage="weight")
    x.simulated.fill(100 + rng.exponential(35, 100_000), weight=0.1)
    x.peak = np.histogram(rng.normal(125, rng.choice([1.0, 2.5], 20_000)), 80 * size, (115, 135))
    x.events, x.tracks = (
        rng.exponential(1, 1000 * size).clip(0, 8),
        rng.normal(size=(1000 * size, 10)),
    )
    x.line, x.long_line = (
        hepgof.measurements(rng.normal(size=n), errors=1, x=np.arange(n), function=Polynomial(1))
        for n in (10, 10 * size)
    )
    edges = np.linspace(0, 1, 20 * size + 1), np.linspace(0, 1, 7)
    x.regions = [(1.0 * rng.poisson(n, (20 * size, 6)), *edges) for n in (50, 2000)]
    with uproot.recreate(folder / "t.root") as file:
        file["pass"], file["fail"] = x.regions
    write_card(x.workspace, folder)
    x.card = hepgof.from_datacard(folder / "card.txt", mass=1)
    x.tests = [hepgof.gof(x.model, toys=200, seed=seed, **ONE) for seed in (0, 1)]
    for seed, result in enumerate(x.tests):
        hepgof.save(result, folder / f"{seed}.json")
    spectrum = {"counts": x.h[0], "edges": x.h[1]}
    for name, content in (("w", x.workspace), ("h", spectrum)):
        text = json.dumps(content, default=lambda each: each.tolist())
        (folder / f"{name}.json").write_text(text, encoding="utf-8")
    return x


def rows():
    """Yield the rows. Each time is one run, after one at the usual size that loads the code."""
    with tempfile.TemporaryDirectory() as usual, tempfile.TemporaryDirectory() as large:
        sizes = inputs(Path(usual), 1), inputs(Path(large), 10)
        for case, (call, command) in CASES.items():
            if wanted(case):
                call(sizes[0])
                cells = [_in_python(call, x) for x in sizes]
                yield case, *cells, *(_as_command(command, x) if command else "" for x in sizes)


def _in_python(call, x):
    started = time.process_time()
    call(x)
    return duration(time.process_time() - started)


def _as_command(command, x):
    return duration(run_python(["-m", "hepgof", *command.split()], x.folder)[1])
