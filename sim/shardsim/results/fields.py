"""The fields of `report.json`. Each is defined, with its unit, in `docs/reports.md`."""

import math
from collections.abc import Mapping
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 1
GIVEN = "given"  # the bottleneck of an op whose time was not simulated
VIEW = "view"  # the bottleneck of an op that moves nothing, and so takes no time

WorkKind = Literal["compute", "issue", "overhead"]  # the activities that count as busy
WORK: tuple[WorkKind, ...] = get_args(WorkKind)


class Fields(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def __getitem__(self, field: str) -> Any:
        """Lets code read a field as it would read the JSON."""
        if field not in type(self).model_fields:
            raise KeyError(field)
        return getattr(self, field)


class NumericError(Fields):
    max_abs: float
    relative: float | None
    correlation: float | None
    nonfinite_mismatches: int

    @property
    def worst_relative(self) -> float | None:
        """Returns `relative`, or infinity if a value overflowed, which that leaves out."""
        return math.inf if self.nonfinite_mismatches else self.relative


class Utilization(Fields):
    compute: float
    dram: float
    noc: float


class EnergyEstimate(Fields):
    total_uj: float
    compute_uj: float
    sram_uj: float
    noc_uj: float
    dram_uj: float
    chip_link_uj: float
    static_uj: float


class TableResult(Fields):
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


class OpResult(Fields):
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
    replayed: bool = False
    repeat: str | None = None
    rounds: int = 1
    settings: dict[str, Any]


class TensorResult(Fields):
    shape: list[int]
    dtype: str
    memory: dict[str, Any]
    address: int
    bytes_per_holder: int


class CoreResult(Fields):
    kind: str
    chip: int
    node: tuple[int, int]
    busy_cycles: int
    stalled_cycles: int
    idle_cycles: int
    utilization: float
    kernels: dict[str, dict[str, int]]


class LinkResult(Fields):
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


class ChannelResult(Fields):
    chip: int
    read_bytes: int
    write_bytes: int
    requests: int
    activates: int
    row_hit_rate: float | None
    gb_per_s: float
    busy_cycles: int
    utilization: float


class MemoryResult(Fields):
    peak_l1_bytes: int
    l1_bytes: int
    peak_dram_bytes: int
    dram_bytes: int


class Timeline(Fields):
    bin_ns: float
    cores: dict[str, dict[str, list[float]]]
    channels: dict[str, list[float]]
    noc_mean: list[float]
    noc_peak: list[float]
    l1_bytes: list[int]
    dram_bytes: list[int]


class Report(Fields):
    format_version: int
    shardsim_version: str
    name: str
    cycles: int
    time_ns: float
    given_ns: float = 0
    energy_estimate: EnergyEstimate
    warnings: list[str] = []
    notes: list[str]
    ops: dict[str, OpResult]
    repeats: dict[str, OpResult] = {}
    memory: MemoryResult
    tensors: dict[str, TensorResult]
    workload: dict[str, Any]
    hardware: dict[str, Any]
    cores: dict[str, CoreResult]
    channels: dict[str, ChannelResult]
    links: dict[str, LinkResult]
    timeline: Timeline


def ops_as_written(report: Report) -> dict[str, OpResult]:
    """Returns the ops, with all the rounds of a repeated op as one under their shared name."""
    return {
        op.repeat or name: report.repeats[op.repeat] if op.repeat else op
        for name, op in report.ops.items()
    }


def simulated_ops(ops: Mapping[str, OpResult]) -> dict[str, OpResult]:
    """Returns the ops whose time was worked out, and not given."""
    return {name: op for name, op in ops.items() if op.bottleneck != GIVEN}


def longest_first(ops: Mapping[str, OpResult]) -> list[str]:
    """Returns the ops' names in order of time, with any whose time was given at the end."""
    return sorted(ops, key=lambda name: (ops[name].bottleneck == GIVEN, -ops[name].cycles))
