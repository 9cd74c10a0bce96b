"""Small generated datasets, for the demonstration and the manual."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from hepgof.files import PathLike, make_folder, write_file

_CARD = """\
imax 2
jmax 2
kmax *
shapes *  *  example_shapes.root  $CHANNEL/$PROCESS  $CHANNEL/$PROCESS_$SYSTEMATIC
shapes X  *  example_shapes.root  $CHANNEL/$PROCESS$MASS
bin          SR    CR
observation  -1    -1
bin          SR    SR    SR    CR    CR
process      X     top   jets  top   jets
process      0     1     2     1     2
rate         -1    -1    -1    -1    -1
lumi  lnN    1.02  -     1.02  -     1.02
xsec  lnN    -     -     1.2   -     1.2
jes   shape  -     1     -     1     -
top_norm rateParam * top 1 [0,5]
* autoMCStats 10
"""


def workspace(seed: int = 1) -> dict[str, Any]:
    """Return a pyhf workspace with a signal region and a control region, and no true signal.

    Examples
    --------
    >>> [channel["name"] for channel in hepgof.examples.workspace()["channels"]]
    ['CR', 'SR']
    """
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 12)
    channels, observations = [], []
    for name, size, signal in (("CR", 900, 0), ("SR", 150, 14)):
        top, jets = size * np.exp(-3 * x), 0.2 * size * np.exp(-1.2 * x)
        tilt = {
            "lo_data": (top * (1.05 - 0.2 * x)).tolist(),
            "hi_data": (top * (0.95 + 0.2 * x)).tolist(),
        }
        samples = {
            "top": (top, [("top_norm", "normfactor", None), ("top_shape", "histosys", tilt)]),
            "jets": (
                jets,
                [
                    ("jets_norm", "normsys", {"lo": 0.85, "hi": 1.15}),
                    (f"staterror_{name}", "staterror", (0.05 * jets).tolist()),
                ],
            ),
        }
        if signal:
            samples["signal"] = (
                signal * np.exp(-(((x - 0.6) / 0.15) ** 2)),
                [("mu", "normfactor", None)],
            )
        listed = [
            {
                "name": sample,
                "data": counts.tolist(),
                "modifiers": [{"name": n, "type": t, "data": d} for n, t, d in modifiers],
            }
            for sample, (counts, modifiers) in samples.items()
        ]
        channels.append({"name": name, "samples": listed})
        observations.append({"name": name, "data": rng.poisson(1.05 * top + jets).tolist()})
    return {
        "version": "1.0.0",
        "channels": channels,
        "observations": observations,
        "measurements": [{"name": "search", "config": {"poi": "mu", "parameters": []}}],
    }


def datacard(folder: PathLike, seed: int = 1) -> Path:
    """Write ``example_card.txt`` and ``example_shapes.root``, and return the card's path.

    The card has a signal region and a control region. Its signal ``X`` is there for the masses
    400 and 600, and the data hold none.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     hepgof.examples.datacard(folder).name
    'example_card.txt'
    """
    import hist
    import uproot

    rng, axis = np.random.default_rng(seed), hist.axis.Regular(12, 200, 800, label="Mass [GeV]")
    x, weight = np.linspace(0, 1, len(axis)), 0.1
    stream = io.BytesIO()
    with uproot.recreate(stream) as file:
        for channel, size in (("SR", 150), ("CR", 900)):
            top, jets = size * np.exp(-3 * x), 0.2 * size * np.exp(-1.2 * x)
            tilt = top * (0.2 * x - 0.03)
            templates = {
                "top": top,
                "jets": jets,
                "top_jesUp": top + tilt,
                "top_jesDown": top - tilt,
            }
            for mass in (400, 600) * (channel == "SR"):
                templates[f"X{mass}"] = 14 * np.exp(-(((axis.centers - mass) / 70) ** 2))
            for name, counts in templates.items():
                contents = np.transpose([counts, weight * counts])
                file[f"{channel}/{name}"] = hist.Hist(axis, hist.storage.Weight(), data=contents)
            file[f"{channel}/data_obs"] = hist.Hist(axis, data=rng.poisson(1.05 * top + jets))
        content = stream.getvalue()
    write_file(make_folder(folder) / "example_shapes.root", content)
    write_file(card := Path(folder, "example_card.txt"), _CARD.encode())
    return card


def diphoton(bins: int = 80, seed: int = 1) -> Any:
    """Return a ``hist.Hist`` of 12,000 falling events, and 150 in a 1.5 GeV peak at 125 GeV.

    Examples
    --------
    >>> hepgof.examples.diphoton(bins=4).axes["mass"].edges.tolist()
    [100.0, 120.0, 140.0, 160.0, 180.0]
    """
    import hist

    rng = np.random.default_rng(seed)
    masses = np.append(100 * (1 + rng.pareto(3.5, 13_750)), rng.normal(125, 1.5, 150))
    axis = hist.axis.Regular(bins, 100, 180, name="mass", label=r"$m_{\gamma\gamma}$ [GeV]")
    return hist.Hist(axis, data=np.histogram(masses, axis.edges)[0].astype(np.float64))


def higgs(seed: int = 1) -> dict[str, dict[str, Any]]:
    """Return diphoton masses in three categories, each with ``data``, ``ggH`` and ``VBF``.

    The two signals are simulated at 125 GeV, with weights of which a tenth are negative.
    The data hold them at 125.4 GeV, with strengths of 1.2 for ``ggH`` and 0.8 for ``VBF``.

    Examples
    --------
    >>> list(hepgof.examples.higgs())
    ['central', 'forward', 'dijet']
    """
    import hist

    rng = np.random.default_rng(seed)

    def peak(mass: float, resolution: float, size: int) -> Any:
        # A quarter of the photon pairs are measured worse, and lose some energy.
        worse = rng.random(size) < 0.25
        return mass + resolution * rng.normal(-0.6 * worse, 1 + worse)

    def empty(bins: int, low: float, high: float) -> Any:
        return hist.new.Reg(bins, low, high, name="mass", label=r"$m_{\gamma\gamma}$ [GeV]")

    categories = {}
    for name, resolution, background, ggh, vbf in (
        ("central", 1.2, 20_000, 500, 25),
        ("forward", 2.0, 40_000, 600, 30),
        ("dijet", 1.5, 1500, 40, 120),
    ):
        data = empty(80, 100, 180).Double()
        data.fill(100 + rng.exponential(30, rng.poisson(background)))
        categories[name] = {"data": data}
        for mode, events, strength in (("ggH", ggh, 1.2), ("VBF", vbf, 0.8)):
            data.fill(peak(125.4, resolution, rng.poisson(strength * events)))
            weights = rng.choice([1.0, -1.0], 10_000, p=[0.9, 0.1])
            simulated = empty(60, 110, 140).Weight()
            simulated.fill(peak(125, resolution, 10_000), weight=weights * events / weights.sum())
            categories[name][mode] = simulated
    return categories


def coffea(seed: int = 1) -> Any:
    """Return a ``hist.Hist`` as a coffea processor fills it, for data that hold no signal.

    Its axes are ``dataset`` (``data``, ``top``, ``jets`` and the signal ``zprime``),
    ``region``, ``systematic`` and ``pt``.

    Examples
    --------
    >>> list(hepgof.examples.coffea().axes["systematic"])
    ['nominal', 'JESUp', 'JESDown', 'btag_up', 'btag_down']
    """
    import hist

    rng = np.random.default_rng(seed)
    h = (
        hist.new.StrCat(["data", "top", "jets", "zprime"], name="dataset")
        .StrCat(["electron", "muon"], name="region")
        .StrCat(["nominal", "JESUp", "JESDown", "btag_up", "btag_down"], name="systematic")
        .Reg(15, 0, 300, name="pt", label="$p_T$ [GeV]")
        .Weight()
    )
    spectra = {"top": (3000, 1, 80), "jets": (1000, 1, 30), "zprime": (60, 100, 2)}
    for region in h.axes["region"]:
        for dataset, (events, shape, scale) in spectra.items():
            pt = rng.gamma(shape, scale, 5 * events)
            for name, stretch in (("nominal", 1), ("JESUp", 1.03), ("JESDown", 0.97)):
                h.fill(dataset, region, name, stretch * pt, weight=0.2)
            for name, weight in (("btag_up", 0.21), ("btag_down", 0.19)) * (dataset == "top"):
                h.fill(dataset, region, name, pt, weight=weight)
            if dataset != "zprime":
                h.fill("data", region, "nominal", rng.gamma(shape, scale, rng.poisson(events)))
    return h
