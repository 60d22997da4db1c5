"""Defines `embedding`, which looks up a row of a table for each id."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from shardsim.ops.base import Alternative, Expected, Needs, Shards, Types, by_batch
from shardsim.ops.common import padding_row
from shardsim.ops.context import ROWS, TILES, Context, Memories, Need
from shardsim.ops.embedding.base import EmbeddingOp, check_dtype, check_whole_tiles
from shardsim.ops.embedding.dense_forward import DenseForward
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, PortValues
from shardsim.ops.sparse.bags import Bags
from shardsim.ops.sparse.lookup import Lookup
from shardsim.ops.sparse.pooling import LookupPlan, cyclic_rows, labelled_tables
from shardsim.ops.sparse.preprocess import Preprocessor, stack_of
from shardsim.results.fields import TableResult
from shardsim.tensors.dtypes import is_block_float
from shardsim.tensors.memory import Memory
from shardsim.tensors.placement import Shard
from shardsim.tensors.values import TensorType, chunks


class Embedding(EmbeddingOp):
    operand_keys: ClassVar = ("input", "weight")

    def infer(self, context: Context) -> Types:
        ids, is_sparse = context.once(self.ids), self.is_sparse(context)
        hardware, table = context.hardware, context.type("weight")
        padding_row(self.padding_idx, table.rows)
        allowed = [each for each in hardware.limits.embedding_dtypes if not is_block_float(each)]
        check_dtype(hardware, table.dtype, allowed, "weight")
        if self._memory(context).pages == "tiles":
            check_whole_tiles(hardware, ids, table.columns, "a tiled output", "weight")
        buffers = context.once(self.sparse_lookup).ids.types if is_sparse else {}
        return {OUTPUT: self._output_type(context), **buffers}

    def placements(self, context: Context) -> Shards:
        shard = by_batch(context.type(OUTPUT))
        if not self.is_sparse(context):
            return {"input": shard, OUTPUT: shard}
        buffers = dict.fromkeys(self.buffers(context), Shard(0))
        return {"weight": cyclic_rows(context), OUTPUT: shard, **buffers}

    def layouts(self, context: Context, memories: Memories) -> Needs:
        yield Need("weight", ROWS)
        yield Need(OUTPUT, self._memory(context))
        for port in self.buffers(context):
            yield Need(port, ROWS)
        if not self.is_sparse(context):
            yield Need("input", memories.requested("input").filled_from(ROWS))
        return None

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        if self.is_sparse(context):
            return LookupPlan(context.floor, tensors, [context.once(self.sparse_lookup)])
        ids = context.once(self.ids).ravel()
        padding = padding_row(self.padding_idx, context.type("weight").rows)
        return DenseForward.of(context.floor, tensors, ids, padding, l1_room_bytes)

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        ids, table = context.once(self.ids).ravel(), values["weight"]
        for chunk in chunks(len(ids), table.type.columns):
            yield Expected(OUTPUT, np.arange(chunk.start, chunk.stop), table.rows(ids[chunk]))

    def tables(self, context: Context, plan: Plan) -> dict[str, TableResult]:
        if not self.is_sparse(context):
            return {}
        return labelled_tables([context.once(self.sparse_lookup)], {"weight": self.weight})

    def alternatives(self, context: Context, plan: Plan) -> Iterator[Alternative]:
        pages = "rows" if plan.tensors[OUTPUT].layout.tiled else "tiles"
        yield Alternative(f"output in {pages}", {"memory.pages": pages})
        yield from super().alternatives(context, plan)

    def sparse_lookup(self, context: Context) -> Lookup:
        tables, outputs = {"weight": context.type("weight")}, {OUTPUT: self._output_type(context)}
        preprocessor = Preprocessor(context.hardware, stack_of(context.hardware, tables, outputs))
        lookup, _ = preprocessor.lookup([("", [(0, Bags.single(context.once(self.ids)))])])
        return replace(lookup, pools=False)

    def _output_type(self, context: Context) -> TensorType:
        table = context.type("weight")
        return TensorType((*context.once(self.ids).shape, table.columns), self.dtype or table.dtype)

    def _memory(self, context: Context) -> Memory:
        needs_tiles = is_block_float(self._output_type(context).dtype)
        return self.memory.filled_from(TILES if needs_tiles else ROWS)
