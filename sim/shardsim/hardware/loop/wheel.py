"""Queues the loop's events on a timing wheel, in order of time and then of submission.

Each slot is a sorted list. An event more than one turn ahead shares a slot with nearer ones and
sorts behind them, so there is no overflow list.
"""

from shardsim.compiling import step
from shardsim.hardware.loop.primitives import lowest_bit
from shardsim.hardware.loop.state import (
    NEVER,
    NONE,
    SLOTS_PER_WORD,
    Channel,
    Issuer,
    Lane,
    Link,
    State,
    WheelEvent,
)


@step
def schedule(s: State, time_ps: int, kind: int, subject: int) -> WheelEvent:
    """Queues a new event behind all others that are due by then, and returns it."""
    event_id = _new_event(s, kind, subject)
    _insert(s, event_id, time_ps)
    return s.events[event_id]


@step
def next_time_ps(s: State) -> int:
    """Returns when the first event is due, or `NEVER`, and moves the cursor to its slot."""
    loop = s.loop[0]
    if loop.scheduled_events == 0:
        return NEVER
    turn_end = loop.cursor + loop.slot_mask
    while True:
        if loop.cursor > turn_end:  # rather than go round and round through idle time
            loop.cursor = _earliest_ps(s) >> loop.slot_shift
            turn_end = loop.cursor
        position = loop.cursor & loop.slot_mask
        offset = position & (SLOTS_PER_WORD - 1)
        ahead = s.used_slots[position // SLOTS_PER_WORD].bits >> offset
        if ahead == 0:
            loop.cursor += SLOTS_PER_WORD - offset
            continue
        skipped = lowest_bit(ahead)
        loop.cursor += skipped
        time_ps = s.events[s.slots[position + skipped].first].time_ps
        if time_ps >> loop.slot_shift == loop.cursor:
            return time_ps
        loop.cursor += 1


@step
def _earliest_ps(s: State) -> int:
    """Returns when the first event is due, by looking at every slot in use."""
    earliest_ps = NEVER
    for word in range((s.loop[0].slot_mask + 1) // SLOTS_PER_WORD):
        bits = s.used_slots[word].bits
        while bits:
            slot = s.slots[word * SLOTS_PER_WORD + lowest_bit(bits)]
            earliest_ps = min(earliest_ps, s.events[slot.first].time_ps)
            bits &= bits - 1  # clears the lowest set bit
    return earliest_ps


@step
def pop(s: State) -> tuple[int, int]:
    """Removes the event that `next_time_ps` found, and returns its kind and subject."""
    loop = s.loop[0]
    position = loop.cursor & loop.slot_mask
    slot = s.slots[position]
    event_id = slot.first
    event = s.events[event_id]
    slot.first = event.next
    if slot.first == NONE:
        slot.last = NONE
        s.used_slots[position // SLOTS_PER_WORD].bits &= ~(1 << (position & (SLOTS_PER_WORD - 1)))
    else:
        s.events[slot.first].previous = NONE
    event.next = loop.free_event
    loop.free_event = event_id
    loop.scheduled_events -= 1
    return event.kind, event.subject


@step
def likely_next(s: State) -> int:
    """Returns an event that is probably the next to be due, or `NONE`."""
    loop = s.loop[0]
    position = loop.cursor & loop.slot_mask
    ahead = s.used_slots[position // SLOTS_PER_WORD].bits >> (position & (SLOTS_PER_WORD - 1))
    # The extra bit gives some slot to guess at if the rest of this word is empty.
    skipped = lowest_bit(ahead | (1 << SLOTS_PER_WORD))
    return s.slots[(position + skipped) & loop.slot_mask].first


@step
def park(s: State, holder: Lane | Link | Channel | Issuer, kind: int, subject: int) -> None:
    """Sets an event aside until `holder` is woken.

    Parked events form a circular list, and `holder.parked` is the newest of them.
    """
    event_id = _new_event(s, kind, subject)
    if holder.parked == NONE:
        s.events[event_id].next = event_id
    else:
        s.events[event_id].next = s.events[holder.parked].next
        s.events[holder.parked].next = event_id
    holder.parked = event_id


@step
def wake_first(s: State, holder: Lane | Link | Channel | Issuer, now_ps: int) -> None:
    """Schedules the event that has been parked on `holder` for longest, if there is one."""
    if holder.parked != NONE:
        first = s.events[holder.parked].next
        if first == holder.parked:
            holder.parked = NONE
        else:
            s.events[holder.parked].next = s.events[first].next
        _insert(s, first, now_ps)


@step
def wake_all(s: State, holder: Lane | Link | Channel | Issuer, now_ps: int) -> None:
    """Schedules every event that is parked on `holder`, oldest first."""
    while holder.parked != NONE:
        wake_first(s, holder, now_ps)


@step
def _new_event(s: State, kind: int, subject: int) -> int:
    loop = s.loop[0]
    event_id = loop.free_event
    event = s.events[event_id]
    loop.free_event = event.next
    event.kind = kind
    event.subject = subject
    return event_id


@step
def _insert(s: State, event_id: int, time_ps: int) -> None:
    """Links an event into its slot, behind all events that are due no later."""
    loop = s.loop[0]
    loop.scheduled_events += 1
    loop.cursor = min(loop.cursor, time_ps >> loop.slot_shift)
    position = (time_ps >> loop.slot_shift) & loop.slot_mask
    s.used_slots[position // SLOTS_PER_WORD].bits |= 1 << (position & (SLOTS_PER_WORD - 1))
    slot = s.slots[position]
    before, after = slot.last, NONE
    while before != NONE and s.events[before].time_ps > time_ps:
        before, after = s.events[before].previous, before
    event = s.events[event_id]
    event.time_ps = time_ps
    event.previous = before
    event.next = after
    if before == NONE:
        slot.first = event_id
    else:
        s.events[before].next = event_id
    if after == NONE:
        slot.last = event_id
    else:
        s.events[after].previous = event_id
