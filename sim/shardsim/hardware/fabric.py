"""Joins SimPy to the packet loop: kernels hand in transfers, and events tell how they go."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from simpy import Event

from shardsim.hardware.clock import Clock
from shardsim.hardware.loop import state
from shardsim.hardware.loop.state import FINISHED, ISSUED, LANDED, NEVER, NONE, table
from shardsim.hardware.pools import grown
from shardsim.hardware.topology import Topology
from shardsim.hardware.trees import multicast_tree
from shardsim.hardware.wiring import wire_up
from shardsim.tensors.tensor import Requests

Listener = Callable[[int], object]
# These hear of a transfer, in order: an event that fires when the last packet is on its way; a
# function that is called with each core that has all the data; an event that fires when every
# answer is back; and the delay of that last event, in picoseconds.
Listeners = tuple[Event | None, Listener | None, Event | None, int]


@dataclass(frozen=True, slots=True)
class Sender:
    """A sender says where a kernel's packets come from, and which op they count towards."""

    op: int
    issuer: int
    chip: int
    core: int
    ports: tuple[int, int]  # by network


class Fabric:
    """The fabric is the NoC and DRAM of every chip, as SimPy's processes see them."""

    def __init__(self, clock: Clock, topology: Topology, ops: int) -> None:
        # These import Numba and load the compiled loop, which importing a kernel must not do.
        from shardsim.hardware.loop import primitives, run

        self._new_handle, self._submit, self._advance = primitives.Handle, run.submit, run.advance
        self.clock = clock
        self.topology = topology
        self.state = wire_up(topology, ops)
        self.next_ps = NEVER  # no packet moves before this
        self._listeners: dict[int, Listeners] = {}  # by the transfer's row
        self._issuers: dict[str, int] = {}
        self._trees: dict[object, int] = {}
        self._branch_count = 0
        self._networks = topology.noc.networks
        memories = self.state.memories
        self._ports = list(zip(memories.port.tolist(), memories.other_port.tolist(), strict=True))
        self._core_at_port = {
            port: memory % topology.floor.memories_per_chip
            for memory, ports in enumerate(self._ports)
            for port in ports
        }
        self._grow("events", len(self.state.links) + len(self.state.channels))

    def sender(self, kernel_name: str, op: int, chip: int, core: int) -> Sender:
        """Returns a kernel's sender. Kernels of the same name share one issuer."""
        issuer = self._issuers.setdefault(kernel_name, len(self._issuers))
        if issuer == len(self.state.issuers):
            self._grow("issuers")
        ports = self._ports[chip * self.topology.floor.memories_per_chip + core]
        return Sender(op, issuer, chip, core, ports)

    def submit(
        self,
        sender: Sender,
        network: int,
        kind: int,
        pages: Requests,
        gap_ps: int,
        in_flight: int,
        tree: int,
        linked: bool,
        listeners: Listeners,
    ) -> tuple[int, int]:
        """Starts a transfer. Returns its number of packets, and whether the first is for DRAM."""
        issued, landed, finished, _ = listeners
        signals = (
            (ISSUED if issued else 0) | (LANDED if landed else 0) | (FINISHED if finished else 0)
        )
        if pages.ndim != 2:
            pages = pages.reshape(-1, 3)
        now_ps = self.clock.now_ps
        network %= self._networks
        while True:
            row, packets, is_dram = self._submit(
                self._handle.value, now_ps, pages, kind, sender.op, sender.issuer,
                sender.ports[network], network, gap_ps, in_flight, tree, linked, signals,
            )  # fmt: skip
            if row != NONE:
                break
            self._grow("requests" if self.state.loop[0].spare_transfers else "transfers")
        self._listeners[row] = listeners
        if now_ps + gap_ps < self.next_ps:
            self.next_ps = now_ps + gap_ps
        return packets, is_dram

    def advance(self, until_ps: int) -> None:
        """Moves packets up to `until_ps`, or to the first moment that a kernel must hear of."""
        now_ps, self.next_ps, signal, row, port = self._advance(self._handle.value, until_ps)
        if now_ps:  # it is 0 if no event was due
            self.clock.now_ps = now_ps
        if signal == state.OUT_OF_PACKETS:
            self._grow("packets")
        elif signal:
            issued, landed, finished, delay_ps = self._listeners[row]
            if signal == LANDED and landed:
                landed(self._core_at_port[port])
            elif signal == FINISHED and finished:
                self.clock.fire(finished, delay_ps)
            elif issued:
                issued.succeed()

    def take_users(self, op: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Returns masks of the links and channels that an op has used, and clears that record."""
        bit = 1 << (op % state.OP_BITS)
        columns = self.state.links.users, self.state.channels.users
        links, channels = ((users & bit) != 0 for users in columns)
        for users in columns:
            users &= ~bit
        return links, channels

    def tree(
        self, sender: Sender, network: int, receivers: tuple[int, ...], listeners: tuple[int, ...]
    ) -> int:
        """Returns the root row of the multicast tree to `receivers`, building it on first use.

        `listeners` are the receivers that are reported when the data lands.
        """
        network %= self._networks
        key = (sender.chip, sender.core, network, receivers, listeners)
        if key not in self._trees:
            self._trees[key] = self._add_tree(*key)
        return self._trees[key]

    def _add_tree(
        self,
        chip: int,
        core: int,
        network: int,
        receivers: tuple[int, ...],
        listeners: tuple[int, ...],
    ) -> int:
        """Appends a multicast tree to the table of branches, and returns its root's row."""
        topology, floor = self.topology, self.topology.floor
        receiver_nodes = set(map(floor.node, receivers))
        branches = [multicast_tree(topology, network, floor.node(core), receiver_nodes)]
        root = self._branch_count
        first_children = []
        for branch in branches:  # grows as it is walked, so that siblings are adjacent
            first_children.append(root + len(branches))
            branches += branch.children
        self._branch_count += len(branches)
        while len(self.state.branches) < self._branch_count:
            self._grow("branches")
        listening = set(map(floor.node, listeners))
        noc, hops = topology.noc, max(branch.hops for branch in branches)
        reserve_cycles = noc.reserve_cycles + hops * noc.reserve_hop_cycles
        first_port = chip * topology.hub
        rows: Any = self.state.branches
        rows[root : self._branch_count] = table(
            state.Branch,
            len(branches),
            link=[chip * len(topology.wires) + branch.link for branch in branches],
            first_child=first_children,
            children=[len(branch.children) for branch in branches],
            port=[first_port + topology.router(network, branch.node) for branch in branches],
            listens=[branch.node in listening for branch in branches],
            tree_size=len(branches),
            reserve_ps=reserve_cycles * floor.hardware.cycle_ps,
            receivers=len(receivers),
        )
        return root

    def _grow(self, name: str, rows: int = 0) -> None:
        """Enlarges a table. That moves it in memory, so the loop needs a new handle."""
        self.state = grown(self.state, name, rows)
        self._handle = self._new_handle(self.state)
