"""Runs the kernels of a lookup, in which every core is both a source and an owner.

A source sends its unique ids, the owner gathers those rows and returns them, and the source scales
and sums. So traffic follows unique ids, and arithmetic follows entries. A source asks only for
rows that it has room to land, which keeps every buffer finite.
"""

from collections import Counter
from functools import partial

import numpy as np

from shardsim.ops.plan import Tensors
from shardsim.ops.sparse.lookup import Lookup
from shardsim.ops.sparse.schedule import RowBatch
from shardsim.ops.sparse.scratchpad import ID_BYTES
from shardsim.ops.sparse.stack import without_blanks
from shardsim.runtime.kernel import Kernel, Steps
from shardsim.runtime.launch import Launch
from shardsim.runtime.sparse import SparseCore, run_sequences, sparse_cores, then

SCALE_AND_ADD = 2  # vector instructions for each value of each entry
QUANTIZE = 4  # and for each value of each fetched row: clip, scale, round and scale back


def start_lookups(lookups: list[Lookup], tensors: Tensors, launch: Launch) -> None:
    cores = sparse_cores(launch)
    run_sequences(
        cores, [_LookupExchange(lookup, tensors, cores, launch).run_source for lookup in lookups]
    )


class _LookupExchange:
    """Passes ids and rows between the cores, for the lookup of one stack of tables."""

    def __init__(
        self, lookup: Lookup, tensors: Tensors, cores: list[SparseCore], launch: Launch
    ) -> None:
        self.lookup, self.schedule, self.stack = lookup, lookup.schedule, lookup.stack
        self.tensors, self.cores, self.launch = tensors, cores, launch
        transit_rows = self.schedule.scratchpad.transit_rows
        self.staging = [launch.semaphore(transit_rows) for _ in cores]
        self.landing = [launch.semaphore(transit_rows) for _ in cores]
        self.reduced = [launch.semaphore() for _ in cores]
        owners = self.schedule.partitions % len(cores)
        self.pages = self.stack.row_requests(tensors, owners, self.schedule.tokens)
        self.asked: Counter[RowBatch] = Counter()
        launch.work_planned += len(self.schedule.tokens)

    def run_source(self, core: SparseCore, kernel: Kernel) -> Steps:
        """Returns once this core's outputs are written."""
        schedule = self.schedule
        for pass_ in range(schedule.passes):
            for minibatch, round_ in enumerate(schedule.rounds_of(pass_)):
                ids = self.lookup.ids.requests(
                    self.tensors, core.index, minibatch, pass_, schedule.passes
                )
                yield from core.read_spread(kernel, ids)
                entries = int(schedule.entries.counts[core.index, round_].sum())
                yield from core.compute_spread(kernel, entries, core.spec.dedup_cycles)
                yield from self._round(core, kernel, schedule.batches(core.index, round_))
            samples = np.array(schedule.samples_of(pass_))
            yield from core.write_spread(
                kernel, self.stack.sample_requests(self.tensors, core.index, samples)
            )

    def _round(self, source: SparseCore, kernel: Kernel, batches: list[RowBatch]) -> Steps:
        """Returns once the rows of all these batches have been summed."""
        for batch in batches:
            rows = batch.rows
            yield kernel.wait(self.landing[source.index].take(rows), "buffer")
            source.send(kernel, self.cores[batch.owner], rows * ID_BYTES, partial(self._ask, batch))
        yield kernel.wait(self.reduced[source.index].take(len(batches)), "buffer")

    def _ask(self, batch: RowBatch) -> None:
        """Notes a source's request for a batch, and starts the owner once all have asked.

        A source asks only when it has room for the batch.
        """
        if len(batch.asks) > 1:
            self.asked[batch] += 1
            if self.asked[batch] < len(batch.asks):
                return
        self.cores[batch.owner].fetch.put(partial(self._gather, batch))

    def _gather(self, batch: RowBatch, kernel: Kernel) -> Steps:
        owner, rows = self.cores[batch.owner], batch.rows
        yield kernel.wait(self.staging[owner.index].take(rows), "buffer")
        pages = without_blanks(self.pages[batch.unique])
        yield from owner.read_rows(self.tensors[self.stack.tables[0].port].name, pages, kernel)
        unstage = partial(self.staging[owner.index].give, rows)
        owner.flush.put(partial(then, partial(self._deliver, batch, owner), unstage))

    def _deliver(self, batch: RowBatch, sender: SparseCore, kernel: Kernel) -> Steps:
        """Returns once a batch has been sent towards the sources that need it.

        Rows shared on another chip cross to it once, and a source there passes them on.
        """
        sources = [self.cores[index] for index in batch.asks]
        first, size_bytes = sources[0], batch.rows * self.stack.row_bytes
        if len(sources) > 1 and first.chip == sender.chip:
            others = [source for source in sources if source is not sender]
            yield from sender.multicast(kernel, others, size_bytes, partial(self._reduce, batch))
            if sender in sources:
                self._reduce(batch, sender)
            return
        landed = partial(self._reduce, batch, first)
        if len(sources) > 1:
            landed = partial(first.flush.put, partial(self._deliver, batch, first))
        yield kernel.wait(sender.send(kernel, first, size_bytes, landed), "noc")

    def _reduce(self, batch: RowBatch, source: SparseCore) -> None:
        """Shares the entries of a batch that has landed among the source's subcores."""
        rows, width = batch.rows, self.stack.width
        entries = self.schedule.entry_count(batch.asks[source.index])
        cycles = source.row_cycles(width, SCALE_AND_ADD if self.lookup.pools else 0)
        if self.lookup.quantization:
            cycles += source.row_cycles(width, QUANTIZE) * rows / entries
        jobs = source.vector_jobs(entries, cycles, least=self.schedule.batch_rows)
        unfinished = len(jobs)

        def count_down() -> None:
            nonlocal unfinished
            unfinished -= 1
            if not unfinished:
                self.landing[source.index].give(rows)
                self.reduced[source.index].give()
                self.launch.work_done += rows

        for job in jobs:
            source.vector.put(partial(then, job, count_down))
