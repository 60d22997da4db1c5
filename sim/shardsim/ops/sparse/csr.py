"""`sparse_dense_matmul_csr`: TensorFlow's XlaSparseDenseMatmulWithCsrInput."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from shardsim.config.errors import InputError, under
from shardsim.config.model import one_of
from shardsim.config.numbers import round_up
from shardsim.ops.base import ROWS, Expected, Facts, Operand, Plan, Scalar, Site, TensorOp, Tensors
from shardsim.ops.sparse.csr_buffers import ALIGNMENT, CsrBuffers, CsrLayout
from shardsim.ops.sparse.lookup import (
    IdBuffer,
    Lookup,
    Quantization,
    scratchpad_for,
    sparse_core_count,
)
from shardsim.ops.sparse.reference import weighted_sums
from shardsim.ops.sparse.schedule import Schedule
from shardsim.ops.sparse.stack import Feature, Stack, Table
from shardsim.tensors.dtypes import Array, Ints, is_integer
from shardsim.tensors.values import TensorType, Values

if TYPE_CHECKING:
    from shardsim.hardware.launch import Launch

_ARRAYS = ("row_pointers", "sorted_sample_ids", "sorted_token_ids", "sorted_gains")
_MINIBATCHES = "num_minibatches_per_physical_sparse_core"
_QUANTIZATION = tuple(f"quantization_config_{part}" for part in ("low", "high", "num_buckets"))
_SCALARS = ("input_size", _MINIBATCHES, *_QUANTIZATION)


class SparseDenseMatmulCsr(TensorOp):
    operand_keys: ClassVar = (*_ARRAYS, "embedding_table", *_SCALARS)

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
    table_name: str | None = None
    layout: Annotated[CsrLayout, one_of(CsrLayout)] = "packed"

    def plan(self, site: Site) -> Plan:
        cores, per_chip = sparse_core_count(site), site.hardware.sparse_cores.count
        buffers = self._buffers(site)
        stack = self._stack(site, cores, per_chip)
        entries = buffers.entries(stack.features[0].samples, stack.tables[0].tokens)
        scratchpad = scratchpad_for(site, stack)
        peaks = int(entries.counts.max()), int(entries.unique_counts.max())
        scratchpad.check(*peaks, remedy="split the ids into more minibatches")
        schedule = Schedule(entries, scratchpad, scratchpad.id_bytes(*peaks))
        lookup = Lookup(stack, schedule, self._id_buffers(site, buffers), self._quantization(site))
        chosen = {key: self._scalar(site, key) for key in _SCALARS}
        chosen["table_name"] = self.table_name or self.embedding_table
        return CsrPlan(lookup, buffers, tuple(site.floor.sparse_cores), chosen)

    def _scalar(self, site: Site, key: str) -> Any:
        value = getattr(self, key)
        if not isinstance(value, str):
            return value
        with under(key):
            array = site.known(value).astype(np.float64)
        if len(np.unique(array)) != 1 or not np.isfinite(array).all():
            raise InputError(f"'{value}' is not one number", "give a number, or a scalar", key)
        number = float(array.flat[0])
        return int(number) if number.is_integer() else number

    def _count(self, site: Site, key: str, least: int) -> int:
        value = self._scalar(site, key)
        if not isinstance(value, int) or value < least:
            raise InputError(f"{value} is not valid", f"use a whole number from {least} up", key)
        return value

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
        for key in _ARRAYS:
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
        keys = (*_ARRAYS, "embedding_table")
        has_chip_axis = any(
            len(site.type_of(getattr(self, key)).shape) > 1 + (key not in _ARRAYS) for key in keys
        )
        table = site.operand(self.embedding_table, ROWS, split_axis=0)
        shape = (site.hardware.chips,) * has_chip_axis + (input_size, width)
        type = TensorType(shape, self.dtype or "f32")
        out = site.output(type, self.memory.filled_from(ROWS), split_axis=0)
        return Stack(
            [Table(self.embedding_table, table, 0, rows // per_chip, shift=None)],
            [Feature(site.name, out, 0, input_size // per_chip)],
            cores,
            per_chip,
        )

    def _id_buffers(self, site: Site, buffers: CsrBuffers) -> list[IdBuffer]:
        pointers, *arrays = (
            site.operand(getattr(self, key), ROWS, split_axis=0) for key in _ARRAYS
        )
        starts, ends = buffers.bounds()
        groups = np.arange(buffers.cores * buffers.minibatches).reshape(buffers.cores, -1)
        first = groups % (buffers.cores_per_chip * buffers.minibatches) * buffers.group
        last = np.minimum(ends[..., -1], buffers.samples.shape[1])
        return [
            IdBuffer(pointers, first, first + buffers.group),
            *(IdBuffer(tensor, starts[..., 0], last) for tensor in arrays),
        ]

    def _quantization(self, site: Site) -> Quantization | None:
        low, high = (self._scalar(site, key) for key in _QUANTIZATION[:2])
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
class CsrPlan(Plan):
    lookup: Lookup
    buffers: CsrBuffers
    cores: tuple[int, ...]
    chosen: dict[str, Any]

    @property
    def facts(self) -> Facts:
        summary = self.lookup.schedule.summary()
        return Facts(
            self.cores,
            self.chosen,
            flops=2 * summary.ids * self.lookup.stack.width,
            imbalance=summary.imbalance,
            tables={self.chosen["table_name"]: summary},
        )

    def kernels(self, launch: "Launch") -> None:
        from shardsim.ops.sparse.kernels import LookupRun

        LookupRun([self.lookup], launch).start()

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        return self.lookup.compute(tensors)

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        (table,), (output,) = self.lookup.stack.tables, self.lookup.stack.features
        terms = _terms(self.buffers, output.samples, table.tokens)
        rows, quantization = output.tensor.type.rows, self.lookup.quantization
        return weighted_sums(output.name, rows, tensors[table.name], terms, quantization)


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
