"""Handles the two ends of a transfer: issuing its packets, and answering them.

A read is a header alone, answered with data. A write or multicast carries data, and each receiver
answers with its own acknowledgement. A transfer is finished when every answer is back.
"""

from shardsim.compiling import step
from shardsim.hardware.loop import dram
from shardsim.hardware.loop.noc import dequeue, enqueue, free_packet, is_full, new_packet
from shardsim.hardware.loop.primitives import ceil_div
from shardsim.hardware.loop.state import (
    ACK,
    DATA,
    FINISHED,
    INBOX_READY,
    ISSUED,
    ISSUER_READY,
    LANDED,
    MULTICAST,
    NONE,
    OP_BITS,
    PACKET_DONE,
    READ,
    Packet,
    State,
    TransferState,
)
from shardsim.hardware.loop.wheel import park, schedule, wake_first


@step
def issue(s: State, issuer_id: int, now_ps: int) -> None:
    """Sends an issuer's next packet, or parks the issuer on whatever holds that up."""
    issuer = s.issuers[issuer_id]
    transfer_id = issuer.first
    transfer = s.transfers[transfer_id]
    outbox_id = s.ports[transfer.port].outbox
    if issuer.in_flight >= transfer.in_flight_limit:
        park(s, issuer, ISSUER_READY, issuer_id)
        return
    if transfer.kind == MULTICAST and transfer.claims == 0:
        taken = _first_taken_link(s, transfer.tree)
        if taken != NONE:
            park(s, s.links[taken], ISSUER_READY, issuer_id)
            return
        _reserve(s, transfer)
    if is_full(s.lanes[outbox_id]):
        park(s, s.lanes[outbox_id], ISSUER_READY, issuer_id)
        return
    if transfer.kind == MULTICAST and s.lanes[outbox_id].drained_ps > now_ps:
        # A multicast is issued only once the packet before has left the port.
        schedule(s, s.lanes[outbox_id].drained_ps, ISSUER_READY, issuer_id)
        wake_first(s, s.lanes[outbox_id], now_ps)  # another issuer may use the room meanwhile
        return

    packet_id = _cut_packet(s, transfer_id)
    packet = s.packets[packet_id]
    packet.ready_ps = now_ps
    answers = 1
    if transfer.kind == MULTICAST:
        answers = s.branches[transfer.tree].receivers
        packet.ready_ps += transfer.reserve_ps
        transfer.reserve_ps = 0
        transfer.claims -= 1
    issuer.in_flight += answers
    s.loop[0].sent_bytes += packet.size_bytes * answers
    s.ops[transfer.op].noc_bytes += packet.size_bytes
    enqueue(s, outbox_id, packet_id)

    if transfer.unissued_packets == 0:
        _signal(s, transfer_id, ISSUED, transfer.port)
        issuer.first = transfer.next
    if issuer.first != NONE:
        schedule(s, now_ps + s.transfers[issuer.first].gap_ps, ISSUER_READY, issuer_id)


@step
def accept(s: State, inbox_id: int, now_ps: int) -> None:
    """Hands the read or write at the front of a port's inbox to its memory, if that has room."""
    packet_id = s.lanes[inbox_id].first
    packet = s.packets[packet_id]
    port = s.ports[packet.to_port]
    if is_full(s.lanes[port.replies]):
        park(s, s.lanes[port.replies], INBOX_READY, inbox_id)
    elif packet.channel == NONE:
        dequeue(s, inbox_id, now_ps, packet.flits * s.loop[0].cycle_ps)
        schedule(s, now_ps + packet.stream_ps + s.loop[0].l1_latency_ps, PACKET_DONE, packet_id)
    elif dram.is_queue_full(s, packet.channel):
        park(s, s.channels[packet.channel], INBOX_READY, inbox_id)
    else:
        gap_ps = s.dram[0].read_gap_ps if packet.kind == READ else s.dram[0].write_gap_ps
        port.request_ps += gap_ps
        dequeue(s, inbox_id, now_ps, max(gap_ps, packet.flits * s.loop[0].cycle_ps))
        dram.admit(s, packet_id, now_ps)


@step
def complete(s: State, packet_id: int, now_ps: int) -> None:
    """Turns a request that has been carried out into its answer, or retires an answer."""
    packet, loop = s.packets[packet_id], s.loop[0]
    transfer_id = packet.transfer
    transfer = s.transfers[transfer_id]
    loop.received_bytes += packet.payload_bytes
    if packet.kind >= DATA:  # an answer
        free_packet(s, packet_id)
        issuer = s.issuers[transfer.issuer]
        issuer.in_flight -= 1
        if issuer.parked != NONE:  # it starts on its next request only now that there is room
            wake_first(s, issuer, now_ps + s.transfers[issuer.first].gap_ps)
        transfer.answers_due -= 1
        if transfer.answers_due == 0:
            _signal(s, transfer_id, FINISHED, transfer.port)
            transfer.next = loop.free_transfer
            loop.free_transfer = transfer_id
            loop.spare_transfers += 1
        return

    port_id = packet.to_port
    if packet.kind == MULTICAST:
        port_id = s.branches[packet.branch].port
        if packet.ends_transfer and s.branches[packet.branch].listens:
            _signal(s, transfer_id, LANDED, port_id)
    else:
        transfer.unlanded_packets -= 1
        if transfer.unlanded_packets == 0:
            _signal(s, transfer_id, LANDED, port_id)
    if packet.kind == READ:
        _set_payload(s, packet, DATA, packet.size_bytes)
        if packet.channel == NONE:
            packet.stream_ps = max(packet.link_ps, packet.flits * loop.read_flit_ps)
    else:
        _set_payload(s, packet, ACK, 0)
    _set_destination(s, packet, transfer.port)
    packet.ready_ps = now_ps
    enqueue(s, s.ports[port_id].replies, packet_id)


@step
def _cut_packet(s: State, transfer_id: int) -> int:
    """Returns a new packet for as much of the transfer's next request as one can hold."""
    transfer, loop = s.transfers[transfer_id], s.loop[0]
    request_id = transfer.request
    request = s.requests[request_id]
    memory = s.memories[request.memory]
    packet_id = new_packet(s)
    packet = s.packets[packet_id]
    packet.transfer = transfer_id
    packet.op = transfer.op
    packet.op_bit = 1 << (transfer.op % OP_BITS)
    _set_destination(s, packet, memory.other_port if transfer.network else memory.port)
    packet.channel = memory.channel
    packet.branch = transfer.tree
    packet.address = request.address
    packet.size_bytes = min(request.size_bytes, loop.packet_bytes)
    payload_bytes = 0 if transfer.kind == READ else packet.size_bytes
    _set_payload(s, packet, transfer.kind, payload_bytes)
    transfer.unissued_packets -= 1
    packet.ends_transfer = transfer.unissued_packets == 0
    request.address += packet.size_bytes
    request.size_bytes -= packet.size_bytes
    if request.size_bytes == 0:
        transfer.request = request.next
        request.next = loop.free_request
        loop.free_request = request_id
        loop.spare_requests += 1
    return packet_id


@step
def _set_destination(s: State, packet: Packet, port: int) -> None:
    packet.to_port = port
    packet.to_chip = s.ports[port].chip
    packet.to_router = s.ports[port].router


@step
def _set_payload(s: State, packet: Packet, kind: int, payload_bytes: int) -> None:
    """Sets a packet's kind and payload, and the flits and times that follow from them."""
    loop = s.loop[0]
    packet.kind = kind
    packet.payload_bytes = payload_bytes
    packet.flits = max(1, loop.header_flits + ceil_div(payload_bytes, loop.flit_bytes))
    packet.link_ps = packet.flits * loop.link_flit_ps
    packet.stream_ps = packet.link_ps


@step
def _first_taken_link(s: State, tree: int) -> int:
    """Returns a link that keeps a multicast tree from being reserved, or `NONE`."""
    for branch in range(tree, tree + s.branches[tree].tree_size):
        link_id = s.branches[branch].link
        link = s.links[link_id]
        # A tree may renew its own reservation, but not past another that is waiting.
        if link.tree != NONE and (link.tree != tree or link.parked != NONE):
            return link_id
    return NONE


@step
def _reserve(s: State, transfer: TransferState) -> None:
    """Reserves every link of a multicast's tree: for all its packets if linked, or for one."""
    root = s.branches[transfer.tree]
    transfer.claims = transfer.unissued_packets if transfer.linked else 1
    transfer.reserve_ps = root.reserve_ps
    for branch in range(transfer.tree, transfer.tree + root.tree_size):
        link = s.links[s.branches[branch].link]
        link.tree = transfer.tree
        link.claims += transfer.claims


@step
def _signal(s: State, transfer_id: int, signal: int, port: int) -> None:
    """Makes the loop stop and return a signal, if the transfer subscribes to it."""
    if s.transfers[transfer_id].signals & signal:
        loop = s.loop[0]
        loop.signal = signal
        loop.signal_transfer = transfer_id
        loop.signal_port = port
