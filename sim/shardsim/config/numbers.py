"""Numbers as people write them: with units, or as arithmetic on a workload's `params`."""

import ast
import math
import numbers
import operator
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo

from shardsim.config.errors import InputError, suggest

Params = Mapping[str, int | float]

_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_GB_PER_S = {f"{unit}/s": size / 1e9 for unit, size in _BYTES.items()}
_NS = {"ps": 1e-3, "ns": 1, "us": 1e3, "µs": 1e3, "ms": 1e6}
_MHZ = {"mhz": 1, "ghz": 1e3}
_LARGEST = 2**62  # every count and size must fit the packet loop's 64-bit integers

_WITH_UNIT = re.compile(r"([\d._]+(?:[eE][-+]?\d+)?)\s*([^\W\d]+(?:/s)?)")
_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # on floats, so that 9**9**9 overflows at once
}


def evaluate(value: object, params: Params, units: Mapping[str, float] | None = None) -> float:
    """The number that `value` stands for. Whole numbers come back as `int`."""
    number: Any = _from_text(value, params, units or {}) if isinstance(value, str) else value
    if isinstance(number, bool) or not issubclass(type(number), numbers.Real):
        raise InputError(f"{value!r} is not a number", "write a number, such as 32")
    if not abs(number) <= 1e308:
        raise InputError(f"{value!r} is not a finite number", "write a number, such as 32")
    whole = int(number)
    return whole if whole == number and abs(whole) < 2**64 else float(number)


def _from_text(text: str, params: Params, units: Mapping[str, float]) -> Any:
    text = text.strip()
    try:
        if units and (match := _WITH_UNIT.fullmatch(text)):
            unit = match[2].lower()
            if unit not in units:
                raise InputError(f"unknown unit '{match[2]}'", f"use one of: {', '.join(units)}")
            return float(match[1]) * units[unit]
        return _arithmetic(ast.parse(text, mode="eval").body, params)
    except InputError:
        raise
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
        raise InputError(
            f"cannot read '{text}' as a number",
            "write a number, or arithmetic on params such as 2*hidden",
        ) from None


def _arithmetic(node: ast.expr, params: Params) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name) if name in params:
            return params[name]
        case ast.Name(id=name):
            fix = suggest(name, params) if params else f"write a number, or add params.{name}"
            raise InputError(f"'{name}' is neither a number nor a param", fix)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_arithmetic(operand, params)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_arithmetic(left, params), _arithmetic(right, params))
    raise SyntaxError


def _reader(units: Mapping[str, float] | None = None, *, whole: bool = False) -> BeforeValidator:
    def read(value: object, info: ValidationInfo) -> float:
        number = evaluate(value, info.context or {}, units)
        if whole and abs(number) > _LARGEST:
            raise InputError(f"{value} is too large", f"use at most {_LARGEST}")
        if whole and not isinstance(number, int):
            raise InputError(f"{value} is not a whole number", f"use {math.ceil(number)}")
        return number

    return BeforeValidator(read)


def _pair(value: object) -> object:
    """Lets a grid be written 8x8 as well as [8, 8]."""
    pair = value.lower().split("x") if isinstance(value, str) else value
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise InputError(f"{value!r} is not a pair of numbers", "write it like [8, 4]")
    return pair


Integer = Annotated[int, _reader(whole=True)]
Index = Annotated[int, Field(ge=0), _reader(whole=True)]
Count = Annotated[int, Field(ge=1), _reader(whole=True)]
Number = Annotated[float, _reader()]
Positive = Annotated[float, Field(ge=1e-3, le=1e12), _reader()]
Cycles = Annotated[float, Field(ge=0, le=1e9), _reader()]
NonNegative = Annotated[float, Field(ge=0), _reader()]
Fraction = Annotated[float, Field(ge=1e-3, le=1), _reader()]
Bytes = Annotated[int, Field(ge=1), _reader(_BYTES, whole=True)]
BytesOrZero = Annotated[int, Field(ge=0), _reader(_BYTES, whole=True)]
GigabytesPerSecond = Annotated[float, Field(ge=1e-3, le=1e6), _reader(_GB_PER_S)]
Nanoseconds = Annotated[float, Field(ge=0, le=1e12), _reader(_NS)]
Megahertz = Annotated[float, Field(ge=1, le=100_000), _reader(_MHZ)]
Size2D = Annotated[tuple[Count, Count], BeforeValidator(_pair)]
Point = Annotated[tuple[Index, Index], BeforeValidator(_pair)]


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


def round_up(amount: int, unit: int) -> int:
    return ceil_div(amount, unit) * unit


def divisors(number: int) -> list[int]:
    """In ascending order."""
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})


def largest_divisor(number: int, limit: int) -> int:
    return max(d for d in divisors(number) if d <= max(limit, 1))
