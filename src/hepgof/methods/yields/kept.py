"""The bands that a saved fit holds, since a file cannot hold the model that they come from."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hepgof.arrays import Bools, Floats
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.predictions import terms_by_sample
from hepgof.methods.yields.bands import Band, Bands
from hepgof.methods.yields.slopes import Matrix, Summed, Whole

SIGMAS = 1, 2
"""The bands that figures show."""


@dataclass(frozen=True, eq=False)
class Kept:
    """The bands of one channel.

    Each array has the values in its first row, then the low and high ends at each of `SIGMAS`.
    Its columns are the channel as a whole, its visible bins together, and for `sums` each bin.
    """

    used: Bools
    blind: Bools
    samples: dict[str, Floats]
    sums: dict[str, Floats]

    def band(self, weights: Matrix, what: str | Whole, sigmas: float) -> tuple[Floats, Bools]:
        """Return the band of each row of `weights`, and which are a multiple of a kept one."""
        table = self.sums.get(what.value) if isinstance(what, Whole) else self.samples.get(what)
        found, known = np.empty((3, weights.shape[0])), np.zeros(weights.shape[0], dtype=bool)
        if table is not None and sigmas in SIGMAS:
            rows, level = (
                kept_rows(self.used, self.blind)[: table.shape[1]],
                2 * SIGMAS.index(sigmas),
            )
            overlap = (weights @ rows.T).tocoo()
            sizes, norms = rows.sum(axis=1)[overlap.col], (weights**2).sum(axis=1)[overlap.row]
            # Equality in Cauchy and Schwarz's inequality marks a multiple.
            same = np.isclose(overlap.data**2, sizes * norms, rtol=1e-12, atol=0)
            same &= overlap.data > 0
            ends = table[[0, level + 1, level + 2]][:, overlap.col[same]]
            found[:, overlap.row[same]] = ends * overlap.data[same] / sizes[same]
            known[overlap.row[same]] = True
        return found, known


def kept_rows(used: Bools, blind: Bools) -> Matrix:
    """Return the weights of the sums that `Kept` holds for a channel."""
    wholes = sparse.csr_array(1.0 * np.array([used | blind, used]))
    return sparse.vstack([wholes, sparse.eye_array(used.size)], format="csr")


def keep(bands: Bands, prefit: bool) -> Mapping[str, Kept]:
    """Tabulate the bands of every channel, before or after the fit."""
    problem, found = bands.problem, {}
    sums = [Whole.TOTAL, *[Whole.BACKGROUND, Whole.SIGNAL] * bool(problem.pois)]

    def table(weights: Mapping[str, Matrix], what: str | Whole) -> Floats:
        levels = [bands(weights, what, prefit, sigmas) for sigmas in SIGMAS]
        return np.array([levels[0].values, *(end for band in levels for end in band[1:])])

    for part in problem.parts if bands.current else ():
        used = problem.support.used[problem.cells[part.name]]
        blind = part.blind[: part.cells]
        rows = kept_rows(used, blind)
        names = terms_by_sample(problem, part, bands.record.point)
        tables = {what.value: table({part.name: rows}, what) for what in sums}
        found[part.name] = Kept(
            used,
            blind,
            {name: table({part.name: rows[:2]}, name) for name in names},
            {name: each for name, each in tables.items() if not np.isnan(each).all()},
        )
    return found


def look_up(
    channels: Mapping[str, ChannelFit],
    kept: Mapping[str, Kept],
    weights: Mapping[str, Matrix],
    what: Summed,
    sigmas: float,
) -> Band:
    """Return the band of some sums. One that was not kept has NaN for its ends."""
    values = sum(
        each @ (channels[name].counts(what) if name in channels else np.full(each.shape[1], np.nan))
        for name, each in weights.items()
    )
    found = np.array([values, values * np.nan, values * np.nan])
    alone = sum(abs(each).sum(axis=1) > 0 for each in weights.values()) == 1
    if isinstance(what, frozenset):
        return Band(*found)
    for name in weights.keys() & kept.keys():
        own, known = kept[name].band(weights[name], what, sigmas)
        found[:, alone & known] = own[:, alone & known]
    return Band(*found)
