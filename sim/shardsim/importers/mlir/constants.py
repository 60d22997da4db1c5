"""Recognizes the ops that make a constant, or that declare, load or store a global."""

import re

import numpy as np

from shardsim.importers.draft import Value
from shardsim.importers.mlir import sizes
from shardsim.importers.mlir.literals import DENSE, ElidedError, read_literal
from shardsim.importers.mlir.operations import Operation
from shardsim.importers.mlir.origins import Loss, Origin
from shardsim.importers.mlir.scope import FunctionScope, label
from shardsim.importers.mlir.syntax import SyntaxNodes, after, inside, split
from shardsim.importers.mlir.types import Shaped, shaped

_CONSTANT = re.compile(r"(\w+_)?const(ant)?|full", re.IGNORECASE)
_FILLS = {"zeros": 0, "ones": 1, "zeros_like": 0, "ones_like": 1}
_VALUE_KEYS = ("value", "values", "initial_value", "fill_value", "fillValue")
_LOAD = re.compile(r"\w+\.(get_global|global[._]load(_const)?)")
_STORE = re.compile(r"\w+\.global[._]store")


def note_constant(op: Operation, scope: FunctionScope) -> bool:
    """Records the constant that an op makes, if it makes one, and returns whether it does."""
    if op.name == "linalg.fill":
        return _note_fill(op, scope)
    if len(op.results) != 1 or op.regions:
        return False
    operands = [scope.use(name) for name in op.operands]
    scalars = [each for each in map(scope.numbers, operands) if each is not None and not each.ndim]
    if op.kind in _FILLS:
        origin = Origin(scope.place(op), np.array(_FILLS[op.kind]))
    elif op.kind == "splat" and operands and operands[0] in scope.origins:
        origin = scope.origins[operands[0]]
    elif op.kind == "from_elements" and operands and len(scalars) == len(operands):
        if len({each.dtype for each in scalars}) > 1:
            return False
        origin = Origin(scope.place(op), np.stack(scalars))
    elif scope.dataless.issuperset(operands) and (literal := _own_literal(op, scope)):
        (result,) = scope.results(op)
        scope.origins[result] = _read(literal, op, scope)
        sizes.note_cast(op, after(literal, ":"), scope)
        if op.name == "index.constant" or [each.text for each in literal[-1:]] == ["index"]:
            scope.dataless.add(result)
        return True
    else:
        return False
    scope.origins[scope.results(op)[0]] = origin
    if op.kind == "splat":
        sizes.note_allocation(op, op.operands[1:], scope)
    return True


def note_global(op: Operation, scope: FunctionScope, *, always_runs: bool) -> bool:
    """Records what an op does to a global, and returns whether it declares, loads or stores one."""
    symbol, known = op.symbol, scope.module.globals
    if not symbol:
        return False
    unset = Origin(scope.place(op), Loss.ELIDED)
    if op.kind == "global":
        # A load may come before the declaration, and has then made the value already.
        is_awaited = symbol in known and scope.origins.get(known[symbol], unset).through == symbol
        value = known[symbol] = known[symbol] if is_awaited else Value(label(symbol, "v"))
        literal = _initial_value(op, scope)
        scope.origins[value] = _read(literal, op, scope) if literal else unset
    elif _LOAD.fullmatch(op.name) and op.results:
        if symbol not in known:
            known[symbol] = Value(label(symbol, "v"))
            scope.origins[known[symbol]] = Origin(unset.place, Loss.ELIDED, through=symbol)
        value = scope.values[op.results[0]] = known[symbol]
        if op.name.startswith("memref."):
            scope.buffers.setdefault(value, value)
    elif _STORE.fullmatch(op.name) and op.operands:
        known[symbol] = scope.use(op.operands[0]) if always_runs else Value(label(symbol, "v"))
        if not always_runs:
            scope.origins[known[symbol]] = Origin(unset.place, Loss.COMPUTED, op.name)
    else:
        return False
    return True


def _note_fill(op: Operation, scope: FunctionScope) -> bool:
    if len(op.operands) != 2:
        return False
    scalar, target = op.operands
    number = scope.numbers(scope.use(scalar))
    if number is None or number.ndim:
        return False
    filled = scope.blank(target)
    scope.origins[filled] = Origin(scope.place(op), number)
    if op.results:
        filled.name = label(op.results[0], "fill_")
        scope.values[op.results[0]] = filled
    else:
        scope.overwrite(target, filled, op)
    return True


def _own_literal(op: Operation, scope: FunctionScope) -> SyntaxNodes:
    """Returns the literal that gives the values of the op's result, or else an empty list.

    Whatever the op is called, that may be a dense attribute that has the shape of the result.
    """
    bare = [node for node in op.nodes if node.text != "{"]
    written = [] if op.is_generic else inside(bare[:1], "(") or bare
    named = [op.attributes[key] for key in _VALUE_KEYS if key in op.attributes]
    result = shaped(next(iter(op.result_types), []), scope.aliases)
    for nodes in (written, *named, *op.attributes.values()):
        literal = _resolved(nodes, scope)
        type = shaped(after(literal, ":"), scope.aliases)
        if literal and literal[0].text in DENSE and _fits(type, result):
            return literal
    return _resolved(next(iter(named), written), scope) if _CONSTANT.fullmatch(op.kind) else []


def _fits(literal: Shaped | None, result: Shaped | None) -> bool:
    """Returns whether a literal's type can be that of a result, whose own may be unwritten."""
    if literal is None or result is None:
        return literal is not None
    pairs = zip(literal.sizes, result.sizes, strict=False)
    return len(literal.sizes) == len(result.sizes) and all(b in (a, None) for a, b in pairs)


def _initial_value(op: Operation, scope: FunctionScope) -> SyntaxNodes:
    """Returns the literal in a global's declaration, or an empty list if it has none."""
    named = [op.attributes[key] for key in _VALUE_KEYS if key in op.attributes]
    bare = [node for node in op.nodes if node.text != "{"]
    literal = _resolved(next(iter(named), after(bare, "=") or inside(bare, "(")), scope)
    if not literal or literal[0].text in ("uninitialized", "unit") or literal[0].text[0] == "#":
        return []
    # A memref's type comes before its literal, which then has none of its own.
    typed = split(bare, "=")[0]
    return literal if after(literal, ":") else literal + typed[-len(after(typed, ":")) - 1 :]


def _resolved(nodes: SyntaxNodes, scope: FunctionScope) -> SyntaxNodes:
    """Returns the nodes with an alias at their start replaced by what it stands for."""
    return scope.aliases.resolve(nodes[:1]) + nodes[1:]


def _read(literal: SyntaxNodes, op: Operation, scope: FunctionScope) -> Origin:
    try:
        return Origin(scope.place(op), read_literal(literal, scope.aliases, scope.module.resources))
    except ElidedError:
        return Origin(scope.place(op), Loss.ELIDED)
    except ValueError:
        return Origin(scope.place(op), Loss.UNREADABLE)
