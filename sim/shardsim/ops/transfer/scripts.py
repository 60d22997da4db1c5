"""Defines the YAML keys of a script and its steps."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from shardsim.config.errors import InputError
from shardsim.config.expressions import evaluate
from shardsim.config.model import Settings, one_of
from shardsim.config.numbers import Bytes, BytesOrZero, Count, Cycles, Index, Point

Pattern = Literal["sequential", "same", "random"]


def _corners(value: object) -> object:
    """Returns two corners for a rectangle or for one core, and no corners for `all`."""
    if str(value).lower() == "all":
        return ()
    if not isinstance(value, list | tuple) or len(value) not in (0, 2):
        raise InputError(f"{value!r} names no cores", "use all, [x, y] or [[x0, y0], [x1, y1]]")
    is_one_core = bool(value) and not isinstance(value[0], list | tuple)
    return [value, value] if is_one_core else value


def _channel(value: object, info: ValidationInfo) -> object:
    """Returns a channel's number, `own` or `all`."""
    if (word := str(value).lower()) in ("own", "all"):
        return word
    with suppress(InputError):
        if isinstance(number := evaluate(value, info.context or {}), int) and number >= 0:
            return number
    raise InputError(f"{value!r} names no channel", "use a channel's number, own or all")


# Cores are given as two opposite corners of a rectangle, or as none for the whole grid.
Cores = Annotated[
    tuple[Point, ...],
    BeforeValidator(_corners, json_schema_input_type=Literal["all"] | Point | list[Point]),
]


class Access(Settings):
    bytes: Annotated[Bytes, Field(description="the size of each request")]
    count: Count = 1
    channel: (
        Annotated[
            int | Literal["own", "all"], BeforeValidator(_channel, json_schema_input_type=int | str)
        ]
        | None
    ) = None
    port: Index | None = None
    cores: Cores | None = None
    loopback: bool = True
    pattern: Annotated[Pattern, one_of(Pattern)] = "sequential"
    address: BytesOrZero | None = None
    stride: Bytes | None = None
    span: Bytes | None = None
    in_flight: Count | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.channel is None) == (self.cores is None):
            raise InputError("give one of channel and cores", "add channel: 0, or cores: [1, 1]")
        if self.channel is None:
            target, unused_keys = "cores", ["port", "pattern", "address", "stride", "span"]
        else:
            target, unused_keys = "a channel", ["loopback"]
        for key in unused_keys:
            if key in self.model_fields_set:
                raise InputError(f"{key} has no effect with {target}", "remove it", key)
        if self.span is not None and self.span < self.bytes:
            raise InputError("a request is larger than this", f"use {self.bytes} or more", "span")
        return self


class Multicast(Settings):
    bytes: Annotated[Bytes, Field(description="the size of each multicast")]
    cores: Annotated[Cores, Field(description="all, or [[x0, y0], [x1, y1]]")]
    count: Count = 1
    linked: bool = False
    loopback: bool = False


class Step(Settings):
    read: Access | None = None
    write: Access | None = None
    multicast: Multicast | None = None
    delay: Cycles | None = None
    barrier: bool = False

    @property
    def traffic(self) -> Access | Multicast | None:
        """Returns the step's read, write or multicast, or None for a delay or a barrier."""
        return self.read or self.write or self.multicast

    @model_validator(mode="before")
    @classmethod
    def _bare_barrier(cls, data: Any) -> Any:
        """Lets a barrier be written as `barrier` or `barrier:`, with no value."""
        if str(data).lower() == "barrier" or data == {"barrier": None}:
            return {"barrier": True}
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.model_fields_set) != 1:
            fix = "give each of read, write, multicast, delay or barrier its own `-` line"
            raise InputError("a step does one thing", fix)
        return self


class Script(Settings):
    cores: Annotated[Cores, Field(description="all, [x, y] or [[x0, y0], [x1, y1]]")]
    steps: Annotated[tuple[Step, ...], Field(min_length=1, description="a list of steps")]
    noc: Index = 0
    issue_cycles: Cycles | None = None
