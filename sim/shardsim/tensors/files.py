"""Tensor data from NumPy's files. Nothing is ever unpickled."""

import glob
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from shardsim.config.errors import InputError, suggest
from shardsim.tensors.dtypes import Array


def matching_files(pattern: str, folder: Path) -> list[Path]:
    """The file of that name, or else those that it matches as a glob, in order of name."""
    path = folder / Path(pattern).expanduser()
    if os.path.lexists(path) or not glob.has_magic(pattern):
        return [path]
    matches = sorted(glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True))  # noqa: PTH207 (it may be absolute)
    if not matches:
        fix = "give a pattern relative to the workload file"
        raise InputError(f"no file matches {path}", fix, "file")
    return [folder / match for match in matches]


def read_array(path: Path, key: str | None, default_key: str) -> Array:
    """The array in a .npy file, or one from a .npz: `key`, or the only one, or `default_key`."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            if key is not None:
                raise InputError(f"{path.name} holds one unnamed array", "remove key", "key")
            return np.asarray(loaded)
        with loaded:
            name = key or (loaded.files[0] if len(loaded.files) == 1 else default_key)
            if name not in loaded.files:
                fix = f"set key; {suggest(name, loaded.files)}"
                raise InputError(f"{path.name} has no array '{name}'", fix, "key")
            array: Array = loaded[name]
            return array
    except InputError:
        raise
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror or error}"
        raise InputError(problem, "give a path relative to the workload file", "file") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is not a whole .npy or .npz file of numbers",
            "write it with numpy.save or numpy.savez, from a numeric array",
            "file",
        ) from None
