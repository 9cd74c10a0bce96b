"""What a user's factor is told, and what is checked of it."""

import numpy as np
import pytest

import hepgof
from hepgof import Floating, InputError, Sample
from hepgof.models.factors.base import Factor, Values
from hepgof.shapes import Exponential


class Tilt(Factor):
    def __init__(self, spoil=Values):
        super().__init__([Floating(0, name="tilt"), Floating(1, error=0.1)])
        self.spoil = spoil

    def evaluate(self, values, x=None):
        line = 1 + values[:, :1] * x
        return self.spoil(values[:, 1:] * line, np.stack([values[:, 1:] * x, line], axis=1))


def tilted(factor, bins):
    edges = np.linspace(0, 1, bins + 1)
    data = 100 * (1 + 0.3 * (edges[1:] + edges[:-1]) / 2)
    sample = Sample((np.full(bins, 100.0), edges), modifiers=[factor])
    return hepgof.from_histograms(sample, (data, edges), name=f"bins{bins}")


def test_one_factor_serves_two_binnings():
    factor = Tilt()
    values = hepgof.fit(hepgof.combine([tilted(factor, 3), tilted(factor, 5)])).values
    expected = {"tilt": 0.3, "bins3.Tilt.p2": 1, "bins5.Tilt.p2": 1}
    assert values == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f, d: (f, d.transpose(0, 2, 1)), r"Tilt.* \(3, 2, 5\), and not \(3, 5, 2\)"),
        (lambda f, d: (f[:, :4], d), r"values .* \(3, 5\), and not \(3, 4\)"),
        (lambda f, d: (f, d[:, :1]), "derivatives"),
        (lambda f, d: f, "must return Values"),
        (lambda f, d: (f, d * [[0.5], [1]]), "derivative in 'tilt'"),
    ],
)
def test_wrong_output_is_refused_when_the_model_is_built(spoil, message):
    with pytest.raises(InputError, match=message):
        tilted(Tilt(spoil), 5)


def test_events_need_a_factor_that_follows_its_positions():
    class Binned(Tilt):
        def evaluate(self, values, x=None):
            return super().evaluate(values, self.centres)

    def build(factor):
        sample = Sample(Exponential(), modifiers=[factor])
        return hepgof.unbinned(np.linspace(0.1, 0.9, 50), (0, 1), background=sample)

    assert "tilt" in build(Tilt()).parameters
    with pytest.raises(InputError, match=r"Binned\.evaluate"):
        build(Binned())


def test_a_definition_is_a_parameter():
    with pytest.raises(InputError, match="must be a Floating"):
        Factor([1.0])
