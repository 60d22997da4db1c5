"""Defines the 2D program, which multicasts lhs along the grid's rows and rhs down its columns."""

from collections.abc import Iterator

from shardsim.config.errors import InputError
from shardsim.config.integers import ceil_div, largest_divisor, round_up
from shardsim.ops.context import Memories
from shardsim.ops.matmul.problem import LHS
from shardsim.ops.matmul.programs.base import MatmulRequest, Settings, l1_shards
from shardsim.ops.matmul.programs.multicast import MulticastKeys, MulticastProgram, output_tiles
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import LayoutKind, Orientation

_LONG_SIDE, _EVEN_SIDE = 24, 8  # in tiles


class Mcast2dKeys(MulticastKeys):
    transpose_mcast: bool | None = None


class Mcast2d(MulticastProgram[Mcast2dKeys]):
    kind = "mcast_2d"
    key_class = Mcast2dKeys
    direction_key = "transpose_mcast"

    def direction(self, memories: Memories) -> bool:
        if self.keys.transpose_mcast is not None:
            return self.keys.transpose_mcast
        return any(each.orientation == "column_major" for each in l1_shards(self.request, memories))

    @property
    def room(self) -> tuple[int, int]:
        columns, rows = self.grid
        return (columns, rows) if self.keys.transpose_mcast else (rows, columns)

    @property
    def sharding(self) -> LayoutKind:
        return "block_sharded"

    @property
    def orientation(self) -> Orientation:
        return "column_major" if self.keys.transpose_mcast else "row_major"

    @property
    def least_steps_to_add_in_l1(self) -> int:
        return 2 if self.request.numerics.bias else 3

    def share(self, row: int, column: int, lhs: Layout) -> tuple[int, tuple[int, int]]:
        """Returns the core that computes the share at a row and column, and its two networks.

        Where lhs is read, the cores in the right half that only receive swap their networks.
        """
        down, across = self.counts
        x, y, width = (row, column, down) if self.keys.transpose_mcast else (column, row, across)
        swaps = not lhs.in_l1_shards and y > 0 and x > width // 2
        return self.request.floor.core_at(x, y), (0, 1) if swaps else (1, 0)

    def usual_k_step(self, lhs: Layout) -> int:
        k_tiles, columns = self.request.problem.tiles("k"), self.grid[0]
        if lhs.in_l1_shards:
            return k_tiles
        return 1 if k_tiles % columns else k_tiles // columns

    def check_shards(self, layout: Layout, operand: int, kind: LayoutKind) -> None:
        """Refuses shards in L1 that this program cannot use.

        Unlike the base class, it takes an lhs in one column of shards, and needs each row of shards
        on its own line of cores.
        """
        is_one_column = operand == LHS and layout.kind == "height_sharded"
        super().check_shards(layout, operand, layout.kind if is_one_column else kind)
        across = ceil_div(layout.padded_shape[1], layout.shard_shape[1])
        positions = map(self.request.floor.position, layout.holders)
        lines = [x if self.keys.transpose_mcast else y for x, y in positions]
        if lines != [shard // across for shard in range(len(lines))]:
            problem = "each row of shards must lie on the line of cores that uses it"
            raise InputError(problem, "use block_sharded, column_major only with transpose_mcast")

    @classmethod
    def arrangements(cls, request: MatmulRequest) -> Iterator[Settings]:
        """Yields either way round, on the whole grid or on the largest that divides the output.

        A long share is also tried with a little padding, since blocks have to divide it.
        """
        columns, rows = request.floor.hardware.dense_cores.grid
        for transposed in (False, True):
            across, down = map(request.problem.tiles, "mn" if transposed else "nm")
            even = largest_divisor(across, columns), largest_divisor(down, rows)
            for grid in dict.fromkeys([(columns, rows), even]):
                if not transposed or columns * rows > 1:
                    yield {"grid": list(grid), "transpose_mcast": transposed}
        shares = list(map(ceil_div, output_tiles(request.problem, Mcast2dKeys()), (rows, columns)))
        padded = [round_up(side, _EVEN_SIDE) if side > _LONG_SIDE else side for side in shares]
        if padded != shares:
            yield {"per_core_m": padded[0], "per_core_n": padded[1], "transpose_mcast": False}
