"""Runs `embedding_backward` on dense cores, as TT-NN does it.

A core owns some tile columns and sees every id. It zeroes its part of the output. Then, for each
group of 32 ids, it reads, changes and writes back whole tiles of every tile row that they name.
With several chips, each sums its own share of the ids into its own copy.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Self

import numpy as np

from shardsim.config.integers import ceil_div
from shardsim.hardware import dense
from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.common import check_buffers, runs, split_work
from shardsim.ops.embedding.dense_forward import id_run
from shardsim.ops.embedding.gradient import Gradient
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, Port, PortValues, Summary, Tensors
from shardsim.runtime.kernel import Kernel, Steps
from shardsim.runtime.launch import Launch
from shardsim.tensors.dtypes import TILE, tile_bytes
from shardsim.tensors.values import Values

_INSTRUCTIONS_PER_MATCH = 16  # to add one row within a tile


@dataclass(frozen=True, eq=False)
class DenseBackward(Plan):
    gradient: Gradient
    shares: dict[int, range]  # the columns of tiles that each core owns
    buffer_bytes: int

    @classmethod
    def of(
        cls, floor: FloorPlan, tensors: Arrangements, gradient: Gradient, l1_room_bytes: int
    ) -> Self:
        shares = split_work(floor, ceil_div(gradient.type.columns, TILE))
        per_column = tile_bytes(tensors["in_grad"].type.dtype) + 2 * tile_bytes(gradient.type.dtype)
        buffer_bytes = max(map(len, shares.values())) * per_column
        check_buffers(buffer_bytes, l1_room_bytes)
        return cls(floor, tensors, gradient, shares, buffer_bytes)

    def summarize(self) -> Summary:
        return Summary(
            tuple(self.shares),
            flops=self.gradient.flops,
            l1_buffer_bytes=self.buffer_bytes,
            requests=2 * self.gradient.flops // TILE,
            host_bytes=self.gradient.host_bytes,
        )

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        issue_cycles = self.hardware.dense_cores.issue_cycles.embedding
        for chip, core in product(launch.chips, self.shares):
            launch.work_planned += len(self._groups(chip))
            function = partial(self._accumulate, launch, tensors)
            launch.start(chip, core, "compute", function, share=1, issue_cycles=issue_cycles)

    def compute(self, values: PortValues) -> dict[Port, Values]:
        groups = [group for chip in range(self.hardware.chips) for group in self._groups(chip)]
        seen = np.concatenate([np.zeros(0, np.int64), *map(np.array, groups)])
        positions = np.intersect1d(seen, self.gradient.positions)
        columns = list(map(self._columns, self.shares))
        return {OUTPUT: self.gradient.summed(values["in_grad"], positions, columns)}

    def _columns(self, core: int) -> range:
        tiles = self.shares[core]
        return range(self.gradient.type.columns)[tiles.start * TILE : tiles.stop * TILE]

    def _groups(self, chip: int) -> list[range]:
        """Returns the positions of each group of ids that a chip handles."""
        positions = range(len(self.gradient.ids))
        share = ceil_div(len(positions), self.hardware.chips)
        return runs(positions[chip * share : (chip + 1) * share], TILE)

    def _accumulate(self, launch: Launch, tensors: Tensors, kernel: Kernel) -> Steps:
        """Returns once this core's columns of the output are complete."""
        ids, padding = self.gradient.ids.tolist(), self.gradient.padding
        share, columns = self.shares[kernel.core], self._columns(kernel.core)
        tiles = tensors[OUTPUT].tiles[:, share.start : share.stop]
        yield kernel.write_and_wait(tiles.reshape(-1, 3))
        for group in self._groups(kernel.chip):
            yield kernel.read_and_wait(id_run(tensors["input"], kernel.chip, group.start, TILE))
            yield kernel.read_and_wait(
                tensors["in_grad"].region_from(kernel.chip, np.array(group), columns)
            )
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
        """Returns the time of two unpacks, a scan of the 32 ids and a pack, one after another."""
        core, out = self.hardware.dense_cores, self.gradient.type.dtype
        stages = (
            dense.load(core, 1, self.tensors["in_grad"].type.dtype),
            dense.load(core, 1, out),
            dense.pack(core, 1, out),
        )
        return TILE + sum(stage.cycles for stage in stages)
