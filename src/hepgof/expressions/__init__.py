"""Parameters that do arithmetic, and their values and derivatives in a fit."""

from hepgof.expressions.nodes import Expression, Floating, Operation, Quantity, Shifted, nominal
from hepgof.expressions.program import Program

__all__ = ["Expression", "Floating", "Operation", "Program", "Quantity", "Shifted", "nominal"]
