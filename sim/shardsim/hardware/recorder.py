"""Totals and time series of what kernels, links and channels did, in bounded memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsim.config.numbers import ceil_div
from shardsim.hardware.kernel import ACTIVITIES, Activity
from shardsim.hardware.loop.state import State
from shardsim.tensors.dtypes import Ints

Floats = NDArray[np.float64]

BINS = 128
_FIRST_BIN_PS = 2**14
_INTERVALS_PER_FOLD = 2**16
_ACTIVITY_INDEX = {activity: index for index, activity in enumerate(ACTIVITIES)}
_CAUSES = [_ACTIVITY_INDEX[wait] for wait in ("dram", "noc", "multicast")]


class Recorder:
    """Series have at most `BINS` bins, which double in width when the run outgrows them."""

    def __init__(self, cores: int) -> None:
        self.intervals_to_keep = 0  # for a trace, which has the first so many
        self.kept_intervals: list[tuple[int, int, int, int]] = []
        self.bin_ps = _FIRST_BIN_PS
        self._cores = cores
        # In ps: a row for each core, and then one for each core's supporting kernels.
        self._core_series = np.zeros((2 * cores, len(ACTIVITIES), BINS))
        self.kernel_totals = np.zeros((0, len(ACTIVITIES)), np.int64)
        self._kernels: list[tuple[int, float]] = []
        self._intervals: list[tuple[int, int, int, int]] = []
        self._link_samples: list[Ints] = []
        self._channel_samples: list[Ints] = []

    @property
    def next_sample_ps(self) -> int:
        return (len(self._link_samples) + 1) * self.bin_ps

    def add_kernel(self, core: int, weight: float) -> int:
        """Registers a kernel whose time counts `weight` towards its core's; with 0 it supports."""
        self._kernels.append((core, weight) if weight else (self._cores + core, 1))
        return len(self._kernels) - 1

    def record(self, kernel: int, activity: Activity, start_ps: int, end_ps: int) -> None:
        self._intervals.append((kernel, _ACTIVITY_INDEX[activity], start_ps, end_ps))
        if len(self._intervals) >= _INTERVALS_PER_FOLD:
            self._fold()

    def sample(self, state: State) -> None:
        """Closes the current bin. Call it once nothing more can happen before `next_sample_ps`."""
        self._link_samples.append(busy_until(state.links, self.next_sample_ps))
        self._channel_samples.append(busy_until(state.channels, self.next_sample_ps))
        if len(self._link_samples) == BINS:
            self.bin_ps *= 2
            self._link_samples = self._link_samples[1::2]
            self._channel_samples = self._channel_samples[1::2]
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
        """Adds the intervals recorded since the last fold to the totals and series."""
        new_kernels = len(self._kernels) - len(self.kernel_totals)
        self.kernel_totals = np.pad(self.kernel_totals, [(0, new_kernels), (0, 0)])
        if not self._intervals:
            return
        kernel, activity, start_ps, end_ps = np.array(self._intervals).T
        self.kept_intervals += self._intervals[: self.intervals_to_keep - len(self.kept_intervals)]
        self._intervals.clear()
        np.add.at(self.kernel_totals, (kernel, activity), end_ps - start_ps)
        cores, weights = np.array(self._kernels)[kernel].T
        # An interval is "on from its start" less "on from its end"; each is a part bin, and then
        # whole bins, which a running sum fills in.
        parts, wholes = np.zeros((2, *self._core_series.shape[:2], BINS + 1))
        for time_ps, weight in ((start_ps, weights), (end_ps, -weights)):
            first_bin, into_ps = np.divmod(time_ps, self.bin_ps)
            where = (cores.astype(np.int64), activity, first_bin)
            np.add.at(parts, where, -weight * into_ps)
            np.add.at(wholes, where, weight * self.bin_ps)
        self._core_series += (parts + wholes.cumsum(axis=-1))[..., :BINS]


def _with_causes(cores: Floats, supporting: Floats) -> Floats:
    """Puts waits for a buffer down to what the kernels at its other end were waiting for."""
    causes = supporting[:, _CAUSES].clip(0)
    total = causes.sum(axis=1)
    explained = np.minimum(cores[:, _ACTIVITY_INDEX["buffer"]], total)
    cores[:, _ACTIVITY_INDEX["buffer"]] -= explained
    cores[:, _CAUSES] += causes * (explained / np.maximum(total, 1e-12))[:, None]
    return cores


def busy_until(resources: Any, time_ps: int) -> Ints:
    """Busy time of links or channels, without what they have booked past `time_ps`."""
    columns = resources.view(np.ndarray)
    busy_ps: Ints = columns["busy_ps"] - np.maximum(columns["free_ps"] - time_ps, 0)
    return busy_ps
