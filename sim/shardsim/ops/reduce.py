"""`reduce`: the sum, mean, largest or smallest value along one axis."""

from typing import Annotated, Literal

import numpy as np

from shardsim.config.errors import InputError
from shardsim.config.model import one_of
from shardsim.config.numbers import Integer
from shardsim.ops.templates.rows import RowOp
from shardsim.tensors.dtypes import Array, is_integer, storage
from shardsim.tensors.values import TensorType

ReductionName = Literal["sum", "mean", "max", "min"]

_LOAD_AND_COMBINE = 2  # the vector instructions for each value


class Reduce(RowOp):
    fn: Annotated[ReductionName, one_of(ReductionName, maximum="max", minimum="min")] = "sum"
    axis: Integer = -1
    keepdims: bool = False

    def row_axis(self) -> int:
        return self.axis

    def output_type(self, given: TensorType) -> TensorType:
        shape = list(given.shape)
        if shape[self.axis] == 0 and self.fn != "sum":
            raise InputError(f"an empty axis has no {self.fn}", "use sum, or another axis", "axis")
        if self.keepdims:
            shape[self.axis] = 1
        else:
            del shape[self.axis]
        dtype = given.dtype
        if is_integer(dtype) and self.fn == "mean":
            dtype = "f32"
        elif is_integer(dtype) and self.fn == "sum" and storage(dtype).itemsize < 4:
            dtype = "i32"  # as for a matmul of narrow integers
        return TensorType(tuple(shape), self.dtype or dtype)

    def apply(self, rows: Array) -> Array:
        return np.asarray(getattr(np, self.fn)(rows, axis=-1, keepdims=True))

    def instructions(self) -> float:
        return _LOAD_AND_COMBINE
