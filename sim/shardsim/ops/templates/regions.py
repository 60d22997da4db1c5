"""The template of any op whose output can be made rectangle by rectangle on dense cores.

The op says which pieces of its inputs a rectangle needs, and what it makes of them. The template
deals the rectangles out, sizes the buffers, and overlaps reading, computing and writing.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardsim.config.integers import ceil_div, round_up
from shardsim.hardware import dense
from shardsim.hardware.dense import Stages
from shardsim.hardware.spec import DenseCores
from shardsim.ops.base import Expected, TensorOp, Types, expected_rows
from shardsim.ops.common import check_buffers, overlap, split_work
from shardsim.ops.context import Context
from shardsim.ops.plan import (
    HOST_BYTES_PER_VALUE,
    OUTPUT,
    Arrangements,
    Plan,
    Port,
    PortValues,
    Summary,
    Tensors,
)
from shardsim.ops.templates.rectangles import (
    CHUNKS_PER_CORE,
    Box,
    Rectangle,
    box_region,
    cut,
    regions,
    shard_rectangles,
    tile_count,
    whole_rectangle,
)
from shardsim.runtime.launch import Launch
from shardsim.runtime.stream import SLOTS, Chunk, Stream
from shardsim.tensors.dtypes import TILE, Array, Ints, convert, tile_bytes, widened
from shardsim.tensors.tensor import Arrangement, Requests, requests, stored_rows
from shardsim.tensors.values import Patched, Stored, TensorType, Values, zeros


class Excerpt(Values):
    """Holds the rows that a box covers, so that a huge tensor is not built to read a little."""

    def __init__(self, whole: Values, box: Box) -> None:
        super().__init__(whole.type)
        self._indices, _ = box_region(whole.type.shape, box)
        self._matrix = whole.rows(self._indices)

    def rows(self, indices: Ints) -> Array:
        return self.part(indices, slice(None))

    def part(self, rows: Ints, columns: slice) -> Array:
        """Returns rows and columns, which are numbered as in the whole tensor."""
        return self._matrix[np.searchsorted(self._indices, rows), columns]


@dataclass(frozen=True)
class Piece:
    """Rows and columns of the operand at a port."""

    port: Port
    rows: Ints
    columns: range
    starts: Ints | None = None  # for a copy, where each row goes in the flattened rectangle

    def read(self, values: PortValues) -> Array:
        source, columns = values[self.port], slice(self.columns.start, self.columns.stop)
        if isinstance(source, Excerpt):
            return source.part(self.rows, columns)
        return source.matrix()[self.rows, columns]


class RegionOp(TensorOp):
    """By default it only copies: each piece goes where its `starts` say, and costs no arithmetic.

    The methods that take `tensors` are called on a copy of the op that names no tensor.
    """

    @abstractmethod
    def output_type(self, inputs: list[TensorType]) -> TensorType:
        """Checks the operands' types, and returns that of the output."""

    @abstractmethod
    def exact(self, arrays: list[Array], output: TensorType) -> Array:
        """Returns all that the op writes, from the whole operands, for the reference."""

    @abstractmethod
    def pieces(self, tensors: Arrangements, rows: Ints, columns: range) -> list[Piece]:
        """Returns what must be read to make those rows and columns of the output."""

    def block(self, tensors: Arrangements, values: PortValues, rows: Ints, columns: range) -> Array:
        """Returns those rows and columns of the output, before they are rounded."""
        dtypes = [tensor.type.dtype for tensor in operands_of(tensors)]
        flat = widened(np.zeros(len(rows) * len(columns), np.int8), dtypes)
        for piece in self.pieces(tensors, rows, columns):
            places = sliding_window_view(flat, len(piece.columns), writeable=True)
            places[piece.starts] = piece.read(values)
        return flat.reshape(len(rows), len(columns))

    def input_tile_bytes(self, tensors: Arrangements) -> int:
        """Returns how much is read for one tile of output."""
        return max(tile_bytes(tensor.type.dtype) for tensor in operands_of(tensors))

    def cycles_per_tile(self, tensors: Arrangements, core: DenseCores) -> float:
        """Returns the vector unit's work for one tile of output."""
        return 0

    def shifts_values(self, tensors: Arrangements) -> bool:
        """Tells whether values move within their tiles, which must then be untilized."""
        return False

    def window(self, tensors: Arrangements) -> Box | None:
        """Returns the part of its output that the op writes, if that is not all of it."""
        return None

    def excerpts(self, tensors: Arrangements) -> dict[Port, Box]:
        """Returns the part that the op reads of each operand that it does not read in full."""
        return {}

    def infer(self, context: Context) -> Types:
        return {OUTPUT: self.output_type([context.type(port) for port in context.names])}

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        op, out = self.anonymous(), tensors[OUTPUT]
        layout, window = out.layout, op.window(tensors)
        areas = [whole_rectangle(layout)] if window is None else _pages_under(out, window)
        cores = layout.holders if layout.in_l1_shards else context.floor.dense_cores
        slot_bytes = SLOTS * (op.input_tile_bytes(tensors) + tile_bytes(out.type.dtype))
        check_buffers(slot_bytes, l1_room_bytes)
        tiles = max(sum(tile_count(len(rows), len(columns)) for rows, columns in areas), 1)
        chunk_tiles = min(
            ceil_div(tiles, len(cores) * CHUNKS_PER_CORE), l1_room_bytes // slot_bytes
        )

        def chunks_within(rows: range, columns: range) -> list[Rectangle]:
            parts = ((overlap(rows, area[0]), overlap(columns, area[1])) for area in areas)
            return [chunk for part in parts for chunk in cut(part, chunk_tiles)]

        if layout.in_l1_shards:
            shards = zip(cores, shard_rectangles(layout), strict=True)
            work = {core: chunks_within(*shard) for core, shard in shards}
        else:
            chunks = chunks_within(*whole_rectangle(layout))
            shares = split_work(context.floor, len(chunks))
            work = {core: chunks[share.start : share.stop] for core, share in shares.items()}
        return RegionPlan(context.floor, tensors, op, work, chunk_tiles * slot_bytes)

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        output = context.type(OUTPUT)
        arrays = [values[port].dense() for port in context.names]
        return expected_rows(self.exact(arrays, output), output)


@dataclass(frozen=True, eq=False)
class RegionPlan(Plan):
    op: RegionOp
    work: dict[int, list[Rectangle]]  # by core, and the same on every chip
    buffer_bytes: int

    @property
    def has_equal_chips(self) -> bool:
        first = self._accesses(0)
        is_local = all(chips_ahead == 0 for _, chips_ahead, _, _ in first)
        return is_local and all(
            self._accesses(chip) == first for chip in range(1, self.hardware.chips)
        )

    def summarize(self) -> Summary:
        boxes = self.op.excerpts(self.tensors)
        if (window := self.op.window(self.tensors)) is not None:
            boxes = boxes | {OUTPUT: window}
        rows = {port: tensor.type.rows for port, tensor in self.tensors.items()}
        rows |= {port: math.prod(map(len, box[:-1])) for port, box in boxes.items()}
        size = sum(count * self.tensors[port].type.columns for port, count in rows.items())
        host_bytes = HOST_BYTES_PER_VALUE * size
        return Summary(tuple(self.work), l1_buffer_bytes=self.buffer_bytes, host_bytes=host_bytes)

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        out = tensors[OUTPUT]
        for chip, core in product(launch.chips, self.work):
            chunks = [
                Chunk(
                    [self._reads(tensors, chip, core, rows, columns)],
                    self._cycles(tile_count(len(rows), len(columns))),
                    out.away_from(core, out.region_from(chip, rows, columns)),
                )
                for rows, columns in self._regions(chip, self.work[core])
            ]
            Stream(launch, chunks).start(chip, core, self.hardware.dense_cores.issue_cycles.stream)

    def compute(self, values: PortValues) -> dict[Port, Values]:
        out = self.tensors[OUTPUT]
        type, chips = out.type, self.hardware.chips if out.placement.cuts else 1
        boxes = self.op.excerpts(self.tensors)
        read = {**values, **{port: Excerpt(values[port], box) for port, box in boxes.items()}}
        blocks = (
            (rows, columns, convert(self.op.block(self.tensors, read, rows, columns), type.dtype))
            for chip, rectangles in product(range(chips), self.work.values())
            for rows, columns in self._regions(chip, rectangles)
        )
        if (window := self.op.window(self.tensors)) is not None:
            old, (changed, _) = values[self.op.overwrites()[OUTPUT]], box_region(type.shape, window)
            matrix = old.rows(changed)
            for rows, columns, block in blocks:
                matrix[np.searchsorted(changed, rows), columns.start : columns.stop] = block
            return {OUTPUT: Patched(old, changed, matrix)}
        array = zeros(type)
        for rows, columns, block in blocks:
            array.reshape(type.rows, type.columns)[rows, columns.start : columns.stop] = block
        return {OUTPUT: Stored(array, type.dtype)}

    def _regions(self, chip: int, rectangles: list[Rectangle]) -> Iterator[tuple[Ints, range]]:
        """Yields the rows and columns that a chip writes within those rectangles."""
        out, window = self.tensors[OUTPUT], self.op.window(self.tensors)
        if window is None:
            yield from regions(out, chip, rectangles)
            return
        window_rows, _ = box_region(out.type.shape, window)
        for rows, columns in regions(out, chip, rectangles):
            if len(inside := np.intersect1d(rows, window_rows, assume_unique=True)):
                yield inside, columns

    def _reads(
        self, tensors: Tensors, chip: int, core: int, rows: Ints, columns: range
    ) -> Requests:
        """Returns the requests for a rectangle's pieces. A page that several share is read once."""
        by_port: dict[Port, list[Requests]] = {}
        for piece in self.op.pieces(self.tensors, rows, columns):
            tensor = tensors[piece.port]
            pages = tensor.region_from(chip, piece.rows, piece.columns)
            by_port.setdefault(piece.port, []).append(tensor.away_from(core, pages))
        distinct = (
            parts[0] if len(parts) == 1 else _distinct(np.concatenate(parts))
            for parts in by_port.values()
        )
        return np.concatenate([requests([], 0, 0), *distinct])

    def _accesses(self, chip: int) -> list[tuple[Port, int, bytes, range]]:
        """Returns what a chip reads and writes: the port, how many chips ahead, and where there."""
        found = []
        for rows, columns in self._regions(chip, [whole_rectangle(self.tensors[OUTPUT].layout)]):
            for piece in *self.op.pieces(self.tensors, rows, columns), Piece(OUTPUT, rows, columns):
                tensor = self.tensors[piece.port]
                parts = tensor.placement.to_parts(
                    tensor.type.shape, chip, piece.rows, piece.columns
                )
                found += [(piece.port, ahead, own.tobytes(), span) for ahead, own, span in parts]
        return found

    def _cycles(self, tiles: int) -> float:
        core, out = self.hardware.dense_cores, self.tensors[OUTPUT]
        tiled = {tensor.layout.tiled for tensor in self.tensors.values()}
        # A change between rows and tiles takes one pass, and a shift within tiles goes by rows.
        conversions = len(tiled) - 1
        if tiled == {True} and self.op.shifts_values(self.tensors):
            conversions = 2
        unpack = tiles * self.op.input_tile_bytes(self.tensors) / core.unpack_bytes_per_cycle
        math = self.op.cycles_per_tile(self.tensors, core) + conversions * core.tilize_cycles
        stages = Stages(unpack, tiles * math) + dense.pack(core, tiles, out.type.dtype)
        return core.step_cycles + stages.cycles


def operand_ports(tensors: Arrangements) -> list[Port]:
    return [port for port in tensors if port != OUTPUT]


def operands_of(tensors: Arrangements) -> list[Arrangement]:
    return [tensors[port] for port in operand_ports(tensors)]


def _distinct(pages: Requests) -> Requests:
    _, firsts = np.unique(pages, axis=0, return_index=True)
    return pages[np.sort(firsts)]


def _pages_under(tensor: Arrangement, window: Box) -> list[Rectangle]:
    """Returns the rectangles of whole pages that a window touches, in the part of any chip."""
    rows, columns = box_region(tensor.type.shape, window)
    if not len(rows) or not columns:
        return []
    parts = list(tensor.placement.to_parts(tensor.type.shape, 0, rows, columns))
    unit = TILE if tensor.layout.tiled else 1
    own_rows = np.concatenate([own for _, own, _ in parts])
    pages = np.unique(stored_rows(tensor.layout, own_rows) // unit)
    first = min(span.start for _, _, span in parts) // unit * unit
    last = round_up(max(span.stop for _, _, span in parts), unit)
    return [
        (range(int(run[0]) * unit, (int(run[-1]) + 1) * unit), range(first, last))
        for run in np.split(pages, np.flatnonzero(np.diff(pages) > 1) + 1)
    ]
