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

_BYTES = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
_BYTES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "bytes": 1}
_GB_PER_S = {f"{unit}/s": size / 1e9 for unit, size in _BYTES.items()}
_NS = {"ps": 1e-3, "ns": 1, "us": 1e3, "\u00b5s": 1e3, "ms": 1e6, "s": 1e9}
_MHZ = {"MHz": 1, "GHz": 1e3}
# For a value of unknown kind. Each unit converts to that of its kind's keys: B, GB/s, ns or MHz.
ANY_UNIT: Mapping[str, float] = {**_BYTES, **_GB_PER_S, **_NS, **_MHZ}

_LARGEST = 2**62  # every count and size must fit the packet loop's 64-bit integers
_LONGEST_EXPRESSION = 1000
_NUMBER = r"(?<![\w.])(?!0[xX])((?>\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?+)"
_WITH_UNIT = re.compile(rf"{_NUMBER} *([^\W\d_]+(?:/s(?:ec)?)?)\b")
_BITS = re.compile(r"[KMGT]i?b(/s)?|[kKmMgGtT]i?bps")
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
    """Returns the number that `value` stands for, as an `int` if it is whole."""
    number: Any = _from_text(value, params, units or {}) if isinstance(value, str) else value
    if isinstance(number, bool) or not issubclass(type(number), numbers.Real):
        raise InputError(f"{value!r} is not a number", "write a number, such as 32")
    if not abs(number) <= 1e308:
        raise InputError(f"{value!r} is not a finite number", "write a number, such as 32")
    whole = int(number)
    return whole if whole == number and abs(whole) < 2**64 else float(number)


def _from_text(text: str, params: Params, units: Mapping[str, float]) -> Any:
    try:
        if len(text) > _LONGEST_EXPRESSION:
            raise ValueError
        plain = without_units(" ".join(text.split()), units)
        if plain.isdecimal():  # Python's parser would refuse a leading 0
            return int(plain)
        return _arithmetic(ast.parse(plain, mode="eval").body, params)
    except InputError:
        raise
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
        fix = "write a number, or arithmetic on params such as 2*hidden"
        if re.search(r"\d,\d", text):
            fix = "a comma is ambiguous: write 1500 or 1_500, and 1.5 for a fraction"
        raise InputError(f"cannot read '{text[:80]}' as a number", fix) from None


def without_units(text: str, units: Mapping[str, float]) -> str:
    """Returns the expression with each number that has a unit multiplied out: 2 kB is 2000."""
    by_spelling = {unit.casefold(): size for unit, size in units.items()}

    def multiplied(match: re.Match[str]) -> str:
        unit = match[2].replace("/sec", "/s")
        if _BITS.fullmatch(unit):
            fix = f"write {unit.replace('b', 'B').replace('ps', '/s')} for bytes, of 8 bits each"
            raise InputError(f"'{unit}' is ambiguous: it may mean bits", fix)
        size = by_spelling.get(unit.casefold().replace("bps", "b/s"))
        if size is None:
            fix = (
                f"use one of: {', '.join(units)}" if units else "write a plain number, or 2*hidden"
            )
            raise InputError(f"unknown unit '{unit}'", fix)
        return f"{float(match[1]) * size:.15g}"

    return _WITH_UNIT.sub(multiplied, text)


def _arithmetic(node: ast.expr, params: Params) -> Any:
    """Evaluates a parsed expression, and raises `SyntaxError` for anything but arithmetic."""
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
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _arithmetic(operand, params)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_arithmetic(left, params), _arithmetic(right, params))
    raise SyntaxError


def _reader(units: Mapping[str, float] | None = None, *, whole: bool = False) -> BeforeValidator:
    """Returns a validator that evaluates a field with `units` and the workload's params."""

    def read(value: object, info: ValidationInfo) -> float:
        number = evaluate(value, info.context or {}, units)
        if whole and abs(number) > _LARGEST:
            raise InputError(f"{value} is too large", f"use at most {_LARGEST}")
        if whole and not isinstance(number, int):
            raise InputError(f"{value} is not a whole number", f"use {math.ceil(number)}")
        return number

    return BeforeValidator(read, json_schema_input_type=(int if whole else float) | str)


def sizes(value: object) -> object:
    """Lets sizes be written 8x8 or (8, 8) as well as [8, 8], and one alone without brackets."""
    if not isinstance(value, str):
        return [value] if isinstance(value, int | float) else value
    if re.fullmatch(r"\d+( *[xX\u00d7] *\d+)+", value):
        return re.findall(r"\d+", value)
    if re.fullmatch(r"\(.*,.*\)", value):
        return [part for part in value[1:-1].split(",") if part.strip()]
    return [value]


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
Exact = Annotated[int | float, _reader()]  # a whole number keeps all its 64 bits
Positive = Annotated[float, Field(ge=1e-3, le=1e12), _reader()]
Cycles = Annotated[float, Field(ge=0, le=1e9), _reader()]
NonNegative = Annotated[float, Field(ge=0), _reader()]
Fraction = Annotated[float, Field(ge=1e-3, le=1), _reader()]
Bytes = Annotated[int, Field(ge=1), _reader(_BYTES, whole=True)]
BytesOrZero = Annotated[int, Field(ge=0), _reader(_BYTES, whole=True)]
GigabytesPerSecond = Annotated[float, Field(ge=1e-3, le=1e6), _reader(_GB_PER_S)]
Nanoseconds = Annotated[float, Field(ge=0, le=1e12), _reader(_NS)]
Megahertz = Annotated[float, Field(ge=1, le=100_000), _reader(_MHZ)]
Size2D = Annotated[tuple[Count, Count], _PAIR]
Point = Annotated[tuple[Index, Index], _PAIR]
