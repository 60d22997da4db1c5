"""Everything the packet loop knows, as tables of integer records.

Each class below names the columns of one table. Records refer to each other by row number, and
`NONE` is no row. Times are picoseconds. A `parked` column heads a list of events that sleep until
that record changes.
"""

from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

NONE = -1
NEVER = 2**62

# Event kinds
LANE_READY, LINK_FREE, INBOX_READY, PACKET_DONE, CHANNEL_FREE, ISSUER_READY = range(6)

# Packet kinds. The first three are also the kinds of transfer; the last two answer them.
READ, WRITE, MULTICAST, DATA, ACK = range(5)

# What the loop can tell its caller. The first three are bits that a transfer subscribes to.
ISSUED, LANDED, FINISHED, OUT_OF_PACKETS = 1, 2, 4, 8

# A link's lanes are its virtual channels; a packet's lane is the sum of those that apply to it.
PAST_DATELINE, REPLY_LANE, LEAVING_CHIP = 1, 2, 4

# What a link joins
ROUTERS, ROUTER_TO_PORT, CHIPS = range(3)

OP_BITS = 62  # ops this far apart share a bit of `users`
BRANCH_INPUT = 62  # the bit of `Link.waiting` that stands for its multicast lane

SLOT_SHIFT = 7  # a slot of the timing wheel spans 2**7 ps
SLOTS = 2**14
SLOTS_PER_WORD = 32


class Loop:
    """The one row of settings and counters that belong to no component."""

    cursor: int  # the wheel slot, counted from time 0, before which no event is due
    scheduled: int
    free_event: int
    free_packet: int
    free_request: int
    free_transfer: int
    spare_packets: int
    spare_requests: int
    spare_transfers: int
    signal: int  # what the last event has to tell, or 0
    signal_transfer: int
    signal_port: int
    links_per_chip: int
    memories_per_chip: int
    hub: int  # the router that joins a chip to its neighbours
    cycle_ps: int
    flit_bytes: int
    header_flits: int
    packet_bytes: int
    link_flit_ps: int
    read_flit_ps: int  # how fast a port draws the answer to a read from L1
    l1_latency_ps: int
    chip_link_ps_per_mib: int
    chip_link_header_bytes: int
    sent_bytes: int
    received_bytes: int


class Event:
    time_ps: int
    kind: int
    subject: int
    next: int
    previous: int


class Slot:
    first: int
    last: int


class Packet:
    next: int
    kind: int
    flits: int
    payload_bytes: int
    ready_ps: int  # when its head reaches the front end of its lane
    link_ps: int  # for which it holds a link of the NoC
    stream_ps: int  # from head to tail, which is longer if its source is slower than a link
    destination: int  # a port
    lane_ahead: int
    branch: int  # for a multicast, the part of the tree that it crosses next
    transfer: int
    op: int
    op_bit: int
    channel: int
    address: int
    size_bytes: int  # what it reads or writes
    bank: int
    row: int
    ends_transfer: int


class Lane:
    """A first-in, first-out buffer: one virtual channel of one router input, or a port's queue."""

    first: int
    last: int
    flits: int
    capacity_flits: int
    drained_ps: int  # when the tail of the last packet to leave is out
    event_kind: int
    feeder: int  # the link that fills it
    exit: int  # the link that empties it, where there is no choice
    input: int  # its bit in that link's `waiting`
    chip: int
    router: int
    ring: int  # the ring whose dateline its packets have passed
    parked: int


class Link:
    free_ps: int
    waiting: int  # one bit for each input lane whose first packet wants this link
    turn: int  # the input that round-robin favours next
    awake: int
    first_input: int
    first_lane: int
    branch_lane: int
    joins: int
    ring: int
    wraps: int
    latency_ps: int
    busy_ps: int
    flits: int
    payload_bytes: int
    packets: int
    acks: int
    users: int  # the `op_bit` of every packet that has crossed
    tree: int  # the multicast tree that has reserved it
    claims: int  # packets yet to cross under that reservation
    parked: int


class Port:
    """Where a core or DRAM meets one network."""

    chip: int
    router: int
    outbox: int  # lanes
    replies: int
    request_ps: int  # time that its DRAM request-rate limit has been in use


class Memory:
    """Something that requests can address: a core's own memory, or a channel through a port."""

    port: int  # on network 0
    other_port: int  # on network 1
    channel: int


class Branch:
    """One link of a multicast tree. A tree's branches are adjacent rows, root first."""

    link: int
    first_child: int
    children: int
    port: int  # the receiver, at a leaf
    listens: int
    tree_size: int  # at the root
    reserve_ps: int
    receivers: int


class Request:
    next: int
    memory: int
    address: int
    size_bytes: int


class Transfer:
    next: int
    kind: int
    op: int
    issuer: int
    port: int
    network: int
    tree: int
    linked: int
    claims: int  # packets that its reservation still covers
    reserve_ps: int  # what its next packet must first spend on that reservation
    request: int  # the next to issue
    gap_ps: int
    in_flight_limit: int
    signals: int
    unissued: int  # packets
    unlanded: int
    unanswered: int


class Issuer:
    """A kernel's software loop, which works through that kernel's transfers in order."""

    first: int
    last: int
    in_flight: int
    parked: int


class Channel:
    first: int
    last: int
    queued_bytes: int
    overtakes: int  # times that the oldest request has been passed over
    free_ps: int
    writing: int
    activate_ps: int  # the earliest next activate
    refresh_ps: int  # when the next refresh is due
    busy_ps: int
    row_wait_ps: int  # time that the bus stood idle because rows were opened too often
    overhead_ps: int  # and while it turned round or the banks were refreshed
    read_bytes: int
    write_bytes: int
    requests: int
    bursts: int
    activates: int
    users: int
    parked: int


class Bank:
    row: int
    open_ps: int  # when that row can first be read
    close_ps: int  # and first be closed


class DramTiming:
    banks: int
    row_bytes: int
    burst_bytes: int
    queue_bytes: int
    ps_per_mib: int
    activate_ps: int
    precharge_ps: int
    row_open_ps: int
    write_recovery_ps: int
    activate_gap_ps: int
    read_to_write_ps: int
    write_to_read_ps: int
    refresh_ps: int
    refresh_interval_ps: int
    read_latency_ps: int
    write_latency_ps: int
    read_gap_ps: int
    write_gap_ps: int


class OpTraffic:
    activates: int
    noc_flit_hops: int
    dram_requests: int
    dram_read_bytes: int
    dram_write_bytes: int
    noc_bytes: int
    chip_link_bytes: int


Row = TypeVar("Row", covariant=True)


class Table(Protocol[Row]):
    """A NumPy record array, as the type checker should see it."""

    def __getitem__(self, row: int, /) -> Row: ...
    def __len__(self) -> int: ...
    def __getattr__(self, column: str) -> Any: ...


class State(NamedTuple):
    loop: Table[Loop]
    events: Table[Event]
    slots: Table[Slot]
    used_slots: NDArray[np.int64]  # a bit for each slot that holds an event
    packets: Table[Packet]
    lanes: Table[Lane]
    links: Table[Link]
    routes: NDArray[np.int32]  # [router, destination router] -> link, both within a chip
    chip_routes: NDArray[np.int32]  # [chip, destination chip] -> link out of the hub
    ports: Table[Port]
    memories: Table[Memory]
    branches: Table[Branch]
    requests: Table[Request]
    transfers: Table[Transfer]
    issuers: Table[Issuer]
    channels: Table[Channel]
    banks: Table[Bank]
    dram: Table[DramTiming]
    ops: Table[OpTraffic]


_START_AS_NONE = {"first", "last", "parked", "feeder", "exit", "ring", "row", "tree", "channel"}
_START_AS_NONE |= {"free_event", "free_packet", "free_request", "free_transfer"}


def table(record: type, rows: int, **columns: Any) -> Any:
    """A new table. Columns not given start at zero, or at `NONE` if they name a row."""
    array = np.zeros(rows, _dtype(record))
    for name in _START_AS_NONE.intersection(record.__annotations__):
        array[name] = NONE
    for name, values in columns.items():
        array[name] = values
    return array.view(np.recarray)


@cache
def _dtype(record: type) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in record.__annotations__], align=True)
