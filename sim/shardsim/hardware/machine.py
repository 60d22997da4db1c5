"""All the chips of a run in one SimPy environment, and the loop that drives it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import simpy

from shardsim.config.errors import SimulationError
from shardsim.hardware.cache import RowCache
from shardsim.hardware.fabric import Clock, Fabric, Sender
from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.kernel import Kernel, Steps
from shardsim.hardware.loop.state import NEVER, NONE
from shardsim.hardware.recorder import Recorder
from shardsim.hardware.topology import Topology

Program = Callable[[Kernel], Steps]

_TURNS_PER_TICK = 4096
_WAITERS_SHOWN = 12


@dataclass(frozen=True)
class Running:
    """A kernel that has been started."""

    kernel: Kernel
    op: int
    role: str
    share: float  # of its core's time that it stands for
    process: simpy.Process


class Machine:
    def __init__(self, floor: FloorPlan, ops: int) -> None:
        self.floor = floor
        self.hardware = floor.hardware
        self.clock = Clock()
        self.topology = Topology(floor)
        self.fabric = Fabric(self.clock, self.topology, ops)
        self.cores = range(floor.dense_cores.start, floor.sparse_cores.stop)
        self.recorder = Recorder(self.hardware.chips * len(self.cores))
        self.kernels: list[Running] = []
        sparse = self.hardware.sparse_cores
        self.caches = [
            RowCache(sparse.cache_bytes) for _ in range(self.hardware.chips * sparse.count)
        ]

    def core_name(self, chip: int, core: int) -> str:
        return self._on_chip(chip, self.floor.name(core))

    def channel_name(self, channel: int) -> str:
        chip, within = divmod(channel, self.hardware.dram.channels)
        return self._on_chip(chip, f"dram[{within}]")

    def link_name(self, link: int) -> str:
        chip, within = divmod(link, len(self.topology.wires))
        return self._on_chip(chip, self.topology.link_name(self.topology.wires[within]))

    def start(
        self,
        op: int,
        chip: int,
        core: int,
        role: str,
        program: Program,
        *,
        share: float = 0,
        network: int = 0,
        issue_cycles: float = 0,
    ) -> simpy.Process:
        """Runs `program` on a core. The shares of one core's kernels add up to 1."""
        name = f"{self.core_name(chip, core)}.{role}"
        track = self.recorder.add_kernel(chip * len(self.cores) + self.cores.index(core), share)
        kernel = Kernel(
            name,
            self.fabric,
            Sender(op, self.fabric.issuer(name), chip, core),
            partial(self.recorder.record, track),
            network=network,
            issue_cycles=issue_cycles,
        )

        def whole_life() -> Steps:
            yield from program(kernel)
            kernel.turn_to("overhead")

        process = self.clock.process(whole_life())
        self.kernels.append(Running(kernel, op, role, share, process))
        return process

    def run(self, done: simpy.Event, tick: Callable[[], None] = lambda: None) -> int:
        """Runs until `done` fires and the last packet is home, and returns when `done` fired.

        Packets move only up to SimPy's next event, and stop for anything a kernel waits on, so
        cause always precedes effect. `tick` is called every so often.
        """
        clock, fabric, recorder = self.clock, self.fabric, self.recorder
        turns = 0
        while not done.processed:
            kernels_ps = min(clock.peek(), NEVER)
            sample_ps = recorder.next_sample_ps
            if min(kernels_ps, fabric.next_ps) == NEVER:
                raise SimulationError(self._deadlock())
            if fabric.next_ps <= kernels_ps and fabric.next_ps < sample_ps:
                fabric.advance(int(min(kernels_ps, sample_ps - 1)))
            elif kernels_ps < sample_ps:
                clock.step()
            else:
                recorder.sample(fabric.state)
                tick()
            turns += 1
            if turns % _TURNS_PER_TICK == 0:
                tick()
        end_ps = clock.now_ps
        recorder.close(fabric.state)
        while fabric.next_ps != NEVER:  # acknowledgements that no kernel waits for
            fabric.advance(NEVER - 1)
        self._check_invariants()
        return end_ps

    def _on_chip(self, chip: int, name: str) -> str:
        return f"chip[{chip}].{name}" if self.hardware.chips > 1 else name

    def _deadlock(self) -> str:
        stuck = [running.kernel for running in self.kernels if running.process.is_alive]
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
