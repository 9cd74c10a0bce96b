"""Background families and signal peaks.

A shape is integrated over each bin, finds its own starting values, and gives the same
fit in any unit of the axis. Every background has a free yield, which counts among its
parameters and is measured in events.
"""

from hepgof.expressions import Floating, Shifted
from hepgof.shapes.base import Shape
from hepgof.shapes.custom import Custom
from hepgof.shapes.gaussians import Gaussians
from hepgof.shapes.linear import Bernstein, Laurent, Polynomial
from hepgof.shapes.loglinear import Dijet, ExpPolynomial
from hepgof.shapes.mixture import Exponential, PowerLaw
from hepgof.shapes.peaks import CrystalBall, DoubleCrystalBall, Gaussian, Voigt
from hepgof.shapes.product import Product
from hepgof.shapes.reweighted import Reweighted

FAMILIES = (
    "Bernstein",
    "Dijet",
    "ExpPolynomial",
    "Exponential",
    "Laurent",
    "Polynomial",
    "PowerLaw",
)
"""The names of the built-in background families."""

__all__ = [
    "Bernstein",
    "CrystalBall",
    "Custom",
    "Dijet",
    "DoubleCrystalBall",
    "ExpPolynomial",
    "Exponential",
    "Floating",
    "Gaussian",
    "Gaussians",
    "Laurent",
    "Polynomial",
    "PowerLaw",
    "Product",
    "Reweighted",
    "Shape",
    "Shifted",
    "Voigt",
]
