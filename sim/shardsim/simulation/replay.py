"""Decides which ops, and which chips, need not be simulated."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

from shardsim.planning.graph import Task, TaskGraph


class Sample(NamedTuple):
    """One simulation of a plan."""

    position: int
    duration_ps: int


class Replay:
    def __init__(self, graph: TaskGraph, *, is_on: bool) -> None:
        self._graph, self._is_on = graph, is_on
        self._hardware = graph.workload.hardware
        self._plan_types = Counter(type(task.plan) for task in graph.nodes)
        self._samples: dict[str, list[Sample]] = defaultdict(list)

    def take(self, task: Task, now_ps: int) -> Sample | None:
        if not self._can_recur(task):
            return None
        return next(iter(self._samples[task.plan.key]), None)

    def keep(self, task: Task, sample: Sample) -> None:
        if self._can_recur(task):
            self._samples[task.plan.key].append(sample)

    def equal_chips(self, task: Task, is_alone: bool) -> int:
        """Returns how many chips the first can stand for, in a busy period that the task starts."""
        if not self._is_on or self._hardware.chips == 1:
            return 1
        are_equal = task.plan.has_equal_chips if is_alone else self._are_chips_always_equal
        return self._hardware.chips if are_equal else 1

    @cached_property
    def _are_chips_always_equal(self) -> bool:
        return all(task.plan.has_equal_chips for task in self._graph.nodes)

    def _can_recur(self, task: Task) -> bool:
        if not self._is_on or task.summary.is_given or self._plan_types[type(task.plan)] == 1:
            return False
        has_cache = self._hardware.sparse_cores.cache_bytes > 0
        return not (has_cache and task.uses(self._graph.floor.sparse_cores))
