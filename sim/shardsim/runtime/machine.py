"""All the chips of a run in one SimPy environment, and the loop that drives it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import simpy

from shardsim.config.errors import SimulationError
from shardsim.config.host import without_garbage_collection
from shardsim.hardware.cache import RowCache
from shardsim.hardware.clock import Clock
from shardsim.hardware.fabric import Fabric
from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.loop.state import NEVER, NONE
from shardsim.hardware.names import Names
from shardsim.hardware.topology import Topology
from shardsim.runtime.kernel import Kernel
from shardsim.runtime.recorder import Recorder

_TURNS_PER_TICK = 4096
_WAITERS_SHOWN = 12


@dataclass(frozen=True)
class StartedKernel:
    kernel: Kernel
    op: int
    core_index: int
    role: str
    share: float  # of its core's time that it stands for
    process: simpy.Process


class Machine:
    def __init__(self, floor: FloorPlan, ops: int, *, first_chip_only: bool = False) -> None:
        self.floor = floor
        self.hardware = floor.hardware
        self.clock = Clock()
        self.topology = Topology(floor, first_chip_only=first_chip_only)
        self.fabric = Fabric(self.clock, self.topology, ops)
        self.names = Names(self.topology)
        self.record_anew()
        sparse = self.hardware.sparse_cores
        self.caches = [
            RowCache(sparse.cache_bytes) for _ in range(self.hardware.chips * sparse.count)
        ]

    def record_anew(self, slices_to_keep: int = 0) -> None:
        """Starts a new recorder, and forgets the kernels so far, which must all have ended."""
        cores, now_ps = len(self.names.cores), self.clock.now_ps
        self.recorder = Recorder(cores, self.fabric.state, now_ps, slices_to_keep)
        self.kernels: list[StartedKernel] = []

    def run(self, done: simpy.Event, tick: Callable[[], None] = lambda: None) -> int:
        """Runs until `done` fires and the last packet is home, and returns when `done` fired.

        Packets move only up to SimPy's next event, and stop for anything a kernel waits on, so
        cause always precedes effect. `tick` is called every so often.
        """
        clock, fabric = self.clock, self.fabric
        with without_garbage_collection():
            while not done.processed:
                self._take_turns(done)
                self.recorder.tidy()
                tick()
        end_ps = clock.now_ps
        while fabric.next_ps != NEVER:  # acknowledgements that no kernel waits for
            fabric.advance(NEVER - 1)
        self._check_invariants()
        return end_ps

    def _take_turns(self, done: simpy.Event) -> None:
        """Returns after a while, or once `done` has fired or a bin of the time series is full."""
        queue, step, fabric = self.clock.queue, self.clock.step, self.fabric
        last_ps = self.recorder.next_sample_ps - 1
        for _ in range(_TURNS_PER_TICK):
            kernels_ps: Any = queue[0][0] if queue else NEVER
            if fabric.next_ps <= kernels_ps and fabric.next_ps <= last_ps:
                fabric.advance(kernels_ps if kernels_ps < last_ps else last_ps)
            elif kernels_ps <= last_ps:
                step()
                if done.callbacks is None:
                    return
            elif kernels_ps == fabric.next_ps == NEVER:
                raise SimulationError(self._deadlock())
            else:
                self.recorder.sample(fabric.state)
                return

    def _deadlock(self) -> str:
        stuck = [each.kernel for each in self.kernels if each.process.is_alive]
        lines = [f"  {kernel.name} waits for {kernel.activity}" for kernel in stuck]
        if len(lines) > _WAITERS_SHOWN:
            lines[_WAITERS_SHOWN:] = [f"  and {len(lines) - _WAITERS_SHOWN} more"]
        cycle = self.clock.now_ps // self.hardware.cycle_ps
        return "\n".join([f"deadlock at cycle {cycle:,}:", *lines])

    def _check_invariants(self) -> None:
        state = self.fabric.state
        loop, now_ps = state.loop[0], self.clock.now_ps
        holds = {
            "bytes sent equal bytes received": loop.sent_bytes == loop.received_bytes,
            "every packet is consumed": loop.spare_packets == len(state.packets),
            "every transfer finishes": loop.spare_transfers == len(state.transfers),
            "every reservation is released": (state.links.tree == NONE).all(),
            "no link is over 100% busy": (state.links.busy_ps <= now_ps).all(),
            "no channel is over 100% busy": (state.channels.busy_ps <= now_ps).all(),
        }
        if broken := [rule for rule, held in holds.items() if not held]:
            raise SimulationError(f"the run broke an invariant: {'; '.join(broken)}")
