"""Reads one row of a profile as an op. A row names no tensors, so each op gets its own inputs."""

import math
import re
from itertools import dropwhile
from typing import Any

from shardsim.config.errors import InputError
from shardsim.config.expressions import evaluate
from shardsim.config.integers import ceil_div
from shardsim.config.model import choose
from shardsim.config.tables import Row
from shardsim.importers import ttnn
from shardsim.importers.draft import Entry, Keys, NotModelledError, Value
from shardsim.tensors.dtypes import SPELLINGS, TILE

KERNEL_TIME = "device kernel duration [ns]"

_MEMORY = re.compile(r"(?:dev_\d+_)?(dram|l1)(?:_small)?_(interleaved|\w+_sharded)")
_ACTIVATION = re.compile(r"UnaryOpType::(\w+)(?:[;,]\s*params?=\{([^}]*)\})?")
_REUSE_KERNEL = "reader_writer_bmm_tile_layout_in1"  # no other program has it
_KERNEL_HEADINGS = ("data movement kernel source", "data movement kernel path")  # new, and old


def entry(row: Row, number: int, previous: Row | None) -> Entry:
    """Returns the entry for a row. `number` goes into its name, and `previous` ran before it."""
    short = re.sub(r".*(::|\.)|(?i:_?(device)?_?operation)$|Op$", "", row["op code"])
    kind = re.sub(r"\W+|(?<=[a-z0-9])(?=[A-Z][a-z])", "_", short).lower()
    on_host = "cpu" in row["op type"] or "python" in row["op type"]
    time_ns = row.number("host duration [ns]" if on_host else KERNEL_TIME)
    if time_ns is not None and time_ns < 0:
        raise InputError(f"a time of {time_ns} ns", "use 0 or more", KERNEL_TIME, row.place)
    result = Entry(row["op code"], row.place, Value(f"{kind}_{number}"), measured_ns=time_ns)
    with result.unless_not_modelled():
        if kind in ("matmul", "linear") and not on_host:
            result.op = _matmul(row, result.output.name, previous, _program(row))
        elif kind == "minimal_matmul" and not on_host:
            result.op = _matmul(row, result.output.name, previous, _minimal_program(row))
        elif kind in ("embedding", "embeddings") and not on_host:
            result.op = _embedding(row, result.output.name)
        elif kind in ("embedding_backward", "embeddings_backward") and not on_host:
            result.op = _embedding_backward(row, result.output.name)
        elif "matmul" in kind:
            result.obstacle = "no model of its program"
    return result


def _matmul(row: Row, name: str, previous: Row | None, program: Keys) -> Keys:
    attributes = row["attributes"]
    if re.search(r"tile_shape=\{(?!32\D+32\})", attributes):
        raise NotModelledError("its tiles are not 32x32")
    inputs = {"lhs": _tensor(row, "input_0"), "rhs": _tensor(row, "input_1")}
    if row["input_2_datatype"]:
        inputs["bias"] = _bias(row)
    out = _tensor(row, "output_0")
    for keys in (out, *inputs.values()):
        if keys["memory"]["pages"] == "tiles":  # tiles are the default
            del keys["memory"]["pages"]
    if shard_shape := _shard_shape(row):
        out["memory"]["shard_shape"] = shard_shape
    if program.get("kind") == "dram_sharded":
        inputs["lhs"]["memory"]["shards"] = _holders(row, previous, program)
    operands = [Value(f"{name}_{role}", keys) for role, keys in inputs.items()]
    flags = {"fp32_acc": "fp32_dest_acc_en", "packer_l1_acc": "packer_l1_acc"}
    recorded = {key: _field(attributes, field) for key, field in flags.items()}
    return (
        ttnn.matmul(operands, out, _transposes(row), program)
        | {"fidelity": row["math fidelity"].lower() or None}
        | {key: bool(value) for key, value in recorded.items() if value is not None}
    )


def _bias(row: Row) -> Keys:
    """Returns the bias. Where only padded sizes are recorded, its one row reads as 32."""
    keys = _tensor(row, "input_2")
    if keys["shape"][:-1] == [TILE] and "[" not in _size_cell(row, "input_2", "y"):
        keys["shape"] = keys["shape"][-1:]
    return keys


def _transposes(row: Row) -> list[bool]:
    """Returns whether the kernels transpose lhs and rhs.

    Older versions transpose in an op of its own, yet record the flag. The shapes then give it away.
    """
    lhs, rhs, out = (_shape(row, prefix) for prefix in ("input_0", "input_1", "output_0"))
    could_be = {"a": lhs[-1] == out[-2], "b": rhs[-2] == out[-1]}
    return [could_be[side] and _field(row["attributes"], f"transpose_{side}") == 1 for side in "ab"]


def _program(row: Row) -> Keys:
    """Returns a matmul's `program` keys, as far as its row records them."""
    attributes = row["attributes"]
    grid = _pair(_attribute(attributes, "user_core_coord"))
    program: Keys = {"grid": grid}
    if config := _attribute(attributes, "program_config"):
        program = _config(config)
    elif any(_REUSE_KERNEL in row[heading] for heading in _KERNEL_HEADINGS):
        program["kind"] = "reuse"
    # Without a core grid, TT-NN runs the caller's activation as an op with a row of its own.
    requested = _attribute(attributes, "user_fused_activation") if grid else ""
    return program | _fused_activation(requested or config)


def _minimal_program(row: Row) -> Keys:
    """Returns the `program` keys of a minimal_matmul."""
    attributes = row["attributes"]
    if row["input_3_datatype"] or _attribute(attributes, "fused_ternary_scalar"):
        raise NotModelledError("it fuses more than a bias and an activation")
    if _shape(row, "output_0")[-1:] != _shape(row, "input_1")[-1:]:
        raise NotModelledError("it splits or gates its output")
    config = _attribute(attributes, "config")
    program = _config(config) if config else {"kind": "minimal"}
    return program | _fused_activation(_attribute(attributes, "fused_activation"))


def _config(text: str) -> Keys:
    fields: dict[str, Any] = {key: _field(text, key) for key in re.findall(r"(\w+)=", text)}
    fields["compute_with_storage_grid_size"] = _pair(text.partition("grid_size=")[2])
    return ttnn.program(text.partition("(")[0], fields)


def _fused_activation(text: str) -> Keys:
    if not (found := _ACTIVATION.search(text)):
        return {}
    params = [evaluate(each, {}) for each in re.findall(r"-?\d[\d.e+-]*", found[2] or "")]
    return {"fused_activation": ttnn.activation(found[1], params)}


def _holders(row: Row, previous: Row | None, program: Keys) -> int | None:
    """Returns how many cores hold lhs, or None if that cannot be told.

    That is as many as the previous op left it on, or else as many as hold the output.
    """
    lhs, out = _shape(row, "input_0"), _shape(row, "output_0")
    if previous and _shape(previous, "output_0") == lhs and (shard_shape := _shard_shape(previous)):
        return ceil_div(lhs[-1], shard_shape[1])
    cores = ceil_div(ceil_div(out[-1], TILE), program.get("per_core_n") or 1)
    k_tiles, block_tiles = ceil_div(lhs[-1], TILE), program.get("in0_block_w") or 1
    return cores if k_tiles % (cores * block_tiles) == 0 else None


def _embedding(row: Row, name: str) -> Keys:
    return {
        "op": "embedding",
        "input": _ids(row, name),
        "weight": Value(f"{name}_table", _tensor(row, "input_1")),
        "padding_idx": _field(row["attributes"], "pad_token"),
        "memory": _tensor(row, "output_0")["memory"] | {"shard_shape": _shard_shape(row)},
    }


def _embedding_backward(row: Row, name: str) -> Keys:
    out = _tensor(row, "output_0")
    return {
        "op": "embedding_backward",
        "input": _ids(row, name),
        "weight": Value(f"{name}_table", {"shape": out["shape"], "dtype": out["dtype"]}),
        "in_grad": Value(f"{name}_grad", _tensor(row, "input_1")),
        "memory": out["memory"],
    }


def _ids(row: Row, name: str) -> Value:
    """Returns an embedding's ids, with all but their last axis folded into one."""
    keys = _tensor(row, "input_0")
    *outer, length = keys["shape"]
    return Value(f"{name}_ids", keys | {"shape": [math.prod(outer), length]})


def _tensor(row: Row, prefix: str) -> Keys:
    """Returns the keys of the tensor whose columns start with `prefix`, such as `input_0`."""
    memory = _MEMORY.fullmatch(row[f"{prefix}_memory"].lower())
    shape, dtype = _shape(row, prefix), row[f"{prefix}_datatype"]
    if not memory or not shape:
        raise NotModelledError(f"its {prefix.upper()} has no recorded shape or place on the chip")
    try:
        dtype = choose(dtype, SPELLINGS)
    except InputError:
        raise NotModelledError(f"no model of the dtype {dtype}") from None
    tiled = row[f"{prefix}_layout"].lower() != "row_major"
    return {"shape": shape, "dtype": dtype, "memory": ttnn.memory(*memory.groups(), tiled=tiled)}


def _shape(row: Row, prefix: str) -> list[int]:
    """Returns a tensor's logical shape, or an empty list if any size is missing.

    Newer profiles write each size as PADDED[LOGICAL].
    """
    cells = (_size_cell(row, prefix, axis) for axis in "wzyx")
    sizes = [re.fullmatch(r"(?:\d+\[)?(\d{1,15})(?:\]|[.,]0+)?", cell) for cell in cells]
    if not all(sizes):
        return []
    *batch, height, width = (int(size[1]) for size in sizes if size)
    return [*dropwhile(lambda size: size == 1, batch), height, width]


def _size_cell(row: Row, prefix: str, axis: str) -> str:
    return row[f"{prefix}_{axis}_pad[logical]"] or row[f"{prefix}_{axis}"]


def _shard_shape(row: Row) -> list[int] | None:
    """Returns the shard shape of the op's output, if its attributes record one."""
    return _pair(row["attributes"].partition("ShardSpec")[2].partition("shape=")[2])


def _attribute(attributes: str, name: str) -> str:
    """Returns the text of one attribute, or "" if it is unset."""
    match = re.search(rf"'{name}':\s*'(?!std::nullopt')([^']*)'", attributes)
    return match[1] if match else ""


def _field(text: str, name: str) -> int | None:
    """Returns a whole number or a flag that is written as `name=1` or as `'name': 'true'`."""
    match = re.search(rf"\b{name}(?:=|':\s*')(\d{{1,15}}|true|false)\b", text, re.IGNORECASE)
    return int(match[1].lower().replace("true", "1").replace("false", "0")) if match else None


def _pair(text: str) -> list[int] | None:
    """Returns the two numbers that start the text, as in `(x=8;y=4)`, `8-4` or `{32; 128}`."""
    match = re.match(r"[({\[]?(?:x=)?(\d{1,15})[;,-] ?(?:y=)?(\d{1,15})", text)
    return [int(match[1]), int(match[2])] if match else None
