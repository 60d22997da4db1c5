"""Finds the presets and example workloads that come with the package."""

import os
from pathlib import Path
from typing import Literal

from shardsim.config.errors import InputError, suggest

Collection = Literal["hw_configs", "workloads"]

_PACKAGE = Path(__file__).resolve().parents[1]


def shipped(collection: Collection) -> dict[str, Path]:
    # A wheel holds the files inside the package; a checkout keeps them at its root.
    in_wheel = _PACKAGE / collection
    folder = in_wheel if in_wheel.is_dir() else _PACKAGE.parents[1] / collection
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find(name: str | os.PathLike[str], collection: Collection, folder: Path | None = None) -> Path:
    """The file that `name` means: a path, relative to `folder`, or else a shipped name."""
    path = (folder or Path()) / Path(name).expanduser()
    known = shipped(collection)
    if os.path.isfile(path):  # noqa: PTH113 (unlike Path.is_file, it never raises)
        return path
    if str(name) in known:
        return known[str(name)]
    what = "preset" if collection == "hw_configs" else "shipped workload"
    raise InputError(
        f"no file or {what} is called '{name}'",
        f"check the path, or name a {what}: {suggest(path.stem, known)}",
    )
