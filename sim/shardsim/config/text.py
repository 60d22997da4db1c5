"""The one place where a file's bytes become text."""

import codecs
import os
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from shardsim.config.errors import CapacityError, InputError

MAX_TEXT_BYTES = 2**30

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # first, since it starts with UTF-16's mark
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def resolved(name: str | os.PathLike[str], folder: Path) -> Path:
    """Returns the path that `name` means, relative to `folder`.

    A name from another system may have backslashes, or accents composed another way, so those
    spellings are tried too.
    """
    typed = os.path.expanduser(name)  # noqa: PTH111 (unlike Path.expanduser, it never raises)
    with_slashes = typed.replace("\\", "/")
    spellings = [typed, *(unicodedata.normalize(form, with_slashes) for form in ("NFC", "NFD"))]
    return folder / next((each for each in spellings if os.path.lexists(folder / each)), typed)


@contextmanager
def opened(path: Path) -> Iterator[BufferedReader]:
    """Opens a file to read bytes, and turns any failure to read it into an `InputError`."""
    try:
        with path.open("rb") as file:
            yield file
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"cannot read {path}: {reason}", "check the path") from None


def read_bytes(path: Path, most: int) -> bytes:
    """Returns up to `most` bytes from the start of the file."""
    with opened(path) as file:
        return file.read(most)


def read_text(path: Path, most_bytes: int = MAX_TEXT_BYTES, fix: str = "split it up") -> str:
    """Returns a file's text, in any encoding that editors save, with its line ends made `\\n`."""
    size_bytes = _size_bytes(path)
    raw = b"" if size_bytes > most_bytes else read_bytes(path, (size_bytes or most_bytes) + 1)
    if max(size_bytes, len(raw)) > most_bytes:
        problem = f"the file is over the limit of {most_bytes // 2**20:,} MiB"
        raise CapacityError(problem, fix, place=str(path))
    text = _decoded(raw)
    if "\0" in text:
        raise InputError("this is not a text file", "save it as plain text", place=str(path))
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _size_bytes(path: Path) -> int:
    """Returns the size of a regular file, or 0 for a pipe or a path that cannot be read."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _decoded(raw: bytes) -> str:
    encoding = next(
        (name for mark, name in _BYTE_ORDER_MARKS.items() if raw.startswith(mark)), None
    )
    if encoding is None and raw[:2].count(0) == 1:  # UTF-16 with no mark
        encoding = "utf-16-le" if raw[0] else "utf-16-be"
    if encoding:
        return raw.decode(encoding, errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")
