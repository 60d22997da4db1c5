"""The memory of the host, on which the simulator itself runs."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from shardsim.config.errors import CapacityError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_BYTES = 64 * 2**30  # for a system that reports no size


def check_host_memory(what: str, needed_bytes: int, fix: str) -> None:
    """Raises `CapacityError` if `what` needs more memory than the host has."""
    if needed_bytes > host_bytes():
        raise CapacityError(
            f"{what} would take about {needed_bytes / 2**30:,.1f} GiB of host memory, and this "
            f"machine has {host_bytes() / 2**30:,.1f} GiB",
            fix,
        )


@cache
def host_bytes() -> int:
    """Returns the host's physical memory, or its container's limit if that is lower."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits, default=_ASSUMED_BYTES)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pauses the collector, for work that makes many objects and hardly any cycles of them.

    The collector would walk all the living ones again and again, which grows faster than the work.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
