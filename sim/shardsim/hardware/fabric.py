"""The NoC and DRAM of every chip, as SimPy sees them: hand in a transfer, get told how it goes."""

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
# Who hears of a transfer: an event for when the last packet is on its way; a function to tell each
# core that has all the data; and an event for when every answer is back, and its delay in ps.
Listeners = tuple[Event | None, Listener | None, Event | None, int]


@dataclass(frozen=True, slots=True)
class Sender:
    """Where a kernel's packets come from, and whose they are."""

    op: int
    issuer: int
    chip: int
    core: int
    ports: tuple[int, int]  # by network


class Fabric:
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
        self._branches = 0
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
        pages, now_ps = pages if pages.ndim == 2 else pages.reshape(-1, 3), self.clock.now_ps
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
        if now_ps:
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
                self.clock.fire(issued)

    def take_users(self, op: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which links and channels an op has used. They then forget it."""
        bit, tables = 1 << op % state.OP_BITS, (self.state.links.users, self.state.channels.users)
        links, channels = (users & bit > 0 for users in tables)
        for users in tables:
            users &= ~bit
        return links, channels

    def tree(
        self, sender: Sender, network: int, receivers: tuple[int, ...], listeners: tuple[int, ...]
    ) -> int:
        """The tree to `receivers`, of which `listeners` are reported when the data lands."""
        network %= self._networks
        key = (sender.chip, sender.core, network, receivers, listeners)
        if key not in self._trees:
            self._trees[key] = self._plant(*key)
        return self._trees[key]

    def _plant(
        self,
        chip: int,
        core: int,
        network: int,
        receivers: tuple[int, ...],
        listeners: tuple[int, ...],
    ) -> int:
        topology, floor = self.topology, self.topology.floor
        limbs = [
            multicast_tree(topology, network, floor.node(core), set(map(floor.node, receivers)))
        ]
        root = self._branches
        first_children = []
        for limb in limbs:  # grows as it is walked, so that siblings are adjacent
            first_children.append(root + len(limbs))
            limbs += limb.children
        self._branches += len(limbs)
        while len(self.state.branches) < self._branches:
            self._grow("branches")
        listening = set(map(floor.node, listeners))
        noc, hops = topology.noc, max(limb.hops for limb in limbs)
        branches: Any = self.state.branches
        branches[root : self._branches] = table(
            state.Branch,
            len(limbs),
            link=[chip * len(topology.wires) + limb.link for limb in limbs],
            first_child=first_children,
            children=[len(limb.children) for limb in limbs],
            port=[chip * topology.hub + topology.router(network, limb.node) for limb in limbs],
            listens=[limb.node in listening for limb in limbs],
            tree_size=len(limbs),
            reserve_ps=(noc.reserve_cycles + hops * noc.reserve_hop_cycles)
            * floor.hardware.cycle_ps,
            receivers=len(receivers),
        )
        return root

    def _grow(self, name: str, rows: int = 0) -> None:
        self.state = grown(self.state, name, rows)
        self._handle = self._new_handle(self.state)
