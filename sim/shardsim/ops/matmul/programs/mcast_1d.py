"""Defines the 1D program: one operand is multicast to all cores, and each reads the other."""

from collections.abc import Iterator
from itertools import product

from shardsim.ops.context import Memories
from shardsim.ops.matmul.programs.base import MatmulRequest, Variant
from shardsim.ops.matmul.programs.multicast import MulticastKeys, MulticastProgram, l1_sharding
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import LayoutKind

_USUAL_K_STEP = 2


class Mcast1dKeys(MulticastKeys):
    mcast_in0: bool | None = None


class Mcast1d(MulticastProgram[Mcast1dKeys]):
    kind = "mcast_1d"
    key_class = Mcast1dKeys
    direction_key = "mcast_in0"

    @property
    def room(self) -> tuple[int, int]:
        cores = self.grid[0] * self.grid[1]
        return (1, cores) if self.keys.mcast_in0 else (cores, 1)

    @property
    def sharding(self) -> LayoutKind:
        return "width_sharded" if self.keys.mcast_in0 else "height_sharded"

    def share(self, row: int, column: int, lhs: Layout) -> tuple[int, tuple[int, int]]:
        y, x = divmod(row + column, self.grid[0])
        return self.request.floor.core_at(x, y), (1, 0)

    def usual_k_step(self, lhs: Layout) -> int:
        return _USUAL_K_STEP

    @classmethod
    def variants(cls, request: MatmulRequest) -> Iterator[Variant]:
        """Yields either direction, on all rows of the grid or on half of them."""
        columns, rows = request.floor.hardware.dense_cores.grid
        for height, mcast_in0 in product(sorted({rows, max(rows // 2, 1)}), (True, False)):
            layout = "width_sharded" if mcast_in0 else "height_sharded"
            yield {"grid": [columns, height], "mcast_in0": mcast_in0}, {"layout": layout}

    def direction(self, memories: Memories) -> bool:
        keys, (rows, columns) = self.keys, self.tiles
        if keys.mcast_in0 is not None:
            return keys.mcast_in0
        if (keys.per_core_m or rows) < rows:
            return False
        if (keys.per_core_n or columns) < columns:
            return True
        sharding = l1_sharding(self.request, memories)
        return sharding == "width_sharded" or (sharding != "height_sharded" and columns >= rows)
