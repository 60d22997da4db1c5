"""Defines everything that the packet loop knows, as tables of integer records.

Each class below names the columns of one table. Records refer to each other by row number, and
`NONE` is no row. Times are picoseconds. A `parked` column heads a list of events that sleep until
that record changes.
"""

from functools import cache
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from shardsim.config.integers import round_up

# Narrow columns keep the tables that every hop touches in the processor's cache.
Int32 = Annotated[int, np.int32]
UInt16 = Annotated[int, np.uint16]
Int8 = Annotated[int, np.int8]
CACHE_LINE_BYTES = 64

NONE = -1
NEVER = 2**62

# Event kinds
LANE_READY, LINK_FREE, INBOX_READY, PACKET_DONE, CHANNEL_FREE, ISSUER_READY = range(6)

# Packet kinds. The first three are also the kinds of transfer; the last two answer them.
READ, WRITE, MULTICAST, DATA, ACK = range(5)

# Signals that the loop returns to its caller. A transfer subscribes to any of the first three.
ISSUED, LANDED, FINISHED, OUT_OF_PACKETS = 1, 2, 4, 8

# A link's lanes are its virtual channels. A packet's lane is the sum of the offsets that apply.
PAST_DATELINE, REPLY_LANE, LEAVING_CHIP = 1, 2, 4

# What a link joins
ROUTERS, ROUTER_TO_PORT, CHIPS = range(3)

OP_BITS = 62  # ops this far apart share a bit of `users`
BRANCH_INPUT = 62  # the bit of `Link.waiting` that stands for its multicast lane

SLOTS_PER_WORD = 32


class Loop:
    """A single row holds the settings and counters that belong to no component."""

    cursor: int  # the wheel slot, counted from time 0, before which no event is due
    scheduled_events: int
    slot_shift: int  # a slot of the wheel spans 2**this ps
    slot_mask: int  # one less than the number of slots
    # The first row of each table's list of unused rows, and then the lengths of those lists.
    free_event: int
    free_packet: int
    free_request: int
    free_transfer: int
    spare_packets: int
    spare_requests: int
    spare_transfers: int
    signal: int  # that the last event raised, or 0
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
    link_flit_ps: int  # how long one flit holds a link of the NoC
    passing_kinds: int  # one bit for each kind of packet that, if short, can pass another on a link
    read_flit_ps: int  # how long a port takes to draw one flit of a read's answer from L1
    l1_latency_ps: int
    chip_link_ps_per_mib: int
    chip_link_header_bytes: int
    sent_bytes: int
    received_bytes: int


class WheelEvent:
    """An event is one step for the loop to take, either scheduled on the wheel or parked."""

    time_ps: int
    kind: Int32
    subject: Int32  # the row of the lane, link, packet, channel or issuer that it concerns
    next: Int32
    previous: Int32
    # What a lane's event will touch, so that it can be fetched ahead of time.
    link: Int32
    packet: Int32


class Slot:
    """A slot of the timing wheel holds a list of events, sorted by time."""

    first: Int32
    last: Int32


class SlotGroup:
    """A group of slots shares one word of bits, so that empty slots are skipped quickly."""

    bits: int  # one for each of `SLOTS_PER_WORD` slots, set if it holds an event


class Route:
    """A route gives the next link from one place towards another."""

    link: UInt16


class Packet:
    """A packet is a request or its answer. Its first cache line has all that a hop needs."""

    ready_ps: int  # when its head reaches the front end of its lane
    link_ps: int  # how long it holds a link of the NoC
    stream_ps: int  # from head to tail, which is longer if its source is slower than a link
    op_bit: int  # that stands for its op in the `users` of links and channels
    next: Int32
    flits: Int32
    payload_bytes: Int32
    size_bytes: Int32  # what it reads or writes
    branch: Int32  # for a multicast, the part of the tree that it crosses next
    op: Int32
    to_chip: UInt16
    to_router: UInt16
    kind: Int32
    to_port: int
    transfer: int
    channel: int
    address: int
    bank: int
    row: int
    ends_transfer: int


class Lane:
    """A lane is a first-in, first-out buffer: a router input's virtual channel, or a port queue."""

    drained_ps: int  # when the tail of the last packet to leave is out
    flits: int
    capacity_flits: Int32
    first: Int32
    last: Int32
    next_link: Int32  # the link that its first packet needs
    next_lane: Int32  # where that packet goes; `NONE` for a multicast, which may fork
    feeder: Int32  # the link that fills it
    exit: Int32  # the link that empties it, where there is no choice
    parked: Int32
    chip: UInt16
    router: UInt16
    input: Int8  # its bit in its next link's `waiting`
    ring: Int8  # the ring whose dateline its packets have passed
    event_kind: Int8  # scheduled when a packet reaches its front


class Link:
    """A link carries one packet at a time from its input lanes to the lanes beyond it."""

    free_ps: int
    passable_until_ps: int  # when the packet that was granted it would be across, if left alone
    waiting: int  # one bit for each input lane whose first packet wants this link
    latency_ps: int
    busy_ps: int
    flits: int
    payload_bytes: int
    packets: int
    acks: int
    users: int  # the `op_bit` of every packet that has crossed
    first_input: Int32  # the first of the adjacent lanes that compete for it
    first_lane: Int32  # the first of the adjacent lanes that it fills
    granted_lane: Int32  # the one that the packet that was granted it goes to
    branch_lane: Int32  # where multicast packets wait for it
    tree: Int32  # the multicast tree that has reserved it
    claims: Int32  # packets yet to cross under that reservation
    parked: Int32
    turn: Int8  # the input that round-robin favours next
    awake: Int8  # whether a `LINK_FREE` event is scheduled for it
    joins: Int8  # `ROUTERS`, `ROUTER_TO_PORT` or `CHIPS`
    ring: Int8  # a number for its direction
    wraps: Int8  # whether it is its ring's dateline


class Port:
    """A port is where a core or a DRAM channel meets one network."""

    chip: int
    router: int
    outbox: int  # the lane for the requests that it sends
    replies: int  # the lane for the answers that it sends
    request_ps: int  # time that its DRAM request-rate limit has been in use


class MemoryEndpoint:
    """Requests address an endpoint: a core's own memory, or a channel through one port."""

    port: int  # on network 0
    other_port: int  # on network 1
    channel: int  # `NONE` for a core's own memory


class Branch:
    """A branch is one link of a multicast tree. A tree's branches are adjacent, root first."""

    link: int
    first_child: int
    children: int
    port: int  # the receiver, at a leaf
    listens: int  # whether the kernel is told when the data lands there
    # These describe the whole tree, and are read at the root.
    tree_size: int
    reserve_ps: int
    receivers: int


class Request:
    """A request is a range of addresses that a transfer has yet to cut into packets."""

    next: int
    memory: int
    address: int
    size_bytes: int


class TransferState:
    """A transfer is a list of reads, writes or multicasts that a kernel handed in at once."""

    next: int
    kind: int
    op: int
    issuer: int
    port: int
    network: int
    tree: int
    linked: int  # whether one reservation of the tree covers all of its packets
    claims: int  # packets that its reservation still covers
    reserve_ps: int  # what its next packet must first spend on that reservation
    request: int  # the next to issue
    gap_ps: int  # what each packet takes to issue
    in_flight_limit: int
    signals: int  # those that it subscribes to
    unissued_packets: int
    unlanded_packets: int
    answers_due: int


class Issuer:
    """An issuer is a kernel's software loop, which works through its transfers in order."""

    first: int
    last: int
    in_flight: int  # answers that are still due
    parked: int


class Channel:
    """A DRAM channel has a queue of packets, and one data bus that its banks share."""

    first: int
    last: int
    queued_bytes: int
    overtakes: int  # times that the oldest request has been passed over
    free_ps: int
    writing: int
    next_activate_ps: int  # the earliest time for another activate
    next_refresh_ps: int
    busy_ps: int
    row_wait_ps: int  # time that the bus stood idle because rows were opened too often
    overhead_ps: int  # time that it stood idle to turn round or to let the banks refresh
    read_bytes: int
    write_bytes: int
    requests: int
    bursts: int
    activates: int
    users: int
    parked: int


class Bank:
    """A DRAM bank has at most one row open."""

    row: int  # the open one, or `NONE`
    open_ps: int  # when that row can first be read
    close_ps: int  # when it can first be closed


class DramTiming:
    """A single row holds the hardware file's DRAM settings, with times in picoseconds."""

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
    """These counters add up the traffic that one op has caused on all chips."""

    activates: int
    noc_flit_hops: int
    dram_requests: int
    dram_read_bytes: int
    dram_write_bytes: int
    noc_bytes: int
    chip_link_bytes: int


Row = TypeVar("Row", covariant=True)


class Table(Protocol[Row]):
    """This protocol describes a NumPy record array to the type checker."""

    def __getitem__(self, row: int, /) -> Row: ...
    def __len__(self) -> int: ...
    def __getattr__(self, column: str) -> Any: ...


class State(NamedTuple):
    """The state holds every table of the loop."""

    loop: Table[Loop]
    events: Table[WheelEvent]
    slots: Table[Slot]
    used_slots: Table[SlotGroup]
    packets: Table[Packet]
    lanes: Table[Lane]
    links: Table[Link]
    routes: Table[Route]  # by destination router and then router, both within a chip
    chip_routes: Table[Route]  # out of the hub, by destination chip and then chip
    ports: Table[Port]
    memories: Table[MemoryEndpoint]
    branches: Table[Branch]
    requests: Table[Request]
    transfers: Table[TransferState]
    issuers: Table[Issuer]
    channels: Table[Channel]
    banks: Table[Bank]
    dram: Table[DramTiming]
    ops: Table[OpTraffic]


_START_AS_NONE = {"first", "last", "parked", "feeder", "exit", "ring", "row", "tree", "channel"}
_START_AS_NONE |= {"free_event", "free_packet", "free_request", "free_transfer"}


def table(record: type, rows: int, **columns: Any) -> Any:
    """Returns a new table that starts on a cache line.

    Columns that are not given start at zero, or at `NONE` if they name a row.
    """
    size_bytes = rows * record_dtype(record).itemsize
    raw = np.zeros(size_bytes + CACHE_LINE_BYTES, np.uint8)
    start = round_up(raw.ctypes.data, CACHE_LINE_BYTES) - raw.ctypes.data
    array = raw[start : start + size_bytes].view(record_dtype(record))
    for name in _START_AS_NONE.intersection(record.__annotations__):
        array[name] = NONE
    for name, values in columns.items():
        array[name] = values
    return array.view(np.recarray)


@cache
def record_dtype(record: type) -> np.dtype[Any]:
    """Returns the NumPy type of a row whose columns are a class's annotations."""
    import numba  # here, so that code which needs only the names above can do without it

    # Plain NumPy, unlike compiled code, would do arithmetic in the narrow types.
    narrow = {} if numba.config.DISABLE_JIT else {Int32: np.int32, UInt16: np.uint16, Int8: np.int8}
    columns = [(name, narrow.get(hint, np.int64)) for name, hint in record.__annotations__.items()]
    # Padded, so that no row straddles more cache lines than it must.
    packed_bytes = np.dtype(columns, align=True).itemsize
    next_power_of_two = 1 << (packed_bytes - 1).bit_length()
    size_bytes = min(next_power_of_two, round_up(packed_bytes, CACHE_LINE_BYTES))
    names, formats = zip(*columns, strict=True)
    return np.dtype({"names": names, "formats": formats, "itemsize": size_bytes}, align=True)
