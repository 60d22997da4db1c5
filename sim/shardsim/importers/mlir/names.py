"""Finds the SSA names that are used without a definition."""

from collections import ChainMap
from collections.abc import Iterator
from itertools import pairwise

from shardsim.importers.mlir.operations import Operation, operations
from shardsim.importers.mlir.syntax import Aliases, SyntaxNode, SyntaxNodes, words

_MOST_NAMED = 8


def warnings(nodes: SyntaxNodes, source: str) -> list[str]:
    """Returns one warning about all the names that lack a definition, or none if none does."""
    uses = list(_undefined(nodes, ChainMap()))
    if not uses:
        return []
    listed = ", ".join(f"{use.text} at {source}:{use.line}" for use in uses[:_MOST_NAMED])
    if len(uses) == 1:
        return [f"{listed} is undefined there, so it is read as an input with random values."]
    more = f" and {len(uses) - _MOST_NAMED:,} more" if len(uses) > _MOST_NAMED else ""
    return [f"{listed}{more} are undefined there, so each is read as an input with random values."]


def _undefined(block: SyntaxNodes, defined: ChainMap[str, None]) -> Iterator[SyntaxNode]:
    """Yields the first use of each name that nothing before it in its function defines."""
    for op in operations(block, Aliases()):
        for use in _uses(op):
            if use.text not in defined:
                defined.maps[-1][use.text] = None  # so that it is reported only once
                yield use
        declared = dict.fromkeys(op.operands)
        for region in op.regions:
            outer = ChainMap[str, None]() if op.is_container else defined
            yield from _undefined(region, outer.new_child(dict(declared)))
        defined.update(declared if op.is_label else dict.fromkeys(op.results))


def _uses(op: Operation) -> SyntaxNodes:
    """Returns the names outside the op's regions that it reads, and does not declare.

    A custom op may declare its regions' arguments anywhere, so only sure uses count for it.
    """
    if op.is_container or op.is_label or op.kind in ("func", "import"):
        return []
    if op.is_generic or not op.regions:
        return op.operand_words
    sure = [
        node
        for before, node in pairwise(op.nodes)
        if before.text in (("ins", "outs") if node.text == "(" else ("=", "to", "step"))
    ]
    return list(words(sure, "%", skip="{"))
