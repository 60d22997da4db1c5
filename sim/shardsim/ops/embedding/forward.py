"""Defines `embedding`, which looks up a row of a table for each id."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from shardsim.config.errors import under
from shardsim.hardware.topology import chip_shape
from shardsim.ops.base import (
    Alternative,
    BrokenRule,
    Expected,
    Needs,
    Sequel,
    Shards,
    Types,
    by_batch,
)
from shardsim.ops.common import padding_row
from shardsim.ops.context import ROWS, TILES, Context, Memories, Need
from shardsim.ops.copies import Reshard
from shardsim.ops.embedding.base import EmbeddingOp, check_dtype, ragged_sizes
from shardsim.ops.embedding.dense_forward import DenseForward
from shardsim.ops.embedding.rules import broken_by_operands, broken_by_output
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, PortValues
from shardsim.ops.sparse.bags import Bags
from shardsim.ops.sparse.lookup import Lookup
from shardsim.ops.sparse.pooling import LookupPlan, cyclic_rows, labelled_tables
from shardsim.ops.sparse.preprocess import Preprocessor, stack_of
from shardsim.results.fields import TableResult
from shardsim.tensors.dtypes import TILE, is_block_float
from shardsim.tensors.layout import Layout, lay_out
from shardsim.tensors.memory import Memory
from shardsim.tensors.placement import Placement, Shard
from shardsim.tensors.values import TensorType, chunks


class Embedding(EmbeddingOp):
    operand_keys: ClassVar = ("input", "weight")

    def infer(self, context: Context) -> Types:
        context.once(self.ids)  # whose faults come first
        hardware, table = context.hardware, context.type("weight")
        padding_row(self.padding_idx, table.rows)
        allowed = [each for each in hardware.limits.embedding_dtypes if not is_block_float(each)]
        check_dtype(hardware, table.dtype, allowed, "weight")
        type = self._output_type(context)
        if self.is_sparse(context):
            return {OUTPUT: type, **context.once(self.sparse_lookup).ids.types}
        return {OUTPUT: replace(type, dtype=table.dtype) if self._tilizes_apart(context) else type}

    def sequels(self, context: Context) -> list[Sequel]:
        if not self._tilizes_apart(context):
            return []
        keys = {"op": "reshard", "input": OUTPUT, "dtype": self.dtype}
        return [Sequel("tilize", Reshard.parse(keys | {"memory": self._memory(context)}))]

    def placements(self, context: Context) -> Shards:
        shard = by_batch(context.type(OUTPUT))
        if not self.is_sparse(context):
            return {"input": shard, OUTPUT: shard}
        buffers = dict.fromkeys(self.buffers(context), Shard(0))
        return {"weight": cyclic_rows(context), OUTPUT: shard, **buffers}

    def layouts(self, context: Context, memories: Memories) -> Needs:
        yield Need("weight", ROWS)
        if self.is_sparse(context):
            yield Need(OUTPUT, self._memory(context))
            for port in self.buffers(context):
                yield Need(port, ROWS)
        else:
            yield Need(OUTPUT, self._dense_memory(context, memories))
            yield Need("input", TILES if _has_tiled_ids(context) else ROWS)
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

    def resolved(self, context: Context, plan: Plan) -> dict[str, Any]:
        keys = super().resolved(context, plan)
        if self._tilizes_apart(context):  # so the plan's own output is not the one asked for
            keys["dtype"] = self._output_type(context).dtype
            keys["memory"] = self._layout(context, self._memory(context)).described()
        return keys

    def broken_rules(self, context: Context, plan: Plan) -> Iterator[BrokenRule]:
        if self.is_sparse(context):
            return
        out = plan.tensors[OUTPUT].layout
        makes_tiles = out.tiled
        if self._tilizes_apart(context):
            out = self._layout(context, self._memory(context))
        yield from broken_by_operands(plan.tensors)
        yield from broken_by_output(out, context.type("weight").dtype, makes_tiles=makes_tiles)

    def tables(self, context: Context, plan: Plan) -> dict[str, TableResult]:
        if not self.is_sparse(context):
            return {}
        return labelled_tables([context.once(self.sparse_lookup)], {"weight": self.weight})

    def alternatives(self, context: Context, plan: Plan) -> Iterator[Alternative]:
        memory = self._memory(context)
        casts = self.dtype not in (None, context.type("weight").dtype)
        is_sharded = memory.layout not in (None, "interleaved")
        # TT-NN's rules for shards and for casts depend on the kind of pages.
        if not (context.hardware.runs_ttnn and (is_sharded or casts)):
            pages = "rows" if memory.pages == "tiles" else "tiles"
            yield Alternative(f"output in {pages}", {"memory.pages": pages})
        for other in super().alternatives(context, plan):
            if "memory" in other.keys:  # the plan's pages are rows if a tilize follows
                other.keys["memory"]["pages"] = memory.pages
            yield other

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

    def _tilizes_apart(self, context: Context) -> bool:
        """Tells whether the output is in tiles that the lookup's own kernel cannot make."""
        hardware, ids = context.hardware, context.once(self.ids)
        if hardware.limits.ragged_embeddings or self.is_sparse(context):
            return False
        is_ragged = bool(ragged_sizes(hardware, ids, context.type("weight").columns))
        return self._memory(context).pages == "tiles" and (is_ragged or _has_tiled_ids(context))

    def _dense_memory(self, context: Context, memories: Memories) -> Memory:
        """Returns where the lookup writes. What it chooses itself leaves half of the free L1."""
        memory, room_bytes = self._memory(context), memories.l1_room_bytes // 2
        out = self._layout(context, memory)
        if self._tilizes_apart(context):
            rows = Memory(buffer=out.buffer, pages="rows")
            rows_bytes = _part_layout(context, context.type(OUTPUT), rows).bytes_per_holder
            return rows if rows_bytes + out.bytes_per_holder <= room_bytes else ROWS
        if context.hardware.runs_ttnn and out.sharded and out.tiled and not memory.sizes_shards:
            full = memory.model_copy(update={"shard_shape": _full_shard_shape(out)})
            if self._layout(context, full).bytes_per_holder <= room_bytes:
                return full
        return memory

    def _layout(self, context: Context, memory: Memory) -> Layout:
        return _part_layout(context, self._output_type(context), memory)


def _has_tiled_ids(context: Context) -> bool:
    return context.data("input").spec.memory.pages == "tiles"


def _part_layout(context: Context, type: TensorType, memory: Memory) -> Layout:
    """Returns the layout that an output of this type would get on each chip."""
    placement = Placement.over_all_chips(chip_shape(context.hardware), by_batch(type))
    part = replace(type, shape=placement.part_shape(type.shape))
    with under("memory"):
        return lay_out(part, memory, context.floor.buffers)


def _full_shard_shape(layout: Layout) -> tuple[int, ...]:
    """Returns the smallest shard of tiles that divides the tensor and is no less than its own."""
    return tuple(
        next(side for side in range(least, size + 1, TILE) if size % side == 0)
        for least, size in zip(layout.shard_shape, layout.padded_shape, strict=True)
    )
