"""The plan of any op whose output can be made rectangle by rectangle on dense cores."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from shardsim.config.errors import CapacityError
from shardsim.config.integers import ceil_div, round_up
from shardsim.hardware import dense
from shardsim.hardware.dense import Stages
from shardsim.ops.base import HOST_BYTES_PER_VALUE, Expected, Facts, Plan, Site, Tensors
from shardsim.ops.common import split_work
from shardsim.tensors.dtypes import TILE, Array, Ints, convert, tile_bytes
from shardsim.tensors.layout import Layout
from shardsim.tensors.tensor import Tensor, requests
from shardsim.tensors.values import Stored, TensorType, Values, chunks, zeros

if TYPE_CHECKING:
    from shardsim.hardware.launch import Launch

_CHUNKS_PER_CORE = 8  # enough that reading, computing and writing overlap
_SLOTS = 2

Rectangle = tuple[range, range]  # rows as stored, and columns


@dataclass(frozen=True)
class Piece:
    """Rows and columns of the input at `operand`."""

    operand: int
    rows: Ints
    columns: range


class RegionPlan(Plan):
    """A subclass says which pieces of its inputs a rectangle needs, and what it makes of them."""

    cycles_per_tile: float = 0  # on the vector unit

    def __init__(self, site: Site, names: list[str], inputs: list[Tensor], out: Tensor) -> None:
        self.name, self.names, self.inputs, self.out = site.name, names, inputs, out
        self.hardware = site.hardware
        cores = out.layout.holders if out.layout.in_l1_shards else site.floor.dense_cores
        slot_bytes = _SLOTS * (self.input_tile_bytes + tile_bytes(out.type.dtype))
        room_bytes = buffer_room(site, cores, slot_bytes)
        tiles = np.prod([ceil_div(size, TILE) for size in out.layout.padded_shape])
        per_chunk = min(
            ceil_div(int(tiles), len(cores) * _CHUNKS_PER_CORE), room_bytes // slot_bytes
        )
        self.buffer_bytes = per_chunk * slot_bytes
        if out.layout.in_l1_shards:
            self.work = {
                core: _cut(shard, per_chunk)
                for core, shard in zip(cores, shard_rectangles(out.layout), strict=True)
            }
        else:
            rectangles = _cut(
                (range(out.layout.padded_shape[0]), range(out.layout.padded_shape[1])), per_chunk
            )
            shares = split_work(site.floor, len(rectangles))
            self.work = {
                core: rectangles[share.start : share.stop] for core, share in shares.items()
            }

    @property
    @abstractmethod
    def input_tile_bytes(self) -> int:
        """What is read for one tile of output."""

    @abstractmethod
    def pieces(self, rows: Ints, columns: range) -> list[Piece]: ...

    @abstractmethod
    def block(self, tensors: Tensors, rows: Ints, columns: range) -> Array:
        """That rectangle of the output, before it is rounded."""

    @abstractmethod
    def exact(self, arrays: list[Array]) -> Array:
        """The whole output from the whole inputs, for the reference."""

    @property
    def facts(self) -> Facts:
        host_bytes = HOST_BYTES_PER_VALUE * sum(t.type.size for t in (*self.inputs, self.out))
        return Facts(tuple(self.work), l1_buffer_bytes=self.buffer_bytes, host_bytes=host_bytes)

    def kernels(self, launch: "Launch") -> None:
        from shardsim.hardware.stream import Chunk, Stream

        for chip, core in product(launch.chips, self.work):
            work = []
            for rows, columns in self._regions(chip, core):
                reads = [requests([], 0, 0)]
                for piece in self.pieces(rows, columns):
                    tensor = self.inputs[piece.operand]
                    reads.append(
                        tensor.away_from(core, tensor.region_from(chip, piece.rows, piece.columns))
                    )
                writes = self.out.away_from(core, self.out.region_from(chip, rows, columns))
                tiles = ceil_div(len(rows), TILE) * ceil_div(len(columns), TILE)
                work.append(Chunk([np.concatenate(reads)], self._cycles(tiles), writes))
            Stream(launch, work).start(chip, core, self.hardware.dense_cores.issue_cycles.stream)

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        type = self.out.type
        array = zeros(type)
        matrix = array.reshape(type.rows, type.columns)
        chips = 1 if self.out.split_axis is None else self.hardware.chips
        for chip, core in product(range(chips), self.work):
            for rows, columns in self._regions(chip, core):
                block = convert(self.block(tensors, rows, columns), type.dtype)
                matrix[rows, columns.start : columns.stop] = block
        return {self.name: Stored(array, type.dtype)}

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        type = self.out.type
        whole = self.exact([tensors[name].dense() for name in self.names])
        matrix = whole.reshape(type.rows, type.columns)
        for rows in chunks(type.rows, type.columns):
            yield Expected(self.name, np.arange(rows.start, rows.stop), matrix[rows])

    def _cycles(self, tiles: int) -> float:
        core = self.hardware.dense_cores
        unpack = tiles * self.input_tile_bytes / core.unpack_bytes_per_cycle
        converts = any(each.layout.tiled != self.out.layout.tiled for each in self.inputs)
        stages = Stages(unpack, tiles * (self.cycles_per_tile + converts * core.tilize_cycles))
        return core.step_cycles + (stages + dense.pack(core, tiles, self.out.type.dtype)).cycles

    def _regions(self, chip: int, core: int) -> Iterator[tuple[Ints, range]]:
        return regions(self.out, chip, self.work[core])


def regions(tensor: Tensor, chip: int, rectangles: list[Rectangle]) -> Iterator[tuple[Ints, range]]:
    """Rectangles of a chip's part, without padding, as rows and columns of the whole tensor."""
    layout = tensor.layout
    height = max((1, 1, *layout.type.shape)[-2], 1)
    stored_height = round_up(height, TILE) if layout.tiled else height
    for stored_rows, columns in rectangles if layout.type.size else ():
        matrix, row = np.divmod(np.array(stored_rows), stored_height)
        rows = (matrix * height + row)[(row < height) & (matrix * height < layout.type.rows)]
        columns = range(columns.start, min(columns.stop, layout.type.columns))
        rows, columns = tensor.in_whole(chip, rows, columns)
        if len(rows) and columns:
            yield rows, columns


def buffer_room(site: Site, cores: Iterable[int], needed_bytes: int) -> int:
    """The L1 that those cores have free, or a refusal if that is less than is needed."""
    room_bytes = site.l1_room_bytes(cores)
    if room_bytes < needed_bytes:
        problem = f"buffers need {needed_bytes:,} B of L1, and {room_bytes:,} B are available"
        raise CapacityError(problem, "use narrower rows, or keep fewer tensors in L1")
    return room_bytes


def batch_axis(type: TensorType) -> int | None:
    """The axis that data-parallel ops deal out to the chips."""
    return next((axis for axis, size in enumerate(type.shape[:-1]) if size > 1), None)


def shard_rectangles(layout: Layout) -> list[Rectangle]:
    rows, columns = map(runs, map(range, layout.padded_shape), layout.shard_shape)
    return list(product(rows, columns))


def _cut(rectangle: Rectangle, tiles: int) -> list[Rectangle]:
    """Into rectangles of at most that many tiles, as wide as can be."""
    rows, columns = rectangle
    across = min(ceil_div(len(columns), TILE), tiles)
    return list(product(runs(rows, tiles // across * TILE), runs(columns, across * TILE)))


def runs(whole: range, length: int) -> list[range]:
    return [whole[start : start + length] for start in range(0, len(whole), length)]
