"""Models a DRAM channel as a bounded queue in front of banks that share one data bus.

Addresses run through a row, then across the banks, then to the next row. Rows stay open. The
controller opens a request's row while earlier data is still on the bus, so an activate is dated
as early as the request's arrival, its bank and the activate rate allow.
"""

from shardsim.compiling import step
from shardsim.hardware.loop.primitives import ceil_div
from shardsim.hardware.loop.state import (
    CHANNEL_FREE,
    NEVER,
    NONE,
    PACKET_DONE,
    WRITE,
    Bank,
    Channel,
    DramTiming,
    Packet,
    State,
)
from shardsim.hardware.loop.wheel import schedule, wake_all

MAX_OVERTAKES = 64  # so that a stream of row hits cannot starve an older request
_MIB_BYTES = 2**20


@step
def is_queue_full(s: State, channel_id: int) -> bool:
    return s.channels[channel_id].queued_bytes >= s.dram[0].queue_bytes


@step
def admit(s: State, packet_id: int, now_ps: int) -> None:
    """Adds a read or write to the back of its channel's queue."""
    packet, dram = s.packets[packet_id], s.dram[0]
    channel = s.channels[packet.channel]
    packet.ready_ps = now_ps
    packet.next = NONE
    _locate(dram, packet, packet.address)
    channel.queued_bytes += max(packet.size_bytes, dram.burst_bytes)
    if channel.first == NONE:
        channel.first = packet_id
        schedule(s, max(now_ps, channel.free_ps), CHANNEL_FREE, packet.channel)
    else:
        s.packets[channel.last].next = packet_id
    channel.last = packet_id


@step
def serve(s: State, channel_id: int, now_ps: int) -> None:
    """Gives the idle bus to the best queued request, and schedules its reply."""
    channel, dram = s.channels[channel_id], s.dram[0]
    packet_id = _take_best(s, channel, now_ps)
    packet = s.packets[packet_id]
    channel.queued_bytes -= max(packet.size_bytes, dram.burst_bytes)
    channel.requests += 1
    channel.users |= packet.op_bit
    address = packet.address - packet.address % dram.burst_bytes
    end = packet.address + packet.size_bytes
    while address < end:
        in_row_bytes = min(end - address, dram.row_bytes - address % dram.row_bytes)
        bursts = ceil_div(in_row_bytes, dram.burst_bytes)
        _locate(dram, packet, address)
        _move_bursts(s, channel, packet, bursts, now_ps)
        address += bursts * dram.burst_bytes

    traffic = s.ops[packet.op]
    traffic.dram_requests += 1
    if packet.kind == WRITE:
        channel.write_bytes += packet.size_bytes
        traffic.dram_write_bytes += packet.size_bytes
        reply_ps = max(channel.free_ps, packet.ready_ps + packet.stream_ps) + dram.write_latency_ps
    else:
        channel.read_bytes += packet.size_bytes
        traffic.dram_read_bytes += packet.size_bytes
        # Data streams out as it is read, so the reply's tail leaves with the last burst.
        loop = s.loop[0]
        stream_ps = packet.size_bytes // loop.flit_bytes * loop.cycle_ps
        reply_ps = max(channel.free_ps - stream_ps, now_ps) + dram.read_latency_ps
    schedule(s, reply_ps, PACKET_DONE, packet_id)
    if channel.first != NONE:
        schedule(s, channel.free_ps, CHANNEL_FREE, channel_id)
    wake_all(s, channel, now_ps)


@step
def _locate(dram: DramTiming, packet: Packet, address: int) -> None:
    """Sets a packet's bank and row to those that hold an address."""
    row_in_channel = address // dram.row_bytes
    packet.bank = packet.channel * dram.banks + row_in_channel % dram.banks
    packet.row = row_in_channel // dram.banks


@step
def _take_best(s: State, channel: Channel, now_ps: int) -> int:
    """Removes and returns the request that can start first. Ties go to row hits, then to age."""
    dram = s.dram[0]
    best, before_best, best_rank = channel.first, NONE, NEVER
    packet_id, before = channel.first, NONE
    # A rank is twice the start time, plus 1 for a row miss, so none can beat `2 * now_ps`.
    while packet_id != NONE and channel.overtakes < MAX_OVERTAKES and best_rank > 2 * now_ps:
        packet = s.packets[packet_id]
        bank = s.banks[packet.bank]
        bus_ps = max(now_ps, _bus_ready_ps(dram, channel, packet))
        start_ps = max(bus_ps, _row_ready_ps(dram, channel, bank, packet))
        rank = 2 * start_ps + (0 if bank.row == packet.row else 1)
        if rank < best_rank:
            best, before_best, best_rank = packet_id, before, rank
        packet_id, before = packet.next, packet_id
    if before_best == NONE:
        channel.first = s.packets[best].next
        channel.overtakes = 0
    else:
        s.packets[before_best].next = s.packets[best].next
        channel.overtakes += 1
    if best == channel.last:
        channel.last = before_best
    return best


@step
def _bus_ready_ps(dram: DramTiming, channel: Channel, packet: Packet) -> int:
    """Returns when the bus can carry a packet's data, after turning round if it must."""
    if packet.kind == WRITE:
        turns = not channel.writing and channel.bursts > 0
        return channel.free_ps + (dram.read_to_write_ps if turns else 0)
    return channel.free_ps + (dram.write_to_read_ps if channel.writing else 0)


@step
def _row_ready_ps(dram: DramTiming, channel: Channel, bank: Bank, packet: Packet) -> int:
    """Returns when a packet's row can be open, after closing the bank's other row if it must."""
    if bank.row == packet.row:
        return bank.open_ps
    closed_ps = max(packet.ready_ps, bank.close_ps) + (0 if bank.row == NONE else dram.precharge_ps)
    return max(closed_ps, channel.next_activate_ps) + dram.activate_ps


@step
def _move_bursts(s: State, channel: Channel, packet: Packet, bursts: int, now_ps: int) -> None:
    """Books the bus for bursts that lie in one row."""
    dram, bank = s.dram[0], s.banks[packet.bank]
    idle_ps = max(now_ps, channel.free_ps)
    bus_ps = max(now_ps, _bus_ready_ps(dram, channel, packet))
    if bus_ps >= channel.next_refresh_ps:
        bus_ps = max(bus_ps, _refresh(s, channel, packet.channel, bus_ps))
    row_ps = _row_ready_ps(dram, channel, bank, packet)
    if bank.row != packet.row:
        activated_ps = row_ps - dram.activate_ps
        bank.row = packet.row
        bank.open_ps = row_ps
        bank.close_ps = activated_ps + dram.row_open_ps
        channel.next_activate_ps = activated_ps + dram.activate_gap_ps
        channel.activates += 1
        s.ops[packet.op].activates += 1
    start_ps = max(bus_ps, row_ps)
    data_ps = ceil_div(bursts * dram.burst_bytes * dram.ps_per_mib, _MIB_BYTES)
    channel.free_ps = start_ps + data_ps
    channel.writing = packet.kind == WRITE
    recovery_ps = dram.write_recovery_ps if channel.writing else 0
    bank.close_ps = max(bank.close_ps, channel.free_ps + recovery_ps)
    channel.overhead_ps += bus_ps - idle_ps
    if row_ps > packet.ready_ps + dram.precharge_ps + dram.activate_ps:  # else it is only latency
        channel.row_wait_ps += start_ps - bus_ps
    channel.busy_ps += data_ps
    channel.bursts += bursts


@step
def _refresh(s: State, channel: Channel, channel_id: int, now_ps: int) -> int:
    """Closes every row for the latest refresh that was due, and returns when it is over."""
    dram = s.dram[0]
    due_ps = now_ps - now_ps % dram.refresh_interval_ps
    over_ps = max(due_ps, channel.free_ps) + dram.refresh_ps
    channel.next_refresh_ps = due_ps + dram.refresh_interval_ps
    for bank_id in range(channel_id * dram.banks, (channel_id + 1) * dram.banks):
        s.banks[bank_id].row = NONE
        s.banks[bank_id].close_ps = over_ps
    return over_ps
