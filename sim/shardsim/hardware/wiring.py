"""Fills the packet loop's tables for a given machine."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsim.config.integers import ceil_div
from shardsim.hardware.loop import state
from shardsim.hardware.loop.state import NONE, State, table
from shardsim.hardware.spec import Dram
from shardsim.hardware.topology import CHIP_DIRECTIONS, STEPS, Topology, Wire

_RING_NAMES = (*STEPS, *CHIP_DIRECTIONS)
_NO_RING = len(_RING_NAMES)
_MOST_FLITS = 2**31 - 1  # in a lane, which is then as good as unbounded
_PASSING_KINDS = {"read_requests": 1 << state.READ, "signals": 1 << state.WRITE | 1 << state.ACK}


def wire_up(topology: Topology, ops: int) -> State:
    """Returns the state of an idle machine. Its pools start empty, and grow when needed."""
    hardware = topology.floor.hardware
    channels = topology.chips * hardware.dram.channels
    lanes, links, ports = _Network(topology).tables()
    dram = _dram_timing(hardware.dram)
    first_refresh_ps = dram.refresh_interval_ps[0] if hardware.dram.refresh_ns else state.NEVER
    loop = _settings(topology)
    slots = int(loop.slot_mask[0]) + 1
    return State(
        loop=loop,
        events=table(state.WheelEvent, 0),
        slots=table(state.Slot, slots),
        used_slots=table(state.SlotGroup, slots // state.SLOTS_PER_WORD),
        packets=table(state.Packet, 0),
        lanes=lanes,
        links=links,
        routes=_routes(topology.routes()),
        chip_routes=_routes(topology.chip_routes()),
        ports=ports,
        memories=_memories(topology),
        branches=table(state.Branch, 0),
        requests=table(state.Request, 0),
        transfers=table(state.TransferState, 0),
        issuers=table(state.Issuer, 0),
        channels=table(state.Channel, channels, next_refresh_ps=first_refresh_ps),
        banks=table(state.Bank, channels * hardware.dram.banks),
        dram=dram,
        ops=table(state.OpTraffic, ops),
    )


class _Network:
    """Lays out one chip's lanes, a router's inputs side by side, and repeats them for each chip."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.hardware = topology.floor.hardware
        self.wires = topology.wires
        self.lane_count = 0
        inputs = defaultdict(list)
        for link, wire in enumerate(self.wires):
            inputs[NONE if wire.direction == "eject" else wire.to_router].append(link)
        self.first_input = {}
        self.first_lane = np.zeros(len(self.wires), np.int64)
        for router, links in inputs.items():
            self.first_input[router] = self.lane_count
            for link in links:
                self.first_lane[link] = self._take_lanes(self._lanes_of(self.wires[link]))
        # Each port has two lanes of its own: its outbox, and then its replies.
        self.outboxes = self._take_lanes(2 * topology.hub) + 2 * np.arange(topology.hub)
        self.branch_lanes = self._take_lanes(len(self.wires)) + np.arange(len(self.wires))

    def tables(self) -> tuple[Any, Any, Any]:
        """Returns the tables of lanes, links and ports for all chips."""
        chips, routers = self.topology.chips, self.topology.hub
        lanes = _repeated(state.Lane, self._lanes(), chips)
        links = _repeated(state.Link, self._links(), chips)
        lanes["chip"] = chip_of_lane = np.repeat(np.arange(chips), self.lane_count)
        for column in ("feeder", "exit"):
            lanes[column] += np.where(lanes[column] == NONE, 0, chip_of_lane * len(self.wires))
        for column in ("first_input", "first_lane", "branch_lane"):
            links[column] += np.repeat(np.arange(chips) * self.lane_count, len(self.wires))
        for link, wire in enumerate(self.wires):
            if wire.on_noc:
                continue
            for chip in range(chips):
                here = chip * len(self.wires) + link
                neighbour, links["wraps"][here] = self.topology.neighbour(chip, wire)
                if wire.joins_chips and chips > 1:
                    first_lane = neighbour * self.lane_count + self.first_lane[link]
                    links["first_lane"][here] = first_lane
                    lanes["feeder"][first_lane : first_lane + self._lanes_of(wire)] = here
        on_chip, router = np.divmod(np.arange(chips * routers), routers)
        outbox = on_chip * self.lane_count + self.outboxes[router]
        ports = table(state.Port, len(router), chip=on_chip, router=router)
        ports.outbox, ports.replies = outbox, outbox + 1
        return lanes.view(np.recarray), links.view(np.recarray), ports

    def _take_lanes(self, count: int) -> int:
        """Sets aside `count` adjacent lanes, and returns the first."""
        self.lane_count += count
        return self.lane_count - count

    def _lanes_of(self, wire: Wire) -> int:
        """Returns how many lanes a link fills."""
        # Packets that are leaving the chip have a second set of lanes, from `LEAVING_CHIP` on.
        lanes_per_set = state.LEAVING_CHIP
        return 2 * lanes_per_set if self.hardware.chips > 1 and wire.on_noc else lanes_per_set

    def _links(self) -> Any:
        """Returns the table of one chip's links."""
        hardware, noc, wires = self.hardware, self.hardware.noc, self.wires

        def joins(wire: Wire) -> int:
            on_chip = state.ROUTER_TO_PORT if wire.direction == "eject" else state.ROUTERS
            return state.CHIPS if wire.joins_chips else on_chip

        cycle_ps = hardware.cycle_ps

        def latency_ps(wire: Wire) -> int:
            if wire.joins_chips:
                return round(hardware.interconnect.latency_ns * 1000)
            at_port = wire.direction in ("inject", "eject")
            return (noc.port_cycles if at_port else noc.hop_cycles) * cycle_ps

        def first_input(wire: Wire) -> int:
            inputs = self.outboxes if wire.direction == "inject" else self.first_input
            return int(inputs[wire.router])

        return table(
            state.Link,
            len(wires),
            first_input=list(map(first_input, wires)),
            first_lane=self.first_lane,
            branch_lane=self.branch_lanes,
            joins=list(map(joins, wires)),
            ring=list(map(_ring, wires)),
            wraps=[wire.wraps for wire in wires],
            latency_ps=list(map(latency_ps, wires)),
        )

    def _lanes(self) -> Any:
        """Returns the table of one chip's lanes."""
        noc, topology = self.hardware.noc, self.topology
        lanes = table(
            state.Lane,
            self.lane_count,
            capacity_flits=min(noc.buffer_flits, _MOST_FLITS),
            event_kind=state.LANE_READY,
        ).view(np.ndarray)
        feeder, router, bit, ring = (lanes[name] for name in ("feeder", "router", "input", "ring"))
        wires, lane_counts = self.wires, list(map(self._lanes_of, self.wires))

        def spread(values: Iterable[int]) -> Any:
            """Repeats each link's value once for each of its lanes."""
            return np.repeat(list(values), lane_counts)

        offsets = np.concatenate([np.arange(count) for count in lane_counts])
        own = spread(self.first_lane) + offsets
        ejects = spread(wire.direction == "eject" for wire in wires)
        feeder[own] = spread(range(len(wires)))
        router[own] = spread(min(wire.to_router, topology.hub) for wire in wires)
        bit[own[~ejects]] = (own - spread(self.first_input[w.to_router] for w in wires))[~ejects]
        lanes["event_kind"][own[ejects & (offsets == 0)]] = state.INBOX_READY
        rings = spread(map(_ring, wires))
        past_dateline = ((offsets & state.PAST_DATELINE) != 0) & (rings != _NO_RING)
        ring[own[past_dateline]] = rings[past_dateline]
        chip_link_flits = ceil_div(self.hardware.interconnect.buffer_bytes, noc.flit_bytes)
        for wire, first, count in zip(wires, self.first_lane.tolist(), lane_counts, strict=True):
            if not wire.on_noc:
                lanes["capacity_flits"][first : first + count] = min(chip_link_flits, _MOST_FLITS)
                if not wire.joins_chips:
                    chip_link = topology.link[wire.to_router, wire.heading]
                    lanes["exit"][first : first + count] = chip_link
        # A port sends one request at a time, and stops taking any once a packet of replies waits.
        injects = [topology.link[index, "inject"] for index in range(topology.hub)]
        for offset, capacity_flits in enumerate((1, ceil_div(noc.packet_bytes, noc.flit_bytes))):
            own = self.outboxes + offset
            lanes["exit"][own] = injects
            router[own] = np.arange(topology.hub)
            bit[own] = offset
            lanes["capacity_flits"][own] = capacity_flits
        lanes["exit"][self.branch_lanes] = np.arange(len(self.wires))
        bit[self.branch_lanes] = state.BRANCH_INPUT
        return lanes


def _repeated(record: type, rows: Any, times: int) -> Any:
    """Returns a table that holds that many copies of the rows, one after another."""
    repeated = table(record, times * len(rows)).view(np.ndarray)
    repeated.reshape(times, -1)[:] = rows
    return repeated


def _routes(links: NDArray[np.int32]) -> Any:
    """Returns a matrix of next links as a table, by destination and then by source."""
    return table(state.Route, links.size, link=links.T.ravel())


def _ring(wire: Wire) -> int:
    """Returns the number that all links in one direction share, or `_NO_RING`."""
    return _RING_NAMES.index(wire.heading) if wire.heading in _RING_NAMES else _NO_RING


def _memories(topology: Topology) -> Any:
    """Returns the table of every chip's memories, in the order of the floor plan's numbers."""
    floor, last_network = topology.floor, topology.noc.networks - 1
    sites = floor.sites.channels
    # Each row is a memory's node on network 0, its node on the other network, and its channel.
    rows = [(*(s.ports[port] for port in s.default_ports), index) for index, s in enumerate(sites)]
    cores = (*floor.dense_cores, *floor.sparse_cores)
    rows += [(floor.node(core), floor.node(core), NONE) for core in cores]
    rows += [(node, node, index) for index, site in enumerate(sites) for node in site.ports]
    first_nodes, other_nodes, channels = zip(*rows, strict=True)
    chips = np.arange(topology.chips)[:, None]
    channel = np.array(channels)
    return table(
        state.MemoryEndpoint,
        len(chips) * len(rows),
        port=(chips * topology.hub + [topology.router(0, n) for n in first_nodes]).ravel(),
        other_port=(
            chips * topology.hub + [topology.router(last_network, n) for n in other_nodes]
        ).ravel(),
        channel=np.where(channel == NONE, NONE, chips * len(sites) + channel).ravel(),
    )


def _settings(topology: Topology) -> Any:
    """Returns the loop's single row of settings."""
    hardware, noc = topology.floor.hardware, topology.noc
    # More chips crowd more events into a moment, and their links put events further ahead.
    slot_shift = max(7 - (topology.chips - 1).bit_length(), 2)
    horizon_ps = 2**19 if topology.chips == 1 else 2**21
    return table(
        state.Loop,
        1,
        slot_shift=slot_shift,
        slot_mask=(horizon_ps >> slot_shift) - 1,
        links_per_chip=len(topology.wires),
        memories_per_chip=topology.floor.memories_per_chip,
        chips=topology.chips,
        hub=topology.hub,
        cycle_ps=hardware.cycle_ps,
        flit_bytes=noc.flit_bytes,
        header_flits=noc.header_flits,
        packet_bytes=noc.packet_bytes,
        link_flit_ps=round(hardware.cycle_ps / noc.link_efficiency),
        passing_kinds=sum(_PASSING_KINDS[name] for name in set(noc.passing_packets)),
        read_flit_ps=round(hardware.cycle_ps / noc.read_efficiency),
        l1_latency_ps=noc.l1_latency_cycles * hardware.cycle_ps,
        chip_link_ps_per_mib=_ps_per_mib(hardware.interconnect.link_gb_per_s),
        chip_link_header_bytes=hardware.interconnect.header_bytes,
    )


def _dram_timing(dram: Dram) -> Any:
    times = {
        name.removesuffix("ns") + "ps": round(value * 1000)
        for name, value in dram
        if name.endswith("_ns")
    }
    sizes = dram.model_dump(include={"banks", "row_bytes", "burst_bytes", "queue_bytes"})
    ps_per_mib = _ps_per_mib(dram.channel_gb_per_s)
    return table(state.DramTiming, 1, ps_per_mib=ps_per_mib, **sizes, **times)


def _ps_per_mib(gb_per_s: float) -> int:
    return round(2**20 * 1000 / gb_per_s)
