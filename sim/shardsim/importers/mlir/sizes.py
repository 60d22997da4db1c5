"""Records the sizes that a `?` hides, where a cast, a constant or an allocation gives them."""

from collections.abc import Sequence

from shardsim.importers.mlir.operations import Operation
from shardsim.importers.mlir.scope import FunctionScope
from shardsim.importers.mlir.syntax import SyntaxNodes, after
from shardsim.importers.mlir.types import OpenSize, shaped


def note_cast(op: Operation, source: SyntaxNodes, scope: FunctionScope) -> None:
    """Records the sizes of the op's result that either its own type or the `source` type fixes."""
    types = [shaped(nodes, scope.aliases) for nodes in (source, *op.result_types)]
    if len(types) == 2 and types[0] and types[1] and types[0].sizes != types[1].sizes:
        pairs = zip(types[0].sizes, types[1].sizes, strict=False)
        sizes = [source_size or result_size for source_size, result_size in pairs]
        _note_sizes(op.results[0], sizes, scope)


def note_allocation(op: Operation, operands: list[str], scope: FunctionScope) -> None:
    """Records the sizes that the type of the op's result leaves open, and `operands` give."""
    type = shaped(next(iter(op.result_types), after(op.nodes, ":")), scope.aliases)
    given = (_size(name, scope) for name in operands)
    if type and None in type.sizes:
        sizes = [next(given, None) if size is None else size for size in type.sizes]
        _note_sizes(op.results[0], sizes, scope)


def _size(name: str, scope: FunctionScope) -> int | None:
    number = scope.numbers(scope.use(name))
    if number is None or number.ndim or number.dtype.kind != "i":
        return None
    return int(number) or None


def _note_sizes(name: str, sizes: Sequence[int | None], scope: FunctionScope) -> None:
    """Records the known `sizes` of the value called `name`, where None is an unknown size."""
    value = scope.use(name, {"shape": [OpenSize() if size is None else size for size in sizes]})
    for size, known in zip(value.keys["shape"], sizes, strict=False):
        if isinstance(size, OpenSize):
            size.root.known = size.root.known or known
