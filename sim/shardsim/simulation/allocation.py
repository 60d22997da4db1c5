"""Gives tensors addresses, and refuses those that do not fit.

As in TT-NN, a tensor has the same address in each of its holders. In L1, tensors grow down from
the top, and an op's buffers grow up towards them from the reserved base.
"""

from collections.abc import Iterable
from functools import reduce
from operator import or_

from shardsim.config.errors import CapacityError
from shardsim.config.integers import ceil_div, round_up
from shardsim.hardware.spec import MAX_CHIPS, Hardware
from shardsim.simulation.agenda import Agenda
from shardsim.tensors.tensor import Tensor


class L1:
    def __init__(self, hardware: Hardware) -> None:
        self._core = hardware.dense_cores
        self._live: list[Tensor] = []

    def allocate(self, tensor: Tensor) -> None:
        size_bytes, top = tensor.layout.bytes_per_holder, self._core.l1_bytes
        largest_gap = 0
        floors = [(_end(other), other.address) for other in self._on(tensor.layout.holders)]
        for floor, below in sorted([*floors, (self._core.l1_reserved_bytes, 0)], reverse=True):
            if top - floor >= size_bytes:
                tensor.address = top - size_bytes
                self._live.append(tensor)
                return
            largest_gap, top = max(largest_gap, top - floor), min(top, below)
        raise CapacityError(
            f"{tensor.name} needs {size_bytes:,} B of L1 on each of its "
            f"{len(tensor.layout.holders)} cores, and {largest_gap:,} B are available",
            "spread it over more cores, or " * (len(tensor.layout.holders) < self._core.count)
            + "use memory: {buffer: dram}",
        )

    def free(self, tensor: Tensor) -> None:
        self._live = [other for other in self._live if other is not tensor]

    def room_bytes(self, cores: Iterable[int]) -> int:
        lowest = min((tensor.address for tensor in self._on(cores)), default=self._core.l1_bytes)
        return lowest - self._core.l1_reserved_bytes

    def _on(self, cores: Iterable[int]) -> list[Tensor]:
        wanted = set(cores)
        return [tensor for tensor in self._live if not wanted.isdisjoint(tensor.layout.holders)]


def allocate_dram(agenda: Agenda) -> None:
    """Inputs come first. A task reuses room only from tensors whose users it is sure to follow."""
    live: list[Tensor] = []
    before: list[int] = []  # for each task, a bit for each that ends before it starts
    high_water: list[Tensor] = []

    def is_finished(tensor: Tensor) -> bool:
        users = agenda.users_of(tensor)
        return bool(users) and all(before[-1] >> user & 1 for user in users)

    def place(tensors: list[Tensor]) -> None:
        nonlocal high_water
        for tensor in tensors:
            if tensor.layout.buffer == "dram" and tensor not in live:
                tensor.address = _lowest_gap(
                    live, tensor, agenda.workload.hardware.dram.alignment_bytes
                )
                live.append(tensor)
        high_water = max(high_water, live.copy(), key=_top)

    place(agenda.resident_inputs)
    for task in agenda.tasks:
        before.append(reduce(or_, (before[other] | 1 << other for other in task.waits_for), 0))
        live[:] = [tensor for tensor in live if not is_finished(tensor)]
        place(task.reads + task.writes)
    if _top(high_water) > agenda.workload.hardware.dram.channel_bytes:
        raise dram_refusal(agenda, high_water)


def _end(tensor: Tensor) -> int:
    return tensor.address + tensor.layout.bytes_per_holder


def _top(tensors: list[Tensor]) -> int:
    return max(map(_end, tensors), default=0)


def _lowest_gap(live: list[Tensor], tensor: Tensor, alignment_bytes: int) -> int:
    address, holders = 0, set(tensor.layout.holders)
    for other in sorted(live, key=lambda each: each.address):
        if other.address >= address + tensor.layout.bytes_per_holder:
            break
        if not holders.isdisjoint(other.layout.holders):
            address = max(address, round_up(_end(other), alignment_bytes))
    return address


def dram_refusal(agenda: Agenda, tensors: list[Tensor]) -> CapacityError:
    chips, dram = agenda.workload.hardware.chips, agenda.workload.hardware.dram
    needed = _top(tensors)
    largest = max(tensors, key=lambda tensor: tensor.layout.bytes_per_holder)
    divisible = sum(tensor.layout.bytes_per_holder for tensor in tensors if tensor.divisible)
    spare = dram.channel_bytes - max(needed - divisible, 0)
    fix = f"use smaller tensors, or set hardware.dram.channel_bytes={needed}"
    enough = max(ceil_div(divisible * chips, max(spare, 1)), chips + 1)
    if spare > 0 and enough <= MAX_CHIPS:
        fix = f"use at least {enough} chips (--set hardware.chips={enough}), or smaller tensors"
    section = "tensors" if largest.name in agenda.inputs else "ops"
    key = section, largest.name
    return CapacityError(
        f"the tensors need {needed:,} B of each of the {dram.channels} DRAM channels, and "
        f"{dram.channel_bytes:,} B are available; this one takes "
        f"{largest.layout.bytes_per_holder:,} B",
        fix,
        key,
        agenda.workload.document.place_of(key),
    )
