"""What tuning found."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardsim.config.writing import yaml_text
from shardsim.results.result import Result
from shardsim.results.writing import content_writer, write_files

TUNED_FILE = "tuned.yaml"


@dataclass(frozen=True)
class TuneResult:
    """`workload` is the tuned one, as a dict: the given one with `overrides` applied."""

    before: Result
    after: Result
    overrides: dict[str, Any]
    workload: dict[str, Any]
    simulated: int  # candidates
    pruned: int

    def save(self, dir: str | os.PathLike[str]) -> None:
        """Writes the tuned workload into a folder."""
        write_files(Path(dir), {TUNED_FILE: content_writer(yaml_text(self.workload).encode())})
