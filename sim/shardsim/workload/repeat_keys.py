"""The keys of a `repeat`: a block of ops that runs a number of times."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from shardsim.config.errors import InputError
from shardsim.config.expressions import Params, evaluate
from shardsim.config.model import Settings, Text, Texts
from shardsim.config.numbers import Count


class Carry(Settings):
    """What a carried name means in the first round, and in each round after it."""

    shorthand: ClassVar = "next"

    first: Text | None = None  # a tensor outside the block, by default that of the same name
    next: Annotated[Text, Field(description="an op of the block")]


class Repeat(Settings):
    op: str
    times: Annotated[Count, Field(description="the number of rounds")]
    index: Text | None = None
    carry: dict[Text, Carry] = {}
    tensors: dict[str, Any] = {}
    ops: Annotated[dict[str, Any], Field(min_length=1, description="the block's ops, by name")]
    rounds: dict[Text, dict[str, Any]] = {}
    after: Texts = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.index is not None and not self.index.isidentifier():
            fix = "use letters, digits and underscores, as in layer"
            raise InputError("no expression could name this index", fix, "index")
        for name in self.carry:
            if name in self.ops or name in self.tensors:
                fix = f"carry it under another name, as in previous: {{first: ..., next: {name}}}"
                raise InputError(f"the block has its own '{name}'", fix, ("carry", name))
        for number, changes in self.rounds.items():
            if re.fullmatch(r"\d+ ?- ?\d+", number):  # which would be read as a subtraction
                fix = "give each round an entry, as in {0: &changes {...}, 1: *changes}"
                raise InputError("this is a range, not one round", fix, ("rounds", number))
            for key in changes:
                if not key.startswith(("ops.", "tensors.")):
                    fix = f"write one dotted key, such as ops.{next(iter(self.ops))}.dtype: bf16"
                    raise InputError(
                        "this is no key of an op or a tensor", fix, ("rounds", number, key)
                    )
        return self


def is_round_number(step: str) -> bool:
    """Tells whether one step of a dotted name is a round's number, such as 3 or -1."""
    return step.removeprefix("-").isdecimal()


def with_indices(text: str, indices: Mapping[str, int], params: Params) -> str:
    """Returns the name of a file or an array with `{i}`, `{i + 1}` or `{i:02d}` filled in."""

    def filled(match: re.Match[str]) -> str:
        expression, width = match.groups("")
        if indices.keys() & re.findall(r"\w+", expression):
            return format(evaluate(expression, params), width)
        if expression.isidentifier():
            fix = f"use {{{next(iter(indices))}}}" if indices else f"add index: {expression} to it"
            raise InputError(f"the repeat has no index called '{expression}'", fix)
        return match[0]

    return re.sub(r"\{([^{}:]+)(?::(0\d)d?)?\}", filled, text)
