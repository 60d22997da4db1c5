"""The graph that each pass takes and returns. Every pass fills in more of its nodes' fields."""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from shardsim.config.errors import under
from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.base import BrokenRule, Op, TensorOp
from shardsim.ops.context import Context
from shardsim.ops.plan import Plan, Port, Summary
from shardsim.tensors.placement import Placement
from shardsim.tensors.tensor import Tensor
from shardsim.workload.inputs import Input
from shardsim.workload.loading import Workload


@dataclass(frozen=True, kw_only=True)
class Node:
    # These come from `expand`, and `infer` adds the types and any buffers.
    name: str
    op: Op
    repeat: str | None  # the name that it shares with the same op in every other round
    context: Context
    outputs: Mapping[Port, str]
    # This comes from `distribute`.
    placements: Mapping[Port, Placement] = field(default_factory=dict)
    # These come from `lay_out`, and `allocate` adds the addresses in DRAM.
    tensors: Mapping[Port, Tensor] = field(default_factory=dict)
    l1_room_bytes: int = 0
    settled: Op | None = None  # the op with the choices that it made while it was laid out
    serves: str | None = None  # for an op that the workload does not list, the op that needs it
    is_sequel: bool = False  # whether it serves that op by finishing its output

    @property
    def reads(self) -> list[Tensor]:
        return [tensor for port, tensor in self.tensors.items() if port not in self.outputs]

    @property
    def writes(self) -> list[Tensor]:
        return [tensor for port, tensor in self.tensors.items() if port in self.outputs]

    @property
    def written_name(self) -> str:
        """Returns the name by which `--set` reaches the op, in all its rounds if it has several."""
        return self.repeat or self.name

    @property
    def is_inserted(self) -> bool:
        return self.serves is not None

    @property
    def is_view(self) -> bool:
        """Tells whether the op only gives another shape to bytes that stay where they are."""
        return any(tensor.base for tensor in self.writes)


@dataclass(frozen=True, kw_only=True)
class Task(Node):
    """A node that `lower` has given a plan."""

    plan: Plan
    summary: Summary
    waits_for: tuple[int, ...] = ()  # from `schedule`: the positions of earlier tasks

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Returns the op's keys, with those that were left out as planning settled them."""
        settings = self.op.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        ports = list(self.op.outputs(self.name))
        if isinstance(self.op, TensorOp) and len(ports) == 1:
            out = self.tensors[ports[0]]
            settings["dtype"] = out.type.dtype
            if not self.op.overwrites():
                settings["memory"] = out.layout.described()
        return settings | self.op.resolved(self.context, self.plan)

    @cached_property
    def broken_rules(self) -> list[BrokenRule]:
        """Returns why the chip's own software would refuse this task, if it would."""
        if not self.context.hardware.runs_ttnn:
            return []
        return list(self.op.broken_rules(self.context, self.plan))

    def uses(self, cores: range) -> bool:
        return any(core in cores for core in self.summary.cores)


AnyNode = TypeVar("AnyNode", bound=Node)


@dataclass(frozen=True)
class Graph(Generic[AnyNode]):
    workload: Workload
    floor: FloorPlan
    inputs: Mapping[str, Input]
    nodes: list[AnyNode]  # in order of dispatch
    # This maps the output of each op that works in place to the tensor that it really is.
    aliases: Mapping[str, str]
    placed_inputs: tuple[Tensor, ...] = ()  # one for each placement that an input is needed in

    @cached_property
    def tensors(self) -> list[Tensor]:
        of_nodes = (tensor for node in self.nodes for tensor in node.reads + node.writes)
        return list(dict.fromkeys([*self.placed_inputs, *of_nodes]))

    @cached_property
    def users(self) -> dict[Tensor, list[int]]:
        """Returns the positions of the nodes that touch each tensor's bytes, through any view."""
        users: dict[Tensor, list[int]] = {tensor: [] for tensor in self.tensors if not tensor.base}
        for position, node in enumerate(self.nodes):
            if not node.is_view:
                for owner in {tensor.owner for tensor in node.tensors.values()}:
                    users[owner].append(position)
        return users

    @property
    def resident_inputs(self) -> list[Tensor]:
        """Returns the inputs that take up memory from the start, and not from their first use."""
        every = self.workload.resident_inputs
        return [tensor for tensor in self.placed_inputs if every or not self.users[tensor]]

    def unused_name(self, name: str, taken: Container[str] = ()) -> str:
        """Returns a name for an inserted op or tensor, with primes if another already has it."""
        while name in taken or name in self.workload.ops or name in self.inputs:
            name += "'"
        return name

    @contextmanager
    def blaming(self, node: Node) -> Iterator[None]:
        """Gives any input error raised inside the file, line and key of a node's op."""
        with self.workload.locations.locating(), under("ops", node.serves or node.name):
            yield


TaskGraph = Graph[Task]


def warnings_of(graph: TaskGraph) -> list[str]:
    """Returns what should not be trusted in a report of this graph."""
    workload = graph.workload
    warnings = [*workload.warnings, *workload.hardware.warnings, workload.foreign_times]
    warned: set[str] = set()
    for name, each in graph.inputs.items():
        shared = workload.repeats.get(name, name)  # one round speaks for the others
        if shared not in warned and (found := list(each.warnings())):
            warnings += found
            warned.add(shared)
    warnings += _broken_rules(graph)
    return [warning for warning in dict.fromkeys(warnings) if warning]


def _broken_rules(graph: TaskGraph) -> Iterator[str]:
    """Yields a warning for each rule that an op breaks, in the first of its rounds to break it."""
    first_rounds: dict[tuple[str, BrokenRule], str] = {}
    for task in graph.nodes:
        for broken in task.broken_rules:
            first_rounds.setdefault((task.written_name, broken), task.name)
    for (_, (key, rule, fix, _)), name in first_rounds.items():
        text = f"TT-NN would refuse this, since {rule}; {fix}"
        yield graph.workload.locations.warning(("ops", name, *key.split(".")), text)


def notes_of(graph: TaskGraph) -> list[str]:
    """Returns the caveats that a report of this graph carries."""
    workload = graph.workload
    notes = [*workload.notes, *workload.hardware.notes, graph.floor.note]
    is_dense = any(task.uses(graph.floor.dense_cores) for task in graph.nodes)
    if workload.hardware.chips > 1 and is_dense:
        notes.append("Dense ops run data-parallel; their gradient all-reduce is not modelled.")
    read = {name for op in workload.ops.values() for name in op.operands().values()}
    unread = (workload.repeats.get(name, name) for name in graph.inputs if name not in read)
    if names := ", ".join(dict.fromkeys(unread)):
        notes.append(f"No op reads {names}.")
    notes += [note for task in graph.nodes for note in task.op.notes(task.context)]
    return [note for note in dict.fromkeys(notes) if note]
