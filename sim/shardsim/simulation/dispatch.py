"""Starts each task when its turn comes, and either simulates its kernels or replays an equal op."""

from collections import defaultdict

import simpy

from shardsim.analysis.records import History, OpRun
from shardsim.config.progress import Progress
from shardsim.hardware.names import Names
from shardsim.hardware.topology import Topology
from shardsim.planning.graph import Task, TaskGraph
from shardsim.runtime.kernel import Steps
from shardsim.runtime.launch import Launch
from shardsim.runtime.machine import Machine
from shardsim.simulation.recording import Recording, idle_record
from shardsim.simulation.replay import Replay, Sample


def dispatch(graph: TaskGraph, *, replay: bool, slices_to_keep: int, progress: Progress) -> History:
    """Runs a graph to its end, and returns the records of the run."""
    return _Dispatcher(graph, replay, slices_to_keep, progress).run()


class _Dispatcher:
    def __init__(
        self, graph: TaskGraph, replay: bool, slices_to_keep: int, progress: Progress
    ) -> None:
        self._graph, self._progress = graph, progress
        self._replay = Replay(graph, is_on=replay)
        is_one_enough = self._replay.are_chips_always_equal
        self._machine = Machine(graph.floor, len(graph.nodes), first_chip_only=is_one_enough)
        self._recording = Recording(self._machine, slices_to_keep)
        self._tasks = {at: task for at, task in enumerate(graph.nodes) if not task.is_view}
        self._processes: dict[int, simpy.Process] = {}
        self._running: dict[str, Launch] = {}
        self._starts_ps: dict[int, int] = {}
        self._sources: dict[int, int] = {}  # for each task that has ended, whose record it has
        self._readiness = _Readiness(self._tasks)

    def run(self) -> History:
        clock = self._machine.clock
        for position, task in self._tasks.items():
            self._processes[position] = clock.process(self._dispatch(position, task))
        end_ps = self._machine.run(clock.all_of(self._processes.values()), self._tick)
        records, idle = self._recording.finish(), idle_record()
        ops: list[OpRun] = []
        periods = defaultdict(list)
        for position, task in enumerate(self._graph.nodes):
            if task.is_view:
                ops.append(OpRun(max((ops[at].end_ps for at in task.waits_for), default=0), idle))
                continue
            source, start_ps = self._sources[position], self._starts_ps[position]
            ops.append(OpRun(start_ps, records[source], is_replayed=source != position))
            if period := self._recording.periods.get(source):
                periods[period].append(start_ps)
        return History(Names(Topology(self._graph.floor)), ops, dict(periods), end_ps)

    def _dispatch(self, position: int, task: Task) -> Steps:
        """Returns once the task has ended."""
        clock = self._machine.clock
        if task.waits_for:
            yield clock.all_of([self._processes[earlier] for earlier in task.waits_for])
            yield clock.timeout(round(self._machine.hardware.launch_ns * 1000))
        start_ps = self._starts_ps[position] = clock.now_ps
        is_alone = self._readiness.count == 1
        sample = self._replay.take(task) if is_alone else None
        if sample:
            yield clock.timeout(sample.duration_ps)
        else:
            yield from self._simulate(position, task, is_alone)
            sample = Sample(position, clock.now_ps - start_ps)
            if is_alone:
                self._replay.keep(task, sample)
        self._sources[position] = sample.position
        self._readiness.end(position)

    def _simulate(self, position: int, task: Task, is_alone: bool) -> Steps:
        """Returns once the task's last kernel has ended."""
        if not self._running:
            are_equal = self._replay.are_chips_equal(task, is_alone, self._machine.clock.now_ps)
            self._recording.start_period(first_chip_only=are_equal)
        launch = self._running[task.name] = self._recording.start_op(position)
        task.plan.kernels(launch, task.tensors)
        yield self._machine.clock.all_of(launch.processes)
        del self._running[task.name]
        self._recording.end_op(launch)

    def _tick(self) -> None:
        shares = (each.work_done / max(each.work_planned, 1) for each in self._running.values())
        done = len(self._sources) + sum(shares)
        cycle = self._machine.clock.now_ps // self._machine.hardware.cycle_ps
        doing = f"Simulating {', '.join(self._running)}" if self._running else "Simulating"
        self._progress(f"{doing}: cycle {cycle:,}", done / max(len(self._tasks), 1))


class _Readiness:
    """Counts the tasks that wait for no other and have not ended.

    While there is only one, nothing else can start before it ends, so it runs alone.
    """

    def __init__(self, tasks: dict[int, Task]) -> None:
        self._awaited = {position: len(task.waits_for) for position, task in tasks.items()}
        self._waiters = defaultdict(list)
        for position, task in tasks.items():
            for earlier in task.waits_for:
                self._waiters[earlier].append(position)
        self.count = list(self._awaited.values()).count(0)

    def end(self, position: int) -> None:
        self.count -= 1
        for waiter in self._waiters.pop(position, ()):
            self._awaited[waiter] -= 1
            if not self._awaited[waiter]:
                self.count += 1
