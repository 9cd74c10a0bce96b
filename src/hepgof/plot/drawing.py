"""An entry of the catalogue: a plot that is ready to be drawn, with its caption."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypedDict

from hepgof.plot.binning import Rebin
from hepgof.plot.labels import OF_EXPERIMENT


class Options(TypedDict, total=False):
    """What `figures` passes on to the plots to which it applies."""

    experiment: str | None
    status: str | None
    lumi: float | str | None
    energy: float | str | None
    unit: str | None
    xlabel: str | None
    rebin: Rebin
    samples: Mapping[str, str] | None


OBSERVABLE = (*OF_EXPERIMENT, "unit", "xlabel")
"""The options of a plot against the observable or a mass."""

BINNED = (*OBSERVABLE, "rebin")
"""The options of a plot of binned data."""


@dataclass(frozen=True)
class Drawing:
    """A function that takes ``ax``, and any other keyword of its plot.

    Attributes
    ----------
    caption
        Plain text: what the figure shows, and how to read it.
    takes
        The `Options` that apply to it.
    """

    draw: Callable[..., Any]
    caption: str
    takes: tuple[str, ...] = OF_EXPERIMENT

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Draw the plot, and return its axes."""
        return self.draw(*args, **keywords)

    def given(self, options: Mapping[str, Any]) -> Self:
        """Return it with those of the options that it takes."""
        own = {key: value for key, value in options.items() if key in self.takes}
        return replace(self, draw=partial(self.draw, **own))
