"""Groups the rounds of an op that can share other settings, and turns those into overrides."""

from dataclasses import replace
from operator import countOf
from typing import Any

from shardsim.explore.variants import Overrides
from shardsim.ops.base import Alternative
from shardsim.ops.context import Context
from shardsim.planning.graph import Task, TaskGraph
from shardsim.workload.loading import Workload


def equal_rounds(graph: TaskGraph) -> list[list[Task]]:
    """Returns the workload's tasks, grouped by op, keys and operand types.

    An alternative restates some of the keys that it was made from, such as an activation, so it
    would change what any other round computes.
    """
    groups: dict[object, list[Task]] = {}
    for task in graph.nodes:
        if not task.is_inserted:
            types = [task.tensors[port].type for port in task.context.names if port in task.tensors]
            likeness = task.written_name, repr((task.op.anonymous(), types))
            groups.setdefault(likeness, []).append(task)
    return list(groups.values())


def context_of(rounds: list[Task]) -> Context:
    """Returns the context in which an op proposes settings for all of these rounds."""
    return replace(rounds[0].context, other_rounds=tuple(task.context for task in rounds[1:]))


def name_of(rounds: list[Task], workload: Workload) -> str:
    """Returns what messages call these rounds."""
    first = rounds[0]
    if _is_whole(rounds, workload):
        return first.written_name
    return f"{first.name} and {len(rounds) - 1} like it" if len(rounds) > 1 else first.name


def overrides_of(alternative: Alternative, rounds: list[Task], workload: Workload) -> Overrides:
    """Returns what gives other settings to an op, in these of its rounds if it is repeated."""
    shared = workload.repeats if _is_whole(rounds, workload) else {}
    overrides = Overrides()
    for task in rounds:
        op = shared.get(task.name, task.name)
        written = task.op.model_dump(mode="json", exclude_unset=True)
        overrides |= {
            f"ops.{op}.{key}": value
            for key, value in alternative.keys.items()
            if value != _at(written, key)
        }
    return overrides


def _at(keys: Any, dotted: str) -> Any:
    """Returns the value of a dotted key, or None if it is not set."""
    for part in dotted.split("."):
        keys = keys.get(part) if isinstance(keys, dict) else None
    return keys


def _is_whole(rounds: list[Task], workload: Workload) -> bool:
    return len(rounds) == countOf(workload.repeats.values(), rounds[0].repeat)
