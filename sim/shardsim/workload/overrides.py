"""Applies `--set` to a workload as written, where a repeated op's name differs from its key.

`ops.layers.up.dtype` sets the key of `up` in the block `layers`, and so in every round.
`ops.layers.3.up.dtype` goes among that block's `rounds`, to be applied to round 3 alone.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shardsim.config.document import OVERRIDE, Document, split_key
from shardsim.config.errors import InputError, suggest
from shardsim.ops.registry import is_repeat
from shardsim.workload.repeat_keys import Repeat, is_round_number

Address = str | tuple[Any, ...]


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

    def __init__(self, section: str, overrides: Mapping[str, Any], place: str) -> None:
        self._section, self._overrides, self._place = section, overrides, place

    def address(self, block: Mapping[str, Any], prefix: str, dotted: str) -> Address:
        """Returns where a key lies within a block, whose own names come after `prefix`."""
        entries, ops = _entries(block, self._section), _entries(block, "ops")
        name, rest = split_key(dotted, ops)
        is_tensor = self._section == "tensors" and split_key(dotted, entries)[0] in entries
        if rest and not is_tensor and is_repeat(ops.get(name)):
            inner = self._in_repeat(ops[name], f"{prefix}{name}.", rest)
            return f"ops.{name}.{inner}" if isinstance(inner, str) else ("ops", name, *inner)
        self._check_exists(block, prefix, dotted)
        return f"{self._section}.{dotted}" if dotted else self._section

    def _in_repeat(self, repeat: Mapping[str, Any], prefix: str, dotted: str) -> Address:
        """Returns where a key of one round, of the repeat itself or of its block lies within it."""
        first, _, rest = dotted.partition(".")
        names_an_entry = rest and first in _entries(repeat, self._section)
        if is_round_number(first) and rest and not names_an_entry:
            self.address(repeat, f"{prefix}{first}.", rest)  # only to check it
            labels = {str(label): label for label in _entries(repeat, "rounds")}
            return "rounds", labels.get(first, first), f"{self._section}.{rest}"
        if self._section == "ops" and first in Repeat.model_fields and not names_an_entry:
            return dotted
        return self.address(repeat, prefix, dotted)

    def _check_exists(self, block: Mapping[str, Any], prefix: str, dotted: str) -> None:
        """Refuses a key inside an op or a tensor that neither exists nor is being added."""
        entries = _entries(block, self._section)
        name, inner = split_key(dotted, entries)
        full = f"{self._section}.{prefix}{name}"
        is_added = any(f"{full}{key}" in self._overrides for key in ("", ".op", ".shape", ".file"))
        # Nothing but a mapping makes an op, so any other value was meant for one that exists.
        value = self._overrides.get(full, {})
        is_change = self._section == "ops" and name and not isinstance(value, Mapping)
        if (is_change or (inner and not is_added)) and name not in entries:
            known = list(self._names(block))
            meant = next((each for each in known if each.endswith(f".{name}")), name)
            fix = suggest(meant, known)
            if any(each.startswith(f"{name}=") for each in known):
                fix = r"write \= for an = in a name"
            key = self._section, prefix + name
            raise InputError(f"there is no '{name}'", fix, key, self._place)

    def _names(self, block: Mapping[str, Any]) -> Iterator[str]:
        """Yields the names of a block's entries, and of those in its repeats."""
        yield from _entries(block, self._section)
        for name, op in _entries(block, "ops").items():
            if is_repeat(op):
                yield from (f"{name}.{inner}" for inner in self._names(op))


def _entries(block: Mapping[str, Any], section: str) -> Mapping[str, Any]:
    entries = block.get(section)
    return entries if isinstance(entries, Mapping) else {}
