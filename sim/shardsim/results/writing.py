"""Writes a set of files so that a failure leaves the earlier set whole."""

import errno
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from shardsim.config.errors import InputError
from shardsim.results.locking import locked

Writer = Callable[[BinaryIO], object]

_DRAFT = re.compile(r"\.shardsim-[0-9a-f]{16}\.tmp")
_EARLIER_DRAFT = re.compile(r"\.(?P<name>.+)\.[0-9]+\.tmp")  # as version 0.1.0 named them
_LONGEST_NAME_BYTES = 250  # most file systems allow 255
_NO_ROOM = "free some space there, or choose a folder on another disk"
_FIXES = {
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: _NO_ROOM,
    errno.ENAMETOOLONG: "choose a shorter name",
}


def content_writer(content: bytes) -> Writer:
    return lambda file: file.write(content)


def file_name(text: str) -> str:
    """Returns as much of the text's start as fits in the name of a file, with room for a suffix."""
    return text.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")


def check_folder(folder: Path) -> None:
    """Refuses a folder that could not be written, without making it."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        reason = "is read-only" if existing.is_dir() else "is not a folder"
        raise InputError(f"cannot write to {folder}: {existing} {reason}", "choose another folder")


def write_files(folder: Path, writers: Mapping[str, Writer], stale: Sequence[str] = ()) -> None:
    """Claims a folder, clears what a killed save left there, and does `replace_files`."""
    with claimed(folder):
        remove_drafts(folder, lambda name: name in writers or name in stale)
        replace_files(folder, writers, stale)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes a folder, and keeps all other writers out of it."""
    check_folder(folder)
    with ExitStack() as stack:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(folder))
        yield


def remove_drafts(folder: Path, is_ours: Callable[[str], object]) -> None:
    """Removes the temporary files of killed runs from a claimed folder.

    Other programs name theirs as version 0.1.0 did, so such a file goes only if `is_ours` accepts
    the name that it was to get.
    """
    for path in folder.glob(".*.tmp"):
        earlier = _EARLIER_DRAFT.fullmatch(path.name)
        if path.is_file() and (
            is_ours(earlier["name"]) if earlier else _DRAFT.fullmatch(path.name)
        ):
            with writing_to(path):
                path.unlink()


def replace_files(folder: Path, writers: Mapping[str, Writer], stale: Sequence[str] = ()) -> None:
    """Writes a set of files into a claimed folder, and replaces none until all are written.

    The `stale` files leave in their order, and then the new ones arrive in theirs. So a file that
    is the first to leave and the last to arrive never stands beside a part of a set.
    """
    leaving = {folder / name: _draft(folder) for name in stale if (folder / name).is_file()}
    arriving = {folder / name: _draft(folder) for name in writers}
    try:
        for (path, draft), write in zip(arriving.items(), writers.values(), strict=True):
            with writing_to(path), draft.open("xb") as file:
                if path.is_dir():
                    raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
                write(file)
                file.flush()
                os.fsync(file.fileno())
        with ExitStack() as undo:
            for path, draft in leaving.items():
                undo.callback(_put_back, draft, path)
                with writing_to(path):
                    path.replace(draft)
            for path, draft in arriving.items():
                if not path.exists():
                    undo.callback(path.unlink, missing_ok=True)
                with writing_to(path):
                    draft.replace(path)
            undo.pop_all()
    finally:
        for draft in (*leaving.values(), *arriving.values()):
            draft.unlink(missing_ok=True)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Gives an `OSError` the path that could not be written, and a note of what to do."""
    try:
        yield
    except OSError as error:
        named = OSError(error.errno, error.strerror or str(error), str(path))
        named.add_note(f"  fix: {_FIXES.get(error.errno or 0, 'choose another folder')}")
        raise named from error


def _put_back(draft: Path, path: Path) -> None:
    if draft.exists():
        draft.replace(path)


def _draft(folder: Path) -> Path:
    return folder / f".shardsim-{os.urandom(8).hex()}.tmp"
