"""Says Shardsim's dtypes, layouts, programs and activations in TT-NN's words."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from shardsim.exporters.source import Call, CallList, Code
from shardsim.hardware.floorplan import FloorPlan
from shardsim.ops.functions import FunctionCall
from shardsim.tensors.layout import Layout

DRAM = Code("ttnn.DRAM_MEMORY_CONFIG")
DTYPES = {  # those that its matmuls take
    "f32": Code("ttnn.float32"),
    "bf16": Code("ttnn.bfloat16"),
    "bfp8": Code("ttnn.bfloat8_b"),
    "bfp4": Code("ttnn.bfloat4_b"),
}

_FIDELITIES = {"lofi": "LoFi", "hifi2": "HiFi2", "hifi3": "HiFi3", "hifi4": "HiFi4"}
_ORIENTATIONS = {"row_major": "ROW_MAJOR", "column_major": "COL_MAJOR"}
_GRID = {"grid": "compute_with_storage_grid_size"}
_SHARES = _GRID | {"per_core_m": "per_core_M", "per_core_n": "per_core_N"}
_BLOCKS = _GRID | {
    "in0_block_w": "K_block_size",
    "out_block_h": "M_block_size",
    "out_block_w": "N_block_size",
    "out_subblock_h": "subblock_h",
    "out_subblock_w": "subblock_w",
}
# Each kind of program has a class, and names for those of its keys that TT-NN spells otherwise.
_PROGRAMS = {
    "dram_sharded": ("MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig", _SHARES),
    "mcast_1d": ("MatmulMultiCoreReuseMultiCast1DProgramConfig", _SHARES),
    "mcast_2d": ("MatmulMultiCoreReuseMultiCastProgramConfig", _SHARES),
    "reuse": ("MatmulMultiCoreReuseProgramConfig", _SHARES),
    "minimal": ("MinimalMatmulConfig", _BLOCKS),
}


def pages(layout: Layout) -> Code:
    return Code("ttnn.TILE_LAYOUT" if layout.tiled else "ttnn.ROW_MAJOR_LAYOUT")


def memory_config(layout: Layout, floor: FloorPlan) -> Code | Call:
    """Returns a layout's memory config, or that of interleaved DRAM if TT-NN has none like it."""
    buffer = layout.buffer.upper()
    if not layout.sharded or lacks_memory_config(layout):
        return Code(f"ttnn.{buffer}_MEMORY_CONFIG")
    orientation = Code(f"ttnn.ShardOrientation.{_ORIENTATIONS[layout.orientation]}")
    return Call(
        "ttnn.MemoryConfig",
        Code(f"ttnn.TensorMemoryLayout.{layout.kind.upper()}"),
        Code(f"ttnn.BufferType.{buffer}"),
        Call("ttnn.ShardSpec", _core_ranges(layout, floor), layout.shard_shape, orientation),
    )


def lacks_memory_config(layout: Layout) -> bool:
    """Tells whether a layout has blocks in DRAM, whose banks are one row and so make no grid."""
    return (layout.buffer, layout.kind) == ("dram", "block_sharded")


def program_config(program: Mapping[str, Any], fused_activation: Call | None) -> Call:
    """Returns the config of a program's resolved settings, apart from their own activation."""
    name, spellings = _PROGRAMS[program["kind"]]
    arguments = {
        spellings.get(key, key): tuple(value) if key == "grid" else value
        for key, value in program.items()
        if key not in ("kind", "fused_activation")
        and (key, value) != ("num_workers_per_dram_bank", 1)  # older TT-NN lacks it
    }
    return Call(f"ttnn.{name}", **arguments, fused_activation=fused_activation)


def compute_config(settings: Mapping[str, Any]) -> Call | None:
    """Returns a matmul's compute config, or None on a chip whose arithmetic has no such choices."""
    if "fidelity" not in settings:
        return None
    return Call(
        "ttnn.WormholeComputeKernelConfig",  # Blackhole takes the same class
        math_fidelity=Code(f"ttnn.MathFidelity.{_FIDELITIES[settings['fidelity']]}"),
        math_approx_mode=False,  # the class defaults to True, but we simulate exact functions
        fp32_dest_acc_en=settings["fp32_acc"],
        packer_l1_acc=settings["packer_l1_acc"],
    )


def unary(function: FunctionCall, *, in_program_config: bool = False) -> Call:
    """Returns a function of one operand, with its parameters in TT-NN's order."""
    kind, params = function.kind.upper(), function.named
    if function.kind == "selu":
        params = {name: params[name] for name in ("scale", "alpha")}
    elif function.kind == "relu6" and params["limit"] == 6:
        params = {}
    elif function.kind == "relu6" and not in_program_config:
        kind = "RELU_MAX"  # since only a program config's RELU6 takes a limit
    values = map(float, params.values())
    return Call("ttnn.UnaryWithParam", Code(f"ttnn.UnaryOpType.{kind}"), *values)


def _core_ranges(layout: Layout, floor: FloorPlan) -> Call:
    """Returns the holders as rectangles, in the order of the shards. DRAM bank x is core (x, 0)."""
    in_dram = layout.buffer == "dram"
    places = [(holder, 0) if in_dram else floor.position(holder) for holder in layout.holders]
    across = int(layout.orientation == "row_major")  # the coordinate that a line of cores shares
    lines = [list(line) for _, line in groupby(places, lambda place: place[across])]
    equally_long = [list(group) for _, group in groupby(lines, len)]
    ranges = [Call("ttnn.CoreRange", group[0][0], group[-1][-1]) for group in equally_long]
    return Call("ttnn.CoreRangeSet", CallList(ranges))
