"""The keys of `embedding` and `embedding_backward`, and the limits that a chip puts on them."""

from typing import Any, ClassVar

from pydantic import model_validator

from shardsim.config.errors import InputError
from shardsim.config.integers import round_up
from shardsim.config.numbers import Integer
from shardsim.ops.base import ROWS, TILES, Engine, Operand, Plan, Site, TensorOp
from shardsim.ops.common import choose_engine, padding_row, table_ids, table_shape
from shardsim.ops.embedding import sparse
from shardsim.ops.embedding.dense_backward import DenseBackward
from shardsim.ops.embedding.dense_forward import DenseForward
from shardsim.ops.embedding.gradient import Gradient
from shardsim.ops.regions import batch_axis
from shardsim.tensors.dtypes import TILE, DType, DTypeName, is_block_float, is_integer
from shardsim.tensors.values import TensorType

_ACCUMULATORS = ("f64", "f32", "f16", "bf16")


class _EmbeddingOp(TensorOp):
    input: Operand
    weight: Operand
    padding_idx: Integer | None = None
    engine: Engine | None = None
    memcfg: Any = None

    @model_validator(mode="before")
    @classmethod
    def _memcfg_is_memory(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("memcfg") is None:
            return data
        if data.get("memory") is not None:
            raise InputError("memcfg is another name for memory", "keep one", "memcfg")
        return data | {"memory": data["memcfg"], "memcfg": None}


class Embedding(_EmbeddingOp):
    operand_keys: ClassVar = ("input", "weight")

    def plan(self, site: Site) -> Plan:
        rows, width = table_shape(site, "weight", self.weight)
        ids, engine = table_ids(site, "input", self.input, rows), choose_engine(site, self.engine)
        padding, dtype = padding_row(self.padding_idx, rows), site.type_of(self.weight).dtype
        allowed = [
            each for each in site.hardware.limits.embedding_dtypes if not is_block_float(each)
        ]
        _check_dtype(site, dtype, allowed, "weight")
        type = TensorType((*ids.shape, width), self.dtype or dtype)
        memory = self.memory.filled_from(TILES if is_block_float(type.dtype) else ROWS)
        if memory.pages == "tiles":
            _check_whole_tiles(site, ids.shape, width, "a tiled output", "weight")
        table = site.operand(self.weight, ROWS, split_axis=0 if engine == "sparse" else None)
        out = site.output(type, memory, split_axis=batch_axis(type))
        if engine == "sparse":
            return sparse.plan_forward(site, ids, self.weight, table, out)
        return DenseForward(site, self.input, ids, self.weight, table, out, padding)


class EmbeddingBackward(_EmbeddingOp):
    operand_keys: ClassVar = ("input", "weight", "in_grad")

    in_grad: Operand
    accumulate: DType | None = None

    def plan(self, site: Site) -> Plan:
        rows, width = table_shape(site, "weight", self.weight)
        ids, engine = table_ids(site, "input", self.input, rows), choose_engine(site, self.engine)
        grad, limits = site.type_of(self.in_grad), site.hardware.limits
        if (grad.rows, grad.columns) != (ids.size, width):
            fix = f"use shape {[*ids.shape, width]}: a row for each id, as wide as weight"
            raise InputError(f"its shape is {list(grad.shape)}", fix, "in_grad")
        allowed = [each for each in limits.embedding_gradient_dtypes if not is_integer(each)]
        allowed = [each for each in allowed if engine == "dense" or not is_block_float(each)]
        _check_dtype(site, grad.dtype, allowed, "in_grad")
        type = TensorType((rows, width), self.dtype or grad.dtype)
        _check_dtype(
            site, type.dtype, allowed if limits.embedding_gradient_casts else [grad.dtype], "dtype"
        )
        if self.memory.layout not in (None, "interleaved"):
            raise InputError("the gradient cannot be sharded", "use layout: interleaved", "memory")
        gradient = Gradient(
            site.name,
            type,
            ids.ravel(),
            self.in_grad,
            padding_row(self.padding_idx, rows),
            self._accumulator(site, grad.dtype),
            truncates=site.hardware.arithmetic == "tensix",
        )
        # Like TT-NN's, the output goes where in_grad is unless the op says otherwise.
        buffer = self.memory.buffer or site.wish_of(self.in_grad).buffer
        memory = self.memory.model_copy(update={"buffer": buffer})
        if engine == "sparse":
            return sparse.plan_backward(site, gradient, memory)
        _check_whole_tiles(site, ids.shape, width, "embedding_backward", "in_grad")
        return DenseBackward(site, gradient, self.input, memory)

    def _accumulator(self, site: Site, grad: DTypeName) -> DTypeName:
        if self.accumulate is None:
            return (
                "bf16"
                if site.hardware.arithmetic == "tensix"
                else "f64"
                if grad == "f64"
                else "f32"
            )
        _check_dtype(
            site,
            self.accumulate,
            [d for d in site.hardware.dtypes if d in _ACCUMULATORS],
            "accumulate",
        )
        return self.accumulate


def _check_dtype(site: Site, dtype: DTypeName, allowed: list[DTypeName], key: str) -> None:
    if dtype not in allowed:
        problem = f"this op cannot use {dtype} here on {site.hardware.name}"
        raise InputError(problem, f"use {' or '.join(allowed)}", key)


def _check_whole_tiles(site: Site, ids: tuple[int, ...], width: int, what: str, key: str) -> None:
    sizes = (("ids in a row", (1, *ids)[-1], "input"), ("columns", width, key))
    for noun, size, blamed in () if site.hardware.limits.ragged_embeddings else sizes:
        if size % TILE:
            problem = f"on {site.hardware.name}, {what} needs a multiple of 32 {noun}, not {size}"
            raise InputError(
                problem, f"pad to {round_up(size, TILE)}, or use --hw reference", blamed
            )
