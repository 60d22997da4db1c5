"""A sparse core at work: a sequencer that hands jobs to three units in each subcore.

Fetch brings rows into the scratchpad, the vector unit works on them, and flush sends them out.
Whichever subcore is free takes the next job.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import simpy

from shardsim.config.integers import ceil_div
from shardsim.runtime.kernel import Kernel, KernelFunction, Steps
from shardsim.runtime.launch import Launch
from shardsim.runtime.recorder import Wait
from shardsim.runtime.sync import JobQueue
from shardsim.tensors.tensor import Requests

DRAM_NETWORK, EXCHANGE_NETWORK = 0, 1


class SparseCore:
    def __init__(self, launch: Launch, index: int) -> None:
        """Takes the sparse core with that index, counted over all chips."""
        self.launch = launch
        self.index = index
        self.floor = launch.machine.floor
        self.spec = self.floor.hardware.sparse_cores
        self.chip, within = divmod(index, self.spec.count)
        self.core = self.floor.sparse_cores[within]
        self.fetch: JobQueue[KernelFunction] = launch.job_queue()
        self.vector: JobQueue[KernelFunction] = launch.job_queue()
        self.flush: JobQueue[KernelFunction] = launch.job_queue()

    def start(self, sequencer: KernelFunction) -> None:
        start = partial(
            self.launch.start, self.chip, self.core, issue_cycles=self.spec.issue_cycles
        )
        start("sequencer", sequencer)
        for subcore in range(self.spec.subcores):
            name = f"subcore[{subcore}]"
            start(f"{name}.fetch", partial(_serve, self.fetch))
            start(f"{name}.vector", partial(_serve, self.vector), share=1 / self.spec.subcores)
            start(f"{name}.flush", partial(_serve, self.flush))

    def stop(self) -> None:
        """Lets the subcores end, once they have done the jobs that they have."""
        for queue in (self.fetch, self.vector, self.flush):
            queue.close(self.spec.subcores)

    def farm(
        self,
        kernel: Kernel,
        queue: JobQueue[KernelFunction],
        jobs: Iterable[KernelFunction],
        reason: Wait,
    ) -> Steps:
        """Returns once the subcores have done all these jobs."""
        done, count = self.launch.semaphore(), 0
        for job in jobs:
            queue.put(partial(then, job, done.give))
            count += 1
        yield kernel.wait(done.take(count), reason)

    def read_spread(self, kernel: Kernel, pages: Requests) -> Steps:
        """Returns once the subcores have read these pages between them."""
        yield from self.farm(
            kernel, self.fetch, (partial(self.read, p) for p in self._cut(pages)), "dram"
        )

    def write_spread(self, kernel: Kernel, pages: Requests) -> Steps:
        """Returns once the subcores have written these pages, taking turns at the networks."""
        jobs = (partial(self.write, part, turn) for turn, part in enumerate(self._cut(pages)))
        yield from self.farm(kernel, self.flush, jobs, "dram")

    def compute_spread(self, kernel: Kernel, items: int, cycles_each: float) -> Steps:
        yield from self.farm(kernel, self.vector, self.vector_jobs(items, cycles_each), "buffer")

    def vector_jobs(self, items: int, cycles_each: float, least: int = 1) -> list[KernelFunction]:
        """Returns jobs of at least `least` items, and at most one for each subcore."""
        size = max(ceil_div(items, self.spec.subcores), least)
        sizes = (min(size, items - first) for first in range(0, items, size))
        return [partial(_compute, count * cycles_each) for count in sizes]

    def row_cycles(self, width: int, instructions: float) -> float:
        """Returns the cycles that it takes to run that many instructions on each value of a row."""
        return self.spec.entry_cycles + instructions * ceil_div(width, self.spec.lanes)

    def read(self, pages: Requests, kernel: Kernel) -> Steps:
        kernel.network = DRAM_NETWORK
        yield kernel.wait(kernel.read(pages, self.spec.requests_in_flight), "dram")

    def read_rows(self, table: str, pages: Requests, kernel: Kernel) -> Steps:
        """Returns once the pages are read through the hot-row cache. A hit costs only its issue."""
        misses = self.launch.machine.caches[self.index].misses(table, pages)
        self.launch.cache_hits += len(pages) - len(misses)
        yield kernel.work((len(pages) - len(misses)) * self.spec.issue_cycles, "issue")
        yield from self.read(misses, kernel)

    def write(self, pages: Requests, network: int, kernel: Kernel) -> Steps:
        kernel.network = network
        yield kernel.wait(kernel.write(pages, self.spec.requests_in_flight), "dram")

    def send(
        self, kernel: Kernel, to: "SparseCore", size_bytes: int, landed: Callable[[], None]
    ) -> simpy.Event:
        """Starts a message to a core's scratchpad. The event fires when it is acknowledged."""
        if to is self:
            landed()
            return kernel.clock.already
        chips_ahead = (to.chip - self.chip) % self.floor.hardware.chips
        pages = np.array([(chips_ahead * self.floor.memories_per_chip + to.core, 0, size_bytes)])
        kernel.network = EXCHANGE_NETWORK
        return kernel.write(pages, landed=lambda _: landed())

    def multicast(
        self,
        kernel: Kernel,
        cores: list["SparseCore"],
        size_bytes: int,
        landed: Callable[["SparseCore"], None],
    ) -> Steps:
        """Returns once a message has reached those other cores of this chip."""
        by_number = {each.core: each for each in cores}
        receivers = tuple(by_number)
        kernel.network = EXCHANGE_NETWORK
        kernel.multicast(
            [size_bytes],
            receivers,
            linked=True,
            listeners=receivers,
            landed=lambda core: landed(by_number[core]),
        )
        yield from kernel.barrier()

    def _cut(self, pages: Requests) -> list[Requests]:
        return np.array_split(pages, min(self.spec.subcores, len(pages))) if len(pages) else []


def sparse_cores(launch: Launch) -> list[SparseCore]:
    """Returns the sparse cores of every chip."""
    count = len(launch.chips) * launch.machine.hardware.sparse_cores.count
    return [SparseCore(launch, index) for index in range(count)]


def run_sequences(
    cores: list[SparseCore], sequences: list[Callable[[SparseCore, Kernel], Steps]]
) -> None:
    """Has each sequencer run these in turn. Subcores serve until the last sequencer is done."""
    unfinished = len(cores)

    def sequence(core: SparseCore, kernel: Kernel) -> Steps:
        nonlocal unfinished
        for each in sequences:
            yield from each(core, kernel)
        yield from kernel.barrier()
        unfinished -= 1
        if not unfinished:
            for other in cores:
                other.stop()

    for core in cores:
        core.start(partial(sequence, core))


def then(job: KernelFunction, after: Callable[[], None], kernel: Kernel) -> Steps:
    yield from job(kernel)
    after()


def _serve(queue: JobQueue[KernelFunction], kernel: Kernel) -> Steps:
    while True:
        yield kernel.wait(queue.has_job(), "buffer")
        job = queue.get()
        if job is None:
            return
        yield from job(kernel)


def _compute(cycles: float, kernel: Kernel) -> Steps:
    yield kernel.work(cycles)
