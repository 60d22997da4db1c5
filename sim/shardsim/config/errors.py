"""The ways a run can fail, told apart by whose fault it is."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

Key = tuple[str | int, ...]


class ShardsimError(Exception):
    """The base of every error that Shardsim raises on purpose."""


class InputError(ShardsimError, ValueError):
    """The user's mistake: what is wrong, where it is, and what would work."""

    def __init__(self, problem: str, fix: str = "", key: Key | str = (), place: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.fix = fix
        self.key: Key = tuple(key.split(".")) if isinstance(key, str) else key
        self.place = place
        self.located = bool(place)  # the key of a located error is complete

    def __str__(self) -> str:
        dotted = ".".join(map(str, self.key))
        text = ": ".join(part for part in (self.place, dotted, self.problem) if part)
        return f"{text}\n  fix: {self.fix}" if self.fix else text


class CapacityError(InputError):
    """The input is well formed, but the work does not fit the chip's memories or limits."""


class SimulationError(ShardsimError):
    """The simulated chip deadlocked or broke one of its own invariants: a bug in Shardsim."""


@contextmanager
def under(*prefix: str | int) -> Iterator[None]:
    """Puts `prefix` before the key of any input error raised inside that is not yet located."""
    try:
        yield
    except InputError as error:
        if not error.located:
            error.key = (*prefix, *error.key)
        raise


def suggest(word: object, names: Iterable[str]) -> str:
    """Returns the fix for an unknown name: the nearest valid name, or else a list of them all."""
    valid = list(names)
    same_but_for_case = [name for name in valid if name.lower() == str(word).lower()]
    nearest = same_but_for_case or difflib.get_close_matches(str(word), valid, n=1, cutoff=0.6)
    if nearest:
        return f"did you mean '{nearest[0]}'?"
    return f"use one of: {', '.join(valid)}" if valid else "there are none to choose from"
