"""Counts that share a free yield of their own, and toys that keep their total.

A yield that rests on a few events scatters widely about the true one. Poisson toys drawn from
many such estimates scatter twice, and are emptier than the data (the incidental parameters of
Neyman and Scott). Given the total of the counts that share a yield, the yield drops out. So the
toys keep that total, and draw only how it is shared. See "Sparse control bins" in the definitions.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.models.likelihoods.sampling import Uniforms, draw_counts
from hepgof.models.likelihoods.sharing import fill_table, share_total
from hepgof.models.objective import Objective

SPARSE = 10
"""Of n links, one is sparse below this many times the root of n events.

Poisson toys shift the deviance by about ``sqrt(n) / (4 events)`` standard deviations, so those
of fuller links move a rate of 5% by less than 0.3%.
"""

FEWEST = 5
"""Fewer sparse links leave Poisson toys calibrated, and kept totals too few distinct toys."""

OFF = 1e-30
"""Scales yields to nothing, and leaves a ratio of two of them finite."""

TRACE = 1e-3
"""A link that expects fewer events has its yield at the bound of 0."""


@dataclass(frozen=True, eq=False)
class Links:
    """Sets of equally many counts, each set with parameters that act on nothing else.

    One parameter multiplies a part of each count. Or three describe four counts as a 2 x 2
    table of independent rows and columns, as in the ABCD method.

    Attributes
    ----------
    columns
        The parameters of each link, ``(links, 1 or 3)``.
    entries
        Where its counts are in a dataset, ``(links, counts)``; those of a table row by row.
    weights
        The effective events in a unit of each count.
    """

    columns: Ints
    entries: Ints
    weights: Floats

    def where(self, chosen: Bools) -> "Links":
        """Return some of the links."""
        return Links(self.columns[chosen], self.entries[chosen], self.weights[chosen])

    def rates(self, objective: Objective, points: Floats) -> tuple[Floats, Floats]:
        """Return the expected events, and the part of them that the links' parameters give."""
        off = points.copy()
        off[:, self.columns] *= OFF
        whole, known = (
            np.hstack([objective.expected(x), objective.constraints.expected(x)])[:, self.entries]
            * self.weights
            for x in (points, off)
        )
        return whole, whole - known

    def draw(self, rng: Uniforms, objective: Objective, points: Floats, size: int) -> Floats:
        """Draw the counts, ``(size, links, counts)``, with the means that `points` give."""
        whole, own = (np.maximum(each, 0) for each in self.rates(objective, points))
        own *= own.sum(axis=2, keepdims=True) > TRACE
        # Known events in the same proportions as the yield's cannot be told from those.
        stretch = np.divide(whole, own, out=np.full(own.shape, np.inf), where=own > 0)
        kept = own * np.nan_to_num(stretch.min(axis=2, keepdims=True), posinf=0)
        rest = np.broadcast_to((whole - kept).reshape(len(points), -1), (size, self.entries.size))
        share = share_total if self.columns.shape[1] == 1 else fill_table
        counts = share(kept, rng.random((size, *self.entries.shape)))
        return (counts + draw_counts(rng, rest).reshape(counts.shape)) / self.weights


def find_links(
    objective: Objective,
    probes: Floats,
    candidates: Bools,
    channels: Ints,
    weights: Floats,
    data: Floats,
) -> list[Links]:
    """Return the sparse links of a model, or none if they are too few to matter.

    Parameters
    ----------
    probes
        Ordinary points, at which the parameters show which counts they act on.
    candidates
        Which parameters may be yields.
    channels, weights, data
        For each entry of a dataset: the number of its channel, or -1 if it is not used; the
        effective events in a unit of it, or 0 if it is no Poisson count; and its observed value.
    """
    if candidates.sum() < FEWEST:
        return []
    reach = _reach(objective, probes, candidates, channels >= 0)
    reach = {c: own for c, own in reach.items() if len({*channels[own]}) == len(own)}
    # In a bin that has both, a free yield goes before one with an auxiliary count.
    taken = {entry for own in reach.values() if own[-1] < objective.bins for entry in own}
    reach = {c: own for c, own in reach.items() if own[-1] < objective.bins or not taken & {*own}}
    alike = defaultdict(list)
    for columns, entries in _patterns(reach):
        if weights[entries].all():
            alike[len(columns), len(entries)].append((columns, entries))
    found = []
    for each in alike.values():
        parameters, counts = map(np.array, zip(*each, strict=True))
        found.append(_proportional(parameters, counts, weights, objective, probes))
    few = SPARSE * np.sqrt(sum(len(links.columns) for links in found))
    found = [links.where(_least_total(links, data) < few) for links in found]
    enough = sum(len(links.columns) for links in found) >= FEWEST
    return [links for links in found if enough and links.columns.size]


def _reach(
    objective: Objective, probes: Floats, candidates: Bools, used: Bools
) -> dict[int, list[int]]:
    """Return the entries of a dataset that each candidate acts on."""
    constraints = objective.constraints
    pairs = [(constraints.columns, objective.bins + np.arange(constraints.columns.size))]
    for region in objective.regions:
        with np.errstate(all="ignore"):
            rates = region.rates(probes)
        columns = np.broadcast_to(rates.columns, rates.first.shape[:2])
        probe, row, place = ((rates.first != 0) & candidates[columns][:, :, None]).nonzero()
        pairs.append((columns[probe, row], region.bins[place]))
        if rates.local is not None:
            acting = (rates.local != 0).any(axis=0)
            pairs.append((region.local_columns[acting], region.bins[region.local_bins[acting]]))
    reach = defaultdict(list)
    columns, entries = np.hstack(pairs)
    for key in np.unique((columns * used.size + entries)[candidates[columns] & used[entries]]):
        reach[int(key // used.size)].append(int(key % used.size))
    return reach


def _patterns(reach: dict[int, list[int]]) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the parameters and the entries of each lone parameter, and of each 2 x 2 table."""
    narrowest: defaultdict[int, float] = defaultdict(lambda: np.inf)
    for own in reach.values():
        for entry in own:
            narrowest[entry] = min(narrowest[entry], len(own))
    # Where every bin is a channel, a transfer factor differs from a yield by reaching further.
    reach = {c: own for c, own in reach.items() if all(narrowest[e] == len(own) > 1 for e in own)}
    acting = defaultdict(set)
    for column, own in reach.items():
        for entry in own:
            acting[entry].add(column)
    seen = set()
    for own in reach.values():
        columns = sorted(set().union(*(acting[entry] for entry in own)))
        entries = sorted({entry for each in columns for entry in reach[each]})
        closed = all(acting[entry] <= {*columns} for entry in entries)
        table = len(columns) == 3 and len(entries) == 4
        if closed and (table or len(columns) == 1) and columns[0] not in seen:
            seen.add(columns[0])
            yield columns, entries


def _proportional(
    columns: Ints, entries: Ints, weights: Floats, objective: Objective, probes: Floats
) -> Links:
    """Return those of some patterns whose rates are what `Links` takes them to be."""
    links = Links(columns, entries, np.ones(entries.shape))
    points = probes[:1].repeat(2, axis=0)
    # Irregular values, at which no two products agree by chance.
    points[:, columns] = points[:, columns].clip(TRACE) * np.exp(
        np.sqrt(np.arange(columns.shape[1]) + 2) - 2
    )
    points[1, columns] /= 2
    own, halved = links.rates(objective, points)[1]
    if columns.shape[1] == 1:
        valid = np.isclose(own, 2 * halved, atol=0).all(axis=1)
    else:
        orders = np.array([[0, 1, 2, 3], [0, 1, 3, 2], [0, 2, 3, 1]])
        a, b, c, d = own[:, orders].T
        independent = np.isclose(a * d, b * c, atol=0).T
        valid = independent.any(axis=1)
        entries = np.take_along_axis(entries, orders[independent.argmax(axis=1)], axis=1)
        # The margins of weighted counts are not sufficient.
        valid &= (weights[entries] == 1).all(axis=1)
    return Links(columns, entries, weights[entries]).where(valid)


def _least_total(links: Links, data: Floats) -> Floats:
    """Return the observed events of each link, or those in the least margin of a table."""
    counts = data[links.entries] * links.weights
    if links.columns.shape[1] == 1:
        return np.asarray(counts.sum(axis=1))
    return np.asarray(counts[:, [[0, 1], [2, 3], [0, 2], [1, 3]]].sum(axis=2).min(axis=1))
