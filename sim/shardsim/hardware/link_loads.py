"""Works out how a flow of bytes between cores and memories spreads over a chip's links."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.topology import Topology

Shares = NDArray[np.float64]  # of a flow's bytes, one for each link

_MOST_ENDS = 64  # on each side of a flow; beyond so many, an even sample stands for them all


def link_loads(floor: FloorPlan) -> "LinkLoads":
    """Returns a chip's loads, which are kept for as long as it is the latest asked about."""
    # Planning an op again builds a new floor plan, but an equal one, from the same hardware.
    if not _latest or _latest[0].floor.hardware is not floor.hardware:
        _latest[:] = [LinkLoads(floor)]
    return _latest[0]


_latest: list["LinkLoads"] = []


class LinkLoads:
    """Follows the routes of one chip, and remembers the flows that it was asked about."""

    def __init__(self, floor: FloorPlan) -> None:
        self.floor, self._topology = floor, Topology(floor, first_chip_only=True)
        self._routes = self._topology.routes()
        self._next_router = np.array([wire.to_router for wire in self._topology.wires])
        self.of = lru_cache(maxsize=256)(self._of)

    def _of(
        self, cores: tuple[int, ...], memories: tuple[int, ...], network: int, *, write: bool
    ) -> Shares:
        """Returns each link's share when every core moves as much to or from every memory."""
        network %= self.floor.hardware.noc.networks
        ends = np.meshgrid(self._routers(cores, network), self._routers(memories, network))
        here, there = (each.ravel() for each in (ends if write else ends[::-1]))
        flows, links = len(here), []
        while len(here):
            links.append(self._routes[here, there])
            goes_on = here != there  # the last link of a route is the one into its port
            here, there = self._next_router[links[-1]][goes_on], there[goes_on]
        return np.bincount(np.concatenate(links), minlength=len(self._next_router)) / flows

    def _routers(self, memories: tuple[int, ...], network: int) -> list[int]:
        floor, nodes = self.floor, []
        for memory in memories[:: max(len(memories) // _MOST_ENDS, 1)]:
            if memory < floor.hardware.dram.channels:
                site = floor.sites.channels[memory]
                nodes.append(site.ports[site.default_ports[network]])
            else:
                nodes.append(floor.node(memory))
        return [self._topology.router(network, node) for node in nodes]
