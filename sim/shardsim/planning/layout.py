"""The pass that gives every tensor a layout on its chip, and inserts the reshards that ops need.

It also gives out L1, because how much of that is free decides which layouts an op asks for. An
input is placed by the first op that needs it, at no cost.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from shardsim.config.errors import InputError, under
from shardsim.hardware.topology import chip_shape
from shardsim.ops.base import port_of
from shardsim.ops.context import Context, Need, Rehearsal, Result
from shardsim.ops.copies import Reshard
from shardsim.ops.plan import OUTPUT, Port
from shardsim.planning.copies import Copies
from shardsim.planning.graph import Graph, Node
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Memory
from shardsim.tensors.placement import Placement
from shardsim.tensors.tensor import Arrangement, Tensor

Copy = TypeVar("Copy", bound=Arrangement)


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
        self.choices: dict[str, Any] = {}  # of ops, by all that they could depend on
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

    def state_of(self, name: str, is_input: bool) -> tuple[object, ...]:
        """Returns all that decides how the needs for a tensor would be met now."""
        copies = [(c.layout, c.placement, c in self._used) for c in self.copies.of(name)]
        return copies, is_input and self.graph.workload.tensors[name].memory

    def _add(self, turn: int, node: Node) -> None:
        """Lays one node out, and keeps the op as it settled."""
        tensors: dict[Port, Tensor] = {}

        def meet(need: Need) -> Layout:
            tensors[need.port] = self._meet(need, turn, node, tensors)
            return tensors[need.port].layout

        memories = _Memories(self, node, self.copies.l1.room_bytes)
        settled = _answered(node.op.layouts(node.context, memories), meet)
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
        name, copies = node.context.names[need.port], self._copies_for(need, node)
        if not copies and need.port in node.context.inputs:
            copies = [self._place_input(name, self._arrange_for(need, node))]
        return self._suitable(copies, need, node) or self._reshard(need, node)

    def rehearse(self, needs: Generator[Need, Layout, Result], node: Node) -> Rehearsal[Result]:
        """Answers a node's needs as `_add` would, on a copy of L1 that is then thrown away."""
        l1, tensors, reshards = self.copies.l1.copy(), dict[Port, Arrangement](), 0
        known: dict[tuple[str, Placement], list[Arrangement]] = {}  # two ports may share a tensor

        def placed(arrangement: Arrangement) -> Arrangement:
            if arrangement.layout.buffer == "l1":
                l1.allocate(node.name, arrangement.layout)
            return arrangement

        def meet(need: Need) -> Layout:
            nonlocal reshards
            found = None
            if need.port not in node.outputs:
                key = node.context.names[need.port], node.placements[need.port]
                copies = known.setdefault(key, [*self._copies_for(need, node)])
                if not copies and need.port in node.context.inputs:
                    copies.append(placed(self._arrange_for(need, node)))
                found = self._suitable(copies, need, node)
                reshards += found is None
            tensors[need.port] = found or placed(self._arrange_anew(need, node))
            return tensors[need.port].layout

        result = _answered(needs, meet)
        tensors |= {output: tensors[port] for output, port in node.op.overwrites().items()}
        return Rehearsal(result, tensors, l1.room_bytes, reshards)

    def _copies_for(self, need: Need, node: Node) -> list[Tensor]:
        """Returns the copies of an operand that lie on the chips as the node needs."""
        name, cuts = node.context.names[need.port], node.placements[need.port].cuts
        return [copy for copy in self.copies.of(name) if copy.placement.cuts == cuts]

    def _suitable(self, copies: Sequence[Copy], need: Need, node: Node) -> Copy | None:
        """Returns the first copy that meets a need. An input that no op has read yet must."""
        if need.is_moved:
            copies = [copy for copy in copies if self._is_as_requested(copy, need.memory)]
        elif need.check and need.port in node.context.inputs and copies[0] not in self._used:
            with self._blaming_input(node.context.names[need.port], "memory"):
                need.check(copies[0].layout)
        return next((copy for copy in copies if _suits(copy.layout, need)), None)

    def _arrange_anew(self, need: Need, node: Node) -> Arrangement:
        """Arranges an output, or the copy that a reshard makes, just as a need asks."""
        type, placement = node.context.type(need.port), node.placements[need.port]
        with under(need.key):
            arrangement = self.copies.arrange(type, placement, need.memory)
            if need.check and (need.is_moved or need.port in node.outputs):
                need.check(arrangement.layout)
        return arrangement

    def _arrange_for(self, need: Need, node: Node) -> Arrangement:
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

    def _output(self, need: Need, node: Node) -> Tensor:
        self.copies.check_dtype(node.context.type(need.port))
        arrangement = self._arrange_anew(need, node)
        with under(need.key):
            return self.copies.add(node.outputs[need.port], arrangement)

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
        source = self.copies.of(name)[0]
        label = self.graph.unused_name(f"{node.name}.reshard.{name}", self._nodes)
        copy = self.copies.add(name, self._arrange_anew(need, node), label)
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
            serves=node.serves or node.name,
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

    def rehearse(self, needs: Generator[Need, Layout, Result]) -> Rehearsal[Result]:
        return self.walk.rehearse(needs, self.node)

    def once(self, choose: Callable[[], Result]) -> Result:
        node, walk = self.node, self.walk
        state = [
            (port, node.context.type(port), *walk.state_of(name, port in node.context.inputs))
            for port, name in node.context.names.items()
        ]
        names = list(node.context.names.values())
        key = repr(
            (node.op.anonymous(), state, list(map(names.index, names)), walk.copies.l1.state)
        )
        if key not in walk.choices:
            walk.choices[key] = choose()
        result: Result = walk.choices[key]
        return result


def _answered(needs: Generator[Need, Layout, Result], meet: Callable[[Need], Layout]) -> Result:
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
