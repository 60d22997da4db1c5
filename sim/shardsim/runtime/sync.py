"""What kernels wait on: semaphores, ring buffers and job queues."""

from collections import deque
from typing import Generic, TypeVar

import simpy

from shardsim.hardware.clock import Clock

Job = TypeVar("Job")


class Semaphore:
    """A semaphore is a counter whose takers are served in order."""

    def __init__(self, clock: Clock, count: int = 0) -> None:
        self._clock = clock
        self._count = count
        self._takers: deque[tuple[int, simpy.Event]] = deque()

    def take(self, amount: int = 1) -> simpy.Event:
        """Fires once `amount` has been taken off the count."""
        if self._count >= amount and not self._takers:
            self._count -= amount
            return self._clock.already
        event = simpy.Event(self._clock)
        self._takers.append((amount, event))
        return event

    def give(self, amount: int = 1) -> None:
        self._count += amount
        while self._takers and self._count >= self._takers[0][0]:
            amount, event = self._takers.popleft()
            self._count -= amount
            event.succeed()


class RingBuffer:
    """A producer reserves and pushes slots of a core's memory; a consumer awaits and pops them."""

    def __init__(self, clock: Clock, slots: int) -> None:
        self.slots = slots
        self._empty = Semaphore(clock, slots)
        self._full = Semaphore(clock)
        self.reserve = self._empty.take
        self.push = self._full.give
        self.front = self._full.take
        self.pop = self._empty.give


class JobQueue(Generic[Job]):
    """A job queue gives each job to whichever worker is free first."""

    def __init__(self, clock: Clock) -> None:
        self._jobs: deque[Job] = deque()
        self._available = Semaphore(clock)
        self.has_job = self._available.take

    def put(self, job: Job) -> None:
        self._jobs.append(job)
        self._available.give()

    def close(self, workers: int) -> None:
        """Lets each worker find the queue empty, once the jobs are gone."""
        self._available.give(workers)

    def get(self) -> Job | None:
        """Returns the next job, or None if there are no more. `has_job()` must have fired."""
        return self._jobs.popleft() if self._jobs else None
