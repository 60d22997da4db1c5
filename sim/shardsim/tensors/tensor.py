"""A tensor in place on the chips, and the requests that read or write its parts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from shardsim.config.integers import ceil_div, round_up
from shardsim.tensors.dtypes import TILE, Ints, storage
from shardsim.tensors.layout import Layout
from shardsim.tensors.values import TensorType

# One row per request, in these columns. A memory is numbered within the chip of the kernel that
# issues the request, and past that chip's last memory come the next chip's, round all the chips.
Requests = Ints
MEMORY, ADDRESS, SIZE = range(3)


def requests(memory: ArrayLike, address: ArrayLike, size_bytes: ArrayLike) -> Requests:
    """The arguments broadcast against each other."""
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


@dataclass(eq=False)
class Tensor:
    name: str
    type: TensorType  # of the whole tensor, over all chips
    layout: Layout  # of each chip's part
    split_axis: int | None = None  # dealt out to the chips in equal runs; None if each has it all
    divisible: bool = False  # whether more chips would each hold less of it
    chips: int = 1
    memories_per_chip: int = 0
    address: int = 0  # the same in every holder, and set once all lifetimes are known

    @cached_property
    def tiles(self) -> Requests:
        """The request for each tile, as a matrix. Valid once the address is set."""
        assert self.layout.tiled
        rows, columns = (size // TILE for size in self.layout.padded_shape)
        return self._pages(np.arange(rows), np.arange(columns)).reshape(rows, columns, 3)

    def region(self, rows: Ints, columns: range | None = None) -> Requests:
        """Requests for those rows of one chip's part: whole tiles, or just the row's columns."""
        layout = self.layout
        columns = range(layout.type.columns) if columns is None else columns
        if not columns:
            return requests([], 0, 0)
        width = layout.page_shape[1]
        page_columns = np.arange(columns.start // width, ceil_div(columns.stop, width))
        if layout.tiled:
            height = max((1, 1, *layout.type.shape)[-2], 1)
            stored_rows = rows // height * round_up(height, TILE) + rows % height
            return self._pages(np.unique(stored_rows // TILE), page_columns)
        first = np.maximum(columns.start - page_columns * width, 0)
        last = np.minimum(columns.stop - page_columns * width, width)
        value_bytes = storage(layout.type.dtype).itemsize
        holder, offset = layout.locate(rows[:, None], page_columns)
        address = self.address + offset + first * value_bytes
        return requests(holder, address, (last - first) * value_bytes)

    def region_from(self, chip: int, rows: Ints, columns: range | None = None) -> Requests:
        """Requests by which `chip` reaches those rows of the whole tensor, wherever they lie."""
        if self.split_axis is None or not self.type.size:
            return self.region(rows, columns)
        columns = range(self.type.columns) if columns is None else columns
        share = self.layout.type.shape[self.split_axis]
        pieces = []
        if self.split_axis == len(self.type.shape) - 1:
            for holder in range(columns.start // share, ceil_div(columns.stop, share)):
                first = holder * share
                part = range(max(columns.start - first, 0), min(columns.stop - first, share))
                pieces.append((holder, self.region(rows, part)))
        else:
            indices = list(np.unravel_index(rows, self.type.shape[:-1]))
            holders, indices[self.split_axis] = np.divmod(indices[self.split_axis], share)
            local = np.ravel_multi_index(indices, self.layout.type.shape[:-1])
            pieces = [(h, self.region(local[holders == h], columns)) for h in np.unique(holders)]
        for holder, pages in pieces:
            pages[:, MEMORY] += (holder - chip) % self.chips * self.memories_per_chip
        return np.concatenate([requests([], 0, 0), *(pages for _, pages in pieces)])

    def away_from(self, core: int, pages: Requests) -> Requests:
        """Those pages, less any in the core's own shard, which it uses where they lie."""
        return pages[pages[:, MEMORY] != core] if self.layout.in_l1_shards else pages

    def in_whole(self, chip: int, rows: Ints, columns: range) -> tuple[Ints, range]:
        """Where rows and columns of a chip's part lie in the whole, less any past its end."""
        if self.split_axis is None:
            return rows, columns
        first = chip * self.layout.type.shape[self.split_axis]
        if self.split_axis == len(self.type.shape) - 1:
            return rows, range(first + columns.start, min(first + columns.stop, self.type.columns))
        indices = np.array(np.unravel_index(rows, self.layout.type.shape[:-1]))
        indices[self.split_axis] += first
        inside = indices[self.split_axis] < self.type.shape[self.split_axis]
        return np.ravel_multi_index(tuple(indices[:, inside]), self.type.shape[:-1]), columns

    def _pages(self, page_rows: Ints, page_columns: Ints) -> Requests:
        holder, offset = self.layout.locate(page_rows[:, None], page_columns)
        return requests(holder, self.address + offset, self.layout.page_bytes)
