"""Defines `embedding_backward`, which sums a table's gradient from those of the rows read."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from shardsim.config.errors import InputError
from shardsim.config.integers import round_up
from shardsim.hardware.arithmetic import arithmetic_of
from shardsim.hardware.spec import Hardware
from shardsim.ops.base import BrokenRule, Expected, Needs, Operand, Shards, Types, by_batch
from shardsim.ops.common import padding_row
from shardsim.ops.context import ROWS, TILES, Context, Memories, Need
from shardsim.ops.embedding.base import EmbeddingOp, check_dtype, ragged_sizes
from shardsim.ops.embedding.dense_backward import DenseBackward
from shardsim.ops.embedding.gradient import Gradient
from shardsim.ops.embedding.rules import broken_by_ids
from shardsim.ops.embedding.sparse_backward import SparseBackward
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, PortValues
from shardsim.ops.sparse.bags import Bags
from shardsim.ops.sparse.lookup import Lookup
from shardsim.ops.sparse.pooling import cyclic_rows, labelled_tables
from shardsim.ops.sparse.preprocess import Preprocessor, stack_of
from shardsim.ops.sparse.reference import weighted_sums
from shardsim.ops.sparse.scatter import Scatter
from shardsim.results.fields import TableResult
from shardsim.tensors.dtypes import TILE, DType, DTypeName, is_block_float, is_integer
from shardsim.tensors.placement import Shard
from shardsim.tensors.values import TensorType

_ACCUMULATORS = ("f64", "f32", "f16", "bf16")


class EmbeddingBackward(EmbeddingOp):
    operand_keys: ClassVar = ("input", "weight", "in_grad")

    in_grad: Operand
    accumulate: DType | None = None

    def infer(self, context: Context) -> Types:
        type = context.once(self._gradient).type
        if self.is_sparse(context):
            return {OUTPUT: type, **context.once(self.sparse_lookup).ids.types}
        hardware = context.hardware
        for noun, size in ragged_sizes(hardware, context.once(self.ids), type.columns).items():
            need = f"embedding_backward needs a multiple of 32 {noun}, not {size}"
            fix = f"pad to {round_up(size, TILE)}, or use --hw reference"
            key = "in_grad" if noun == "columns" else "input"
            raise InputError(f"on {hardware.name}, {need}", fix, key)
        return {OUTPUT: type}

    def placements(self, context: Context) -> Shards:
        shards = {"in_grad": by_batch(context.type("in_grad"))}
        if not self.is_sparse(context):
            return shards
        buffers = dict.fromkeys(self.buffers(context), Shard(0))
        return {**shards, OUTPUT: cyclic_rows(context), **buffers}

    def layouts(self, context: Context, memories: Memories) -> Needs:
        # Like TT-NN's, the output goes where in_grad is unless the op says otherwise.
        buffer = self.memory.buffer or memories.requested("in_grad").buffer
        memory = self.memory.model_copy(update={"buffer": buffer})
        if self.is_sparse(context):
            yield Need("in_grad", ROWS)
            yield Need(OUTPUT, memory.filled_from(ROWS))
            for port in self.buffers(context):
                yield Need(port, ROWS)
        else:
            yield Need("input", ROWS)
            yield Need("in_grad", TILES)
            yield Need(OUTPUT, memory.model_copy(update={"pages": "tiles"}))
        return None

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        gradient = context.once(self._gradient)
        if not self.is_sparse(context):
            return DenseBackward.of(context.floor, tensors, gradient, l1_room_bytes)
        lookup = context.once(self.sparse_lookup)
        return SparseBackward(context.floor, tensors, Scatter(lookup, lookup.stack), gradient)

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        """Yields the rows that get a gradient."""
        gradient = context.once(self._gradient)
        positions = gradient.positions
        summands = gradient.ids[positions], positions, np.ones(len(positions))
        for rows, sums in weighted_sums(np.unique(summands[0]), values["in_grad"], summands):
            yield Expected(OUTPUT, rows, sums)

    def resolved(self, context: Context, plan: Plan) -> dict[str, Any]:
        accumulate = context.once(self._gradient).accumulate
        return super().resolved(context, plan) | {"accumulate": accumulate}

    def broken_rules(self, context: Context, plan: Plan) -> Iterator[BrokenRule]:
        if not self.is_sparse(context):
            yield from broken_by_ids(plan.tensors)

    def tables(self, context: Context, plan: Plan) -> dict[str, TableResult]:
        if not self.is_sparse(context):
            return {}
        return labelled_tables([context.once(self.sparse_lookup)], {OUTPUT: context.name})

    def sparse_lookup(self, context: Context) -> Lookup:
        hardware, gradient = context.hardware, context.once(self._gradient)
        stack = stack_of(hardware, {OUTPUT: gradient.type}, {"in_grad": context.type("in_grad")})
        bags = Bags.single(gradient.ids, gradient.padding)
        lookup, _ = Preprocessor(hardware, stack).lookup([("", [(0, bags)])])
        return lookup

    def _gradient(self, context: Context) -> Gradient:
        ids, is_sparse = context.once(self.ids), self.is_sparse(context)
        hardware, table, grad = context.hardware, context.type("weight"), context.type("in_grad")
        if (grad.rows, grad.columns) != (ids.size, table.columns):
            fix = f"use shape {[*ids.shape, table.columns]}: a row for each id, as wide as weight"
            raise InputError(f"its shape is {list(grad.shape)}", fix, "in_grad")
        allowed = [
            dtype
            for dtype in hardware.limits.embedding_gradient_dtypes
            if not is_integer(dtype) and not (is_sparse and is_block_float(dtype))
        ]
        check_dtype(hardware, grad.dtype, allowed, "in_grad")
        type = TensorType((table.rows, table.columns), self.dtype or grad.dtype)
        casts = allowed if hardware.limits.embedding_gradient_casts else [grad.dtype]
        check_dtype(hardware, type.dtype, casts, "dtype")
        if self.memory.layout not in (None, "interleaved"):
            raise InputError("the gradient cannot be sharded", "use layout: interleaved", "memory")
        return Gradient(
            type,
            ids.ravel(),
            padding_row(self.padding_idx, table.rows),
            self._accumulator(hardware, grad.dtype),
            truncates=arithmetic_of(hardware).truncates_bf16_sums,
        )

    def _accumulator(self, hardware: Hardware, grad: DTypeName) -> DTypeName:
        if self.accumulate is not None:
            allowed = [dtype for dtype in hardware.dtypes if dtype in _ACCUMULATORS]
            check_dtype(hardware, self.accumulate, allowed, "accumulate")
            return self.accumulate
        return arithmetic_of(hardware).gradient_accumulator(grad)
