"""Everything the packet loop knows, as tables of integer records.

Each class below names the columns of one table. Records refer to each other by row number, and
`NONE` is no row. Times are picoseconds. A `parked` column heads a list of events that sleep until
that record changes.
"""

from functools import cache
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from shardsim.config.integers import round_up

# Narrow columns keep the tables that every hop touches in the processor's cache.
Small = Annotated[int, np.int32]
Short = Annotated[int, np.uint16]
Tiny = Annotated[int, np.int8]
CACHE_LINE_BYTES = 64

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

SLOTS_PER_WORD = 32


class Loop:
    """The one row of settings and counters that belong to no component."""

    cursor: int  # the wheel slot, counted from time 0, before which no event is due
    scheduled: int
    slot_shift: int  # a slot of the wheel spans 2**this ps
    slot_mask: int  # one less than the number of slots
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
    chips: int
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
    kind: Small
    subject: Small
    next: Small
    previous: Small
    # What a lane's event will touch, so that it can be fetched ahead of time.
    link: Small
    packet: Small


class Slot:
    first: Small
    last: Small


class SlotGroup:
    bits: int  # one for each of `SLOTS_PER_WORD` slots, set if it holds an event


class Route:
    link: Short


class Packet:
    """Its first cache line has all that a hop needs."""

    ready_ps: int  # when its head reaches the front end of its lane
    link_ps: int  # for which it holds a link of the NoC
    stream_ps: int  # from head to tail, which is longer if its source is slower than a link
    op_bit: int
    next: Small
    flits: Small
    payload_bytes: Small
    size_bytes: Small  # what it reads or writes
    branch: Small  # for a multicast, the part of the tree that it crosses next
    op: Small
    to_chip: Short
    to_router: Short
    kind: Small
    destination: int  # that router's port
    transfer: int
    channel: int
    address: int
    bank: int
    row: int
    ends_transfer: int


class Lane:
    """A first-in, first-out buffer: one virtual channel of one router input, or a port's queue."""

    drained_ps: int  # when the tail of the last packet to leave is out
    flits: int
    capacity_flits: Small
    first: Small
    last: Small
    next_link: Small  # of its first packet
    next_lane: Small  # the same; `NONE` for a multicast, which may have several
    feeder: Small  # the link that fills it
    exit: Small  # the link that empties it, where there is no choice
    parked: Small
    chip: Short
    router: Short
    input: Tiny  # its bit in its next link's `waiting`
    ring: Tiny  # the ring whose dateline its packets have passed
    event_kind: Tiny


class Link:
    free_ps: int
    waiting: int  # one bit for each input lane whose first packet wants this link
    latency_ps: int
    busy_ps: int
    flits: int
    payload_bytes: int
    packets: int
    acks: int
    users: int  # the `op_bit` of every packet that has crossed
    first_input: Small
    first_lane: Small
    branch_lane: Small
    tree: Small  # the multicast tree that has reserved it
    claims: Small  # packets yet to cross under that reservation
    parked: Small
    turn: Tiny  # the input that round-robin favours next
    awake: Tiny
    joins: Tiny
    ring: Tiny
    wraps: Tiny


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
    used_slots: Table[SlotGroup]
    packets: Table[Packet]
    lanes: Table[Lane]
    links: Table[Link]
    routes: Table[Route]  # by destination router and then router, both within a chip
    chip_routes: Table[Route]  # out of the hub, by destination chip and then chip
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
    size_bytes = rows * record_dtype(record).itemsize
    raw = np.zeros(size_bytes + CACHE_LINE_BYTES, np.uint8)
    array = raw[-raw.ctypes.data % CACHE_LINE_BYTES :][:size_bytes].view(record_dtype(record))
    for name in _START_AS_NONE.intersection(record.__annotations__):
        array[name] = NONE
    for name, values in columns.items():
        array[name] = values
    return array.view(np.recarray)


@cache
def record_dtype(record: type) -> np.dtype[Any]:
    import numba  # here, so that code which needs only the names above can do without it

    # Plain NumPy, unlike compiled code, would do arithmetic in the narrow types.
    narrow = {} if numba.config.DISABLE_JIT else {Small: np.int32, Short: np.uint16, Tiny: np.int8}
    columns = [(name, narrow.get(hint, np.int64)) for name, hint in record.__annotations__.items()]
    # Padded, so that no row straddles more cache lines than it must.
    packed_bytes = np.dtype(columns, align=True).itemsize
    size_bytes = min(1 << (packed_bytes - 1).bit_length(), round_up(packed_bytes, CACHE_LINE_BYTES))
    names, formats = zip(*columns, strict=True)
    return np.dtype({"names": names, "formats": formats, "itemsize": size_bytes}, align=True)
