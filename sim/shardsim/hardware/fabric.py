"""The NoC and DRAM of every chip, as SimPy sees them: hand in a transfer, get told how it goes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import simpy
from numpy.typing import NDArray

from shardsim.hardware.loop import run, state
from shardsim.hardware.loop.compiling import bound
from shardsim.hardware.loop.state import NEVER, NONE, table
from shardsim.hardware.topology import Topology
from shardsim.hardware.trees import multicast_tree
from shardsim.hardware.wiring import wire_up
from shardsim.tensors.tensor import Requests


class Clock(simpy.Environment):
    """Time in whole picoseconds."""

    def __init__(self) -> None:
        super().__init__()
        # A process that yields this goes straight on, at no cost to the event queue.
        self.already = self.event().succeed()
        self.step()

    @property
    def now_ps(self) -> int:
        return self._now  # type: ignore[return-value]

    def skip_to(self, time_ps: int) -> None:
        """Moves to a time no later than the next event."""
        self._now = time_ps


@dataclass(frozen=True, slots=True)
class Sender:
    """Where a kernel's packets come from, and whose they are."""

    op: int
    issuer: int
    chip: int
    core: int


@dataclass(slots=True)
class Transfer:
    kind: int
    requests: Requests
    network: int
    gap_ps: int
    in_flight: int = NEVER
    tree: int = NONE
    linked: bool = False
    issued: simpy.Event | None = None  # fires when the last packet is on its way
    landed: Callable[[int], object] | None = None  # is told each core that has all the data
    finished: simpy.Event | None = None  # fires when every answer is back


class Fabric:
    def __init__(self, clock: Clock, topology: Topology, ops: int) -> None:
        self.clock = clock
        self.topology = topology
        self.state = wire_up(topology, ops)
        self.next_ps = NEVER  # no packet moves before this
        self._transfers: dict[int, Transfer] = {}
        self._issuers: dict[str, int] = {}
        self._trees: dict[object, int] = {}
        self._branches = 0
        self._networks = topology.noc.networks
        self._memories_per_chip = topology.floor.memories_per_chip
        self._ports = (self.state.memories.port.tolist(), self.state.memories.other_port.tolist())
        self._core_at_port = {
            port: memory % self._memories_per_chip
            for ports in self._ports
            for memory, port in enumerate(ports)
        }
        self._add_events(len(self.state.links) + len(self.state.channels))
        self._advance = bound(run.advance, self.state, 0)
        self._submit = bound(run.submit, self.state, 0, np.empty((0, 3), np.int64), *[0] * 10)

    def issuer(self, kernel_name: str) -> int:
        if kernel_name not in self._issuers:
            if len(self._issuers) == len(self.state.issuers):
                self._add_events(self._grow("issuers", state.Issuer))
            self._issuers[kernel_name] = len(self._issuers)
        return self._issuers[kernel_name]

    def submit(self, sender: Sender, transfer: Transfer) -> int:
        """Starts a transfer of one or more requests, and returns its number of packets."""
        network = transfer.network % self._networks
        signals = (
            state.ISSUED * (transfer.issued is not None)
            + state.LANDED * (transfer.landed is not None)
            + state.FINISHED * (transfer.finished is not None)
        )
        now_ps = self.clock.now_ps
        while True:
            row, packets = self._submit(
                self.state,
                now_ps,
                np.ascontiguousarray(transfer.requests, np.int64),
                transfer.kind,
                sender.op,
                sender.issuer,
                self._port(sender.chip, sender.core, network),
                network,
                transfer.gap_ps,
                transfer.in_flight,
                transfer.tree,
                transfer.linked,
                signals,
            )
            if row != NONE:
                break
            if self.state.loop[0].spare_transfers == 0:
                self._grow_pool("transfer", state.Transfer)
            else:
                self._grow_pool("request", state.Request)
        self._transfers[row] = transfer
        self.next_ps = min(self.next_ps, now_ps + transfer.gap_ps)
        return int(packets)

    def advance(self, until_ps: int) -> None:
        """Moves packets up to `until_ps`, or to the first moment that a kernel must hear of."""
        now_ps, next_ps, signal, row, port = self._advance(self.state, until_ps)
        self.next_ps = int(next_ps)
        if now_ps:
            self.clock.skip_to(int(now_ps))
        if signal == state.OUT_OF_PACKETS:
            self._add_events(self._grow_pool("packet", state.Packet))
        elif signal:
            transfer = self._transfers[row]
            if signal == state.LANDED:
                assert transfer.landed
                transfer.landed(self._core_at_port[port])
            else:
                event = transfer.issued if signal == state.ISSUED else transfer.finished
                assert event
                event.succeed()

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
            self._grow("branches", state.Branch)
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

    def _port(self, chip: int, core: int, network: int) -> int:
        port: int = self._ports[network][chip * self._memories_per_chip + core]
        return port

    def _grow(self, name: str, record: type, rows: int = 0) -> int:
        """Adds rows to a table, by default doubling it, and returns how many."""
        old = getattr(self.state, name)
        rows = rows or max(len(old), 256)
        grown = table(record, len(old) + rows)
        grown[: len(old)] = old
        self.state = self.state._replace(**{name: grown})
        return rows

    def _grow_pool(self, item: str, record: type, rows: int = 0) -> int:
        """Grows a table of reusable rows, and puts the new ones on its free list."""
        rows = self._grow(f"{item}s", record, rows)
        pool, loop = getattr(self.state, f"{item}s"), self.state.loop
        first = len(pool) - rows
        free = getattr(loop, f"free_{item}")
        pool.next[first:] = [*range(first + 1, len(pool)), free[0]]
        free[0] = first
        if item != "event":
            getattr(loop, f"spare_{item}s")[0] += rows
        return rows

    def _add_events(self, rows: int) -> None:
        """Each link, channel, issuer and packet (or its lane) has at most one event pending."""
        self._grow_pool("event", state.Event, rows)
