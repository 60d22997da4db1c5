"""`embedding` on dense cores. A repeated id is read again; only the padding row is kept.

For an output in rows, a core reads one row and waits, while its writer drains the one before. For
one in tiles, it reads 32 rows at once, tilizes them and writes the tiles.
"""

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from shardsim.config.integers import ceil_div
from shardsim.hardware import dense
from shardsim.ops.base import ROWS, Expected, Facts, Plan, Site, Tensors
from shardsim.ops.common import split_work
from shardsim.ops.regions import Rectangle, batch_axis, buffer_room, regions, runs, shard_rectangles
from shardsim.tensors.dtypes import TILE, Ints, convert, storage, tile_bytes
from shardsim.tensors.tensor import Requests, Tensor, requests
from shardsim.tensors.values import Stored, Values, chunks, zeros

if TYPE_CHECKING:
    from shardsim.hardware.launch import Launch
    from shardsim.hardware.stream import Chunk

_FACE_ROWS = 16  # tiled ids are dealt out a face at a time
_DOUBLE_BUFFERED_TILES, _UNCHUNKED_TILES = 64, 256
_MOST_CHUNKS = 128  # past this many rows a core, the loop paces them and SimPy sees runs of them


class DenseForward(Plan):
    def __init__(
        self,
        site: Site,
        input: str,
        ids: Ints,
        weight: str,
        table: Tensor,
        out: Tensor,
        padding: int | None,
    ) -> None:
        self.hardware, self.ids, self.padding = site.hardware, ids.ravel(), padding
        self.weight, self.table, self.out = weight, table, out
        id_axis = batch_axis(out.type) if ids.ndim else None
        self.index = site.operand(input, site.wish_of(input).filled_from(ROWS), split_axis=id_axis)
        layout = out.layout
        if layout.in_l1_shards:
            self.shares = dict(zip(layout.holders, shard_rectangles(layout), strict=True))
        else:
            unit = TILE if layout.tiled else _FACE_ROWS if self.index.layout.tiled else 1
            rows, columns = map(range, layout.padded_shape)
            split = split_work(site.floor, ceil_div(len(rows), unit))
            self.shares = {
                c: (rows[u.start * unit : u.stop * unit], columns) for c, u in split.items()
            }
        tiles = ceil_div(layout.shard_shape[1], TILE)
        self.chunk_tiles = tiles if tiles <= _UNCHUNKED_TILES else _DOUBLE_BUFFERED_TILES
        self.slots = 1 if layout.tiled and self.chunk_tiles > _DOUBLE_BUFFERED_TILES else 2
        slot_bytes = layout.shard_shape[1] * storage(table.type.dtype).itemsize
        if layout.tiled:
            slot_bytes = self.chunk_tiles * (
                tile_bytes(table.type.dtype) + tile_bytes(out.type.dtype)
            )
        self.buffer_bytes = self.slots * slot_bytes
        buffer_room(site, self.shares, self.buffer_bytes)

    @property
    def facts(self) -> Facts:
        return Facts(
            tuple(self.shares),
            {"engine": "dense"},
            l1_buffer_bytes=self.buffer_bytes,
            host_bytes=2 * self.out.type.host_bytes,
        )

    def kernels(self, launch: "Launch") -> None:
        from shardsim.hardware.stream import Stream

        for chip, core in product(launch.chips, self.shares):
            stream = Stream(launch, list(self._chunks(chip, core)), self.slots)
            stream.start(chip, core, self.hardware.dense_cores.issue_cycles.embedding)

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        type, table = self.out.type, tensors[self.weight]
        array = zeros(type)
        matrix = array.reshape(type.rows, type.columns)
        for chip, share in product(range(self.hardware.chips), self.shares.values()):
            for rows, columns in regions(self.out, chip, [share]):
                part = slice(columns.start, columns.stop)
                matrix[rows, part] = convert(table.rows(self.ids[rows])[:, part], type.dtype)
        return {self.out.name: Stored(array, type.dtype)}

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        return gathered(self.out.name, tensors[self.weight], self.ids)

    def _rectangles(self, core: int) -> list[Rectangle]:
        rows, columns = self.shares[core]
        if self.out.layout.tiled:
            return list(product(runs(rows, TILE), runs(columns, self.chunk_tiles * TILE)))
        return [(part, columns) for part in runs(rows, max(ceil_div(len(rows), _MOST_CHUNKS), 1))]

    def _chunks(self, chip: int, core: int) -> Iterator["Chunk"]:
        from shardsim.hardware.stream import Chunk

        spec, tiled = self.hardware.dense_cores, self.out.layout.tiled
        has_padding_row, ids_fetched = False, 0
        for rows, columns in regions(self.out, chip, self._rectangles(core)):
            ids = self.ids[rows]
            is_padding = ids == self.padding
            wanted = ~is_padding | (not has_padding_row) & (is_padding.cumsum() == 1)
            has_padding_row |= bool(is_padding.any())
            fetches = self._id_requests(chip, rows[rows >= ids_fetched])
            if len(fetches):
                ids_fetched = (rows[-1] // self._ids_per_fetch + 1) * self._ids_per_fetch
            reads = [fetches, self.table.region(ids[wanted], columns)]
            writes = self.out.away_from(core, self.out.region_from(chip, rows, columns))
            if tiled:
                tiles = ceil_div(len(columns), TILE)
                packing = dense.pack(spec, tiles, self.out.type.dtype).cycles
                yield Chunk(reads, max(tiles * spec.tilize_cycles, packing), writes)
            else:
                row_bytes = len(columns) * storage(self.table.type.dtype).itemsize
                yield Chunk(reads, 0, writes, ceil_div(row_bytes, self.hardware.noc.packet_bytes))

    @property
    def _ids_per_fetch(self) -> int:
        if self.out.layout.tiled or self.index.layout.tiled:
            return TILE
        return max(self.hardware.dram.alignment_bytes // storage(self.index.type.dtype).itemsize, 1)

    def _id_requests(self, chip: int, positions: Ints) -> Requests:
        """The runs of ids that hold those positions."""
        size = self._ids_per_fetch
        firsts = np.unique(positions // size) * size
        return np.concatenate(
            [requests([], 0, 0), *(id_run(self.index, chip, f, size) for f in firsts)]
        )


def id_run(index: Tensor, chip: int, first: int, count: int) -> Requests:
    """For the ids from that flat position on, as far as its row goes."""
    row, column = divmod(int(first), index.type.columns)
    columns = range(column, min(column + count, index.type.columns))
    return index.region_from(chip, np.array([row]), columns)


def gathered(output: str, table: Values, ids: Ints) -> Iterator[Expected]:
    for chunk in chunks(len(ids), table.type.columns):
        yield Expected(output, np.arange(chunk.start, chunk.stop), table.rows(ids[chunk]))
