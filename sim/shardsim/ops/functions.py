"""Defines the YAML keys that name an elementwise function and its parameters."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from shardsim.config.errors import InputError
from shardsim.config.model import Settings, one_of
from shardsim.config.numbers import Number
from shardsim.hardware.spec import DenseCores
from shardsim.tensors.dtypes import TILE, Array
from shardsim.tensors.functions import APPROXIMATE, FUNCTIONS, SPELLINGS, Function

_TOP_HALF, _LEFT_HALF = 1, 2  # sigmoid's vector modes that skip part of each tile


def _names_of(*operands: int) -> Any:
    """Returns a validator for the names of the functions that take so many operands."""
    names = tuple(name for name, function in FUNCTIONS.items() if function.operands in operands)
    spellings = {spelling: name for spelling, name in SPELLINGS.items() if name in names}
    return one_of(Literal[names], **spellings)


class FunctionCall(Settings):
    """Names an elementwise function, and gives values for its parameters."""

    shorthand: ClassVar = "kind"

    kind: Annotated[str, _names_of(1, 2)]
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
        names, given = list(self.function.params), self.named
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
    def function(self) -> Function:
        return FUNCTIONS[self.kind]

    @property
    def named(self) -> dict[str, float]:
        """Returns every parameter by name, with defaults for those that were left out."""
        defaults = self.function.params
        return {**defaults, **dict(zip(defaults, self.params, strict=False))}

    def cycles_per_tile(self, core: DenseCores) -> float:
        """Returns the function's own cost on a chip, without loading and storing the tile."""
        default = self.function.cycles
        key = default if isinstance(default, str) else self.kind
        if self.named.get("fast"):
            key = APPROXIMATE
        cycles: Any = getattr(core.activation_cycles, key, default)
        return float(cycles / 2 if self._covers_half else cycles)

    def on_tiles(self, *arrays: Array) -> Array:
        """Applies the function as the vector unit does, to blocks that start on a tile's corner."""
        if not self._covers_half:
            return self(*arrays)
        (x,) = arrays
        rows, columns = np.indices((1, 1, *x.shape)[-2:], sparse=True)
        covered = (rows if self.named["vector_mode"] == _TOP_HALF else columns) % TILE < TILE // 2
        return np.where(covered, self(x), x).reshape(x.shape)

    def __call__(self, *arrays: Array) -> Array:
        """Applies the exact function, in the precision of its operands."""
        return np.asarray(self.function.apply(*arrays, **self.named))

    @property
    def _covers_half(self) -> bool:
        return self.named.get("vector_mode") in (_TOP_HALF, _LEFT_HALF)


class Activation(FunctionCall):
    """Names a function of one operand, which a matmul can fuse."""

    kind: Annotated[str, _names_of(1)]
