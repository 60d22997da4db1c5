"""Compiles functions with Numba, keeps the machine code on disk, and logs when it must compile."""

import hashlib
import inspect
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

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
        try:
            dispatcher = numba.njit(cache=True, **OPTIONS)(function)
        except RuntimeError:  # nowhere to write the cache
            dispatcher = numba.njit(**OPTIONS)(function)
        with event.install_listener("numba:compile", _Announcer(part_of)):
            # This is the bare machine code, without the dispatcher's costly look at the types.
            return cast(Function, dispatcher.compile(argument_types))

    return compiled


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
