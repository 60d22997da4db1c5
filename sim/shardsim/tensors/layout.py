"""Cuts a tensor into pages and deals them out to DRAM channels or cores' L1.

The rules are TT-NN's. A page is a 32x32 tile, or a row (or one shard's part of a row).
Interleaved, page p is in holder p mod holders. Sharded, each holder has one rectangle of pages,
stored row by row.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardsim.config.errors import CapacityError, InputError
from shardsim.config.integers import ceil_div, round_up
from shardsim.tensors.dtypes import TILE, Ints, is_block_float, storage, tile_bytes
from shardsim.tensors.memory import Buffer, LayoutKind, Memory, Orientation
from shardsim.tensors.values import TensorType

VECTOR_PAGE_VALUES = 512  # a lone row is cut into pages, or one holder would have all of it


@dataclass(frozen=True)
class Holders:
    """The memories of one kind on a chip, as a grid numbered row by row from `first`."""

    first: int
    grid: tuple[int, int]
    alignment_bytes: int
    noun: str

    @property
    def count(self) -> int:
        return self.grid[0] * self.grid[1]


@dataclass(frozen=True)
class Layout:
    """How one chip's part of a tensor is cut into pages, and which memories hold them."""

    type: TensorType  # of one chip's part
    buffer: Buffer
    kind: LayoutKind
    tiled: bool
    holders: tuple[int, ...]  # in shard order
    shard_shape: tuple[int, int]  # in values; the whole padded matrix if interleaved
    orientation: Orientation
    alignment_bytes: int
    spare_holders: int = 0  # requested, but left without a shard

    @cached_property
    def sharded(self) -> bool:
        return self.kind != "interleaved"

    @cached_property
    def in_l1_shards(self) -> bool:
        return self.sharded and self.buffer == "l1"

    @cached_property
    def padded_shape(self) -> tuple[int, int]:
        return padded_shape(self.type, self.tiled)

    @cached_property
    def page_shape(self) -> tuple[int, int]:
        if self.tiled:
            return TILE, TILE
        height, width = self.shard_shape
        if height == 1 and not self.sharded:
            return 1, min(width, VECTOR_PAGE_VALUES)
        return 1, width

    @cached_property
    def page_bytes(self) -> int:
        if self.tiled:
            return tile_bytes(self.type.dtype)
        return self.page_shape[1] * storage(self.type.dtype).itemsize

    @cached_property
    def stride_bytes(self) -> int:
        """Returns the distance from one page to the next in a holder."""
        return round_up(self.page_bytes, self.alignment_bytes)

    @cached_property
    def shard_pages(self) -> tuple[int, int]:
        """Returns the height and width of one shard, in pages."""
        height, width = map(ceil_div, self.shard_shape, self.page_shape)
        return height, width

    @cached_property
    def pages_across(self) -> int:
        """Returns the number of pages that hold one row of values."""
        return ceil_div(self.padded_shape[1], self.page_shape[1])

    @cached_property
    def bytes_per_holder(self) -> int:
        pages = math.prod(self.shard_pages)
        return (pages if self.sharded else ceil_div(pages, len(self.holders))) * self.stride_bytes

    @cached_property
    def _holder_array(self) -> Ints:
        return np.array(self.holders)

    def locate(self, page_rows: Ints, page_columns: Ints) -> tuple[Ints, Ints]:
        """Returns each page's holder and its offset there in bytes. The arguments broadcast."""
        height, width = self.shard_pages
        if self.sharded:
            shards_across = ceil_div(self.padded_shape[1], self.shard_shape[1])
            shard = page_rows // height * shards_across + page_columns // width
            page = page_rows % height * width + page_columns % width
        else:
            page, shard = np.divmod(page_rows * width + page_columns, len(self.holders))
        return self._holder_array[shard], page * self.stride_bytes

    def holder_of(self, row: int, column: int) -> int:
        """Returns the holder of the value at that row and column of the padded matrix."""
        page = np.array([row, column]) // self.page_shape
        return int(self.locate(page[:1], page[1:])[0][0])

    def described(self) -> dict[str, object]:
        """Returns this layout in the words of a `memory` key."""
        described: dict[str, object] = {"buffer": self.buffer, "layout": self.kind}
        if self.sharded:
            described["shards"] = len(self.holders)
            described["shard_shape"] = list(self.shard_shape)
            described["orientation"] = self.orientation
        return described | {"pages": "tiles" if self.tiled else "rows"}


def padded_shape(type: TensorType, tiled: bool) -> tuple[int, int]:
    """Returns a tensor's rows and columns as stored.

    Tiles pad the last two axes, and an empty tensor has one page.
    """
    if not tiled:
        return max(type.rows, 1), max(type.columns, 1)
    *batch, height, width = (max(size, 1) for size in (1, 1, *type.shape))
    return math.prod(batch) * round_up(height, TILE), round_up(width, TILE)


def lay_out(type: TensorType, memory: Memory, buffers: dict[Buffer, Holders]) -> Layout:
    """Returns a tensor's layout, settling whatever `memory` leaves open.

    The keys of its errors are relative to `memory`.
    """
    if memory.layout is None and (memory.sizes_shards or memory.orientation):
        raise InputError("shards need a layout", "add layout: width_sharded, or another", "layout")
    kind = memory.layout or "interleaved"
    buffer = memory.buffer or ("dram" if kind == "interleaved" else "l1")
    tiled = memory.pages != "rows"
    if not tiled and is_block_float(type.dtype):
        raise InputError(f"{type.dtype} exists only in tiles", "use bf16, or pages: tiles", "pages")
    available = buffers[buffer]
    orientation = memory.orientation or "row_major"
    shard_shape = padded_shape(type, tiled)
    positions = list(range(available.count))
    if kind != "interleaved":
        sharding = _Sharding(memory, kind, shard_shape, TILE if tiled else 1, available)
        shard_shape = sharding.shard_shape()
        positions = sharding.positions(shard_shape)
    holders = tuple(available.first + position for position in positions)
    requested = math.prod(memory.grid) if memory.grid else memory.shards or len(holders)
    return Layout(
        type,
        buffer,
        kind,
        tiled,
        holders,
        shard_shape,
        orientation,
        available.alignment_bytes,
        spare_holders=requested - len(holders),
    )


@dataclass(frozen=True)
class _Sharding:
    """The rules that cut one padded matrix into shards and place them on a grid of holders."""

    memory: Memory
    kind: LayoutKind
    matrix: tuple[int, int]
    unit: int  # a shard's sides are multiples of this
    available: Holders

    @property
    def grid(self) -> tuple[int, int]:
        """Returns the columns and rows of holders to use: those requested, or else all."""
        grid, (columns, rows) = self.memory.grid, self.available.grid
        if grid and (grid[0] > columns or grid[1] > rows):
            raise CapacityError(
                f"a {grid[0]}x{grid[1]} grid is outside the chip's {columns}x{rows} "
                f"{self.available.noun}",
                f"use at most [{columns}, {rows}]",
                "grid",
            )
        return grid or self.available.grid

    @property
    def column_major(self) -> bool:
        return self.memory.orientation == "column_major"

    @property
    def room(self) -> tuple[int, int]:
        """Returns the most shards that fit down and across the matrix."""
        columns, rows = self.grid
        if self.kind == "height_sharded":
            return columns * rows, 1
        if self.kind == "width_sharded":
            return 1, columns * rows
        if rows == 1 and self.available.noun == "channels":  # channels have no second dimension
            return _squarest(columns, (columns, columns))
        return (columns, rows) if self.column_major else (rows, columns)

    def shard_shape(self) -> tuple[int, int]:
        """Returns the requested shard shape once it is checked, or else chooses one."""
        shards, given = self.memory.shards, self.memory.shard_shape
        if given is None:
            return self._cut(self._counts_for(shards) if shards else self.room)
        for axis, name, uncut_by in (
            (0, "height", "width_sharded"),
            (1, "width", "height_sharded"),
        ):
            spans_all = self.kind == uncut_by
            whole = round_up(given[axis], self.unit) == self.matrix[axis]
            if given[axis] % self.unit and not whole:
                wanted = round_up(given[axis], self.unit)
                fix = f"use a {name} of {wanted}"
                raise InputError("shards must be whole 32x32 tiles", fix, "shard_shape")
            if spans_all and not whole:
                fix = f"use a {name} of {self.matrix[axis]}"
                raise InputError(f"{self.kind} shards span the full {name}", fix, "shard_shape")
        shape = round_up(given[0], self.unit), round_up(given[1], self.unit)
        down, across = self._counts(shape)
        if down > self.room[0] or across > self.room[1]:
            raise CapacityError(
                f"shards of {list(given)} make {down * across} shards, which do not fit "
                f"{math.prod(self.grid)} {self.available.noun}",
                f"use shard_shape: {list(self._cut(self.room))}, or leave it out",
                "shard_shape",
            )
        if shards and shards < down * across:
            problem = f"shards of {list(given)} make {down * across} shards, not {shards}"
            raise InputError(problem, f"use shards: {down * across}, or leave it out", "shards")
        return shape

    def positions(self, shard_shape: tuple[int, int]) -> list[int]:
        """Returns each shard's place in the chip's grid, which is numbered row by row."""
        (columns, rows), chip_columns = self.grid, self.available.grid[0]
        down, across = self._counts(shard_shape)
        if self.kind == "block_sharded" and self.available.noun != "channels":
            blocks = [(row, column) for row in range(down) for column in range(across)]
            places = [
                (column, row) if self.column_major else (row, column) for row, column in blocks
            ]
        elif self.column_major:
            places = [(shard % rows, shard // rows) for shard in range(down * across)]
        else:
            places = [divmod(shard, columns) for shard in range(down * across)]
        return [y * chip_columns + x for y, x in places]

    def _counts_for(self, shards: int) -> tuple[int, int]:
        """Returns how many shards go down and across, for a requested total."""
        room = self.room
        if shards > math.prod(room):
            problem = f"{shards} shards do not fit {math.prod(room)} {self.available.noun}"
            raise CapacityError(problem, f"use at most {math.prod(room)}", "shards")
        return _squarest(shards, room)

    def _cut(self, counts: tuple[int, int]) -> tuple[int, int]:
        """Returns the shard shape that cuts the matrix into at most `counts` down and across."""
        height, width = (
            round_up(ceil_div(size, count), self.unit)
            for size, count in zip(self.matrix, counts, strict=True)
        )
        return height, width

    def _counts(self, shard_shape: tuple[int, int]) -> tuple[int, int]:
        """Returns how many shards of that shape go down and across the matrix."""
        return ceil_div(self.matrix[0], shard_shape[0]), ceil_div(self.matrix[1], shard_shape[1])


def _squarest(count: int, room: tuple[int, int]) -> tuple[int, int]:
    """Returns the grid within `room` that comes closest to `count` cells, and then to a square."""
    grids = [(down, min(count // down, room[1])) for down in range(1, min(count, room[0]) + 1)]
    return max(grids, key=lambda grid: (grid[0] * grid[1], -abs(grid[0] - grid[1])))
