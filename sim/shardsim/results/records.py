"""The fields of `report.json`. Each is defined, with its unit, in `docs/reports.md`."""

import math
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 1
GIVEN = "given"  # the bottleneck of an op whose time was not simulated

Work = Literal["compute", "issue", "overhead"]  # the activities that count as busy
WORK: tuple[Work, ...] = get_args(Work)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def __getitem__(self, field: str) -> Any:
        """So that code reads a record as it would read the JSON."""
        if field not in type(self).model_fields:
            raise KeyError(field)
        return getattr(self, field)


class NumericError(Record):
    max_abs: float
    relative: float | None
    correlation: float | None
    nonfinite_mismatches: int

    @property
    def worst_relative(self) -> float | None:
        """Infinite if any value overflowed, which `relative` leaves out."""
        return math.inf if self.nonfinite_mismatches else self.relative


class Utilization(Record):
    compute: float
    dram: float
    noc: float


class EnergyEstimate(Record):
    total_uj: float
    compute_uj: float
    sram_uj: float
    noc_uj: float
    dram_uj: float
    chip_link_uj: float
    static_uj: float


class TableResult(Record):
    ids: int
    unique_ids: int
    dedup_ratio: float
    dropped_ids: int
    imbalance: float
    ids_by_core: list[int]
    rows_by_core: list[int]
    batches: int
    peak_ids_per_partition: int
    peak_unique_ids_per_partition: int
    stack: list[str]
    max_ids_per_partition: int
    max_unique_ids_per_partition: int
    fitting_max_ids_per_partition: int
    fitting_max_unique_ids_per_partition: int
    needs_minibatches: bool
    minibatches: int
    passes: int
    scratchpad_bytes: int


class OpResult(Record):
    op: str
    start_cycle: int
    cycles: int
    time_ns: float
    measured_ns: float | None
    bottleneck: str
    bottleneck_detail: str
    dram_read_bytes: int
    dram_write_bytes: int
    noc_bytes: int
    chip_link_bytes: int
    cache_hits: int
    engine: str
    flops: int
    cores_used: int
    l1_buffer_bytes: int
    utilization: Utilization
    energy_estimate: EnergyEstimate
    error: NumericError | None
    tables: dict[str, TableResult]
    inserted: bool
    settings: dict[str, Any]


class TensorResult(Record):
    shape: list[int]
    dtype: str
    memory: dict[str, Any]
    address: int
    bytes_per_holder: int


class CoreResult(Record):
    kind: str
    chip: int
    node: tuple[int, int]
    busy_cycles: int
    stalled_cycles: int
    idle_cycles: int
    utilization: float
    kernels: dict[str, dict[str, int]]


class LinkResult(Record):
    chip: int
    network: int | None
    node: tuple[int, int] | None
    direction: str
    payload_bytes: int
    flits: int
    packets: int
    acks: int
    busy_cycles: int
    utilization: float


class ChannelResult(Record):
    chip: int
    read_bytes: int
    write_bytes: int
    requests: int
    activates: int
    row_hit_rate: float | None
    gb_per_s: float
    busy_cycles: int
    utilization: float


class MemoryResult(Record):
    peak_l1_bytes: int
    l1_bytes: int
    peak_dram_bytes: int
    dram_bytes: int


class Timeline(Record):
    bin_ns: float
    cores: dict[str, dict[str, list[float]]]
    channels: dict[str, list[float]]
    noc_mean: list[float]
    noc_peak: list[float]
    l1_bytes: list[int]
    dram_bytes: list[int]


class Report(Record):
    format_version: int
    shardsim_version: str
    name: str
    cycles: int
    time_ns: float
    given_ns: float = 0
    energy_estimate: EnergyEstimate
    notes: list[str]
    ops: dict[str, OpResult]
    memory: MemoryResult
    tensors: dict[str, TensorResult]
    workload: dict[str, Any]
    hardware: dict[str, Any]
    cores: dict[str, CoreResult]
    channels: dict[str, ChannelResult]
    links: dict[str, LinkResult]
    timeline: Timeline


def simulated_ops(report: Report) -> dict[str, OpResult]:
    return {name: op for name, op in report.ops.items() if op.bottleneck != GIVEN}


def longest_first(report: Report) -> list[str]:
    """The ops' names, with any whose time was given at the end."""
    ops = report.ops
    return sorted(ops, key=lambda name: (ops[name].bottleneck == GIVEN, -ops[name].cycles))
