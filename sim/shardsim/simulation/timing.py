"""Runs an agenda's kernels on the simulated machine."""

from dataclasses import dataclass

import numpy as np
import simpy
from numpy.typing import NDArray

from shardsim.hardware.kernel import Steps
from shardsim.hardware.launch import Launch
from shardsim.hardware.machine import Machine
from shardsim.hardware.recorder import busy_until
from shardsim.simulation.agenda import Agenda, Progress, Task
from shardsim.tensors.dtypes import Ints


@dataclass(frozen=True)
class Usage:
    """Picoseconds for which each shared resource was in use, and the data that links carried."""

    links: Ints
    link_bytes: Ints
    channels: Ints
    row_waits: Ints
    channel_overheads: Ints
    port_requests: Ints

    @classmethod
    def so_far(cls, machine: Machine) -> "Usage":
        state, now_ps = machine.fabric.state, machine.clock.now_ps
        return cls(
            busy_until(state.links, now_ps),
            np.array(state.links.payload_bytes),
            busy_until(state.channels, now_ps),
            np.array(state.channels.row_wait_ps),
            np.array(state.channels.overhead_ps),
            np.array(state.ports.request_ps),
        )

    def __sub__(self, earlier: "Usage") -> "Usage":
        return Usage(*map(np.subtract, vars(self).values(), vars(earlier).values()))


@dataclass(frozen=True)
class Span:
    """When a task ran, and how the machine was used meanwhile, by it and by any other."""

    start_ps: int
    end_ps: int
    usage: Usage
    used_links: NDArray[np.bool_]  # by the task itself
    used_channels: NDArray[np.bool_]
    cache_hits: int


class Timing:
    def __init__(self, agenda: Agenda, progress: Progress, intervals_to_keep: int = 0) -> None:
        self.machine = Machine(agenda.floor, len(agenda.tasks), intervals_to_keep)
        self.spans: dict[int, Span] = {}
        self._agenda, self._progress = agenda, progress
        self._running: dict[str, Launch] = {}
        self._processes: list[simpy.Process] = []
        clock = self.machine.clock
        for position, task in enumerate(agenda.tasks):
            self._processes.append(clock.process(self._dispatch(position, task)))
        self.end_ps = self.machine.run(clock.all_of(self._processes), self._tick)

    def _dispatch(self, position: int, task: Task) -> Steps:
        """Returns once the task's last kernel has ended."""
        machine, clock = self.machine, self.machine.clock
        if task.waits_for:
            yield clock.all_of([self._processes[earlier] for earlier in sorted(task.waits_for)])
            yield clock.timeout(round(machine.hardware.launch_ns * 1000))
        start_ps, before = clock.now_ps, Usage.so_far(machine)
        launch = self._running[task.name] = Launch(machine, position)
        task.plan.kernels(launch)
        yield clock.all_of(launch.processes)
        del self._running[task.name]
        usage, used = Usage.so_far(machine) - before, machine.fabric.take_users(position)
        self.spans[position] = Span(start_ps, clock.now_ps, usage, *used, launch.cache_hits)

    def _tick(self) -> None:
        launches = self._running.values()
        done = len(self.spans) + sum(
            each.work_done / max(each.work_planned, 1) for each in launches
        )
        cycle = self.machine.clock.now_ps // self.machine.hardware.cycle_ps
        doing = f"Simulating {', '.join(self._running)}: cycle {cycle:,}"
        self._progress(doing, done / len(self._agenda.tasks))
