"""The functions that an expression may hold, with their partial derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

PARTIALS: dict[np.ufunc, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda a, b: 1.0, lambda a, b: 1.0),
    np.subtract: (lambda a, b: 1.0, lambda a, b: -1.0),
    np.multiply: (lambda a, b: b, lambda a, b: a),
    np.divide: (lambda a, b: 1 / b, lambda a, b: -a / b**2),
    # The guards keep x**0 and 0**x flat at 0, where the plain forms are 0 times infinity.
    np.power: (lambda a, b: b * a ** (b - (b != 0)), lambda a, b: special.xlogy(a**b, a)),
    np.hypot: (lambda a, b: a / np.hypot(a, b), lambda a, b: b / np.hypot(a, b)),
    np.arctan2: (lambda a, b: b / (a * a + b * b), lambda a, b: -a / (a * a + b * b)),
    np.maximum: (lambda a, b: 1.0 * (a >= b), lambda a, b: 1.0 * (a < b)),
    np.minimum: (lambda a, b: 1.0 * (a <= b), lambda a, b: 1.0 * (a > b)),
    np.positive: (lambda a: 1.0,),
    np.negative: (lambda a: -1.0,),
    np.absolute: (lambda a: np.copysign(1.0, a),),
    np.reciprocal: (lambda a: -1 / a**2,),
    np.square: (lambda a: 2 * a,),
    np.sqrt: (lambda a: 0.5 / np.sqrt(a),),
    np.cbrt: (lambda a: 1 / (3 * np.cbrt(a) ** 2),),
    np.exp: (np.exp,),
    np.expm1: (np.exp,),
    np.exp2: (lambda a: np.log(2) * np.exp2(a),),
    np.log: (lambda a: 1 / a,),
    np.log1p: (lambda a: 1 / (1 + a),),
    np.log2: (lambda a: 1 / (np.log(2) * a),),
    np.log10: (lambda a: 1 / (np.log(10) * a),),
    np.sin: (np.cos,),
    np.cos: (lambda a: -np.sin(a),),
    np.tan: (lambda a: 1 / np.cos(a) ** 2,),
    np.arcsin: (lambda a: 1 / np.sqrt(1 - a * a),),
    np.arccos: (lambda a: -1 / np.sqrt(1 - a * a),),
    np.arctan: (lambda a: 1 / (1 + a * a),),
    np.sinh: (np.cosh,),
    np.cosh: (np.sinh,),
    np.tanh: (lambda a: 1 - np.tanh(a) ** 2,),
    np.arcsinh: (lambda a: 1 / np.hypot(a, 1),),
    np.arccosh: (lambda a: 1 / np.sqrt(a * a - 1),),
    np.arctanh: (lambda a: 1 / (1 - a * a),),
    special.erf: (lambda a: 2 / np.sqrt(np.pi) * np.exp(-a * a),),
    special.erfc: (lambda a: -2 / np.sqrt(np.pi) * np.exp(-a * a),),
}
"""For each function, its derivative in each of its arguments."""
