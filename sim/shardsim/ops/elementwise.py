"""`elementwise`: add, multiply and the activations, with NumPy's broadcasting."""

from functools import reduce
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from shardsim.config.errors import InputError
from shardsim.config.model import Texts, one_of
from shardsim.hardware import dense
from shardsim.ops.activations import Activation, ActivationKind
from shardsim.ops.base import Plan, Site, TensorOp, Tensors
from shardsim.ops.regions import Piece, RegionPlan, batch_axis
from shardsim.tensors.dtypes import (
    Array,
    Ints,
    common_dtype,
    is_integer,
    storage,
    tile_bytes,
    widened,
)
from shardsim.tensors.memory import Memory
from shardsim.tensors.tensor import Tensor
from shardsim.tensors.values import TensorType

FunctionKind = Literal["add", "multiply", ActivationKind]

_COMBINERS = {"add": np.add, "multiply": np.multiply}
_LOAD_AND_STORE = 2  # vector instructions around each function


class Function(Activation):
    kind: Annotated[FunctionKind, one_of(FunctionKind, mul="multiply", swish="silu")]  # type: ignore[assignment]


class Elementwise(TensorOp):
    operand_keys: ClassVar = ("inputs",)

    fn: Annotated[Function, Field(description="add, multiply, or an activation such as relu")]
    inputs: Annotated[Texts, Field(min_length=1, description="a list of tensors' names")]

    def plan(self, site: Site) -> Plan:
        types = [site.type_of(name) for name in self.inputs]
        kind = self.fn.kind
        if (kind in _COMBINERS) == (len(types) == 1):
            wanted = "two or more" if kind in _COMBINERS else "one"
            raise InputError(f"{kind} cannot take {len(types)}", f"give {wanted}", "inputs")
        try:
            shape = np.broadcast_shapes(*(type.shape for type in types))
        except ValueError:
            problem = (
                f"the shapes {' and '.join(str(list(t.shape)) for t in types)} do not broadcast"
            )
            raise InputError(problem, "make each axis equal, or 1", "inputs") from None
        dtype = common_dtype([type.dtype for type in types])
        if is_integer(dtype) and kind not in (*_COMBINERS, "relu"):
            raise InputError(f"{kind} needs floats, not {dtype}", "use a float dtype", "inputs")
        type = TensorType(shape, self.dtype or dtype)
        inputs = [
            site.operand(name, Memory(), split_axis=_split_axis(each, type))
            for name, each in zip(self.inputs, types, strict=True)
        ]
        out = site.output(type, self.memory, split_axis=batch_axis(type))
        return ElementwisePlan(site, list(self.inputs), inputs, out, self.fn)


def _split_axis(operand: TensorType, out: TensorType) -> int | None:
    """The operand's axis that lines up with the output's split one, unless it is broadcast."""
    axis = batch_axis(out)
    if axis is None or (own := axis - len(out.shape)) < -len(operand.shape):
        return None
    return own if operand.shape[own] > 1 else None


class ElementwisePlan(RegionPlan):
    def __init__(
        self, site: Site, names: list[str], inputs: list[Tensor], out: Tensor, fn: Function
    ) -> None:
        super().__init__(site, names, inputs, out)
        self.fn, core = fn, site.hardware.dense_cores
        if fn.kind in _COMBINERS:
            self.cycles_per_tile = dense.vector(core, 1, len(inputs) - 1).math
        else:
            self.cycles_per_tile = dense.vector(core, 1, _LOAD_AND_STORE).math + fn.cycles_per_tile(
                core
            )

    @property
    def input_tile_bytes(self) -> int:
        return sum(tile_bytes(tensor.type.dtype) for tensor in self.inputs)

    def pieces(self, rows: Ints, columns: range) -> list[Piece]:
        outer = self.out.type.shape[:-1]
        indices = np.unravel_index(rows, outer) if outer else ()
        pieces = []
        for operand, tensor in enumerate(self.inputs):
            shape = tensor.type.shape[:-1]
            own = rows * 0
            if shape:  # clipping takes every index along an axis of size 1 to 0
                own = np.ravel_multi_index(indices[-len(shape) :], shape, mode="clip")
            pieces.append(Piece(operand, own, columns if tensor.type.columns > 1 else range(1)))
        return pieces

    def block(self, tensors: Tensors, rows: Ints, columns: range) -> Array:
        dtypes = [tensor.type.dtype for tensor in self.inputs]
        parts = [
            widened(
                tensors[name].matrix()[piece.rows, piece.columns.start : piece.columns.stop], dtypes
            )
            for name, piece in zip(self.names, self.pieces(rows, columns), strict=True)
        ]
        return self._apply(parts, on_tiles=True)

    def exact(self, arrays: list[Array]) -> Array:
        if all(array.dtype.kind in "iu" for array in arrays):  # integers wrap, as they should
            whole = self._apply([array.astype(np.int64) for array in arrays])
            return whole.astype(storage(self.out.type.dtype))
        return self._apply([array.astype(np.float64) for array in arrays])

    def _apply(self, arrays: list[Array], *, on_tiles: bool = False) -> Array:
        if self.fn.kind in _COMBINERS:
            return np.asarray(reduce(_COMBINERS[self.fn.kind], arrays))
        return np.asarray(self.fn.on_tiles(arrays[0]) if on_tiles else self.fn(arrays[0]))
