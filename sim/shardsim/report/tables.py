"""Tables as CSV that is safe to open in a spreadsheet."""

import codecs
import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardsim.results.fields import Fields, Report

_LEFT_TO_THE_JSON = {"settings", "tables", "kernels"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_files(report: Report) -> dict[str, bytes]:
    """Returns the content of each of a report's CSV files, by file name."""
    return {f"{part}.csv": _csv(report[part]) for part in ("ops", "cores", "links", "channels")}


def flattened(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value of nested mappings with its dotted key, leaving out any None."""
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _csv(entries: Mapping[str, Fields]) -> bytes:
    rows = [
        {"name": name} | dict(flattened(entry.model_dump(exclude=_LEFT_TO_THE_JSON)))
        for name, entry in entries.items()
    ]
    columns = list(dict.fromkeys(["name", *(key for row in rows for key in row)]))
    return csv_table(columns, rows)


def csv_table(columns: Sequence[str], rows: Sequence[Mapping[str, Any]] = ()) -> bytes:
    """Returns a header and the rows as CSV.

    It starts with a byte order mark only if Excel needs one, since the mark trips other readers.
    """
    header = {name: name for name in columns}
    table = b"".join(csv_line(columns, row) for row in (header, *rows))
    return table if table.isascii() else codecs.BOM_UTF8 + table


def csv_line(columns: Sequence[str], row: Mapping[str, Any]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(_cell(row.get(name)) for name in columns)
    return text.getvalue().encode()


def _cell(value: object) -> object:
    """Writes a collection as JSON, and escapes text that a spreadsheet would run as a formula."""
    if isinstance(value, list | dict):
        return json.dumps(value)
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
