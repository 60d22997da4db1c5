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
        return [(chip, core) for chip in range(floor.hardware.chips) for core in cores]

    def core_index(self, chip: int, core: int) -> int:
        """Returns a core's position in `cores`."""
        floor = self.topology.floor
        return chip * len(self.cores) // floor.hardware.chips + core - floor.dense_cores.start

    def core(self, index: int) -> str:
        chip, core = self.cores[index]
        return self._on_chip(chip, self.topology.floor.name(core))

    def channel(self, index: int) -> str:
        chip, within = divmod(index, self.topology.floor.hardware.dram.channels)
        return self._on_chip(chip, f"dram[{within}]")

    def link(self, index: int) -> str:
        chip, within = divmod(index, len(self.topology.wires))
        return self._on_chip(chip, self.topology.link_name(self.topology.wires[within]))

    def _on_chip(self, chip: int, name: str) -> str:
        return f"chip[{chip}].{name}" if self.topology.floor.hardware.chips > 1 else name
