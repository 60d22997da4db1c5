"""Parses arguments, calls the API and shows progress. No logic."""

import atexit
import errno
import gc
import io
import signal
import sys
from typing import NoReturn

import typer

from shardsim.cli.commands import app
from shardsim.config.errors import InputError, ShardsimError


def main() -> None:
    """Exits with 0, with 2 for the user's mistake, or with 1 for anything else."""
    atexit.register(gc.freeze)  # or else Python sweeps all of Numba's objects on its way out
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack the letters of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    earlier_handler = signal.signal(signal.SIGTERM, _leave_tidily)
    try:
        app(prog_name="shardsim")
    except ShardsimError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError:
        print(f"error: out of host memory\n  fix: {_memory_fix(sys.argv[1:])}", file=sys.stderr)
        sys.exit(1)
    except OSError as error:
        if error.errno != errno.EPIPE:
            problem = f"{error.filename}: {error.strerror}" if error.filename else error
            print(f"error: {problem}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)


def _leave_tidily(number: int, _: object) -> NoReturn:
    """Unwinds as Ctrl-C does, which stops the workers and removes temporary files."""
    sys.exit(128 + number)


def _memory_fix(arguments: list[str]) -> str:
    """Returns the ways to need less memory that are still open to a command line."""
    command = getattr(typer.main.get_command(app), "commands", {}).get(arguments[0])
    flags = {flag for each in command.params for flag in each.opts} if command else set()
    ways = {
        "run with --timing-only": "--timing-only" in flags and "--timing-only" not in arguments,
        "leave out --trace": "--trace" in arguments,
        "use smaller shapes, or fewer ids, rounds or chips": "--set" in flags or "--jobs" in flags,
        "use fewer --jobs": "--jobs" in flags and "--scheduler" not in arguments,
        "use a machine with more free memory": True,
    }
    return "; or ".join(way for way, is_open in ways.items() if is_open)
