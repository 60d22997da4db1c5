"""Holds plain data that remembers where each of its keys was written."""

import copy
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, Self

from shardsim.config.errors import InputError, Key
from shardsim.config.short_forms import long_form

OVERRIDE = "override"  # the place of a key that `--set` or a caller gave


@dataclass(frozen=True)
class Document:
    data: dict[str, Any]
    places: dict[Key, str] = field(default_factory=dict)  # "file:line" by key
    folder: Path = field(default_factory=Path.cwd)  # what relative paths inside start from
    inherited: dict[Key, Path] = field(default_factory=dict)  # the same, for keys of other files
    blanks: tuple[Key, ...] = ()  # the keys with nothing after them, not even `null`
    warnings: tuple[str, ...] = ()  # from laying it over the files that it extends

    def folder_of(self, key: Key) -> Path:
        """Returns the folder of the file that wrote a key, which a relative path starts from."""
        return self.inherited.get(key, self.folder)

    def place_of(self, key: Key) -> str:
        """Returns where a key was written or, if it was left out, where its nearest parent was."""
        parents = (key[:length] for length in range(len(key), -1, -1))
        return next((self.places[parent] for parent in parents if parent in self.places), "")

    def leaves(self) -> Iterator[tuple[Key, Any]]:
        """Yields the key of each value that holds no others, and that value."""
        return _leaves(self.data, ())

    def warning(self, key: Key, text: str) -> str:
        """Returns a warning about a key, which starts with where that was written."""
        return ": ".join(filter(None, (self.place_of(key), ".".join(map(str, key)), text)))

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Gives input errors raised inside the file and line of their key."""
        try:
            yield
        except InputError as error:
            if not error.located:
                error.place, error.located = self.place_of(error.key), True
            raise

    def section(self, *key: str) -> Self:
        """Returns the mapping at a key as a document of its own."""
        data, start = reduce(getitem, key, self.data), len(key)
        places = {k[start:]: place for k, place in self.places.items() if k[:start] == key}
        inherited = {k[start:]: folder for k, folder in self.inherited.items() if k[:start] == key}
        blanks = tuple(k[start:] for k in self.blanks if k[:start] == key)
        return type(self)(data, places, self.folder, inherited, blanks)

    def over(self, base: "Document") -> Self:
        """Returns this document laid over `base`: mappings merge, and anything else replaces.

        None removes a key of `base`, with a warning if that key was only left empty.
        """
        own = set(_keys(self.data))
        inherited = {key: base.folder_of(key) for key in _keys(base.data) if key not in own}
        data = _merged(base.data, self.data)
        text = "it is empty, which drops what it extends; remove the line, or else write null."
        dropped = [self.warning(key, text) for key in _keys(base.data) if key in self.blanks]
        places, blanks = base.places | self.places, (*base.blanks, *self.blanks)
        return type(self)(data, places, self.folder, inherited, blanks, (*base.warnings, *dropped))

    def overridden(
        self, overrides: Mapping[Any, Any], place: str = OVERRIDE, folder: Path | None = None
    ) -> Self:
        """Returns a copy with each key set, whether or not the document had it.

        A key is dotted text, which None removes, or else a tuple of steps. `place` and `folder` are
        where it was written.
        """
        data, keys = _unshared(self.data), set()
        for address, value in overrides.items():
            keys.add(_set(data, address, copy.deepcopy(value), place))

        def is_kept(key: Key) -> bool:
            return not any(key[:length] in keys for length in range(1, len(key) + 1))

        places = {key: at for key, at in self.places.items() if is_kept(key)}
        inherited = {key: at for key, at in self.inherited.items() if is_kept(key)}
        for key in keys:
            for length in range(1, len(key) + 1):
                places.setdefault(key[:length], place)
            if folder:
                inherited[key] = folder
        blanks = tuple(filter(is_kept, self.blanks))
        return replace(self, data=data, places=places, inherited=inherited, blanks=blanks)


def _keys(data: Mapping[str, Any]) -> Iterator[Key]:
    for name, value in data.items():
        yield (name,)
        if isinstance(value, Mapping):
            yield from ((name, *key) for key in _keys(value))


def _leaves(value: Any, key: Key) -> Iterator[tuple[Key, Any]]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _leaves(item, (*key, str(name)))
    elif isinstance(value, list | tuple) and key[-1] != "values":  # a tensor's data is one value
        for position, item in enumerate(value):
            yield from _leaves(item, (*key, position))
    else:
        yield key, value


def _merged(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in top.items():
        both_mappings = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = _merged(base[name], value) if both_mappings else value
        if value is None and name in base:
            del merged[name]
    return merged


def _unshared(value: Any) -> Any:
    """Returns a copy in which no two keys share an object, so that an override changes only one."""
    if isinstance(value, Mapping):
        return {name: _unshared(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_unshared(item) for item in value]
    return value


def split_key(dotted: str, names: Container[str]) -> tuple[str, str]:
    """Returns a dotted key's first step and its rest. The step may be a name with dots in it."""
    first = dotted
    while first not in names and "." in first:
        first = first.rpartition(".")[0]
    return first, dotted[len(first) + 1 :]


def _set(data: dict[str, Any], address: str | tuple[str, ...], value: Any, place: str) -> Key:
    """Sets one key, making any mappings on the way, and returns the steps that it took."""
    key: Key = ()
    holder: Any = data
    while True:
        if isinstance(address, str):
            part, address = split_key(address, holder if isinstance(holder, dict) else ())
        else:
            part, address = address[0], address[1:]
        step = _step_into(holder, part, key, place)
        key += (step,)
        if not address:
            is_dotted = isinstance(address, str)
            is_removal = value is None and is_dotted and isinstance(holder, dict)
            if is_removal and step in holder:
                del holder[step]
            else:  # a key that is not there stays, for its reader to refuse if it is misspelt
                holder[step] = value
            return key
        written = holder.get(step) if isinstance(holder, dict) else holder[step]
        holder[step] = long_form(key, written, wants_list=str(address[0]).isdecimal())
        holder = holder[step]


def _step_into(holder: Any, part: str, key: Key, place: str) -> str | int:
    if isinstance(holder, dict):
        return part
    if isinstance(holder, list) and part.isdecimal() and int(part) < len(holder):
        return int(part)
    whole = f"set {'.'.join(map(str, key))} as a whole"
    if isinstance(holder, list):
        whole = f"use a position from 0 to {len(holder) - 1}, or {whole}"
    raise InputError(f"{holder!r} has no '{part}' to set", whole, key, place)
