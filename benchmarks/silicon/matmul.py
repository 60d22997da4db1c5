"""Matmuls. Whatever a row leaves blank takes Shardsim's default, unless it is assumed below."""

import math

from shardsim.ops.matmul.programs.registry import FIELDS
from silicon.case import PRESETS, Case, integer, number, op_time_ns

# Each program key has the column that gives it.
_COLUMNS = {
    "in0_block_w": "in0_block_w",
    "per_core_m": "per_core_m",
    "per_core_n": "per_core_n",
    "out_block_h": "out_block_h",
    "out_block_w": "out_block_w",
    "out_subblock_h": "subblock_h",
    "out_subblock_w": "subblock_w",
}
_FLAGS = ("mcast_in0", "transpose_mcast", "fuse_batch")
_CLIP_TOKENS = 19  # which that model's profile records, and the table has padded to a tile
_SMALL_GRIDS = {20: [5, 4], 64: [8, 8]}  # Blackholes that were run on part of their grid
_TILE = 32


def cases(rows: list[dict]) -> list[Case]:
    return [_case(row) for row in rows]


def _case(row: dict) -> Case:
    measured = number(row.get("time_ns"))
    size = "x".join(row[key] for key in ("batch", "M", "K", "N"))
    formats = " ".join(row[key] for key in ("in0_dtype", "in1_dtype", "out_dtype", "activation"))
    family = _family(row, measured)
    comparable = family in ("dram_sharded", "multicast") and row["context"] == "isolated"
    return Case(
        row["id"],
        family,
        measured,
        row["chip"],
        f"{row['chip']} {size}",
        _workload(row),
        op_time_ns,
        rivals=f"{row['chip']} {row['device_cores']} {size} {formats} {row['bias']}" * comparable,
        label=f"{row['chip']} {row['program']} {size} {row['in1_dtype']} {row['fidelity']}",
    )


def _family(row: dict, measured: float | None) -> str:
    recorded = not row["complete"].startswith("no")
    if row["timing"].startswith("host"):
        return "multicast_host" if recorded and (measured or 0) > 100_000 else "matmul_excluded"
    if row["program"] == "dram_sharded":
        return "dram_sharded" if recorded else "matmul_excluded"
    if row["program"] in ("reuse", "minimal"):
        return "reuse_minimal"
    return "multicast" if recorded else "multicast_unrecorded"


def _workload(row: dict) -> dict:
    m, k, n, batch, rhs_batch = (int(row[key]) for key in ("M", "K", "N", "batch", "in1_batch"))
    if "clip_encoder" in row["source"] and rhs_batch > 1 and k == _TILE:  # attention's weighted sum
        k = _CLIP_TOKENS
    sizes = {"m": m, "k": k, "n": n, "b": max(batch, rhs_batch)}
    lhs = "b" * (batch > 1) + ("km" if row["transpose_a"] == "1" else "mk")
    rhs = "b" * (rhs_batch > 1) + ("nk" if row["transpose_b"] == "1" else "kn")
    tensors = {
        "lhs": {
            "shape": [sizes[loop] for loop in lhs],
            "dtype": row["in0_dtype"],
            "memory": _memory(row["in0_mem"]),
        },
        "rhs": {
            "shape": [sizes[loop] for loop in rhs],
            "dtype": row["in1_dtype"],
            "memory": _memory(row["in1_mem"]),
        },
    }
    op = {
        "op": "matmul",
        "lhs": "lhs",
        "rhs": "rhs",
        "indexing_maps": f"{lhs},{rhs}->{'b' * (sizes['b'] > 1)}mn",
        "dtype": row["out_dtype"] or None,
        "memory": _memory(row["out_mem"]),
        "fidelity": row["fidelity"] or None,
        "fp32_acc": _flag(row["fp32_acc"]),
        "packer_l1_acc": _flag(row["packer_l1_acc"]),
        "program": _program(row),
    }
    if (row["in1_mem"], row["program"]) == ("dram", "mcast_2d"):  # Llama prefill shards its weights
        tensors["rhs"]["memory"]["layout"] = "width_sharded"
    if row["bias"] == "1":
        tensors["bias"], op["bias"] = {"shape": [n], "dtype": row["in1_dtype"]}, "bias"
    if row["program"] == "dram_sharded" and row["in0_shard_cores"]:
        tensors["lhs"]["memory"]["shards"] = integer(row["in0_shard_cores"])
    workload = {"hardware": _preset(row), "tensors": tensors, "ops": {"op": op}}
    if row["complete"].startswith("no") and row["program"] not in ("dram_sharded", "minimal"):
        _assume_blocking(row, op, tensors["lhs"])
    return workload


def _program(row: dict) -> dict:
    kind = row["program"] if row["program"] in FIELDS else None  # None for TT-NN's own choice
    program = {key: integer(row[column]) for key, column in _COLUMNS.items()}
    program |= {key: _flag(row[key]) for key in _FLAGS} | {"kind": kind}
    program["fused_activation"] = None if row["activation"] in ("", "none") else row["activation"]
    program = {key: value for key, value in program.items() if key in FIELDS.get(kind, program)}
    if kind in (None, "dram_sharded"):
        return program
    if row["grid_x"]:
        program["grid"] = [integer(row["grid_x"]), integer(row["grid_y"])]
    elif row["chip"] == "blackhole":
        program["grid"] = _SMALL_GRIDS.get(integer(row["device_cores"]))
    return program


def _assume_blocking(row: dict, op: dict, lhs: dict) -> None:
    """One assumption for each source that recorded no blocking."""
    program, cores = op["program"], integer(row["cores_used"])
    if cores is None and not row["in0_mem"]:
        # tt-mlir's study: the compiler keeps activations in L1, and takes K steps of up to 8 tiles.
        lhs["memory"], op["memory"] = {"buffer": "l1"}, {"layout": "width_sharded"}
        k_tiles = int(row["K"]) // _TILE
        program["in0_block_w"] = program["in0_block_w"] or math.gcd(k_tiles, 8)
    elif row["chip"] == "blackhole" and not row["device_cores"] and cores <= 20:
        program["grid"] = _SMALL_GRIDS[20]  # a profile that never uses more than 20 cores
    elif row["in0_mem"].endswith("sharded"):
        # A sharded model: the shards fill the cores that were used, and linear layers name them.
        if row["program"] == "mcast_2d":
            rows = min(int(row["M"]) // _TILE, 8)
            program["grid"] = [max(cores // rows, 1), rows]
        elif row["program"] == "mcast_1d" and row["bias"] == "1":
            program |= {"kind": None, "mcast_in0": None, "grid": [min(cores, 8), -(-cores // 8)]}
        elif row["program"] == "reuse":
            lhs["memory"]["shards"] = op["memory"]["shards"] = cores
    elif int(row["batch"]) > 1 and row["program"] != "reuse":
        program["fuse_batch"] = False  # TT-NN's own choice never folds batches


def _preset(row: dict) -> str:
    if row["device_cores"] == "130":
        return "blackhole_p150_13x10"
    is_p100 = row["dram_banks"] == "7" or row["board"].startswith("p100")
    return "blackhole_p100" if is_p100 else PRESETS[row["chip"]]


def _memory(text: str) -> dict:
    buffer, _, layout = text.partition("_")
    return {"buffer": buffer or None, "layout": layout or None}


def _flag(text: str) -> bool | None:
    return {"0": False, "1": True}.get(text)
