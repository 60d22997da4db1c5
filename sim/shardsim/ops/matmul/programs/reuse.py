"""Defines the `reuse` program, which spreads batches over cores that share nothing."""

import math
from collections.abc import Generator, Iterator
from functools import partial

from shardsim.config.errors import InputError
from shardsim.config.integers import ceil_div, divisors
from shardsim.ops.context import TILES, Memories, Need
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.programs.base import (
    MatmulRequest,
    Program,
    Settings,
    l1_shards,
    shards_l1,
)
from shardsim.ops.matmul.programs.blocks import Blocks, buffer_bytes, check_divides
from shardsim.ops.matmul.programs.keys import BlockKeys, GridKeys, ShareKeys
from shardsim.ops.matmul.split import BatchSplit, Feed, Share
from shardsim.ops.plan import OUTPUT, Arrangements
from shardsim.tensors.dtypes import TILE
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Memory

_NETWORKS = (0, 1)  # for lhs; and for rhs and the output
_LEAST_STEPS_TO_ADD_IN_L1 = 3


class ReuseKeys(GridKeys, ShareKeys):
    pass


class Reuse(Program[ReuseKeys]):
    kind = "reuse"
    key_class = ReuseKeys

    def layouts(self, memories: Memories) -> Generator[Need, Layout, ReuseKeys]:
        request = self.request
        height = self.keys.per_core_m or self._default_height(memories)
        self._check_share(height)
        shards = partial(self._memory_for, height)
        lhs, out = request.requested_lhs(memories), request.requested_output(memories)
        yield request.lhs_need(shards(lhs, LHS), partial(self._check_shards, height, LHS))
        yield from request.weight_needs()
        memory = request.memory.filled_from(shards(out, OUT))
        yield from request.result_needs(memory, partial(self._check_shards, height, OUT))
        return self.keys.model_copy(update={"per_core_m": height, "per_core_n": self._width})

    def plans(self, tensors: Arrangements, l1_room_bytes: int) -> Iterator[MatmulPlan]:
        request, problem, keys = self.request, self.request.problem, self.keys
        assert keys.per_core_m
        block = min(keys.per_core_m, problem.tiles("m")), self._width
        lhs, k_tiles = tensors["lhs"].layout, problem.tiles("k")
        own_keys = {key: getattr(keys, key) for key in GridKeys.model_fields}
        blocks = Blocks(
            request,
            BlockKeys.model_construct(**own_keys),
            block,
            lhs,
            tensors[OUTPUT].layout,
            is_only_share=problem.sizes["b"] * problem.tiles("m") == block[0],
            uses_lhs_in_place=lhs.in_l1_shards,
            usual_k_step=k_tiles if lhs.in_l1_shards else 1,
            least_steps_to_add_in_l1=_LEAST_STEPS_TO_ADD_IN_L1,
            holds_whole_share=True,
        )
        numbers = self._numbers(tensors, keys.per_core_m // block[0])
        shares = [Share(core, 0, 0, _NETWORKS) for core in numbers]
        for blocking in blocks.fitting(l1_room_bytes):
            feeds = [Feed((core,), (core,) * (k_tiles // blocking.k_step), 0) for core in numbers]
            split = BatchSplit(
                problem,
                blocks.numerics_for(blocking.k_step),
                blocking,
                shares,
                (feeds, feeds),
                blocks.size_bytes(block, blocking.k_step),
                fuse_batch=False,
                numbers=numbers,
            )
            settings = {
                "kind": self.kind,
                "grid": list(request.grid(keys.grid)),
                "per_core_m": keys.per_core_m,
                "per_core_n": block[1],
                "in0_block_w": blocking.k_step,
                "out_subblock_h": blocking.subblock[0],
                "out_subblock_w": blocking.subblock[1],
            }
            yield MatmulPlan(request.floor, tensors, request.whole, split, settings)

    @classmethod
    def variants(cls, request: MatmulRequest) -> Iterator[Settings]:
        """Yields the tallest blocks that fit, and those that give each core one or two."""
        problem, cores = request.problem, request.floor.hardware.dense_cores.count
        if problem.is_batched(RHS):
            yield {}
            rows, heights = problem.sizes["b"] * problem.tiles("m"), divisors(problem.tiles("m"))
            for blocks in (cores // 2, cores, 2 * cores):
                yield {"per_core_m": max((h for h in heights if h * blocks <= rows), default=1)}

    def shardings(self) -> Iterator[Settings]:
        yield {"layout": "height_sharded"}

    def fits_whole_matrices(self, room_bytes: int) -> bool:
        return self._fits(self.request.problem.tiles("m"), room_bytes)

    @property
    def _width(self) -> int:
        return self.keys.per_core_n or self.request.problem.tiles("n")

    @property
    def _rows(self) -> int:
        """Returns the rows of tiles in all batches together."""
        return max(self.request.problem.sizes["b"], 1) * self.request.problem.tiles("m")

    def _heights(self) -> list[int]:
        """Returns each `per_core_m` that divides a batch's rows, or takes whole batches."""
        rows = self.request.problem.tiles("m")
        return [h for h in divisors(self._rows) if rows % h == 0 or h % rows == 0]

    def _fits(self, height: int, room_bytes: int) -> bool:
        numerics, k_step = self.request.numerics, self.keys.in0_block_w or 1
        return buffer_bytes(numerics, height, self._width, k_step) <= room_bytes

    def _default_height(self, memories: Memories) -> int:
        """Returns the height of any shards, or else the most of a batch's rows that fit."""
        request, rows = self.request, self.request.problem.tiles("m")
        if (lhs := request.fixed_lhs(memories)) and lhs.in_l1_shards:
            if lhs.shard_pages[0] in self._heights():
                return lhs.shard_pages[0]
        elif sharded := l1_shards(request, memories):
            if shape := sharded[-1].shard_shape:
                return ceil_div(shape[0], TILE)
            cores = sharded[-1].shards or math.prod(
                sharded[-1].grid or request.grid(self.keys.grid)
            )
            return min(height for height in self._heights() if height * cores >= self._rows)
        fitting = (h for h in divisors(rows) if self._fits(h, memories.l1_room_bytes))
        return max(fitting, default=1)

    def _check_share(self, height: int) -> None:
        if height not in (heights := self._heights()):
            problem = f"{height} tiles neither divide a batch's rows nor make equal runs of batches"
            raise InputError(problem, f"use one of {heights}", "program.per_core_m")
        check_divides(self._width, "per_core_n", self.request.problem.tiles("n"), "N in tiles")

    def _memory_for(self, height: int, requested: Memory, operand: int) -> Memory:
        """Returns a shard for each share if shards by height are requested, or else plain tiles."""
        if not shards_l1(requested) or requested.layout != "height_sharded":
            return TILES
        width = self.request.problem.tiles("k" if operand == LHS else "n")
        grid = self.request.grid(self.keys.grid)
        if self._rows // height > math.prod(grid) or not self._can_shard(operand):
            return TILES
        shard_shape = height * TILE, width * TILE
        return Memory(
            buffer="l1", layout="height_sharded", shard_shape=shard_shape, grid=grid, pages="tiles"
        )

    def _can_shard(self, operand: int) -> bool:
        problem = self.request.problem
        is_whole = self._width == problem.tiles("n") and not problem.is_repeated(operand)
        return is_whole and problem.is_plain(operand)

    def _check_shards(self, height: int, operand: int, layout: Layout) -> None:
        if not layout.in_l1_shards:
            return
        if not self._can_shard(operand):
            problem = "shards in L1 need all of N on each core, and no transpose or broadcast"
            raise InputError(problem, "use layout: interleaved")
        if layout.shard_shape != (wanted := (height * TILE, layout.padded_shape[1])):
            raise InputError(
                f"batches are shared out in whole rows, so the reuse program needs shards of "
                f"{list(wanted)}, and not {list(layout.shard_shape)}",
                "use memory: {layout: height_sharded}, and leave per_core_m out",
            )

    def _numbers(self, tensors: Arrangements, blocks_per_share: int) -> dict[int, range]:
        """Deals the shares out in runs, to the holders of any shards or else column by column."""
        assert self.keys.per_core_m
        floor, (columns, rows) = self.request.floor, self.request.grid(self.keys.grid)
        shares = self._rows // self.keys.per_core_m * self.request.problem.tiles("n") // self._width
        layouts = (tensors[port].layout for port in ("lhs", "rhs", OUTPUT))
        whole_grid = tuple(floor.core_at(x, y) for x in range(columns) for y in range(rows))
        cores = next((each.holders for each in layouts if each.in_l1_shards), whole_grid)[:shares]
        each, extra = divmod(shares, len(cores))
        ends = [(n * each + min(n, extra)) * blocks_per_share for n in range(len(cores) + 1)]
        return dict(zip(cores, map(range, ends, ends[1:]), strict=True))
