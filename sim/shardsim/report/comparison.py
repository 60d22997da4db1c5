"""Two runs side by side: what differs in their inputs, and in each op's results."""

from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from shardsim.report.summary import describe_error, text_table, title, warning_lines
from shardsim.report.tables import flattened
from shardsim.report.units import change, duration, energy, size
from shardsim.results.fields import OpResult, Report

_LABELS = ("name", "description", "warnings", "notes")
_FIGURES: dict[str, tuple[Callable[[OpResult], Any], Callable[[Any], str]]] = {
    "time": (lambda op: op.time_ns, duration),
    "bottleneck": (lambda op: op.bottleneck, str),
    "DRAM": (lambda op: op.dram_read_bytes + op.dram_write_bytes, size),
    "NoC": (lambda op: op.noc_bytes, size),
    "energy estimate": (lambda op: op.energy_estimate.total_uj, energy),
    "rel. error": (lambda op: describe_error(op.error) or "not computed", str),
}


def comparison(a: Report, b: Report) -> RenderableType:
    """Returns a table of the settings that differ between two runs, and one of their results."""
    inputs = list(_input_rows(a, b))
    total = (
        "Whole run",
        "time",
        duration(a.time_ns),
        duration(b.time_ns),
        change(a.time_ns, b.time_ns),
    )
    return Group(
        *warning_lines([*(f"A: {w}" for w in a.warnings), *(f"B: {w}" for w in b.warnings)]),
        Text(f"A: {title(a)}\nB: {title(b)}", "bold"),
        text_table(("input", "A", "B"), inputs)
        if inputs
        else Text("\nThe settings are the same. Tensor data is not compared."),
        text_table(("op", "figure", "A", "B", "change"), [total, *_op_rows(a, b)]),
    )


def _input_rows(a: Report, b: Report) -> Iterator[tuple[str, ...]]:
    left, right = _inputs(a), _inputs(b)
    for key in dict.fromkeys([*left, *right]):
        values = left.get(key, "-"), right.get(key, "-")
        if values[0] != values[1]:
            is_long = max(len(str(value)) for value in values) > 80
            yield (key, "(one list)", "(another)") if is_long else (key, *map(str, values))


def _inputs(report: Report) -> dict[str, Any]:
    """Returns a run's settings by the dotted keys that `--set` takes."""
    hardware = {key: value for key, value in report.hardware.items() if key not in _LABELS}
    workload = {key: value for key, value in report.workload.items() if key not in _LABELS}
    return dict(flattened(workload | {"hardware": hardware}))


def _op_rows(a: Report, b: Report) -> Iterator[tuple[str, ...]]:
    """Yields a row for each op's time, and one for each of its other figures that differs."""
    for name in dict.fromkeys([*a.ops, *b.ops]):
        if name not in a.ops or name not in b.ops:
            times = (duration(run.ops[name].time_ns) if name in run.ops else "-" for run in (a, b))
            yield name, "time", *times, ""
            continue
        label = name
        for figure, (read, show) in _FIGURES.items():
            left, right = read(a.ops[name]), read(b.ops[name])
            if figure == "time" or show(left) != show(right):
                is_text = show is str
                yield label, figure, show(left), show(right), "" if is_text else change(left, right)
                label = ""
