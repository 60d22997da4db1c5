"""Compiles functions with Numba, keeps the machine code on disk, and logs when it must compile."""

import hashlib
import inspect
import logging
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event, serialize

Function = TypeVar("Function", bound=Callable[..., Any])

# Compiled code here allocates nothing, so reference counting (_nrt), which would take most of its
# time, can go. That option is private, which is why pyproject.toml bounds Numba's version.
# The NumPy error model drops the checks for division by zero.
OPTIONS = {"_nrt": False, "error_model": "numpy"}


def step(function: Function) -> Function:
    """Compiles a function that only compiled code calls."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**OPTIONS, **options)(function))


def entry_point(part_of: str, *argument_types: Any) -> Callable[[Function], Function]:
    """Returns a decorator that compiles a function for Python to call.

    `part_of` names the code in the message that announces a compile. For speed, the compiled
    function does not check its arguments' types.
    """

    def compiled(function: Function) -> Function:
        if numba.config.DISABLE_JIT:
            return function
        # Numba checks only the function's own file for changes, but its steps may live beside it.
        # The name is part of the cache's key, so a change to any of those files makes it miss.
        function.__qualname__ += f"_{_digest(Path(inspect.getfile(function)).parent)}"
        dispatcher = numba.njit(**OPTIONS)(function)
        with suppress(RuntimeError):  # nowhere to write the cache
            dispatcher._cache = _Cache(function)  # as `cache=True` does with Numba's own class
        with event.install_listener("numba:compile", _Announcer(part_of)):
            # This is the bare machine code, without the dispatcher's costly look at the types.
            return cast(Function, dispatcher.compile(argument_types))

    return compiled


class _CheckedCode(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Stores machine code with a checksum, since damaged code would crash or give wrong results."""

    def reduce(self, compiled: Any) -> tuple[int, bytes]:
        code = serialize.dumps(super().reduce(compiled))
        return zlib.crc32(code), code

    def rebuild(self, context: Any, stored: tuple[int, bytes]) -> Any:
        checksum, code = stored
        return (
            super().rebuild(context, pickle.loads(code)) if zlib.crc32(code) == checksum else None
        )


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A cache that never stops a run: damage counts as a miss, and a full disk stores nothing."""

    _impl_class = _CheckedCode

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            try:
                self.flush()
            except OSError:
                self.disable()  # since saving would read the damaged index again
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Tells the user when Numba starts to compile, which it does only if its cache misses."""

    def __init__(self, what: str) -> None:
        self._what = what

    def on_start(self, _: object) -> None:
        _announce(self._what)

    def on_end(self, _: object) -> None:
        pass


@cache
def _announce(what: str) -> None:
    """Logs that code is being compiled, once for each name."""
    logging.getLogger("shardsim").warning("Compiling %s. Later runs will not need to.", what)


@cache
def _digest(folder: Path) -> str:
    """Returns a short hash of the Python files in a folder, and of this file."""
    sources = [*sorted(folder.glob("*.py")), Path(__file__)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
