"""The one place where a file's bytes become text."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from itertools import islice
from pathlib import Path

import chardet
from xopen import xopen

from shardsim.config.errors import CapacityError, InputError

MAX_TEXT_BYTES = 2**30

_MIB = 2**20
# These are what editors and spreadsheets save. With more to choose from, a lone accent is misread.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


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
    except InputError:
        raise
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"cannot read {path}: {reason}", "check the path") from None


def read_bytes(path: Path, most: int) -> bytes:
    """Returns up to `most` bytes from the start of the file."""
    with opened(path) as file:
        return file.read(most)


def read_text(path: Path, most_bytes: int = MAX_TEXT_BYTES, fix: str = "split it up") -> str:
    """Returns the text of a file, which may be compressed, with its line ends made `\\n`."""
    with opened(path) as file:
        size_bytes = os.fstat(file.fileno()).st_size
        raw = b"" if size_bytes > most_bytes else _unpacked(file, most_bytes)
    if max(size_bytes, len(raw)) > most_bytes:
        problem = f"the file is over the limit of {most_bytes // _MIB:,} MiB"
        raise CapacityError(problem, fix, place=str(path))
    plain = raw.replace(b"\x1b", b" ")  # a terminal's colour codes would pass for binary data
    encoding = chardet.detect(plain, max_bytes=most_bytes, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError("this is not a text file", "save it as plain UTF-8 text", place=str(path))
    text = raw.decode(encoding, errors="replace")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _unpacked(file: BufferedReader, most_bytes: int) -> bytes:
    """Returns a file's content, or else a part of it that is longer than `most_bytes`."""
    try:
        with xopen(file, "rb", threads=0) as content:
            pieces = iter(lambda: content.read(_MIB), b"")
            return b"".join(islice(pieces, most_bytes // _MIB + 1))
    except MemoryError:
        raise
    except Exception as error:  # each decompressor has a class of its own
        fix = "copy it again, or unpack it and give the plain file"
        raise InputError(f"the file cannot be unpacked: {error}", fix, place=file.name) from None
