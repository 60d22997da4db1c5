"""The one table of elementwise functions: what each computes, and what it costs by default.

A new row here is a new `fn` of `elementwise` and, if it takes one operand, a new activation. No
hardware file has to change, since a cost that a file leaves out comes from this table.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardsim.tensors.dtypes import Array

APPROXIMATE = "approximate"  # the cost of any function in its fast mode


@dataclass(frozen=True)
class Function:
    """A function of `operands` arrays, which `apply` takes before the `params` by name."""

    apply: Callable[..., Any]
    operands: int = 1
    # The cycles for one tile, beyond the instructions that any function needs. A chip may set its
    # own. A name instead means that it costs the same as that function.
    cycles: float | str = 0
    params: Mapping[str, float] = field(default_factory=dict)  # with their defaults, in order
    takes_integers: bool = False


def _sigmoid(x: Array, **_: float) -> Any:
    from scipy.special import expit  # slow to import, and only values need it

    return expit(x)


def _gelu(x: Array, **_: float) -> Any:
    from scipy.special import ndtr

    return x * ndtr(x)


def _gelu_tanh(x: Array, **_: float) -> Any:
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


def _softplus(x: Array, beta: float, threshold: float) -> Any:
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def _selu(x: Array, alpha: float, scale: float) -> Any:
    return scale * np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


_FAST = {"fast": 0}

FUNCTIONS = {
    "add": Function(np.add, operands=2, takes_integers=True),
    "multiply": Function(np.multiply, operands=2, takes_integers=True),
    "maximum": Function(np.maximum, operands=2, takes_integers=True),
    "minimum": Function(np.minimum, operands=2, takes_integers=True),
    "relu": Function(lambda x: np.maximum(x, 0), takes_integers=True),
    "relu6": Function(lambda x, limit: np.clip(x, 0, limit), cycles=64, params={"limit": 6}),
    "silu": Function(lambda x: x * _sigmoid(x), cycles=288),
    "gelu": Function(_gelu, cycles=384, params=_FAST),
    "gelu_tanh": Function(_gelu_tanh, cycles="gelu", params=_FAST),
    "tanh": Function(lambda x, fast: np.tanh(x), cycles=256, params=_FAST),
    "sigmoid": Function(_sigmoid, cycles=256, params={"vector_mode": 4} | _FAST),
    "hardsigmoid": Function(lambda x: np.clip(x / 6 + 0.5, 0, 1), cycles=96),
    "hardtanh": Function(
        lambda x, min, max: np.clip(x, min, max), cycles=64, params={"min": -1, "max": 1}
    ),
    "softplus": Function(_softplus, cycles=512, params={"beta": 1, "threshold": 20}),
    "selu": Function(
        _selu, cycles=288, params={"alpha": 1.6732632423543772, "scale": 1.0507009873554805}
    ),
}
SPELLINGS = {"mul": "multiply", "swish": "silu"}

DEFAULT_CYCLES = {
    name: function.cycles
    for name, function in FUNCTIONS.items()
    if function.operands == 1 and not isinstance(function.cycles, str)
} | {APPROXIMATE: 96}
