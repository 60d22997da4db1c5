"""Makes records of what the machine does, in which the first chip may stand for all."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsim.analysis.records import (
    CHANNEL_COUNTERS,
    LINK_COUNTERS,
    Kernels,
    OpRecord,
    PeriodRecord,
    Traffic,
    Usage,
)
from shardsim.runtime.launch import Launch
from shardsim.runtime.machine import Machine
from shardsim.runtime.recorder import ACTIVITIES, Series, busy_until
from shardsim.tensors.dtypes import Ints

_NO_TRAFFIC = Traffic(*[0] * len(Traffic._fields))


@dataclass
class _Period:
    """A busy period that is still being recorded."""

    first_chip_only: bool
    links: Ints  # the counters at its start
    channels: Ints
    end_ps: int
    ops: dict[int, int] = field(default_factory=dict)  # the start of each, by position


class Recording:
    def __init__(self, machine: Machine, slices_to_keep: int) -> None:
        self._machine, self._slices_to_keep = machine, slices_to_keep
        self._period: _Period | None = None
        self._usage_at_start: dict[int, Usage] = {}
        self._ops: dict[int, OpRecord] = {}
        self._on_first_chip: list[int] = []  # the ops that ran only there
        self.periods: dict[int, PeriodRecord] = {}  # by the position of the op that starts each

    def start_period(self, *, first_chip_only: bool) -> None:
        """Ends the last busy period, and starts one. Call it only while no op is running."""
        self._end_period()
        machine = self._machine
        machine.record_anew(self._slices_to_keep)
        self._period = _Period(first_chip_only, *self._counters(), machine.clock.now_ps)

    def start_op(self, position: int) -> Launch:
        """Returns the launch by which the op starts its kernels."""
        machine, period = self._machine, self._period
        assert period is not None
        period.ops[position] = machine.clock.now_ps
        self._usage_at_start[position] = self._usage()
        if period.first_chip_only:
            self._on_first_chip.append(position)
        return Launch(machine, position, period.first_chip_only)

    def end_op(self, launch: Launch) -> None:
        machine, period, position = self._machine, self._period, launch.op
        assert period is not None
        period.end_ps = machine.clock.now_ps
        usage = Usage(*map(np.subtract, self._usage(), self._usage_at_start.pop(position)))
        used_links, used_channels = machine.fabric.take_users(position)
        self._ops[position] = replace(
            idle_record(),
            duration_ps=period.end_ps - period.ops[position],
            usage=usage,
            used_links=used_links,
            used_channels=used_channels,
            cache_hits=launch.cache_hits,
        )

    def finish(self) -> dict[int, OpRecord]:
        """Returns the record of each simulated op by position, once the last packet is home."""
        self._end_period()
        table: Any = self._machine.fabric.state.ops
        traffic = table[list(Traffic._fields)].tolist()
        records = {
            position: replace(record, traffic=Traffic(*traffic[position]))
            for position, record in self._ops.items()
        }
        return records | {at: self._on_every_chip(records[at]) for at in self._on_first_chip}

    def _end_period(self) -> None:
        machine, period, recorder = self._machine, self._period, self._machine.recorder
        if period is None:
            return

        def by_chip(rows: NDArray[Any]) -> NDArray[Any]:
            chips = rows.reshape(machine.topology.chips, -1, *rows.shape[1:])
            return chips[:1].copy() if period.first_chip_only else chips

        series = recorder.close(machine.fabric.state, period.end_ps)
        links, channels = self._counters()
        self.periods[next(iter(period.ops))] = PeriodRecord(
            by_chip(links - period.links),
            by_chip(channels - period.channels),
            Series(series.edges_ps, *map(by_chip, (series.cores, series.links, series.channels))),
        )
        self._slices_to_keep -= len(recorder.slices)
        owners = np.array([each.op for each in machine.kernels], np.int64)
        for position, start_ps in period.ops.items():
            self._add_kernels(position, start_ps, np.flatnonzero(owners == position))

    def _add_kernels(self, position: int, start_ps: int, tracks: Ints) -> None:
        """Gives an op's record those of the recorder's tracks that are its own."""
        recorder = self._machine.recorder
        started = [self._machine.kernels[track] for track in tracks.tolist()]
        kernels = Kernels(
            np.array([each.core_index for each in started], np.int64),
            np.array([each.role for each in started], np.str_),
            np.array([each.share for each in started], np.float64),
            recorder.kernel_totals[tracks],
        )
        slices = recorder.slices[np.isin(recorder.slices[:, 0], tracks)]
        slices[:, 0] = np.searchsorted(tracks, slices[:, 0])
        slices[:, 2:] -= start_ps
        self._ops[position] = replace(self._ops[position], kernels=kernels, slices=slices)

    def _on_every_chip(self, record: OpRecord) -> OpRecord:
        """Returns the record of an op that ran on the first chip, as if it had run on all."""
        machine, own = self._machine, record.kernels
        count = machine.hardware.chips
        kernels = Kernels(
            np.add.outer(np.arange(count) * machine.names.cores_per_chip, own.cores).ravel(),
            np.tile(own.roles, count),
            np.tile(own.shares, count),
            np.tile(own.times_ps, (count, 1)),
        )
        slices = np.repeat(record.slices, count, axis=0)
        slices[:, 0] += np.tile(np.arange(count) * len(own.cores), len(record.slices))

        def first_chip(column: NDArray[Any]) -> NDArray[Any]:
            return column[: len(column) // machine.topology.chips]

        return replace(
            record,
            kernels=kernels,
            slices=slices,
            traffic=Traffic(*(count * each for each in record.traffic)),
            usage=Usage(*map(first_chip, record.usage)),
            used_links=first_chip(record.used_links),
            used_channels=first_chip(record.used_channels),
        )

    def _counters(self) -> tuple[Ints, Ints]:
        state = self._machine.fabric.state
        links, channels = np.asarray(state.links), np.asarray(state.channels)
        return (
            np.column_stack([links[name] for name in LINK_COUNTERS]),
            np.column_stack([channels[name] for name in CHANNEL_COUNTERS]),
        )

    def _usage(self) -> Usage:
        state, now_ps = self._machine.fabric.state, self._machine.clock.now_ps
        return Usage(
            busy_until(state.links, now_ps),
            np.array(state.links.payload_bytes),
            busy_until(state.channels, now_ps),
            np.array(state.channels.row_wait_ps),
            np.array(state.channels.overhead_ps),
            np.array(state.ports.request_ps),
        )


def idle_record() -> OpRecord:
    """Returns the record of an op that takes no time and uses nothing."""
    zero, unused = np.zeros(1, np.int64), np.zeros(1, np.bool_)
    no_times_ps = np.zeros((0, len(ACTIVITIES)), np.int64)
    kernels = Kernels(zero[:0], np.zeros(0, np.str_), np.zeros(0), no_times_ps)
    usage = Usage(*[zero] * len(Usage._fields))
    return OpRecord(0, kernels, np.zeros((0, 4), np.int64), _NO_TRAFFIC, usage, unused, unused, 0)
