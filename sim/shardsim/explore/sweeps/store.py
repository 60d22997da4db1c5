"""Keeps a sweep's folder, which has a file for each finished point and a growing table."""

import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from shardsim.explore.kept import KeptPoints, point_file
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
        self.recall = KeptPoints(self._points).recall
        patterns = (ROWS_FILE, *_FINAL_FILES)
        remove_drafts(folder, lambda name: any(fnmatch(name, each) for each in patterns))
        remove_drafts(self._points, _POINT_FILE.fullmatch)
        stale = [path.name for pattern in _FINAL_FILES for path in folder.glob(pattern)]
        replace_files(folder, {ROWS_FILE: content_writer(csv_table(columns))}, stale)

    def keep(self, key: str, outcome: Row) -> None:
        with writing_to(self._points):
            self._points.mkdir(exist_ok=True)
        replace_files(self._points, point_file(key, outcome))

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
