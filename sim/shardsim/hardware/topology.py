"""Numbers the routers and links of a chip, and finds the routes over them.

Network 0 routes along x and then y; network 1 along y and then x. On a mesh, links run both ways.
On a torus they run one way, as on Tenstorrent's chips: network 0 east and south, and network 1
north and west. Each chip also has a hub, a router with a link to and from each network and to each
neighbouring chip. Every chip has the same numbering.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsim.config.integers import divisors
from shardsim.hardware.floorplan import FloorPlan, Node
from shardsim.hardware.spec import Hardware

STEPS = {"east": (1, 0), "south": (0, 1), "west": (-1, 0), "north": (0, -1)}
_ONE_WAY = (("east", "south"), ("west", "north"))
CHIP_DIRECTIONS = ("x+", "x-", "y+", "y-", "z+", "z-")


@dataclass(frozen=True, slots=True)
class Wire:
    """A wire says where one link runs. Every chip has its own link for each wire.

    Its direction is a compass point, `inject`, `eject`, `to_hub`, `from_hub`, a direction to
    another chip, or that direction and `.queue` for the way into that link's queue.
    """

    router: int  # the one that it leaves, or for `inject` the one that it enters
    to_router: int
    direction: str
    wraps: bool = False

    @property
    def joins_chips(self) -> bool:
        return self.direction in CHIP_DIRECTIONS

    @property
    def heading(self) -> str:
        """Returns the direction, in which a queue counts as the link that it feeds."""
        return self.direction.removesuffix(".queue")

    @property
    def on_noc(self) -> bool:
        return self.heading not in CHIP_DIRECTIONS


class Topology:
    """A topology lists the routers and wires of a chip, and how the chips are joined."""

    def __init__(self, floor: FloorPlan, *, first_chip_only: bool = False) -> None:
        """With `first_chip_only`, that chip is wired as one of many, but no other is built."""
        self.floor = floor
        self.chips = 1 if first_chip_only else floor.hardware.chips
        self.noc = floor.hardware.noc
        self.size = floor.sites.size
        self.hub = self.noc.networks * math.prod(self.size)  # numbered after all NoC routers
        self.chip_shape = chip_shape(floor.hardware)
        self.wires = self._noc_wires() + self._hub_wires()
        self.link = {(wire.router, wire.direction): n for n, wire in enumerate(self.wires)}

    def router(self, network: int, node: Node) -> int:
        """Returns the number of a network's router at a node."""
        return (network * self.size[1] + node[1]) * self.size[0] + node[0]

    def place(self, router: int) -> tuple[int, Node]:
        """Returns a router's network and node."""
        row, x = divmod(router, self.size[0])
        network, y = divmod(row, self.size[1])
        return network, (x, y)

    def place_of(self, wire: Wire) -> tuple[int, Node]:
        """Returns the network and node where a link starts, or ends if it comes from the hub."""
        return self.place(wire.to_router if wire.router == self.hub else wire.router)

    def link_name(self, wire: Wire) -> str:
        """Returns a link's name in reports, such as `noc[0].node[2,3].east`."""
        if not wire.on_noc:
            return f"link.{wire.direction}"
        network, (x, y) = self.place_of(wire)
        return f"noc[{network}].node[{x},{y}].{wire.direction}"

    def directions(self, network: int) -> tuple[str, ...]:
        """Returns the directions in which a network's links run."""
        return tuple(STEPS) if self.noc.topology == "mesh" else _ONE_WAY[network]

    def routes(self) -> NDArray[np.int32]:
        """Returns the next link from each router towards each router of the same chip."""
        nodes = math.prod(self.size)
        routes = np.zeros((self.hub + 1, self.hub + 1), np.int32)
        y, x = np.divmod(np.arange(nodes), self.size[0])
        dx, dy = x - x[:, None], y - y[:, None]
        ways = (*STEPS, "eject")
        east, south, west, north, eject = range(len(ways))
        for network in range(self.noc.networks):
            routers = np.arange(network * nodes, (network + 1) * nodes)
            exits = np.array([[self.link.get((r, d), 0) for d in ways] for r in routers.tolist()])
            if self.noc.topology == "mesh":
                along_x, along_y = np.where(dx < 0, west, east), np.where(dy < 0, north, south)
            else:
                along_x, along_y = (np.array(ways.index(way)) for way in _ONE_WAY[network])
            if network == 0:
                direction = np.select([dx != 0, dy != 0], [along_x, along_y], default=eject)
            else:
                direction = np.select([dy != 0, dx != 0], [along_y, along_x], default=eject)
            routes[np.ix_(routers, routers)] = np.take_along_axis(exits, direction, axis=1)
            gate = self.router(network, self.floor.hub)
            if (gate, "to_hub") in self.link:
                routes[routers, self.hub] = routes[routers, gate]
                routes[gate, self.hub] = self.link[gate, "to_hub"]
                routes[self.hub, routers] = self.link[gate, "to_hub"] + 1  # its `from_hub`
        return routes

    def chip_routes(self) -> NDArray[np.int32]:
        """Returns the link out of each chip's hub towards each chip.

        A route goes the short way round: along x, then y, then z.
        """
        chips = math.prod(self.chip_shape)
        routes = np.zeros((chips, chips), np.int32)
        coordinates = np.unravel_index(np.arange(chips), self.chip_shape, order="F")
        # Later passes overwrite earlier ones, so x comes last to take precedence.
        for axis, length in reversed(list(enumerate(self.chip_shape))):
            here = coordinates[axis][:, None]
            ahead = (coordinates[axis] - here) % length
            # Exactly half way round, odd and even chips go opposite ways to share the load.
            backward = (2 * ahead > length) | ((2 * ahead == length) & (here % 2 == 1))
            forward_link = self.link.get((self.hub, f"{CHIP_DIRECTIONS[2 * axis]}.queue"), 0)
            link = np.where(backward, forward_link + 1, forward_link)
            routes = np.where(ahead > 0, link, routes).astype(np.int32)
        return routes

    def neighbour(self, chip: int, wire: Wire) -> tuple[int, bool]:
        """Returns the chip at the far end of a link between chips, and whether the link wraps."""
        axis, backward = divmod(CHIP_DIRECTIONS.index(wire.heading), 2)
        length, stride = self.chip_shape[axis], math.prod(self.chip_shape[:axis])
        here = chip // stride % length
        there = here + (-1 if backward else 1)
        return chip + (there % length - here) * stride, not 0 <= there < length

    def _noc_wires(self) -> list[Wire]:
        wires = []
        for router in range(self.hub):
            network, (x, y) = self.place(router)
            wires += [Wire(router, router, "inject"), Wire(router, router, "eject")]
            for direction in self.directions(network):
                dx, dy = STEPS[direction]
                node = (x + dx) % self.size[0], (y + dy) % self.size[1]
                wraps = node != (x + dx, y + dy)
                if node != (x, y) and (self.noc.topology == "torus" or not wraps):
                    wires.append(Wire(router, self.router(network, node), direction, wraps))
        return wires

    def _hub_wires(self) -> list[Wire]:
        if math.prod(self.chip_shape) == 1:
            return []
        wires = []
        for network in range(self.noc.networks):
            gate = self.router(network, self.floor.hub)
            wires += [Wire(gate, self.hub, "to_hub"), Wire(self.hub, gate, "from_hub")]
        # Each link has a queue of its own, so that a busy one holds up no traffic for the others.
        axes = [axis for axis, length in enumerate(self.chip_shape) if length > 1]
        headings = [CHIP_DIRECTIONS[2 * axis + backward] for axis in axes for backward in range(2)]
        queues = dict(enumerate(headings, start=self.hub + 1))
        wires += [Wire(self.hub, queue, f"{heading}.queue") for queue, heading in queues.items()]
        return wires + [Wire(queue, self.hub, heading) for queue, heading in queues.items()]


def chip_shape(hardware: Hardware) -> tuple[int, ...]:
    """Returns how many chips lie along each axis: as given, or else nearest a square or cube."""
    if hardware.interconnect.shape:
        return hardware.interconnect.shape
    axes = {"ring": 1, "torus_2d": 2, "torus_3d": 3}[hardware.interconnect.topology]
    shape, left = [], hardware.chips
    for remaining in range(axes, 0, -1):
        shape.append(min(d for d in divisors(left) if d**remaining >= left))
        left //= shape[-1]
    return tuple(shape)
