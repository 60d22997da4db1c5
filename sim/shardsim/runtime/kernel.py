"""A kernel's handle on its core: the only way for it to spend time, wait or move data."""

from collections.abc import Callable, Generator
from functools import cache

from simpy import Event

from shardsim.hardware.fabric import Fabric, Listener, Listeners, Sender
from shardsim.hardware.loop.state import MULTICAST, NEVER, NONE, READ, WRITE
from shardsim.results.fields import WorkKind
from shardsim.runtime.recorder import CODES, ENDED, Activity, Recorder, Wait
from shardsim.tensors.tensor import Requests, requests

Steps = Generator[Event, None, None]

FLAG_BYTES = 4


class Kernel:
    """Whatever a kernel yields must come from `work`, `wait` or a method that says it waits.

    Those note what it is doing, from then until the next of them.
    """

    def __init__(
        self, name: str, fabric: Fabric, sender: Sender, recorder: Recorder, track: int
    ) -> None:
        floor = fabric.topology.floor
        hardware, is_sparse = floor.hardware, sender.core in floor.sparse_cores
        self.name = name
        self.chip = sender.chip
        self.core = sender.core
        self.network = 0
        self.issue_cycles: float = 0
        self.activity: Activity = "overhead"
        self.clock = fabric.clock
        self._fabric, self._sender = fabric, sender
        self._log, self._track = recorder.log.extend, track
        self._cycle_ps = hardware.sparse_cycle_ps if is_sparse else hardware.cycle_ps
        self._barrier_cycles = 0 if is_sparse else hardware.dense_cores.barrier_cycles
        self._barrier_ps = round(self._barrier_cycles * self._cycle_ps)
        self._issuing_until_ps = self.clock.now_ps
        self._pending: list[tuple[Event, Wait]] = []

    def work(self, cycles: float, activity: WorkKind = "compute") -> Event:
        """Fires after that many of the core's cycles, counted from when it has finished issuing."""
        clock, delay_ps = self.clock, round(cycles * self._cycle_ps)
        if self._issuing_until_ps > clock.now_ps:
            delay_ps += self._issuing_until_ps - clock.now_ps
        return (
            self.wait(clock.fire(Event(clock), delay_ps), activity) if delay_ps else clock.already
        )

    def wait(self, event: Event, reason: Activity, overhead_ps: int = 0) -> Event:
        """Notes why the kernel waits for an event. Its last `overhead_ps` count as own work."""
        if event.callbacks is not None:  # or else it has fired already
            self.activity, now_ps = reason, self.clock.now_ps
            self._log((self._track, CODES[reason], now_ps, self._issuing_until_ps, overhead_ps))
        return event

    def end(self) -> None:
        self._log((self._track, ENDED, self.clock.now_ps, 0, 0))

    def read(self, pages: Requests, in_flight: int | None = None) -> Event:
        """Starts reads into this core. The event fires when all the data is here."""
        return self._start(READ, pages, in_flight)

    def write(
        self, pages: Requests, in_flight: int | None = None, landed: Listener | None = None
    ) -> Event:
        """Starts writes. The event fires when all are acknowledged, some time after `landed`."""
        return self._start(WRITE, pages, in_flight, landed)

    def read_and_wait(self, pages: Requests, in_flight: int | None = None) -> Event:
        return self._await(READ, pages, in_flight)

    def write_and_wait(self, pages: Requests, in_flight: int | None = None) -> Event:
        return self._await(WRITE, pages, in_flight)

    def signal(self, core: int, landed: Listener, setup_cycles: float = 0) -> None:
        """Starts an atomic increment on another core, which takes that much longer to issue."""
        self._submit(WRITE, _flag(core), None, (None, landed, None, 0), setup_cycles)

    def multicast(
        self,
        sizes_bytes: list[int],
        receivers: tuple[int, ...],
        *,
        linked: bool,
        listeners: tuple[int, ...] = (),
        landed: Listener | None = None,
    ) -> Event:
        """Starts multicasts to a rectangle. The event fires when the last is on its way.

        `landed` is called for each of `listeners` when all the data has reached it.
        """
        tree = self._fabric.tree(self._sender, self.network, receivers, listeners)
        issued, finished = Event(self.clock), Event(self.clock)
        pages = requests(self.core, 0, sizes_bytes)
        self._submit(MULTICAST, pages, None, (issued, landed, finished, 0), 0, tree, linked)
        self._expect(finished, "multicast")
        return issued

    def issue(
        self,
        pages: Requests,
        *,
        write: bool,
        in_flight: int | None = None,
        landed: Listener | None = None,
    ) -> Event:
        """Starts reads or writes, and waits until the last is on its way."""
        issued, finished = Event(self.clock), Event(self.clock)
        reason = self._submit(
            WRITE if write else READ, pages, in_flight, (issued, landed, finished, 0)
        )
        self._expect(finished, reason)
        return self.wait(issued, reason)

    def barrier(self) -> Steps:
        """Returns once every read, write and multicast that this kernel started has finished."""
        while self._pending:
            yield self.wait(*self._pending.pop())
        yield self.work(self._barrier_cycles, "overhead")

    def _await(self, kind: int, pages: Requests, in_flight: int | None) -> Event:
        if not pages.size:
            return self.clock.already
        noticed = Event(self.clock)
        reason = self._submit(kind, pages, in_flight, (None, None, noticed, self._barrier_ps))
        return self.wait(noticed, reason, self._barrier_ps)

    def _start(
        self, kind: int, pages: Requests, in_flight: int | None, landed: Listener | None = None
    ) -> Event:
        if not pages.size:
            return self.clock.already
        finished = Event(self.clock)
        self._expect(finished, self._submit(kind, pages, in_flight, (None, landed, finished, 0)))
        return finished

    def _expect(self, finished: Event, reason: Wait) -> None:
        while self._pending and self._pending[-1][0].callbacks is None:
            self._pending.pop()
        self._pending.append((finished, reason))

    def _submit(
        self,
        kind: int,
        pages: Requests,
        in_flight: int | None,
        listeners: Listeners,
        setup_cycles: float = 0,
        tree: int = NONE,
        linked: bool = False,
    ) -> Wait:
        """Returns what a wait for these requests is a wait for."""
        gap_ps = round((self.issue_cycles + setup_cycles) * self._cycle_ps)
        packets, is_dram = self._fabric.submit(
            self._sender,
            self.network,
            kind,
            pages,
            gap_ps,
            in_flight or NEVER,
            tree,
            linked,
            listeners,
        )
        if self._issuing_until_ps < self.clock.now_ps:
            self._issuing_until_ps = self.clock.now_ps
        self._issuing_until_ps += packets * gap_ps
        return "dram" if is_dram else "noc"


KernelFunction = Callable[[Kernel], Steps]


@cache
def _flag(core: int) -> Requests:
    return requests(core, 0, FLAG_BYTES)
