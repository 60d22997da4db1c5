"""`elementwise`: any function of the table, with NumPy's broadcasting."""

from collections.abc import Callable
from functools import reduce
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from shardsim.config.errors import InputError
from shardsim.hardware import dense
from shardsim.hardware.spec import DenseCores
from shardsim.ops.base import Operands, Shards, by_batch
from shardsim.ops.context import Context
from shardsim.ops.functions import FunctionCall
from shardsim.ops.plan import OUTPUT, Arrangements, PortValues
from shardsim.ops.templates.rectangles import row_indices, rows_at
from shardsim.ops.templates.regions import Piece, RegionOp, operand_ports, operands_of
from shardsim.tensors.dtypes import (
    Array,
    Ints,
    common_dtype,
    is_integer,
    storage,
    tile_bytes,
    widened,
)
from shardsim.tensors.placement import Shard
from shardsim.tensors.values import TensorType

_LOAD_AND_STORE = 2  # the vector instructions around a function of one operand


class Elementwise(RegionOp):
    operand_keys: ClassVar = ("inputs",)

    fn: Annotated[FunctionCall, Field(description="add, multiply, maximum, minimum, relu, ...")]
    inputs: Annotated[Operands, Field(min_length=1, description="a list of tensors' names")]

    def output_type(self, inputs: list[TensorType]) -> TensorType:
        kind, is_unary = self.fn.kind, self.fn.function.operands == 1
        if is_unary != (len(inputs) == 1):
            wanted = "one" if is_unary else "two or more"
            raise InputError(f"{kind} cannot take {len(inputs)}", f"give {wanted}", "inputs")
        try:
            shape = np.broadcast_shapes(*(type.shape for type in inputs))
        except ValueError:
            shapes = " and ".join(str(list(type.shape)) for type in inputs)
            problem = f"the shapes {shapes} do not broadcast"
            raise InputError(problem, "make each axis equal, or 1", "inputs") from None
        dtype = common_dtype([type.dtype for type in inputs])
        if is_integer(dtype) and not self.fn.function.takes_integers:
            raise InputError(f"{kind} needs floats, not {dtype}", "use a float dtype", "inputs")
        return TensorType(shape, self.dtype or dtype)

    def placements(self, context: Context) -> Shards:
        """Shards each operand in step with the output, unless it is broadcast along that axis."""
        output = context.type(OUTPUT)
        if (shard := by_batch(output)) is None:
            return {}
        axis = shard.axis - len(output.shape)
        shapes = {port: context.type(port).shape for port in context.types}
        return {
            port: Shard(axis)
            for port, shape in shapes.items()
            if len(shape) >= -axis and shape[axis] > 1
        }

    def exact(self, arrays: list[Array], output: TensorType) -> Array:
        if all(array.dtype.kind in "iu" for array in arrays):  # integers wrap, as they should
            whole = _folded(self.fn, [array.astype(np.int64) for array in arrays])
            return whole.astype(storage(output.dtype))
        return _folded(self.fn, [array.astype(np.float64) for array in arrays])

    def pieces(self, tensors: Arrangements, rows: Ints, columns: range) -> list[Piece]:
        indices = row_indices(tensors[OUTPUT].type.shape, rows)
        types = {port: tensors[port].type for port in operand_ports(tensors)}
        return [
            Piece(port, rows_at(type.shape, indices), columns if type.columns > 1 else range(1))
            for port, type in types.items()
        ]

    def block(self, tensors: Arrangements, values: PortValues, rows: Ints, columns: range) -> Array:
        dtypes = [tensor.type.dtype for tensor in operands_of(tensors)]
        pieces = self.pieces(tensors, rows, columns)
        return _folded(self.fn.on_tiles, [widened(piece.read(values), dtypes) for piece in pieces])

    def input_tile_bytes(self, tensors: Arrangements) -> int:
        return sum(tile_bytes(tensor.type.dtype) for tensor in operands_of(tensors))

    def cycles_per_tile(self, tensors: Arrangements, core: DenseCores) -> float:
        own_cycles, count = self.fn.cycles_per_tile(core), len(operand_ports(tensors))
        if count == 1:
            return dense.vector(core, 1, _LOAD_AND_STORE).math + own_cycles
        return dense.vector(core, 1, count - 1).math + (count - 1) * own_cycles


def _folded(function: Callable[..., Array], arrays: list[Array]) -> Array:
    """Applies a function to one array, or to several from left to right."""
    return function(arrays[0]) if len(arrays) == 1 else reduce(function, arrays)
