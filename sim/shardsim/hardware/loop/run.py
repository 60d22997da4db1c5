"""Python calls the loop through two entry points: to submit a transfer, and to advance time."""

import numpy as np
from numba import int64
from numpy.typing import NDArray

from shardsim.compiling import entry_point, step
from shardsim.hardware.loop import dram, noc, ports, wheel
from shardsim.hardware.loop.primitives import ceil_div, prefetch, state_of
from shardsim.hardware.loop.state import (
    CHANNEL_FREE,
    INBOX_READY,
    ISSUER_READY,
    LANE_READY,
    LINK_FREE,
    MULTICAST,
    NONE,
    OUT_OF_PACKETS,
    PACKET_DONE,
    State,
)

PACKETS_PER_EVENT = 8  # at least as many as one multicast fork can make
EVENTS_PER_CALL = 2_000_000  # so that Ctrl-C and progress get a turn


@entry_point("the packet loop", int64, int64, int64[:, :], *[int64] * 10)
def submit(
    handle: int,
    now_ps: int,
    requests: NDArray[np.int64],
    kind: int,
    op: int,
    issuer_id: int,
    port: int,
    network: int,
    gap_ps: int,
    in_flight_limit: int,
    tree: int,
    linked: int,
    signals: int,
) -> tuple[int, int, int]:
    """Queues a transfer behind its issuer's others.

    Returns its row, its number of packets, and whether the first is for DRAM. The row is `NONE`
    if the tables must grow first.
    """
    s = state_of(handle)
    loop = s.loop[0]
    if loop.spare_transfers == 0 or loop.spare_requests < len(requests):
        return NONE, 0, False
    transfer_id = loop.free_transfer
    transfer = s.transfers[transfer_id]
    loop.free_transfer = transfer.next
    loop.spare_transfers -= 1

    # The free list is already chained, so the transfer simply takes its first rows.
    transfer.request = loop.free_request
    loop.spare_requests -= len(requests)
    packets = 0
    first_memory = s.ports[port].chip * loop.memories_per_chip
    for row in range(len(requests)):
        request = s.requests[loop.free_request]
        loop.free_request = request.next
        request.memory = (first_memory + requests[row, 0]) % (loop.chips * loop.memories_per_chip)
        request.address = requests[row, 1]
        request.size_bytes = requests[row, 2]
        packets += ceil_div(request.size_bytes, loop.packet_bytes)

    transfer.next = NONE
    transfer.kind = kind
    transfer.op = op
    transfer.issuer = issuer_id
    transfer.port = port
    transfer.network = network
    transfer.gap_ps = gap_ps
    transfer.in_flight_limit = in_flight_limit
    transfer.tree = tree
    transfer.linked = linked
    transfer.signals = signals
    transfer.unissued_packets = packets
    transfer.unlanded_packets = packets
    answers_per_packet = s.branches[tree].receivers if kind == MULTICAST else 1
    transfer.answers_due = packets * answers_per_packet

    issuer = s.issuers[issuer_id]
    if issuer.first == NONE:
        issuer.first = transfer_id
        wheel.schedule(s, now_ps + gap_ps, ISSUER_READY, issuer_id)
    else:
        s.transfers[issuer.last].next = transfer_id
    issuer.last = transfer_id
    is_dram = s.memories[s.requests[transfer.request].memory].channel != NONE
    return int(transfer_id), int(packets), is_dram


@step
def _fetch_ahead(s: State) -> None:
    """Prefetches the next event's rows, or most of the loop's time would go to cache misses."""
    event = s.events[max(wheel.likely_next(s), 0)]
    prefetch(s.events[event.next])
    prefetch(s.lanes[event.subject])
    prefetch(s.links[event.link])
    prefetch(s.packets[event.packet])


@entry_point("the packet loop", int64, int64)
def advance(handle: int, until_ps: int) -> tuple[int, int, int, int, int]:
    """Handles events up to and including `until_ps`, or until one raises a signal.

    Returns the time reached, when the next event is due, and the signal (or 0) with its transfer
    and port.
    """
    s = state_of(handle)
    loop = s.loop[0]
    loop.signal = 0
    now_ps = 0
    handled = 0
    while True:
        next_ps = wheel.next_time_ps(s)
        if loop.spare_packets < PACKETS_PER_EVENT and not loop.signal:
            loop.signal = OUT_OF_PACKETS
        if loop.signal or next_ps > until_ps or handled == EVENTS_PER_CALL:
            return int(now_ps), int(next_ps), loop.signal, loop.signal_transfer, loop.signal_port
        now_ps = next_ps
        handled += 1
        kind, subject = wheel.pop(s)
        _fetch_ahead(s)
        if kind <= LINK_FREE:  # or `LANE_READY`; they share a branch so `arbitrate` is inlined once
            link_id = noc.request_link(s, subject, now_ps) if kind == LANE_READY else subject
            if link_id != NONE:
                noc.arbitrate(s, link_id, now_ps)
        elif kind == INBOX_READY:
            ports.accept(s, subject, now_ps)
        elif kind == PACKET_DONE:
            ports.complete(s, subject, now_ps)
        elif kind == CHANNEL_FREE:
            dram.serve(s, subject, now_ps)
        else:
            ports.issue(s, subject, now_ps)
