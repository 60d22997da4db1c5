"""The passes in order, from a workload to a graph of tasks that is ready to run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from shardsim.config.host import without_garbage_collection
from shardsim.hardware.loading import HardwareSource
from shardsim.ops.base import Op
from shardsim.planning.allocate import allocate
from shardsim.planning.distribute import distribute
from shardsim.planning.expand import expand
from shardsim.planning.graph import Graph, Node, Task, TaskGraph
from shardsim.planning.infer import infer
from shardsim.planning.layout import lay_out
from shardsim.planning.limits import check_requests
from shardsim.planning.lower import lower
from shardsim.planning.schedule import schedule
from shardsim.tensors.tensor import Tensor
from shardsim.workload.inputs import read_inputs
from shardsim.workload.loading import Workload, WorkloadSource, resolve


@without_garbage_collection()
def prepare(
    source: WorkloadSource,
    hardware: HardwareSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    tensors: Mapping[str, ArrayLike] | None = None,
) -> TaskGraph:
    """Loads and plans a workload, which is where nearly all bad input is refused."""
    return plan(resolve(source, hardware, overrides or {}, list(tensors or ())), tensors)


@without_garbage_collection()
def plan(workload: Workload, tensors: Mapping[str, ArrayLike] | None = None) -> TaskGraph:
    graph = allocate(schedule(_lowered(expand(workload, read_inputs(workload, tensors or {})))))
    check_requests(graph, replay=True)
    return graph


def replan(graph: TaskGraph, task: Task, op: Op) -> list[Task]:
    """Lowers another op in a task's place, and returns it among any ops that are inserted for it.

    It sees the operands as the rest of the graph left them. Nothing else is planned again, so the
    result may yet not fit beside other ops.
    """
    workload, names = graph.workload, set(task.context.names.values())
    inputs = {name: graph.inputs[name] for name in names if name in graph.inputs}
    specs = {name: workload.tensors[name] for name in inputs}
    alone = replace(workload, tensors=specs, ops={task.name: op.model_copy(update={"after": ()})})
    (node,) = (expanded := expand(alone, inputs)).nodes
    context = replace(node.context, names=task.context.names, inputs=task.context.inputs)
    in_place: dict[str, Tensor] = {}
    for earlier in graph.nodes:
        if task.name in (earlier.name, earlier.serves):
            break
        in_place |= {each.name: each for each in earlier.tensors.values() if each.name in names}
    placed = tuple(in_place.values())
    return _lowered(
        replace(expanded, nodes=[replace(node, context=context)], placed_inputs=placed)
    ).nodes


def _lowered(graph: Graph[Node]) -> TaskGraph:
    return lower(lay_out(distribute(infer(graph))))
