"""`embedding_backward` on dense cores, as TT-NN does it.

A core owns some tile columns and sees every id. It zeroes its part of the output. Then, for each
group of 32 ids, it reads, changes and writes back whole tiles of every tile row that they name.
With several chips, each sums its own share of the ids into its own copy.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from shardsim.config.integers import ceil_div
from shardsim.hardware import dense
from shardsim.ops.base import ROWS, TILES, Expected, Facts, Plan, Site, Tensors
from shardsim.ops.common import split_work
from shardsim.ops.embedding.dense_forward import id_run
from shardsim.ops.embedding.gradient import Gradient
from shardsim.ops.regions import batch_axis, buffer_room, runs
from shardsim.tensors.dtypes import TILE, tile_bytes
from shardsim.tensors.memory import Memory
from shardsim.tensors.values import Values

if TYPE_CHECKING:
    from shardsim.hardware.kernel import Kernel, Steps
    from shardsim.hardware.launch import Launch

_INSTRUCTIONS_PER_MATCH = 16  # to add one row within a tile


class DenseBackward(Plan):
    def __init__(self, site: Site, gradient: Gradient, input: str, memory: Memory) -> None:
        self.hardware, self.gradient = site.hardware, gradient
        self.index = site.operand(input, ROWS)
        grad_axis = batch_axis(site.type_of(gradient.in_grad))
        self.grad = site.operand(gradient.in_grad, TILES, split_axis=grad_axis)
        self.out = site.output(gradient.type, memory.model_copy(update={"pages": "tiles"}))
        self.shares = split_work(site.floor, ceil_div(gradient.type.columns, TILE))
        per_column = tile_bytes(self.grad.type.dtype) + 2 * tile_bytes(gradient.type.dtype)
        self.buffer_bytes = max(map(len, self.shares.values())) * per_column
        buffer_room(site, self.shares, self.buffer_bytes)

    @property
    def facts(self) -> Facts:
        chosen = {"engine": "dense", "accumulate": self.gradient.accumulate}
        flops = len(self.gradient.positions) * self.gradient.type.columns
        return Facts(
            tuple(self.shares),
            chosen,
            flops,
            self.buffer_bytes,
            requests=2 * flops // TILE,
            host_bytes=self.gradient.host_bytes,
        )

    def kernels(self, launch: "Launch") -> None:
        issue_cycles = self.hardware.dense_cores.issue_cycles.embedding
        for chip, core in product(launch.chips, self.shares):
            launch.work_planned += len(self._groups(chip))
            program = partial(self._accumulate, launch)
            launch.start(chip, core, "compute", program, share=1, issue_cycles=issue_cycles)

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        groups = [group for chip in range(self.hardware.chips) for group in self._groups(chip)]
        seen = np.concatenate([np.zeros(0, np.int64), *map(np.array, groups)])
        positions = np.intersect1d(seen, self.gradient.positions)
        return self.gradient.values(tensors, positions, list(map(self._columns, self.shares)))

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        return self.gradient.reference(tensors)

    def _columns(self, core: int) -> range:
        tiles = self.shares[core]
        return range(self.gradient.type.columns)[tiles.start * TILE : tiles.stop * TILE]

    def _groups(self, chip: int) -> list[range]:
        """The positions of each group of ids that a chip handles."""
        positions = range(len(self.gradient.ids))
        share = ceil_div(len(positions), self.hardware.chips)
        return runs(positions[chip * share : (chip + 1) * share], TILE)

    def _accumulate(self, launch: "Launch", kernel: "Kernel") -> "Steps":
        """Returns once this core's columns of the output are complete."""
        ids, padding = self.gradient.ids.tolist(), self.gradient.padding
        share, columns = self.shares[kernel.core], self._columns(kernel.core)
        tiles = self.out.tiles[:, share.start : share.stop]
        yield kernel.write_and_wait(tiles.reshape(-1, 3))
        for group in self._groups(kernel.chip):
            yield kernel.read_and_wait(id_run(self.index, kernel.chip, group.start, TILE))
            yield kernel.read_and_wait(self.grad.region_from(kernel.chip, np.array(group), columns))
            matches = Counter(ids[at] // TILE for at in group if ids[at] != padding)
            for tile_row, count in matches.items():
                yield kernel.read_and_wait(tiles[tile_row])
                yield kernel.work(
                    len(share) * (self._tile_cycles + count * _INSTRUCTIONS_PER_MATCH)
                )
                yield kernel.write_and_wait(tiles[tile_row])
            launch.work_done += 1

    @cached_property
    def _tile_cycles(self) -> float:
        """Two unpacks, a scan of the 32 ids and a pack, one after another."""
        core, out = self.hardware.dense_cores, self.gradient.type.dtype
        stages = (
            dense.load(core, 1, self.grad.type.dtype),
            dense.load(core, 1, out),
            dense.pack(core, 1, out),
        )
        return TILE + sum(stage.cycles for stage in stages)
