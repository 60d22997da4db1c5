"""Decides which ops, and which chips, need not be simulated.

Equal plans do the same work, yet their times scatter a little: with where DRAM's refreshes fall,
and with which banks their addresses share. So a plan is simulated twice, and from then on its
latest simulation stands for as many ops as that scatter allows before it is simulated again. Long
ops need only a few simulations, and a run of very short ones is simulated in full.

If the chips are equal in every op, the first stands for all exactly. If they are equal in only
some, copying leaves other rows open in the other chips' DRAM, and a shift of a few cycles then
moves every later op against the refreshes. So such a run copies chips only once it is long enough
to hide that.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from shardsim.planning.graph import Task, TaskGraph

# These are not properties of a chip, and change only how much is simulated.
_STANDARD_ERROR = 0.003  # of the run's time, which is then within 1% at over three such errors
_ADDRESS_SCATTER = 0.006  # of an op's time, which is assumed until its simulations show otherwise
_LEAST_SIMULATIONS = 2
_REPLAYS_PER_SIMULATION = 15  # a few simulations can agree by chance, so their trust grows slowly
# A run of equal layers can fall into step with the refreshes, and replay would break that step. The
# error then adds up rather than averaging out, to about half a refresh for each op. It stays within
# 1% only if the run's mean op lasts this many refreshes.
_LEAST_OP_REFRESHES = 70


class Sample(NamedTuple):
    """One simulation of a plan."""

    position: int
    duration_ps: int


@dataclass
class _Samples:
    """Sums up all the simulations of one plan."""

    latest: Sample | None = None
    replays: int = 0  # of the latest
    count: int = 0
    sum_ps: int = 0
    sum_of_squares: int = 0

    def add(self, sample: Sample) -> None:
        self.latest, self.replays = sample, 0
        self.count += 1
        self.sum_ps += sample.duration_ps
        self.sum_of_squares += sample.duration_ps**2

    @property
    def mean_ps(self) -> float:
        return self.sum_ps / self.count

    def variance(self, refresh_ps: float) -> float:
        """Returns the variance of the durations, with the expected scatter as one more sample."""
        expected = (refresh_ps / 2) ** 2 + (_ADDRESS_SCATTER * self.mean_ps) ** 2
        seen = (self.count * self.sum_of_squares - self.sum_ps**2) / self.count
        return (expected + seen) / self.count


class Replay:
    def __init__(self, graph: TaskGraph, *, is_on: bool) -> None:
        hardware = graph.workload.hardware
        self._launch_ps = 1000 * hardware.launch_ns
        self._refresh_ps = 1000 * hardware.dram.refresh_ns
        self._keys = _keys_that_may_recur(graph) if is_on else {}
        self._may_copy_chips = is_on and hardware.chips > 1
        self.are_chips_always_equal = self._may_copy_chips and all(
            task.plan.has_equal_chips for task in graph.nodes
        )
        self._cycle_ps = hardware.cycle_ps
        row_change_ps = 1000 * (hardware.dram.precharge_ns + hardware.dram.activate_ns)
        self._drift_ps = math.sqrt(len(graph.nodes)) * (self._refresh_ps / 2 + row_change_ps)
        self._uses = Counter(self._keys.values())
        self._samples: dict[str, _Samples] = defaultdict(_Samples)
        self._foreseen_ps: float = 0  # the time of all the ops whose plans have run alone so far
        self._foreseen_ops = 0

    def take(self, task: Task) -> Sample | None:
        """Returns the simulation to replay for a task that runs alone, or None to simulate it."""
        if task.name not in self._keys:
            return None
        samples = self._samples[self._keys[task.name]]
        if samples.count < _LEAST_SIMULATIONS or not self._may_replay_again(samples):
            return None
        samples.replays += 1
        return samples.latest

    def _may_replay_again(self, samples: _Samples) -> bool:
        if self._foreseen_ps < self._foreseen_ops * _LEAST_OP_REFRESHES * self._refresh_ps:
            return False
        if samples.replays >= _REPLAYS_PER_SIMULATION * samples.count:
            return False
        # If each simulation is replayed r times, every op adds r variances to that of the run's
        # time. The variance that the run may have is shared among its ops by their times.
        allowed = _STANDARD_ERROR**2 * self._foreseen_ps * (samples.mean_ps + self._launch_ps)
        return (samples.replays + 1) * samples.variance(self._refresh_ps) <= allowed

    def keep(self, task: Task, sample: Sample) -> None:
        """Notes the simulation of a task that ran alone."""
        if (key := self._keys.get(task.name)) is None:
            self._foresee(1, sample)
            return
        if not self._samples[key].count:
            self._foresee(self._uses[key], sample)
        self._samples[key].add(sample)

    def _foresee(self, ops: int, sample: Sample) -> None:
        self._foreseen_ops += ops
        self._foreseen_ps += ops * (sample.duration_ps + self._launch_ps)

    def are_chips_equal(self, task: Task, is_alone: bool, now_ps: int) -> bool:
        """Tells whether the first chip can stand for all, in a busy period that the task starts."""
        if self.are_chips_always_equal:
            return True
        if not (self._may_copy_chips and is_alone):
            return False
        least_run_ps = max(self._foreseen_ps, now_ps + task.plan.least_cycles * self._cycle_ps)
        return self._drift_ps <= _STANDARD_ERROR * least_run_ps and task.plan.has_equal_chips


def _keys_that_may_recur(graph: TaskGraph) -> dict[str, str]:
    """Returns the plan's key, by task, wherever a record of one could stand for another."""
    has_cache = graph.workload.hardware.sparse_cores.cache_bytes > 0
    tasks = [
        task
        for task in graph.nodes
        if not (task.is_view or task.summary.is_given)
        and not (has_cache and task.uses(graph.floor.sparse_cores))  # which earlier ops warm
    ]
    # A key digests all of a plan, which for a lookup is every id, so it is made only if needed.
    plan_types = Counter(type(task.plan) for task in tasks)
    return {
        task.name: task.plan.key
        for task in tasks
        if plan_types[type(task.plan)] > _LEAST_SIMULATIONS
    }
