"""SimPy's environment, in whole picoseconds, with a short path for the events that kernels use."""

from heapq import heappop, heappush

import simpy
from simpy.events import NORMAL


class Clock(simpy.Environment):
    """The only class that touches SimPy's private fields."""

    def __init__(self) -> None:
        self.now_ps = 0
        super().__init__()
        self.queue = self._queue  # a heap, whose entries start with their time
        # A process that yields this goes straight on, at no cost to the event queue.
        self.already = self.fire(self.event())
        self.step()

    @property
    def _now(self) -> int:
        return self.now_ps

    @_now.setter
    def _now(self, time_ps: int) -> None:
        self.now_ps = time_ps

    def fire(self, event: simpy.Event, delay_ps: int = 0) -> simpy.Event:
        """Makes an event succeed after a delay."""
        event._ok, event._value = True, None
        heappush(self.queue, (self.now_ps + delay_ps, NORMAL, next(self._eid), event))
        return event

    def step(self) -> None:
        self.now_ps, _, _, event = heappop(self.queue)  # type: ignore[assignment]
        callbacks, event.callbacks = event.callbacks, None  # type: ignore[assignment]
        for callback in callbacks:
            callback(event)
        if not event._ok:
            raise event._value
