"""Runs `embedding` on dense cores. A repeated id is read again; only the padding row is kept.

For an output in rows, a core reads one row and waits, while its writer drains the one before. For
one in tiles, it reads 32 rows at once, tilizes them and writes the tiles.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from shardsim.config.integers import ceil_div
from shardsim.hardware import dense
from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.common import check_buffers, runs, split_work
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, Port, PortValues, Summary, Tensors
from shardsim.ops.templates.rectangles import Rectangle, regions, shard_rectangles, whole_rectangle
from shardsim.runtime.launch import Launch
from shardsim.runtime.stream import Chunk, Stream
from shardsim.tensors.dtypes import TILE, Ints, convert, storage, tile_bytes
from shardsim.tensors.tensor import Requests, Tensor, requests
from shardsim.tensors.values import Stored, Values, zeros

_FACE_ROWS = 16  # tiled ids are dealt out a face at a time
_DOUBLE_BUFFERED_TILES, _UNCHUNKED_TILES = 64, 256
_MOST_CHUNKS = 128  # past this many rows a core, the loop paces them and SimPy sees runs of them


@dataclass(frozen=True, eq=False)
class DenseForward(Plan):
    ids: Ints
    padding: int | None
    shares: dict[int, Rectangle]  # of the output, by core
    chunk_tiles: int  # across the output
    slots: int
    buffer_bytes: int

    @classmethod
    def of(
        cls,
        floor: FloorPlan,
        tensors: Arrangements,
        ids: Ints,
        padding: int | None,
        l1_room_bytes: int,
    ) -> Self:
        table_dtype, layout = tensors["weight"].type.dtype, tensors[OUTPUT].layout
        tiles = ceil_div(layout.shard_shape[1], TILE)
        chunk_tiles = tiles if tiles <= _UNCHUNKED_TILES else _DOUBLE_BUFFERED_TILES
        slots = 1 if layout.tiled and chunk_tiles > _DOUBLE_BUFFERED_TILES else 2
        slot_bytes = layout.shard_shape[1] * storage(table_dtype).itemsize
        if layout.tiled:
            slot_bytes = chunk_tiles * (tile_bytes(table_dtype) + tile_bytes(layout.type.dtype))
        check_buffers(slots * slot_bytes, l1_room_bytes)
        shares = _shares(floor, tensors)
        return cls(floor, tensors, ids, padding, shares, chunk_tiles, slots, slots * slot_bytes)

    @property
    def has_equal_chips(self) -> bool:
        """Tells whether every chip looks up all the ids, rather than a share of its own."""
        return not self.tensors[OUTPUT].placement.cuts

    def summarize(self) -> Summary:
        host_bytes = 2 * self.tensors[OUTPUT].type.host_bytes
        return Summary(tuple(self.shares), l1_buffer_bytes=self.buffer_bytes, host_bytes=host_bytes)

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        for chip, core in product(launch.chips, self.shares):
            stream = Stream(launch, list(self._chunks(tensors, chip, core)), self.slots)
            stream.start(chip, core, self.hardware.dense_cores.issue_cycles.embedding)

    def compute(self, values: PortValues) -> dict[Port, Values]:
        out, table = self.tensors[OUTPUT], values["weight"]
        array = zeros(out.type)
        matrix = array.reshape(out.type.rows, out.type.columns)
        for chip in range(self.hardware.chips):
            for rows, columns in regions(out, chip, self.shares.values()):
                part = slice(columns.start, columns.stop)
                matrix[rows, part] = convert(table.rows(self.ids[rows])[:, part], out.type.dtype)
        return {OUTPUT: Stored(array, out.type.dtype)}

    def _rectangles(self, core: int) -> list[Rectangle]:
        rows, columns = self.shares[core]
        if self.tensors[OUTPUT].layout.tiled:
            return list(product(runs(rows, TILE), runs(columns, self.chunk_tiles * TILE)))
        return [(part, columns) for part in runs(rows, max(ceil_div(len(rows), _MOST_CHUNKS), 1))]

    def _chunks(self, tensors: Tensors, chip: int, core: int) -> Iterator[Chunk]:
        spec, table, out = self.hardware.dense_cores, tensors["weight"], tensors[OUTPUT]
        has_padding_row, ids_fetched = False, 0
        for rows, columns in regions(out, chip, self._rectangles(core)):
            ids = self.ids[rows]
            is_padding = ids == self.padding
            wanted = ~is_padding
            if is_padding.any() and not has_padding_row:
                wanted[is_padding.argmax()] = True
                has_padding_row = True
            fetches = self._id_requests(tensors["input"], chip, rows[rows >= ids_fetched])
            if len(fetches):
                ids_fetched = (rows[-1] // self._ids_per_fetch + 1) * self._ids_per_fetch
            reads = [fetches, table.region(ids[wanted], columns)]
            writes = out.away_from(core, out.region_from(chip, rows, columns))
            if out.layout.tiled:
                tiles = ceil_div(len(columns), TILE)
                packing = dense.pack(spec, tiles, out.type.dtype).cycles
                yield Chunk(reads, max(tiles * spec.tilize_cycles, packing), writes)
            else:
                row_bytes = len(columns) * storage(table.type.dtype).itemsize
                yield Chunk(reads, 0, writes, ceil_div(row_bytes, self.hardware.noc.packet_bytes))

    @property
    def _ids_per_fetch(self) -> int:
        index = self.tensors["input"]
        if self.tensors[OUTPUT].layout.tiled or index.layout.tiled:
            return TILE
        return max(self.hardware.dram.alignment_bytes // storage(index.type.dtype).itemsize, 1)

    def _id_requests(self, index: Tensor, chip: int, positions: Ints) -> Requests:
        """Returns the requests for the runs of ids that hold those positions."""
        size = self._ids_per_fetch
        firsts = np.unique(positions // size) * size
        return np.concatenate(
            [requests([], 0, 0), *(id_run(index, chip, first, size) for first in firsts)]
        )


def _shares(floor: FloorPlan, tensors: Arrangements) -> dict[int, Rectangle]:
    """Returns each core's part of the output, which is its own shard or else a run of rows."""
    layout = tensors[OUTPUT].layout
    if layout.in_l1_shards:
        return dict(zip(layout.holders, shard_rectangles(layout), strict=True))
    unit = _FACE_ROWS if tensors["input"].layout.tiled else 1
    if layout.tiled:
        unit = TILE
    rows, columns = whole_rectangle(layout)
    return {
        core: (rows[units.start * unit : units.stop * unit], columns)
        for core, units in split_work(floor, ceil_div(len(rows), unit)).items()
    }


def id_run(index: Tensor, chip: int, first: int, count: int) -> Requests:
    """Returns the requests for the ids from a flat position on, as far as its row goes."""
    row, column = divmod(int(first), index.type.columns)
    columns = range(column, min(column + count, index.type.columns))
    return index.region_from(chip, np.array([row]), columns)
