"""The template of any op that works on whole rows: reductions, norms and softmax.

A row here is all the values along one axis, which is the last unless the op says otherwise. As in
TT-NN, a core takes a tile's worth of rows at a time and streams them through its L1. An op that
reduces writes one value for each row. Any other writes rows as long as it read, and has to read a
row twice if it does not fit L1. If a reduction has too few rows to keep the cores busy, a team of
cores shares each group of rows, and the first of the team combines what the others found.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import ClassVar

import numpy as np
from simpy import Event

from shardsim.config.integers import ceil_div
from shardsim.hardware import dense
from shardsim.hardware.dense import Stages
from shardsim.hardware.floorplan import FloorPlan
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
from shardsim.ops.templates.rectangles import CHUNKS_PER_CORE, Box, box_region
from shardsim.runtime.kernel import Kernel, Steps
from shardsim.runtime.launch import Launch
from shardsim.runtime.stream import SLOTS, Chunk, Stream
from shardsim.tensors.dtypes import (
    TILE,
    Array,
    accumulator,
    convert,
    is_integer,
    storage,
    tile_bytes,
    widened,
)
from shardsim.tensors.layout import Layout
from shardsim.tensors.placement import Shard
from shardsim.tensors.tensor import Requests, Tensor, requests
from shardsim.tensors.values import Stored, TensorType, Values

_LEAST_SHARED_TILES = 8  # for each core of a team; with fewer, combining costs what sharing saves
_TILES_IN_FLIGHT = 16  # for each DRAM channel: they hide its latency, and more only queue
_NOTHING = requests([], 0, 0)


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
        """Checks the input's type, and returns the output's. Another shape means a reduction."""
        return TensorType(given.shape, self.dtype or given.dtype)

    def infer(self, context: Context) -> Types:
        checked_axis(self.row_axis(), context.type("input"))
        return {OUTPUT: self.output_type(context.type("input"))}

    def placements(self, context: Context) -> Shards:
        """Shards the first axis that is worth cutting, and leaves every row on one chip."""
        given, out = context.type("input").shape, context.type(OUTPUT).shape
        row_axis = self.row_axis() % len(given)
        for axis, size in enumerate(given):
            if axis != row_axis and size > (TILE if axis == len(given) - 1 else 1):
                is_shifted = len(out) < len(given) and axis > row_axis
                return {"input": Shard(axis), OUTPUT: Shard(axis - 1 if is_shifted else axis)}
        return {}

    def lower(self, context: Context, tensors: Arrangements, l1_room_bytes: int) -> Plan:
        layout, out = tensors["input"].layout, tensors[OUTPUT].type
        given, core = layout.type, context.hardware.dense_cores
        axis = self.row_axis() % len(given.shape)
        reduces = out.shape != tensors["input"].type.shape
        slot_bytes = SLOTS * (tile_bytes(given.dtype) + tile_bytes(out.dtype))
        check_buffers(slot_bytes, l1_room_bytes)
        row_tiles = max(ceil_div(given.shape[axis], _tile_shape(given)[axis]), 1)
        groups = math.prod(_group_counts(given, axis))

        team_size = gathered_bytes = 0
        if reduces and groups and not _has_rows_in_shards(layout, axis):
            fitting = (l1_room_bytes - slot_bytes) // _partial_bytes(given, axis)
            team_size = min(core.count // groups, row_tiles // _LEAST_SHARED_TILES, fitting)
        if team_size > 1:
            cores = enumerate(split_work(context.floor, groups * team_size))
            shares = {each: range(rank % groups, rank % groups + 1) for rank, each in cores}
            gathered_bytes = team_size * _partial_bytes(given, axis)
        else:
            shares, team_size = _deal(context.floor, layout, axis, groups), 1

        # A reduction keeps nothing but its result, so it need not hold a whole row.
        least_tiles = min(row_tiles, core.dest_tiles) if reduces else row_tiles
        even_tiles = ceil_div(groups * row_tiles, len(shares) * CHUNKS_PER_CORE)
        useful_tiles = ceil_div(context.hardware.dram.channels * _TILES_IN_FLIGHT, len(shares))
        fitting_tiles = (l1_room_bytes - gathered_bytes) // slot_bytes
        step_tiles = min(max(least_tiles, min(even_tiles, useful_tiles)), fitting_tiles)
        return RowPlan(
            context.floor,
            tensors,
            self.anonymous(),
            axis,
            reduces,
            shares,
            team_size,
            step_tiles,
            step_tiles * slot_bytes + gathered_bytes,
        )

    def reference(self, context: Context, values: PortValues) -> Iterator[Expected]:
        rows = np.moveaxis(values["input"].dense(), self.row_axis(), -1)
        dtype = context.type(OUTPUT).dtype
        if is_integer(dtype) and rows.dtype.kind in "iu":  # integers are exact, and wrap
            result = self.apply(rows.astype(np.int64)).astype(storage(dtype))
        else:
            result = self.apply(rows.astype(np.float64))
        return expected_rows(np.moveaxis(result, -1, self.row_axis()), context.type(OUTPUT))


@dataclass(frozen=True)
class _Step:
    """Some tiles that a core reads, works on and writes. Short steps share a buffer."""

    tiles: int
    reads: Requests
    cycles: float
    writes: Requests


@dataclass(frozen=True, eq=False)
class RowPlan(Plan):
    op: RowOp
    axis: int
    reduces: bool
    shares: dict[int, range]  # the groups of rows that each core takes, of its chip's part
    team_size: int  # how many cores take the same group, each for a part of its length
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
        for chip, team in product(launch.chips, self._teams()):
            groups = list(self._groups(chip, team[0]))
            if len(team) > 1 and groups:
                self._start_team(launch, tensors, chip, team, groups[0])
            elif len(team) == 1:
                steps = (
                    step for box in groups for step in self._steps(tensors, chip, team[0], box)
                )
                self._start_stream(launch, chip, team[0], steps)
            else:  # the last chip's part of a ragged tensor is short, but it starts the same cores
                for core in team:
                    self._start_stream(launch, chip, core, [])

    def compute(self, values: PortValues) -> dict[Port, Values]:
        given, out = self.tensors["input"], self.tensors[OUTPUT].type
        array, shape = values["input"].dense(), list(given.type.shape)
        shape[self.axis] = 1 if self.reduces else shape[self.axis]
        result = None
        chips = self.hardware.chips if given.placement.cuts else 1
        for chip, team in product(range(chips), self._teams()):
            for box in self._groups(chip, team[0]):
                at = [slice(span.start, span.stop) for span in box]
                at[self.axis] = slice(None)
                rows = widened(np.moveaxis(array[tuple(at)], self.axis, -1), [given.type.dtype])
                block = np.moveaxis(self.op.apply(rows), -1, self.axis)
                result = np.zeros(shape, block.dtype) if result is None else result
                result[tuple(at)] = block
        whole = np.zeros(out.shape) if result is None else result.reshape(out.shape)
        return {OUTPUT: Stored(convert(whole, out.dtype), out.dtype)}

    def _teams(self) -> list[list[int]]:
        """Returns the cores that share each group of rows. A core that shares none is a team."""
        cores = list(self.shares)
        count = len(cores) // self.team_size
        return [cores[first::count] for first in range(count)]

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

    def _start_stream(self, launch: Launch, chip: int, core: int, steps: Iterable[_Step]) -> None:
        chunks = [_as_chunk(batch) for batch in _batches(steps, self.step_tiles)]
        Stream(launch, chunks).start(chip, core, self.hardware.dense_cores.issue_cycles.stream)

    def _start_team(
        self, launch: Launch, tensors: Tensors, chip: int, team: list[int], group: Box
    ) -> None:
        """Starts cores that each reduce a part of the same rows, and send that to the first."""
        given, leader, started = tensors["input"].layout.type, team[0], len(launch.processes)
        side, whole = _tile_shape(given)[self.axis], group[self.axis]
        tiles, size_bytes = ceil_div(len(whole), side), _partial_bytes(given, self.axis)
        for rank, core in enumerate(team):
            first, last = (tiles * each // len(team) * side for each in (rank, rank + 1))
            sent = _NOTHING if core == leader else requests(leader, rank * size_bytes, size_bytes)
            part = self._along(group, whole[first:last])
            self._start_stream(launch, chip, core, self._reducing(tensors, chip, core, part, sent))
        combine = partial(
            _combine,
            awaited=launch.processes[started:],
            cycles=self._cycles(ceil_div(len(team), side), 0) + self._folding_cycles(),
            writes=self._result_pages(tensors, chip, leader, group),
        )
        issue_cycles = self.hardware.dense_cores.issue_cycles.stream
        launch.start(chip, leader, "combiner", combine, network=1, issue_cycles=issue_cycles)

    def _steps(self, tensors: Tensors, chip: int, core: int, group: Box) -> Iterator[_Step]:
        """Yields what a core does for a group of rows that it has to itself."""
        if self.reduces:
            writes = self._result_pages(tensors, chip, core, group)
            yield from self._reducing(tensors, chip, core, group, writes)
            return
        parts = self._parts(group)
        reads = [_pages(tensors["input"], chip, core, box) for box, _ in parts]
        if len(parts) > 1:
            for (_, tiles), pages in zip(parts, reads, strict=True):
                yield _Step(tiles, pages, self._cycles(tiles, 0), _NOTHING)
        for (box, tiles), pages in zip(parts, reads, strict=True):
            writes = _pages(tensors[OUTPUT], chip, core, box)
            yield _Step(tiles, pages, self._cycles(tiles, tiles), writes)

    def _reducing(
        self, tensors: Tensors, chip: int, core: int, rows: Box, writes: Requests
    ) -> Iterator[_Step]:
        """Yields the steps that read rows, and then one that folds and writes their results."""
        for box, tiles in self._parts(rows):
            reads = _pages(tensors["input"], chip, core, box)
            yield _Step(tiles, reads, self._cycles(tiles, 0), _NOTHING)
        # The result leaves with the last tiles that were read, if there were any.
        yield _Step(0 if rows[self.axis] else 1, _NOTHING, self._folding_cycles(), writes)

    def _parts(self, rows: Box) -> list[tuple[Box, int]]:
        """Cuts rows into lengths that fit a buffer, and returns each with its number of tiles."""
        side = _tile_shape(self.tensors["input"].type)[self.axis]
        spans = runs(rows[self.axis], self.step_tiles * side)
        return [(self._along(rows, span), ceil_div(len(span), side)) for span in spans]

    def _result_pages(self, tensors: Tensors, chip: int, core: int, group: Box) -> Requests:
        box = self._along(group, range(1))
        if len(tensors[OUTPUT].type.shape) < len(box):
            box = box[: self.axis] + box[self.axis + 1 :]
        return _pages(tensors[OUTPUT], chip, core, box)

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

    def _folding_cycles(self) -> float:
        """Returns the time to fold one tile of running results in halves, and to pack it."""
        side = _tile_shape(self.tensors["input"].type)[self.axis]
        folds = dense.vector(self.hardware.dense_cores, 1, math.log2(side))
        return folds.math + self._cycles(0, 1)


def _combine(kernel: Kernel, awaited: list[Event], cycles: float, writes: Requests) -> Steps:
    """Returns once the partial results of a team have arrived, and their total is written."""
    yield kernel.wait(kernel.clock.all_of(awaited), "noc")
    yield kernel.work(cycles)
    yield kernel.write_and_wait(writes)


def _batches(steps: Iterable[_Step], most_tiles: int) -> Iterator[list[_Step]]:
    """Yields runs of steps that fit one buffer together."""
    batch: list[_Step] = []
    tiles = 0
    for step in steps:
        if tiles + step.tiles > most_tiles:
            yield batch
            batch, tiles = [], 0
        batch.append(step)
        tiles += step.tiles
    if batch:
        yield batch


def _as_chunk(steps: list[_Step]) -> Chunk:
    reads = np.concatenate([step.reads for step in steps])
    writes = np.concatenate([step.writes for step in steps])
    return Chunk([reads], sum(step.cycles for step in steps), writes)


def _pages(tensor: Tensor, chip: int, core: int, box: Box) -> Requests:
    return tensor.away_from(core, tensor.region_from(chip, *box_region(tensor.type.shape, box)))


def _deal(floor: FloorPlan, layout: Layout, axis: int, groups: int) -> dict[int, range]:
    """Returns the groups of rows that each core takes, when no two cores share one."""
    if groups and _has_rows_in_shards(layout, axis):
        return dict(zip(layout.holders, runs(range(groups), layout.shard_pages[0]), strict=True))
    # The cores take turns. With a run each, they would often all be reading the same few channels.
    cores = split_work(floor, groups)
    return {core: range(rank, groups, len(cores)) for rank, core in enumerate(cores)}


def _has_rows_in_shards(layout: Layout, axis: int) -> bool:
    """Tells whether each group of rows lies in the L1 of one core, which should then take it."""
    is_last = axis == len(layout.type.shape) - 1
    return is_last and layout.tiled and layout.in_l1_shards and layout.kind == "height_sharded"


def _partial_bytes(type: TensorType, axis: int) -> int:
    """Returns the size of the running results of one group of rows."""
    tile_shape = _tile_shape(type)
    return math.prod(tile_shape) // tile_shape[axis] * max(accumulator(type.dtype).itemsize, 4)


def _tile_shape(type: TensorType) -> tuple[int, ...]:
    """Returns a tile's length along each axis."""
    return (*(1 for _ in type.shape[:-2]), *(TILE for _ in type.shape[-2:]))


def _group_counts(type: TensorType, axis: int) -> list[int]:
    """Returns how many groups of rows lie along each axis."""
    counts = list(map(ceil_div, type.shape, _tile_shape(type)))
    counts[axis] = 1
    return counts
