"""The pass that gives every tensor a layout on its chip, and inserts the reshards that ops need.

It also gives out L1, because how much of that is free decides which layouts an op asks for. An
input is placed by the first op that needs it, at no cost.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shardsim.config.errors import under
from shardsim.hardware.topology import chip_shape
from shardsim.ops.base import port_of
from shardsim.ops.context import Context, Need
from shardsim.ops.copies import Reshard
from shardsim.ops.plan import OUTPUT, Port
from shardsim.planning.copies import Copies
from shardsim.planning.graph import Graph, Node
from shardsim.planning.memories import NodeMemories
from shardsim.planning.needs import Arranger, answered
from shardsim.tensors.layout import Layout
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
        self._arranger = Arranger(graph, self.copies)
        self._choices: dict[str, Any] = {}
        self._nodes: dict[str, Node] = {}
        self._placed_inputs: list[Tensor] = []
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
        self._arranger.used.update(
            self._place_input(each.name, each) for each in graph.placed_inputs
        )
        for tensor in early:
            self._place_input(tensor.name, tensor)
        replicated = Placement.over_all_chips(chip_shape(graph.workload.hardware), None)
        for name in graph.inputs:
            if name not in self._last_use and not self.copies.of(name):
                memory = graph.workload.tensors[name].memory
                self._place_input(name, self._arranger.arrange_input(name, replicated, memory))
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

    def _add(self, turn: int, node: Node) -> None:
        """Lays one node out, and keeps the op as it settled."""
        tensors: dict[Port, Tensor] = {}

        def meet(need: Need) -> Layout:
            tensors[need.port] = self._meet(need, turn, node, tensors)
            return tensors[need.port].layout

        memories = NodeMemories(self._arranger, node, self._choices)
        settled = answered(node.op.layouts(node.context, memories), meet)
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
            self._arranger.used.add(tensor)
            return tensor
        if need.view_of and (view := self._view(need, turn, node, tensors[need.view_of])):
            return view
        return self._output(need, node)

    def _operand(self, need: Need, node: Node) -> Tensor:
        """Returns a copy of an operand that suits the need. If none does, it makes one."""
        name, copies = node.context.names[need.port], self._arranger.copies_for(need, node)
        if not copies and need.port in node.context.inputs:
            copies = [self._place_input(name, self._arranger.arrange_for(need, node))]
        return self._arranger.suitable(copies, need, node) or self._reshard(need, node)

    def _output(self, need: Need, node: Node) -> Tensor:
        self.copies.check_dtype(node.context.type(need.port))
        arrangement = self._arranger.arrange_anew(need, node)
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
        if not self._arranger.is_as_requested(arrangement, need.memory):
            return None
        self._owners[name] = owner
        return self.copies.add_view(name, arrangement, source)

    def _reshard(self, need: Need, node: Node) -> Tensor:
        """Inserts an op that copies an operand to the placement and layout that a node needs."""
        name = node.context.names[need.port]
        source = self.copies.of(name)[0]
        label = self.graph.unused_name(f"{node.name}.reshard.{name}", self._nodes)
        copy = self.copies.add(name, self._arranger.arrange_anew(need, node), label)
        types = {"input": source.type, OUTPUT: source.type}
        self._arranger.used.add(source)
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
        with self._arranger.blaming_input(name, "memory"):
            tensor = self.copies.add(name, arrangement)
        self._placed_inputs.append(tensor)
        self.placed_l1_late |= tensor.layout.buffer == "l1" and bool(self._nodes)
        return tensor
