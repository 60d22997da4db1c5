"""The types of numeric keys, whose values may have units, or be arithmetic on `params`."""

import math
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationInfo

from shardsim.config.errors import InputError
from shardsim.config.expressions import evaluate
from shardsim.config.short_forms import sizes
from shardsim.config.units import BYTES, GB_PER_S, MHZ, NS, Units

_LARGEST = 2**62  # every count and size must fit the packet loop's 64-bit integers


def _reader(units: Units | None = None, *, whole: bool = False) -> BeforeValidator:
    """Returns a validator that evaluates a field with `units` and the workload's params."""

    def read(value: object, info: ValidationInfo) -> float:
        number = evaluate(value, info.context or {}, units)
        if whole and abs(number) > _LARGEST:
            raise InputError(f"{value} is too large", f"use at most {_LARGEST}")
        if whole and not isinstance(number, int):
            raise InputError(f"{value} is not a whole number", f"use {math.ceil(number)}")
        return number

    return BeforeValidator(read, json_schema_input_type=(int if whole else float) | str)


def element(value: object, info: ValidationInfo) -> float:
    """Evaluates a value of a tensor, which unlike a size or a time may be infinite or NaN."""
    if value in ("NaN", "Infinity", "-Infinity"):  # as a report writes them
        value = float(str(value))
    if isinstance(value, float) and not math.isfinite(value):
        return value
    return evaluate(value, info.context or {})


def _pair(value: object) -> object:
    pair = sizes(value)
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise InputError(f"{value!r} is not a pair of numbers", "write it like [8, 4]")
    return pair


_PAIR = BeforeValidator(_pair, json_schema_input_type=tuple[int | str, int | str] | str)

Integer = Annotated[int, _reader(whole=True)]
Index = Annotated[int, Field(ge=0), _reader(whole=True)]
Count = Annotated[int, Field(ge=1), _reader(whole=True)]
Number = Annotated[float, _reader()]
# A whole number keeps all its 64 bits.
Element = Annotated[int | float, BeforeValidator(element, json_schema_input_type=float | str)]
Positive = Annotated[float, Field(ge=1e-3, le=1e12), _reader()]
Cycles = Annotated[float, Field(ge=0, le=1e9), _reader()]
NonNegative = Annotated[float, Field(ge=0), _reader()]
Fraction = Annotated[float, Field(ge=1e-3, le=1), _reader()]
Bytes = Annotated[int, Field(ge=1), _reader(BYTES, whole=True)]
BytesOrZero = Annotated[int, Field(ge=0), _reader(BYTES, whole=True)]
GigabytesPerSecond = Annotated[float, Field(ge=1e-3, le=1e6), _reader(GB_PER_S)]
Nanoseconds = Annotated[float, Field(ge=0, le=1e12), _reader(NS)]
Megahertz = Annotated[float, Field(ge=1, le=100_000), _reader(MHZ)]
Size2D = Annotated[tuple[Count, Count], _PAIR]
Point = Annotated[tuple[Index, Index], _PAIR]
