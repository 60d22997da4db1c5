"""Records what became of the items of an imported file."""

from dataclasses import dataclass
from typing import Any

LEFT_OUT = "left out"


@dataclass(frozen=True)
class Tally:
    """Counts the items of one kind that the import treated in the same way."""

    source: str
    count: int
    share: float | None  # of the measured time
    becomes: str  # an op, a step of one, or `LEFT_OUT`
    obstacle: str  # to modelling them, if there is more to say than that nothing does


@dataclass(frozen=True)
class Imported:
    format: str
    workload: dict[str, Any]
    tallies: list[Tally]
    warnings: list[str]
