"""Keeps a sweep's folder, which has a file for each finished point and a growing table."""

import hashlib
import json
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from shardsim.report import rendering
from shardsim.report.tables import csv_line, csv_table
from shardsim.results.sweep import ROWS_FILE, SWEEP_FILE, Row, SweepTable, stored_form
from shardsim.results.writing import content_writer, remove_drafts, replace_files, writing_to

_POINT_FILE = re.compile(r"[0-9a-f]{32}\.json")
_FINAL_FILES = (SWEEP_FILE, rendering.SWEEP_PAGE, *rendering.SWEEP_PLOTS)


class Store:
    """Writes a sweep's files into a folder that the caller has claimed."""

    def __init__(self, folder: Path, columns: Sequence[str]) -> None:
        self._folder, self._points, self._columns = folder, folder / "points", columns
        # Only earlier runs' points count as reused, so that no row depends on the order of work.
        self._earlier = {path.stem for path in self._points.glob("*.json")}
        patterns = (ROWS_FILE, *_FINAL_FILES)
        remove_drafts(folder, lambda name: any(fnmatch(name, each) for each in patterns))
        remove_drafts(self._points, _POINT_FILE.fullmatch)
        stale = [path.name for pattern in _FINAL_FILES for path in folder.glob(pattern)]
        replace_files(folder, {ROWS_FILE: content_writer(csv_table(columns))}, stale)

    def recall(self, key: str) -> Row | None:
        """Returns the outcome that an earlier run kept, unless its file is damaged in any way."""
        if key not in self._earlier:
            return None
        try:
            outcome = json.loads((self._points / f"{key}.json").read_bytes())
        except (OSError, ValueError, RecursionError):
            return None
        if isinstance(outcome, dict) and outcome.pop("checksum", None) == _checksum(key, outcome):
            return outcome
        return None

    def keep(self, key: str, outcome: Row) -> None:
        content = json.dumps(outcome | {"checksum": _checksum(key, outcome)}).encode()
        with writing_to(self._points):
            self._points.mkdir(exist_ok=True)
        replace_files(self._points, {f"{key}.json": content_writer(content)})

    def append(self, row: Row) -> None:
        path = self._folder / ROWS_FILE
        with writing_to(path), path.open("ab") as file:
            file.write(csv_line(self._columns, row))

    def finish(self, result: SweepTable, *, plots: bool) -> None:
        """Rewrites the table in the order of the points."""
        table = csv_table(self._columns, result.rows)
        data = {ROWS_FILE: table, SWEEP_FILE: stored_form(result)}
        replace_files(self._folder, {name: content_writer(each) for name, each in data.items()})
        if plots:
            replace_files(self._folder, rendering.sweep_files(result))


def _checksum(key: str, outcome: Row) -> str:
    return hashlib.sha256(json.dumps([key, outcome], sort_keys=True).encode()).hexdigest()[:16]
