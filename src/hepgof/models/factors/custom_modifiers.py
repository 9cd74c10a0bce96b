"""Rates from pyhf's own evaluation, for models with a custom modifier."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from hepgof.arrays import Floats
from hepgof.models.rates import Component, Rates
from hepgof.models.samples import ForeignSample

STEP = 1e-6


class Foreign(Component):
    """Channels of one ``pyhf.Model``, differentiated by central differences."""

    def __init__(
        self, channels: Mapping[int, Sequence[ForeignSample]], bins: int, index: Mapping[str, int]
    ) -> None:
        self.bins = bins
        self.places = {first: samples[0].bins for first, samples in channels.items()}
        sample = next(iter(channels.values()))[0]
        self.pdf = sample.pdf
        self.columns = np.array([index[name] for name in sample.parameters], dtype=np.intp)
        self.width = self.columns.size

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
        return Rates(total, self.columns, first, None, np.empty((len(values), 0)))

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
