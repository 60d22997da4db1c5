"""Works out which copy or arrangement of a tensor would meet a need, but places nothing."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from shardsim.config.errors import InputError, under
from shardsim.ops.context import Need, Result
from shardsim.planning.copies import Copies
from shardsim.planning.graph import Graph, Node
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Memory
from shardsim.tensors.placement import Placement
from shardsim.tensors.tensor import Arrangement, Tensor

Copy = TypeVar("Copy", bound=Arrangement)


class Arranger:
    def __init__(self, graph: Graph[Node], copies: Copies) -> None:
        self.graph, self.copies = graph, copies
        self.used: set[Tensor] = set()  # that an op has read, and so can no longer be refused

    def copies_for(self, need: Need, node: Node) -> list[Tensor]:
        """Returns the copies of an operand that lie on the chips as the node needs."""
        name, cuts = node.context.names[need.port], node.placements[need.port].cuts
        return [copy for copy in self.copies.of(name) if copy.placement.cuts == cuts]

    def suitable(self, copies: Sequence[Copy], need: Need, node: Node) -> Copy | None:
        """Returns the first copy that meets a need. An input that no op has read yet must."""
        if need.is_moved:
            copies = [copy for copy in copies if self.is_as_requested(copy, need.memory)]
        elif need.check and need.port in node.context.inputs and copies[0] not in self.used:
            with self.blaming_input(node.context.names[need.port], "memory"):
                need.check(copies[0].layout)
        return next((copy for copy in copies if _suits(copy.layout, need)), None)

    def arrange_anew(self, need: Need, node: Node) -> Arrangement:
        """Arranges an output, or the copy that a reshard makes, just as a need asks."""
        type, placement = node.context.type(need.port), node.placements[need.port]
        with under(need.key):
            arrangement = self.copies.arrange(type, placement, need.memory)
            if need.check and (need.is_moved or need.port in node.outputs):
                need.check(arrangement.layout)
        return arrangement

    def arrange_for(self, need: Need, node: Node) -> Arrangement:
        """Arranges an input for one more placement, whose parts may have another shape.

        A shard shape cannot suit parts of every shape, so only the first copy must obey it.
        """
        name, placement = node.context.names[need.port], node.placements[need.port]
        wanted = Memory(pages=need.memory.pages) if need.is_moved else need.memory
        memory = self.graph.workload.tensors[name].memory.filled_from(wanted)
        try:
            return self.arrange_input(name, placement, memory)
        except InputError:
            if not self.copies.of(name):
                raise
        unsized = memory.model_copy(update={"shards": None, "shard_shape": None})
        return self.arrange_input(name, placement, unsized)

    def arrange_input(self, name: str, placement: Placement, memory: Memory) -> Arrangement:
        type = self.graph.inputs[name].type
        with self.blaming_input(name):
            self.copies.check_dtype(type)
            with under("memory"):
                return self.copies.arrange(type, placement, memory)

    def is_as_requested(self, arrangement: Arrangement, memory: Memory) -> bool:
        """Tells whether a layout is the one that `memory` gives, in whatever that leaves open."""
        layout = arrangement.layout
        filled = memory.filled_from(Memory.parse(layout.described()))
        try:
            requested = self.copies.arrange(arrangement.type, arrangement.placement, filled).layout
        except InputError:
            return False
        has_holders = memory.grid is None or requested.holders == layout.holders
        return has_holders and requested.described() == layout.described()

    @contextmanager
    def blaming_input(self, name: str, *key: str) -> Iterator[None]:
        with self.graph.workload.locations.locating(), under("tensors", name, *key):
            yield


def answered(needs: Generator[Need, Layout, Result], meet: Callable[[Need], Layout]) -> Result:
    """Sends an op's generator the layout for each need, since its next need may depend on that."""
    try:
        need = next(needs)
        while True:
            need = needs.send(meet(need))
    except StopIteration as end:
        result: Result = end.value
        return result


def _suits(layout: Layout, need: Need) -> bool:
    if need.memory.pages is not None and layout.tiled != (need.memory.pages == "tiles"):
        return False
    try:
        if need.check:
            need.check(layout)
    except InputError:
        return False
    return True
