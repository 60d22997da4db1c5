"""A planned workload: its tasks in order of dispatch, and who waits for whom.

A task waits for the one that last wrote each tensor it uses, for earlier readers of any that it
overwrites, and for earlier tasks on any of its cores. So tasks on different cores overlap.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.base import Facts, Op, Plan, TensorOp
from shardsim.simulation.inputs import Input
from shardsim.simulation.workload import Workload
from shardsim.tensors.tensor import Tensor

Progress = Callable[[str, float | None], None]  # is told what is going on, and the share done


@dataclass
class Task:
    name: str
    op: Op
    plan: Plan
    reads: list[Tensor]
    writes: list[Tensor]
    inserted: bool = False  # a reshard that the workload does not list
    waits_for: set[int] = field(default_factory=set)  # positions in `Agenda.tasks`

    @cached_property
    def facts(self) -> Facts:
        return self.plan.facts

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The op's keys, with those that were left out as the plan settled them."""
        settings = self.op.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        if isinstance(self.op, TensorOp) and len(self.op.outputs(self.name)) == 1:
            out = self.writes[0]
            settings["dtype"] = out.type.dtype
            if out not in self.reads:
                settings["memory"] = out.layout.described()
        return settings | self.facts.chosen

    def uses(self, cores: range) -> bool:
        return any(core in cores for core in self.facts.cores)

    @property
    def cores(self) -> set[int]:
        """With those whose L1 it uses, so that no later task reuses that L1 too soon."""
        in_l1 = (t.layout.holders for t in self.reads + self.writes if t.layout.buffer == "l1")
        return set(self.facts.cores).union(*in_l1)


@dataclass
class Agenda:
    workload: Workload
    floor: FloorPlan
    inputs: dict[str, Input]
    tasks: list[Task] = field(default_factory=list)
    placed_inputs: list[Tensor] = field(default_factory=list)
    # The output of each op that works in place, and the tensor that it really is.
    aliases: dict[str, str] = field(default_factory=dict)
    users: dict[Tensor, list[int]] = field(default_factory=dict)
    _last_writer: dict[Tensor, int] = field(default_factory=dict)
    _last_on_core: dict[int, int] = field(default_factory=dict)
    _positions: dict[str, int] = field(default_factory=dict)

    @property
    def tensors(self) -> list[Tensor]:
        return list(dict.fromkeys([*self.placed_inputs, *self.users]))

    @property
    def resident_inputs(self) -> list[Tensor]:
        """Those that take up memory from the very start, rather than from their first use."""
        every = self.workload.resident_inputs
        return [tensor for tensor in self.placed_inputs if every or tensor not in self.users]

    @property
    def notes(self) -> list[str]:
        notes = [*self.workload.notes, *self.workload.hardware.notes, self.floor.note]
        if self.workload.hardware.chips > 1 and any(
            task.uses(self.floor.dense_cores) for task in self.tasks
        ):
            notes.append("Dense ops run data-parallel; their gradient all-reduce is not modelled.")
        read = {name for op in self.workload.ops.values() for name in op.operands().values()}
        if unread := [name for name in self.inputs if name not in read]:
            notes.append(f"No op reads {', '.join(unread)}.")
        notes += [note for task in self.tasks for note in task.facts.notes]
        return [note for note in dict.fromkeys(notes) if note]

    def users_of(self, tensor: Tensor) -> list[int]:
        return self.users.get(tensor, [])

    def add(self, task: Task) -> None:
        position, cores = len(self.tasks), task.cores
        task.waits_for = {
            *(self._positions[name] for name in task.op.earlier_ops().values()),
            *(self._last_writer[tensor] for tensor in task.reads if tensor in self._last_writer),
            *(user for tensor in task.writes for user in self.users_of(tensor)),
            *(self._last_on_core[core] for core in cores if core in self._last_on_core),
        }
        self.tasks.append(task)
        self._positions[task.name] = position
        self._last_on_core |= dict.fromkeys(cores, position)
        self._last_writer |= dict.fromkeys(task.writes, position)
        for tensor in dict.fromkeys(task.reads + task.writes):
            self.users.setdefault(tensor, []).append(position)
