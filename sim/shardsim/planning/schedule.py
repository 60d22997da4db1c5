"""The pass that says who waits for whom.

A task waits for the one that last wrote each tensor it uses, for earlier readers of any that it
overwrites, and for earlier tasks on any of its cores. So tasks on different cores overlap. A view
does not run: whoever needs it waits for what the view would have waited for.
"""

from collections import defaultdict
from dataclasses import replace

from shardsim.planning.graph import Task, TaskGraph
from shardsim.tensors.tensor import Tensor


def schedule(graph: TaskGraph) -> TaskGraph:
    tasks: list[Task] = []
    positions: dict[str, int] = {}
    last_writer: dict[Tensor, int] = {}
    readers: dict[Tensor, list[int]] = defaultdict(list)  # of its bytes, since they were written
    last_on_core: dict[int, int] = {}
    for position, task in enumerate(graph.nodes):
        cores = set() if task.is_view else _cores_held(task)
        earlier = {
            *(positions[name] for name in task.op.earlier_ops().values()),
            *(last_writer[each] for each in task.tensors.values() if each in last_writer),
            *(reader for tensor in task.writes for reader in readers.pop(tensor, ())),
            *(last_on_core[core] for core in cores if core in last_on_core),
        }
        for view in [each for each in earlier if tasks[each].is_view]:
            earlier = earlier - {view} | set(tasks[view].waits_for)
        tasks.append(replace(task, waits_for=tuple(sorted(earlier))))
        positions[task.name] = position
        if task.is_sequel and task.serves:  # to follow an op is to follow all that finishes it
            positions[task.serves] = position
        last_on_core |= dict.fromkeys(cores, position)
        last_writer |= dict.fromkeys(task.writes, position)
        for tensor in task.reads:
            readers[tensor.owner].append(position)
    return replace(graph, nodes=tasks)


def _cores_held(task: Task) -> set[int]:
    """Returns its cores and those whose L1 it uses, so that no later task reuses that too soon."""
    in_l1 = (each.layout.holders for each in task.tensors.values() if each.layout.buffer == "l1")
    return set(task.summary.cores).union(*in_l1)
