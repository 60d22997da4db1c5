"""The results that the public API returns, which can draw and save themselves."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from shardsim.config.writing import yaml_text
from shardsim.report import rendering
from shardsim.report.ttnn_script import ttnn_script
from shardsim.results.fields import OpResult, Report
from shardsim.results.run import OUTPUTS_FILE, REPORT_FILE, TRACE_FILE, Run, load_run, run_writers
from shardsim.results.sweep import SweepTable
from shardsim.results.writing import content_writer, write_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TUNED_FILE, CALLS_FILE = "tuned.yaml", "tuned_ttnn.py"


class Result:
    """A finished run. `report` has every field of `report.json`; `outputs` has the values."""

    def __init__(
        self,
        report: Report,
        outputs: Mapping[str, NDArray[Any]],
        trace: dict[str, Any] | None = None,
    ) -> None:
        self.report = report
        self.outputs = outputs
        self._trace = trace

    @property
    def ops(self) -> dict[str, OpResult]:
        return self.report.ops

    @property
    def cycles(self) -> int:
        return self.report.cycles

    @property
    def time_ns(self) -> float:
        return self.report.time_ns

    def plot(self, kind: str = "utilization") -> "Figure":
        return rendering.figure(self.report, kind)

    def save(self, dir: str | os.PathLike[str], *, plots: bool = True) -> None:
        """Writes the run into a folder, in place of any earlier run there."""
        writers = rendering.files(self.report, plots=plots)
        writers |= run_writers(Run(self.report, self.outputs, self._trace))
        # The report leaves first and arrives last, so all that stands beside it is of its own run.
        names = (REPORT_FILE, OUTPUTS_FILE, TRACE_FILE, *rendering.PICTURE_FILES, *writers)
        write_files(Path(dir), writers, stale=names)

    def _repr_html_(self) -> str:
        return rendering.notebook_html(self.report)

    def __repr__(self) -> str:
        return f"<Result of {self.report.name}: {self.cycles:,} cycles, ops {list(self.ops)}>"


def load_result(path: str | os.PathLike[str]) -> Result:
    """Opens a saved run, given its folder or its `report.json`."""
    return Result(*load_run(path))


class SweepResult(SweepTable):
    """A finished sweep. `rows` has a dict for each point, and `commands` the line to rerun each."""

    def plot(self, x: str, y: str = "time_ns", by: str | None = None) -> "Figure":
        return rendering.sweep_figure(self, x, y, by)


@dataclass(frozen=True)
class TuneResult:
    """What tuning found. `workload` is the given one with `overrides` applied, as a dict."""

    before: Result
    after: Result
    overrides: dict[str, Any]
    workload: dict[str, Any]
    simulated: int  # the number of candidates that were simulated
    pruned: int  # and of those that a bound or an estimate ruled out
    reused: int = 0  # the number of trials that an earlier run had kept
    ttnn_calls: dict[str, str] = field(default_factory=dict)  # Python source, by matmul

    def save(self, dir: str | os.PathLike[str]) -> None:
        """Writes the tuned workload into a folder, and beside it any calls for TT-NN."""
        texts = {TUNED_FILE: yaml_text(self.workload)}
        if self.ttnn_calls:
            texts[CALLS_FILE] = ttnn_script(self.ttnn_calls.values())
        writers = {name: content_writer(text.encode()) for name, text in texts.items()}
        write_files(Path(dir), writers, stale=[CALLS_FILE])
