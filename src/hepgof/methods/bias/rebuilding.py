"""The choice of a background, repeated inside each toy."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from hepgof.arrays import Floats
from hepgof.builders.variations import channel_alone, with_backgrounds, with_controls
from hepgof.errors import InputError, unknown
from hepgof.methods.bias.toys import Procedure
from hepgof.methods.selection.envelope import build_envelope
from hepgof.methods.selection.rules import RULES
from hepgof.models.channel import Channel
from hepgof.models.problem import Problem


def rebuilders(
    problem: Problem, rebuild: Callable[[Any], Any] | Iterable[Any] | None, rule: str | None
) -> dict[str, Procedure]:
    """Return the procedure of each channel with a fitted background; none without `rebuild`."""
    if rule is not None and (rebuild is None or callable(rebuild)):
        raise InputError("rule chooses the orders of the families in rebuild, and there are none")
    if rule is not None and rule not in RULES:
        raise unknown("rule", rule, RULES)
    if rebuild is None:
        return {}
    dimensions = {part.name: len(part.grid.ranges) for part in problem.parts if part.grid}
    if not dimensions or not problem.counted.all():
        raise InputError("rebuild needs histograms with a fitted background")
    if callable(rebuild):
        return {name: _by_function(problem, name, rebuild) for name in dimensions}
    families = list(rebuild) if isinstance(rebuild, Iterator) else rebuild
    settings = {"penalty": problem.choices[0].penalty if problem.choices else 1.0}
    return {
        name: _by_families(problem, name, families, dimensions=n, rule=rule or "wilks", **settings)
        for name, n in dimensions.items()
    }


def _by_function(problem: Problem, name: str, function: Callable[[Any], Any]) -> Procedure:
    def procedure(counts: Floats) -> Any:
        toy = [_pair(p, counts[problem.slices[p.name]]) for p in with_controls(problem, name)]
        return function(toy[0] if len(toy) == 1 else tuple(toy))

    return procedure


def _pair(channel: Channel, counts: Floats) -> tuple[Floats, Floats | list[Floats]]:
    edges = [axis.edges for axis in channel.axes]
    return counts.reshape([*map(len, channel.axes)]), edges[0] if len(edges) == 1 else edges


def _by_families(problem: Problem, name: str, families: Any, **settings: Any) -> Procedure:
    def procedure(counts: Floats) -> Any:
        alone = channel_alone(problem, name, counts)
        return build_envelope(
            lambda shape: with_backgrounds(alone, {name: shape}), families, toys=0, **settings
        ).envelope

    return procedure
