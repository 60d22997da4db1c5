"""One op's hold on the machine while it starts its kernels."""

from dataclasses import dataclass, field
from typing import Any

import simpy

from shardsim.runtime.kernel import Kernel, KernelFunction, Steps
from shardsim.runtime.machine import Machine, StartedKernel
from shardsim.runtime.sync import JobQueue, RingBuffer, Semaphore


@dataclass
class Launch:
    machine: Machine
    op: int
    first_chip_only: bool = False  # when that chip stands for all the others
    processes: list[simpy.Event] = field(default_factory=list)
    cache_hits: int = 0
    # These feed the progress bar, in whatever unit of work suits the op.
    work_planned: int = 0
    work_done: int = 0

    @property
    def chips(self) -> range:
        """Returns the chips on which the op must start kernels."""
        return range(1 if self.first_chip_only else self.machine.hardware.chips)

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
        function: KernelFunction,
        *,
        share: float = 0,
        network: int = 0,
        issue_cycles: float = 0,
        starts_up: bool = True,
    ) -> None:
        """Runs `function` on a core, after the kernel's own start-up.

        `share` is how much of the core's time it stands for; those of one core add up to 1.
        """
        machine, core_index = self.machine, self.machine.names.core_index(chip, core)
        name = f"{machine.names.core(core_index)}.{role}"
        hardware, is_sparse = machine.hardware, core in machine.floor.sparse_cores
        start_cycles = (hardware.sparse_cores if is_sparse else hardware.dense_cores).start_cycles
        track = machine.recorder.add_kernel(core_index, share)
        sender = machine.fabric.sender(name, self.op, chip, core)
        kernel = Kernel(name, machine.fabric, sender, machine.recorder, track)
        kernel.network, kernel.issue_cycles = network, issue_cycles

        def whole_life() -> Steps:
            yield kernel.work(start_cycles if starts_up else 0, "overhead")
            yield from function(kernel)
            kernel.end()

        process = machine.clock.process(whole_life())
        self.processes.append(process)
        machine.kernels.append(StartedKernel(kernel, self.op, core_index, role, share, process))
