"""What a simulation leaves behind. Every figure of a report is worked out from these records.

A record's times count from its own start, so it can stand for an equal op anywhere in the run.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardsim.hardware.names import Names
from shardsim.runtime.recorder import Floats, Series
from shardsim.tensors.dtypes import Ints

LINK_COUNTERS = ("busy_ps", "payload_bytes", "flits", "packets", "acks")
CHANNEL_COUNTERS = ("busy_ps", "bursts", "read_bytes", "write_bytes", "requests", "activates")


class Traffic(NamedTuple):
    """What one op has moved, on all chips."""

    activates: int
    noc_flit_hops: int
    dram_requests: int
    dram_read_bytes: int
    dram_write_bytes: int
    noc_bytes: int
    chip_link_bytes: int

    @property
    def dram_bytes(self) -> int:
        return self.dram_read_bytes + self.dram_write_bytes


class Usage(NamedTuple):
    """How much each link, channel and port was used while an op ran, by it and by any other.

    Where all chips are equal, it covers only the first.
    """

    link_ps: Ints
    link_bytes: Ints
    channel_ps: Ints
    row_wait_ps: Ints
    channel_overhead_ps: Ints
    port_request_ps: Ints


@dataclass(frozen=True)
class Kernels:
    """The kernels of one op. Each field has a row for each kernel, in the order they started."""

    cores: Ints  # positions in `Names.cores`
    roles: NDArray[np.str_]
    shares: Floats  # of its core's time that each stands for, or 0 if it supports another
    times_ps: Ints  # by activity


@dataclass(frozen=True, eq=False)
class OpRecord:
    duration_ps: int
    kernels: Kernels
    slices: Ints  # for a trace, in the columns of `Recorder.slices`
    traffic: Traffic
    usage: Usage
    used_links: NDArray[np.bool_]  # by the op itself
    used_channels: NDArray[np.bool_]
    cache_hits: int


@dataclass(frozen=True, eq=False)
class PeriodRecord:
    """What the hardware did in one busy period, which is one op or several that overlap.

    The first axis of every array is the chip. Where all chips are equal its length is 1, so that
    it broadcasts.
    """

    links: Ints  # by link, and then by `LINK_COUNTERS`
    channels: Ints  # by channel, and then by `CHANNEL_COUNTERS`
    series: Series


@dataclass(frozen=True)
class OpRun:
    """When an op ran, and the record that stands for it."""

    start_ps: int
    record: OpRecord
    is_replayed: bool = False

    @property
    def end_ps(self) -> int:
        return self.start_ps + self.record.duration_ps


@dataclass(frozen=True)
class History:
    """A whole run, as records and the times at which they apply."""

    names: Names
    ops: list[OpRun]  # one for each task of the graph
    periods: dict[PeriodRecord, list[int]]  # each with the times at which it starts
    end_ps: int
