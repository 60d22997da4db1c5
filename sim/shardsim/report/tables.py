"""A report's ops, cores, links and channels as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterator, Mapping
from typing import Any

from shardsim.results.records import Record, Report

_LEFT_TO_THE_JSON = {"settings", "tables", "kernels"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_files(report: Report) -> dict[str, bytes]:
    return {f"{part}.csv": _csv(report[part]) for part in ("ops", "cores", "links", "channels")}


def flattened(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is no mapping, under its dotted key."""
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _csv(records: Mapping[str, Record]) -> bytes:
    rows = [
        {"name": name} | dict(flattened(record.model_dump(exclude=_LEFT_TO_THE_JSON)))
        for name, record in records.items()
    ]
    text = io.StringIO()
    table = csv.DictWriter(
        text, list(dict.fromkeys(["name", *(key for row in rows for key in row)]))
    )
    table.writeheader()
    table.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue().encode("utf-8-sig")  # the mark tells Excel the encoding


def _cell(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
