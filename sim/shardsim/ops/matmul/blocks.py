"""How a multicast program cuts a core's share into blocks that fit its L1."""

import math
from dataclasses import dataclass, replace
from itertools import product

from shardsim.config.errors import CapacityError, InputError
from shardsim.config.integers import divisors, largest_divisor
from shardsim.ops.matmul.grid import Grid, fuses_batch
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.work import Blocking
from shardsim.tensors.dtypes import TILE, tile_bytes
from shardsim.tensors.layout import Layout


def buffer_bytes(numerics: Numerics, height: int, width: int, k_step: int, slots: int = 2) -> int:
    inputs = height * tile_bytes(numerics.lhs) + width * tile_bytes(numerics.rhs)
    bias = width * tile_bytes(numerics.bias) if numerics.bias else 0
    return slots * k_step * inputs + height * width * numerics.result_tile_bytes + bias


@dataclass(frozen=True)
class Blocks:
    grid: Grid
    lhs: Layout
    out: Layout

    @property
    def k_tiles(self) -> int:
        return self.grid.brief.problem.tiles("k")

    def numerics_for(self, k_step: int) -> Numerics:
        numerics = self.grid.brief.numerics
        least_steps = 3 if self.grid.kind == "mcast_2d" and not numerics.bias else 2
        adds_in_l1 = numerics.packer_l1_acc and self.k_tiles // k_step >= least_steps
        return replace(numerics, packer_l1_acc=adds_in_l1)

    def size_bytes(self, block: tuple[int, int], k_step: int) -> int:
        """A shard that is already on the core serves as its own buffer."""
        numerics, (height, width) = self.numerics_for(k_step), block
        once = (
            k_step == self.k_tiles and block == self.grid.per_core and fuses_batch(self.grid.brief)
        )
        slots = 1 if once else 2
        size = buffer_bytes(numerics, height, width, k_step, slots)
        if self.lhs.in_l1_shards and self.grid.sharding == "height_sharded":
            size -= slots * k_step * height * tile_bytes(numerics.lhs)
        if self.out.in_l1_shards:
            size -= height * width * tile_bytes(numerics.out)
        return size

    def choose(self, room_bytes: int) -> Blocking:
        """The given sizes, or the largest that fit: the block shrinks first, then the K step."""
        program = self.grid.brief.program
        blocks = sorted(product(self._sides(0), self._sides(1)), key=_size_order, reverse=True)
        k_steps = self._k_steps()
        for k_step, block in product(k_steps, blocks):
            if self.size_bytes(block, k_step) <= room_bytes:
                return Blocking(k_step, self.grid.per_core, block, self._subblock(block))
        block, k_step = blocks[-1], k_steps[-1]
        smaller = [d for d in self._legal_k_steps() if self.size_bytes(block, d) <= room_bytes]
        fix, key = "keep fewer or smaller tensors in L1", "program"
        if smaller:
            fix, key = f"use {smaller[-1]}, the largest that fits", "program.in0_block_w"
        elif program.out_block_h or program.out_block_w:
            every = product(divisors(self.grid.per_core[0]), divisors(self.grid.per_core[1]))
            if fitting := [b for b in every if self.size_bytes(b, k_step) <= room_bytes]:
                fix = "use out_block_h: {} and out_block_w: {}".format(
                    *max(fitting, key=_size_order)
                )
        raise CapacityError(
            f"with in0_block_w {k_step} and blocks of {list(block)} tiles, buffers need "
            f"{self.size_bytes(block, k_step):,} B of each core's L1, and {room_bytes:,} B are "
            "available",
            fix,
            key,
        )

    def _legal_k_steps(self) -> list[int]:
        held = self.lhs.shard_pages[1] if self.lhs.in_l1_shards else self.k_tiles
        return divisors(math.gcd(self.k_tiles, held))

    def _k_steps(self) -> list[int]:
        """Those to try, largest first."""
        brief, legal = self.grid.brief, self._legal_k_steps()
        if given := brief.program.in0_block_w:
            if given not in legal:
                problem = f"{given} does not divide K, which is {self.k_tiles} tiles"
                raise InputError(problem, f"use one of {legal}", "program.in0_block_w")
            return [given]
        usual = 2
        if self.grid.kind == "mcast_2d":
            columns = self.grid.size[0]
            usual = 1 if self.k_tiles % columns else self.k_tiles // columns
            usual = legal[-1] if self.lhs.in_l1_shards else usual
        # A matrix unit deeper than a tile would be mostly padding with TT-NN's small steps.
        depth = brief.site.hardware.dense_cores.array[0] // TILE
        return [d for d in reversed(legal) if d <= max(usual, 4 * depth if depth > 1 else 1)]

    def _sides(self, axis: int) -> list[int]:
        """The sizes that a block may have along one axis."""
        program, share = self.grid.brief.program, self.grid.per_core[axis]
        side, whole = "hw"[axis], f"per_core_{'mn'[axis]}"
        sides = divisors(share)
        if block := getattr(program, f"out_block_{side}"):
            _check_divides(block, f"out_block_{side}", share, whole)
            sides, share, whole = [block], block, f"out_block_{side}"
        if subblock := getattr(program, f"out_subblock_{side}"):
            _check_divides(subblock, f"out_subblock_{side}", share, whole)
        return [size for size in sides if size % (subblock or 1) == 0]

    def _subblock(self, block: tuple[int, int]) -> tuple[int, int]:
        brief = self.grid.brief
        given = brief.program.out_subblock_h, brief.program.out_subblock_w
        most = brief.numerics.dest_tiles
        sides = (
            [size] if size else divisors(whole) for size, whole in zip(given, block, strict=True)
        )
        shapes = [(h, w) for h, w in product(*sides) if h * w <= most]
        if not shapes:
            raise InputError(
                f"a subblock has at most {most} tiles" + " with fp32_acc" * brief.numerics.fp32_acc,
                f"use out_subblock_h: 1 and out_subblock_w: {largest_divisor(block[1], most)}",
                "program",
            )
        if self.out.in_l1_shards:
            shapes = [(h, w) for h, w in shapes if h == 1 or w == self.grid.per_core[1]]
        if not shapes:
            problem = "a sharded output needs subblocks one tile high, or as wide as per_core_n"
            raise InputError(problem, "use 1", "program.out_subblock_h")
        return max(shapes, key=_size_order)


def _size_order(shape: tuple[int, int]) -> tuple[int, int, int]:
    """Larger, then squarer, then wider."""
    return shape[0] * shape[1], min(shape), shape[1]


def _check_divides(part: int, key: str, whole: int, whole_key: str) -> None:
    if whole % part:
        problem = f"{part} does not divide {whole_key}, which is {whole}"
        raise InputError(problem, f"use one of {divisors(whole)}", ("program", key))
