"""Applies `--set` to a workload as written, where a repeated op's name differs from its key.

`ops.layers.up.dtype` sets the key of `up` in the block `layers`, and so in every round.
`ops.layers.3.up.dtype` goes among that block's `rounds`, to be applied to round 3 alone.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from shardsim.config.document import OVERRIDE, Document, split_key
from shardsim.config.errors import InputError, suggest
from shardsim.ops.registry import is_repeat
from shardsim.workload.repeat_keys import Repeat

Address = str | tuple[str, ...]


def overridden(
    document: Document,
    overrides: Mapping[str, Any],
    place: str = OVERRIDE,
    folder: Path | None = None,
) -> Document:
    """Returns a copy of a workload, or of a repeat's block, with each dotted key set."""
    addresses: dict[Address, Any] = {}
    for dotted, value in overrides.items():
        section, _, rest = dotted.partition(".")
        address: Address = dotted
        if section in ("ops", "tensors"):
            address = _Search(section, overrides, place).address(document.data, "", rest)
        addresses[address] = value
    return document.overridden(addresses, place, folder)


class _Search:
    """Follows a dotted name down through the repeats that it starts with."""

    def __init__(self, section: str, overrides: Collection[str], place: str) -> None:
        self._section, self._overrides, self._place = section, overrides, place

    def address(self, block: Mapping[str, Any], prefix: str, dotted: str) -> Address:
        """Returns where a key lies within a block, whose own names come after `prefix`."""
        entries, ops = _entries(block, self._section), _entries(block, "ops")
        name, rest = split_key(dotted, ops)
        is_tensor = self._section == "tensors" and split_key(dotted, entries)[0] in entries
        if is_tensor or not rest or not is_repeat(ops.get(name)):
            self._check_exists(entries, prefix, dotted)
            return f"{self._section}.{dotted}" if dotted else self._section
        repeat, (first, more) = ops[name], rest.partition(".")[::2]
        is_inner_name = first in _entries(repeat, self._section)
        if first.isdecimal() and more and not is_inner_name:
            self.address(repeat, f"{prefix}{name}.{first}.", more)
            return "ops", name, "rounds", first, f"{self._section}.{more}"
        if self._section == "ops" and first in Repeat.model_fields and not (is_inner_name and more):
            return f"ops.{dotted}"
        inner = self.address(repeat, f"{prefix}{name}.", rest)
        return f"ops.{name}.{inner}" if isinstance(inner, str) else ("ops", name, *inner)

    def _check_exists(self, entries: Mapping[str, Any], prefix: str, dotted: str) -> None:
        """Refuses a key inside an op or a tensor that neither exists nor is being added."""
        name, inner = split_key(dotted, entries)
        full = f"{self._section}.{prefix}{name}"
        is_added = any(f"{full}{key}" in self._overrides for key in ("", ".op", ".shape", ".file"))
        if inner and not is_added and name not in entries:
            key = self._section, prefix + name
            raise InputError(f"there is no '{name}'", suggest(name, entries), key, self._place)


def _entries(block: Mapping[str, Any], section: str) -> Mapping[str, Any]:
    entries = block.get(section)
    return entries if isinstance(entries, Mapping) else {}
