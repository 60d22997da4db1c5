"""Imports the ops of tt-mlir's TTNN dialect, whose types say where each tensor lies."""

import math
import re
from collections.abc import Callable
from typing import Any

from shardsim.config.errors import InputError
from shardsim.config.expressions import evaluate
from shardsim.importers import ttnn
from shardsim.importers.draft import Draft, Entry, Keys, NotModelledError, Value
from shardsim.importers.mlir.operations import Operation
from shardsim.importers.mlir.scope import FunctionScope
from shardsim.importers.mlir.syntax import Aliases, SyntaxNodes, fields, inside, joined, split
from shardsim.importers.mlir.types import shaped
from shardsim.tensors.dtypes import TILE

_LAYOUT = re.compile(r"\b(interleaved|\w+_sharded)\b")
_SEPARATE_ACTIVATION = "activation"  # a matmul's key, until `separate_activations` takes it


class _Op:
    """Holds a TTNN op with its aliases resolved, and its tensor operands looked up in the scope."""

    def __init__(self, op: Operation, scope: FunctionScope, out: Value) -> None:
        self.kind, self.scope, self.aliases = op.kind, scope, scope.aliases
        self.attributes = {key: self.aliases.resolve(value) for key, value in op.attributes.items()}
        if len(op.operands) != len(op.operand_types) or len(op.result_types) != 1:
            raise InputError("its operands do not match its types", "end it with : (TYPES) -> TYPE")
        self.operands = [
            scope.use(name, _tensor(type, self.aliases))
            for name, type in zip(op.operands, op.operand_types, strict=True)
            if shaped(type, self.aliases)  # leaves out an operand that is a device
        ]
        self.out = out.keys = _tensor(op.result_types[0], self.aliases)

    def inputs(self, count: int) -> list[Value]:
        """Returns the first `count` operands. Older files pass the output as one more."""
        if len(self.operands) not in (count, count + 1):
            raise InputError(f"it has {len(self.operands)} tensor operands", f"give it {count}")
        return self.operands[:count]

    def struct(self, name: str) -> dict[str, Any]:
        """Returns the fields of an attribute such as `#ttnn.config<size = 4, flag = true>`."""
        written = fields(inside(self.attributes.get(name, []), "<"))
        return {key: self._plain(self.aliases.resolve(value)) for key, value in written.items()}

    def _plain(self, nodes: SyntaxNodes) -> Any:
        """Returns a field's value as an activation, a pair, a number, a flag or else text."""
        text = joined(nodes)
        if activation := re.search(r"op_type=(\w+)(?:,params=\[(.*)\])?", text):
            params = [each.partition(":")[0] for each in (activation[2] or "").split(",") if each]
            return ttnn.activation(activation[1], [evaluate(each, {}) for each in params])
        if pair := re.fullmatch(r"[#\w.]*<(\d{1,9}),(\d{1,9})>", text):
            return [int(pair[1]), int(pair[2])]
        if re.fullmatch(r"\d{1,9}", text):
            return int(text)
        return {"true": True, "false": False}.get(text, text)


def _matmul(op: _Op) -> Keys:
    program: Keys = {}
    if config := op.attributes.get("matmul_program_config"):
        program = ttnn.program(config[0].text, op.struct("matmul_program_config"))
    transposes = [joined(op.attributes.get(f"transpose_{side}", [])) == "true" for side in "ab"]
    operands = op.inputs(3 if op.kind == "linear" and len(op.operands) > 2 else 2)
    compute = op.struct("compute_config")
    # In a compute config that the caller builds, both flags are off unless it says otherwise.
    flag_default = False if "compute_config" in op.attributes else None
    keys = ttnn.matmul(operands, op.out, transposes, program)
    # tt-mlir's runtime does not pass `activation` on if the program config has its own.
    activation = joined(op.attributes.get("activation", [])).strip('"')
    if activation and not program.get("fused_activation"):
        keys[_SEPARATE_ACTIVATION] = ttnn.activation(activation, [])
    return keys | {
        "fidelity": compute.get("math_fidelity"),
        "fp32_acc": compute.get("fp32_dest_acc_en", flag_default),
        "packer_l1_acc": compute.get("packer_l1_acc", flag_default),
    }


def _embedding(op: _Op) -> Keys:
    ids, weight = op.inputs(2)
    # TT-NN drops axes of size 1 from the ids, as when [B, 1, 1, L] gives [B, L, D].
    own, shape = ids.keys["shape"], op.out["shape"][:-1]
    if own != shape and math.prod(own) == math.prod(shape):
        ids = op.scope.copy(ids, keys={"shape": shape})
    return {"op": "embedding", "input": ids, "weight": weight} | _output(op)


def _embedding_backward(op: _Op) -> Keys:
    operands = dict(zip(("input", "weight", "in_grad"), op.inputs(3), strict=True))
    return {"op": "embedding_backward"} | operands | _output(op)


def _reshard(op: _Op) -> Keys:
    (source,) = op.inputs(1)
    if not (source.keys["memory"] and op.out["memory"]):
        raise NotModelledError("it has a tensor on the host, or with no layout")
    return {"op": "reshard", "input": source} | _output(op)


def _elementwise(op: _Op) -> Keys:
    inputs = op.inputs(2 if op.kind in ("add", "multiply") else 1)
    return {"op": "elementwise", "fn": op.kind, "inputs": inputs} | _output(op)


def _output(op: _Op) -> Keys:
    return {"dtype": op.out["dtype"], "memory": op.out["memory"]}


OPS: dict[str, Callable[[_Op], Keys]] = {
    **dict.fromkeys(("ttnn.matmul", "ttnn.linear"), _matmul),
    "ttnn.embedding": _embedding,
    "ttnn.embedding_bw": _embedding_backward,
    **{f"ttnn.{kind}": _reshard for kind in ("to_memory_config", "to_layout", "typecast")},
    **{f"ttnn.{kind}": _elementwise for kind in ("add", "multiply", "relu", "gelu", "silu")},
}


def convert(op: Operation, scope: FunctionScope, entry: Entry) -> None:
    """Fills in `entry` from one of the ops in `OPS`."""
    entry.op = OPS[op.name](_Op(op, scope, entry.output))


def separate_activations(draft: Draft, scope: FunctionScope) -> None:
    """Makes each matmul's `activation` an op of its own, which takes over the result's name.

    TT-NN fuses that argument only if it is given a core grid (tt-metal, `matmul.cpp`), and these
    ops have none. A program config makes no difference.
    """
    entries = []
    for entry in draft.entries:
        entries.append(entry)
        if function := entry.op.pop(_SEPARATE_ACTIVATION, None):
            result = entry.output
            entry.output = scope.copy(result, f"{result.name}_preactivation")
            op = {"op": "elementwise", "fn": function, "inputs": [entry.output]}
            op["memory"] = result.keys["memory"]
            entries.append(Entry(f"{entry.source} activation", entry.place, result, op))
    draft.entries = entries


def _tensor(written: SyntaxNodes, aliases: Aliases) -> Keys:
    """Returns the shape, dtype and memory of a tensor type. On the host, its memory is None."""
    type = shaped(written, aliases)
    sizes = [size for size in type.sizes if size is not None] if type else []
    if type is None or len(sizes) != len(type.sizes):
        raise NotModelledError("it has a tensor of no fixed shape")
    if len(type.extra) == 1:
        raise InputError(f"{type.extra[0]} is not defined", "define it at the top of the file")
    parts = [aliases.resolve(part) for part in split(inside(type.extra, "<"))]
    shard = next(filter(None, (shaped(part, aliases) for part in parts)), None)
    keys: Keys = {"shape": sizes}
    keys["dtype"] = (shard if shard and shard.is_tiled else type).dtype
    buffer = shard and re.search(r"dram|l1", joined(shard.extra))
    if not shard or not buffer:
        return keys | {"memory": None}
    text = " ".join(joined(aliases.resolve(split(part, "=")[-1])) for part in parts if part)
    layout = next(iter(_LAYOUT.findall(text)), "interleaved")
    shards: Keys = {}
    if layout != "interleaved":
        unit = TILE if shard.is_tiled else 1
        shards["shard_shape"] = [(size or 1) * unit for size in shard.sizes]
        corners = [(int(x), int(y)) for x, y in re.findall(r"\((\d{1,9}),(\d{1,9})\)", text)]
        if corners and buffer[0] == "l1":
            shards["grid"] = [max(axis) - min(axis) + 1 for axis in zip(*corners, strict=True)]
    return keys | {"memory": ttnn.memory(buffer[0], layout, tiled=shard.is_tiled, **shards)}
