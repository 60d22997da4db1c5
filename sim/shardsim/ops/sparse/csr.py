"""`sparse_dense_matmul_csr`: TensorFlow's XlaSparseDenseMatmulWithCsrInput."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from shardsim.config.errors import InputError, under
from shardsim.config.integers import round_up
from shardsim.config.model import Text, one_of
from shardsim.ops.base import ROWS, Operand, Plan, Scalar, Site, TensorOp
from shardsim.ops.common import count, scalar
from shardsim.ops.sparse.csr_buffers import ALIGNMENT, ARRAYS, CsrBuffers, CsrLayout, IdBuffers
from shardsim.ops.sparse.lookup import (
    Lookup,
    Observed,
    PoolingPlan,
    Quantization,
    scratchpad_for,
    sparse_core_count,
)
from shardsim.ops.sparse.reference import Terms
from shardsim.ops.sparse.schedule import Schedule
from shardsim.ops.sparse.stack import Feature, Stack, Table
from shardsim.tensors.dtypes import Array, Ints, is_integer
from shardsim.tensors.values import TensorType

_MINIBATCHES = "num_minibatches_per_physical_sparse_core"
_QUANTIZATION = tuple(f"quantization_config_{part}" for part in ("low", "high", "num_buckets"))
_SCALARS = ("input_size", _MINIBATCHES, *_QUANTIZATION)


class SparseDenseMatmulCsr(TensorOp):
    operand_keys: ClassVar = (*ARRAYS, "embedding_table", *_SCALARS)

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

    def plan(self, site: Site) -> Plan:
        cores, per_chip = sparse_core_count(site), site.hardware.sparse_cores.count
        buffers = self._buffers(site)
        stack = self._stack(site, cores, per_chip)
        entries = buffers.entries(stack.features[0].samples, stack.tables[0].tokens)
        scratchpad = scratchpad_for(site, stack)
        scratchpad.check(*entries.peaks, remedy="split the ids into more minibatches")
        tensors = [site.operand(getattr(self, key), ROWS, split_axis=0) for key in ARRAYS]
        lookup = Lookup(
            stack,
            Schedule(entries, scratchpad, entries.peaks),
            IdBuffers(buffers, tensors),
            Observed(entries.peaks, False, [entries.peaks], [0]),
            self._quantization(site),
        )
        chosen: dict[str, Any] = {key: scalar(site, key, getattr(self, key)) for key in _SCALARS}
        chosen["table_name"] = stack.tables[0].label
        return CsrPlan([lookup], tuple(site.floor.sparse_cores), chosen, buffers)

    def table_names(self) -> list[str]:
        return [self.embedding_table]

    def _count(self, site: Site, key: str, least: int) -> int:
        return count(site, key, getattr(self, key), least)

    def _per_chip(self, site: Site, key: str, rank: int) -> tuple[int, ...]:
        """An operand's shape on each chip."""
        shape, chips = site.type_of(getattr(self, key)).shape, site.hardware.chips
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

    def _buffers(self, site: Site) -> CsrBuffers:
        arrays: list[Array] = []
        for key in ARRAYS:
            name = getattr(self, key)
            (length,) = self._per_chip(site, key, rank=1)
            with under(key):
                array = site.known(name) if key == "sorted_gains" else site.ids(name, None)
            if len(arrays) > 1 and length != arrays[1].shape[1]:
                problem = f"it has {length} entries, but sorted_sample_ids has {arrays[1].shape[1]}"
                raise InputError(problem, "give the three sorted arrays one length", key)
            arrays.append(array.reshape(site.hardware.chips, length))
        minibatches = self._count(site, _MINIBATCHES, least=1)
        if self.layout == "per_core" and minibatches > 1:
            fix = "use 1, or layout: packed"
            raise InputError("the per_core layout has no minibatches", fix, _MINIBATCHES)
        pointers, samples, tokens, gains = arrays
        per_chip = site.hardware.sparse_cores.count
        return CsrBuffers(pointers, samples, tokens, gains, self.layout, minibatches, per_chip)

    def _stack(self, site: Site, cores: int, per_chip: int) -> Stack:
        rows, width = self._per_chip(site, "embedding_table", rank=2)
        input_size = self._count(site, "input_size", least=1)
        for key, size in (("embedding_table", rows), ("input_size", input_size)):
            if size % per_chip or not size:
                raise InputError(
                    f"{size} rows do not divide over {per_chip} sparse cores",
                    f"use {round_up(max(size, 1), per_chip)}, or set hardware.sparse_cores.count "
                    "to what the buffers were made for",
                    key,
                )
        if not width:
            raise InputError("the table has no columns", "use 8 or more", "embedding_table")
        if self.dtype and is_integer(self.dtype):
            raise InputError("the sums are floats", "use f32", "dtype")
        keys = (*ARRAYS, "embedding_table")
        has_chip_axis = any(
            len(site.type_of(getattr(self, key)).shape) > 1 + (key not in ARRAYS) for key in keys
        )
        table = site.operand(self.embedding_table, ROWS, split_axis=0)
        shape = (site.hardware.chips,) * has_chip_axis + (input_size, width)
        type = TensorType(shape, self.dtype or "f32")
        out = site.output(type, self.memory.filled_from(ROWS), split_axis=0)
        label = self.table_name or self.embedding_table
        return Stack(
            [Table(self.embedding_table, label, table, 0, rows // per_chip, shift=None)],
            [Feature(site.name, out, 0, input_size // per_chip)],
            cores,
            per_chip,
        )

    def _quantization(self, site: Site) -> Quantization | None:
        low, high = (scalar(site, key, getattr(self, key)) for key in _QUANTIZATION[:2])
        levels = self._count(site, _QUANTIZATION[2], least=0)
        if levels == 1:
            raise InputError(
                "one level is too few", "use 0 for off, or 2 or more", _QUANTIZATION[2]
            )
        if levels and low >= high:
            fix = f"use a value above {low}"
            raise InputError(f"the range from {low} to {high} is empty", fix, _QUANTIZATION[1])
        return Quantization(low, high, levels) if levels else None


@dataclass(frozen=True)
class CsrPlan(PoolingPlan):
    buffers: CsrBuffers

    def terms(self) -> Iterator[Terms]:
        (table,), (output,) = self.lookups[0].stack.tables, self.lookups[0].stack.features
        yield Terms(output.name, table.name, *_terms(self.buffers, output.samples, table.tokens))


def _terms(buffers: CsrBuffers, samples: int, tokens: int) -> tuple[Ints, Ints, Array]:
    """Walks the pointers one by one, as the op is defined, and shares nothing with the plan."""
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
