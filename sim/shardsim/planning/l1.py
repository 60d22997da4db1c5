"""The addresses of tensors in L1, which are given while the graph is laid out.

As in TT-NN, a tensor has the same address on every core. Tensors grow down from the top, and an
op's buffers grow up towards them from the reserved base.
"""

from copy import deepcopy

from shardsim.config.errors import CapacityError
from shardsim.hardware.spec import DenseCores
from shardsim.planning.free_list import FreeList
from shardsim.tensors.layout import Layout
from shardsim.tensors.tensor import Tensor


class L1:
    def __init__(self, cores: DenseCores) -> None:
        self._cores = cores
        self._offsets = FreeList()  # counted down from the top

    @property
    def room_bytes(self) -> int:
        """Returns what is free for buffers, below the lowest tensor."""
        return self._cores.l1_bytes - self._cores.l1_reserved_bytes - self._offsets.top

    @property
    def state(self) -> tuple[int, int]:
        """Returns what tells apart, for a new tensor, the ways in which L1 can be filled."""
        return self._offsets.top, self._offsets.largest_gap_bytes

    def copy(self) -> "L1":
        twin = L1(self._cores)
        twin._offsets = deepcopy(self._offsets)
        return twin

    def allocate(self, name: str, layout: Layout) -> int:
        """Returns the address of a new tensor, or refuses one that does not fit."""
        size_bytes, holders = layout.bytes_per_holder, len(layout.holders)
        available_bytes = max(self.room_bytes, self._offsets.largest_gap_bytes)
        if size_bytes > available_bytes:
            fix = "use memory: {buffer: dram}"
            raise CapacityError(
                f"{name} needs {size_bytes:,} B of L1 on each of its {holders} cores, and "
                f"{available_bytes:,} B are available",
                f"spread it over more cores, or {fix}" if holders < self._cores.count else fix,
            )
        return self._cores.l1_bytes - self._offsets.take(size_bytes) - size_bytes

    def free(self, tensor: Tensor) -> None:
        size_bytes = tensor.layout.bytes_per_holder
        self._offsets.give_back(self._cores.l1_bytes - tensor.address - size_bytes, size_bytes)
