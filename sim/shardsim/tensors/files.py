"""Tensor data from NumPy's files, safetensors and text. Nothing is ever unpickled.

A file's format is recognized by its content, so its name does not matter.
"""

import glob
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from shardsim.config.errors import InputError, suggest, under
from shardsim.config.host import check_host_memory
from shardsim.config.text import read_bytes, read_text, resolved
from shardsim.tensors.dtypes import Array, Ints
from shardsim.tensors.samples import parse_samples

_SAVE_ANOTHER_WAY = "write it with numpy.save, numpy.savez or safetensors, from numeric arrays"


@dataclass(frozen=True)
class DataFile:
    """A file's arrays by name, each of which is read only when it is asked for."""

    path: Path
    arrays: dict[str, Callable[[], Array]]
    main: str | None = None  # the array that is meant if none is named
    row_splits: Ints | None = None  # for text: where each line starts and ends in the main array
    warnings: list[str] = field(default_factory=list)

    def name_of(self, key: str | None, default_key: str) -> str:
        """Returns the name of the array to read, and refuses one that the file lacks.

        That is `key` if given, or else the main array, the only array, or `default_key`.
        """
        only = next(iter(self.arrays)) if len(self.arrays) == 1 else default_key
        name = key or (only if self.main is None else self.main)
        if name not in self.arrays:
            if self.main == "":
                raise InputError(f"{self.path.name} holds one unnamed array", "remove key", "key")
            fix = f"set key; {suggest(name, self.arrays)}"
            raise InputError(f"{self.path.name} has no array '{name}'", fix, "key")
        return name

    def read(self, name: str) -> Array:
        with _refusing_damage(self.path):
            return self.arrays[name]()


def matching_files(pattern: str, folder: Path) -> list[Path]:
    """Returns the file called `pattern`, or else the files that it matches as a glob, sorted."""
    path = resolved(pattern, folder)
    if os.path.lexists(path) or not glob.has_magic(pattern):
        return [path]
    matches = sorted(glob.glob(os.path.expanduser(pattern), root_dir=folder, recursive=True))  # noqa: PTH111, PTH207 (it may be absolute)
    if not matches:
        fix = "give a pattern relative to the workload file"
        raise InputError(f"no file matches {path}", fix, "file")
    return [folder / match for match in matches]


def open_data(path: Path) -> DataFile:
    with _refusing_damage(path):
        open_file = binary_reader(path) or _open_text
        return open_file(path)


def binary_reader(path: Path) -> Callable[[Path], DataFile] | None:
    """Returns the function that opens this file's binary format, or None if it may be text."""
    start = read_bytes(path, 9)
    if start.startswith(b"\x93NUMPY"):
        return _open_npy
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _open_npz
    if start[4:] == b"\0\0\0\0{":  # the length of a JSON header, and its start
        return _open_safetensors
    if start.startswith(b"\x80"):
        raise _pickle_refusal(path)
    return None


def _open_npy(path: Path) -> DataFile:
    array = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    return DataFile(path, {"": lambda: array}, main="")


def _open_npz(path: Path) -> DataFile:
    def read(member: zipfile.ZipInfo) -> Array:
        _check_room(member.filename, member.file_size)
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    with zipfile.ZipFile(path) as archive:
        members = {member.filename: member for member in archive.infolist()}
    if any(name.endswith(".pkl") for name in members):
        raise _pickle_refusal(path)
    if "xl/workbook.xml" in members:
        raise InputError(f"{path} is an Excel workbook", "save it as CSV")
    arrays = {
        name.removesuffix(".npy"): partial(read, member)
        for name, member in members.items()
        if name.endswith(".npy")
    }
    if not arrays:
        raise InputError(f"{path} is an archive with no arrays", _SAVE_ANOTHER_WAY)
    return DataFile(path, dict(arrays))


def _open_safetensors(path: Path) -> DataFile:
    import safetensors

    def read(name: str) -> Array:
        with safetensors.safe_open(path, "numpy") as file:
            part = file.get_slice(name)
            if part.get_dtype().startswith(("F8", "F6_", "F4", "C")):
                raise InputError(f"'{name}' holds {part.get_dtype()}", "save it as BF16 or F32")
            _check_room(name, 4 * math.prod(part.get_shape()))
            array: Array = file.get_tensor(name)
            return array

    try:
        with safetensors.safe_open(path, "numpy") as file:
            return DataFile(path, {name: partial(read, name) for name in file.offset_keys()})
    except safetensors.SafetensorError as error:
        raise ValueError from error


def _open_text(path: Path) -> DataFile:
    samples = parse_samples(read_text(path, fix="save it with numpy.save"), str(path))
    ids, splits = samples.numbers, samples.row_splits
    arrays = {"ids": lambda: ids, "offsets": lambda: splits[:-1], "row_splits": lambda: splits}
    return DataFile(path, dict(arrays), "ids", splits, samples.warnings)


def _check_room(name: str, size_bytes: int) -> None:
    check_host_memory(f"the array {name}", size_bytes, "save it as .npy, which is read as needed")


def _pickle_refusal(path: Path) -> InputError:
    return InputError(f"{path} is a pickle, which could run code if opened", _SAVE_ANOTHER_WAY)


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    """Turns the errors that a damaged file causes into an `InputError` under the key `file`."""
    with under("file"):
        try:
            yield
        except InputError:
            raise
        except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
            raise InputError(f"{path} is not a whole file of numbers", _SAVE_ANOTHER_WAY) from None
