"""A planned lookup in one stack of tables, and its values."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from shardsim.config.errors import InputError
from shardsim.ops.base import Site, Tensors
from shardsim.ops.sparse.entries import spans
from shardsim.ops.sparse.schedule import Schedule
from shardsim.ops.sparse.scratchpad import Scratchpad
from shardsim.ops.sparse.stack import Stack
from shardsim.tensors.dtypes import Array, Ints, accumulator, convert
from shardsim.tensors.tensor import Requests, Tensor
from shardsim.tensors.values import Stored, Values, zeros

CHUNK_VALUES = 2**23


@dataclass(frozen=True)
class Quantization:
    low: float
    high: float
    levels: int

    def __call__(self, rows: Array) -> Array:
        step = (self.high - self.low) / (self.levels - 1)
        level = np.floor(
            (np.clip(rows.astype(np.float64), self.low, self.high) - self.low) / step + 0.5
        )
        quantized: Array = (self.low + step * level).astype(rows.dtype)
        return quantized


@dataclass(frozen=True)
class IdBuffer:
    """An array in DRAM that sources read a part of for each minibatch."""

    tensor: Tensor
    starts: Ints  # [source, minibatch]
    ends: Ints


@dataclass(frozen=True)
class Lookup:
    stack: Stack
    schedule: Schedule
    buffers: list[IdBuffer]
    quantization: Quantization | None = None

    def id_requests(self, source: int, minibatch: int) -> Requests:
        at, row = (source, minibatch), np.zeros(1, np.int64)
        parts = [b.tensor.region(row, range(b.starts[at], b.ends[at])) for b in self.buffers]
        return np.concatenate(parts)

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        stack, schedule = self.stack, self.schedule
        outputs = {feature.name: zeros(feature.tensor.type) for feature in stack.features}
        for source, pass_ in product(range(stack.cores), range(schedule.passes)):
            samples = np.array(schedule.samples_of(pass_))
            sums = self._sums(tensors, source, pass_)
            for feature, at, rows in stack.by_feature(source, samples):
                type = feature.tensor.type
                matrix = outputs[feature.name].reshape(type.rows, type.columns)
                matrix[rows] = convert(sums[at, : type.columns], type.dtype)
        return {f.name: Stored(outputs[f.name], f.tensor.type.dtype) for f in stack.features}

    def _sums(self, tensors: Tensors, source: int, pass_: int) -> Array:
        """What a source holds at the end of a pass: only the rows that its batches asked for."""
        from scipy.sparse import csc_array  # slow to import, and only values need it

        schedule, entries = self.schedule, self.schedule.entries
        samples = schedule.samples_of(pass_)
        dtype = accumulator(self.stack.tables[0].tensor.type.dtype)
        dtype = dtype if dtype.kind == "f" else np.dtype(np.float64)
        sums = np.zeros((len(samples), self.stack.width), dtype)
        for owners, unique in self._fetches(source, pass_):
            rows = self.stack.row_values(tensors, owners, schedule.tokens[unique], dtype)
            starts = schedule.entry_starts[unique]
            counts = schedule.entry_starts[unique + 1] - starts
            at = spans(starts, counts)
            gains = csc_array(
                (
                    entries.gains[at].astype(dtype),
                    entries.samples[at] - samples.start,
                    np.append(0, np.cumsum(counts)),
                ),
                shape=(len(samples), len(unique)),
            )
            sums += gains @ (self.quantization(rows) if self.quantization else rows)
        return sums

    def _fetches(self, source: int, pass_: int) -> Iterator[tuple[Ints, Ints]]:
        """The owner and the place in `schedule.tokens` of each row fetched, a chunk at a time."""
        schedule = self.schedule
        batches = [
            b for round_ in schedule.rounds_of(pass_) for b in schedule.batches(source, round_)
        ]
        per_chunk = max(CHUNK_VALUES // (self.stack.width * schedule.batch_rows), 1)
        for start in range(0, len(batches), per_chunk):
            _, owners, firsts, rows, _ = np.array(batches[start : start + per_chunk]).T
            yield np.repeat(owners, rows), spans(firsts, rows)


def sparse_core_count(site: Site) -> int:
    """On all chips. Refuses a chip that has none."""
    hardware = site.hardware
    if not hardware.sparse_cores.count:
        fix = "use --hw reference, or set hardware.sparse_cores.count=4"
        raise InputError(f"{hardware.name} has no sparse cores", fix, "op")
    return hardware.chips * hardware.sparse_cores.count


def scratchpad_for(site: Site, stack: Stack) -> Scratchpad:
    sum_bytes = stack.width * max(accumulator(stack.tables[0].tensor.type.dtype).itemsize, 4)
    return Scratchpad(site.hardware.sparse_cores, stack.cores, stack.row_bytes, sum_bytes)
