"""The kernels of a lookup. Every core is both a source and an owner.

A source sends its unique ids, the owner gathers those rows and returns them, and the source scales
and sums. So traffic follows unique ids, and arithmetic follows entries. A source asks only for
rows that it has room to land, which keeps every buffer finite.
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from shardsim.hardware.kernel import Kernel, Steps
from shardsim.hardware.launch import Launch
from shardsim.hardware.sparse import SparseCore, then
from shardsim.ops.sparse.schedule import Batch
from shardsim.ops.sparse.scratchpad import ID_BYTES

if TYPE_CHECKING:
    from shardsim.ops.sparse.lookup import Lookup

SCALE_AND_ADD = 2  # vector instructions for each value of each entry
QUANTIZE = 4  # and for each value of each fetched row: clip, scale, round and scale back


class LookupRun:
    def __init__(self, lookups: list["Lookup"], launch: Launch) -> None:
        self.launch = launch
        self.cores = [SparseCore(launch, index) for index in range(lookups[0].stack.cores)]
        self.exchanges = [_Exchange(lookup, self.cores, launch) for lookup in lookups]
        self.unfinished = len(self.cores)

    def start(self) -> None:
        for core in self.cores:
            core.start(partial(self._sequence, core))

    def _sequence(self, core: SparseCore, kernel: Kernel) -> Steps:
        """Returns once this source's outputs are written. Owners serve until the last source is."""
        for exchange in self.exchanges:
            yield from exchange.run_source(core, kernel)
        yield from kernel.barrier()
        self.unfinished -= 1
        if not self.unfinished:
            for each in self.cores:
                each.stop()


class _Exchange:
    """The lookup of one stack of tables."""

    def __init__(self, lookup: "Lookup", cores: list[SparseCore], launch: Launch) -> None:
        self.lookup, self.schedule, self.stack = lookup, lookup.schedule, lookup.stack
        self.cores, self.launch = cores, launch
        transit_rows = self.schedule.scratchpad.transit_rows
        self.staging = [launch.semaphore(transit_rows) for _ in cores]
        self.landing = [launch.semaphore(transit_rows) for _ in cores]
        self.reduced = [launch.semaphore() for _ in cores]
        launch.work_planned += len(self.schedule.tokens)

    def run_source(self, core: SparseCore, kernel: Kernel) -> Steps:
        schedule = self.schedule
        for pass_ in range(schedule.passes):
            for minibatch, round_ in enumerate(schedule.rounds_of(pass_)):
                yield from core.read_spread(kernel, self.lookup.id_requests(core.index, minibatch))
                entries = int(schedule.entries.counts[core.index, round_].sum())
                yield from core.compute_spread(kernel, entries, core.spec.dedup_cycles)
                yield from self._round(core, kernel, schedule.batches(core.index, round_))
            samples = np.array(schedule.samples_of(pass_))
            yield from core.write_spread(kernel, self.stack.sample_requests(core.index, samples))

    def _round(self, source: SparseCore, kernel: Kernel, batches: list[Batch]) -> Steps:
        """Returns once the rows of all these batches have been summed."""
        for batch in batches:
            yield kernel.wait(self.landing[source.index].take(batch.rows), "buffer")
            owner = self.cores[batch.owner]
            gather = partial(owner.fetch.put, partial(self._gather, batch))
            source.send(kernel, owner, batch.rows * ID_BYTES, gather)
        yield kernel.wait(self.reduced[source.index].take(len(batches)), "buffer")

    def _gather(self, batch: Batch, kernel: Kernel) -> Steps:
        owner = self.cores[batch.owner]
        yield kernel.wait(self.staging[owner.index].take(batch.rows), "buffer")
        tokens = self.schedule.tokens[batch.first : batch.first + batch.rows]
        yield from owner.read(self.stack.row_requests(owner.index, tokens), kernel)
        owner.flush.put(partial(self._return, batch))

    def _return(self, batch: Batch, kernel: Kernel) -> Steps:
        owner, source = self.cores[batch.owner], self.cores[batch.source]
        size_bytes = batch.rows * self.stack.row_bytes
        yield kernel.wait(
            owner.send(kernel, source, size_bytes, partial(self._reduce, batch)), "noc"
        )
        self.staging[owner.index].give(batch.rows)

    def _reduce(self, batch: Batch) -> None:
        """Shares the entries of a batch that has landed among the source's subcores."""
        source, width = self.cores[batch.source], self.stack.width
        cycles = source.row_cycles(width, SCALE_AND_ADD)
        if self.lookup.quantization:
            cycles += source.row_cycles(width, QUANTIZE) * batch.rows / batch.entries
        jobs = source.vector_jobs(batch.entries, cycles, least=self.schedule.batch_rows)
        unfinished = len(jobs)

        def count_down() -> None:
            nonlocal unfinished
            unfinished -= 1
            if not unfinished:
                self.landing[source.index].give(batch.rows)
                self.reduced[source.index].give()
                self.launch.work_done += batch.rows

        for job in jobs:
            source.vector.put(partial(then, job, count_down))
