"""Defines `sparse_dense_matmul_csr`, which is TensorFlow's XlaSparseDenseMatmulWithCsrInput."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from shardsim.config.errors import InputError, under
from shardsim.config.integers import round_up
from shardsim.config.model import Text, one_of
from shardsim.ops.base import Needs, Operand, Scalar, Shards, Types
from shardsim.ops.common import count, scalar
from shardsim.ops.context import ROWS, Context, Memories, Need
from shardsim.ops.plan import OUTPUT, Plan, Port
from shardsim.ops.sparse.csr_buffers import ALIGNMENT, ARRAYS, CsrBuffers, CsrLayout, IdBuffers
from shardsim.ops.sparse.lookup import Lookup, Observed, Quantization
from shardsim.ops.sparse.pooling import PoolingOp
from shardsim.ops.sparse.preprocess import scratchpad_for, sparse_core_count
from shardsim.ops.sparse.reference import Terms
from shardsim.ops.sparse.schedule import Schedule
from shardsim.ops.sparse.stack import Feature, Stack, StackedTable
from shardsim.tensors.dtypes import Array, Ints, is_integer
from shardsim.tensors.placement import Shard
from shardsim.tensors.values import TensorType

_TABLE = "embedding_table"
_MINIBATCHES = "num_minibatches_per_physical_sparse_core"
_QUANTIZATION = tuple(f"quantization_config_{part}" for part in ("low", "high", "num_buckets"))
_SCALARS = ("input_size", _MINIBATCHES, *_QUANTIZATION)


class SparseDenseMatmulCsr(PoolingOp):
    operand_keys: ClassVar = (*ARRAYS, _TABLE, *_SCALARS)

    row_pointers: Operand
    sorted_sample_ids: Operand
    sorted_token_ids: Operand
    sorted_gains: Operand
    embedding_table: Operand
    input_size: Annotated[Scalar, Field(description="the output's rows on each chip")]
    num_minibatches_per_physical_sparse_core: Scalar = 1
    quantization_config_low: Scalar = 0
    quantization_config_high: Scalar = 0
    quantization_config_num_buckets: Scalar = 0
    table_name: Text | None = None
    layout: Annotated[CsrLayout, one_of(CsrLayout)] = "packed"

    def table_ports(self) -> dict[str, Port]:
        return {self.embedding_table: _TABLE}

    def lookups(self, context: Context) -> list[Lookup]:
        return [context.once(self._lookup)]

    def terms(self, context: Context) -> list[Terms]:
        stack = context.once(self._lookup).stack
        sizes = stack.features[0].samples, stack.tables[0].tokens
        return [Terms(OUTPUT, _TABLE, *_terms(context.once(self._buffers), *sizes))]

    def infer(self, context: Context) -> Types:
        return {OUTPUT: context.once(self._lookup).stack.features[0].type}

    def placements(self, context: Context) -> Shards:
        """Returns a block sharding for every tensor, since the user laid each out chip by chip."""
        return dict.fromkeys((*ARRAYS, _TABLE, OUTPUT), Shard(0))

    def layouts(self, context: Context, memories: Memories) -> Needs:
        yield Need(_TABLE, ROWS)
        yield Need(OUTPUT, self.memory.filled_from(ROWS))
        for port in ARRAYS:
            yield Need(port, ROWS)
        return None

    def resolved(self, context: Context, plan: Plan) -> dict[str, Any]:
        scalars = {key: scalar(context, key, getattr(self, key)) for key in _SCALARS}
        return scalars | {"table_name": self.table_labels()[_TABLE]}

    def table_labels(self) -> dict[Port, str]:
        return {_TABLE: self.table_name or self.embedding_table}

    def _lookup(self, context: Context) -> Lookup:
        cores = sparse_core_count(context.hardware)
        buffers = context.once(self._buffers)
        stack = self._stack(context, cores, context.hardware.sparse_cores.count)
        entries = buffers.entries(stack.features[0].samples, stack.tables[0].tokens)
        scratchpad = scratchpad_for(context.hardware, stack)
        scratchpad.check(*entries.peaks, remedy="split the ids into more minibatches")
        return Lookup(
            stack,
            Schedule(entries, scratchpad, entries.peaks),
            IdBuffers.of(buffers, {port: context.type(port) for port in ARRAYS}),
            Observed(entries.peaks, False, [entries.peaks], [0]),
            self._quantization(context),
        )

    def _count(self, context: Context, key: str, least: int) -> int:
        return count(context, key, getattr(self, key), least)

    def _per_chip(self, context: Context, key: str, rank: int) -> tuple[int, ...]:
        """Returns an operand's shape on each chip."""
        shape, chips = context.type(key).shape, context.hardware.chips
        if len(shape) not in (rank, rank + 1):
            fix = (
                f"give it {rank} {'axis' if rank == 1 else 'axes'}, after one for the chips if any"
            )
            raise InputError(f"its shape is {list(shape)}", fix, key)
        given = shape[0] if len(shape) > rank else 1
        if given != chips:
            problem = f"its shape {list(shape)} is for {given} chips, but the hardware has {chips}"
            raise InputError(problem, f"set hardware.chips={given}", key)
        return shape[-rank:]

    def _buffers(self, context: Context) -> CsrBuffers:
        arrays: list[Array] = []
        for key in ARRAYS:
            (length,) = self._per_chip(context, key, rank=1)
            with under(key):
                data = context.data(key)
                array = data.values().dense() if key == "sorted_gains" else data.ids(None, False)
            if len(arrays) > 1 and length != arrays[1].shape[1]:
                problem = f"it has {length} entries, but sorted_sample_ids has {arrays[1].shape[1]}"
                raise InputError(problem, "give the three sorted arrays one length", key)
            arrays.append(array.reshape(context.hardware.chips, length))
        minibatches = self._count(context, _MINIBATCHES, least=1)
        if self.layout == "per_core" and minibatches > 1:
            fix = "use 1, or layout: packed"
            raise InputError("the per_core layout has no minibatches", fix, _MINIBATCHES)
        pointers, samples, tokens, gains = arrays
        per_chip = context.hardware.sparse_cores.count
        return CsrBuffers(pointers, samples, tokens, gains, self.layout, minibatches, per_chip)

    def _stack(self, context: Context, cores: int, per_chip: int) -> Stack:
        rows, width = self._per_chip(context, _TABLE, rank=2)
        input_size = self._count(context, "input_size", least=1)
        for key, size in ((_TABLE, rows), ("input_size", input_size)):
            if size % per_chip or not size:
                raise InputError(
                    f"{size} rows do not divide over {per_chip} sparse cores",
                    f"use {round_up(max(size, 1), per_chip)}, or set hardware.sparse_cores.count "
                    "to what the buffers were made for",
                    key,
                )
        if not width:
            raise InputError("the table has no columns", "use 8 or more", _TABLE)
        if self.dtype and is_integer(self.dtype):
            raise InputError("the sums are floats", "use f32", "dtype")
        table = context.type(_TABLE)
        has_chip_axis = len(table.shape) > 2 or any(len(context.type(k).shape) > 1 for k in ARRAYS)
        shape = (
            (context.hardware.chips, input_size, width) if has_chip_axis else (input_size, width)
        )
        out = TensorType(shape, self.dtype or "f32")
        return Stack(
            [StackedTable(_TABLE, table, 0, rows // per_chip, shift=None)],
            [Feature(OUTPUT, out, 0, input_size // per_chip)],
            cores,
            per_chip,
        )

    def _quantization(self, context: Context) -> Quantization | None:
        low, high = (scalar(context, key, getattr(self, key)) for key in _QUANTIZATION[:2])
        levels = self._count(context, _QUANTIZATION[2], least=0)
        if levels == 1:
            raise InputError(
                "one level is too few", "use 0 for off, or 2 or more", _QUANTIZATION[2]
            )
        if levels and low >= high:
            fix = f"use a value above {low}"
            raise InputError(f"the range from {low} to {high} is empty", fix, _QUANTIZATION[1])
        return Quantization(low, high, levels) if levels else None


def _terms(buffers: CsrBuffers, samples: int, tokens: int) -> tuple[Ints, Ints, Array]:
    """Returns the output row, table row and gain of each entry.

    It walks the pointers one by one, as the op is defined, and shares nothing with the plan.
    """
    parts = []
    for source in range(buffers.cores):
        chip, core = divmod(source, buffers.cores_per_chip)
        per_core = buffers.layout == "per_core"
        base = core * (buffers.samples.shape[1] // buffers.cores_per_chip) if per_core else 0
        pointers = buffers.pointers[chip]
        for minibatch in range(buffers.minibatches):
            for owner in range(buffers.cores):
                k = (core * buffers.minibatches + minibatch) * buffers.group + owner
                is_first = owner == 0 if per_core else k == 0
                start = 0 if is_first else round_up(pointers[k - 1], ALIGNMENT)
                at = chip, slice(base + start, base + pointers[k])
                sample, row = (
                    source * samples + buffers.samples[at],
                    owner * tokens + buffers.tokens[at],
                )
                parts.append((sample, row, buffers.gains[at].astype(np.float64)))
    all_samples, rows, gains = map(np.concatenate, zip(*parts, strict=True))
    return all_samples, rows, gains
