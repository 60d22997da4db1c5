"""Reckons a matmul's time in closed form: a bound that it cannot beat, and a quick estimate.

Both only choose among plans. Every time that is reported comes from a simulation.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import add

import numpy as np

from shardsim.hardware.dense import tile_issue_cycles
from shardsim.hardware.floorplan import FloorPlan
from shardsim.hardware.link_loads import Shares, link_loads
from shardsim.hardware.spec import Hardware
from shardsim.ops.matmul.costs import Costs, compute_cycles
from shardsim.ops.matmul.problem import LHS, RHS
from shardsim.ops.matmul.split import ChainSplit, WorkSplit
from shardsim.ops.plan import OUTPUT, Arrangements
from shardsim.tensors.dtypes import TILE
from shardsim.tensors.layout import Layout

_PORTS = ("lhs", "rhs")
# The simulation keeps the busiest link about this busy, since full buffers hold its traffic up.
_CROWDED_LINK_SHARE = 0.88


def least_cycles(split: WorkSplit, tensors: Arrangements) -> float:
    """Returns the time that the compute kernel, DRAM or a core's own link needs on its own."""
    hardware, problem = split.numerics.hardware, split.problem
    layouts = {port: tensors[port].layout for port in (*_PORTS, OUTPUT)}
    if not all(layout.type.size for layout in layouts.values()):
        return compute_cycles(split)
    dram_cycles = sum(
        _tile_count(layout) * layout.page_bytes / _channel_rate(hardware)
        for layout in layouts.values()
        if layout.buffer == "dram"
    )
    link_bytes = [0]
    for operand, loop in ((LHS, "m"), (RHS, "n")):
        if not (layout := layouts[_PORTS[operand]]).in_l1_shards:  # or else a core may hold it
            side = min(split.blocking.per_core[operand], problem.tiles(loop))
            link_bytes.append(side * problem.tiles("k") * layout.page_bytes)
    moving = max(dram_cycles / hardware.dram.channels, max(link_bytes) / _link_rate(hardware))
    return hardware.dense_cores.start_cycles + max(compute_cycles(split), moving)


def estimated_cycles(
    floor: FloorPlan, split: WorkSplit, tensors: Arrangements, *, reads_ahead: bool = False
) -> float:
    """Follows the kernels' pipeline, with every K step taken to be like the first."""
    flows = _Flows(floor, split, tensors, reads_ahead)
    cycles = _chained(split, flows) if isinstance(split, ChainSplit) else _blockwise(split, flows)
    return floor.hardware.dense_cores.start_cycles + cycles


def _blockwise(split: WorkSplit, flows: "_Flows") -> float:
    """Returns the time of kernels whose writer stores a block before it reads for the next."""
    costs, lhs, rhs, out = Costs.of(split), flows.inputs[LHS], flows.inputs[RHS], flows.output
    reading = _together(lhs, rhs)
    step = max(costs.middle_step, lhs.cycles, rhs.cycles, reading)
    writing = max(out.own_cycles + (len(costs.results) - 1) * out.latency_cycles, _together(out))
    storing = max(sum(costs.results) + writing / len(costs.results), costs.results[0] + writing)
    rest = (split.steps - 1) * step + costs.last_step + storing + out.latency_cycles
    zeroing = 0.0
    if split.zeroing_cycles:
        rows = min(split.blocking.held[0], flows.tensors["lhs"].layout.padded_shape[0] // TILE)
        zeroing = rows * (lhs.latency_cycles + split.zeroing_cycles)
    first = flows.filling_cycles + zeroing + rest
    # By now the reader is a step ahead, unless it or the memory is what holds the others up.
    later = max(rhs.cycles + rest, split.steps * reading + _together(out))
    if not split.keeps_lhs:
        later = max(later, split.steps * lhs.cycles + zeroing)
    return first + (split.block_count - 1) * later


def _chained(split: ChainSplit, flows: "_Flows") -> float:
    """Returns the time of chains, whose first cores store a block before they read for the next."""
    blocking, (lhs, rhs), out = split.blocking, flows.inputs, flows.output
    blocks = math.prod(blocking.per_core) / math.prod(blocking.held)  # short ones count as less
    costs, reading = Costs.of_chain(split, blocking.held), _together(lhs, rhs)
    # A core within a chain asks for a block, gets it, and only then sends it on.
    relaying = (
        flows.round_trip_cycles + 2 * flow.sending_cycles
        for feeds, flow in zip(split.feeds, flows.inputs, strict=True)
        if len(feeds[0].receivers) > 2
    )
    # A delay anywhere holds up a whole chain, so moving never quite hides behind computing.
    moving = max(lhs.cycles, rhs.cycles, reading, *relaying)
    step = math.cbrt(costs.middle_step**3 + moving**3)
    final_pass = sum(costs.results)
    rest = (split.steps - 1) * step + costs.last_step
    first = flows.filling_cycles + rest
    later = max(
        max(final_pass, out.own_cycles) + flows.inputs[split.writer].cycles + rest,
        split.steps * reading + _together(out),
    )
    longest_chain = max(
        (len(feeds[0].receivers) - 1) * flow.sending_cycles
        for feeds, flow in zip(split.feeds, flows.inputs, strict=True)
    )
    storing = max(final_pass, out.own_cycles, _together(out)) + out.latency_cycles
    total = first + (blocks - 1) * later
    return longest_chain + max(total, compute_cycles(split) - final_pass) + storing


@dataclass(frozen=True)
class _Flow:
    """Holds what one block of an operand costs, when every core that moves one does so at once."""

    latency_cycles: float = 0
    own_cycles: float = 0  # of one core's software or its link
    sending_cycles: float = 0  # to pass it on to other cores
    dram_cycles: float = 0  # of the busiest channel
    link_cycles: Shares = field(default_factory=lambda: np.zeros(1))  # of each link

    @cached_property
    def cycles(self) -> float:
        """Returns how long the kernel that brings it takes over each block."""
        return max(self.latency_cycles + self.own_cycles, _together(self)) + self.sending_cycles


def _together(*flows: _Flow) -> float:
    """Returns how long some flows keep the busiest channel or link."""
    links = reduce(add, (flow.link_cycles for flow in flows))
    return max(sum(flow.dram_cycles for flow in flows), float(links.max()))


@dataclass(frozen=True)
class _Flows:
    floor: FloorPlan
    split: WorkSplit
    tensors: Arrangements
    reads_ahead: bool  # whether rhs is asked for a step early, in runs of tiles

    @cached_property
    def inputs(self) -> tuple[_Flow, _Flow]:
        return self._input(LHS), self._input(RHS)

    @property
    def filling_cycles(self) -> float:
        """Returns the time until the first K step can begin."""
        lhs, rhs = self.inputs
        starting = self.floor.hardware.dense_cores.matrix_start_cycles
        return max(lhs.cycles, rhs.cycles, _together(lhs, rhs) + rhs.latency_cycles, starting)

    @cached_property
    def output(self) -> _Flow:
        layout, split = self.tensors[OUTPUT].layout, self.split
        if layout.in_l1_shards:
            return _Flow()
        tiles = min(math.prod(split.blocking.held), _tile_count(layout))
        total = _tile_count(layout) * math.prod(split.blocking.held) / split.tiles_per_core
        cores = tuple(share.core for share in split.shares)
        network = split.shares[0].networks[split.writer]
        return self._moved(layout, cores, network, tiles, total, 1 / len(layout.holders), True)

    def _input(self, operand: int) -> _Flow:
        hardware, split = self.floor.hardware, self.split
        layout, feeds = self.tensors[_PORTS[operand]].layout, split.feeds[operand]
        tiles = split.blocking.held[operand] * split.blocking.k_step
        sending = 0.0
        if {*feeds[0].receivers, *feeds[0].senders} != {feeds[0].senders[0]}:
            sending = tiles * layout.page_bytes / _link_rate(hardware) + self._handshake_cycles
        if layout.in_l1_shards and operand == LHS and not isinstance(split, ChainSplit):
            return _Flow(sending_cycles=sending)
        readers = tuple(feed.senders[0] for feed in feeds)
        total, busiest = tiles * len(feeds), self._busiest_share(operand, layout)
        if operand == RHS and self.reads_ahead:
            dram_cycles = total * busiest * layout.page_bytes / _channel_rate(hardware)
            return _Flow(0, tiles * layout.page_bytes / _link_rate(hardware), 0, dram_cycles)
        network = split.shares[0].networks[operand]
        return self._moved(layout, readers, network, tiles, total, busiest, False, sending)

    def _moved(
        self,
        layout: Layout,
        cores: tuple[int, ...],
        network: int,
        tiles: float,
        total_tiles: float,
        busiest_share: float,
        write: bool,
        sending_cycles: float = 0,
    ) -> _Flow:
        """Returns the flow in which each of some cores reads or writes so many single tiles."""
        hardware, dram = self.floor.hardware, self.floor.hardware.dram
        tile_cycles = layout.page_bytes / _link_rate(hardware)
        own = tiles * max(tile_issue_cycles(hardware.dense_cores, layout), tile_cycles)
        latency, dram_cycles = self.round_trip_cycles + hardware.dense_cores.barrier_cycles, 0.0
        if layout.buffer == "dram":
            access_ns = dram.write_latency_ns if write else dram.read_latency_ns + dram.activate_ns
            gap_ns = dram.write_gap_ns if write else dram.read_gap_ns
            each = (
                max(layout.page_bytes / dram.channel_gb_per_s, gap_ns) * hardware.clock_mhz / 1000
            )
            each /= 1 - dram.refresh_ns / dram.refresh_interval_ns
            latency += access_ns * hardware.clock_mhz / 1000 + each
            dram_cycles = total_tiles * busiest_share * each
        shares = link_loads(self.floor).of(cores, layout.holders, network, write=write)
        link_cycles = shares * (total_tiles * tile_cycles / _CROWDED_LINK_SHARE)
        return _Flow(latency, own, sending_cycles, dram_cycles, link_cycles)

    def _busiest_share(self, operand: int, layout: Layout) -> float:
        """Returns the share of a K step's tiles that lie in the holder with the most of them."""
        split, k_step = self.split, self.split.blocking.k_step
        batches, starts = split.first_blocks(operand)
        loops, tiles = split.problem.maps[operand].removeprefix("b"), split.problem.tiles
        if len(loops) < 2:  # it is a vector, which is broadcast
            return 1 / len(layout.holders)
        along = starts[:, None, None] + np.arange(split.blocking.held[operand])[:, None]

        def busiest(steps: int) -> float:
            depth = np.arange(min(steps * k_step, tiles("k")))
            rows, columns = (along, depth) if loops[1] == "k" else (depth, along)
            rows = rows + batches[:, None, None] * tiles(loops[0])
            height, width = (size // TILE for size in layout.padded_shape)
            found = layout.locate(rows % height, columns % width)[0]
            return float(np.bincount(found.ravel()).max() / found.size)

        # Many feeds drift up to a step apart, and then two steps share the channels.
        return (busiest(1) + busiest(2)) / 2 if len(starts) > 2 else busiest(1)

    @cached_property
    def round_trip_cycles(self) -> float:
        """Returns the time to a far node and back, which on a torus is once round it."""
        noc = self.floor.hardware.noc
        hops = sum(self.floor.sites.size)
        return hops * noc.hop_cycles + 4 * noc.port_cycles + noc.l1_latency_cycles

    @cached_property
    def _handshake_cycles(self) -> float:
        hardware, feeds = self.floor.hardware, self.split.feeds
        software = 2 * hardware.dense_cores.handshake_cycles
        software += 3 * hardware.dense_cores.issue_cycles.multicast
        if isinstance(self.split, ChainSplit):
            return software
        receivers = max(len(each[0].rectangle) for each in feeds)
        hops = min(receivers, sum(self.floor.sites.size))
        return software + hops * (hardware.noc.hop_cycles + hardware.noc.reserve_hop_cycles)


def _tile_count(layout: Layout) -> int:
    return math.prod(layout.padded_shape) // TILE**2


def _link_rate(hardware: Hardware) -> float:
    """Returns the bytes that a link carries in a cycle."""
    return hardware.noc.flit_bytes * hardware.noc.link_efficiency


def _channel_rate(hardware: Hardware) -> float:
    """Returns the bytes that a channel moves in a cycle, at its peak."""
    return hardware.dram.channel_gb_per_s * 1000 / hardware.clock_mhz
