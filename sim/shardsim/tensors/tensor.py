"""A tensor in place on the chips, and the requests that read or write its parts."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from shardsim.config.integers import ceil_div, round_up
from shardsim.tensors.dtypes import TILE, Ints, storage
from shardsim.tensors.layout import Layout, padded_shape
from shardsim.tensors.placement import Cut, Placement
from shardsim.tensors.values import TensorType

# One row per request, in these columns. A memory is numbered within the chip of the kernel that
# issues the request, and past that chip's last memory come the next chip's, round all the chips.
Requests = Ints
MEMORY, ADDRESS, SIZE = range(3)


def requests(memory: ArrayLike, address: ArrayLike, size_bytes: ArrayLike) -> Requests:
    """Returns a table of requests. The arguments broadcast against each other."""
    table = np.empty((*np.broadcast(memory, address, size_bytes).shape, 3), np.int64)
    table[..., MEMORY], table[..., ADDRESS], table[..., SIZE] = memory, address, size_bytes
    return table.reshape(-1, 3)


def joined(pages: Requests, most: int | None = None) -> Requests:
    """Merges each run of back-to-back pages into requests of at most `most` pages."""
    pages = pages.reshape(-1, 3)
    if len(pages) < 2:
        return pages
    before, after = pages[:-1], pages[1:]
    follows = (after[:, MEMORY] == before[:, MEMORY]) & (
        after[:, ADDRESS] == before[:, ADDRESS] + before[:, SIZE]
    )
    starts = np.append(True, ~follows)
    if most is not None:
        position = np.arange(len(pages))
        starts = (position - np.maximum.accumulate(position * starts)) % most == 0
    merged: Requests = pages[starts]
    merged[:, SIZE] = np.add.reduceat(pages[:, SIZE], np.flatnonzero(starts))
    return merged


@dataclass(frozen=True, eq=False)
class Arrangement:
    """How a tensor lies on the chips, without its name or its address."""

    type: TensorType  # of the whole tensor, over all chips
    placement: Placement
    layout: Layout  # of each chip's part

    def reshaped(self, type: TensorType, placement: Placement) -> "Arrangement | None":
        """Returns the same bytes under another shape, or None if any value would have to move."""
        old, part = self.layout.type, replace(type, shape=placement.part_shape(type.shape))
        heights = old.height, part.height
        keeps_tiles = heights[0] == heights[1] or heights[0] % TILE == heights[1] % TILE == 0
        is_same = (
            (old.dtype, old.rows, old.columns) == (part.dtype, part.rows, part.columns)
            and (keeps_tiles or not self.layout.tiled)
            and padded_shape(part, self.layout.tiled) == self.layout.padded_shape  # even if empty
            and _flat_cuts(self.type, self.placement) == _flat_cuts(type, placement)
        )
        return Arrangement(type, placement, replace(self.layout, type=part)) if is_same else None


def _flat_cuts(type: TensorType, placement: Placement) -> list[tuple[int, Cut]]:
    """Returns each cut with the number of times that its axis recurs in the flattened tensor."""
    return [(math.prod(type.shape[:axis]), cut) for axis, cut in sorted(placement.cuts.items())]


@dataclass(frozen=True, eq=False)
class Tensor(Arrangement):
    """A tensor in place, which kernels can address."""

    name: str
    memories_per_chip: int
    address: int = 0  # the same in every holder
    base: "Tensor | None" = None  # for a view, the tensor whose bytes it shares

    @property
    def owner(self) -> "Tensor":
        """Returns the tensor that owns these bytes, which is this one unless it is a view."""
        return self.base or self

    @property
    def arrangement(self) -> Arrangement:
        return Arrangement(self.type, self.placement, self.layout)

    @cached_property
    def tiles(self) -> Requests:
        """Returns the request for each tile of one chip's part, as a matrix."""
        assert self.layout.tiled
        rows, columns = (size // TILE for size in self.layout.padded_shape)
        return self._pages(np.arange(rows), np.arange(columns)).reshape(rows, columns, 3)

    def region(self, rows: Ints, columns: range | None = None) -> Requests:
        """Returns the requests for rows of one chip's part: whole tiles, or just those columns."""
        layout = self.layout
        columns = range(layout.type.columns) if columns is None else columns
        if not columns:
            return requests([], 0, 0)
        width = layout.page_shape[1]
        page_columns = np.arange(columns.start // width, ceil_div(columns.stop, width))
        if layout.tiled:
            return self._pages(np.unique(stored_rows(layout, rows) // TILE), page_columns)
        first = np.maximum(columns.start - page_columns * width, 0)
        last = np.minimum(columns.stop - page_columns * width, width)
        value_bytes = storage(layout.type.dtype).itemsize
        holder, offset = layout.locate(rows[:, None], page_columns)
        address = self.address + offset + first * value_bytes
        return requests(holder, address, (last - first) * value_bytes)

    def region_from(self, chip: int, rows: Ints, columns: range | None = None) -> Requests:
        """Returns the requests by which a chip reaches rows of the whole, wherever they lie."""
        if not self.placement.cuts or not self.type.size:
            return self.region(rows, columns)
        columns = range(self.type.columns) if columns is None else columns
        found = [requests([], 0, 0)]
        parts = self.placement.to_parts(self.type.shape, chip, rows, columns)
        for chips_ahead, own_rows, own_columns in parts:
            found.append(self.region(own_rows, own_columns))
            found[-1][:, MEMORY] += chips_ahead * self.memories_per_chip
        return np.concatenate(found)

    def away_from(self, core: int, pages: Requests) -> Requests:
        """Returns those pages, less any in the core's own shard, which it uses where they lie."""
        return pages[pages[:, MEMORY] != core] if self.layout.in_l1_shards else pages

    def _pages(self, page_rows: Ints, page_columns: Ints) -> Requests:
        holder, offset = self.layout.locate(page_rows[:, None], page_columns)
        return requests(holder, self.address + offset, self.layout.page_bytes)


def stored_rows(layout: Layout, rows: Ints) -> Ints:
    """Returns where rows of a chip's part lie in its padded matrix."""
    if not layout.tiled:
        return rows
    height = max(layout.type.height, 1)
    return rows // height * round_up(height, TILE) + rows % height
