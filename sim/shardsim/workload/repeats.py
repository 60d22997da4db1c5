"""Unrolls a workload's repeats into plain tensors and ops, each under its full name.

Round 3 of the op `up` in the repeat `layers` is `layers.3.up`. Inside a block, a name means what
the block carries, or else what it declares, or else what the name means outside it.
"""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from shardsim.config.document import Document, split_key
from shardsim.config.errors import CapacityError, InputError, Key, suggest, under
from shardsim.config.numbers import Params, evaluate
from shardsim.config.scope import Scope
from shardsim.ops.base import Op
from shardsim.ops.registry import is_repeat, parse_op
from shardsim.tensors.spec import TensorSpec
from shardsim.workload.overrides import overridden
from shardsim.workload.repeat_keys import Repeat

MAX_REPEATED = 200_000  # ops and tensors, over all rounds


@dataclass
class Unrolled:
    locations: Document
    tensors: dict[str, TensorSpec] = field(default_factory=dict)
    ops: dict[str, Op] = field(default_factory=dict)
    repeats: dict[str, str] = field(default_factory=dict)  # full names, less the rounds' numbers
    room: int = MAX_REPEATED


def unroll(document: Document, params: Params) -> Unrolled:
    flat = Unrolled(Document({}, dict(document.places), document.folder, dict(document.inherited)))
    with flat.locations.locating():
        workload = _Block(document, params)
        workload.find_repeats(flat)
        workload.read_into(flat, after=())
    return flat


class _Block(Scope):
    """The workload itself, or one round of a repeat."""

    def __init__(
        self, document: Document, params: Params, rounds: "_Rounds | None" = None, number: int = 0
    ) -> None:
        self.document, self._rounds, self.number = document, rounds, number
        self.tensors: dict[str, Any] = document.data.get("tensors") or {}
        self.ops: dict[str, Any] = document.data["ops"]
        self.names = self.tensors.keys() | self.ops.keys()
        self.repeats: dict[str, _Rounds] = {}
        self.prefix = f"{rounds.name}.{number}." if rounds else ""
        self.shared_prefix = f"{rounds.shared_name}." if rounds else ""
        self.indices: dict[str, int] = dict(rounds.outer.indices) if rounds else {}
        if rounds and rounds.keys.index:
            self.indices[rounds.keys.index] = number
        self.params = params
        super().__init__(ChainMap[str, Any](self.indices, params))  # type: ignore[arg-type]

    def find_repeats(self, flat: Unrolled) -> None:
        """Makes a block of every round, so that any op can then name one in any other."""
        for name, data in self.ops.items():
            if is_repeat(data):
                with under("ops", self.prefix + name):
                    self.repeats[name] = _Rounds(self, name, flat)
        for rounds in self.repeats.values():
            for block in rounds.blocks:
                block.find_repeats(flat)

    def read_into(self, flat: Unrolled, after: tuple[str, ...]) -> None:
        """Adds the block's tensors and its ops, which must all follow the ops in `after`."""
        for name, data in self.tensors.items():
            with under("tensors", self.prefix + name):
                self._add(flat, flat.tensors, name, self._tensor(data))
        for name, data in self.ops.items():
            if rounds := self.repeats.get(name):
                own = (each for earlier in rounds.keys.after for each in self.op_names(earlier))
                inner_after = (*after, *own)
                for block in rounds.blocks:
                    block.read_into(flat, inner_after)
                continue
            with under("ops", self.prefix + name):
                op = parse_op(data, self)
                op = op.model_copy(update={"after": op.after + after}) if after else op
                self._add(flat, flat.ops, name, op)

    def tensor_name(self, name: str) -> str:
        if self._rounds and name in self._rounds.keys.carry:
            return self._rounds.carried_into(self.number, name)
        if self._rounds and not self.declares(name):
            return self._rounds.outer.tensor_name(name)
        first, rest = split_key(name, self.names)
        return (
            self.repeats[first].tensor_name(rest) if first in self.repeats else self.prefix + name
        )

    def op_names(self, name: str) -> list[str]:
        if self._rounds and not self.declares(name):
            return self._rounds.outer.op_names(name)
        first, rest = split_key(name, self.names)
        return self.repeats[first].op_names(rest) if first in self.repeats else [self.prefix + name]

    def all_ops(self) -> Iterator[str]:
        for name in self.ops:
            yield from self.op_names(name)

    def declares(self, name: str) -> bool:
        """Tells whether a name is one of the block's, or a part of one such as `lookup.user`."""
        first, rest = split_key(name, self.names)
        return first in self.names and not (rest and self._is_declared_outside(name))

    def _is_declared_outside(self, name: str) -> bool:
        outer = self._rounds.outer if self._rounds else None
        return outer is not None and (name in outer.names or outer._is_declared_outside(name))

    def _tensor(self, data: object) -> TensorSpec:
        spec = TensorSpec.parse({} if data is None else data, self)
        changes = {"like": self.tensor_name(spec.like)} if spec.like else {}
        for key in ("file", "key"):
            for index, number in self.indices.items():
                if text := changes.get(key) or getattr(spec, key):
                    changes[key] = text.replace(f"{{{index}}}", str(number))
        return spec.model_copy(update=changes) if changes else spec

    def _add(self, flat: Unrolled, entries: dict[str, Any], name: str, entry: object) -> None:
        if (full := self.prefix + name) in entries:
            raise InputError(f"'{full}' is also the name of one in a repeat", "rename one of them")
        entries[full] = entry
        if self._rounds:
            flat.repeats[full] = self.shared_prefix + name


class _Rounds:
    """All the rounds of one repeat."""

    def __init__(self, outer: _Block, name: str, flat: Unrolled) -> None:
        self.outer, self.keys = outer, Repeat.parse(outer.ops[name], outer)
        self.name: str = outer.prefix + name
        self.shared_name: str = outer.shared_prefix + name
        self._check(name, flat)
        written = outer.document.section("ops", name)
        documents = [written] * self.keys.times
        for label, changes in self.keys.rounds.items():
            with under("rounds", label):
                number = self._round_number(label)
            for key, value in changes.items():
                at = "rounds", label, key
                origin = written.place_of(at), written.folder_of(at)
                documents[number] = overridden(documents[number], {key: value}, *origin)
        self.blocks = [_Block(each, outer.params, self, n) for n, each in enumerate(documents)]
        for block in self.blocks:
            _add_locations(flat.locations, block)
        for carried, carry in self.keys.carry.items():
            if not self.blocks[0].declares(carry.next):
                problem = f"the block makes nothing called '{carry.next}'"
                raise InputError(problem, suggest(carry.next, self.keys.ops), ("carry", carried))

    def carried_into(self, number: int, name: str) -> str:
        """Returns what a carried name means in a round, or in the one after the last."""
        carry = self.keys.carry[name]
        if number == 0:
            return self.outer.tensor_name(carry.first or name)
        return self.blocks[number - 1].tensor_name(carry.next)

    def tensor_name(self, dotted: str) -> str:
        """Returns the full name of what follows the repeat's own name in an operand."""
        if not dotted and len(self.keys.carry) != 1:
            fix = f"name one of its ops, such as {self.name}.{list(self.keys.ops)[-1]}"
            raise InputError(f"the repeat '{self.name}' has no single result", fix)
        block, name = self._round_of(dotted or next(iter(self.keys.carry)))
        if name in self.keys.carry:
            return self.carried_into(block.number + 1, name)
        return block.tensor_name(name) if block.declares(name) else f"{self.name}.{dotted}"

    def op_names(self, dotted: str) -> list[str]:
        if not dotted:
            return [name for block in self.blocks for name in block.all_ops()]
        block, name = self._round_of(dotted)
        if not name:
            return list(block.all_ops())
        return block.op_names(name) if block.declares(name) else [f"{self.name}.{dotted}"]

    def _round_of(self, dotted: str) -> tuple[_Block, str]:
        """Returns the round that a name starts with, or else the last, and the rest of the name."""
        first, _, rest = dotted.partition(".")
        if first.isdecimal() and int(first) < len(self.blocks):
            return self.blocks[int(first)], rest
        return self.blocks[-1], dotted

    def _round_number(self, label: str) -> int:
        number, times = evaluate(label, self.outer), self.keys.times
        if not isinstance(number, int) or not -times <= number < times:
            fix = f"use 0 to {times - 1}, or -1 for the last"
            raise InputError(f"there is no round {number} of {times}", fix)
        return number

    def _check(self, name: str, flat: Unrolled) -> None:
        if name in self.outer.tensors:
            raise InputError(f"'{name}' already names a tensor", "rename one of the two")
        if self.keys.index in self.outer:
            problem = f"'{self.keys.index}' already names a param or another index"
            raise InputError(problem, "choose another name", "index")
        size = len(self.keys.ops) + len(self.keys.tensors)
        if self.keys.times * size > flat.room:
            problem = f"the repeats would make over {MAX_REPEATED:,} ops and tensors"
            raise CapacityError(problem, "use fewer rounds, and scale the time up", "times")
        flat.room -= self.keys.times * size


def _add_locations(locations: Document, block: _Block) -> None:
    """Notes where the keys of a round's tensors and ops were written, under their full names."""
    locations.places.update(_by_full_name(block.document.places, block.prefix))
    locations.inherited.update(_by_full_name(block.document.inherited, block.prefix))


def _by_full_name(by_key: dict[Key, Any], prefix: str) -> dict[Key, Any]:
    return {
        (key[0], f"{prefix}{key[1]}", *key[2:]): value
        for key, value in by_key.items()
        if len(key) > 1 and key[0] in ("ops", "tensors")
    }
