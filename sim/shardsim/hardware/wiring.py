"""Fills the packet loop's tables for a given machine."""

from collections import defaultdict
from typing import Any

import numpy as np

from shardsim.config.numbers import ceil_div
from shardsim.hardware.loop import state
from shardsim.hardware.loop.state import NONE, State, table
from shardsim.hardware.spec import Dram
from shardsim.hardware.topology import CHIP_DIRECTIONS, STEPS, Topology, Wire

_RING_NAMES = (*STEPS, *CHIP_DIRECTIONS)
_NO_RING = len(_RING_NAMES)


def wire_up(topology: Topology, ops: int) -> State:
    """The state of an idle machine. Its pools start empty, and grow when needed."""
    hardware = topology.floor.hardware
    channels = hardware.chips * hardware.dram.channels
    lanes, links, ports = _Network(topology).tables()
    dram = _dram_timing(hardware.dram)
    first_refresh_ps = dram.refresh_interval_ps[0] if hardware.dram.refresh_ns else state.NEVER
    return State(
        loop=_settings(topology),
        events=table(state.Event, 0),
        slots=table(state.Slot, state.SLOTS),
        used_slots=np.zeros(state.SLOTS // state.SLOTS_PER_WORD, np.int64),
        packets=table(state.Packet, 0),
        lanes=lanes,
        links=links,
        routes=topology.routes(),
        chip_routes=topology.chip_routes(),
        ports=ports,
        memories=_memories(topology),
        branches=table(state.Branch, 0),
        requests=table(state.Request, 0),
        transfers=table(state.Transfer, 0),
        issuers=table(state.Issuer, 0),
        channels=table(state.Channel, channels, refresh_ps=first_refresh_ps),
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
                self.first_lane[link] = self._take(self._width(self.wires[link]))
        self.outboxes = self._take(2 * topology.hub) + 2 * np.arange(topology.hub)
        self.branch_lanes = self._take(len(self.wires)) + np.arange(len(self.wires))

    def tables(self) -> tuple[Any, Any, Any]:
        chips, routers = self.hardware.chips, self.topology.hub
        lanes, links = np.tile(self._lanes(), chips), np.tile(self._links(), chips)
        lanes["chip"] = np.repeat(np.arange(chips), self.lane_count)
        for column in ("feeder", "exit"):
            lanes[column] += np.where(lanes[column] == NONE, 0, lanes["chip"] * len(self.wires))
        for column in ("first_input", "first_lane", "branch_lane"):
            links[column] += np.repeat(np.arange(chips) * self.lane_count, len(self.wires))
        for link, wire in enumerate(self.wires):
            for chip in range(0 if wire.on_noc else chips):
                here = chip * len(self.wires) + link
                neighbour, links["wraps"][here] = self.topology.neighbour(chip, wire)
                if wire.joins_chips:
                    first_lane = neighbour * self.lane_count + self.first_lane[link]
                    links["first_lane"][here] = first_lane
                    lanes["feeder"][first_lane : first_lane + self._width(wire)] = here
        on_chip, router = np.divmod(np.arange(chips * routers), routers)
        outbox = on_chip * self.lane_count + self.outboxes[router]
        ports = table(state.Port, len(router), chip=on_chip, router=router)
        ports.outbox, ports.replies = outbox, outbox + 1
        return lanes.view(np.recarray), links.view(np.recarray), ports

    def _take(self, count: int) -> int:
        self.lane_count += count
        return self.lane_count - count

    def _width(self, wire: Wire) -> int:
        carries_leavers = self.hardware.chips > 1 and wire.on_noc
        return 2 * state.LEAVING_CHIP if carries_leavers else state.LEAVING_CHIP

    def _links(self) -> Any:
        hardware, noc, wires = self.hardware, self.hardware.noc, self.wires

        def joins(wire: Wire) -> int:
            on_chip = state.ROUTER_TO_PORT if wire.direction == "eject" else state.ROUTERS
            return state.CHIPS if wire.joins_chips else on_chip

        def latency_ps(wire: Wire) -> int:
            if wire.joins_chips:
                return round(hardware.interconnect.latency_ns * 1000)
            at_port = wire.direction in ("inject", "eject")
            return (noc.port_cycles if at_port else noc.hop_cycles) * hardware.cycle_ps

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
        noc, topology = self.hardware.noc, self.topology
        lanes = table(
            state.Lane,
            self.lane_count,
            capacity_flits=noc.buffer_flits,
            event_kind=state.LANE_READY,
        ).view(np.ndarray)
        feeder, router, bit, ring = (lanes[name] for name in ("feeder", "router", "input", "ring"))
        for link, wire in enumerate(self.wires):
            first = int(self.first_lane[link])
            last = first + self._width(wire)
            feeder[first:last], router[first:last] = link, min(wire.to_router, topology.hub)
            if wire.direction == "eject":
                lanes["event_kind"][first] = state.INBOX_READY
                continue
            bit[first:last] = np.arange(first, last) - self.first_input[wire.to_router]
            if _ring(wire) != _NO_RING:
                ring[first + state.PAST_DATELINE : last : 2] = _ring(wire)
            if wire.direction != wire.heading:
                lanes["exit"][first:last] = topology.link[wire.to_router, wire.heading]
            if not wire.on_noc:
                buffer_bytes = self.hardware.interconnect.buffer_bytes
                lanes["capacity_flits"][first:last] = ceil_div(buffer_bytes, noc.flit_bytes)

        # A port sends one request at a time, and stops taking any once a packet of replies waits.
        injects = [topology.link[index, "inject"] for index in range(topology.hub)]
        for offset, capacity in enumerate((1, ceil_div(noc.packet_bytes, noc.flit_bytes))):
            own = self.outboxes + offset
            lanes["exit"][own], router[own], bit[own] = injects, np.arange(topology.hub), offset
            lanes["capacity_flits"][own] = capacity
        lanes["exit"][self.branch_lanes] = np.arange(len(self.wires))
        bit[self.branch_lanes] = state.BRANCH_INPUT
        return lanes


def _ring(wire: Wire) -> int:
    return _RING_NAMES.index(wire.heading) if wire.heading in _RING_NAMES else _NO_RING


def _memories(topology: Topology) -> Any:
    floor, last_network = topology.floor, topology.noc.networks - 1
    sites = floor.sites.channels
    rows = [(*(s.ports[port] for port in s.default_ports), index) for index, s in enumerate(sites)]
    cores = (*floor.dense_cores, *floor.sparse_cores)
    rows += [(floor.node(core), floor.node(core), NONE) for core in cores]
    rows += [(node, node, index) for index, site in enumerate(sites) for node in site.ports]
    first_nodes, other_nodes, channels = zip(*rows, strict=True)
    chips = np.arange(floor.hardware.chips)[:, None]
    channel = np.array(channels)
    return table(
        state.Memory,
        len(chips) * len(rows),
        port=(chips * topology.hub + [topology.router(0, n) for n in first_nodes]).ravel(),
        other_port=(
            chips * topology.hub + [topology.router(last_network, n) for n in other_nodes]
        ).ravel(),
        channel=np.where(channel == NONE, NONE, chips * len(sites) + channel).ravel(),
    )


def _settings(topology: Topology) -> Any:
    hardware, noc = topology.floor.hardware, topology.noc
    return table(
        state.Loop,
        1,
        links_per_chip=len(topology.wires),
        memories_per_chip=topology.floor.memories_per_chip,
        hub=topology.hub,
        cycle_ps=hardware.cycle_ps,
        flit_bytes=noc.flit_bytes,
        header_flits=noc.header_flits,
        packet_bytes=noc.packet_bytes,
        link_flit_ps=round(hardware.cycle_ps / noc.link_efficiency),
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
