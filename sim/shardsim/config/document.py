"""Plain data that remembers where each of its keys was written."""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from shardsim.config.errors import InputError, Key


@dataclass(frozen=True)
class Document:
    data: dict[str, Any]
    places: dict[Key, str] = field(default_factory=dict)  # "file:line" by key
    folder: Path = field(default_factory=Path.cwd)  # what relative paths inside start from
    inherited: dict[Key, Path] = field(default_factory=dict)  # the same, for keys of other files

    def folder_of(self, key: Key) -> Path:
        """What a relative path at `key` starts from: the folder of the file that wrote it."""
        return self.inherited.get(key, self.folder)

    def place_of(self, key: Key) -> str:
        """Where `key` was written or, if it was left out, its nearest parent."""
        parents = (key[:length] for length in range(len(key), -1, -1))
        return next((self.places[parent] for parent in parents if parent in self.places), "")

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Give input errors raised inside the file and line of their key."""
        try:
            yield
        except InputError as error:
            if not error.located:
                error.place, error.located = self.place_of(error.key), True
            raise

    def section(self, name: str) -> Self:
        places = {key[1:]: place for key, place in self.places.items() if key[:1] == (name,)}
        return type(self)(self.data[name], places, self.folder_of((name,)))

    def over(self, base: "Document") -> Self:
        """This document laid over `base`: mappings merge, and anything else replaces."""
        own = set(_keys(self.data))
        inherited = {key: base.folder_of(key) for key in _keys(base.data) if key not in own}
        data = _merged(base.data, self.data)
        return type(self)(data, base.places | self.places, self.folder, inherited)

    def overridden(self, overrides: Mapping[str, Any]) -> Self:
        """A copy with each dotted key set, whether or not the document had it."""
        data, places, inherited = _unshared(self.data), dict(self.places), dict(self.inherited)
        for dotted, value in overrides.items():
            key = _set(data, dotted, copy.deepcopy(value))
            places = {known: at for known, at in places.items() if known[: len(key)] != key}
            inherited = {known: at for known, at in inherited.items() if known[: len(key)] != key}
            places[key] = "override"
            for length in range(1, len(key)):
                places.setdefault(key[:length], places[key])
        return type(self)(data, places, self.folder, inherited)


def _keys(data: Mapping[str, Any]) -> Iterator[Key]:
    for name, value in data.items():
        yield (name,)
        if isinstance(value, Mapping):
            yield from ((name, *key) for key in _keys(value))


def _merged(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in top.items():
        both_mappings = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = _merged(base[name], value) if both_mappings else value
    return merged


def _unshared(value: Any) -> Any:
    """A copy in which no two keys share an object, so that an override changes one key alone."""
    if isinstance(value, Mapping):
        return {name: _unshared(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_unshared(item) for item in value]
    return value


def split_key(dotted: str, names: Collection[str]) -> tuple[str, str]:
    """A dotted key's first step and its rest. The step may be a name that has dots of its own."""
    matches = (name for name in names if f"{dotted}.".startswith(f"{name}."))
    first = max(matches, key=len, default=dotted.partition(".")[0])
    return first, dotted[len(first) + 1 :]


def _set(data: dict[str, Any], dotted: str, value: Any) -> Key:
    key: Key = ()
    holder: Any = data
    while True:
        part, dotted = split_key(dotted, holder if isinstance(holder, dict) else ())
        step = _step_into(holder, part, key)
        key += (step,)
        if not dotted:
            holder[step] = value
            return key
        if isinstance(holder, dict) and holder.get(step) is None:
            holder[step] = {}
        holder = holder[step]


def _step_into(holder: Any, part: str, key: Key) -> str | int:
    if isinstance(holder, dict):
        return part
    if isinstance(holder, list) and part.isdecimal() and int(part) < len(holder):
        return int(part)
    whole = f"set {'.'.join(map(str, key))} as a whole"
    if isinstance(holder, list):
        whole = f"use a position from 0 to {len(holder) - 1}, or {whole}"
    raise InputError(f"{holder!r} has no '{part}' to set", whole, key, "override")
