"""Records what other runs of a workload showed about how to make it faster."""

from dataclasses import dataclass
from typing import Any

from shardsim.results.fields import Report


@dataclass(frozen=True)
class Trial:
    label: str
    overrides: dict[str, Any]
    time_ns: float
    errors: tuple[float, float] | None = None  # the changed op's relative error, before and after


@dataclass(frozen=True)
class Explanation:
    base: Report
    resources: list[Trial]  # fastest first
    changes: list[Trial]  # just those that help
    changes_tried: int
    reused: int  # the number of trials that an earlier run had kept
