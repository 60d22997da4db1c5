"""What a run returns, and how it is saved and opened again."""

import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from shardsim.config.errors import InputError
from shardsim.config.text import read_text
from shardsim.results.records import FORMAT_VERSION, OpResult, Report
from shardsim.results.writing import Writer, write_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_FILE, OUTPUTS_FILE, TRACE_FILE = "report.json", "outputs.npz", "trace.json"

_NUMBER_LIST = re.compile(r"\[\n[\s\d.,e+-]+\]")


class Outputs(Mapping[str, NDArray[Any]]):
    """Arrays by name, each made or read only when it is asked for."""

    def __init__(self, makers: Mapping[str, Callable[[], NDArray[Any]]]) -> None:
        self._makers = makers

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._makers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __repr__(self) -> str:
        return f"Outputs({list(self)})"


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
        from shardsim.report import rendering

        return rendering.figure(self.report, kind)

    def save(self, dir: str | os.PathLike[str], *, plots: bool = True) -> None:
        """Writes the run into a folder, in place of any earlier run there."""
        from shardsim.report import rendering

        writers: dict[str, Writer] = {}
        if self.outputs:
            writers[OUTPUTS_FILE] = self._write_outputs
        if self._trace:
            writers[TRACE_FILE] = lambda file: file.write(json.dumps(self._trace).encode())
        writers |= rendering.files(self.report, plots=plots) | {REPORT_FILE: self._write_report}
        write_files(Path(dir), writers, stale=(OUTPUTS_FILE, TRACE_FILE, *rendering.PICTURE_FILES))

    def _repr_html_(self) -> str:
        from shardsim.report import rendering

        return rendering.notebook_html(self.report)

    def __repr__(self) -> str:
        return f"<Result of {self.report.name}: {self.cycles:,} cycles, ops {list(self.ops)}>"

    def _write_report(self, file: BinaryIO) -> None:
        text = json.dumps(self.report.model_dump(mode="json"), indent=1, allow_nan=False)
        file.write(_NUMBER_LIST.sub(lambda match: "".join(match[0].split()), text).encode() + b"\n")

    def _write_outputs(self, file: BinaryIO) -> None:
        # numpy.savez would need every array in memory at once, and reserves some names.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in self.outputs.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def load_result(path: str | os.PathLike[str]) -> Result:
    """Opens a saved run, given its folder or its `report.json`."""
    file = Path(path) / REPORT_FILE if Path(path).is_dir() else Path(path)
    text = read_text(file)
    try:
        data = json.loads(text)
        if data["format_version"] > FORMAT_VERSION:
            problem = f"{file} has format version {data['format_version']}, from a later Shardsim"
            raise InputError(problem, "upgrade Shardsim")
        report = Report.model_validate(data)
    except (json.JSONDecodeError, ValidationError, KeyError, TypeError):
        raise InputError(
            f"{file} is not a whole Shardsim report",
            f"give the folder or the {REPORT_FILE} that `shardsim run` wrote",
        ) from None
    return Result(report, _saved_outputs(file.with_name(OUTPUTS_FILE).resolve()))


def _saved_outputs(file: Path) -> Outputs:
    def read(name: str) -> NDArray[Any]:
        with np.load(file, allow_pickle=False) as archive:
            array: NDArray[Any] = archive[name]
            return array

    if not zipfile.is_zipfile(file):
        return Outputs({})
    with np.load(file, allow_pickle=False) as archive:
        return Outputs({name: partial(read, name) for name in archive.files})
