"""The live copies of each tensor at one point of the graph, and the L1 that they hold."""

from collections import Counter
from dataclasses import replace

from shardsim.config.errors import InputError
from shardsim.hardware.spec import MAX_CHIPS
from shardsim.planning.allocate import dram_refusal
from shardsim.planning.graph import Graph, Node
from shardsim.planning.l1 import L1
from shardsim.tensors.layout import lay_out
from shardsim.tensors.memory import Memory
from shardsim.tensors.placement import Placement
from shardsim.tensors.tensor import Arrangement, Tensor
from shardsim.tensors.values import TensorType


class Copies:
    def __init__(self, graph: Graph[Node]) -> None:
        self._graph = graph
        self.l1 = L1(graph.workload.hardware.dense_cores)
        self._copies: dict[str, list[Tensor]] = {}
        self._sharers: Counter[Tensor] = Counter()  # of each tensor's bytes: itself and its views

    def of(self, name: str) -> list[Tensor]:
        """Returns the live copies of a tensor, the original first."""
        return self._copies.get(name, [])

    def arrange(self, type: TensorType, placement: Placement, memory: Memory) -> Arrangement:
        part = replace(type, shape=placement.part_shape(type.shape))
        return Arrangement(type, placement, lay_out(part, memory, self._graph.floor.buffers))

    def check_dtype(self, type: TensorType) -> None:
        hardware = self._graph.workload.hardware
        if type.dtype not in hardware.dtypes:
            fix = f"use one of {', '.join(hardware.dtypes)}, or --hw reference"
            raise InputError(f"{hardware.name} has no {type.dtype}", fix, "dtype")

    def add(self, name: str, arrangement: Arrangement, label: str | None = None) -> Tensor:
        """Makes room for a copy of the tensor `name`, which reports call `label` if given."""
        tensor = self._tensor(label or name, arrangement)
        if tensor.layout.buffer == "l1":
            tensor = replace(tensor, address=self.l1.allocate(tensor.name, tensor.layout))
        elif self._is_hopeless(tensor):
            raise dram_refusal(self._graph, [tensor], tensor.layout.bytes_per_holder)
        return self._keep(name, tensor)

    def add_view(self, name: str, arrangement: Arrangement, source: Tensor) -> Tensor:
        view = replace(self._tensor(name, arrangement), address=source.address, base=source.owner)
        return self._keep(name, view)

    def drop(self, name: str, but: Tensor | None = None) -> None:
        """Frees the copies of a tensor, or all but one of them."""
        for copy in self._copies.pop(name, []):
            if copy is but:
                self._copies[name] = [copy]
                continue
            self._sharers[copy.owner] -= 1
            if not self._sharers[copy.owner] and copy.layout.buffer == "l1":
                self.l1.free(copy.owner)

    def _tensor(self, name: str, arrangement: Arrangement) -> Tensor:
        parts = arrangement.type, arrangement.placement, arrangement.layout
        return Tensor(*parts, name, self._graph.floor.memories_per_chip)

    def _keep(self, name: str, tensor: Tensor) -> Tensor:
        self._copies.setdefault(name, []).append(tensor)
        self._sharers[tensor.owner] += 1
        return tensor

    def _is_hopeless(self, tensor: Tensor) -> bool:
        """Tells whether DRAM is sure to refuse a tensor, which may be slow even to plan around."""
        could_be_cut = tensor.placement.is_divisible and tensor.name in self._graph.inputs
        channel_bytes = self._graph.workload.hardware.dram.channel_bytes
        return tensor.layout.bytes_per_holder > channel_bytes * (MAX_CHIPS if could_be_cut else 2)
