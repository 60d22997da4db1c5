"""Holds the formats that a matmul reads, accumulates and writes, and counts their cycles."""

from dataclasses import dataclass

from shardsim.hardware import dense
from shardsim.hardware.arithmetic import arithmetic_of
from shardsim.hardware.dense import Stages
from shardsim.hardware.spec import FidelityName, Hardware
from shardsim.ops.functions import Activation
from shardsim.tensors.dtypes import DTypeName, tile_bytes


@dataclass(frozen=True)
class Numerics:
    hardware: Hardware
    lhs: DTypeName
    rhs: DTypeName
    out: DTypeName
    bias: DTypeName | None
    has_init: bool
    unsigned: bool
    fidelity: FidelityName
    fp32_acc: bool
    packer_l1_acc: bool
    activation: Activation | None
    always_has_final_pass: bool = False

    @property
    def has_final_pass(self) -> bool:
        """Tells whether the last step stores its sums too, for one more pass to finish."""
        return self.always_has_final_pass or self.bias is not None

    @property
    def dest_tiles(self) -> int:
        tiles = self.hardware.dense_cores.dest_tiles
        return tiles // 2 if self.fp32_acc else tiles

    @property
    def partial(self) -> DTypeName:
        """Returns the dtype that sums are stored in between K steps."""
        return arithmetic_of(self.hardware).partial_dtype(
            self.out, fp32_acc=self.fp32_acc, packer_l1_acc=self.packer_l1_acc
        )

    @property
    def partial_tile_bytes(self) -> int:
        """Returns the L1 for a tile of partial sums. In the output's dtype they share its room."""
        return tile_bytes(self.partial) if self.partial != self.out else 0

    @property
    def result_tile_bytes(self) -> int:
        """Returns the L1 for one tile of a block: its output, any init and any partial sum."""
        init = tile_bytes(self.out) if self.has_init else 0
        return tile_bytes(self.out) + init + self.partial_tile_bytes

    @property
    def passes(self) -> float:
        return dense.passes(self.hardware, self.fidelity, self.lhs, self.rhs)

    def reloads(self, *, last: bool) -> bool:
        """Tells whether a later step starts from the sum so far, rather than adding to it."""
        return not self.packer_l1_acc or (last and not self.has_final_pass)

    def step(self, tiles: tuple[int, int, int], *, first: bool, last: bool) -> Stages:
        """Returns the cost of one subblock in one K step, which is m x k by k x n tiles."""
        core, count = self.hardware.dense_cores, tiles[0] * tiles[2]
        stages = dense.multiply(core, tiles, self.lhs, self.rhs, self.passes)
        if first and self.has_init:
            stages += dense.load(core, count, self.out)
        if not first and self.reloads(last=last):
            stages += dense.load(core, count, self.partial) + Stages(math=core.reload_cycles)
        if last and not self.has_final_pass:
            return stages + self._finish(count)
        adding = not first and not self.reloads(last=last)
        return stages + dense.pack(core, count, self.partial, adding=adding)

    def final_pass(self, tiles: int) -> Stages:
        core = self.hardware.dense_cores
        loads = dense.load(core, tiles, self.partial)
        if self.bias:
            loads += dense.load(core, tiles, self.bias)
        return loads + self._finish(tiles)

    def final_pass_of_one_tile(self) -> Stages:
        """Returns the cost of a tile in a loop that sets the matrix unit up only once."""
        core, stages = self.hardware.dense_cores, self.final_pass(1)
        handing_over = max(stages.unpack, core.subblock_cycles)
        return Stages(stages.unpack, handing_over + self._finish(1).math, stages.pack)

    def rearrange(self, tiles: int, dtype: DTypeName) -> Stages:
        """Returns the cost of a pass that transposes tiles, or spreads one row over each."""
        core = self.hardware.dense_cores
        return dense.load(core, tiles, dtype) + dense.pack(core, tiles, dtype)

    def _finish(self, tiles: int) -> Stages:
        core = self.hardware.dense_cores
        cycles = self.activation.cycles_per_tile(core) if self.activation else 0
        return Stages(math=tiles * cycles) + dense.pack(core, tiles, self.out)
