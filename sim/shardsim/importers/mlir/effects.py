"""Follows constants through the ops that read them, and notes the memrefs that those ops write."""

import re
from collections.abc import Iterator

from shardsim.importers.draft import Entry, Value
from shardsim.importers.mlir.operations import Operation, operations
from shardsim.importers.mlir.origins import Loss, Origin
from shardsim.importers.mlir.scope import FunctionScope
from shardsim.importers.mlir.syntax import words

# These ops keep their first operand's values, in row-major order.
_COPY = re.compile(
    r"reshape|(expand|collapse|tie)_shape|(un)?squeeze|clone|assume_alignment"
    r"|(to|from)_(device|layout|memory_config|tensor|builtin_tensor|memref|buffer)"
)
# These ops move or repeat their first operand's values, and so keep a splat.
_MOVE = re.compile(r"transpose|permute|broadcast(_in_dim)?|(extract_)?slice|subview|extract")
_VIEW = re.compile(r"memref\.(\w*(view|cast|shape)|transpose|assume_alignment)")
_MAKES_MEMREF = ("to_memref", "to_buffer", "clone")
_CALLS = ("call", "load_cached")
_WRITES_SECOND = ("memref.copy", "memref.store", "affine.store", "vector.transfer_write")


def note_modelled(op: Operation, entry: Entry, operands: list[Value], scope: FunctionScope) -> None:
    """Records that the result of a modelled op depends on a constant, if an operand does."""
    if origin := _first_origin(entry.operands, scope):
        passed = origin.passed_through(f"{op.name} on line {op.line}")
        scope.origins[entry.output] = _kept(op, operands, scope) or passed


def note_left_out(
    op: Operation, operands: list[Value], results: list[Value], scope: FunctionScope
) -> None:
    """Records what becomes of the results of an op that is not modelled, and of its memrefs."""
    if op.name.startswith("hal.interface."):  # these give a dispatch its arguments
        return
    inner = [word.text for region in op.regions for word in words(region, "%")]
    captured = [scope.values[name] for name in inner if name in scope.values]
    data = [value for value in (*operands, *captured) if value not in scope.dataless]
    through = f"{op.name} on line {op.line}"
    computed = Origin(scope.place(op), Loss.COMPUTED, op.name)
    origin = None if data else computed
    if constant := _first_origin(data, scope):
        origin = constant.passed_through(through)
        for target in (op.symbol, *(word.text for word in words(op.nodes, "^", skip="{"))):
            scope.module.passed.setdefault(target, origin)
    origin = _kept(op, operands, scope) or origin

    returned = scope.module.results.get(op.symbol, [])
    for at, result in enumerate(results):
        own = origin
        if op.kind in _CALLS:  # a function that is not yet read may return a constant
            own = scope.origins.get(returned[at], origin) if at < len(returned) else computed
        if own:
            scope.origins[result] = own
        if _VIEW.fullmatch(op.name) and operands:
            scope.buffers[result] = scope.buffers.get(operands[0], operands[0])
        elif op.kind in _MAKES_MEMREF and op.name.startswith("bufferization."):
            scope.buffers[result] = result

    for name in dict.fromkeys(_written(op, scope)):
        if name in scope.values:
            scope.overwrite(name, new := scope.blank(name), op)
            if origin:
                scope.origins[new] = origin


def _first_origin(values: list[Value], scope: FunctionScope) -> Origin | None:
    return next((scope.origins[value] for value in values if value in scope.origins), None)


def _kept(op: Operation, operands: list[Value], scope: FunctionScope) -> Origin | None:
    """Returns the origin of the first operand, if it is a constant that the op hands on."""
    numbers = scope.numbers(operands[0]) if operands else None
    if numbers is None:
        return None
    is_copy = _COPY.fullmatch(op.kind) or op.name in ("linalg.copy", "memref.copy")
    is_kept = is_copy or (_MOVE.fullmatch(op.kind) and not numbers.ndim)
    return scope.origins[operands[0]] if is_kept else None


def _written(op: Operation, scope: FunctionScope, *, nested: bool = False) -> Iterator[str]:
    """Yields the names of the memrefs that an op writes, and of constant ones that it may write.

    A view that is made inside a region may be written there, so it counts as a write itself.
    """
    if op.outs:
        yield from [] if op.results else op.outs
    elif op.name in _WRITES_SECOND:
        yield from [] if op.results else op.operands[1:2]
    elif op.kind in _CALLS or not op.results or (nested and _VIEW.fullmatch(op.name)):
        for name in op.operands:
            value = scope.values.get(name)
            if value and value in scope.buffers and scope.numbers(value) is not None:
                yield name
    for region in op.regions:
        for inner in operations(region, scope.aliases):
            yield from _written(inner, scope, nested=True)
