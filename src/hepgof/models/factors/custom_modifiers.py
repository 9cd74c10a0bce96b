"""Rates from pyhf's own evaluation, for models with a custom modifier."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from hepgof.arrays import Floats
from hepgof.models.factors.base import Factor, Layout
from hepgof.models.rates import Component, Rates
from hepgof.parameters import Parameter

STEP = 1e-6


class PyhfChannel(Factor):
    """The `bins` of one channel of a ``pyhf.Model`` that only pyhf can evaluate."""

    name = "prediction"

    def __init__(self, pdf: Any, bins: slice, definitions: Sequence[Parameter]) -> None:
        super().__init__(definitions)
        self.pdf, self.bins = pdf, bins

    @property
    def fusion(self) -> Hashable:  # type: ignore[override]
        """One call of pyhf gives the channels of a model that name its parameters alike."""
        return self.pdf, self.parameters

    @classmethod
    def fuse(cls, channels: Mapping[int, Sequence[Self]], layout: Layout) -> Component:
        """Return the channels, which one call of pyhf gives together."""
        return _ByPyhf({first: each for first, (each,) in channels.items()}, layout)


class _ByPyhf(Component):
    """Channels of one ``pyhf.Model``, differentiated by central differences."""

    def __init__(self, channels: Mapping[int, PyhfChannel], layout: Layout) -> None:
        self.places = {first: each.bins for first, each in channels.items()}
        channel = next(iter(channels.values()))
        self.pdf, self.columns = channel.pdf, layout.columns(channel.parameters)
        self.bins, self.width = layout.bins, self.columns.size

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Ask pyhf for the rates at each row, and a small step to either side of it."""
        centre = values[:, self.columns]
        steps = STEP * np.maximum(1, abs(centre))[:, :, None]
        shifts = steps * np.eye(len(self.columns))
        with _double_precision():
            total = self._rates(centre)
            above, below = (self._rates(centre[:, None] + shift) for shift in (shifts, -shifts))
        first = (above - below) / (2 * steps)
        # At the end of a custom function's domain only one side exists.
        first = np.where(np.isfinite(below), first, (above - total[:, None]) / steps)
        first = np.where(np.isfinite(above), first, (total[:, None] - below) / steps)
        return Rates(total, self.columns, first)

    def _rates(self, points: Floats) -> Floats:
        rates = np.zeros((*points.shape[:-1], self.bins))
        batch = self.pdf.batch_size
        for at in np.ndindex(points.shape[:-1]):
            point = np.tile(points[at], (batch, 1)) if batch else points[at]
            expected = np.atleast_2d(self.pdf.main_model.expected_data(point))[0]
            for first, bins in self.places.items():
                rates[at][first : first + bins.stop - bins.start] = expected[bins]
        return rates


@contextmanager
def _double_precision() -> Iterator[None]:
    """Lend pyhf 64 bits, without which differences are noise, and put its backend back."""
    import pyhf

    backend, optimizer = pyhf.get_backend()
    if backend.precision == "64b":
        yield
        return
    pyhf.set_backend(backend.name, optimizer, precision="64b")
    try:
        yield
    finally:
        pyhf.set_backend(backend, optimizer)
