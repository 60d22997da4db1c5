"""Totals and time series of what kernels, links and channels did, in bounded memory."""

import math
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from shardsim.config.integers import ceil_div
from shardsim.hardware.loop.state import State
from shardsim.results.records import WORK, Work
from shardsim.tensors.dtypes import Ints

Floats = NDArray[np.float64]

Wait = Literal["dram", "noc", "multicast", "buffer"]
Activity = Work | Wait

ACTIVITIES: tuple[Activity, ...] = (*WORK, *get_args(Wait))
CODES = {activity: code for code, activity in enumerate(ACTIVITIES)}
ENDED = len(ACTIVITIES)
BINS = 128

_FIRST_BIN_PS = 2**14
_ENTRY_FIELDS = 5
_LOGGED_PER_FOLD = _ENTRY_FIELDS * 2**15
_CAUSES = [CODES["dram"], CODES["noc"], CODES["multicast"]]


class Recorder:
    """Series have at most `BINS` bins, which double in width when the run outgrows them."""

    def __init__(self, cores: int, intervals_to_keep: int = 0) -> None:
        # Kernels add to this whenever they turn to something: their track, its code, the time,
        # until when they are still issuing, and how much overhead it ends with.
        self.log: list[int] = []
        self.intervals_to_keep = intervals_to_keep  # for a trace, which has the first so many
        self.kept_intervals: list[tuple[int, int, int, int]] = []
        self.bin_ps = _FIRST_BIN_PS
        self._cores = cores
        # In ps: a row for each core, and then one for each core's supporting kernels.
        self._core_series = np.zeros((2 * cores, len(ACTIVITIES), BINS))
        self.kernel_totals = np.zeros((0, len(ACTIVITIES)), np.int64)
        self._kernels: list[tuple[int, float]] = []
        self._unfinished = np.zeros((0, _ENTRY_FIELDS), np.int64)  # each kernel's latest entry
        self._link_samples: list[Ints] = []
        self._channel_samples: list[Ints] = []

    @property
    def next_sample_ps(self) -> int:
        return (len(self._link_samples) + 1) * self.bin_ps

    def add_kernel(self, core: int, weight: float) -> int:
        """Registers a kernel whose time counts `weight` towards its core's; with 0 it supports."""
        self._kernels.append((core, weight) if weight else (self._cores + core, 1))
        return len(self._kernels) - 1

    def tidy(self) -> None:
        """Call it every so often, to keep the log short."""
        if len(self.log) >= _LOGGED_PER_FOLD:
            self._fold()

    def sample(self, state: State) -> None:
        """Closes the current bin. Call it once nothing more can happen before `next_sample_ps`."""
        time_ps = self.next_sample_ps
        self._link_samples.append(busy_until(state.links, time_ps))
        self._channel_samples.append(busy_until(state.channels, time_ps))
        if len(self._link_samples) == BINS:
            self.bin_ps *= 2
            self._link_samples = self._link_samples[1::2]
            self._channel_samples = self._channel_samples[1::2]
            if len(self.kernel_totals):  # or else nothing has been folded in yet
                merged = self._core_series[..., 0::2] + self._core_series[..., 1::2]
                self._core_series = np.concatenate([merged, np.zeros_like(merged)], axis=-1)

    def close(self, state: State) -> None:
        """Ends the last bin, which the run has only partly filled."""
        self._fold()
        self._link_samples.append(np.array(state.links.busy_ps))
        self._channel_samples.append(np.array(state.channels.busy_ps))

    def series(self, end_ps: int) -> tuple[Floats, Floats, Floats]:
        """The share of each bin by core and activity, by channel, and by link."""
        bins = max(ceil_div(end_ps, self.bin_ps), 1)
        widths_ps = np.clip(end_ps - self.bin_ps * np.arange(bins), 1, self.bin_ps)

        def shares(samples: list[Ints]) -> Floats:
            rising = np.maximum.accumulate(np.maximum(samples[:bins], 0))
            busy_ps: Floats = np.diff(rising, axis=0, prepend=0).T / widths_ps
            return busy_ps

        cores = _with_causes(*np.split(self._core_series[..., :bins] / widths_ps, 2))
        return cores, shares(self._channel_samples), shares(self._link_samples)

    def _fold(self) -> None:
        """Adds the intervals that have ended since the last fold to the totals and series."""
        intervals = kernel, activity, start_ps, end_ps = self._ended_intervals()
        if (room := self.intervals_to_keep - len(self.kept_intervals)) > 0:
            earliest = np.argsort(end_ps, kind="stable")[:room]
            self.kept_intervals += map(tuple, intervals.T[earliest].tolist())
        new_kernels = len(self._kernels) - len(self.kernel_totals)
        self.kernel_totals = np.pad(self.kernel_totals, [(0, new_kernels), (0, 0)])
        np.add.at(
            self.kernel_totals.ravel(), kernel * len(ACTIVITIES) + activity, end_ps - start_ps
        )
        cores, weights = np.array(self._kernels).reshape(-1, 2)[kernel].T
        # An interval is "on from its start" less "on from its end"; each is a part bin, and then
        # whole bins, which a running sum fills in.
        shape = (*self._core_series.shape[:2], BINS + 1)
        rows = (cores.astype(np.int64) * len(ACTIVITIES) + activity) * (BINS + 1)
        first_bin, into_ps = np.divmod([start_ps, end_ps], self.bin_ps)
        cells, signed = (rows + first_bin).ravel(), np.array([weights, -weights])
        parts, wholes = (
            np.bincount(cells, (signed * ps).ravel(), math.prod(shape)).reshape(shape)
            for ps in (-into_ps, self.bin_ps)
        )
        self._core_series += (parts + wholes.cumsum(axis=-1))[..., :BINS]

    def _ended_intervals(self) -> Ints:
        """Empties the log. The rows are kernel, activity, start and end."""
        logged = np.fromiter(self.log, np.int64, len(self.log)).reshape(-1, _ENTRY_FIELDS)
        self.log.clear()
        entries = np.concatenate([self._unfinished, logged])
        tracks = entries[:, 0].astype(np.min_scalar_type(len(self._kernels)))  # for a radix sort
        entries = entries.take(np.argsort(tracks, kind="stable"), axis=0)
        is_followed = np.diff(entries[:, 0], append=-1) == 0
        self._unfinished = entries[~is_followed & (entries[:, 1] != ENDED)]
        kernel, code, start_ps, issuing_ps, overhead_ps = np.ascontiguousarray(entries.T)
        end_ps = np.where(is_followed, np.roll(start_ps, -1), start_ps)
        issued_ps = np.clip(issuing_ps, start_ps, end_ps)
        woken_ps = end_ps - overhead_ps * is_followed
        parts = (
            (CODES["issue"], start_ps, issued_ps),
            (code, issued_ps, woken_ps),
            (CODES["overhead"], woken_ps, end_ps),
        )
        intervals = np.concatenate([np.broadcast_arrays(kernel, *part) for part in parts], axis=1)
        return intervals.compress(intervals[3] > intervals[2], axis=1)


def _with_causes(cores: Floats, supporting: Floats) -> Floats:
    """Puts waits for a buffer down to what the kernels at its other end were waiting for."""
    causes = supporting[:, _CAUSES].clip(0)
    total = causes.sum(axis=1)
    explained = np.minimum(cores[:, CODES["buffer"]], total)
    cores[:, CODES["buffer"]] -= explained
    cores[:, _CAUSES] += causes * (explained / np.maximum(total, 1e-12))[:, None]
    return cores


def busy_until(resources: Any, time_ps: int) -> Ints:
    """Busy time of links or channels, without what they have booked past `time_ps`."""
    columns = np.asarray(resources)
    busy_ps: Ints = columns["busy_ps"] - np.maximum(columns["free_ps"] - time_ps, 0)
    return busy_ps
