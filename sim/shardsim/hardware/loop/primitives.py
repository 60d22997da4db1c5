"""Gives the loop the operations that Numba lacks, first as plain Python and then as machine code.

Above all, compiled code reaches the state's tables through bare pointers. Numba's own arrays would
be unpacked on every call from Python, and would check every index for a negative value. Here Python
passes one address, and a row is one multiplication away.
"""

from operator import getitem
from typing import Any, get_args, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

from shardsim.compiling import OPTIONS, step
from shardsim.hardware.loop.state import CACHE_LINE_BYTES, State, record_dtype

_BYTE_POINTER = ir.IntType(8).as_pointer()
_BOOL, _INT32, _INT64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)


class Handle:
    """Stands for a state in calls to the loop's entry points, which take its `value`.

    The value is a bare address, so it is valid only while both the handle and the state live.
    """

    def __init__(self, state: State) -> None:
        self._addresses = np.array([np.asarray(table).ctypes.data for table in state], np.int64)
        self.value: Any = state if numba.config.DISABLE_JIT else self._addresses.ctypes.data


def state_of(handle: Any) -> State:
    """Returns the state that a `Handle`'s value stands for."""
    state: State = handle
    return state


def copy_row(table: Any, to: int, row: int) -> None:
    """Overwrites row `to` of a table with row `row`."""
    table[to] = table[row]


def prefetch(row: object) -> None:
    """Asks the processor to bring a row into its cache. The row need not lie inside its table."""


def lowest_bit(bits: int) -> int:
    """Returns the position of the lowest set bit."""
    return int(bits & -bits).bit_length() - 1


@step
def ceil_div(amount: int, unit: int) -> int:
    """Divides and rounds up. Compiled code cannot call the one in `config.integers`."""
    return (amount + unit - 1) // unit


class _TableType(types.Type):  # type: ignore[misc]
    """Describes a table to Numba as a bare pointer to its first row."""

    def __init__(self, record: type) -> None:
        self.row = numba.from_dtype(record_dtype(record))
        super().__init__(f"Table({record.__name__})")


register_model(_TableType)(models.OpaqueModel)
_STATE_TYPE = types.NamedTuple(
    [_TableType(get_args(hint)[0]) for hint in get_type_hints(State).values()], State
)


@intrinsic  # type: ignore[untyped-decorator]
def _tables_at(typing_context: Any, address: Any) -> Any:
    """Builds a state from the array of its tables' addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.inttoptr(arguments[0], _BYTE_POINTER.as_pointer())
        tables = [builder.load(builder.gep(first, [_INT64(n)])) for n in range(len(State._fields))]
        return context.make_tuple(builder, _STATE_TYPE, tables)

    return _STATE_TYPE(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _copy(typing_context: Any, to: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memcpy = builder.module.declare_intrinsic(
            "llvm.memcpy", [_BYTE_POINTER, _BYTE_POINTER, _INT64]
        )
        target, source = (builder.bitcast(pointer, _BYTE_POINTER) for pointer in arguments)
        is_volatile = _BOOL(0)
        builder.call(memcpy, [target, source, _INT64(row.size), is_volatile])

    return types.none(to, row), generate


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        for_reading, into_every_level, as_data = _INT32(0), _INT32(3), _INT32(1)
        start = builder.bitcast(arguments[0], _BYTE_POINTER)
        for offset_bytes in range(0, row.size, CACHE_LINE_BYTES):
            line = builder.gep(start, [_INT64(offset_bytes)])
            builder.call(function, [line, for_reading, into_every_level, as_data])

    return types.none(row), generate


@intrinsic  # type: ignore[untyped-decorator]
def _count_trailing_zeros(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        undefined_for_zero = _BOOL(0)
        return builder.cttz(arguments[0], undefined_for_zero)

    return bits(bits), generate


@type_callable(getitem)  # type: ignore[untyped-decorator]
def _type_of_row(typing_context: Any) -> Any:
    """Tells Numba the type of `table[row]`."""
    return lambda table, row: table.row if isinstance(table, _TableType) else None


@lower_builtin(getitem, _TableType, types.Integer)  # type: ignore[untyped-decorator]
def _row_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Compiles `table[row]` to the address of that row, with no check of the index."""
    row = context.cast(builder, arguments[1], signature.args[1], types.int64)
    start = builder.gep(arguments[0], [builder.mul(row, _INT64(signature.return_type.size))])
    return builder.bitcast(start, context.get_value_type(signature.return_type))


# Each outer lambda takes the arguments' types. Numba compiles the inner one in place of the plain
# Python function.
overload(state_of, inline="always")(lambda handle: lambda handle: _tables_at(handle))
overload(copy_row, inline="always")(
    lambda table, to, row: lambda table, to, row: _copy(table[to], table[row])
)
overload(prefetch, inline="always")(lambda row: lambda row: _prefetch(row))
overload(lowest_bit, jit_options=OPTIONS)(lambda bits: lambda bits: _count_trailing_zeros(bits))
