"""Parses arguments, calls the API and shows progress. No logic."""

import atexit
import errno
import gc
import sys

from shardsim.cli.commands import app
from shardsim.config.errors import InputError, ShardsimError


def main() -> None:
    """Exits with 0, with 2 for the user's mistake, or with 1 for anything else."""
    atexit.register(gc.freeze)  # or else Python sweeps all of Numba's objects on its way out
    try:
        app(prog_name="shardsim")
    except ShardsimError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError:
        print("error: out of host memory\n  fix: run with --timing-only", file=sys.stderr)
        sys.exit(1)
    except OSError as error:
        if error.errno != errno.EPIPE:
            print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
