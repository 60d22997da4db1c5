"""Deals runs of segments out to subcores or dense cores, each of which streams its own rows.

A segment is never split, because its rows are reduced in order. So one long segment keeps one unit
busy while the others wait.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from shardsim.config.errors import CapacityError
from shardsim.config.integers import ceil_div
from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.base import EngineName
from shardsim.ops.common import check_buffers, runs, telling_imbalance
from shardsim.ops.plan import OUTPUT, Arrangements, Plan, Port, PortValues, Summary, Tensors
from shardsim.ops.segment.reductions import Reduction
from shardsim.runtime.launch import Launch
from shardsim.runtime.stream import Chunk, Stream
from shardsim.tensors.dtypes import Ints, convert, storage
from shardsim.tensors.tensor import requests
from shardsim.tensors.values import Stored, Values, zeros

_BUFFERS = 4  # two slots each for input and output
_DENSE_CHUNK_ROWS = 32
_LOAD_COMBINE_AND_STORE = 3  # a dense core's vector instructions for each value


@dataclass(frozen=True, eq=False)
class SegmentPlan(Plan):
    reduction: Reduction
    engine: EngineName
    ids: Ints
    chunk_rows: int
    buffer_bytes: int  # in L1

    @classmethod
    def of(
        cls,
        floor: FloorPlan,
        tensors: Arrangements,
        reduction: Reduction,
        engine: EngineName,
        ids: Ints,
        l1_room_bytes: int,
    ) -> Self:
        """Returns a plan whose chunks fit a core's L1, or a subcore's share of the scratchpad."""
        sparse, type = floor.hardware.sparse_cores, tensors["input"].type
        bytes_per_row = _BUFFERS * max(type.columns * storage(type.dtype).itemsize, 1)
        if engine == "dense":
            check_buffers(bytes_per_row, l1_room_bytes)
            rows = min(l1_room_bytes // bytes_per_row, _DENSE_CHUNK_ROWS)
            return cls(floor, tensors, reduction, engine, ids, rows, rows * bytes_per_row)
        room_bytes = sparse.scratchpad_bytes // sparse.subcores
        if room_bytes < bytes_per_row:
            problem = f"buffers need {bytes_per_row:,} B a subcore, of {room_bytes:,} B"
            raise CapacityError(problem, "use narrower rows, or engine: dense", "input")
        rows = min(room_bytes // bytes_per_row, sparse.window_rows)
        return cls(floor, tensors, reduction, engine, ids, rows, 0)

    def summarize(self) -> Summary:
        given, out = self.tensors["input"].type, self.tensors[OUTPUT].type
        return Summary(
            tuple(self._cores),
            flops=len(self._rows) * given.columns,
            l1_buffer_bytes=self.buffer_bytes,
            imbalance=telling_imbalance(self._loads),
            requests=len(self._rows),
            host_bytes=3 * (given.host_bytes + out.host_bytes),
        )

    def kernels(self, launch: Launch, tensors: Tensors) -> None:
        issue_cycles = self.hardware.dense_cores.issue_cycles.stream
        if self.engine == "sparse":
            issue_cycles = self.hardware.sparse_cores.issue_cycles
        for rank, (chip, core, subcore) in enumerate(self._units):
            if self._loads[rank] or rank == 0:
                stream = Stream(launch, list(self._chunks(tensors, rank)))
                stream.start(chip, core, issue_cycles, subcore)

    def compute(self, values: PortValues) -> dict[Port, Values]:
        type = self.tensors[OUTPUT].type
        out = zeros(type)
        for segments in map(self._segments, range(len(self._units))):
            rows = self._rows[self._starts[segments.start] : self._starts[segments.stop]]
            own_ids = self.ids[rows] - segments.start
            reduced = self.reduction(values["input"].rows(rows), own_ids, len(segments))
            out[segments.start : segments.stop] = convert(reduced, type.dtype)
        return {OUTPUT: Stored(out, type.dtype)}

    @property
    def _cores(self) -> range:
        return self.floor.sparse_cores if self.engine == "sparse" else self.floor.dense_cores

    @cached_property
    def _units(self) -> list[tuple[int, int, int | None]]:
        """Returns the chip, the core and any subcore of each unit that takes segments."""
        subcores = range(self.hardware.sparse_cores.subcores) if self.engine == "sparse" else [None]
        return list(product(range(self.hardware.chips), self._cores, subcores))

    @cached_property
    def _rows(self) -> Ints:
        """Returns the input's rows in order of segment, less those whose ids are out of range."""
        kept = np.flatnonzero((self.ids >= 0) & (self.ids < self.tensors[OUTPUT].type.rows))
        return kept[np.argsort(self.ids[kept], kind="stable")]

    @cached_property
    def _starts(self) -> Ints:
        """Returns where each segment starts in `_rows`, and where the last ends."""
        sizes = np.bincount(self.ids[self._rows], minlength=self.tensors[OUTPUT].type.rows)
        return np.append(0, sizes.cumsum())

    @cached_property
    def _work_before(self) -> Ints:
        """Returns the rows of work before each segment. Writing one is a row, even if empty."""
        return self._starts + np.arange(len(self._starts))

    @cached_property
    def _bounds(self) -> Ints:
        """Returns each unit's first segment, and where the last unit stops."""
        targets = np.linspace(0, self._work_before[-1], len(self._units) + 1)
        return np.searchsorted(self._work_before, targets)

    @cached_property
    def _loads(self) -> Ints:
        return np.diff(self._work_before[self._bounds])

    def _segments(self, rank: int) -> range:
        return range(self._bounds[rank], self._bounds[rank + 1])

    def _chunks(self, tensors: Tensors, rank: int) -> Iterator[Chunk]:
        """Yields a unit's chunks. It first reads its own ids if they are sorted, or scans all."""
        (chip, _, subcore), segments = self._units[rank], self._segments(rank)
        sparse, width = self.hardware.sparse_cores, tensors["input"].type.columns
        if self.engine == "sparse":
            lanes, scanners, in_flight = sparse.lanes, sparse.subcores, sparse.requests_in_flight
            row_cycles = ceil_div(width, lanes) + sparse.entry_cycles
        else:
            lanes, scanners, in_flight = self.hardware.dense_cores.vector_lanes, 1, None
            row_cycles = ceil_div(width, lanes) * _LOAD_COMBINE_AND_STORE
        own = range(self._starts[segments.start], self._starts[segments.stop])
        scanned = own
        if not self.reduction.sorted:
            share = ceil_div(len(self.ids), scanners)
            scanned = range(len(self.ids))[(subcore or 0) * share :][:share]
        ids = tensors["segment_ids"].region(np.zeros(1, np.int64), scanned)
        yield Chunk([ids], len(scanned) / lanes, requests([], 0, 0), in_flight)

        ends = self._starts[segments.start + 1 : segments.stop + 1]
        written = 0
        for part in runs(own, self.chunk_rows) or [own]:
            complete = int(np.searchsorted(ends, part.stop, side="right"))
            reads = tensors["input"].region_from(chip, self._rows[part.start : part.stop])
            finished = np.arange(written, complete) + segments.start
            writes = tensors[OUTPUT].region_from(chip, finished)
            yield Chunk([reads], (len(part) + len(finished)) * row_cycles, writes, in_flight)
            written = complete
