"""The segment ops' keys and checks."""

from typing import ClassVar

import numpy as np

from shardsim.config.errors import CapacityError, InputError, under
from shardsim.config.numbers import Index
from shardsim.ops.base import ROWS, Engine, Operand, Plan, Scalar, Site, TensorOp
from shardsim.ops.common import choose_engine, count
from shardsim.ops.segment.plan import SegmentPlan
from shardsim.ops.segment.reductions import Reduction
from shardsim.tensors.dtypes import DType, Ints, is_block_float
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

    def plan(self, site: Site) -> Plan:
        type = site.type_of(self.input)
        self._check(type)
        given = self.num_segments
        segments = None if given is None else count(site, "num_segments", given, least=0)
        ids = self._ids(site, type.rows, segments)
        segments = int(ids.max(initial=-1)) + 1 if segments is None else segments
        if segments > MAX_SEGMENTS:
            problem = f"{segments:,} segments are too many to simulate"
            raise CapacityError(problem, f"use at most {MAX_SEGMENTS:,}", "num_segments")
        out_type = TensorType((segments, type.columns), self.dtype or type.dtype)
        memory = self.memory if is_block_float(out_type.dtype) else self.memory.filled_from(ROWS)
        return SegmentPlan(
            site,
            Reduction(self.op.removeprefix("segment_"), self.sorted),
            choose_engine(site, self.engine),
            ids,
            self.input,
            site.operand(self.input, ROWS, split_axis=0),
            site.operand(self.segment_ids, ROWS),
            site.output(out_type, memory, split_axis=0),
        )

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

    def _ids(self, site: Site, rows: int, segments: int | None) -> Ints:
        with under("segment_ids"):
            ids = site.ids(self.segment_ids, segments, sorted=self.sorted)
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
