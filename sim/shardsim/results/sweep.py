"""Holds a sweep's rows, and saves and loads them."""

import json
import os
from dataclasses import asdict, dataclass, field
from operator import le
from pathlib import Path
from typing import Any, Literal, Self

from shardsim.config.errors import InputError
from shardsim.config.text import read_text

SWEEP_FILE, ROWS_FILE = "sweep.json", "results.csv"
FORMAT_VERSION = 1

TRAFFIC = ("dram_read_bytes", "dram_write_bytes", "noc_bytes", "chip_link_bytes")
FIGURES = (
    *("cycles", "time_ns", *TRAFFIC),
    *("compute_utilization", "dram_utilization", "noc_utilization", "energy_uj", "relative_error"),
)
RESOURCES = ("dense_cores", "sparse_cores", "sram_bytes", "dram_gb_per_s")
COLUMNS = ("status", "reason", "reused", *FIGURES, "bottleneck", *RESOURCES)

Row = dict[str, Any]
Direction = Literal["min", "max"]


@dataclass(frozen=True, repr=False)
class SweepTable:
    """Holds the data of a sweep: a row for each point, and the command that reruns each."""

    name: str
    axes: list[str]
    objectives: dict[str, Direction]
    rows: list[Row]
    commands: list[str]
    warnings: list[str] = field(default_factory=list)

    @property
    def pareto(self) -> list[Row]:
        """Returns the rows that no other beats in every objective, best first by the first one."""
        return pareto_front(self.rows, self.objectives)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Opens a saved sweep, given its folder or its `sweep.json`."""
        file = Path(path) / SWEEP_FILE if Path(path).is_dir() else Path(path)
        try:
            data = json.loads(read_text(file))
            if data.pop("format_version") > FORMAT_VERSION:
                raise InputError(f"{file} is from a later Shardsim", "upgrade Shardsim")
            return cls(**data)
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError):
            problem = f"{file} is not a whole Shardsim sweep"
            raise InputError(problem, "run the sweep again; finished points are reused") from None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.name}: {len(self.rows)} rows over {self.axes}>"


def stored_form(result: SweepTable) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION} | asdict(result), indent=1).encode()


def costs(row: Row, objectives: dict[str, Direction]) -> list[float] | None:
    """Returns a row's objectives so that lower is better, or None if it has no result."""
    if row["status"] != "ok" or any(row[name] is None for name in objectives):
        return None
    return [row[name] if way == "min" else -row[name] for name, way in objectives.items()]


def pareto_front(rows: list[Row], objectives: dict[str, Direction]) -> list[Row]:
    scored = [(cost, row) for row in rows if (cost := costs(row, objectives))]
    front: list[tuple[list[float], Row]] = []
    for cost, row in sorted(scored, key=lambda each: each[0]):  # so none is beaten by a later one
        if not any(best != cost and all(map(le, best, cost)) for best, _ in front):
            front.append((cost, row))
    return [row for _, row in front]
