"""What an op can learn of the chip's memories when its turn comes to be laid out."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from shardsim.ops.context import Need, Rehearsal, Result
from shardsim.ops.plan import Port
from shardsim.planning.graph import Node
from shardsim.planning.needs import Arranger, answered
from shardsim.tensors.layout import Layout
from shardsim.tensors.memory import Memory
from shardsim.tensors.placement import Placement
from shardsim.tensors.tensor import Arrangement


@dataclass(frozen=True)
class NodeMemories:
    """Answers an op's questions about the memories; see `ops.context.Memories`."""

    arranger: Arranger
    node: Node
    choices: dict[str, Any]  # that ops have made, by all that those could depend on

    @property
    def l1_room_bytes(self) -> int:
        return self.arranger.copies.l1.room_bytes

    def requested(self, port: Port) -> Memory:
        name = self.node.context.names[port]
        if copies := self.arranger.copies.of(name):
            return Memory.parse(copies[0].layout.described())
        return self.arranger.graph.workload.tensors[name].memory

    def fixed(self, port: Port) -> Layout | None:
        name = self.node.context.names[port]
        if copies := self.arranger.copies.of(name):
            return copies[0].layout
        if not (memory := self.requested(port)).sizes_shards:
            return None
        return self.arranger.arrange_input(name, self.node.placements[port], memory).layout

    def rehearse(self, needs: Generator[Need, Layout, Result]) -> Rehearsal[Result]:
        """Answers a node's needs as the pass would, on a copy of L1 that is then thrown away."""
        node, arranger = self.node, self.arranger
        l1, tensors, reshards = arranger.copies.l1.copy(), dict[Port, Arrangement](), 0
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
                copies = known.setdefault(key, [*arranger.copies_for(need, node)])
                if not copies and need.port in node.context.inputs:
                    copies.append(placed(arranger.arrange_for(need, node)))
                found = arranger.suitable(copies, need, node)
                reshards += found is None
            tensors[need.port] = found or placed(arranger.arrange_anew(need, node))
            return tensors[need.port].layout

        result = answered(needs, meet)
        tensors |= {output: tensors[port] for output, port in node.op.overwrites().items()}
        return Rehearsal(result, tensors, l1.room_bytes, reshards)

    def once(self, choose: Callable[[], Result]) -> Result:
        node, l1 = self.node, self.arranger.copies.l1
        state = [
            (port, node.context.type(port), *self._state_of(name, port in node.context.inputs))
            for port, name in node.context.names.items()
        ]
        names = list(node.context.names.values())
        key = repr((node.op.anonymous(), state, list(map(names.index, names)), l1.state))
        if key not in self.choices:
            self.choices[key] = choose()
        result: Result = self.choices[key]
        return result

    def _state_of(self, name: str, is_input: bool) -> tuple[object, ...]:
        """Returns all that decides how the needs for a tensor would be met now."""
        arranger = self.arranger
        copies = [(c.layout, c.placement, c in arranger.used) for c in arranger.copies.of(name)]
        return copies, is_input and arranger.graph.workload.tensors[name].memory
