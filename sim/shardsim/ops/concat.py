"""`concat` and `reshard`, which move values without changing them."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from shardsim.config.errors import InputError
from shardsim.config.model import Texts
from shardsim.config.numbers import Integer
from shardsim.ops.base import Operand, Plan, Site, TensorOp, Tensors
from shardsim.ops.regions import Piece, RegionPlan, batch_axis
from shardsim.tensors.dtypes import Array, Ints, common_dtype, tile_bytes, widened
from shardsim.tensors.memory import Memory
from shardsim.tensors.tensor import Tensor
from shardsim.tensors.values import TensorType


class Concat(TensorOp):
    operand_keys: ClassVar = ("inputs",)

    inputs: Annotated[Texts, Field(min_length=1, description="a list of tensors' names")]
    axis: Integer = 0

    def plan(self, site: Site) -> Plan:
        types = [site.type_of(name) for name in self.inputs]
        rank = len(types[0].shape)
        if not -rank <= self.axis < rank:
            fix = f"use {-rank} to {rank - 1}" if rank else "give the inputs an axis"
            raise InputError(f"the inputs have {rank} axes", fix, "axis")
        axis, shape = self.axis % rank, list(types[0].shape)
        for index, type in enumerate(types):
            shape[axis] = type.shape[axis] if len(type.shape) == rank else 1
            if list(type.shape) != shape:
                problem = f"its shape {list(type.shape)} does not line up with {types[0]}"
                raise InputError(problem, f"use shape {shape}, or another axis", ("inputs", index))
        shape[axis] = sum(type.shape[axis] for type in types)
        type = TensorType(tuple(shape), self.dtype or common_dtype([each.dtype for each in types]))
        inputs = [
            site.operand(name, Memory(), split_axis=batch_axis(each))
            for name, each in zip(self.inputs, types, strict=True)
        ]
        out = site.output(type, self.memory, split_axis=batch_axis(type))
        return CopyPlan(site, list(self.inputs), inputs, out, axis)


class Reshard(TensorOp):
    operand_keys: ClassVar = ("input",)

    input: Operand

    def plan(self, site: Site) -> Plan:
        given = site.type_of(self.input)
        source = site.operand(self.input, Memory(), split_axis=batch_axis(given))
        type = TensorType(given.shape, self.dtype or given.dtype)
        out = site.output(type, self.memory, split_axis=batch_axis(type))
        return CopyPlan(site, [self.input], [source], out)


class CopyPlan(RegionPlan):
    def __init__(
        self, site: Site, names: list[str], inputs: list[Tensor], out: Tensor, axis: int = -1
    ) -> None:
        self.axis = axis % max(len(out.type.shape), 1)
        super().__init__(site, names, inputs, out)

    @property
    def input_tile_bytes(self) -> int:
        return max(tile_bytes(tensor.type.dtype) for tensor in self.inputs)

    def pieces(self, rows: Ints, columns: range) -> list[Piece]:
        return [piece for piece, _, _ in self._sources(rows, columns)]

    def block(self, tensors: Tensors, rows: Ints, columns: range) -> Array:
        dtypes = [tensor.type.dtype for tensor in self.inputs]
        block = widened(np.zeros((len(rows), len(columns)), np.int8), dtypes)
        for piece, at_rows, at_columns in self._sources(rows, columns):
            matrix = tensors[self.names[piece.operand]].matrix()
            block[at_rows, at_columns] = matrix[
                piece.rows, piece.columns.start : piece.columns.stop
            ]
        return block

    def exact(self, arrays: list[Array]) -> Array:
        if len(arrays) == 1:
            return arrays[0]
        dtypes = [tensor.type.dtype for tensor in self.inputs]
        return np.concatenate([widened(array, dtypes) for array in arrays], self.axis)

    def _sources(self, rows: Ints, columns: range) -> Iterator[tuple[Piece, Ints | slice, slice]]:
        """Each input's piece of a rectangle, with the rows and columns that it fills."""
        shapes = [tensor.type.shape or (1,) for tensor in self.inputs]
        starts = accumulate((shape[self.axis] for shape in shapes), initial=0)
        for operand, (shape, start) in enumerate(zip(shapes, starts, strict=False)):
            stop = start + shape[self.axis]
            if self.axis == len(shape) - 1:
                first, last = max(columns.start, start), min(columns.stop, stop)
                if first < last:
                    piece = Piece(operand, rows, range(first - start, last - start))
                    yield piece, slice(None), slice(first - columns.start, last - columns.start)
                continue
            indices = np.array(np.unravel_index(rows, self.out.type.shape[:-1]))
            at = np.flatnonzero((indices[self.axis] >= start) & (indices[self.axis] < stop))
            indices[self.axis] -= start
            if len(at):
                own_rows = np.ravel_multi_index(tuple(indices[:, at]), shape[:-1])
                yield Piece(operand, own_rows, columns), at, slice(None)
