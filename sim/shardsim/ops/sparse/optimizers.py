"""Defines the elementwise optimizers of XlaSparseDenseMatmulGradWith*AndCsrInput."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from shardsim.config.errors import InputError
from shardsim.config.model import Settings, one_of
from shardsim.config.numbers import NonNegative, Number
from shardsim.ops.base import Scalar
from shardsim.tensors.dtypes import Array

OptimizerKind = Literal["sgd", "adagrad", "adam", "ftrl"]
Decay = Annotated[NonNegative, Field(lt=1)]

_KEYS: dict[OptimizerKind, set[str]] = {
    "sgd": set(),
    "adagrad": {"initial_accumulator_value"},
    "adam": {"beta1", "beta2", "epsilon", "use_sum_inside_sqrt"},
    "ftrl": {
        "initial_accumulator_value", "learning_rate_power", "l1", "l2", "beta",
        "multiply_linear_by_learning_rate",
    },
}  # fmt: skip
_SHARED_KEYS = {"kind", "learning_rate", "clip_weight_min", "clip_weight_max"}
# This counts the arithmetic operations in each formula below. A root or a power counts as one.
INSTRUCTIONS: dict[OptimizerKind, int] = {"sgd": 2, "adagrad": 6, "adam": 12, "ftrl": 16}


class Optimizer(Settings):
    shorthand: ClassVar = "kind"

    kind: Annotated[
        OptimizerKind, one_of(OptimizerKind), Field(description="sgd, adagrad, adam or ftrl")
    ]
    learning_rate: Scalar = 0.01
    initial_accumulator_value: NonNegative = 0.1
    beta1: Decay = 0.9
    beta2: Decay = 0.999
    epsilon: NonNegative = 1e-8
    use_sum_inside_sqrt: bool = False
    learning_rate_power: Number = -0.5
    l1: NonNegative = 0
    l2: NonNegative = 0
    beta: NonNegative = 0
    multiply_linear_by_learning_rate: bool = False
    clip_weight_min: Number | None = None
    clip_weight_max: Number | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if foreign := self.model_fields_set - _SHARED_KEYS - _KEYS[self.kind]:
            key = min(foreign)
            kinds = " or ".join(kind for kind, keys in _KEYS.items() if key in keys)
            raise InputError(f"{self.kind} has no {key}", f"remove it, or use kind: {kinds}", key)
        low, high = self.clip_weight_min, self.clip_weight_max
        if low is not None and high is not None and low > high:
            raise InputError(f"{low} is above clip_weight_max", "swap them", "clip_weight_min")
        return self

    def described(self) -> dict[str, object]:
        return self.model_dump(include=_SHARED_KEYS | _KEYS[self.kind], exclude_none=True)

    @property
    def slots(self) -> dict[str, float]:
        """Returns the name and initial value of each table that is kept beside the weights."""
        accumulator = {"accumulator": self.initial_accumulator_value}
        return {
            "sgd": {},
            "adagrad": accumulator,
            "adam": {"momenta": 0.0, "velocity": 0.0},
            "ftrl": accumulator | {"linear": 0.0},
        }[self.kind]

    def step(self, rate: float, g: Array, w: Array, *slots: Array) -> list[Array]:
        """Returns the weights `w` and then the slots, after one step with the gradient `g`."""
        match self.kind:
            case "sgd":
                new = [w - rate * g]
            case "adagrad":
                a = slots[0] + g * g
                new = [w - rate * g / np.sqrt(a), a]
            case "adam":
                m = self.beta1 * slots[0] + (1 - self.beta1) * g
                v = self.beta2 * slots[1] + (1 - self.beta2) * g * g
                inside = self.use_sum_inside_sqrt
                root = np.sqrt(v + self.epsilon**2) if inside else np.sqrt(v) + self.epsilon
                new = [w - rate * m / root, m, v]
            case "ftrl":
                new = self._ftrl(rate, g, w, *slots)
        if self.clip_weight_min is not None or self.clip_weight_max is not None:
            new[0] = np.clip(new[0], self.clip_weight_min, self.clip_weight_max)
        return new

    def _ftrl(self, rate: float, g: Array, w: Array, *slots: Array) -> list[Array]:
        a, z = slots[0] + g * g, slots[1]
        before, after = slots[0] ** -self.learning_rate_power, a**-self.learning_rate_power
        if self.multiply_linear_by_learning_rate:
            z = z + rate * g - (after - before) * w
            l1, quadratic = rate * self.l1, after + 2 * rate * self.l2 + self.beta
        else:
            z = z + g - (after - before) * w / rate
            l1, quadratic = self.l1, (after + self.beta) / rate + 2 * self.l2
        return [(np.clip(z, -l1, l1) - z) / quadratic, a, z]
