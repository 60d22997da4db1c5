"""Refuses a run that would take the host too long or too much memory, before it starts."""

import math

from shardsim.config.errors import CapacityError, under
from shardsim.config.host import check_host_memory
from shardsim.config.integers import ceil_div
from shardsim.simulation.agenda import Agenda, Task

MAX_REQUESTS = 250_000_000


def check_requests(agenda: Agenda) -> None:
    counts = {task.name: _requests(agenda, task) for task in agenda.tasks}
    if (total := sum(counts.values())) > MAX_REQUESTS:
        largest = max(counts, key=counts.__getitem__)
        raise CapacityError(
            f"the run would make about {total:,} requests, {counts[largest]:,} of them here, and "
            f"the limit is {MAX_REQUESTS:,}",
            "simulate a part, such as one layer, a smaller batch or fewer chips, and scale it up",
            ("ops", largest),
        )


def check_room_for_values(agenda: Agenda) -> None:
    """Every op's outputs are kept, and one op at a time needs room to work."""
    hungriest = max(agenda.tasks, key=lambda task: task.facts.host_bytes)
    kept_bytes = sum(
        min(sum(tensor.type.host_bytes for tensor in task.writes), task.facts.host_bytes)
        for task in agenda.tasks
        if task is not hungriest and not task.inserted
    )
    with agenda.workload.document.locating(), under("ops", hungriest.name):
        fix = "run with --timing-only, or use smaller shapes"
        check_host_memory("the values", kept_bytes + hungriest.facts.host_bytes, fix)


def _requests(agenda: Agenda, task: Task) -> int:
    """The plan's own count or, if that is less, a read and a write for each page of its output."""
    hardware = agenda.workload.hardware
    layouts = (tensor.layout for tensor in task.writes if tensor not in task.reads)
    written = sum(
        math.prod(map(ceil_div, layout.padded_shape, layout.page_shape))
        * ceil_div(layout.page_bytes, hardware.noc.packet_bytes)
        for layout in (() if task.facts.is_given else layouts)
    )
    return max(task.facts.requests, 2 * written * hardware.chips)
