"""Counts the cycles that a dense core takes to unpack, multiply, transform and pack tiles.

Results build up in "dest", the destination registers. A subblock is the tiles that fit there.
"""

from dataclasses import dataclass
from typing import get_args

from shardsim.config.integers import round_up
from shardsim.hardware.arithmetic import arithmetic_of
from shardsim.hardware.spec import DenseCores, FidelityName, Hardware
from shardsim.tensors.dtypes import TILE, DTypeName, tile_bytes
from shardsim.tensors.layout import Layout


@dataclass(frozen=True)
class Stages:
    """Holds the cycles of a core's three stages for one subblock. The stages run side by side."""

    unpack: float = 0
    math: float = 0
    pack: float = 0

    def __add__(self, other: "Stages") -> "Stages":
        return Stages(self.unpack + other.unpack, self.math + other.math, self.pack + other.pack)

    @property
    def cycles(self) -> float:
        """Returns the cycles of the slowest stage, which sets the pace."""
        return max(self.unpack, self.math, self.pack)

    @property
    def drain_cycles(self) -> float:
        """Returns the cycles left once the slowest stage has finished, if nothing follows."""
        return min(max(self.unpack, self.math), self.pack)


def passes(hardware: Hardware, fidelity: FidelityName, *dtypes: DTypeName) -> float:
    """Returns how many times the matrix unit goes over each product."""
    if arithmetic_of(hardware).has_fidelity:
        return 1 + get_args(FidelityName).index(fidelity)
    return max(hardware.dense_cores.passes.get(dtype, 1) for dtype in dtypes)


def multiply(
    core: DenseCores, tiles: tuple[int, int, int], lhs: DTypeName, rhs: DTypeName, passes: float
) -> Stages:
    """Returns the cost of adding the product of m x k and k x n tiles into dest.

    Each input tile is unpacked once.
    """
    m, k, n = tiles
    macs = round_up(k * TILE, core.array[0]) * padded_results(core, m, n)
    set_up = core.product_cycles + passes * core.pass_cycles
    math = macs * passes / core.macs_per_cycle + m * k * n * set_up
    input_bytes = k * (m * tile_bytes(lhs) + n * tile_bytes(rhs))
    return Stages(input_bytes / core.unpack_bytes_per_cycle, math + core.subblock_cycles)


def padded_results(core: DenseCores, rows: int, columns: int) -> int:
    """Returns how many values the matrix unit makes for so many rows and columns of tiles.

    The operand that stays in the array is padded to its width. That is whichever wastes less.
    """
    height, width, side = rows * TILE, columns * TILE, core.array[1]
    return min(height * round_up(width, side), width * round_up(height, side))


def tile_issue_cycles(core: DenseCores, layout: Layout) -> float:
    """Returns what a matmul's software spends on asking for one tile of a tensor."""
    costs, holders = core.issue_cycles, len(layout.holders)
    if layout.sharded:  # in DRAM a shard's tiles follow each other, so no address is worked out
        return costs.dram_read if layout.buffer == "dram" else costs.matmul
    # Finding a tile's holder takes a mask if they number a power of two, and else a division.
    return costs.matmul + (costs.uneven_interleave if holders.bit_count() > 1 else 0)


def load(core: DenseCores, tiles: int, dtype: DTypeName) -> Stages:
    """Returns the cost of copying tiles from L1 into dest, which also holds the matrix unit."""
    cycles = tiles * tile_bytes(dtype) / core.unpack_bytes_per_cycle
    return Stages(cycles, cycles + core.subblock_cycles)


def vector(core: DenseCores, tiles: float, instructions: float) -> Stages:
    """Returns the cost of running that many vector instructions on every value of the tiles."""
    return Stages(math=tiles * instructions * TILE * TILE / core.vector_lanes)


def pack(core: DenseCores, tiles: int, dtype: DTypeName, *, adding: bool = False) -> Stages:
    """Returns the cost of storing tiles from dest to L1, or of adding them to what is there."""
    rate = core.pack_add_bytes_per_cycle if adding else core.pack_bytes_per_cycle
    return Stages(pack=tiles * tile_bytes(dtype) / rate)
