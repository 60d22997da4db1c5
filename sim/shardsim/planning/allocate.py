"""The pass that gives tensors their addresses in DRAM, and refuses those that do not fit.

As in TT-NN, a tensor has the same address in every channel. Resident inputs come first. A task
reuses room only from tensors whose users it is sure to follow.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from shardsim.config.errors import CapacityError
from shardsim.config.integers import ceil_div
from shardsim.hardware.spec import MAX_CHIPS
from shardsim.planning.free_list import FreeList
from shardsim.planning.graph import Graph, Task, TaskGraph
from shardsim.tensors.tensor import Tensor


def allocate(graph: TaskGraph) -> TaskGraph:
    placed = {tensor: tensor for tensor in graph.users}
    placed |= {old: replace(old, address=address) for old, address in _addresses(graph).items()}
    for view in graph.tensors:
        if view.base:
            placed[view] = replace(view, address=placed[view.base].address, base=placed[view.base])
    tasks = [
        replace(task, tensors={port: placed[tensor] for port, tensor in task.tensors.items()})
        for task in graph.nodes
    ]
    placed_inputs = tuple(placed[tensor] for tensor in graph.placed_inputs)
    return replace(graph, nodes=tasks, placed_inputs=placed_inputs)


def dram_refusal(graph: Graph[Any], tensors: list[Tensor], needed_bytes: int) -> CapacityError:
    """Returns the error for tensors that are live together and need so much of each channel."""
    chips, dram = graph.workload.hardware.chips, graph.workload.hardware.dram
    largest = max(tensors, key=_size_bytes)
    divisible_bytes = sum(_size_bytes(each) for each in tensors if each.placement.is_divisible)
    spare_bytes = dram.channel_bytes - max(needed_bytes - divisible_bytes, 0)
    fix = f"use smaller tensors, or set hardware.dram.channel_bytes={needed_bytes}"
    enough = max(ceil_div(divisible_bytes * chips, max(spare_bytes, 1)), chips + 1)
    if spare_bytes > 0 and enough <= MAX_CHIPS:
        fix = f"use at least {enough} chips (--set hardware.chips={enough}), or smaller tensors"
    key = "tensors" if largest.name in graph.inputs else "ops", largest.name
    return CapacityError(
        f"the tensors need {needed_bytes:,} B of each of the {dram.channels} DRAM channels, and "
        f"{dram.channel_bytes:,} B are available; this one takes {_size_bytes(largest):,} B",
        fix,
        key,
        graph.workload.locations.place_of(key),
    )


def _addresses(graph: TaskGraph) -> dict[Tensor, int]:
    memory, addresses = FreeList(), dict[Tensor, int]()
    lives: dict[Tensor, range] = {}  # the steps for which each tensor holds its room
    peak_bytes = peak_step = 0
    for step, (finished, needed) in enumerate(_steps(graph)):
        for tensor in finished:
            memory.give_back(addresses[tensor], _size_bytes(tensor))
            lives[tensor] = range(lives[tensor].start, step)
        for tensor in needed:
            if tensor.layout.buffer == "dram" and tensor not in addresses:
                addresses[tensor] = memory.take(_size_bytes(tensor))
                lives[tensor] = range(step, len(graph.nodes) + 1)
        if memory.top > peak_bytes:
            peak_bytes, peak_step = memory.top, step
    if peak_bytes > graph.workload.hardware.dram.channel_bytes:
        live = [tensor for tensor, steps in lives.items() if peak_step in steps]
        raise dram_refusal(graph, live, peak_bytes)
    return addresses


def _steps(graph: TaskGraph) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
    """Yields the tensors whose room can be reused, and those that need room, task by task."""
    yield [], graph.resident_inputs
    last_used_by = defaultdict(list)
    for tensor, users in graph.users.items():
        if users and tensor.layout.buffer == "dram":
            last_used_by[users[-1]].append(tensor)
    spent: list[Tensor] = []  # that no later task uses, though an earlier one may still be running
    for position, (task, followed) in enumerate(zip(graph.nodes, _followed(graph), strict=True)):
        finished = [t for t in spent if all(followed >> user & 1 for user in graph.users[t])]
        yield finished, _owners(task)
        spent = [*(tensor for tensor in spent if tensor not in finished), *last_used_by[position]]


def _followed(graph: TaskGraph) -> Iterator[int]:
    """Yields a number for each task, with a bit set for every task that ends before it starts."""
    last_waiter = {each: at for at, task in enumerate(graph.nodes) for each in task.waits_for}
    awaited: dict[int, int] = {}
    for position, task in enumerate(graph.nodes):
        bits = 0
        for earlier in task.waits_for:
            bits |= awaited.pop(earlier) if last_waiter[earlier] == position else awaited[earlier]
        if position in last_waiter:
            awaited[position] = bits | 1 << position
        yield bits


def _owners(task: Task) -> list[Tensor]:
    return [] if task.is_view else [tensor.owner for tensor in task.reads + task.writes]


def _size_bytes(tensor: Tensor) -> int:
    return tensor.layout.bytes_per_holder
