"""Places cores and DRAM ports on the NoC, and numbers a chip's memories.

Memories are numbered in this order: channels, dense cores row by row, sparse cores, then each port
of each channel. A core goes by the number of its own memory.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from shardsim.config.errors import CapacityError, InputError, under
from shardsim.config.integers import ceil_div
from shardsim.hardware.spec import ChannelSite, FloorPlanSpec, Hardware
from shardsim.tensors.layout import Holders
from shardsim.tensors.memory import Buffer

Node = tuple[int, int]

L1_ALIGNMENT_BYTES = 16
MAX_NODES = 2048
MAX_NODES_IN_ALL = 2**17


@dataclass(frozen=True)
class FloorPlan:
    """A floor plan says where one chip's cores and channels lie. All chips share it."""

    hardware: Hardware
    sites: FloorPlanSpec
    note: str = ""  # why the hardware file's own plan was not used

    def __post_init__(self) -> None:
        nodes, chips = math.prod(self.sites.size), self.hardware.chips
        if nodes * chips > MAX_NODES_IN_ALL:
            raise CapacityError(
                f"{chips} chips of {nodes:,} NoC nodes are over the limit of {MAX_NODES_IN_ALL:,}",
                f"use at most {MAX_NODES_IN_ALL // nodes} chips, or fewer cores and channels",
                "chips",
            )

    @classmethod
    def of(cls, hardware: Hardware) -> Self:
        """Returns the hardware file's own plan if it fits the chip, or else a derived one."""
        given = hardware.floor_plan
        if given is None:
            return cls(hardware, _derived(hardware))
        with under("floor_plan"):
            _check(given)
        if changed := _changed_counts(hardware, given):
            note = f"The floor plan was derived, because {changed} differs from the fixed plan."
            return cls(hardware, _derived(hardware), note)
        return cls(hardware, given)

    @cached_property
    def dense_cores(self) -> range:
        """Returns the numbers of the dense cores."""
        first = self.hardware.dram.channels
        return range(first, first + self.hardware.dense_cores.count)

    @cached_property
    def sparse_cores(self) -> range:
        """Returns the numbers of the sparse cores."""
        first = self.dense_cores.stop
        return range(first, first + self.hardware.sparse_cores.count)

    @cached_property
    def memories_per_chip(self) -> int:
        return self.port_memory(self.hardware.dram.channels, 0)

    @cached_property
    def buffers(self) -> dict[Buffer, Holders]:
        """Returns the memories over which a tensor is spread, for each kind of buffer."""
        dram, grid = self.hardware.dram, self.hardware.dense_cores.grid
        return {
            "dram": Holders(0, (dram.channels, 1), dram.alignment_bytes, "channels"),
            "l1": Holders(self.dense_cores.start, grid, L1_ALIGNMENT_BYTES, "cores"),
        }

    @property
    def hub(self) -> Node:
        """Returns the node at which the links to other chips meet the NoC."""
        columns, rows = self.sites.size
        return columns // 2, rows - 1

    def port_memory(self, channel: int, port: int) -> int:
        """Returns the number of the memory that is a channel reached through one given port."""
        return self.sparse_cores.stop + channel * self.hardware.dram.ports + port

    def core_at(self, x: int, y: int) -> int:
        """Returns the number of the dense core at a position in the grid."""
        return self.dense_cores.start + y * self.hardware.dense_cores.grid[0] + x

    def position(self, dense_core: int) -> tuple[int, int]:
        """Returns a dense core's (x, y) in the grid of dense cores."""
        y, x = divmod(dense_core - self.dense_cores.start, self.hardware.dense_cores.grid[0])
        return x, y

    def rectangle(self, cores: list[int] | tuple[int, ...]) -> tuple[int, ...]:
        """Returns every dense core in the bounding box of the given ones."""
        xs, ys = zip(*map(self.position, cores), strict=True)
        rows, columns = range(min(ys), max(ys) + 1), range(min(xs), max(xs) + 1)
        return tuple(self.core_at(x, y) for y in rows for x in columns)

    def node(self, core: int) -> Node:
        """Returns a core's (x, y) on the NoC."""
        if core in self.sparse_cores:
            return self.sites.sparse_cores[core - self.sparse_cores.start]
        x, y = self.position(core)
        return self.sites.dense_columns[x], self.sites.dense_rows[y]

    def name(self, core: int) -> str:
        """Returns a core's name in reports, such as `dense[2,3]`."""
        if core in self.sparse_cores:
            return f"sparse[{core - self.sparse_cores.start}]"
        return "dense[{},{}]".format(*self.position(core))

    def workers(self, channels: int, per_channel: int) -> list[int]:
        """Returns `per_channel` dense cores near each of the first channels, channel by channel.

        No core serves two channels.
        """
        columns, rows = self.sites.size
        sites = self.sites.channels[:channels]
        teams = [[self.core_at(*site.worker)] if site.worker else [] for site in sites]
        free = set(self.dense_cores).difference(*teams)

        def hops(port: Node, core: int) -> int:
            dx, dy = (there - here for here, there in zip(port, self.node(core), strict=True))
            if self.hardware.noc.topology == "torus":
                return dx % columns + dy % rows
            return abs(dx) + abs(dy)

        # Channels pick in turns, so that the first does not take all of the nearest cores.
        for size in range(per_channel):
            for site, team in zip(sites, teams, strict=True):
                if len(team) == size:
                    port = site.ports[site.default_ports[0]]
                    _, nearest = min((hops(port, core), core) for core in free)
                    team.append(nearest)
                    free.remove(nearest)
        return [core for team in teams for core in team]


def _changed_counts(hardware: Hardware, plan: FloorPlanSpec) -> str:
    """Returns the keys whose values disagree with a fixed plan, as a phrase for a message."""
    grid = len(plan.dense_columns), len(plan.dense_rows)
    agrees = {
        "dense_cores.grid": hardware.dense_cores.grid == grid,
        "sparse_cores.count": hardware.sparse_cores.count == len(plan.sparse_cores),
        "dram.channels": hardware.dram.channels == len(plan.channels),
        "dram.ports": all(len(site.ports) == hardware.dram.ports for site in plan.channels),
    }
    return " and ".join(key for key, same in agrees.items() if not same)


def _derived(hardware: Hardware) -> FloorPlanSpec:
    """Returns a plan with columns of DRAM ports beside the dense cores, and sparse cores below.

    Half of the DRAM columns are at the left edge. The rest are at the right edge of a mesh, or in
    the middle of a torus, whose edges meet.
    """
    (dense_width, dense_height), dram = hardware.dense_cores.grid, hardware.dram
    ports = dram.channels * dram.ports
    tallest = max(dense_height + dense_height // 2, math.isqrt(ports), 1)
    dram_width = min(2 * ceil_div(ports, 2 * tallest), ports)
    ports_per_column = ceil_div(ports, dram_width)
    height = max(dense_height, ports_per_column)

    left = ceil_div(dram_width, 2)
    before_gap = dense_width if hardware.noc.topology == "mesh" else ceil_div(dense_width, 2)
    width = dense_width + dram_width
    dram_columns = [*range(left), *range(left + before_gap, before_gap + dram_width)]
    port_rows = _spread(ports_per_column, height)
    nodes = [(x, y) for x in dram_columns for y in port_rows]
    sites = [
        ChannelSite(ports=tuple(nodes[first : first + dram.ports]))
        for first in range(0, ports, dram.ports)
    ]
    sparse = hardware.sparse_cores.count
    sparse_columns = _spread(min(sparse, width), width)
    sparse_nodes = [(sparse_columns[i % width], height + i // width) for i in range(sparse)]
    return FloorPlanSpec(
        size=(width, height + ceil_div(sparse, width)),
        dense_columns=tuple(x for x in range(width) if x not in dram_columns),
        dense_rows=tuple(_spread(dense_height, height)),
        channels=tuple(sites),
        sparse_cores=tuple(sparse_nodes),
    )


def _spread(count: int, places: int) -> list[int]:
    """Returns `count` evenly spaced positions out of `places`."""
    return [(2 * index + 1) * places // (2 * count) for index in range(count)]


def _check(plan: FloorPlanSpec) -> None:
    """Refuses a fixed plan that is too large, or whose sites overlap or lie off the NoC."""
    columns, rows = plan.size
    if columns * rows > MAX_NODES:
        raise InputError("the NoC is too large", f"use at most {MAX_NODES} nodes", "size")
    for key, lines, limit in (
        ("dense_columns", plan.dense_columns, columns),
        ("dense_rows", plan.dense_rows, rows),
    ):
        if list(lines) != sorted(set(lines)) or max(lines, default=limit) >= limit:
            raise InputError("these must rise and lie on the NoC", f"use 0 to {limit - 1}", key)
    cores = {(x, y) for x in plan.dense_columns for y in plan.dense_rows}

    def check_free(node: Node, key: tuple[str | int, ...]) -> None:
        if node[0] >= columns or node[1] >= rows or node in cores:
            fix = f"use a free node, up to [{columns - 1}, {rows - 1}]"
            raise InputError(f"{list(node)} is off the NoC or holds a core", fix, key)

    for index, node in enumerate(plan.sparse_cores):
        check_free(node, ("sparse_cores", index))
        cores.add(node)
    grid = len(plan.dense_columns), len(plan.dense_rows)
    workers: set[Node] = set()
    for index, site in enumerate(plan.channels):
        for node in site.ports:
            check_free(node, ("channels", index, "ports"))
        if max(site.default_ports) >= len(site.ports):
            fix = f"use 0 to {len(site.ports) - 1}"
            raise InputError("no such port", fix, ("channels", index, "default_ports"))
        if site.worker is not None:
            if site.worker[0] >= grid[0] or site.worker[1] >= grid[1] or site.worker in workers:
                fix = f"use a core of its own, up to [{grid[0] - 1}, {grid[1] - 1}]"
                raise InputError("off the grid or taken", fix, ("channels", index, "worker"))
            workers.add(site.worker)
