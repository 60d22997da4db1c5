"""Plans one op with other settings, to see whether they may be advised and what they promise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from shardsim.config.document import Document
from shardsim.config.errors import InputError
from shardsim.ops.base import Alternative
from shardsim.ops.plan import Plan
from shardsim.ops.registry import parse_op
from shardsim.planning.graph import Task, TaskGraph
from shardsim.planning.passes import replan
from shardsim.tensors.layout import Layout


@dataclass(frozen=True)
class Preview:
    alternative: Alternative  # with nothing left open
    plan: Plan
    moves: tuple[Plan, ...]  # of the ops that are inserted before and after it

    @property
    def estimated_cycles(self) -> float:
        hardware = self.plan.hardware
        gap_cycles = hardware.launch_ns * hardware.clock_mhz / 1000
        moving = sum(gap_cycles + move.estimated_cycles for move in self.moves)
        return moving + self.plan.estimated_cycles


class Previews:
    """Previews alternatives for one task. Nothing else in the graph is planned again."""

    def __init__(self, graph: TaskGraph, task: Task, *, frees_results: bool) -> None:
        """With `frees_results`, a result that nothing reads may be left in L1 if none said no."""
        self._graph, self._task = graph, task
        own = [each for each in graph.nodes if task.name in (each.name, each.serves)]
        results = set(own[-1].writes)
        self._is_read = any(results.intersection(each.reads) for each in graph.nodes)
        self._may_move = self._is_read or (
            frees_results and "memory" not in task.op.model_fields_set
        )
        self._before = self._fixed_layouts(own)

    def of(self, alternative: Alternative) -> Iterator[Preview]:
        """Yields each way to complete an alternative that is legal and pays for its moves."""
        if "memory" in alternative.keys and not self._may_move:
            return
        keys = self._task.op.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        try:
            op = parse_op(Document(keys).overridden(alternative.keys).data, {})
            tasks = replan(self._graph, self._task, op)
            (own,) = (each for each in tasks if not each.is_inserted)
            if not _may_be_advised(own):  # planning has already looked for a legal completion
                return
            completions: list[tuple[dict[str, Any], Plan]] = [({}, own.plan)]
            if alternative.is_open:
                completions = list(op.completions(own.context, own.plan, own.l1_room_bytes))
        except InputError:  # it is not legal here, or does not fit
            return
        if self._enters_l1_for_free(tasks):
            return
        moves = tuple(each.plan for each in tasks if each.is_inserted)
        for more, plan in completions:
            if _may_be_advised(replace(own, plan=plan)):
                yield Preview(replace(alternative, keys=alternative.keys | more), plan, moves)

    def _fixed_layouts(self, tasks: list[Task]) -> dict[str, Layout]:
        """Returns where the inputs start, and where the results end if they have to stay there."""
        read = (tensor for task in tasks for tensor in task.reads)
        fixed = [tensor for tensor in read if tensor.name in self._graph.inputs]
        results = [] if self._may_move else tasks[-1].writes
        return {tensor.name: tensor.layout for tensor in (*fixed, *results)}

    def _enters_l1_for_free(self, tasks: list[Task]) -> bool:
        """Tells whether a tensor whose memory was left open would now simply lie in L1."""
        for name, layout in self._fixed_layouts(tasks).items():
            before = self._before.get(name, layout)
            if layout.buffer == "l1" and (before.buffer, before.kind) != ("l1", layout.kind):
                return True
        return False


def _may_be_advised(task: Task) -> bool:
    return all(rule.is_unavoidable for rule in task.broken_rules)
