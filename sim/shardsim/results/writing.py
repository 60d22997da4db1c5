"""Writes a set of files so that a failure leaves the earlier set whole."""

import errno
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

from shardsim.config.errors import InputError

Writer = Callable[[BinaryIO], object]


def content_writer(content: bytes) -> Writer:
    return lambda file: file.write(content)


def check_folder(folder: Path) -> None:
    """Refuses a folder that could not be written, without making it."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        reason = "is read-only" if existing.is_dir() else "is not a folder"
        raise InputError(f"cannot write to {folder}: {existing} {reason}", "choose another folder")


def write_files(folder: Path, writers: Mapping[str, Writer], stale: Iterable[str] = ()) -> None:
    """Writes a set of files, and replaces none until all are written.

    Then it removes the `stale` files that were not rewritten.
    """
    check_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    drafts = {name: folder / f".{name}.{os.getpid()}.tmp" for name in writers}
    try:
        for name, write in writers.items():
            if (folder / name).is_dir():
                raise IsADirectoryError(errno.EISDIR, "Is a directory", str(folder / name))
            with drafts[name].open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
        for name, draft in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
    for name in set(stale) - set(writers):
        (folder / name).unlink(missing_ok=True)
