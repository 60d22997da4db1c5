"""Records what a file holds, op by op, whether or not it can be modelled."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from shardsim.results.importing import Tally

Keys = dict[str, Any]


@dataclass(frozen=True)
class Selection:
    """Holds the user's choice of chip, and of the part of a file to import."""

    hardware: str | None = None
    device: int | None = None
    signposts: tuple[str, ...] = ()


@dataclass(eq=False)
class Value:
    """Stands for a tensor. Unless a modelled op makes it, it becomes an input with these keys."""

    name: str  # the requested name, which gets a number if it is taken
    keys: Keys = field(default_factory=dict)


class NotModelledError(Exception):
    """Signals that the file is sound, but says something that Shardsim has no model of."""


@dataclass(eq=False)
class Entry:
    """Holds one op of the file. Its `op` is empty if it is not modelled."""

    source: str  # what the file calls its kind
    place: str
    output: Value
    op: Keys = field(default_factory=dict)  # with a `Value` for each operand
    measured_ns: float | None = None
    obstacle: str = ""  # why it has no `op`, if its kind could have had one

    @contextmanager
    def unless_not_modelled(self) -> Iterator[None]:
        """Leaves this entry out, with the reason, if the block raises `NotModelledError`."""
        try:
            yield
        except NotModelledError as error:
            self.leave_out(str(error))

    def leave_out(self, obstacle: str) -> None:
        self.op, self.obstacle = {}, obstacle

    @property
    def operands(self) -> list[Value]:
        groups = (value if isinstance(value, list) else [value] for value in self.op.values())
        return [each for group in groups for each in group if isinstance(each, Value)]


@dataclass
class Draft:
    """Holds all that a reader found in a file, before any of it is known to run."""

    format: str
    hardware: str | Keys
    entries: list[Entry] = field(default_factory=list)
    params: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on what had to be assumed
    warnings: list[str] = field(default_factory=list)  # on what may have been read wrongly
    data_warnings: list[str] = field(default_factory=list)  # which each run will find for itself
    resident_inputs: bool = False
    tallies: list[Tally] | None = None  # set if the file's own items are not its entries
