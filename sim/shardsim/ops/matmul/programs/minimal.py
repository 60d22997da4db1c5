"""Defines the `minimal` program, which passes blocks along chains of cores rather than multicast.

Its blocks need not divide anything, and it writes one block of results while it computes the next.
"""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice, product

from shardsim.config.errors import CapacityError, InputError
from shardsim.config.integers import ceil_div, round_up
from shardsim.ops.context import TILES, Memories, Need
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.matmul.programs.base import MatmulRequest, Program, Settings
from shardsim.ops.matmul.programs.blocks import check_divides, subblocks
from shardsim.ops.matmul.programs.keys import BlockKeys
from shardsim.ops.matmul.split import Blocking, ChainSplit, Feed, Share
from shardsim.ops.plan import Arrangements
from shardsim.tensors.dtypes import TILE, tile_bytes
from shardsim.tensors.layout import Layout

_USUAL_SIDE = 8  # of TT-NN's blocks, along M, K and N
_K_STEPS = (2, 4, 8, 16, 32, 64)
_HALVINGS_TRIED = 6  # of a block, from the largest that fits

Pair = tuple[int, int]


class Minimal(Program[BlockKeys]):
    kind = "minimal"
    key_class = BlockKeys

    def layouts(self, memories: Memories) -> Generator[Need, Layout, BlockKeys]:
        request = self.request
        if error := _refusal(request):
            raise error
        yield request.lhs_need(TILES)
        yield from request.weight_needs()
        yield from request.result_needs(request.memory.filled_from(TILES))
        return self.keys

    def plans(self, tensors: Arrangements, l1_room_bytes: int) -> Iterator[MatmulPlan]:
        request, keys = self.request, self.keys
        shares, feeds = self._chains()
        for k_step, block in self._fitting(l1_room_bytes):
            blocking = Blocking(k_step, self._per_core, block, self._subblock(block))
            size_bytes = self._size_bytes(k_step, block)
            split = ChainSplit(
                request.problem,
                self._numerics,
                blocking,
                shares,
                feeds,
                size_bytes,
                is_transposed=self._is_transposed,
            )
            settings = {"kind": self.kind, "grid": list(request.grid(keys.grid))} | blocking.keys
            yield MatmulPlan(request.floor, tensors, request.whole, split, settings)

    @classmethod
    def variants(cls, request: MatmulRequest) -> Iterator[Settings]:
        if not _refusal(request):
            yield {}

    @cached_property
    def _numerics(self) -> Numerics:
        """Returns the numerics of a packer that adds every step into L1, whatever the flags say."""
        return replace(self.request.numerics, packer_l1_acc=True, always_has_final_pass=True)

    @cached_property
    def _is_transposed(self) -> bool:
        """Tells whether M, which is then the longer side, lies along the grid's columns."""
        sizes = self.request.problem.sizes
        return sizes["b"] * sizes["m"] > sizes["n"]

    @cached_property
    def _counts(self) -> Pair:
        """Returns how many shares there are down and across the output."""
        columns, rows = self.request.grid(self.keys.grid)
        return (columns, rows) if self._is_transposed else (rows, columns)

    @cached_property
    def _per_core(self) -> Pair:
        problem = self.request.problem
        tiles = max(problem.sizes["b"], 1) * problem.tiles("m"), problem.tiles("n")
        height, width = map(ceil_div, tiles, self._counts)
        return height, width

    def _chains(self) -> tuple[list[Share], tuple[list[Feed], list[Feed]]]:
        """Returns every core's share, even one of mere padding, and the chains of both operands.

        A chain runs the way that its network does: leftward round a row, or down a column.
        """
        floor, (columns, rows) = self.request.floor, self.request.grid(self.keys.grid)
        in_rows, in_columns = (RHS, LHS) if self._is_transposed else (LHS, RHS)
        row_side, column_side = self._per_core[in_rows], self._per_core[in_columns]
        leftward = [0, *range(columns - 1, 0, -1)]
        lines = {
            in_rows: [([floor.core_at(x, y) for x in leftward], y * row_side) for y in range(rows)],
            in_columns: [
                ([floor.core_at(x, y) for y in range(rows)], x * column_side)
                for x in range(columns)
            ],
        }
        lhs, rhs = (
            [Feed(tuple(cores), (cores[0],), start) for cores, start in lines[operand]]
            for operand in (LHS, RHS)
        )
        row_of, column_of = (
            {core: feed.start for feed in feeds for core in feed.receivers} for feeds in (lhs, rhs)
        )
        networks = (0, 1) if self._is_transposed else (1, 0)
        shares = [Share(core, row_of[core], column_of[core], networks) for core in sorted(row_of)]
        return shares, (lhs, rhs)

    def _size_bytes(self, k_step: int, block: Pair) -> int:
        numerics, (height, width) = self._numerics, block
        inputs = k_step * (height * tile_bytes(numerics.lhs) + width * tile_bytes(numerics.rhs))
        results = height * width * tile_bytes(numerics.out)
        bias = width * tile_bytes(numerics.bias) if numerics.bias else 0
        return 2 * (inputs + results) + height * width * tile_bytes(numerics.partial) + bias

    def _fitting(self, room_bytes: int) -> list[tuple[int, Pair]]:
        """Returns the K steps and blocks to try, with TT-NN's own first if those fit."""
        keys, k_tiles = self.keys, self.request.problem.tiles("k")
        usual = keys.in0_block_w or _USUAL_SIDE, self._as_given((_USUAL_SIDE, _USUAL_SIDE))
        found = [usual] if self._size_bytes(*usual) <= room_bytes else []
        depth = ceil_div(self.request.floor.hardware.dense_cores.array[0], TILE)
        even = (round_up(ceil_div(k_tiles, ceil_div(k_tiles, most)), depth) for most in _K_STEPS)
        k_steps = {keys.in0_block_w or min(k_step, k_tiles) for k_step in even}
        for k_step in sorted(k_steps, key=lambda each: abs(each - _USUAL_SIDE)):
            blocks = map(self._as_given, self._halvings())
            fitting = (block for block in blocks if self._size_bytes(k_step, block) <= room_bytes)
            found += product([k_step], islice(fitting, _HALVINGS_TRIED))
        if not found:
            k_step, block = min(k_steps), self._as_given((1, 1))
            raise CapacityError(
                f"with in0_block_w {k_step} and blocks of {list(block)} tiles, buffers need "
                f"{self._size_bytes(k_step, block):,} B of each core's L1, and {room_bytes:,} B "
                "are available",
                "leave in0_block_w and the blocks' sizes out, or keep fewer tensors in L1",
                "program",
            )
        return list(dict.fromkeys(found))

    def _halvings(self) -> Iterator[Pair]:
        """Yields the whole share, and then blocks with the longer side halved each time."""
        height, width = self._per_core
        unit = ceil_div(self.request.floor.hardware.dense_cores.array[1], TILE)
        while True:
            yield height, min(round_up(width, unit), self._per_core[1])
            if height == width == 1:
                return
            if height >= width:
                height = ceil_div(height, 2)
            else:
                width = ceil_div(width, 2)

    def _as_given(self, block: Pair) -> Pair:
        """Returns a block with the sides that the keys give, and in whole subblocks of theirs."""
        keys = self.keys
        height = keys.out_block_h or round_up(block[0], keys.out_subblock_h or 1)
        return height, keys.out_block_w or round_up(block[1], keys.out_subblock_w or 1)

    def _subblock(self, block: Pair) -> Pair:
        given = self.keys.out_subblock_h, self.keys.out_subblock_w
        for side, part, whole in zip("hw", given, block, strict=True):
            check_divides(part or 1, f"out_subblock_{side}", whole, f"out_block_{side}")
        return subblocks(self._numerics, block, given, prefers_wide=not self._is_transposed)[0]


def _refusal(request: MatmulRequest) -> InputError | None:
    """Returns why the program cannot run a problem whatever its settings, if it cannot."""
    problem, fix = request.problem, "use kind: mcast_2d"
    if problem.is_batched(RHS) or problem.is_repeated(LHS):
        return InputError("minimal takes only one rhs for all batches", fix, "program.kind")
    if not (problem.is_plain(LHS) and problem.is_plain(OUT) and "n" in problem.maps[RHS]):
        return InputError(
            "minimal can transpose only rhs, and broadcast nothing", fix, "program.kind"
        )
    if request.numerics.has_init:
        return InputError("minimal takes no init", fix, "program.kind")
    return None
