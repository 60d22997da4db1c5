"""The settings that tuning tries for one op. Only that op is planned again for each."""

from dataclasses import dataclass

from shardsim.config.document import Document
from shardsim.config.errors import InputError
from shardsim.explore.rounds import context_of
from shardsim.explore.tuning.bounds import Bounds
from shardsim.ops.base import Alternative
from shardsim.ops.registry import parse_op
from shardsim.planning.graph import Task, TaskGraph
from shardsim.planning.passes import replan
from shardsim.tensors.memory import Memory

IN_USE = Alternative("the settings in use", {})


@dataclass(frozen=True)
class Candidate:
    alternative: Alternative
    least_ns: float  # of the whole workload
    rounding: str | None  # all that the op's values depend on


def candidates(graph: TaskGraph, rounds: list[Task], *, any_fidelity: bool) -> list[Candidate]:
    """Returns the settings in use and then every other legal plan, the most promising first.

    `rounds` are equal tasks of one op. If the op offers no other settings, the list is empty.
    """
    task = rounds[0]
    others = list(task.op.search_space(context_of(rounds), task.plan, any_fidelity=any_fidelity))
    if not others:
        return []
    bounds = Bounds(graph, rounds)
    found: dict[object, Candidate] = {}
    for alternative in [IN_USE, *others]:
        try:
            tasks = _planned(graph, task, alternative)
        except InputError:  # it is not legal here, or does not fit
            continue
        key, plan = (alternative.wins, *(each.plan.key for each in tasks)), tasks[-1].plan
        if key not in found:
            least_ns = bounds.least_time_ns(plan.least_cycles)
            found[key] = Candidate(alternative, least_ns, plan.rounding)
    # The settings in use go first, so that a tie changes nothing.
    return sorted(found.values(), key=lambda each: (each.alternative is not IN_USE, each.least_ns))


def _planned(graph: TaskGraph, task: Task, alternative: Alternative) -> list[Task]:
    keys = task.op.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    op = parse_op(Document(keys).overridden(alternative.keys).data, {})
    memories = {
        name: Memory.parse(memory or {})
        for port, memory in alternative.memories.items()
        if (name := task.context.names[port]) in graph.inputs
    }
    return replan(graph, task, op, memories)
