"""Patch sets and cards for limits over many models."""

from pathlib import Path

import pyhf
from cases import MU, sample, workspace


def patch_set(points):
    """Return a background and its signals, which fall with the first mass and near the diagonal."""
    rate = ("rate", "normsys", {"lo": 0.9, "hi": 1.1})
    background = workspace(
        {
            "CR": ([1010], sample("b", [1000], rate)),
            "SR": ([310, 190], sample("b", [300, 200], rate)),
        }
    )
    patches = []
    for first, second in points:
        gap = 1 if isinstance(second, str) else 1 - second / first
        events = 40 * gap * (600 / first) ** 2
        step = {"op": "add", "path": "/channels/1/samples/0"}
        step["value"] = sample("s", [0.3 * events, events], MU)
        about = {"name": f"p_{first}_{second}", "values": [first, second]}
        patches.append({"metadata": about, "patch": [step]})
    about = {"references": {"hepdata": "ins1234567"}, "description": "", "labels": ["m1", "m2"]}
    about["digests"] = {"sha256": pyhf.utils.digest(background)}
    return background, {"version": "1.0.0", "metadata": about, "patches": patches}


def card(signal):
    return f"bin a\nobservation 410\nbin a a\nprocess s b\nprocess 0 1\nrate {signal} 400\n"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name
