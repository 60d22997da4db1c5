"""Finds files by path or by the name of one that ships with the package, and follows `extends`."""

import os
from collections.abc import Collection
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Literal

from shardsim.config.document import Document
from shardsim.config.errors import InputError, suggest, under
from shardsim.config.reading import read_document
from shardsim.config.text import resolved

Shelf = Literal["hw_configs", "workloads", "workloads/sweeps"]

_MAX_EXTENDS = 16
_PACKAGE = Path(__file__).resolve().parents[1]


def shipped(shelf: Shelf) -> dict[str, Path]:
    """Returns the path of each file of one kind that ships with the package, by its name."""
    # A wheel holds the files inside the package; a checkout keeps them at its root.
    in_wheel = _PACKAGE / shelf
    folder = in_wheel if in_wheel.is_dir() else _PACKAGE.parents[1] / shelf
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find(name: str | os.PathLike[str], shelf: Shelf, folder: Path | None = None) -> Path:
    """Returns the file that `name` means: a path relative to `folder`, or else a shipped name."""
    path = resolved(name, folder or Path())
    known = shipped(shelf)
    if os.path.isfile(path):  # noqa: PTH113 (unlike Path.is_file, it never raises)
        return path
    if (folded := str(name).lower().replace("-", "_")) in known:
        return known[folded]
    what = {"hw_configs": "preset", "workloads": "shipped workload"}.get(shelf, "shipped sweep")
    raise InputError(
        f"no file or {what} is called '{name}'",
        f"check the path, or name a {what}: {suggest(path.stem, known)}",
    )


def read_named(
    name: str | os.PathLike[str],
    shelf: Shelf,
    keys: Collection[str],
    folder: Path | None = None,
) -> Document:
    """Reads the file that `name` means. The document's name defaults to the file's."""
    path = find(name, shelf, folder)
    document = read_document(path, keys)
    return replace(document, data={"name": path.stem} | document.data)


def with_bases(document: Document, shelf: Shelf, keys: Collection[str]) -> Document:
    """Returns the document laid over the chain of files that it extends."""
    return merged(extended(document, shelf, keys))


def extended(document: Document, shelf: Shelf, keys: Collection[str]) -> list[Document]:
    """Returns the document, the file that it extends, the file that this extends, and so on."""
    chain = [document]
    while (base := chain[-1].data.get("extends")) is not None:
        with chain[-1].locating(), under("extends"):
            if len(chain) > _MAX_EXTENDS:
                raise InputError("the files extend each other in a circle", "remove one `extends`")
            chain.append(read_named(str(base), shelf, keys, chain[-1].folder))
    return chain


def merged(chain: list[Document]) -> Document:
    """Returns each document of a chain laid over the next."""
    whole = reduce(lambda below, above: above.over(below), reversed(chain))
    return replace(
        whole, data={key: value for key, value in whole.data.items() if key != "extends"}
    )
