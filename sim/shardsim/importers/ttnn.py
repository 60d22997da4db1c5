"""Reads TT-NN's chips, shapes and matmul settings, as its profiler and its compiler give them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from shardsim.config.errors import InputError
from shardsim.config.integers import largest_divisor
from shardsim.hardware.loading import load_hardware
from shardsim.importers.draft import Keys, NotModelledError, Value
from shardsim.ops.matmul.maps import PLAIN
from shardsim.ops.matmul.programs.registry import FIELDS, ProgramKind
from shardsim.tensors.functions import FUNCTIONS, SPELLINGS

# Each architecture's usual preset comes first, and the one with the most cores comes last.
PRESETS = {
    "wormhole": ("wormhole_n150", "wormhole_8x10"),
    "blackhole": ("blackhole_p150", "blackhole_p150_13x10"),
}
_PROGRAMS: dict[str, ProgramKind] = {
    "multicorereusemulticastdramsharded": "dram_sharded",
    "multicorereusemulticast1d": "mcast_1d",
    "multicorereusemulticast": "mcast_2d",
    "multicorereuse": "reuse",
    "minimal": "minimal",
}
_RENAMED = {
    "compute_with_storage_grid_size": "grid",
    "m_block_size": "out_block_h",
    "k_block_size": "in0_block_w",
    "n_block_size": "out_block_w",
    "subblock_h": "out_subblock_h",
    "subblock_w": "out_subblock_w",
}
_FLAGS = ("fuse_batch", "mcast_in0", "transpose_mcast")
_MOST_PARAMS = 2  # TT-NN refuses an activation that has more
_PARAM_ORDERS = {"selu": ("scale", "alpha")}  # where TT-NN's differs from ours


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


def program(config: str, fields: Mapping[str, Any]) -> Keys:
    """Returns a matmul's `program` keys, given the name and the fields of a program config.

    The name may be in C++'s style or MLIR's.
    """
    name = re.sub(
        r".*(?<!minimal)matmul|(matmul|program)config.*", "", config.lower().replace("_", "")
    )
    given = {_RENAMED.get(key.lower(), key.lower()): value for key, value in fields.items()}
    if name not in _PROGRAMS:
        raise NotModelledError(f"no model of the program {config}")
    if given.get("gather_in0"):
        raise NotModelledError("no model of gather_in0")
    given |= {flag: bool(given[flag]) for flag in _FLAGS if flag in given}
    kind = _PROGRAMS[name]
    return {"kind": kind} | {key: value for key, value in given.items() if key in FIELDS[kind]}


def activation(name: str, params: list[float]) -> str | Keys:
    """Returns an activation with its parameters in our order, less those that TT-NN ignores."""
    kind = name.lower().removesuffix("_approx")
    function = FUNCTIONS.get(SPELLINGS.get(kind, kind))
    if function and len(params) <= _MOST_PARAMS:  # planning refuses any other, and says why
        given = dict(zip(_PARAM_ORDERS.get(kind, function.params), params, strict=False))
        if kind != name.lower() and "fast" in function.params:
            given["fast"] = 1
        names = list(function.params)
        count = max((names.index(each) + 1 for each in given), default=0)
        params = [given.get(each, function.params[each]) for each in names[:count]]
    return {"kind": kind, "params": params} if params else kind


def matmul(operands: list[Value], out: Keys, transposes: list[bool], program: Keys) -> Keys:
    """Returns the keys of a matmul op.

    `operands` are lhs, rhs and any bias. `out` has the output's tensor keys.
    """
    memory = out["memory"]
    if "per_core_n" in program and isinstance(memory, dict):  # it sizes the output's shards
        memory = {key: value for key, value in memory.items() if key not in ("shard_shape", "grid")}
    return {
        "op": "matmul",
        **dict(zip(("lhs", "rhs", "bias"), operands, strict=False)),
        "indexing_maps": _maps(operands, transposes) if any(transposes) else None,
        "dtype": out["dtype"],
        "memory": memory,
        "program": program,
    }


def _maps(operands: list[Value], transposes: list[bool]) -> str:
    shapes = [value.keys["shape"] for value in operands[:2]]
    if min(map(len, shapes)) < 2:
        raise NotModelledError("it has both a vector and a transpose")
    lhs, rhs = (
        ("" if math.prod(shape[:-2]) == 1 else "b") + (loops[::-1] if transposed else loops)
        for shape, loops, transposed in zip(shapes, PLAIN, transposes, strict=False)
    )
    return f"{lhs},{rhs}->{'bmn' if 'b' in lhs + rhs else 'mn'}"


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
