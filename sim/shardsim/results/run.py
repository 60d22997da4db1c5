"""A finished run as data, and its stored form."""

import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from shardsim.config.errors import InputError
from shardsim.config.text import read_text
from shardsim.results.fields import FORMAT_VERSION, Report
from shardsim.results.writing import Writer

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


class Run(NamedTuple):
    report: Report
    outputs: Mapping[str, NDArray[Any]]
    trace: dict[str, Any] | None = None


def run_writers(run: Run) -> dict[str, Writer]:
    """Returns a writer for each file of a run's data. The report is the last of them."""
    writers: dict[str, Writer] = {}
    if run.outputs:
        writers[OUTPUTS_FILE] = partial(_write_outputs, run.outputs)
    if run.trace:
        writers[TRACE_FILE] = lambda file: file.write(json.dumps(run.trace).encode())
    return writers | {REPORT_FILE: partial(_write_report, run.report)}


def load_run(path: str | os.PathLike[str]) -> Run:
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
    return Run(report, _saved_outputs(file.with_name(OUTPUTS_FILE).resolve()))


def _write_report(report: Report, file: BinaryIO) -> None:
    # JSON has no infinity or NaN, which a workload's values may be, so those are written as text.
    workload = json.loads(json.dumps(report.workload), parse_constant=str)
    data = report.model_dump(mode="json") | {"workload": workload}
    text = json.dumps(data, indent=1, allow_nan=False)
    file.write(_NUMBER_LIST.sub(lambda match: "".join(match[0].split()), text).encode() + b"\n")


def _write_outputs(outputs: Mapping[str, NDArray[Any]], file: BinaryIO) -> None:
    # numpy.savez would need every array in memory at once, and reserves some names.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in outputs.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _saved_outputs(file: Path) -> Outputs:
    if not file.exists():
        return Outputs({})
    with _opened_outputs(file) as archive:
        members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
    return Outputs({name: partial(_read_output, file, each) for name, each in members.items()})


def _read_output(file: Path, member: zipfile.ZipInfo) -> NDArray[Any]:
    # The entry dates from when the run was loaded, so its checksum also rejects a later run's data.
    with _opened_outputs(file) as archive, archive.open(member) as content:
        array: NDArray[Any] = np.lib.format.read_array(content, allow_pickle=False)
        content.read()  # the checksum is compared only at the end
        return array


@contextmanager
def _opened_outputs(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except MemoryError:
        raise
    except Exception as error:  # damage shows as any of many kinds, from zipfile or NumPy
        raise InputError(
            f"{file} is damaged, or has changed since it was opened: {error}",
            "run the workload again, or delete the file to open the report alone",
        ) from None
