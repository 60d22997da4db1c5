"""A time that a workload cannot beat, by which tuning skips settings without simulating them."""

from shardsim.planning.graph import Task, TaskGraph

_ROUNDING = 0.99  # the simulation keeps whole picoseconds and reports whole cycles


class Bounds:
    """A task starts after those that it waits for, and lasts at least its plan's least cycles."""

    def __init__(self, graph: TaskGraph, tuned: list[Task]) -> None:
        names = {task.name for task in tuned}
        shared = {tensor for task in tuned for tensor in task.writes}
        self._clock_mhz = graph.workload.hardware.clock_mhz
        self._tasks: list[tuple[tuple[int, ...], float | None]] = []
        for task in graph.nodes:
            # What serves a tuned op or reads its output may get another plan, or go altogether.
            may_change = task.serves in names or shared.intersection(task.reads)
            cycles = 0 if may_change else task.plan.least_cycles
            self._tasks.append((task.waits_for, None if task.name in names else cycles))

    def least_time_ns(self, tuned_cycles: float) -> float:
        """Returns the bound if each tuned task takes that long, and the rest keep their plans."""
        ends: list[float] = []
        for waits_for, cycles in self._tasks:
            start = max((ends[earlier] for earlier in waits_for), default=0)
            ends.append(start + (tuned_cycles if cycles is None else cycles))
        return _ROUNDING * max(ends) * 1000 / self._clock_mhz
