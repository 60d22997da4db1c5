"""A planned lookup in one stack of tables, and its values."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from shardsim.config.errors import InputError
from shardsim.ops.base import Expected, Facts, Plan, Site, Tensors
from shardsim.ops.common import imbalance, telling_imbalance
from shardsim.ops.sparse.csr_buffers import IdBuffers
from shardsim.ops.sparse.entries import spans
from shardsim.ops.sparse.reference import Terms, weighted_sums
from shardsim.ops.sparse.schedule import Schedule
from shardsim.ops.sparse.scratchpad import Scratchpad
from shardsim.ops.sparse.stack import Stack
from shardsim.results.records import TableResult
from shardsim.tensors.dtypes import Array, Ints, accumulator, convert
from shardsim.tensors.values import Stored, Values, chunks, zeros

if TYPE_CHECKING:
    from shardsim.hardware.launch import Launch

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
    """What all the batches needed. Each pair is of ids and unique ids in a partition."""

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
        """About how many: each row is read, and sent on."""
        return 2 * len(self.schedule.tokens)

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
        dtype = dtype if dtype.kind == "f" or not self.pools else np.dtype(np.float64)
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
            if self.pools:
                sums += gains @ (self.quantization(rows) if self.quantization else rows)
            else:
                sums[gains.indices] = np.repeat(rows, counts, axis=0)
        return sums

    def _fetches(self, source: int, pass_: int) -> Iterator[tuple[Ints, Ints]]:
        """The owner and the place in `schedule.tokens` of each row fetched, a chunk at a time."""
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

    def summaries(self) -> dict[str, TableResult]:
        schedule, stack, observed = self.schedule, self.stack, self.observed
        given, summaries = schedule.given, {}
        ids = stack.count_by_table(given.tokens, given.sources, stack.cores)
        rows = stack.count_by_table(schedule.tokens, schedule.partitions % stack.cores, stack.cores)
        for index, table in enumerate(stack.tables):
            summaries[table.label] = TableResult(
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
                stack=[each.label for each in stack.tables],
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


@dataclass(frozen=True)
class LookupPlan(Plan):
    """Looks up its stacks one after another. A subclass supplies the reference."""

    lookups: list[Lookup]
    cores: tuple[int, ...]
    chosen: dict[str, Any]

    @property
    def flops(self) -> int:
        pooling = (lookup for lookup in self.lookups if lookup.pools)
        return sum(2 * len(each.schedule.given.tokens) * each.stack.width for each in pooling)

    @property
    def facts(self) -> Facts:
        tables = {name: t for lookup in self.lookups for name, t in lookup.summaries().items()}
        ids = np.sum([table.ids_by_core for table in tables.values()], axis=0)
        rows = np.sum([table.rows_by_core for table in tables.values()], axis=0)
        return Facts(
            self.cores,
            self.chosen,
            self.flops,
            imbalance=telling_imbalance(ids, rows),
            tables=tables,
            requests=sum(lookup.requests for lookup in self.lookups),
            host_bytes=sum(
                2 * f.tensor.type.host_bytes for each in self.lookups for f in each.stack.features
            ),
        )

    def kernels(self, launch: "Launch") -> None:
        from shardsim.ops.sparse.lookup_kernels import start_lookups

        start_lookups(self.lookups, launch)

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        return {name: v for lookup in self.lookups for name, v in lookup.compute(tensors).items()}


class PoolingPlan(LookupPlan):
    """A lookup whose outputs are weighted sums of rows, and which can be trained."""

    @abstractmethod
    def terms(self) -> Iterator[Terms]:
        """What each output means, worked out without regard to the plan."""

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        rows = {f.name: f.tensor.type.rows for each in self.lookups for f in each.stack.features}
        for terms in self.terms():
            outputs = np.arange(rows[terms.output])
            summands = terms.samples, terms.rows, terms.weights
            table, quantization = tensors[terms.table], self.lookups[0].quantization
            for at, sums in weighted_sums(outputs, table, summands, quantization):
                yield Expected(terms.output, at, sums)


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
