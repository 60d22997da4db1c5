"""Describes a lookup in one stack of tables, and computes its values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from shardsim.ops.common import imbalance
from shardsim.ops.plan import Port, PortValues
from shardsim.ops.sparse.csr_buffers import IdBuffers
from shardsim.ops.sparse.entries import spans
from shardsim.ops.sparse.schedule import Schedule
from shardsim.ops.sparse.stack import Stack
from shardsim.results.fields import TableResult
from shardsim.tensors.dtypes import Array, Ints, accumulator, convert
from shardsim.tensors.values import Stored, Values, chunks, zeros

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
class Observed:
    """Records what all the batches needed. Each pair counts ids and unique ids in a partition."""

    fitting: tuple[int, int]
    needs_minibatches: bool
    table_peaks: list[tuple[int, int]]  # counting one table's ids alone
    dropped: list[int]  # by table, in the batch that is simulated
    batches: int = 1


@dataclass(frozen=True)
class Lookup:
    stack: Stack
    schedule: Schedule
    ids: IdBuffers
    observed: Observed
    quantization: Quantization | None = None
    pools: bool = True  # whether rows are scaled and summed, or only copied

    @property
    def requests(self) -> int:
        """Returns an estimate of the number of requests: each row is read, and then sent on."""
        return 2 * len(self.schedule.tokens)

    @property
    def flops(self) -> int:
        return 2 * len(self.schedule.given.tokens) * self.stack.width if self.pools else 0

    def compute(self, values: PortValues) -> dict[Port, Values]:
        stack, schedule = self.stack, self.schedule
        outputs = {feature.port: zeros(feature.type) for feature in stack.features}
        for source, pass_ in product(range(stack.cores), range(schedule.passes)):
            samples = np.array(schedule.samples_of(pass_))
            sums = self._sums(values, source, pass_)
            for feature, at, rows in stack.by_feature(source, samples):
                type = feature.type
                matrix = outputs[feature.port].reshape(type.rows, type.columns)
                matrix[rows] = convert(sums[at, : type.columns], type.dtype)
        return {each.port: Stored(outputs[each.port], each.type.dtype) for each in stack.features}

    def _sums(self, values: PortValues, source: int, pass_: int) -> Array:
        """Returns what a source holds after a pass, from only the rows that it asked for."""
        from scipy.sparse import csc_array  # slow to import, and only values need it

        schedule, entries = self.schedule, self.schedule.entries
        samples = schedule.samples_of(pass_)
        dtype = accumulator(self.stack.tables[0].type.dtype)
        dtype = dtype if dtype.kind == "f" or not self.pools else np.dtype(np.float64)
        sums = np.zeros((len(samples), self.stack.width), dtype)
        for owners, unique in self._fetches(source, pass_):
            rows = self.stack.row_values(values, owners, schedule.tokens[unique], dtype)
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
            if self.pools:
                sums += gains @ (self.quantization(rows) if self.quantization else rows)
            else:
                sums[gains.indices] = np.repeat(rows, counts, axis=0)
        return sums

    def _fetches(self, source: int, pass_: int) -> Iterator[tuple[Ints, Ints]]:
        """Yields each fetched row's owner and place in `schedule.tokens`, a chunk at a time."""
        schedule = self.schedule
        batches = [
            b for round_ in schedule.rounds_of(pass_) for b in schedule.batches(source, round_)
        ]
        if batches:
            owners = np.repeat([b.owner for b in batches], [b.rows for b in batches])
            unique = np.r_[tuple(batch.asks[source] for batch in batches)]
            order = np.argsort(unique)  # so that the order of additions ignores how rows travel
            for chunk in chunks(len(unique), self.stack.width, CHUNK_VALUES):
                yield owners[order[chunk]], unique[order[chunk]]

    @cached_property
    def table_results(self) -> dict[Port, TableResult]:
        """Returns each table's figures, which name the tables of the stack by port."""
        schedule, stack, observed = self.schedule, self.stack, self.observed
        given, summaries = schedule.given, {}
        ids = stack.count_by_table(given.tokens, given.sources, stack.cores)
        rows = stack.count_by_table(schedule.tokens, schedule.partitions % stack.cores, stack.cores)
        for index, table in enumerate(stack.tables):
            summaries[table.port] = TableResult(
                ids=ids[index].sum(),
                unique_ids=rows[index].sum(),
                dedup_ratio=ids[index].sum() / rows[index].sum() if rows[index].any() else 1,
                dropped_ids=observed.dropped[index],
                imbalance=max(imbalance(ids[index]), imbalance(rows[index])),
                ids_by_core=ids[index].tolist(),
                rows_by_core=rows[index].tolist(),
                batches=observed.batches,
                peak_ids_per_partition=observed.table_peaks[index][0],
                peak_unique_ids_per_partition=observed.table_peaks[index][1],
                stack=[each.port for each in stack.tables],
                max_ids_per_partition=schedule.limits[0],
                max_unique_ids_per_partition=schedule.limits[1],
                fitting_max_ids_per_partition=observed.fitting[0],
                fitting_max_unique_ids_per_partition=observed.fitting[1],
                needs_minibatches=observed.needs_minibatches,
                minibatches=given.minibatches,
                passes=schedule.passes,
                scratchpad_bytes=schedule.scratchpad_bytes,
            )
        return summaries
