"""Unrolls a workload's repeats into plain tensors and ops, each under its full name.

Round 3 of the op `up` in the repeat `layers` is `layers.3.up`. Inside a block, a name means what
the block carries, or else what it declares, or else what the name means outside it.
"""

from collections import ChainMap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from shardsim.config.document import OVERRIDE, Document, split_key
from shardsim.config.errors import CapacityError, InputError, Key, suggest, under
from shardsim.config.expressions import Params, evaluate
from shardsim.config.scope import Scope
from shardsim.ops.base import Op
from shardsim.ops.registry import is_repeat, parse_op
from shardsim.tensors.spec import TensorSpec
from shardsim.workload.overrides import overridden
from shardsim.workload.repeat_keys import Carry, Repeat, is_round_number, with_indices

MAX_REPEATED = 200_000  # ops and tensors, over all rounds


@dataclass
class Unrolled:
    """Holds the tensors and ops of every round."""

    locations: Document
    tensors: dict[str, TensorSpec] = field(default_factory=dict)
    ops: dict[str, Op] = field(default_factory=dict)
    repeats: dict[str, str] = field(default_factory=dict)  # full names, less the rounds' numbers
    repeated_count: int = 0  # of the ops and tensors that the repeats found so far will make


def unroll(document: Document, params: Params, given_tensors: Collection[str]) -> Unrolled:
    """Reads a workload's tensors and ops. The caller supplies `given_tensors` besides those."""
    flat = Unrolled(Document({}, dict(document.places), document.folder, dict(document.inherited)))
    with flat.locations.locating():
        workload = _Block(document, params)
        workload.names.update(dict.fromkeys(given_tensors))
        workload.find_repeats(flat)
        workload.read_into(flat, after=())
    return flat


class _Block(Scope):
    """Stands for the workload itself, or for one round of a repeat."""

    def __init__(
        self, document: Document, params: Params, rounds: "_Rounds | None" = None, number: int = 0
    ) -> None:
        self.document, self._rounds, self.number = document, rounds, number
        self.tensors: dict[str, Any] = document.data.get("tensors") or {}
        self.ops: dict[str, Any] = document.data["ops"]
        self.names = dict.fromkeys([*self.tensors, *self.ops])
        self.carry: dict[str, Carry] = rounds.keys.carry if rounds else {}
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
                rounds.read_into(flat, after)
                continue
            with under("ops", self.prefix + name):
                op = parse_op(data, self)
                op = op.model_copy(update={"after": op.after + after}) if after else op
                self._add(flat, flat.ops, name, op)

    def tensor_name(self, name: str) -> str:
        """Returns the full name of the tensor that an operand means in this block."""
        home = next((b for b in self._outwards() if name in b.carry or b.declares(name)), None)
        if home is None:
            return self._unknown("tensor or output", name)
        if home._rounds and name in home.carry:
            home._rounds.unread.discard(name)
            return home._rounds.carried_into(home.number, name)
        first, rest = split_key(name, home.names)
        if first in home.repeats:
            return home.repeats[first].tensor_name(rest)
        return home.prefix + name

    def op_names(self, name: str) -> list[str]:
        """Returns the full names of the ops that an entry of `after` means in this block."""
        home = next((block for block in self._outwards() if block.declares(name)), None)
        if home is None:
            return [self._unknown("op", name)]
        first, rest = split_key(name, home.names)
        return home.repeats[first].op_names(rest) if first in home.repeats else [home.prefix + name]

    def all_ops(self) -> Iterator[str]:
        for name in self.ops:
            yield from self.op_names(name)

    def declares(self, name: str) -> bool:
        """Tells whether a name is one of the block's, or a part of one such as `lookup.user`."""
        first, rest = split_key(name, self.names)
        if first not in self.names:
            return False
        return not rest or not any(name in block.names for block in self._outwards())

    def _outwards(self) -> Iterator["_Block"]:
        """Yields this block, and then each one around it."""
        yield self
        if self._rounds:
            yield from self._rounds.outer._outwards()

    def _unknown(self, what: str, name: str) -> str:
        """Refuses a name, with a fix that holds in every round.

        A workload without repeats gets the name back, to be refused once all outputs are known.
        """
        if not self._rounds and not self.repeats:
            return name
        known: list[str] = []
        for block in self._outwards():
            known += [*block.carry, *block.names]
            known += [f"{r}.{op}" for r, rounds in block.repeats.items() for op in rounds.keys.ops]
        raise InputError(f"there is no {what} called '{name}'", suggest(name, dict.fromkeys(known)))

    def _tensor(self, data: object) -> TensorSpec:
        spec, changes = TensorSpec.parse({} if data is None else data, self), {}
        if spec.like and (self._rounds or self.repeats):
            # Only in the first round can a carried name mean an input.
            block = self._rounds.blocks[0] if self._rounds and spec.like in self.carry else self
            with under("like"):
                changes["like"] = block.tensor_name(spec.like)
        for key in ("file", "key"):
            if self._rounds and (text := getattr(spec, key)):
                with under(key):
                    changes[key] = with_indices(text, self.indices, self)
        return spec.model_copy(update=changes) if changes else spec

    def _add(self, flat: Unrolled, entries: dict[str, Any], name: str, entry: object) -> None:
        if (full := self.prefix + name) in entries:
            raise InputError(f"'{full}' is also the name of one in a repeat", "rename one of them")
        entries[full] = entry
        if self._rounds:
            flat.repeats[full] = self.shared_prefix + name


class _Rounds:
    """Holds all the rounds of one repeat."""

    def __init__(self, outer: _Block, name: str, flat: Unrolled) -> None:
        self.outer, self.keys = outer, Repeat.parse(outer.ops[name], outer)
        self.name: str = outer.prefix + name
        self.shared_name: str = outer.shared_prefix + name
        self._check(name, flat)
        self.unread = set(self.keys.carry)  # the carried names that no op has read so far
        documents = self._documents(outer.document.section("ops", name))
        self.blocks = [_Block(each, outer.params, self, n) for n, each in enumerate(documents)]
        for block in self.blocks:
            _add_locations(flat.locations, block)
        for carried, carry in self.keys.carry.items():
            if not self.blocks[0].declares(carry.next):
                problem = f"the block makes nothing called '{carry.next}'"
                raise InputError(problem, suggest(carry.next, self.keys.ops), ("carry", carried))

    def read_into(self, flat: Unrolled, after: tuple[str, ...]) -> None:
        """Adds the tensors and ops of every round, which must all follow the ops in `after`."""
        with under("ops", self.name, "after"):
            after += tuple(each for name in self.keys.after for each in self.outer.op_names(name))
        for name, carry in self.keys.carry.items():
            try:
                self.carried_into(0, name)
            except InputError as error:
                fix = f"start it from a tensor, as in {{first: TENSOR, next: {carry.next}}}"
                key = "ops", self.name, "carry", name
                raise InputError(error.problem, error.fix if carry.first else fix, key) from None
        for block in self.blocks:
            block.read_into(flat, after)
        for name in sorted(self.unread):
            fix = f"let the block read '{name}' where it needs the round before, or remove this"
            raise InputError("no op of the block reads it", fix, ("ops", self.name, "carry", name))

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
        return block.tensor_name(self._declared(block, name))

    def op_names(self, dotted: str) -> list[str]:
        """Returns the full names of the ops that follow the repeat's own name in `after`."""
        if not dotted:
            return [name for block in self.blocks for name in block.all_ops()]
        block, name = self._round_of(dotted)
        return block.op_names(self._declared(block, name)) if name else list(block.all_ops())

    def _declared(self, block: _Block, name: str) -> str:
        """Returns a name if the block has it, and refuses it otherwise."""
        if not block.declares(name):
            known = [*block.ops, *block.carry, *block.tensors]
            raise InputError(f"the repeat '{self.name}' has no '{name}'", suggest(name, known))
        return name

    def _round_of(self, dotted: str) -> tuple[_Block, str]:
        """Returns the round that a name starts with, or else the last, and the rest of the name."""
        first, _, rest = dotted.partition(".")
        if is_round_number(first) and (rest or not self.blocks[-1].declares(first)):
            return self.blocks[self._round_number(first)], rest
        return self.blocks[-1], dotted

    def _documents(self, written: Document) -> list[Document]:
        """Returns the block of each round, with that round's own changes."""
        documents = [written] * self.keys.times
        for label, changes in self.keys.rounds.items():
            with under("rounds", label):
                number = self._round_number(label)
            for key, value in changes.items():
                at = "rounds", label, key
                origin = written.place_of(at), written.folder_of(at)
                try:
                    documents[number] = overridden(documents[number], {key: value}, *origin)
                except InputError as error:  # whose key starts inside the block
                    section, inner = error.key[0], f"{self.name}.{label}"
                    error.key = section, inner, *error.key[1:]
                    if error.place == OVERRIDE:
                        error.fix = error.fix.replace(f"set {section}.", f"set {section}.{inner}.")
                    raise
        return documents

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
        for section in ("tensors", "ops"):
            for inner in getattr(self.keys, section):
                if f"{name}.{inner}" in getattr(self.outer, section):
                    fix = f"move it inside, as {section}: {{{inner}: ...}}, or rename it"
                    raise InputError(f"'{name}.{inner}' is also declared outside the block", fix)
        flat.repeated_count += self.keys.times * (len(self.keys.ops) + len(self.keys.tensors))
        if flat.repeated_count > MAX_REPEATED:
            problem = f"the repeats would make over {MAX_REPEATED:,} ops and tensors"
            raise CapacityError(problem, "use fewer rounds, and scale the time up", "times")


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
