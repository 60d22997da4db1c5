"""Moves packets from lane to lane over links.

A packet's head goes on as soon as it arrives (cut-through), while the link stays busy until its
tail is across. A link serves its input lanes round-robin, and only a packet whose lane ahead has
room. A lane with any room takes a whole packet, so one longer than the buffer still fits.

Where lanes share a link flit by flit, that matters most to a request, an acknowledgement or a flag.
So a packet that short may pass one that is bound for another lane, and delays it by its own length.

No cycle of full lanes can form. Replies have their own lanes and are always consumed; a packet
changes lane at a ring's dateline; packets leaving a chip keep apart from those arriving; and a
multicast has its whole tree to itself before it starts.
"""

from shardsim.compiling import step
from shardsim.hardware.loop.primitives import copy_row, lowest_bit
from shardsim.hardware.loop.state import (
    ACK,
    BRANCH_INPUT,
    CHIPS,
    DATA,
    LEAVING_CHIP,
    LINK_FREE,
    MULTICAST,
    NONE,
    PACKET_DONE,
    PAST_DATELINE,
    REPLY_LANE,
    ROUTER_TO_PORT,
    Lane,
    Link,
    Packet,
    State,
)
from shardsim.hardware.loop.wheel import schedule, wake_all, wake_first


@step
def new_packet(s: State) -> int:
    """Takes a packet off the free list, and returns its row."""
    loop = s.loop[0]
    packet_id = loop.free_packet
    loop.free_packet = s.packets[packet_id].next
    loop.spare_packets -= 1
    return packet_id


@step
def free_packet(s: State, packet_id: int) -> None:
    """Puts a packet back on the free list."""
    loop = s.loop[0]
    s.packets[packet_id].next = loop.free_packet
    loop.free_packet = packet_id
    loop.spare_packets += 1


@step
def is_full(lane: Lane) -> bool:
    return lane.flits >= lane.capacity_flits


@step
def enqueue(s: State, lane_id: int, packet_id: int) -> None:
    """Adds a packet to the back of a lane, whether or not the lane is full."""
    lane, packet = s.lanes[lane_id], s.packets[packet_id]
    packet.next = NONE
    lane.flits += packet.flits
    if lane.first == NONE:
        lane.first = packet_id
        _route_front(s, lane_id, lane, packet)
    else:
        s.packets[lane.last].next = packet_id
    lane.last = packet_id


@step
def dequeue(s: State, lane_id: int, now_ps: int, drain_ps: int) -> None:
    """Takes a lane's first packet out over `drain_ps`, and wakes whatever waited for room."""
    lane = s.lanes[lane_id]
    packet = s.packets[lane.first]
    was_full = is_full(lane)
    lane.flits -= packet.flits
    lane.first = packet.next
    lane.drained_ps = now_ps + drain_ps
    if lane.first != NONE:
        _route_front(s, lane_id, lane, s.packets[lane.first])
    if was_full and not is_full(lane):
        if lane.feeder != NONE:
            _wake_link(s, lane.feeder, now_ps)
        wake_first(s, lane, now_ps)


@step
def _route_front(s: State, lane_id: int, lane: Lane, packet: Packet) -> None:
    """Routes the packet that has come to a lane's front, and schedules its try to leave."""
    event = schedule(s, max(packet.ready_ps, lane.drained_ps), lane.event_kind, lane_id)
    event.packet = lane.first
    if packet.kind == MULTICAST:
        event.link = lane.exit
        lane.next_link = lane.exit
        lane.next_lane = NONE
        return
    loop = s.loop[0]
    lane_offset = REPLY_LANE if packet.kind >= DATA else 0
    if packet.to_chip == lane.chip:
        link_id = s.routes[packet.to_router * (loop.hub + 1) + lane.router].link
    elif lane.router == loop.hub:
        link_id = s.chip_routes[packet.to_chip * loop.chips + lane.chip].link
    else:
        link_id = s.routes[loop.hub * (loop.hub + 1) + lane.router].link
        lane_offset += LEAVING_CHIP
    lane.next_link = lane.exit if lane.exit != NONE else link_id + lane.chip * loop.links_per_chip
    event.link = lane.next_link
    link = s.links[lane.next_link]
    if link.wraps | (link.ring == lane.ring):  # `or` would branch, which slows the loop by 5%
        lane_offset += PAST_DATELINE
    lane.next_lane = link.first_lane + lane_offset


@step
def request_link(s: State, lane_id: int, now_ps: int) -> int:
    """Asks for the link that a lane's first packet needs. Returns it if idle, or else `NONE`."""
    lane = s.lanes[lane_id]
    link_id = lane.next_link
    link = s.links[link_id]
    if link.free_ps <= now_ps and not link.awake:
        link.waiting |= 1 << lane.input
        return link_id
    if _can_pass(s, link, lane, now_ps):
        _cross(s, link_id, lane_id, now_ps)
    else:
        link.waiting |= 1 << lane.input
        _wake_link(s, link_id, now_ps)
    return NONE


@step
def _can_pass(s: State, link: Link, lane: Lane, now_ps: int) -> bool:
    """Returns whether a lane's first packet can slip between the flits of the one on a link."""
    packet, loop = s.packets[lane.first], s.loop[0]
    return (
        (loop.passing_kinds >> packet.kind) & 1 == 1
        and packet.flits <= loop.header_flits + 1
        and now_ps < link.passable_until_ps
        and lane.next_lane != link.granted_lane
        and link.joins != CHIPS
        and not is_full(s.lanes[lane.next_lane])
    )


@step
def arbitrate(s: State, link_id: int, now_ps: int) -> None:
    """Grants an idle link to the next input in turn whose packet has room ahead."""
    link = s.links[link_id]
    link.awake = 0
    candidates = link.waiting
    if link.free_ps > now_ps:  # packets that passed have held it up
        _wake_link(s, link_id, now_ps)
        return
    while candidates:
        in_turn = (candidates >> link.turn) << link.turn  # without the inputs before `turn`
        bit = lowest_bit(in_turn if in_turn else candidates)
        lane_id = link.branch_lane if bit == BRANCH_INPUT else link.first_input + bit
        if _has_room_ahead(s, s.lanes[lane_id]):
            link.waiting ^= 1 << bit
            link.turn = bit + 1
            link.granted_lane = s.lanes[lane_id].next_lane
            _cross(s, link_id, lane_id, now_ps)
            link.passable_until_ps = link.free_ps
            _wake_link(s, link_id, now_ps)
            return
        candidates ^= 1 << bit


@step
def _wake_link(s: State, link_id: int, now_ps: int) -> None:
    """Schedules a link's next arbitration, if a packet waits for it and none is scheduled."""
    link = s.links[link_id]
    if link.waiting and not link.awake:
        link.awake = 1
        schedule(s, max(now_ps, link.free_ps), LINK_FREE, link_id).link = link_id


@step
def _has_room_ahead(s: State, lane: Lane) -> bool:
    """Returns whether every lane that a lane's first packet goes to next has room."""
    if lane.next_lane != NONE:
        return not is_full(s.lanes[lane.next_lane])
    branch = s.branches[s.packets[lane.first].branch]
    for child in range(branch.first_child, branch.first_child + branch.children):
        if is_full(s.lanes[s.links[s.branches[child].link].branch_lane]):
            return False
    return True


@step
def _cross(s: State, link_id: int, lane_id: int, now_ps: int) -> None:
    """Moves a lane's first packet over a link, into the next lane or to its port."""
    link, lane = s.links[link_id], s.lanes[lane_id]
    packet_id, next_lane = lane.first, lane.next_lane
    packet = s.packets[packet_id]
    busy_ps = _occupy(s, link, packet, now_ps)
    # A port's own queue empties no faster than its memory supplies the data.
    dequeue(s, lane_id, now_ps, packet.stream_ps if lane.feeder == NONE else busy_ps)
    packet.ready_ps = now_ps + link.latency_ps
    if link.joins == CHIPS:  # slower than the NoC beyond it, so it cannot cut through
        packet.ready_ps += busy_ps
    if packet.kind == MULTICAST:
        link.claims -= 1
        if link.claims == 0:
            link.tree = NONE
            wake_all(s, link, now_ps)
    if link.joins == ROUTER_TO_PORT and packet.kind >= MULTICAST:
        # A port never refuses a multicast or an answer, so these skip its inbox.
        schedule(s, packet.ready_ps + packet.stream_ps, PACKET_DONE, packet_id)
    elif packet.kind == MULTICAST:
        _fork(s, link_id, packet_id)
    else:
        enqueue(s, next_lane, packet_id)


@step
def _occupy(s: State, link: Link, packet: Packet, now_ps: int) -> int:
    """Books a link for a packet, counts the traffic, and returns how long the link is busy."""
    loop = s.loop[0]
    busy_ps = packet.link_ps
    if link.joins == CHIPS:
        wire_bytes = packet.payload_bytes + loop.chip_link_header_bytes
        busy_ps = ((wire_bytes * loop.chip_link_ps_per_mib) >> 20) + 1  # 2**20 bytes to a MiB
        s.ops[packet.op].chip_link_bytes += packet.payload_bytes
    else:
        s.ops[packet.op].noc_flit_hops += packet.flits
    link.free_ps = max(link.free_ps, now_ps) + busy_ps
    link.busy_ps += busy_ps
    link.flits += packet.flits
    link.payload_bytes += packet.payload_bytes
    link.packets += 1
    link.users |= packet.op_bit
    link.acks += 1 if packet.kind == ACK else 0
    return busy_ps


@step
def _fork(s: State, link_id: int, packet_id: int) -> None:
    """Replaces a multicast packet with one copy for each branch that leaves this router."""
    branch = s.branches[s.packets[packet_id].branch]
    for child in range(branch.first_child, branch.first_child + branch.children):
        copy_id = new_packet(s)
        copy_row(s.packets, copy_id, packet_id)
        s.packets[copy_id].branch = child
        lane_id = s.links[s.branches[child].link].branch_lane
        s.lanes[lane_id].feeder = link_id
        enqueue(s, lane_id, copy_id)
    free_packet(s, packet_id)
