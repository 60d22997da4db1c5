"""Defines the keys of the segment ops, and what they declare to the passes."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from shardsim.config.errors import CapacityError, InputError, under
from shardsim.config.numbers import Index
from shardsim.ops.base import (
    Alternative,
    Engine,
    Expected,
    Needs,
    Operand,
    Scalar,
    Shards,
    TensorOp,
    Types,
)
from shardsim.ops.common import choose_engine, count, other_engine
from shardsim.ops.context import ROWS, Context, Memories, Need
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, PortValues
from shardsim.ops.segment.plan import SegmentPlan
from shardsim.ops.segment.reductions import Reduction
from shardsim.tensors.dtypes import DType, Ints, is_block_float
from shardsim.tensors.placement import Shard
from shardsim.tensors.values import TensorType

REDUCTIONS = ("prod", "sum", "mean", "max", "min")

MAX_SEGMENTS = 2**27


class Segment(TensorOp):
    operand_keys: ClassVar = ("input", "segment_ids", "num_segments")

    input: Operand
    segment_ids: Operand
    num_segments: Scalar | None = None
    sorted: bool = True
    engine: Engine | None = None
    num_inputs: Index | None = None
    embedding_dim: Index | None = None
    element: DType | None = None

    def infer(self, context: Context) -> Types:
        type = context.type("input")
        self._check(type)
        segments = self._given_segments(context)
        ids = context.once(self._ids)
        if segments is None:
            segments = int(ids.max(initial=-1)) + 1
        if segments > MAX_SEGMENTS:
            problem = f"{segments:,} segments are too many to simulate"
            raise CapacityError(problem, f"use at most {MAX_SEGMENTS:,}", "num_segments")
        choose_engine(context, self.engine)
        return {OUTPUT: TensorType((segments, type.columns), self.dtype or type.dtype)}

    def placements(self, context: Context) -> Shards:
        return {"input": Shard(0), OUTPUT: Shard(0)}

    def layouts(self, context: Context, memories: Memories) -> Needs:
        yield Need("input", ROWS)
        yield Need("segment_ids", ROWS)
        needs_tiles = is_block_float(context.type(OUTPUT).dtype)
        yield Need(OUTPUT, self.memory if needs_tiles else self.memory.filled_from(ROWS))
        return None

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        engine, ids = choose_engine(context, self.engine), context.once(self._ids)
        return SegmentPlan.of(context.floor, tensors, self._reduction, engine, ids, l1_room_bytes)

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        ids, segments = context.once(self._ids), context.type(OUTPUT).rows
        kept = np.flatnonzero((ids >= 0) & (ids < segments))
        totals = self._reduction.exact(values["input"].rows(kept), ids[kept], segments)
        yield Expected(OUTPUT, np.arange(segments), totals)

    def resolved(self, context: Context, plan: Plan) -> dict[str, Any]:
        engine, segments = choose_engine(context, self.engine), context.type(OUTPUT).rows
        return {"engine": engine, "sorted": self.sorted, "num_segments": segments}

    def alternatives(self, context: Context, plan: Plan) -> Iterator[Alternative]:
        yield other_engine(choose_engine(context, self.engine))
        yield from super().alternatives(context, plan)

    @property
    def _reduction(self) -> Reduction:
        return Reduction(self.op.removeprefix("segment_"), self.sorted)

    def _given_segments(self, context: Context) -> int | None:
        given = self.num_segments
        return None if given is None else count(context, "num_segments", given, least=0)

    def _check(self, type: TensorType) -> None:
        if len(type.shape) != 2:
            fix = "use [num_inputs, embedding_dim]"
            raise InputError(f"its shape is {list(type.shape)}", fix, "input")
        actual = {"element": type.dtype, "num_inputs": type.rows, "embedding_dim": type.columns}
        for key, value in actual.items():
            if getattr(self, key) not in (None, value):
                raise InputError(f"input is {type}", f"use {value}, or leave it out", key)
        if type.dtype not in ("f32", "f64"):
            fix = "use f32 or f64; a reshard op with dtype: f32 converts"
            raise InputError(f"segment ops do not take {type.dtype}", fix, "input")

    def _ids(self, context: Context) -> Ints:
        rows, segments = context.type("input").rows, self._given_segments(context)
        with under("segment_ids"):
            ids = context.data("segment_ids").ids(segments, sorted=self.sorted)
        if ids.shape != (rows,):
            problem = f"its shape is {list(ids.shape)}, for {rows} rows of input"
            raise InputError(problem, f"use shape [{rows}]", "segment_ids")
        if self.sorted and len(falls := np.flatnonzero(np.diff(ids) < 0)):
            at = falls[0] + 1
            raise InputError(
                f"the ids are not sorted: {ids[at]} at position {at} follows {ids[at - 1]}",
                "use sorted: false, or sort them; a fill takes sorted: true",
                "segment_ids",
            )
        return ids
