"""Defines a hardware file's keys. The defaults are those of the `reference` chip."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, create_model, model_validator

from shardsim.config.errors import InputError
from shardsim.config.model import Settings, Text, Texts, one_of
from shardsim.config.numbers import (
    Bytes,
    BytesOrZero,
    Count,
    Cycles,
    Fraction,
    GigabytesPerSecond,
    Index,
    Megahertz,
    Nanoseconds,
    NonNegative,
    Point,
    Positive,
    Size2D,
)
from shardsim.tensors.dtypes import ALL_DTYPES, DType
from shardsim.tensors.functions import DEFAULT_CYCLES

MAX_CHIPS = 512

ArithmeticName = Literal["ieee", "tensix"]
SoftwareName = Literal["generic", "ttnn"]
NocTopology = Literal["mesh", "torus"]
ShortPacket = Literal["read_requests", "signals"]
ChipTopology = Literal["ring", "torus_2d", "torus_3d"]
FidelityName = Literal["lofi", "hifi2", "hifi3", "hifi4"]

Fidelity = Annotated[FidelityName, one_of(FidelityName)]
# These bounds are far above any chip's, and keep every time in picoseconds within 64 bits.
Delay = Annotated[Nanoseconds, Field(le=1e9)]
NocCycles = Annotated[Index, Field(le=10**6)]
PacketBytes = Annotated[Bytes, Field(le=2**21)]
Coefficient = Annotated[NonNegative, Field(le=1e9)]


class IssueCycles(Settings):
    """Holds the cycles that one request costs the software that issues it, by kind of kernel."""

    l1_read: Cycles = 8
    l1_write: Cycles = 8
    dram_read: Cycles = 8
    dram_write: Cycles = 8
    multicast: Cycles = 8
    retarget: Cycles = 0
    matmul: Cycles = 8
    uneven_interleave: Cycles = 0
    embedding: Cycles = 8
    stream: Cycles = 8


# Each function whose cost a chip may set has a key, for the vector unit's cycles on one tile.
_FUNCTION_COSTS: dict[str, Any] = {name: (Cycles, each) for name, each in DEFAULT_CYCLES.items()}
ActivationCycles = create_model("ActivationCycles", __base__=Settings, **_FUNCTION_COSTS)


class DenseCores(Settings):
    grid: Size2D = (8, 8)
    l1_bytes: Bytes = 2 * 2**20
    l1_reserved_bytes: BytesOrZero = 64 * 2**10
    array: Size2D = (32, 32)
    macs_per_cycle: Positive = 2048
    passes: dict[DType, Positive] = {
        "i8": 0.5, "u8": 0.5, "f32": 4, "i32": 4, "u32": 4, "f64": 16, "i64": 16,
    }  # fmt: skip
    float32_fidelity: Fidelity = "hifi4"
    dest_tiles: Annotated[Count, Field(ge=2)] = 8
    unpack_bytes_per_cycle: Positive = 256
    pack_bytes_per_cycle: Positive = 128
    pack_add_bytes_per_cycle: Positive = 64
    product_cycles: Cycles = 0
    pass_cycles: Cycles = 0
    subblock_cycles: Cycles = 8
    reload_cycles: Cycles = 0
    step_cycles: Cycles = 16
    tilize_cycles: Cycles = 16
    vector_lanes: Count = 32
    activation_cycles: ActivationCycles = ActivationCycles()
    start_cycles: Cycles = 100
    matrix_start_cycles: Cycles = 0
    barrier_cycles: Cycles = 0
    handshake_cycles: Cycles = 20
    zeroing_cycles: Cycles = 0
    issue_cycles: IssueCycles = IssueCycles()

    @property
    def count(self) -> int:
        return self.grid[0] * self.grid[1]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if max(self.grid) > 32:
            raise InputError("the grid is too large to simulate", "use at most [32, 32]", "grid")
        if self.l1_reserved_bytes >= self.l1_bytes:
            problem = f"{self.l1_bytes:,} B is all taken by {self.l1_reserved_bytes:,} B reserved"
            raise InputError(problem, "raise it, or lower l1_reserved_bytes", "l1_bytes")
        return self


class SparseCores(Settings):
    count: Annotated[Index, Field(le=64)] = 0
    subcores: Annotated[Count, Field(le=256)] = 16
    lanes: Count = 8
    clock_mhz: Megahertz | None = None
    scratchpad_bytes: Bytes = 8 * 2**20
    window_rows: Count = 128
    requests_in_flight: Count = 16
    issue_cycles: Cycles = 4
    dedup_cycles: Cycles = 2
    entry_cycles: Cycles = 2
    start_cycles: Cycles = 200
    multicast_rows: bool = False
    cache_bytes: BytesOrZero = 0


class Dram(Settings):
    channels: Annotated[Count, Field(le=256)] = 8
    ports: Annotated[Count, Field(le=4)] = 1
    channel_bytes: Bytes = 4 * 2**30
    channel_gb_per_s: GigabytesPerSecond = 64
    alignment_bytes: Bytes = 32
    banks: Annotated[Count, Field(le=1024)] = 32
    row_bytes: Bytes = 1024
    burst_bytes: PacketBytes = 32
    queue_bytes: Bytes = 8192
    activate_ns: Delay = 14
    precharge_ns: Delay = 14
    row_open_ns: Delay = 34
    write_recovery_ns: Delay = 16
    activate_gap_ns: Delay = 2
    read_to_write_ns: Delay = 11
    write_to_read_ns: Delay = 13
    refresh_ns: Delay = 260
    refresh_interval_ns: Delay = 3900
    read_latency_ns: Delay = 80
    write_latency_ns: Delay = 40
    read_gap_ns: Delay = 4
    write_gap_ns: Delay = 4

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.row_bytes % self.burst_bytes:
            problem = f"a {self.row_bytes} B row is not whole {self.burst_bytes} B bursts"
            raise InputError(problem, f"use {self.burst_bytes * 32}", "row_bytes")
        if self.refresh_interval_ns < max(2 * self.refresh_ns, 1):
            problem = f"a {self.refresh_ns} ns refresh would take over half of the time"
            fix = f"use at least {max(2 * self.refresh_ns, 1)}; refresh_ns: 0 turns refresh off"
            raise InputError(problem, fix, "refresh_interval_ns")
        return self


class Noc(Settings):
    topology: Annotated[NocTopology, one_of(NocTopology)] = "mesh"
    networks: Annotated[Count, Field(le=2)] = 2
    flit_bytes: PacketBytes = 128
    header_flits: Annotated[Index, Field(le=1024)] = 1
    packet_bytes: PacketBytes = 4096
    buffer_flits: Count = 32
    passing_packets: tuple[Annotated[ShortPacket, one_of(ShortPacket)], ...] = ()
    hop_cycles: Annotated[Count, Field(le=10**6)] = 2
    port_cycles: Annotated[Count, Field(le=10**6)] = 2
    l1_latency_cycles: NocCycles = 4
    link_efficiency: Fraction = 1
    read_efficiency: Fraction = 1
    reserve_cycles: NocCycles = 0
    reserve_hop_cycles: NocCycles = 4


class Interconnect(Settings):
    topology: Annotated[ChipTopology, one_of(ChipTopology, torus2d="torus_2d")] = "ring"
    shape: Annotated[tuple[Count, ...], Field(min_length=1, max_length=3)] | None = None
    link_gb_per_s: GigabytesPerSecond = 50
    latency_ns: Delay = 1000
    header_bytes: Annotated[BytesOrZero, Field(le=2**21)] = 32
    buffer_bytes: Bytes = 256 * 2**10


class Energy(Settings):
    """Holds the coefficients of a first-order estimate of energy."""

    mac_pj: Coefficient = 0.5
    sram_byte_pj: Coefficient = 2
    noc_byte_hop_pj: Coefficient = 0.5
    dram_byte_pj: Coefficient = 22
    dram_activate_pj: Coefficient = 900
    chip_link_byte_pj: Coefficient = 40
    static_watts: Coefficient = 20


class ChannelSite(Settings):
    ports: Annotated[tuple[Point, ...], Field(min_length=1, description="[[x, y], ...]")]
    default_ports: tuple[Index, Index] = (0, 0)
    worker: Point | None = None


class FloorPlanSpec(Settings):
    size: Annotated[Size2D, Field(description="[columns, rows] of the NoC")]
    dense_columns: Annotated[tuple[Index, ...], Field(description="each grid column's x")]
    dense_rows: Annotated[tuple[Index, ...], Field(description="each grid row's y")]
    channels: Annotated[tuple[ChannelSite, ...], Field(description="a {ports: ...} per channel")]
    sparse_cores: tuple[Point, ...] = ()


class Limits(Settings):
    """Holds the limits that the chip's software sets, although the hardware could do more."""

    matmul_dtypes: tuple[DType, ...] = ALL_DTYPES
    empty_matmuls: bool = True
    dram_sharded_rows: Count | None = None
    workers_per_channel: Count | None = None
    embedding_dtypes: tuple[DType, ...] = ALL_DTYPES
    embedding_gradient_dtypes: tuple[DType, ...] = ALL_DTYPES
    ragged_embeddings: bool = True
    embedding_gradient_casts: bool = True


class Hardware(Settings):
    """Describes a chip, or several of one kind. Get one from `load_hardware`."""

    name: Text = "custom"
    description: Text = ""
    warnings: Texts = ()
    notes: Texts = ()
    clock_mhz: Megahertz = 1000
    chips: Annotated[Count, Field(le=MAX_CHIPS)] = 1
    arithmetic: Annotated[ArithmeticName, one_of(ArithmeticName)] = "ieee"
    software: Annotated[SoftwareName, one_of(SoftwareName, tt_nn="ttnn")] | None = None
    dtypes: tuple[DType, ...] = ALL_DTYPES
    launch_ns: Delay = 500
    dense_cores: DenseCores = DenseCores()
    sparse_cores: SparseCores = SparseCores()
    dram: Dram = Dram()
    noc: Noc = Noc()
    interconnect: Interconnect = Interconnect()
    energy: Energy = Energy()
    floor_plan: FloorPlanSpec | None = None
    limits: Limits = Limits()

    @property
    def runs_ttnn(self) -> bool:
        """Tells whether ops follow TT-NN's defaults and rules, as Tensix cores do unless told."""
        return self.software == "ttnn" if self.software else self.arithmetic == "tensix"

    @property
    def cycle_ps(self) -> int:
        return round(1e6 / self.clock_mhz)

    @property
    def sparse_cycle_ps(self) -> int:
        return round(1e6 / (self.sparse_cores.clock_mhz or self.clock_mhz))

    @model_validator(mode="after")
    def _check(self) -> Self:
        shape = self.interconnect.shape
        if shape and math.prod(shape) != self.chips:
            problem = f"{list(shape)} joins {math.prod(shape)} chips, but chips is {self.chips}"
            raise InputError(problem, "make them agree, or leave shape out", "interconnect.shape")
        return self
