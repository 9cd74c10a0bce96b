"""The names and the uncertainties of the samples that a command's options give."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from hepgof.builders.samples import Sample
from hepgof.cli.arguments import matching, read_named
from hepgof.cli.sources import split
from hepgof.errors import InputError, refuse_repeats

NONE = "none"
"""Stands for a known background that one of the regions does not have."""

SIGNAL = "signal"
"""The name of a signal that was given none."""

Factors = Mapping[str, Mapping[str, tuple[float, float]]]
"""By sample and nuisance, what one standard deviation down and up multiply it by."""


def named_samples(given: Sequence[Sequence[str]], option: str) -> dict[str, tuple[str, ...]]:
    """Name samples that have a histogram for each region, the first perhaps as ``NAME=...``.

    The others are called after their histograms or, where that is ambiguous, as they were written.
    """
    refuse_repeats((" ".join(each) for each in given), option)
    parted = [(read_named(first)[0], (read_named(first)[1], *rest)) for first, *rest in given]
    names = [name or _shared_name(own) for name, own in parted]
    counts = Counter(names)
    names = [
        name if stated or counts[name] == 1 else " ".join(own)
        for name, (stated, own) in zip(names, parted, strict=True)
    ]
    refuse_repeats(names, f"the name of {option}")
    return {name: own for name, (_, own) in zip(names, parted, strict=True)}


def _shared_name(phrases: Sequence[str]) -> str:
    """Return what the names of some histograms start with: ``top`` of ``top_pass, top_fail``."""
    places = (split(phrase) for phrase in phrases if phrase != NONE)
    names = [name or Path(path).stem for path, name in places] or [NONE]
    columns = zip(*(re.split(r"(?=[_/])", name) for name in names), strict=False)
    return "".join(words[0] for words in takewhile(lambda x: len({*x}) == 1, columns)) or names[0]


def read_factors(given: Sequence[tuple[str, str, str]], samples: Sequence[str]) -> Factors:
    """Read each ``NAME SAMPLES FACTOR``, where a factor is ``1.1`` or ``0.9/1.2``."""
    found: dict[str, dict[str, tuple[float, float]]] = {}
    for nuisance, patterns, text in given:
        try:
            ends = [float(each) for each in text.split("/")]
        except ValueError:
            ends = []
        if not (0 < len(ends) < 3 and all(0 < each < math.inf for each in ends)):
            raise InputError(f"--lnN takes a factor, as in 1.1 for 10%, or DOWN/UP; not {text!r}")
        for sample in matching("sample for --lnN", patterns.split(","), samples):
            if nuisance in (own := found.setdefault(sample, {})):
                raise InputError(f"--lnN {nuisance} is given twice for {sample}")
            own[nuisance] = ends[0] if ends[1:] else 1 / ends[0], ends[-1]
    return found


def varied(samples: Any, factors: Factors, name: str = SIGNAL) -> Any:
    """Give their uncertainties to a mapping of samples, or to one that is called `name`."""
    if isinstance(samples, dict):
        return {key: varied(each, factors, key) for key, each in samples.items()}
    if samples is None or name not in factors:
        return samples
    return Sample(samples, variations=factors[name])
