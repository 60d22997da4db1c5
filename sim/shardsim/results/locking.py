"""Lets one thread of one process at a time write to a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shardsim.config.errors import InputError

_LOCK_FILE = ".shardsim.lock"
_PATIENCE_S = 5  # enough for a save to end, but not for a sweep


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds a folder's lock, which the operating system frees if the process dies."""
    import filelock  # here, since it would slow the commands that write nothing

    path = folder / _LOCK_FILE
    try:
        held = filelock.FileLock(path).acquire(timeout=_PATIENCE_S)
    except filelock.Timeout:
        problem = f"another run or sweep is writing to {folder}"
        raise InputError(problem, "wait until it ends, or choose another folder") from None
    with held:
        try:
            yield
        finally:
            # This is safe only while the lock is held: filelock then sees that the file it waited
            # for is gone, and makes another. On Windows it removes the file itself.
            if os.name == "posix":
                with suppress(OSError):
                    path.unlink()
