"""Tracks what is known before anything runs: constants, fills, and sizes that a `?` hides."""

import math
from contextlib import suppress

from shardsim.importers.draft import Keys
from shardsim.importers.mlir.operations import Operation
from shardsim.importers.mlir.scope import FunctionScope
from shardsim.importers.mlir.syntax import SyntaxNodes, after, inside, joined, split
from shardsim.importers.mlir.types import OpenSize, shaped


def note_constant(op: Operation, scope: FunctionScope) -> bool:
    """Records a constant or a fill whose value is known, and returns whether the op is one."""
    if op.name == "arith.constant" and op.results:
        value = op.attributes.get("value", []) if op.is_generic else op.nodes
        literal = next(iter(split(scope.aliases.resolve(value), ":")), [])
        is_splat = bool(literal) and literal[0].text == "dense"
        number = _number(inside(literal, "<") if is_splat else literal)
        if number is not None and is_splat:
            scope.result(op).keys = _filled(number)
        elif number is not None:
            scope.scalars[op.results[0]] = number
        return number is not None
    names = op.typed_operands[0] if op.name == "linalg.fill" else []
    if len(names) != 2 or names[0] not in scope.scalars:
        return False
    sized = {key: value for key, value in scope.use(names[1], {}).keys.items() if key == "shape"}
    if op.results:
        scope.result(op)
    else:  # a memref is filled in place
        del scope.values[names[1]]
    filled_name = op.results[0] if op.results else names[1]
    scope.use(filled_name, sized | _filled(scope.scalars[names[0]]))
    return True


def forget_fills(op: Operation, scope: FunctionScope) -> None:
    """Forgets the fill of each buffer that an op which is not modelled may have overwritten.

    An op with no result may have written its `outs` or, if it has none, any operand.
    """
    if op.results:
        return
    names = [*op.operands, *(node.text for node in inside(op.nodes, "("))]
    if outs := inside(after(op.nodes, "outs")[:1], "("):
        names = [node.text for node in outs]
    for name in names:
        if name in scope.values and "fill" in scope.values[name].keys:
            del scope.values[name]


def note_cast(op: Operation, scope: FunctionScope) -> None:
    """Records the sizes that a cast reveals: those that either of its two types fixes."""
    source = op.operand_types if op.is_generic else split(after(op.nodes, ":"), "to")
    types = [shaped(nodes, scope.aliases) for nodes in (*source[:1], *op.result_types)]
    if len(types) == 2 and types[0] and types[1] and types[0].sizes != types[1].sizes:
        pairs = zip(types[0].sizes, types[1].sizes, strict=False)
        sizes = [source_size or result_size for source_size, result_size in pairs]
        _note_sizes(op.results[0], sizes, scope)


def note_allocation(op: Operation, scope: FunctionScope) -> None:
    """Records the sizes that an allocation's type leaves open and its operands give."""
    type = shaped(next(iter(op.result_types), after(op.nodes, ":")), scope.aliases)
    operands = map(joined, split(inside(op.nodes, "(")))
    given = (int(scope.scalars.get(name, 0)) or None for name in operands)
    scope.values.pop(op.results[0], None)
    if type and None in type.sizes:
        sizes = [next(given, None) if size is None else size for size in type.sizes]
        _note_sizes(op.results[0], sizes, scope)


def _note_sizes(name: str, sizes: list[int | None], scope: FunctionScope) -> None:
    """Records the known `sizes` of the value called `name`, where None is an unknown size."""
    value = scope.use(name, {"shape": [OpenSize() if size is None else size for size in sizes]})
    for size, known in zip(value.keys["shape"], sizes, strict=False):
        if isinstance(size, OpenSize):
            size.root.known = size.root.known or known


def _number(nodes: SyntaxNodes) -> float | None:
    with suppress(ValueError):
        number = float(joined(nodes))
        if math.isfinite(number):
            return int(number) if number.is_integer() else number
    return None


def _filled(number: float) -> Keys:
    return {"fill": {"kind": "constant", "value": number} if number else "zeros"}
