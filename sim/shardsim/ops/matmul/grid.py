"""How a multicast program deals the output out to a grid of cores."""

from dataclasses import dataclass
from typing import Any, Self

from shardsim.config.errors import CapacityError, InputError, under
from shardsim.config.integers import ceil_div, largest_divisor
from shardsim.ops.base import TILES
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.program import ProgramKind
from shardsim.ops.matmul.work import Brief, Share
from shardsim.tensors.dtypes import TILE
from shardsim.tensors.layout import Layout, lay_out
from shardsim.tensors.memory import LayoutKind, Memory
from shardsim.tensors.values import TensorType


def fuses_batch(brief: Brief) -> bool:
    """Whether batches fold into M, which they can unless each has its own rhs."""
    problem, given = brief.problem, brief.program.fuse_batch
    possible = problem.sizes["b"] == 1 or "b" not in problem.maps[RHS]
    if given and not possible:
        fix = "use fuse_batch: false"
        raise InputError("each batch has its own rhs", fix, "program.fuse_batch")
    return problem.sizes["b"] == 1 or (possible if given is None else given)


def output_tiles(brief: Brief) -> tuple[int, int]:
    problem = brief.problem
    batches = max(problem.sizes["b"], 1) if fuses_batch(brief) else 1
    return batches * problem.tiles("m"), problem.tiles("n")


def l1_sharding(brief: Brief) -> LayoutKind | None:
    """How lhs, or else the output, is sharded in L1."""
    wishes = (brief.site.wish_of(brief.lhs), brief.out_wish)
    return next((wish.layout for wish in wishes if _shards_l1(wish)), None)


@dataclass(frozen=True)
class Grid:
    brief: Brief
    kind: ProgramKind
    size: tuple[int, int]  # columns and rows of cores
    per_core: tuple[int, int]  # rows and columns of tiles
    mcast_in0: bool
    transposed: bool

    @classmethod
    def of(cls, brief: Brief, kind: ProgramKind) -> Self:
        program, chip = brief.program, brief.site.hardware.dense_cores.grid
        size = program.grid or chip
        if size[0] > chip[0] or size[1] > chip[1]:
            problem = f"{size[0]}x{size[1]} is outside the chip's {chip[0]}x{chip[1]} cores"
            raise CapacityError(problem, f"use at most {list(chip)}", "program.grid")
        wishes = (brief.site.wish_of(brief.lhs), brief.out_wish)
        by_columns = any(_shards_l1(wish) and wish.orientation == "column_major" for wish in wishes)
        transposed = by_columns if program.transpose_mcast is None else program.transpose_mcast
        mcast_in0 = _multicasts_lhs(brief)
        if kind == "mcast_2d":
            room = size if transposed else size[::-1]
        else:
            room = (1, size[0] * size[1]) if mcast_in0 else (size[0] * size[1], 1)

        per_core = []
        tiles, wished = output_tiles(brief), _wished_share(brief)
        for axis, key in enumerate(("per_core_m", "per_core_n")):
            least = ceil_div(tiles[axis], room[axis])
            per_core.append(getattr(program, key) or max(wished[axis], least))
            if per_core[axis] < least:
                raise CapacityError(
                    f"{tiles[axis]} tiles in shares of {per_core[axis]} need "
                    f"{ceil_div(tiles[axis], per_core[axis])} cores, and this program has "
                    f"{room[axis]} in that direction",
                    f"use {least} or more",
                    ("program", key),
                )
            if per_core[axis] > 2 * tiles[axis] + TILE:
                problem = f"the output has only {tiles[axis]} tiles in that direction"
                raise InputError(problem, f"use {least} to {tiles[axis]}", ("program", key))
        transposed = transposed and kind == "mcast_2d"
        return cls(brief, kind, size, (per_core[0], per_core[1]), mcast_in0, transposed)

    @property
    def counts(self) -> tuple[int, int]:
        """Shares down and across the output."""
        down, across = map(ceil_div, output_tiles(self.brief), self.per_core)
        return down, across

    @property
    def sharding(self) -> LayoutKind:
        """The one that this program can use for lhs and the output."""
        if self.kind == "mcast_2d":
            return "block_sharded"
        return "width_sharded" if self.mcast_in0 else "height_sharded"

    def settings(self) -> dict[str, Any]:
        direction = {"mcast_in0": self.mcast_in0}
        return {
            "kind": self.kind,
            "grid": list(self.size),
            "per_core_m": self.per_core[0],
            "per_core_n": self.per_core[1],
            **({"transpose_mcast": self.transposed} if self.kind == "mcast_2d" else direction),
            "fuse_batch": fuses_batch(self.brief),
        }

    def shares(self, *, swaps_networks: bool) -> list[Share]:
        """With `swaps_networks`, pure receivers in the right half use each other's NoC."""
        (down, across), shares = self.counts, []
        middle = (down if self.transposed else across) // 2
        for row in range(down):
            for column in range(across):
                x, y = (row, column) if self.transposed else (column, row)
                if self.kind == "mcast_1d":
                    y, x = divmod(row + column, self.size[0])
                networks = (0, 1) if swaps_networks and y > 0 and x > middle else (1, 0)
                first = row * self.per_core[0], column * self.per_core[1]
                shares.append(Share(self.brief.site.floor.core_at(x, y), *first, networks))
        return shares

    def memory_for(self, wish: Memory, operand: int) -> Memory:
        """Shards that suit this grid, if that kind of sharding is wished for; else interleaved."""
        if wish.layout != self.sharding or not self._can_shard(operand):
            return TILES
        width = self.per_core[1]
        if operand == LHS:
            k_tiles, k_step = self.brief.problem.tiles("k"), self.brief.program.in0_block_w or 1
            steps = k_tiles // k_step if k_tiles % k_step == 0 else k_tiles
            width = k_tiles // largest_divisor(steps, self.counts[1])
        height = (
            output_tiles(self.brief)[0] if self.sharding == "width_sharded" else self.per_core[0]
        )
        if self.sharding == "height_sharded" and operand == OUT:
            width = output_tiles(self.brief)[1]
        return Memory(
            buffer="l1",
            layout=self.sharding,
            shard_shape=(height * TILE, width * TILE),
            grid=self.size,
            orientation="column_major" if self.transposed else "row_major",
            pages="tiles",
        )

    def check_lhs(self, layout: Layout) -> None:
        if not layout.in_l1_shards:
            return
        one_column = self.kind == "mcast_2d" and layout.kind == "height_sharded"
        self._check_shards(layout, LHS, layout.kind if one_column else self.sharding)
        k_step = self.brief.program.in0_block_w
        if (
            k_step
            and self.brief.problem.tiles("k") % k_step == 0
            and layout.shard_pages[1] % k_step
        ):
            raise InputError(
                f"in0_block_w {k_step} does not divide its {layout.shard_pages[1]}-tile shards",
                f"use in0_block_w: {largest_divisor(layout.shard_pages[1], k_step)}",
            )

    def check_output(self, layout: Layout) -> None:
        if layout.in_l1_shards:
            self._check_shards(layout, OUT, self.sharding)

    def _can_shard(self, operand: int) -> bool:
        problem = self.brief.problem
        has_batch = problem.sizes["b"] == 1 or "b" in problem.maps[operand]
        return fuses_batch(self.brief) and problem.is_plain(operand) and has_batch

    def _check_shards(self, layout: Layout, operand: int, kind: LayoutKind) -> None:
        if not self._can_shard(operand):
            problem = "shards in L1 need fuse_batch, and no transpose or broadcast"
            raise InputError(problem, "use layout: interleaved")
        if layout.kind != kind:
            problem = f"this {self.kind} program cannot use a {layout.kind} tensor"
            raise InputError(problem, f"use layout: {kind} or interleaved")
        tiles = output_tiles(self.brief)
        axes = (0,) if operand == LHS else (0, 1)
        if any(
            layout.shard_pages[a] not in (self.per_core[a], min(self.per_core[a], tiles[a]))
            for a in axes
        ):
            raise InputError(
                f"shards of {list(layout.shard_pages)} tiles do not match per_core_m and "
                f"per_core_n, which are {list(self.per_core)}",
                f"use memory: {{layout: {kind}}}, and the shards will be made to match",
            )
        if self.kind == "mcast_2d":
            across = ceil_div(layout.padded_shape[1], layout.shard_shape[1])
            position = self.brief.site.floor.position
            lines = [position(core)[0 if self.transposed else 1] for core in layout.holders]
            if lines != [shard // across for shard in range(len(lines))]:
                problem = "each row of shards must lie on the line of cores that uses it"
                raise InputError(
                    problem, "use block_sharded, column_major only with transpose_mcast"
                )


def _shards_l1(wish: Memory) -> bool:
    return wish.layout not in (None, "interleaved") and wish.buffer != "dram"


def _multicasts_lhs(brief: Brief) -> bool:
    program, (rows, columns) = brief.program, output_tiles(brief)
    if program.mcast_in0 is not None:
        return program.mcast_in0
    if (program.per_core_m or rows) < rows:
        return False
    if (program.per_core_n or columns) < columns:
        return True
    sharding = l1_sharding(brief)
    return sharding == "width_sharded" or (sharding != "height_sharded" and columns >= rows)


def _wished_share(brief: Brief) -> tuple[int, int]:
    """The share of each core that the tensors' own shards imply, in tiles, or 0 for no wish."""
    rows = columns = 0
    if _shards_l1(brief.out_wish) and brief.out_wish.sizes_shards:
        type = TensorType(brief.problem.output_shape, brief.numerics.out)
        with under("memory"):
            layout = lay_out(type, brief.out_wish, brief.site.floor.buffers)
        rows, columns = (ceil_div(size, TILE) for size in layout.shard_shape)
    lhs = brief.site.layout_of(brief.lhs, brief.whole.split_axis(LHS))
    if lhs and lhs.in_l1_shards and lhs.kind != "width_sharded":
        rows = ceil_div(lhs.shard_shape[0], TILE)
    return rows, columns
