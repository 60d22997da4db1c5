"""The template of any op that works on whole rows: reductions, norms and softmax.

A row here is all the values along one axis, which is the last unless the op says otherwise. As in
TT-NN, a core takes a tile's worth of rows at a time and streams them through its L1. An op that
reduces writes one value for each row. Any other writes rows as long as it read, and has to read a
row twice if it does not fit L1.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np

from shardsim.config.integers import ceil_div
from shardsim.hardware import dense
from shardsim.hardware.dense import Stages
from shardsim.ops.base import Expected, Operand, Shards, TensorOp, Types, expected_rows
from shardsim.ops.common import check_buffers, checked_axis, overlap, runs, split_work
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
from shardsim.ops.templates.rectangles import Box, box_region
from shardsim.runtime.launch import Launch
from shardsim.runtime.stream import SLOTS, Chunk, Stream
from shardsim.tensors.dtypes import TILE, Array, convert, is_integer, storage, tile_bytes, widened
from shardsim.tensors.placement import Shard
from shardsim.tensors.tensor import Requests, Tensor, requests
from shardsim.tensors.values import Stored, TensorType, Values


class RowOp(TensorOp):
    operand_keys: ClassVar = ("input",)

    input: Operand

    @abstractmethod
    def apply(self, rows: Array) -> Array:
        """Returns the result for rows that lie along the last axis, in their own precision.

        An op that reduces returns that axis with a length of 1. The reference calls it in float64.
        """

    @abstractmethod
    def instructions(self) -> float:
        """Returns how many vector instructions each input value takes."""

    def row_axis(self) -> int:
        return -1

    def output_type(self, given: TensorType) -> TensorType:
        """Checks the input's type, and returns that of the output."""
        return TensorType(given.shape, self.dtype or given.dtype)

    def infer(self, context: Context) -> Types:
        checked_axis(self.row_axis(), context.type("input"))
        return {OUTPUT: self.output_type(context.type("input"))}

    def placements(self, context: Context) -> Shards:
        """Shards by the batch, as far as that leaves every row on one chip."""
        given, out = context.type("input").shape, context.type(OUTPUT).shape
        row_axis = self.row_axis() % len(given)
        for axis, size in enumerate(given[:-1]):
            if size > 1 and axis != row_axis:
                is_shifted = len(out) < len(given) and axis > row_axis
                return {"input": Shard(axis), OUTPUT: Shard(axis - 1 if is_shifted else axis)}
        return {}

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        given, out = tensors["input"].layout.type, tensors[OUTPUT].type
        axis = self.row_axis() % len(given.shape)
        reduces = out.shape != tensors["input"].type.shape
        slot_bytes = SLOTS * (tile_bytes(given.dtype) + tile_bytes(out.dtype))
        check_buffers(slot_bytes, l1_room_bytes)
        tile_shape = _tile_shape(given)
        row_tiles = max(ceil_div(given.shape[axis], tile_shape[axis]), 1)
        step_tiles = min(row_tiles, l1_room_bytes // slot_bytes)
        if reduces:  # it keeps nothing but its result, so it reads in groups that dest can take
            step_tiles = min(step_tiles, context.hardware.dense_cores.dest_tiles)
        groups = math.prod(_group_counts(given, axis))
        return RowPlan(
            context.floor,
            tensors,
            self.anonymous(),
            axis,
            reduces,
            split_work(context.floor, groups),
            step_tiles,
            step_tiles * slot_bytes,
        )

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        rows = np.moveaxis(values["input"].dense(), self.row_axis(), -1)
        dtype = context.type(OUTPUT).dtype
        if is_integer(dtype) and rows.dtype.kind in "iu":  # integers are exact, and wrap
            result = self.apply(rows.astype(np.int64)).astype(storage(dtype))
        else:
            result = self.apply(rows.astype(np.float64))
        return expected_rows(np.moveaxis(result, -1, self.row_axis()), context.type(OUTPUT))


@dataclass(frozen=True, eq=False)
class RowPlan(Plan):
    op: RowOp
    axis: int
    reduces: bool
    shares: dict[int, range]  # the groups of rows that each core takes, of its chip's part
    step_tiles: int  # that a core reads at a time
    buffer_bytes: int

    @property
    def has_equal_chips(self) -> bool:
        given = self.tensors["input"]
        return all(
            given.type.shape[axis] % len(cut.offsets) == 0
            for axis, cut in given.placement.cuts.items()
        )

    def summarize(self) -> Summary:
        given, out = self.tensors["input"], self.tensors[OUTPUT]
        pages = math.prod(map(ceil_div, given.layout.padded_shape, given.layout.page_shape))
        return Summary(
            tuple(self.shares),
            flops=given.type.size if self.reduces else 0,
            l1_buffer_bytes=self.buffer_bytes,
            requests=pages * self.hardware.chips,
            host_bytes=HOST_BYTES_PER_VALUE * (given.type.size + out.type.size),
        )

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        for chip, core in product(launch.chips, self.shares):
            groups = self._groups(chip, core)
            chunks = [each for box in groups for each in self._chunks(tensors, chip, core, box)]
            Stream(launch, chunks).start(chip, core, self.hardware.dense_cores.issue_cycles.stream)

    def compute(self, values: PortValues) -> dict[Port, Values]:
        given, out = self.tensors["input"], self.tensors[OUTPUT].type
        array, shape = values["input"].dense(), list(given.type.shape)
        shape[self.axis] = 1 if self.reduces else shape[self.axis]
        result = None
        chips = self.hardware.chips if given.placement.cuts else 1
        for chip, core in product(range(chips), self.shares):
            for box in self._groups(chip, core):
                at = [slice(span.start, span.stop) for span in box]
                at[self.axis] = slice(None)
                rows = widened(np.moveaxis(array[tuple(at)], self.axis, -1), [given.type.dtype])
                block = np.moveaxis(self.op.apply(rows), -1, self.axis)
                result = np.zeros(shape, block.dtype) if result is None else result
                result[tuple(at)] = block
        whole = np.zeros(out.shape) if result is None else result.reshape(out.shape)
        return {OUTPUT: Stored(convert(whole, out.dtype), out.dtype)}

    def _groups(self, chip: int, core: int) -> Iterator[Box]:
        """Yields a core's groups of rows, each as a box of the whole input."""
        given = self.tensors["input"]
        part, tile_shape = given.layout.type, _tile_shape(given.layout.type)
        counts = _group_counts(part, self.axis)
        origin = [0] * len(counts)
        for axis, cut in given.placement.cuts.items():
            origin[axis] = cut.parts_by_chip[chip] * part.shape[axis]
        held = [
            range(first, min(first + size, whole))
            for first, size, whole in zip(origin, part.shape, given.type.shape, strict=True)
        ]
        for group in self.shares[core]:
            corner = (np.multiply(np.unravel_index(group, counts), tile_shape) + origin).tolist()
            box = [
                overlap(range(first, first + side), span)
                for first, side, span in zip(corner, tile_shape, held, strict=True)
            ]
            if all(span for axis, span in enumerate(box) if axis != self.axis):
                yield self._along(tuple(box), held[self.axis])

    def _chunks(self, tensors: Tensors, chip: int, core: int, group: Box) -> Iterator[Chunk]:
        def pages(tensor: Tensor, box: Box) -> Requests:
            return tensor.away_from(
                core, tensor.region_from(chip, *box_region(tensor.type.shape, box))
            )

        given, out, nothing = tensors["input"], tensors[OUTPUT], requests([], 0, 0)
        side = _tile_shape(given.type)[self.axis]
        spans = runs(group[self.axis], self.step_tiles * side)
        steps = [(self._along(group, span), ceil_div(len(span), side)) for span in spans]
        if self.reduces or len(steps) > 1:
            for box, tiles in steps:
                yield Chunk([pages(given, box)], self._cycles(tiles, 0), nothing)
        if self.reduces:
            box = self._along(group, range(1))
            if len(out.type.shape) < len(box):
                box = box[: self.axis] + box[self.axis + 1 :]
            yield Chunk([], self._folding_cycles(side), pages(out, box))
            return
        for box, tiles in steps:
            yield Chunk([pages(given, box)], self._cycles(tiles, tiles), pages(out, box))

    def _along(self, box: Box, span: range) -> Box:
        """Returns a box with another range along the axis of the rows."""
        return (*box[: self.axis], span, *box[self.axis + 1 :])

    def _cycles(self, tiles_in: int, tiles_out: int) -> float:
        core, given, out = self.hardware.dense_cores, self.tensors["input"], self.tensors[OUTPUT]
        unpack = tiles_in * tile_bytes(given.type.dtype) / core.unpack_bytes_per_cycle
        in_rows = (0 if given.layout.tiled else tiles_in) + (0 if out.layout.tiled else tiles_out)
        stages = Stages(unpack, in_rows * core.tilize_cycles)
        stages += dense.vector(core, tiles_in, self.op.instructions())
        return core.step_cycles + (stages + dense.pack(core, tiles_out, out.type.dtype)).cycles

    def _folding_cycles(self, side: int) -> float:
        """Returns the time to fold one tile of running results in halves, and to pack it."""
        folds = dense.vector(self.hardware.dense_cores, 1, math.log2(side))
        return folds.math + self._cycles(0, 1)


def _tile_shape(type: TensorType) -> tuple[int, ...]:
    """Returns a tile's length along each axis."""
    return (*(1 for _ in type.shape[:-2]), *(TILE for _ in type.shape[-2:]))


def _group_counts(type: TensorType, axis: int) -> list[int]:
    """Returns how many groups of rows lie along each axis."""
    counts = list(map(ceil_div, type.shape, _tile_shape(type)))
    counts[axis] = 1
    return counts
