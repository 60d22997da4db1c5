"""One op's hold on the machine while it starts its kernels."""

from dataclasses import dataclass, field
from typing import Any

import simpy

from shardsim.hardware.kernel import Kernel, Steps
from shardsim.hardware.machine import Machine, Program
from shardsim.hardware.sync import JobQueue, RingBuffer, Semaphore


@dataclass
class Launch:
    machine: Machine
    op: int
    processes: list[simpy.Event] = field(default_factory=list)
    cache_hits: int = 0
    # For the progress bar, in whatever unit of work suits the op.
    work_planned: int = 0
    work_done: int = 0

    @property
    def chips(self) -> range:
        return range(self.machine.hardware.chips)

    def semaphore(self, count: int = 0) -> Semaphore:
        return Semaphore(self.machine.clock, count)

    def ring_buffer(self, slots: int) -> RingBuffer:
        return RingBuffer(self.machine.clock, slots)

    def job_queue(self) -> JobQueue[Any]:
        return JobQueue(self.machine.clock)

    def hold(self, time_ns: float) -> None:
        """Keeps the op from ending for so long, with no kernel."""
        self.processes.append(self.machine.clock.timeout(round(time_ns * 1000)))

    def start(
        self,
        chip: int,
        core: int,
        role: str,
        program: Program,
        *,
        share: float = 0,
        network: int = 0,
        issue_cycles: float = 0,
        starts_up: bool = True,
    ) -> None:
        """Runs `program` on a core, after the kernel's own start-up. See `Machine.start`."""
        hardware, is_sparse = self.machine.hardware, core in self.machine.floor.sparse_cores
        start_cycles = (hardware.sparse_cores if is_sparse else hardware.dense_cores).start_cycles

        def started(kernel: Kernel) -> Steps:
            yield kernel.work(start_cycles if starts_up else 0, "overhead")
            yield from program(kernel)

        self.processes.append(
            self.machine.start(
                self.op,
                chip,
                core,
                role,
                started,
                share=share,
                network=network,
                issue_cycles=issue_cycles,
            )
        )
