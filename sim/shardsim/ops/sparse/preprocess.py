"""Turns raw ids into partitioned entries, as TensorFlow's and JAX's host preprocessors do.

Rows are mod-sharded: id x of a lone table is token x // cores of owner x % cores. Stacked tables
follow each other in token order, each rotated by one chip's cores.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from shardsim.config.errors import CapacityError, InputError
from shardsim.config.integers import ceil_div, round_up
from shardsim.hardware.spec import Hardware
from shardsim.ops.plan import Port
from shardsim.ops.sparse.bags import Bags
from shardsim.ops.sparse.csr_buffers import ALIGNMENT, CsrBuffers, CsrLayout, IdBuffers
from shardsim.ops.sparse.entries import Entries, starts_run
from shardsim.ops.sparse.limits import IdLimits, OnOverflow, PeakIds
from shardsim.ops.sparse.lookup import Lookup, Observed
from shardsim.ops.sparse.schedule import Schedule
from shardsim.ops.sparse.scratchpad import Scratchpad
from shardsim.ops.sparse.stack import Feature, Stack, StackedTable
from shardsim.tensors.dtypes import Array, Ints, accumulator, dtype_of
from shardsim.tensors.values import TensorType

Batch = list[tuple[int, Bags]]  # for each feature, its table's place in the stack, and its bags


def sparse_core_count(hardware: Hardware) -> int:
    """Returns the number of sparse cores on all chips, and refuses a chip that has none."""
    if not hardware.sparse_cores.count:
        fix = "use --hw reference, or set hardware.sparse_cores.count=4"
        raise InputError(f"{hardware.name} has no sparse cores", fix, "op")
    return hardware.chips * hardware.sparse_cores.count


def scratchpad_for(hardware: Hardware, stack: Stack) -> Scratchpad:
    sum_bytes = stack.width * max(accumulator(stack.tables[0].type.dtype).itemsize, 4)
    return Scratchpad(hardware.sparse_cores, stack.cores, stack.row_bytes, sum_bytes)


def stack_of(
    hardware: Hardware, tables: dict[Port, TensorType], features: dict[Port, TensorType]
) -> Stack:
    cores, per_chip = sparse_core_count(hardware), hardware.sparse_cores.count
    tokens = [round_up(ceil_div(type.rows, cores), ALIGNMENT) for type in tables.values()]
    samples = [ceil_div(type.rows, cores) for type in features.values()]
    return Stack(
        [
            StackedTable(port, type, sum(tokens[:j]), tokens[j], shift=j * per_chip % cores)
            for j, (port, type) in enumerate(tables.items())
        ],
        [
            Feature(port, type, sum(samples[:j]), samples[j])
            for j, (port, type) in enumerate(features.items())
        ],
        cores,
        per_chip,
    )


@dataclass(frozen=True)
class Preprocessor:
    hardware: Hardware
    stack: Stack
    limits: tuple[int | None, int | None] = (None, None)
    on_overflow: OnOverflow = "error"
    layout: CsrLayout = "packed"
    number: int = 0  # of the stack among those of its op, which the ports of its buffers carry

    def lookup(self, batches: Iterable[tuple[str, Batch]]) -> tuple[Lookup, dict[Port, Array]]:
        """Returns the lookup of the first batch, and the contents of its buffers.

        Its limits are checked against all the batches.
        """
        others = iter(batches)
        file, first = next(others)
        entries, repeats = self._partition(first)
        table_peaks, seen = self._table_peaks(entries), {file: PeakIds.of(entries)}
        for file, batch in others:
            other, _ = self._partition(batch)
            table_peaks = np.maximum(table_peaks, self._table_peaks(other))
            seen[file] = PeakIds.of(other)
        scratchpad = scratchpad_for(self.hardware, self.stack)
        limits = IdLimits.settle(self.limits, self.on_overflow, seen, scratchpad, self.layout)
        fitted, lost = limits.apply(entries)
        tables = self.stack.table_of(entries.tokens[lost])
        dropped = np.bincount(tables, repeats[lost], len(self.stack.tables)).astype(np.int64)
        observed = Observed(
            limits.fitting,
            limits.needs_minibatches,
            list(map(tuple, table_peaks.tolist())),
            dropped.tolist(),
            len(seen),
        )
        buffers = CsrBuffers.of(fitted, self.layout, self.stack.cores_per_chip)
        arrays = {f"buffers.{self.number}.{name}": each for name, each in buffers.arrays.items()}
        types = {port: TensorType(a.shape, dtype_of(a.dtype)) for port, a in arrays.items()}
        schedule = Schedule(fitted, scratchpad, limits.values)
        return Lookup(self.stack, schedule, IdBuffers.of(buffers, types), observed), arrays

    def _partition(self, batch: Batch) -> tuple[Entries, Ints]:
        """Returns a batch's entries as one minibatch, and how many raw ids each entry merges."""
        cores, last = self.stack.cores, self.stack.tables[-1]
        shares = [max(ceil_div(bags.count, cores), 1) for _, bags in batch]
        samples = sum(ceil_div(bags.count, cores) for _, bags in batch)
        offsets = accumulate((ceil_div(bags.count, cores) for _, bags in batch), initial=0)
        tokens, span = last.first_token + last.tokens, max(samples, 1)
        if tokens >= 2**31 or cores * cores * tokens * span >= 2**63:
            problem = f"{tokens:,} rows and {samples:,} samples a core overflow the buffers' ids"
            raise CapacityError(problem, "use more chips, or smaller tables", "table")
        parts = []
        for (index, bags), share, offset in zip(batch, shares, offsets, strict=False):
            table = self.stack.tables[index]
            source, sample = np.divmod(bags.samples, share)
            partition = source * cores + (bags.ids + (table.shift or 0)) % cores
            token = table.first_token + bags.ids // cores
            parts.append((partition * tokens + token) * span + offset + sample)
        keys = np.concatenate(parts)
        order = np.argsort(keys)
        starts = np.flatnonzero(starts_run(keys[order]))
        gains = np.concatenate([bags.gains for _, bags in batch])[order]
        rest, sample = np.divmod(keys[order[starts]], span)
        partition, token = np.divmod(rest, tokens)
        counts = np.bincount(partition, minlength=cores * cores).reshape(cores, 1, cores)
        merged = np.add.reduceat(gains, starts)
        return Entries(counts, sample, token, merged, samples), np.diff(starts, append=len(keys))

    def _table_peaks(self, entries: Entries) -> Ints:
        counts = [
            self.stack.count_by_table(
                entries.tokens[at], entries.partitions[at], entries.counts.size
            )
            for at in (slice(None), entries.is_first)
        ]
        return np.stack([each.max(axis=1) for each in counts], axis=1)
