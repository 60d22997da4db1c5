"""Cuts a core's share into blocks that fit its L1."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product

from shardsim.config.errors import CapacityError, InputError
from shardsim.config.integers import divisors, largest_divisor
from shardsim.hardware.dense import padded_results
from shardsim.ops.matmul.numerics import Numerics
from shardsim.ops.matmul.programs.base import MatmulRequest
from shardsim.ops.matmul.programs.keys import BlockKeys
from shardsim.ops.matmul.split import Blocking
from shardsim.tensors.dtypes import tile_bytes
from shardsim.tensors.layout import Layout

_BLOCKS_TRIED = 3  # for each K step, from the largest that fits

Pair = tuple[int, int]


def buffer_bytes(numerics: Numerics, height: int, width: int, k_step: int, slots: int = 2) -> int:
    inputs = height * tile_bytes(numerics.lhs) + width * tile_bytes(numerics.rhs)
    bias = width * tile_bytes(numerics.bias) if numerics.bias else 0
    return slots * k_step * inputs + height * width * numerics.result_tile_bytes + bias


@dataclass(frozen=True)
class Blocks:
    request: MatmulRequest
    keys: BlockKeys
    per_core: Pair
    lhs: Layout
    out: Layout
    is_only_share: bool  # whether a core has no other share to go on to, as in another batch
    uses_lhs_in_place: bool  # whether each core's own shard of lhs is all that it needs of it
    usual_k_step: int
    least_steps_to_add_in_l1: int
    holds_whole_share: bool = False  # whether the program knows no smaller blocks

    @property
    def k_tiles(self) -> int:
        return self.request.problem.tiles("k")

    def numerics_for(self, k_step: int) -> Numerics:
        numerics = self.request.numerics
        has_enough_steps = self.k_tiles // k_step >= self.least_steps_to_add_in_l1
        return numerics if has_enough_steps else replace(numerics, packer_l1_acc=False)

    def size_bytes(self, block: Pair, k_step: int) -> int:
        """Returns the L1 that buffers need. A shard on the core serves as its own buffer."""
        numerics, (height, width) = self.numerics_for(k_step), block
        is_read_once = k_step == self.k_tiles and block == self.per_core and self.is_only_share
        slots = 1 if is_read_once else 2
        size = buffer_bytes(numerics, height, width, k_step, slots)
        if self.uses_lhs_in_place:
            size -= slots * k_step * height * tile_bytes(numerics.lhs)
        has_partial_sums = k_step < self.k_tiles or numerics.has_final_pass
        if not has_partial_sums and not numerics.hardware.runs_ttnn:  # TT-NN reserves it even so
            size -= height * width * numerics.partial_tile_bytes
        if self.out.in_l1_shards:
            size -= height * width * tile_bytes(numerics.out)
        return size

    def fitting(self, room_bytes: int) -> Iterator[Blocking]:
        """Yields the largest blocks that fit with each K step, keeping to any given sizes."""
        blocks = sorted(
            product(self._sides(0), self._sides(1)), key=self._block_order, reverse=True
        )
        k_steps, has_any = self._k_steps(), False
        for k_step in k_steps:
            fitting = (block for block in blocks if self.size_bytes(block, k_step) <= room_bytes)
            for block in islice(fitting, _BLOCKS_TRIED):
                has_any = True
                yield Blocking(k_step, self.per_core, block, self._subblock(block))
        if not has_any:
            raise self._refusal(min(blocks, key=_size_order), min(k_steps), room_bytes)

    def _block_order(self, block: Pair) -> tuple[int, ...]:
        """Ranks by size, except that TT-NN fills a shard only in whole rows or a row at a time."""
        is_in_rows = block[0] == 1 or block[1] == self.per_core[1]
        needs_rows = self.out.in_l1_shards and self.request.floor.hardware.runs_ttnn
        return is_in_rows or not needs_rows, *_size_order(block)

    def _refusal(self, block: Pair, k_step: int, room_bytes: int) -> CapacityError:
        smaller = [d for d in self._legal_k_steps() if self.size_bytes(block, d) <= room_bytes]
        fix, key = "keep fewer or smaller tensors in L1", "program"
        if smaller:
            fix, key = f"use {smaller[-1]}, the largest that fits", "program.in0_block_w"
        elif self.holds_whole_share:
            fix = "use a smaller per_core_m, or kind: mcast_2d"
        elif self.keys.out_block_h or self.keys.out_block_w:
            every = product(divisors(self.per_core[0]), divisors(self.per_core[1]))
            if fitting := [b for b in every if self.size_bytes(b, k_step) <= room_bytes]:
                fix = "use out_block_h: {} and out_block_w: {}".format(
                    *max(fitting, key=_size_order)
                )
        return CapacityError(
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
        """Returns TT-NN's K step, then the narrower ones that it falls back on, then the rest."""
        legal = self._legal_k_steps()
        if given := self.keys.in0_block_w:
            if given not in legal:
                problem = f"{given} does not divide K, which is {self.k_tiles} tiles"
                raise InputError(problem, f"use one of {legal}", "program.in0_block_w")
            return [given]
        usual = self.usual_k_step
        return sorted(legal, key=lambda step: (step > usual, abs(step - usual)))

    def _sides(self, axis: int) -> list[int]:
        """Returns the sizes that a block may have along one axis."""
        share, side, whole = self.per_core[axis], "hw"[axis], f"per_core_{'mn'[axis]}"
        sides = [share] if self.holds_whole_share else divisors(share)
        if block := getattr(self.keys, f"out_block_{side}"):
            check_divides(block, f"out_block_{side}", share, whole)
            sides, share, whole = [block], block, f"out_block_{side}"
        if subblock := getattr(self.keys, f"out_subblock_{side}"):
            check_divides(subblock, f"out_subblock_{side}", share, whole)
        return [size for size in sides if size % (subblock or 1) == 0]

    def _subblock(self, block: Pair) -> Pair:
        given = self.keys.out_subblock_h, self.keys.out_subblock_w
        shapes = subblocks(self.request.numerics, block, given)
        if self.out.in_l1_shards:
            shapes = [(h, w) for h, w in shapes if h == 1 or w == self.per_core[1]]
        if not shapes:
            problem = "a sharded output needs subblocks one tile high, or as wide as per_core_n"
            raise InputError(problem, "use 1", "program.out_subblock_h")
        return shapes[0]


def subblocks(
    numerics: Numerics,
    block: Pair,
    given: tuple[int | None, int | None],
    *,
    prefers_wide: bool = False,
) -> list[Pair]:
    """Returns the subblocks that divide a block and fit dest, in TT-NN's order of preference.

    Where the matrix unit is wider than a tile, those that fill it best come first.
    """
    most, core = numerics.dest_tiles, numerics.hardware.dense_cores
    sides = ([size] if size else divisors(whole) for size, whole in zip(given, block, strict=True))
    shapes = [(h, w) for h, w in product(*sides) if h * w <= most]
    if not shapes:
        reason = " with fp32_acc" if numerics.fp32_acc else ""
        raise InputError(
            f"a subblock has at most {most} tiles{reason}",
            f"use out_subblock_h: 1 and out_subblock_w: {largest_divisor(block[1], most)}",
            "program",
        )

    def order(shape: Pair) -> tuple[float, ...]:
        filled = math.prod(shape) / padded_results(core, *shape)
        # A subblock is written at once, and one column of tiles may lie in very few channels.
        is_spread = shape[1] > 1 or numerics.hardware.runs_ttnn
        return filled, is_spread, shape[0] * shape[1], min(shape), shape[prefers_wide]

    return sorted(shapes, key=order, reverse=True)


def _size_order(shape: Pair) -> tuple[int, int, int]:
    """Returns a sort key that ranks a larger shape higher, then a squarer, then a wider one."""
    return shape[0] * shape[1], min(shape), shape[1]


def check_divides(part: int, key: str, whole: int, whole_key: str) -> None:
    if whole % part:
        problem = f"{part} does not divide {whole_key}, which is {whole}"
        raise InputError(problem, f"use one of {divisors(whole)}", ("program", key))
