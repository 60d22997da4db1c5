"""How much L1 and DRAM a run held, and when."""

from itertools import pairwise

import numpy as np

from shardsim.analysis.records import OpRun
from shardsim.planning.graph import TaskGraph
from shardsim.results.fields import MemoryResult


class MemoryUse:
    """A tensor lives from its first user's start, or from time 0, to its last user's end."""

    def __init__(self, graph: TaskGraph, runs: list[OpRun]) -> None:
        self._hardware, floor = graph.workload.hardware, graph.floor
        self._changes: list[tuple[int, int, tuple[int, ...]]] = []  # time, bytes, and where
        resident = set(graph.resident_inputs)
        for tensor, positions in graph.users.items():
            users = [runs[position] for position in positions]
            start_ps = 0 if tensor in resident else users[0].start_ps
            end_ps = max((user.end_ps for user in users), default=0)
            self._hold(start_ps, end_ps, tensor.layout.bytes_per_holder, tensor.layout.holders)
        for task, run in zip(graph.nodes, runs, strict=True):
            cores = task.summary.buffer_cores or task.summary.cores
            self._hold(run.start_ps, run.end_ps, task.summary.l1_buffer_bytes, cores)

        used, levels = np.zeros(floor.memories_per_chip, np.int64), [(0, 0, 0)]
        for time_ps, size_bytes, holders in sorted(self._changes):
            used[list(holders)] += size_bytes
            levels.append(
                (time_ps, used[floor.dense_cores].max(), used[: floor.dense_cores.start].sum())
            )
        self._levels = np.array(levels)  # time, the fullest core's L1, and one chip's DRAM

    def peaks(self) -> MemoryResult:
        core, dram = self._hardware.dense_cores, self._hardware.dram
        _, peak_l1_bytes, peak_dram_bytes = self._levels.max(axis=0).tolist()
        return MemoryResult(
            peak_l1_bytes=peak_l1_bytes,
            l1_bytes=core.l1_bytes - core.l1_reserved_bytes,
            peak_dram_bytes=peak_dram_bytes,
            dram_bytes=dram.channels * dram.channel_bytes,
        )

    def series(self, bin_ps: int, bins: int) -> tuple[list[int], list[int]]:
        """Returns the most L1 and DRAM in use during each bin."""
        bounds = np.searchsorted(self._levels[:, 0], np.arange(bins + 1) * bin_ps)
        windows = (self._levels[max(first - 1, 0) : last] for first, last in pairwise(bounds))
        _, l1_bytes, dram_bytes = np.array([window.max(axis=0) for window in windows]).T.tolist()
        return l1_bytes, dram_bytes

    def _hold(self, start_ps: int, end_ps: int, size_bytes: int, holders: tuple[int, ...]) -> None:
        self._changes.append((start_ps, size_bytes, holders))
        self._changes.append((max(end_ps, start_ps + 1), -size_bytes, holders))
