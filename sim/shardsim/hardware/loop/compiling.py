"""How the loop's functions are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])

# The loop allocates nothing, so reference counting (_nrt), which would take most of its time,
# can go. The NumPy error model drops the checks for division by zero.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def step(function: Function) -> Function:
    """Compiles a function that only compiled code calls."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**_OPTIONS, **options)(function))


def entry_point(function: Function) -> Function:
    """Compiles a function that Python calls, and caches the machine code on disk."""
    # Numba checks only the function's own file for changes, but its steps live in others.
    function.__qualname__ += f"_{_source_digest()}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # nowhere to write the cache
        return cast(Function, numba.njit(**_OPTIONS)(function))


def bound(function: Function, *arguments: Any) -> Function:
    """An entry point's machine code for arguments like these, which skips Numba's type lookup."""
    if numba.config.DISABLE_JIT:
        return function
    signature = tuple(numba.typeof(argument) for argument in arguments)
    return cast(Function, cast(Any, function).compile(signature))


def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def lowest_bit(bits: int) -> int:
    """The position of the lowest set bit."""
    return int(bits & -bits).bit_length() - 1


overload(lowest_bit, jit_options=_OPTIONS)(lambda bits: lambda bits: trailing_zeros(bits))
