"""Totals and time series of what kernels, links and channels do, in bounded memory.

A run's time is cut into at most `BINS` bins, which double in width whenever it outgrows them. A
recorder that starts later in the run uses the same bins, so recordings add up without blurring.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from shardsim.config.integers import ceil_div
from shardsim.hardware.loop.state import State
from shardsim.results.fields import WORK, WorkKind
from shardsim.tensors.dtypes import Ints

Floats = NDArray[np.float64]

Wait = Literal["dram", "noc", "multicast", "buffer"]
Activity = WorkKind | Wait

ACTIVITIES: tuple[Activity, ...] = (*WORK, *get_args(Wait))
CODES = {activity: code for code, activity in enumerate(ACTIVITIES)}
ENDED = len(ACTIVITIES)
BINS = 128

_FIRST_BIN_PS = 2**14
_ENTRY_FIELDS = 5
_LOGGED_PER_FOLD = _ENTRY_FIELDS * 2**15


@dataclass(frozen=True)
class Series:
    """Picoseconds of activity in each bin, which is the last axis of every array."""

    edges_ps: Ints  # of the bins, counted from the start of the first
    cores: Floats  # by core, by whether its own kernels or its supporting ones, and by activity
    links: Floats
    channels: Floats


class Recorder:
    def __init__(self, cores: int, state: State, start_ps: int, slices_to_keep: int = 0) -> None:
        # Kernels add to this whenever they turn to something: their track, its code, the time,
        # until when they are still issuing, and how much overhead it ends with.
        self.log: list[int] = []
        self.start_ps = start_ps
        self.kernel_totals = np.zeros((0, len(ACTIVITIES)), np.int64)
        # A trace shows the first so many slices, each a track, an activity, a start and an end.
        self.slices = np.zeros((0, 4), np.int64)
        self._slices_to_keep = slices_to_keep
        self._bin_ps = bin_width_ps(start_ps)
        self._core_series = np.zeros((cores, 2, len(ACTIVITIES), 1))
        self._kernels: list[tuple[int, float]] = []  # a row of the series, and a weight
        self._unfinished = np.zeros((0, _ENTRY_FIELDS), np.int64)  # each kernel's latest entry
        # These are the busy times of all links and then all channels, at each bin's start.
        self._samples = [_busy_ps(state)]

    @property
    def next_sample_ps(self) -> int:
        return (self._first_bin + len(self._samples)) * self._bin_ps

    @property
    def _first_bin(self) -> int:
        return self.start_ps // self._bin_ps

    def add_kernel(self, core: int, share: float) -> int:
        """Returns the track of a new kernel, which supports the core's others if `share` is 0."""
        self._kernels.append((2 * core, share) if share else (2 * core + 1, 1))
        return len(self._kernels) - 1

    def tidy(self) -> None:
        """Keeps the log short, if it is called every so often."""
        if len(self.log) >= _LOGGED_PER_FOLD:
            self._fold()

    def sample(self, state: State) -> None:
        """Closes the current bin. Call it once nothing more can happen before `next_sample_ps`."""
        time_ps, first_bin = self.next_sample_ps, self._first_bin
        busy_ps = busy_until(state.links, time_ps), busy_until(state.channels, time_ps)
        self._samples.append(np.concatenate(busy_ps))
        if time_ps == BINS * self._bin_ps:
            self._bin_ps *= 2
            kept = [0, *range(2 - first_bin % 2, len(self._samples), 2)]
            self._samples = [self._samples[index] for index in kept]
            folded = [index for index in kept if index < self._core_series.shape[-1]]
            self._core_series = np.add.reduceat(self._core_series, folded, axis=-1)

    def close(self, state: State, end_ps: int) -> Series:
        """Returns the series up to `end_ps`. Packets that moved later count in its last bin."""
        self._fold()
        end_ps = max(end_ps, self.start_ps + 1)
        bins = min(ceil_div(end_ps, self._bin_ps) - self._first_bin, len(self._samples))
        inner_edges_ps = (self._first_bin + np.arange(1, bins)) * self._bin_ps
        edges_ps = np.array([self.start_ps, *inner_edges_ps, end_ps]) - self.start_ps
        rising_ps = np.maximum.accumulate([*self._samples[:bins], _busy_ps(state)])
        links, channels = np.split(np.diff(rising_ps, axis=0).T.astype(float), [len(state.links)])
        return Series(edges_ps, self._core_series[..., :bins].copy(), links, channels)

    def _fold(self) -> None:
        """Adds the intervals that have ended since the last fold to the totals and series."""
        intervals = kernel, activity, start_ps, end_ps = self._ended_intervals()
        if (room := self._slices_to_keep - len(self.slices)) > 0:
            earliest = np.argsort(end_ps, kind="stable")[:room]
            self.slices = np.concatenate([self.slices, intervals.T[earliest]])
        totals = np.zeros((len(self._kernels), len(ACTIVITIES)), np.int64)
        totals[: len(self.kernel_totals)] = self.kernel_totals
        np.add.at(totals.ravel(), kernel * len(ACTIVITIES) + activity, end_ps - start_ps)
        self.kernel_totals = totals

        # An interval is "on from its start" less "on from its end". Each of those is a part of
        # one bin and then whole bins, which a running sum fills in.
        shape = (*self._core_series.shape[:-1], len(self._samples))
        rows, weights = np.array(self._kernels).reshape(-1, 2)[kernel].T
        first_cells = (rows.astype(np.int64) * len(ACTIVITIES) + activity) * shape[-1]
        bins, into_ps = np.divmod([start_ps, end_ps], self._bin_ps)
        cells, signed = (
            (first_cells + bins - self._first_bin).ravel(),
            np.array([weights, -weights]),
        )
        parts, wholes = (
            np.bincount(cells, (signed * ps).ravel(), math.prod(shape)).reshape(shape)
            for ps in (-into_ps, self._bin_ps)
        )
        series = parts + wholes.cumsum(axis=-1, dtype=float)
        series[..., : self._core_series.shape[-1]] += self._core_series
        self._core_series = series

    def _ended_intervals(self) -> Ints:
        """Empties the log, and returns the rows: kernel, activity, start and end."""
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
        woken_ps = np.where(is_followed, end_ps - overhead_ps, end_ps)
        parts = (
            (CODES["issue"], start_ps, issued_ps),
            (code, issued_ps, woken_ps),
            (CODES["overhead"], woken_ps, end_ps),
        )
        intervals = np.concatenate([np.broadcast_arrays(kernel, *part) for part in parts], axis=1)
        return intervals.compress(intervals[3] > intervals[2], axis=1)


def bin_width_ps(time_ps: int) -> int:
    """Returns how wide the bins are once a run has lasted so long."""
    doublings = (time_ps // (BINS * _FIRST_BIN_PS)).bit_length()
    return _FIRST_BIN_PS << doublings


def busy_until(resources: Any, time_ps: int) -> Ints:
    """Returns the busy time of links or channels, less what they have booked past `time_ps`."""
    columns = np.asarray(resources)
    busy_ps: Ints = columns["busy_ps"] - np.maximum(columns["free_ps"] - time_ps, 0)
    return busy_ps


def _busy_ps(state: State) -> Ints:
    return np.concatenate([state.links.busy_ps, state.channels.busy_ps])
