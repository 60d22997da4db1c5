"""Defines the 1D program: one operand is multicast to all cores, and each reads the other."""

from collections.abc import Iterator
from itertools import product

from shardsim.config.integers import ceil_div
from shardsim.ops.context import Memories
from shardsim.ops.matmul.programs.base import MatmulRequest, Settings, l1_sharding
from shardsim.ops.matmul.programs.multicast import MulticastKeys, MulticastProgram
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
        return lhs.shard_pages[1] if lhs.in_l1_shards else _USUAL_K_STEP

    @classmethod
    def arrangements(cls, request: MatmulRequest) -> Iterator[Settings]:
        """Yields either direction, on all rows of the grid, on half of them or on a quarter."""
        columns, rows = request.floor.hardware.dense_cores.grid
        heights = dict.fromkeys(ceil_div(rows, parts) for parts in (1, 2, 4))
        for height, mcast_in0 in product(heights, (True, False) if columns * rows > 1 else ()):
            yield {"grid": [columns, height], "mcast_in0": mcast_in0}

    def direction(self, memories: Memories) -> bool:
        keys, (rows, columns) = self.keys, self.tiles
        if keys.mcast_in0 is not None:
            return keys.mcast_in0
        if (keys.per_core_m or rows) < rows:
            return False
        if (keys.per_core_n or columns) < columns:
            return True
        sharding = l1_sharding(self.request, memories)
        if sharding in ("width_sharded", "height_sharded"):
            return sharding == "width_sharded"
        return columns >= rows
