"""`concat` and `reshard`, which move whole tensors without changing their values."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from shardsim.config.errors import InputError
from shardsim.config.numbers import Integer
from shardsim.ops.base import Operand, Operands
from shardsim.ops.common import checked_axis, overlap
from shardsim.ops.plan import OUTPUT, Arrangements
from shardsim.ops.templates.rectangles import row_indices, rows_at
from shardsim.ops.templates.regions import Piece, RegionOp, operand_ports
from shardsim.tensors.dtypes import Array, Ints, common_dtype, dtype_of, widened
from shardsim.tensors.values import TensorType


class Reshard(RegionOp):
    operand_keys: ClassVar = ("input",)

    input: Operand

    def output_type(self, inputs: list[TensorType]) -> TensorType:
        return TensorType(inputs[0].shape, self.dtype or inputs[0].dtype)

    def exact(self, arrays: list[Array], output: TensorType) -> Array:
        return arrays[0]

    def pieces(self, tensors: Arrangements, rows: Ints, columns: range) -> list[Piece]:
        return [Piece("input", rows, columns, np.arange(len(rows)) * len(columns))]


class Concat(RegionOp):
    operand_keys: ClassVar = ("inputs",)

    inputs: Annotated[Operands, Field(min_length=1, description="a list of tensors' names")]
    axis: Integer = 0

    def output_type(self, inputs: list[TensorType]) -> TensorType:
        axis, shape = checked_axis(self.axis, inputs[0]), list(inputs[0].shape)
        for index, type in enumerate(inputs):
            shape[axis] = type.shape[axis] if len(type.shape) == len(shape) else 1
            if list(type.shape) != shape:
                problem = f"its shape {list(type.shape)} does not line up with {inputs[0]}"
                raise InputError(problem, f"use shape {shape}, or another axis", ("inputs", index))
        shape[axis] = sum(type.shape[axis] for type in inputs)
        return TensorType(tuple(shape), self.dtype or common_dtype([each.dtype for each in inputs]))

    def exact(self, arrays: list[Array], output: TensorType) -> Array:
        dtypes = [dtype_of(array.dtype) for array in arrays]
        return np.concatenate([widened(array, dtypes) for array in arrays], self.axis)

    def pieces(self, tensors: Arrangements, rows: Ints, columns: range) -> list[Piece]:
        out_shape = tensors[OUTPUT].type.shape
        axis, starts = self.axis % len(out_shape), np.arange(len(rows)) * len(columns)
        pieces, first = [], 0
        for port in operand_ports(tensors):
            shape = tensors[port].type.shape
            if axis < len(shape) - 1:
                indices = row_indices(out_shape, rows)
                indices[axis] -= first
                if (own := (indices[axis] >= 0) & (indices[axis] < shape[axis])).any():
                    pieces.append(
                        Piece(port, rows_at(shape, indices[:, own]), columns, starts[own])
                    )
            elif shared := overlap(columns, range(first, first + shape[axis])):
                own_columns = range(shared.start - first, shared.stop - first)
                pieces.append(Piece(port, rows, own_columns, starts + shared.start - columns.start))
            first += shape[axis]
        return pieces
