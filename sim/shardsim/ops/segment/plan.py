"""Deals runs of segments out to subcores or dense cores, each of which streams its own rows.

A segment is never split, because its rows are reduced in order. So one long segment keeps one unit
busy while the others wait.
"""

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from shardsim.config.errors import CapacityError
from shardsim.config.integers import ceil_div
from shardsim.ops.base import EngineName, Expected, Facts, Plan, Site, Tensors
from shardsim.ops.common import telling_imbalance
from shardsim.ops.regions import buffer_room, runs
from shardsim.ops.segment.reductions import Reduction
from shardsim.tensors.dtypes import Ints, convert, storage
from shardsim.tensors.tensor import Tensor, requests
from shardsim.tensors.values import Stored, Values, zeros

if TYPE_CHECKING:
    from shardsim.hardware.launch import Launch
    from shardsim.hardware.stream import Chunk

_BUFFERS = 4  # two slots each for input and output
_DENSE_CHUNK_ROWS = 32


class SegmentPlan(Plan):
    def __init__(
        self,
        site: Site,
        reduction: Reduction,
        engine: EngineName,
        ids: Ints,
        input: str,
        data: Tensor,
        index: Tensor,
        out: Tensor,
    ) -> None:
        self.hardware, self.reduction, self.engine = site.hardware, reduction, engine
        self.ids, self.input, self.data, self.index, self.out = ids, input, data, index, out
        sparse = site.hardware.sparse_cores
        row_bytes = max(data.type.columns * storage(data.type.dtype).itemsize, 1)
        if engine == "sparse":
            self.cores = tuple(site.floor.sparse_cores)
            subcores: list[int | None] = list(range(sparse.subcores))
            room_bytes, most_rows = sparse.scratchpad_bytes // sparse.subcores, sparse.window_rows
            if room_bytes < _BUFFERS * row_bytes:
                problem = f"buffers need {_BUFFERS * row_bytes:,} B a subcore, of {room_bytes:,} B"
                raise CapacityError(problem, "use narrower rows, or engine: dense", "input")
        else:
            self.cores, subcores = tuple(site.floor.dense_cores), [None]
            room_bytes = buffer_room(site, self.cores, _BUFFERS * row_bytes)
            most_rows = _DENSE_CHUNK_ROWS
        self.chunk_rows = min(room_bytes // (_BUFFERS * row_bytes), most_rows)
        self.buffer_bytes = _BUFFERS * row_bytes * self.chunk_rows if engine == "dense" else 0
        self.units = list(product(range(site.hardware.chips), self.cores, subcores))

        kept = np.flatnonzero((ids >= 0) & (ids < out.type.rows))
        self.rows = kept[np.argsort(ids[kept], kind="stable")]
        self.starts = np.append(0, np.bincount(ids[kept], minlength=out.type.rows).cumsum())
        # Writing a segment is one more row of work, even if it is empty.
        work = self.starts + np.arange(len(self.starts))
        targets = np.linspace(0, work[-1], len(self.units) + 1)
        self.bounds = np.searchsorted(work, targets)
        self.loads = np.diff(work[self.bounds])

    @property
    def facts(self) -> Facts:
        chosen = {
            "engine": self.engine,
            "sorted": self.reduction.sorted,
            "num_segments": self.out.type.rows,
        }
        flops = len(self.rows) * self.data.type.columns
        return Facts(
            self.cores,
            chosen,
            flops,
            self.buffer_bytes,
            imbalance=telling_imbalance(self.loads),
            requests=len(self.rows),
            host_bytes=3 * (self.data.type.host_bytes + self.out.type.host_bytes),
        )

    def kernels(self, launch: "Launch") -> None:
        from shardsim.hardware.stream import Stream

        hardware = self.hardware
        issue_cycles = hardware.dense_cores.issue_cycles.stream
        if self.engine == "sparse":
            issue_cycles = hardware.sparse_cores.issue_cycles
        for rank, (chip, core, subcore) in enumerate(self.units):
            if self.loads[rank] or rank == 0:
                stream = Stream(launch, list(self._chunks(rank)))
                stream.start(chip, core, issue_cycles, subcore)

    def compute(self, tensors: Tensors) -> dict[str, Values]:
        out = zeros(self.out.type)
        for segments in map(self._segments, range(len(self.units))):
            rows = self.rows[self.starts[segments.start] : self.starts[segments.stop]]
            values, own_ids = tensors[self.input].rows(rows), self.ids[rows] - segments.start
            reduced = self.reduction(values, own_ids, len(segments))
            out[segments.start : segments.stop] = convert(reduced, self.out.type.dtype)
        return {self.out.name: Stored(out, self.out.type.dtype)}

    def reference(self, tensors: Tensors) -> Iterator[Expected]:
        count = self.out.type.rows
        kept = np.flatnonzero((self.ids >= 0) & (self.ids < count))
        totals = self.reduction.exact(tensors[self.input].rows(kept), self.ids[kept], count)
        yield Expected(self.out.name, np.arange(count), totals)

    def _segments(self, rank: int) -> range:
        return range(self.bounds[rank], self.bounds[rank + 1])

    def _chunks(self, rank: int) -> Iterator["Chunk"]:
        """First the ids: a unit's own if they are sorted, or else its core's scan of all."""
        from shardsim.hardware.stream import Chunk

        (chip, _, subcore), segments = self.units[rank], self._segments(rank)
        sparse, width = self.hardware.sparse_cores, self.data.type.columns
        on_sparse = self.engine == "sparse"
        lanes = sparse.lanes if on_sparse else self.hardware.dense_cores.vector_lanes
        in_flight = sparse.requests_in_flight if on_sparse else None
        # A dense core's vector unit must load and store, besides combining.
        row_cycles = (
            ceil_div(width, lanes) * (1 if on_sparse else 3) + on_sparse * sparse.entry_cycles
        )
        own = range(self.starts[segments.start], self.starts[segments.stop])
        scanned = own
        if not self.reduction.sorted:
            share = ceil_div(len(self.ids), sparse.subcores if on_sparse else 1)
            scanned = range(len(self.ids))[(subcore or 0) * share :][:share]
        ids = self.index.region(np.zeros(1, np.int64), scanned)
        yield Chunk([ids], len(scanned) / lanes, requests([], 0, 0), in_flight)

        ends = self.starts[segments.start + 1 : segments.stop + 1]
        written = 0
        for part in runs(own, self.chunk_rows) or [own]:
            complete = int(np.searchsorted(ends, part.stop, side="right"))
            reads = self.data.region_from(chip, self.rows[part.start : part.stop])
            writes = self.out.region_from(chip, np.arange(written, complete) + segments.start)
            yield Chunk([reads], (len(part) + complete - written) * row_cycles, writes, in_flight)
            written = complete
