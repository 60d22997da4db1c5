"""Refuses a run that would take the host too long or too much memory, before it starts."""

import math

from shardsim.config.errors import CapacityError
from shardsim.config.host import check_host_memory
from shardsim.config.integers import ceil_div
from shardsim.planning.graph import Task, TaskGraph

MAX_REQUESTS = 250_000_000


def check_requests(graph: TaskGraph, *, replay: bool) -> None:
    """With `replay`, it counts equal plans once, and equal chips once."""
    tasks, chips = graph.nodes, graph.workload.hardware.chips
    counts = {task.name: _requests(task) for task in tasks}
    if replay and sum(counts.values()) > MAX_REQUESTS:
        distinct = {task.plan.key: task for task in reversed(tasks)}.values()
        counts = {
            task.name: counts[task.name] // (chips if task.plan.has_equal_chips else 1)
            for task in distinct
        }
    if (total := sum(counts.values())) > MAX_REQUESTS:
        key = "ops", max(counts, key=counts.__getitem__)
        raise CapacityError(
            f"the run would make about {total:,} requests, {counts[key[1]]:,} of them here, and "
            f"the limit is {MAX_REQUESTS:,}",
            "simulate a part, such as one layer, a smaller batch or fewer chips, and scale it up",
            key,
            graph.workload.locations.place_of(key),
        )


def check_room_for_values(graph: TaskGraph) -> None:
    """Allows for every op's outputs, which are all kept, and for one op at a time to work."""
    hungriest = max(graph.nodes, key=lambda task: task.summary.host_bytes)
    kept_bytes = sum(
        min(sum(tensor.type.host_bytes for tensor in task.writes), task.summary.host_bytes)
        for task in graph.nodes
        if task is not hungriest and not task.is_inserted
    )
    with graph.blaming(hungriest):
        fix = "run with --timing-only, or use smaller shapes"
        check_host_memory("the values", kept_bytes + hungriest.summary.host_bytes, fix)


def _requests(task: Task) -> int:
    """Returns the plan's own estimate, or a read and a write for each new page if that is more."""
    if task.summary.is_given or task.is_view:
        return 0
    hardware, layouts = task.plan.hardware, [t.layout for t in task.writes if t not in task.reads]
    written = sum(
        math.prod(map(ceil_div, layout.padded_shape, layout.page_shape))
        * ceil_div(layout.page_bytes, hardware.noc.packet_bytes)
        for layout in layouts
    )
    return max(task.summary.requests, 2 * written * hardware.chips)
