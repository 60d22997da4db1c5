"""Evaluates arithmetic on named numbers, and comparisons of it. An expression never runs code."""

import ast
import math
import numbers
import operator
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from shardsim.config.errors import InputError, suggest
from shardsim.config.units import ANY_UNIT, Units, without_units

Params = Mapping[str, int | float]

_LONGEST_EXPRESSION = 1000
_DOTTED_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*(\.\w+)+")
_DOT = "\u00b7"  # stands for a dot within a name, since Python's parser takes it as a letter
_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # on floats, so that 9**9**9 overflows at once
}
_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


def evaluate(value: object, params: Params, units: Units | None = None) -> float:
    """Returns the number that `value` stands for, as an `int` if it is whole."""
    number: Any = value
    if isinstance(value, str):
        with _reading(
            value, "a number", "write a number, or arithmetic on params such as 2*hidden"
        ):
            number = _arithmetic(_parsed(value, units or {}), params)
    if isinstance(number, bool) or not issubclass(type(number), numbers.Real):
        raise InputError(f"{value!r} is not a number", "write a number, such as 32")
    if not abs(number) <= sys.float_info.max:
        raise InputError(f"{value!r} is not a finite number", "write a number, such as 32")
    whole = int(number)
    return whole if whole == number and -(2**63) <= whole < 2**64 else float(number)


class Comparison:
    """Compares arithmetic on named numbers, as in `sram_bytes <= 200 MB` or `1 < a.b < 8`."""

    def __init__(self, text: str) -> None:
        self.text = text
        with self._reading():
            tree = _parsed(text, ANY_UNIT)
            if not isinstance(tree, ast.Compare) or set(map(type, tree.ops)) - set(_COMPARISONS):
                raise SyntaxError
        self._tree = tree
        names = (node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
        self.names = list(dict.fromkeys(names))

    def holds(self, values: Params) -> bool:
        """Returns whether the comparison is true, given a value for each of its names."""
        with self._reading():
            sides = [
                _arithmetic(side, values) for side in (self._tree.left, *self._tree.comparators)
            ]
        pairs = zip(self._tree.ops, sides, sides[1:], strict=False)
        return all(_COMPARISONS[type(op)](left, right) for op, left, right in pairs)

    def _reading(self) -> AbstractContextManager[None]:
        return _reading(self.text, "one comparison", "write it like sram_bytes <= 200 MB")


@contextmanager
def _reading(text: str, what: str, fix: str) -> Iterator[None]:
    """Turns whatever parsing or evaluating `text` raises into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
        if re.search(r"\d,\d", text):
            fix = "a comma is ambiguous: write 1500 or 1_500, and 1.5 for a fraction"
        raise InputError(f"cannot read '{text[:80]}' as {what}", fix) from None


def _parsed(text: str, units: Units) -> ast.expr:
    if len(text) > _LONGEST_EXPRESSION:
        raise ValueError
    plain = without_units(" ".join(text.split()), units)
    plain = re.sub(r"(?<![\w.])0+(?=\d)", "", plain)  # Python's parser would refuse a leading 0
    plain = _DOTTED_NAME.sub(lambda name: name[0].replace(".", _DOT), plain)
    if plain.isdecimal():
        return ast.Constant(int(plain))
    tree = ast.parse(plain, mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):  # the parser respells some letters, such as the micro sign
            written = plain.encode()[node.col_offset : node.end_col_offset].decode()
            node.id = written.replace(_DOT, ".")
    return tree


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
