"""Reads TT-NN's chips, shapes and matmul settings, as its profiler and its compiler give them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from shardsim.config.errors import InputError
from shardsim.config.integers import largest_divisor
from shardsim.hardware.loading import load_hardware
from shardsim.importers.draft import Keys, NotModelledError, Value
from shardsim.ops.matmul.maps import BATCHED, PLAIN
from shardsim.ops.matmul.programs.registry import FIELDS, ProgramKind

# Each architecture's usual preset comes first, and the one with the most cores comes last.
PRESETS = {
    "wormhole": ("wormhole_n150", "wormhole_8x10"),
    "blackhole": ("blackhole_p150", "blackhole_p150_13x10"),
}
_PROGRAMS: dict[str, ProgramKind] = {
    "multicorereusemulticastdramsharded": "dram_sharded",
    "multicorereusemulticast1d": "mcast_1d",
    "multicorereusemulticast": "mcast_2d",
}
_FLAGS = ("fuse_batch", "mcast_in0", "transpose_mcast")


def architecture_in(text: str, source: str) -> str:
    for name in PRESETS:
        if name in text.lower():
            return name
    raise InputError(f"Shardsim has no chip '{text[:40]}'", "name one with --hw", place=source)


def chip(architecture: str, cores: int, notes: list[str]) -> str | Keys:
    """Returns the preset that has so many cores or, if none has, a corner of one that has more."""
    presets = [load_hardware(name) for name in PRESETS[architecture]]
    whole = next((p for p in presets if p.dense_cores.count >= cores), presets[-1])
    columns, most_rows = whole.dense_cores.grid
    if cores in (0, whole.dense_cores.count) or not whole.floor_plan:
        return whole.name
    rows = cores // columns if cores % columns == 0 else largest_divisor(cores, math.isqrt(cores))
    if cores // rows > columns or rows > most_rows:
        notes.append(f"No grid has {cores} cores, so all {whole.dense_cores.count} are used.")
        return whole.name
    plan = whole.floor_plan
    return {
        "extends": whole.name,
        "name": f"{whole.name} with {cores // rows}x{rows} cores",
        "dense_cores": {"grid": [cores // rows, rows]},
        "floor_plan": {
            "dense_columns": list(plan.dense_columns[: cores // rows]),
            "dense_rows": list(plan.dense_rows[:rows]),
            "channels": [s.model_dump(mode="json", exclude={"worker"}) for s in plan.channels],
        },
    }


def one_batch_axis(shape: list[int]) -> list[int]:
    """Returns the shape with all its batch axes folded into the last of them."""
    batch = shape[:-2]
    return [*(1 for _ in batch[1:]), math.prod(batch), *shape[-2:]] if batch else shape


def program(config: str, fields: Mapping[str, Any]) -> Keys:
    """Returns a matmul's `program` keys, given the name and the fields of a program config.

    The name may be in C++'s style or MLIR's.
    """
    name = re.sub(r".*matmul|programconfig.*", "", config.lower().replace("_", ""))
    given = {key.lower(): value for key, value in fields.items()}
    if name not in _PROGRAMS:
        raise NotModelledError(f"no model of the program {config}")
    if given.get("gather_in0"):
        raise NotModelledError("no model of gather_in0")
    given["grid"] = given.get("compute_with_storage_grid_size")
    given |= {flag: bool(given[flag]) for flag in _FLAGS if flag in given}
    kind = _PROGRAMS[name]
    return {"kind": kind} | {key: value for key, value in given.items() if key in FIELDS[kind]}


def activation(name: str, params: list[float]) -> str | Keys:
    kind = name.lower().removesuffix("_approx")
    params = [1] if kind == "gelu" and kind != name.lower() else params
    return {"kind": kind, "params": params} if params else kind


def matmul(operands: list[Value], out: Keys, transposes: list[bool], program: Keys) -> Keys:
    """Returns the keys of a matmul op.

    `operands` are lhs, rhs and any bias. `out` has the output's tensor keys.
    """
    if len(operands) not in (2, 3) or min(len(each.keys["shape"]) for each in operands[:2]) < 2:
        raise NotModelledError("it does not multiply two matrices")
    maps = [
        ("b" if math.prod(value.keys["shape"][:-2]) > 1 else "") + loops[:: -1 if transposed else 1]
        for value, loops, transposed in zip(operands, PLAIN, transposes, strict=False)
    ]
    maps.append("bmn" if "b" in "".join(maps) else "mn")
    memory = out["memory"]
    if program.get("kind") and isinstance(memory, dict):  # the program sizes the output's shards
        memory = {key: value for key, value in memory.items() if key not in ("shard_shape", "grid")}
    return {
        "op": "matmul",
        **dict(zip(("lhs", "rhs", "bias"), operands, strict=False)),
        "indexing_maps": None if tuple(maps) in (PLAIN, BATCHED) else "{},{}->{}".format(*maps),
        "dtype": out["dtype"],
        "memory": memory,
        "program": program,
    }


def memory(buffer: str, layout: str, *, tiled: bool, **shards: object) -> Keys:
    return {"buffer": buffer, "layout": layout, **shards, "pages": "tiles" if tiled else "rows"}


def choose_device(
    devices: set[int], wanted: int | None, source: str, notes: list[str]
) -> int | None:
    numbers = ", ".join(map(str, sorted(devices)))
    if wanted is not None and wanted not in devices:
        fix = f"use one of: {numbers}" if devices else "leave --device out"
        raise InputError(f"nothing ran on device {wanted}", fix, place=source)
    device = min(devices, default=None) if wanted is None else wanted
    if len(devices) > 1:
        notes.append(f"This is device {device} alone, of {numbers}; see --device.")
    return device
