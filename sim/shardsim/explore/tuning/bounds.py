"""A time that no simulation of a planned workload can beat."""

from shardsim.ops.matmul.kernels import compute_cycles
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.simulation.agenda import Agenda

_ROUNDING = 0.99  # the simulation keeps whole picoseconds and reports whole cycles


def least_time_ns(agenda: Agenda) -> float:
    """A task starts after those it waits for, and a compute kernel does its work step by step."""
    ends: list[float] = []
    for task in agenda.tasks:
        cycles = compute_cycles(task.plan.work) if isinstance(task.plan, MatmulPlan) else 0
        ends.append(max((ends[earlier] for earlier in task.waits_for), default=0) + cycles)
    return _ROUNDING * max(ends) * 1000 / agenda.workload.hardware.clock_mhz
