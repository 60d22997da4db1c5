"""A matmul's `program` key. The fields have TT-NN's names."""

from typing import Annotated, ClassVar, Literal

from shardsim.config.errors import InputError
from shardsim.config.model import Settings, one_of
from shardsim.config.numbers import Count, Size2D
from shardsim.ops.activations import Activation

ProgramKind = Literal["dram_sharded", "mcast_1d", "mcast_2d"]

_COMMON = {"kind", "in0_block_w", "per_core_m", "per_core_n", "fused_activation"}
_MULTICAST = {
    "grid",
    "out_block_h",
    "out_block_w",
    "out_subblock_h",
    "out_subblock_w",
    "fuse_batch",
}
FIELDS: dict[ProgramKind, set[str]] = {
    "dram_sharded": _COMMON | {"num_workers_per_dram_bank"},
    "mcast_1d": _COMMON | _MULTICAST | {"mcast_in0"},
    "mcast_2d": _COMMON | _MULTICAST | {"transpose_mcast"},
}


class Program(Settings):
    shorthand: ClassVar = "kind"

    kind: Annotated[ProgramKind, one_of(ProgramKind)] | None = None
    in0_block_w: Count | None = None
    per_core_m: Count | None = None
    per_core_n: Count | None = None
    fused_activation: Activation | None = None
    num_workers_per_dram_bank: Count | None = None
    grid: Size2D | None = None
    out_block_h: Count | None = None
    out_block_w: Count | None = None
    out_subblock_h: Count | None = None
    out_subblock_w: Count | None = None
    fuse_batch: bool | None = None
    mcast_in0: bool | None = None
    transpose_mcast: bool | None = None

    def check_fields(self, kind: ProgramKind) -> None:
        for field in sorted(self.model_fields_set - FIELDS[kind]):
            kinds = " or ".join(other for other in FIELDS if field in FIELDS[other])
            fix = f"remove it, or use kind: {kinds}"
            raise InputError(f"the {kind} program has no {field}", fix, ("program", field))
