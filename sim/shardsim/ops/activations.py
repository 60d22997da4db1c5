"""The activation functions that TT-NN can fuse into a matmul, with their parameters."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from shardsim.config.errors import InputError
from shardsim.config.model import Settings, one_of
from shardsim.config.numbers import Number
from shardsim.hardware.spec import DenseCores
from shardsim.tensors.dtypes import TILE, Array

ActivationKind = Literal[
    "relu", "relu6", "silu", "gelu", "gelu_tanh", "tanh", "sigmoid",
    "hardsigmoid", "hardtanh", "softplus", "selu",
]  # fmt: skip

_DEFAULTS: dict[ActivationKind, dict[str, float]] = {
    "relu6": {"limit": 6},
    "gelu": {"fast": 0},
    "gelu_tanh": {"fast": 0},
    "tanh": {"fast": 0},
    "sigmoid": {"vector_mode": 4, "fast": 0},
    "hardtanh": {"min": -1, "max": 1},
    "softplus": {"beta": 1, "threshold": 20},
    "selu": {"alpha": 1.6732632423543772, "scale": 1.0507009873554805},
}
_TOP_HALF, _LEFT_HALF = 1, 2  # sigmoid's vector modes that skip part of each tile


class Activation(Settings):
    shorthand: ClassVar = "kind"

    kind: Annotated[ActivationKind, one_of(ActivationKind, swish="silu")]
    params: tuple[Number, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _flags_as_numbers(cls, data: object) -> object:
        if isinstance(data, dict) and (params := data.get("params")) is not None:
            listed = params if isinstance(params, list | tuple) else [params]
            return data | {"params": [int(p) if isinstance(p, bool) else p for p in listed]}
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        names, given = list(_DEFAULTS.get(self.kind, ())), self.named
        if len(self.params) > len(names):
            fix = f"give at most [{', '.join(names)}]" if names else "remove params"
            raise InputError(f"too many parameters for {self.kind}", fix, "params")
        if given.get("beta") == 0:
            raise InputError("softplus divides by beta, which is 0", "use [1, 20]", "params")
        if given.get("vector_mode", 0) not in range(5):
            raise InputError("the vector mode is 0 to 4", "use 4, the whole tile", "params")
        if given.get("min", 0) > given.get("max", 0):
            raise InputError("min is above max", "swap them", "params")
        return self

    @property
    def named(self) -> dict[str, float]:
        defaults = _DEFAULTS.get(self.kind, {})
        return defaults | dict(zip(defaults, self.params, strict=False))

    def cycles_per_tile(self, core: DenseCores) -> float:
        unit = "approximate" if self.named.get("fast") else self.kind.removesuffix("_tanh")
        cycles: float = getattr(core.activation_cycles, unit)
        return cycles / 2 if self.named.get("vector_mode") in (_TOP_HALF, _LEFT_HALF) else cycles

    def on_tiles(self, x: Array) -> Array:
        """As the vector unit applies it to a block that starts on a tile's corner."""
        mode = self.named.get("vector_mode")
        if mode not in (_TOP_HALF, _LEFT_HALF):
            return self(x)
        rows, columns = np.indices((1, 1, *x.shape)[-2:], sparse=True)
        covered = (rows if mode == _TOP_HALF else columns) % TILE < TILE // 2
        return np.where(covered, self(x), x).reshape(x.shape)

    def __call__(self, x: Array) -> Array:
        """The exact function, in the precision of `x`."""
        from scipy.special import expit, ndtr  # slow to import, and only values need it

        p = self.named
        y: Array
        match self.kind:
            case "relu":
                y = np.maximum(x, 0)
            case "relu6":
                y = np.clip(x, 0, p["limit"])
            case "silu":
                y = x * expit(x)
            case "gelu":
                y = x * ndtr(x)
            case "gelu_tanh":
                y = x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
            case "tanh":
                y = np.tanh(x)
            case "sigmoid":
                y = expit(x)
            case "hardsigmoid":
                y = np.clip(x / 6 + 0.5, 0, 1)
            case "hardtanh":
                y = np.clip(x, p["min"], p["max"])
            case "softplus":
                scaled = p["beta"] * x
                y = np.where(scaled > p["threshold"], x, np.logaddexp(0, scaled) / p["beta"])
            case "selu":
                y = p["scale"] * np.where(x > 0, x, p["alpha"] * np.expm1(np.minimum(x, 0)))
        return y
