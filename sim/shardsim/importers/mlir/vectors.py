"""Turns the vectors of `linalg.matvec` and its like into matrices of one row or one column."""

from shardsim.importers.draft import Draft, Entry, Value
from shardsim.importers.mlir.linalg import MATMULS, VECTOR_MAPS


def widen_vectors(draft: Draft) -> None:
    """Adds an axis of size 1 to each vector, and a reshape wherever two ops disagree on it."""
    own_shapes: dict[Value, list[int | str]] = {}  # as the file gives them
    entries = []
    for entry in draft.entries:
        if entry.op and entry.source in MATMULS:
            tensors = {key: entry.op.get(key) for key in ("lhs", "rhs", "init")}
            for at, (key, value) in enumerate([*tensors.items(), ("", entry.output)]):
                if value is None:
                    continue
                is_new = value not in own_shapes
                shape = _widened(own_shapes.setdefault(value, value.keys["shape"]), entry, at)
                if is_new:
                    value.keys["shape"] = shape
                elif shape != value.keys["shape"]:
                    entries.append(_reshape(value, shape, entry))
                    entry.op[key] = entries[-1].output
        entries.append(entry)
    draft.entries = entries


def _widened(shape: list[int | str], entry: Entry, operand: int) -> list[int | str]:
    """Returns the shape that the matmul needs for an operand. The output follows init."""
    if entry.source not in VECTOR_MAPS:
        return shape
    operand = min(operand, 2)
    sizes = dict(zip(MATMULS[entry.source][operand], shape, strict=True))
    return [sizes.get(loop, 1) for loop in VECTOR_MAPS[entry.source][operand]]


def _reshape(value: Value, shape: list[int | str], user: Entry) -> Entry:
    output = Value(f"{value.name}_reshaped", {"shape": shape, "dtype": value.keys["dtype"]})
    return Entry(user.source, user.place, output, {"op": "reshape", "input": value, "shape": shape})
