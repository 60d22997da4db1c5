"""What the loop needs that Numba lacks, each as plain Python and then as machine code.

Above all, compiled code reaches the state's tables through bare pointers.
Numba's own arrays would be unpacked on every call from Python, and would check every index for a
negative value. Here Python passes one address, and a row is one multiplication away.
"""

from operator import getitem
from typing import Any, get_args, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

from shardsim.compiling import OPTIONS
from shardsim.hardware.loop.state import CACHE_LINE_BYTES, State, record_dtype

_BYTE_POINTER, _INT64 = ir.IntType(8).as_pointer(), ir.IntType(64)


class Handle:
    """What the entry points take in place of a state. It is valid while it and the state live."""

    def __init__(self, state: State) -> None:
        self._addresses = np.array([np.asarray(table).ctypes.data for table in state], np.int64)
        self.value: Any = state if numba.config.DISABLE_JIT else self._addresses.ctypes.data


def opened(handle: Any) -> State:
    """The state behind a `Handle`'s value."""
    state: State = handle
    return state


def copy_row(table: Any, to: int, row: int) -> None:
    table[to] = table[row]


def prefetch(row: object) -> None:
    """Asks the processor to bring a row into its cache. Any row number will do."""


def lowest_bit(bits: int) -> int:
    """The position of the lowest set bit."""
    return int(bits & -bits).bit_length() - 1


class _TableType(types.Type):  # type: ignore[misc]
    def __init__(self, record: type) -> None:
        self.row = numba.from_dtype(record_dtype(record))
        super().__init__(f"Table({record.__name__})")


register_model(_TableType)(models.OpaqueModel)
_STATE_TYPE = types.NamedTuple(
    [_TableType(get_args(hint)[0]) for hint in get_type_hints(State).values()], State
)


@intrinsic  # type: ignore[untyped-decorator]
def _tables_at(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.inttoptr(arguments[0], _BYTE_POINTER.as_pointer())
        tables = [builder.load(builder.gep(first, [_INT64(n)])) for n in range(len(State._fields))]
        return context.make_tuple(builder, _STATE_TYPE, tables)

    return _STATE_TYPE(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _copy(typing_context: Any, to: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cgutils.raw_memcpy(builder, *arguments, _INT64(row.size), 1)

    return types.none(to, row), generate


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flag = ir.IntType(32)
        type = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, type, "llvm.prefetch.p0")
        start = builder.bitcast(arguments[0], _BYTE_POINTER)
        for line in range(0, row.size, CACHE_LINE_BYTES):  # to read, into every level, as data
            builder.call(function, [builder.gep(start, [_INT64(line)]), flag(0), flag(3), flag(1)])

    return types.none(row), generate


@type_callable(getitem)  # type: ignore[untyped-decorator]
def _type_of_row(typing_context: Any) -> Any:
    return lambda table, row: table.row if isinstance(table, _TableType) else None


@lower_builtin(getitem, _TableType, types.Integer)  # type: ignore[untyped-decorator]
def _row_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    row = context.cast(builder, arguments[1], signature.args[1], types.int64)
    start = builder.gep(arguments[0], [builder.mul(row, _INT64(signature.return_type.size))])
    return builder.bitcast(start, context.get_value_type(signature.return_type))


overload(opened, inline="always")(lambda handle: lambda handle: _tables_at(handle))
overload(copy_row, inline="always")(
    lambda table, to, row: lambda table, to, row: _copy(table[to], table[row])
)
overload(prefetch, inline="always")(lambda row: lambda row: _prefetch(row))
overload(lowest_bit, jit_options=OPTIONS)(lambda bits: lambda bits: trailing_zeros(bits))
