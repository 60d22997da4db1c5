"""How a tensor is spread over a mesh of chips.

Along each axis of the mesh, a tensor is either replicated or sharded along one of its own axes.
Chips are numbered through the mesh with its first axis moving fastest.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from shardsim.config.integers import ceil_div
from shardsim.tensors.dtypes import Ints

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Shard:
    """Deals one axis of a tensor out to chips.

    Each chip gets one equal block. With `run`, the chips instead take turns at that many rows,
    which is how sparse cores hold a table.
    """

    axis: int
    run: int | None = None


@dataclass(frozen=True)
class Cut:
    """All the mesh axes that shard one tensor axis, taken together."""

    run: int | None
    offsets: tuple[int, ...]  # for each part, what its holders' coordinates add to a chip's number
    parts_by_chip: tuple[int, ...]

    def part_length(self, length: int) -> int:
        return ceil_div(length, len(self.offsets))

    def to_whole(self, length: int, chip: int, indices: Ints) -> Ints:
        """Returns where indices into a chip's part lie along the whole axis."""
        run = self.run or self.part_length(length)
        turn, within = np.divmod(indices, run)
        whole: Ints = (turn * len(self.offsets) + self.parts_by_chip[chip]) * run + within
        return whole

    def to_part(self, length: int, indices: Ints) -> tuple[Ints, Ints]:
        """Returns which part holds each index of the whole axis, and the index within that part."""
        run = self.run or self.part_length(length)
        runs, within = np.divmod(indices, run)
        turn, part = np.divmod(runs, len(self.offsets))
        # The last turn can overshoot an equal share by a few rows, which wrap round.
        return part, (turn * run + within) % self.part_length(length)

    def chips_ahead(self, chip: int, parts: Ints) -> Ints:
        """Returns what to add to a chip's number to reach the nearest holder of each part."""
        ahead: Ints = np.array(self.offsets)[parts] - self.offsets[self.parts_by_chip[chip]]
        return ahead


@dataclass(frozen=True)
class Placement:
    mesh: Shape  # how many chips lie along each axis
    shards: tuple[Shard | None, ...]  # one for each axis of the mesh, or None to replicate

    @classmethod
    def over_all_chips(cls, mesh: Shape, shard: Shard | None) -> Self:
        return cls(mesh, (shard,) * len(mesh))

    @cached_property
    def chips(self) -> int:
        return math.prod(self.mesh)

    @property
    def is_divisible(self) -> bool:
        """Tells whether more chips would each hold less of the tensor."""
        return any(self.shards)

    @cached_property
    def cuts(self) -> dict[int, Cut]:
        """Returns the cut of each tensor axis that has one. Equal cuts mean equal placements."""
        mesh_axes: dict[Shard, list[int]] = {}
        for mesh_axis, shard in enumerate(self.shards):
            if shard and self.mesh[mesh_axis] > 1:
                mesh_axes.setdefault(shard, []).append(mesh_axis)
        return {shard.axis: self._cut(shard, axes) for shard, axes in mesh_axes.items()}

    def part_shape(self, shape: Shape) -> Shape:
        """Returns the shape that each chip sets aside, which the last chips may not fill."""
        return tuple(
            self.cuts[axis].part_length(length) if axis in self.cuts else length
            for axis, length in enumerate(shape)
        )

    def to_whole(self, shape: Shape, chip: int, rows: Ints, columns: range) -> tuple[Ints, range]:
        """Returns where rows and columns of a chip's part lie in the whole, less any past it."""
        if cut := self.cuts.get(len(shape) - 1):
            first = cut.parts_by_chip[chip] * cut.part_length(shape[-1])
            columns = range(first + columns.start, min(first + columns.stop, shape[-1]))
        if row_cuts := self._row_cuts(shape):
            indices = np.array(np.unravel_index(rows, self.part_shape(shape)[:-1]))
            for axis, cut in row_cuts.items():
                indices[axis] = cut.to_whole(shape[axis], chip, indices[axis])
            inside = (shape[:-1] > indices.T).all(axis=1)
            rows = np.ravel_multi_index(tuple(indices[:, inside]), shape[:-1])
        return rows, columns

    def to_parts(
        self, shape: Shape, chip: int, rows: Ints, columns: range
    ) -> Iterator[tuple[int, Ints, range]]:
        """Yields where a chip finds rows and columns of the whole tensor.

        Each item is how many chips ahead the holder is, and the rows and columns of its part.
        """
        by_rows = self._row_holders(shape, chip, rows)
        by_columns = self._column_holders(shape, chip, columns)
        for (down, own_rows), (across, own_columns) in product(by_rows, by_columns):
            yield (down + across) % self.chips, own_rows, own_columns

    def _cut(self, shard: Shard, mesh_axes: list[int]) -> Cut:
        coordinates = np.array(np.unravel_index(np.arange(self.chips), self.mesh, order="F"))
        lengths = [self.mesh[axis] for axis in mesh_axes]
        parts = np.ravel_multi_index(tuple(coordinates[mesh_axes]), lengths, order="F")
        _, first_holders = np.unique(parts, return_index=True)
        return Cut(shard.run, tuple(first_holders.tolist()), tuple(parts.tolist()))

    def _row_cuts(self, shape: Shape) -> dict[int, Cut]:
        return {axis: cut for axis, cut in self.cuts.items() if axis < len(shape) - 1}

    def _row_holders(self, shape: Shape, chip: int, rows: Ints) -> list[tuple[int, Ints]]:
        if not (row_cuts := self._row_cuts(shape)):
            return [(0, rows)]
        indices, ahead = list(np.unravel_index(rows, shape[:-1])), np.zeros(len(rows), np.int64)
        for axis, cut in row_cuts.items():
            parts, indices[axis] = cut.to_part(shape[axis], indices[axis])
            ahead += cut.chips_ahead(chip, parts)
        own_rows = np.ravel_multi_index(indices, self.part_shape(shape)[:-1])
        return [(each, own_rows[ahead == each]) for each in np.unique(ahead).tolist()]

    def _column_holders(self, shape: Shape, chip: int, columns: range) -> list[tuple[int, range]]:
        if not (cut := self.cuts.get(len(shape) - 1)):
            return [(0, columns)]
        width = cut.part_length(shape[-1])
        parts = np.arange(columns.start // width, ceil_div(columns.stop, width))
        starts, ahead = (parts * width).tolist(), cut.chips_ahead(chip, parts).tolist()
        return [
            (each, range(max(columns.start - start, 0), min(columns.stop - start, width)))
            for each, start in zip(ahead, starts, strict=True)
        ]
