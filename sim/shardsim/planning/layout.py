"""The pass that gives every tensor a layout on its chip, and inserts the reshards that ops need.

It also gives out L1, because how much of that is free decides which layouts an op asks for. An
input is placed by the first op that needs it, at no cost.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from shardsim.config.errors import InputError, under
from shardsim.hardware.topology import chip_shape
from shardsim.ops.base import Op, port_of
from shardsim.ops.context import Context, Need
from shardsim.ops.copies import Reshard
from shardsim.ops.plan import OUTPUT, Port
from shardsim.planning.copies import Copies
from shardsim.planning.graph import Graph, Node
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Memory
from shardsim.tensors.placement import Placement
from shardsim.tensors.tensor import Arrangement, Tensor


def lay_out(graph: Graph[Node]) -> Graph[Node]:
    walk = _Walk(graph)
    laid_out = walk.run(early=[])
    # A resident input takes up L1 from the start, so the ops before its first use had less room.
    if walk.placed_l1_late and graph.workload.resident_inputs:
        new_inputs = laid_out.placed_inputs[len(graph.placed_inputs) :]
        return _Walk(graph).run([each for each in new_inputs if each.layout.buffer == "l1"])
    return laid_out


class _Walk:
    """Goes through the nodes in order, and answers each one's needs."""

    def __init__(self, graph: Graph[Node]) -> None:
        self.graph, self.copies = graph, Copies(graph)
        self.placed_l1_late = False
        self._nodes: dict[str, Node] = {}
        self._placed_inputs: list[Tensor] = []
        self._used: set[Tensor] = set()  # that an op has read, and so can no longer be refused
        self._last_use: dict[str, int] = {}
        self._overwritten_at: dict[str, list[int]] = defaultdict(list)
        for turn, node in enumerate(graph.nodes):
            names = node.context.names
            self._last_use |= dict.fromkeys([*names.values(), *node.outputs.values()], turn)
            for port in node.op.overwrites().values():
                self._overwritten_at[names[port]].append(turn)
        self._owners: dict[str, str] = {}  # by a view's name, that of the tensor it looks into

    def run(self, early: Sequence[Tensor]) -> Graph[Node]:
        """Lays the graph out, with the `early` inputs in place before the first op."""
        graph = self.graph
        self._used.update(self._place_input(each.name, each) for each in graph.placed_inputs)
        for tensor in early:
            self._place_input(tensor.name, tensor)
        replicated = Placement.over_all_chips(chip_shape(graph.workload.hardware), None)
        for name in graph.inputs:
            if name not in self._last_use and not self.copies.of(name):
                memory = graph.workload.tensors[name].memory
                self._place_input(name, self.arrange_input(name, replicated, memory))
        dying = defaultdict(list)
        for name in {**dict.fromkeys(graph.inputs), **self._last_use}:
            dying[self._last_use.get(name, 0)].append(name)
        for turn, node in enumerate(graph.nodes):
            with graph.blaming(node):
                self._add(turn, node)
            for name in dying[turn]:
                self.copies.drop(name)
        nodes, placed_inputs = list(self._nodes.values()), tuple(self._placed_inputs)
        return replace(graph, nodes=nodes, placed_inputs=placed_inputs)

    def arrange_input(self, name: str, placement: Placement, memory: Memory) -> Arrangement:
        type = self.graph.inputs[name].type
        with self._blaming_input(name):
            self.copies.check_dtype(type)
            with under("memory"):
                return self.copies.arrange(type, placement, memory)

    def _add(self, turn: int, node: Node) -> None:
        """Lays one node out.

        The op's generator yields one need at a time, and is sent the layout that meets it, since
        its next need may depend on that. What it returns in the end is the op as it settled.
        """
        tensors: dict[Port, Tensor] = {}
        needs = node.op.layouts(node.context, _Memories(self, node, self.copies.l1.room_bytes))
        try:
            need = next(needs)
            while True:
                tensors[need.port] = self._meet(need, turn, node, tensors)
                need = needs.send(tensors[need.port].layout)
        except StopIteration as end:
            settled: Op | None = end.value
        room_bytes = self.copies.l1.room_bytes
        for output, port in node.op.overwrites().items():
            tensors[output] = tensors[port]
            self.copies.drop(node.context.names[port], but=tensors[port])  # the others are stale
        self._nodes[node.name] = replace(
            node, tensors=tensors, l1_room_bytes=room_bytes, settled=settled
        )

    def _meet(self, need: Need, turn: int, node: Node, tensors: dict[Port, Tensor]) -> Tensor:
        """Returns the tensor for a need: an earlier op's buffer, an operand, or a new output."""
        if need.lent_by:
            lenders = {port_of(key): name for key, name in node.op.earlier_ops().items()}
            return self._nodes[lenders[need.lent_by]].tensors[need.port]
        if need.port not in node.outputs:
            tensor = self._operand(need, node)
            self._used.add(tensor)
            return tensor
        if need.view_of and (view := self._view(need, turn, node, tensors[need.view_of])):
            return view
        return self._output(need, node)

    def _operand(self, need: Need, node: Node) -> Tensor:
        """Returns a copy of an operand that suits the need. If none does, it makes one."""
        name, placement = node.context.names[need.port], node.placements[need.port]
        copies = [copy for copy in self.copies.of(name) if copy.placement.cuts == placement.cuts]
        if need.port in node.context.inputs:
            if not copies:
                memory = self.graph.workload.tensors[name].memory.filled_from(need.memory)
                copies = [self._place_input(name, self._arrange_copy(name, placement, memory))]
            if need.check and copies[0] not in self._used:
                with self._blaming_input(name, "memory"):
                    need.check(copies[0].layout)
        suitable = (copy for copy in copies if _suits(copy.layout, need))
        return next(suitable, None) or self._reshard(need, node)

    def _arrange_copy(self, name: str, placement: Placement, memory: Memory) -> Arrangement:
        """Arranges an input for one more placement, whose parts may have another shape.

        A shard shape cannot suit parts of every shape, so only the first copy must obey it.
        """
        try:
            return self.arrange_input(name, placement, memory)
        except InputError:
            if not self.copies.of(name):
                raise
        unsized = memory.model_copy(update={"shards": None, "shard_shape": None})
        return self.arrange_input(name, placement, unsized)

    def _output(self, need: Need, node: Node) -> Tensor:
        type = node.context.type(need.port)
        self.copies.check_dtype(type)
        with under("memory"):
            arrangement = self.copies.arrange(type, node.placements[need.port], need.memory)
            tensor = self.copies.add(node.outputs[need.port], arrangement)
            if need.check:
                need.check(tensor.layout)
        return tensor

    def _view(self, need: Need, turn: int, node: Node, source: Tensor) -> Tensor | None:
        """Returns the output as a view of `source`, unless that would differ from a copy."""
        assert need.view_of is not None
        name, source_name = node.outputs[need.port], node.context.names[need.view_of]
        owner = self._owners.get(source_name, source_name)
        writes = self._overwritten_at[owner]
        would_go_stale = bisect_right(writes, turn) < bisect_right(writes, self._last_use[name])
        arrangement = source.reshaped(node.context.type(need.port), node.placements[need.port])
        if would_go_stale or self._overwritten_at[name] or not arrangement:
            return None
        if not self._is_as_requested(arrangement, need.memory):
            return None
        self._owners[name] = owner
        return self.copies.add_view(name, arrangement, source)

    def _is_as_requested(self, arrangement: Arrangement, memory: Memory) -> bool:
        """Tells whether a layout is the one that `memory` gives, in whatever that leaves open."""
        layout = arrangement.layout
        filled = memory.filled_from(Memory.parse(layout.described()))
        try:
            requested = self.copies.arrange(arrangement.type, arrangement.placement, filled).layout
        except InputError:
            return False
        has_holders = memory.grid is None or requested.holders == layout.holders
        return has_holders and requested.described() == layout.described()

    def _reshard(self, need: Need, node: Node) -> Tensor:
        """Inserts an op that copies an operand to the placement and layout that a node needs."""
        name = node.context.names[need.port]
        source, label = self.copies.of(name)[0], f"{node.name}.reshard.{name}"
        while label in self._nodes or label in self.graph.workload.ops:
            label += "'"
        arrangement = self.copies.arrange(source.type, node.placements[need.port], need.memory)
        copy = self.copies.add(name, arrangement, label)
        types = {"input": source.type, OUTPUT: source.type}
        self._used.add(source)
        self._nodes[label] = Node(
            name=label,
            op=Reshard(op="reshard", input=name, after=node.op.after),
            repeat=f"{node.repeat}.reshard.{need.port}" if node.repeat else None,
            context=Context(self.graph.floor, node.context.seed, label, {"input": name}, types),
            outputs={OUTPUT: label},
            placements={"input": source.placement, OUTPUT: copy.placement},
            tensors={"input": source, OUTPUT: copy},
            l1_room_bytes=self.copies.l1.room_bytes,
            serves=node.name,
        )
        return copy

    def _place_input(self, name: str, arrangement: Arrangement) -> Tensor:
        with self._blaming_input(name, "memory"):
            tensor = self.copies.add(name, arrangement)
        self._placed_inputs.append(tensor)
        self.placed_l1_late |= tensor.layout.buffer == "l1" and bool(self._nodes)
        return tensor

    @contextmanager
    def _blaming_input(self, name: str, *key: str) -> Iterator[None]:
        with self.graph.workload.locations.locating(), under("tensors", name, *key):
            yield


@dataclass(frozen=True)
class _Memories:
    """Answers an op's questions about the memories; see `ops.context.Memories`."""

    walk: _Walk
    node: Node
    l1_room_bytes: int

    def requested(self, port: Port) -> Memory:
        name = self.node.context.names[port]
        if copies := self.walk.copies.of(name):
            return Memory.parse(copies[0].layout.described())
        return self.walk.graph.workload.tensors[name].memory

    def fixed(self, port: Port) -> Layout | None:
        name = self.node.context.names[port]
        if copies := self.walk.copies.of(name):
            return copies[0].layout
        if not (memory := self.requested(port)).sizes_shards:
            return None
        return self.walk.arrange_input(name, self.node.placements[port], memory).layout


def _suits(layout: Layout, need: Need) -> bool:
    if need.memory.pages is not None and layout.tiled != (need.memory.pages == "tiles"):
        return False
    try:
        if need.check:
            need.check(layout)
    except InputError:
        return False
    return True
