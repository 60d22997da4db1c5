"""A kernel's handle on its core: the only way for it to spend time, wait or move data."""

from collections.abc import Callable, Generator
from typing import Literal, get_args

import simpy

from shardsim.hardware.fabric import Fabric, Sender, Transfer
from shardsim.hardware.loop.state import MULTICAST, NEVER, READ, WRITE
from shardsim.results.records import WORK, Work
from shardsim.tensors.tensor import MEMORY, Requests, requests

Steps = Generator[simpy.Event, None, None]

Wait = Literal["dram", "noc", "multicast", "buffer"]
Activity = Work | Wait
ACTIVITIES: tuple[Activity, ...] = (*WORK, *get_args(Wait))

Listener = Callable[[int], object]

FLAG_BYTES = 4


class Kernel:
    """Each method that returns an event also notes what the kernel is doing until its next call."""

    def __init__(
        self,
        name: str,
        fabric: Fabric,
        sender: Sender,
        record: Callable[[Activity, int, int], None],
        *,
        network: int,
        issue_cycles: float,
    ) -> None:
        floor = fabric.topology.floor
        hardware, is_sparse = floor.hardware, sender.core in floor.sparse_cores
        self.name = name
        self.chip = sender.chip
        self.core = sender.core
        self.network = network
        self.issue_cycles = issue_cycles
        self.activity: Activity = "overhead"
        self.clock = fabric.clock
        self._fabric = fabric
        self._sender = sender
        self._record = record
        self._floor = floor
        self._cycle_ps = hardware.sparse_cycle_ps if is_sparse else hardware.cycle_ps
        self._barrier_cycles = 0 if is_sparse else hardware.dense_cores.barrier_cycles
        self._since_ps = self._issuing_until_ps = self.clock.now_ps
        self._pending: list[tuple[simpy.Event, Wait]] = []

    def work(self, cycles: float, activity: Work = "compute") -> simpy.Event:
        """Fires after that many of the core's cycles, counted from when it has finished issuing."""
        self.turn_to(activity)
        delay_ps = max(self._issuing_until_ps - self._since_ps, 0) + round(cycles * self._cycle_ps)
        return self.clock.timeout(delay_ps) if delay_ps else self.clock.already

    def wait(self, event: simpy.Event, reason: Wait) -> simpy.Event:
        self.turn_to(reason)
        return event

    def read(self, pages: Requests, in_flight: int | None = None) -> simpy.Event:
        """Starts reads into this core. The event fires when all the data is here."""
        return self._start(READ, pages, in_flight)

    def write(
        self, pages: Requests, in_flight: int | None = None, landed: Listener | None = None
    ) -> simpy.Event:
        """Starts writes. The event fires when all are acknowledged, some time after `landed`."""
        return self._start(WRITE, pages, in_flight, landed)

    def read_and_wait(self, pages: Requests, in_flight: int | None = None) -> Steps:
        """Returns once the data is here."""
        return self._await(self.read(pages, in_flight), pages)

    def write_and_wait(self, pages: Requests, in_flight: int | None = None) -> Steps:
        """Returns once every write is acknowledged."""
        return self._await(self.write(pages, in_flight), pages)

    def signal(self, core: int, landed: Listener) -> None:
        """Starts an atomic increment on another core."""
        transfer = Transfer(WRITE, requests(core, 0, FLAG_BYTES), self.network, self._gap_ps())
        transfer.landed = landed
        self._submit(transfer)

    def multicast(
        self,
        sizes_bytes: list[int],
        receivers: tuple[int, ...],
        *,
        linked: bool,
        listeners: tuple[int, ...] = (),
        landed: Listener | None = None,
    ) -> simpy.Event:
        """Starts multicasts to a rectangle. The event fires when the last is on its way.

        `landed` is called for each of `listeners` when all the data has reached it.
        """
        tree = self._fabric.tree(self._sender, self.network, receivers, listeners)
        pages = requests(self.core, 0, sizes_bytes)
        transfer = Transfer(MULTICAST, pages, self.network, self._gap_ps(), NEVER, tree, linked)
        transfer.landed = landed
        transfer.issued, transfer.finished = self.clock.event(), self.clock.event()
        self._submit(transfer)
        self._expect(transfer.finished, "multicast")
        return transfer.issued

    def issue(self, pages: Requests, *, write: bool, in_flight: int | None = None) -> simpy.Event:
        """Starts reads or writes. The event fires when the last is on its way."""
        issued = self.clock.event()
        self._start(WRITE if write else READ, pages, in_flight, issued=issued)
        return self.wait(issued, self._source_of(pages))

    def barrier(self) -> Steps:
        """Returns once every read, write and multicast that this kernel started has finished."""
        while self._pending:
            yield self.wait(*self._pending.pop())
        yield self.work(self._barrier_cycles, "overhead")

    def _source_of(self, pages: Requests) -> Wait:
        """What a wait for these requests is a wait for."""
        floor = self._floor
        memory = pages[0, MEMORY] % floor.memories_per_chip
        return "noc" if floor.dense_cores.start <= memory < floor.sparse_cores.stop else "dram"

    def turn_to(self, activity: Activity) -> None:
        """Records the time since the last call. Issuing comes first, as the kernel's own work."""
        now_ps = self.clock.now_ps
        if now_ps > self._since_ps:
            issued_ps = min(max(self._issuing_until_ps, self._since_ps), now_ps)
            if issued_ps > self._since_ps:
                self._record("issue", self._since_ps, issued_ps)
            if now_ps > issued_ps:
                self._record(self.activity, issued_ps, now_ps)
            self._since_ps = now_ps
        self.activity = activity

    def _await(self, finished: simpy.Event, pages: Requests) -> Steps:
        if len(pages):
            yield self.wait(finished, self._source_of(pages))
            yield self.work(self._barrier_cycles, "overhead")

    def _start(
        self,
        kind: int,
        pages: Requests,
        in_flight: int | None,
        landed: Listener | None = None,
        issued: simpy.Event | None = None,
    ) -> simpy.Event:
        pages = pages.reshape(-1, 3)
        if not len(pages):
            return self.clock.already
        finished = self.clock.event()
        transfer = Transfer(kind, pages, self.network, self._gap_ps(), in_flight or NEVER)
        transfer.issued, transfer.landed, transfer.finished = issued, landed, finished
        self._submit(transfer)
        self._expect(finished, self._source_of(pages))
        return finished

    def _expect(self, finished: simpy.Event, reason: Wait) -> None:
        while self._pending and self._pending[-1][0].processed:
            self._pending.pop()
        self._pending.append((finished, reason))

    def _submit(self, transfer: Transfer) -> None:
        self.turn_to(self.activity)
        packets = self._fabric.submit(self._sender, transfer)
        start_ps = max(self._issuing_until_ps, self.clock.now_ps)
        self._issuing_until_ps = start_ps + packets * transfer.gap_ps

    def _gap_ps(self) -> int:
        return round(self.issue_cycles * self._cycle_ps)
