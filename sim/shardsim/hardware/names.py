"""The names by which errors, reports and traces call the cores, channels and links of all chips."""

from dataclasses import dataclass
from functools import cached_property

from shardsim.hardware.topology import Topology


@dataclass(frozen=True)
class Names:
    topology: Topology

    @cached_property
    def cores(self) -> list[tuple[int, int]]:
        """Returns the chip and the number of every core, in the order that reports list them."""
        floor = self.topology.floor
        cores = range(floor.dense_cores.start, floor.sparse_cores.stop)
        return [(chip, core) for chip in range(self.topology.chips) for core in cores]

    @cached_property
    def cores_per_chip(self) -> int:
        return len(self.cores) // self.topology.chips

    def core_index(self, chip: int, core: int) -> int:
        """Returns a core's position in `cores`."""
        return chip * self.cores_per_chip + core - self.topology.floor.dense_cores.start

    def core(self, index: int) -> str:
        chip, core = self.cores[index]
        return self._on_chip(chip, self.topology.floor.name(core))

    def channel(self, index: int) -> str:
        chip, within = divmod(index, self.topology.floor.hardware.dram.channels)
        return self._on_chip(chip, f"dram[{within}]")

    def link(self, index: int) -> str:
        chip, within = divmod(index, len(self.topology.wires))
        return self._on_chip(chip, self._links[within])

    @cached_property
    def _links(self) -> list[str]:
        return [self.topology.link_name(wire) for wire in self.topology.wires]

    def _on_chip(self, chip: int, name: str) -> str:
        return f"chip[{chip}].{name}" if self.topology.floor.hardware.chips > 1 else name
