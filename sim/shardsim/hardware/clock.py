"""Keeps simulated time, in whole picoseconds, for SimPy and the packet loop alike."""

from heapq import heappop, heappush
from itertools import count

import simpy
from simpy.core import Infinity, SimTime
from simpy.events import NORMAL, EventPriority


class Clock(simpy.Environment):
    """This SimPy environment opens its time and event queue to the code that drives it.

    The packet loop moves `now_ps` forward between SimPy's events, which SimPy's own clock does not
    allow. Events run in SimPy's order: by time, then priority, then when they were scheduled.
    """

    def __init__(self) -> None:
        super().__init__()
        self.now_ps = 0
        # A heap of (time in ps, priority, sequence number, event).
        self.queue: list[tuple[SimTime, EventPriority, int, simpy.Event]] = []
        self._sequence_numbers = count()
        # This event has already fired, so a process that yields it goes on without queueing.
        self.already = self.event().succeed()
        self.step()

    @property
    def now(self) -> int:
        """Returns the current time in picoseconds."""
        return self.now_ps

    def fire(self, event: simpy.Event, delay_ps: int) -> simpy.Event:
        """Makes an event succeed after a delay, and returns it."""
        # `succeed` takes no delay and schedules for the current time, so it is shown a later one.
        now_ps = self.now_ps
        self.now_ps = now_ps + delay_ps
        event.succeed()
        self.now_ps = now_ps
        return event

    def schedule(
        self, event: simpy.Event, priority: EventPriority = NORMAL, delay: SimTime = 0
    ) -> None:
        """Queues an event to run `delay` picoseconds from now."""
        heappush(self.queue, (self.now_ps + delay, priority, next(self._sequence_numbers), event))

    def peek(self) -> SimTime:
        """Returns when the next event is due, or infinity if there is none."""
        return self.queue[0][0] if self.queue else Infinity

    def step(self) -> None:
        """Runs the next event's callbacks, and raises its exception if it has failed."""
        self.now_ps, _, _, event = heappop(self.queue)  # type: ignore[assignment]
        # To SimPy, an event whose callbacks are None has been processed.
        callbacks, event.callbacks = event.callbacks, None  # type: ignore[assignment]
        for callback in callbacks:
            callback(event)
        if not event.ok:
            raise event.value  # type: ignore[misc]
