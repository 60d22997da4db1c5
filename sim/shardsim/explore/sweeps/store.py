"""Keeps a sweep's folder, which has a file for each finished point and a growing table."""

import json
from collections.abc import Sequence
from pathlib import Path

from shardsim.report import rendering
from shardsim.report.tables import csv_line, csv_table
from shardsim.results.sweep import ROWS_FILE, SWEEP_FILE, Row, SweepTable, stored_form
from shardsim.results.writing import content_writer, write_files


class Store:
    def __init__(self, folder: Path, columns: Sequence[str]) -> None:
        self._folder, self._points, self._columns = folder, folder / "points", columns
        # Only earlier runs' points count as reused, so that no row depends on the order of work.
        self._earlier = {path.stem for path in self._points.glob("*.json")}
        plots = [path.name for pattern in rendering.SWEEP_PLOTS for path in folder.glob(pattern)]
        stale = (SWEEP_FILE, rendering.SWEEP_PAGE, *plots)
        write_files(folder, {ROWS_FILE: content_writer(csv_table(columns))}, stale)

    def recall(self, key: str) -> Row | None:
        if key not in self._earlier:
            return None
        try:
            outcome = json.loads((self._points / f"{key}.json").read_bytes())
        except (OSError, ValueError):
            return None
        return outcome if isinstance(outcome, dict) and "status" in outcome else None

    def keep(self, key: str, outcome: Row) -> None:
        write_files(self._points, {f"{key}.json": content_writer(json.dumps(outcome).encode())})

    def append(self, row: Row) -> None:
        with (self._folder / ROWS_FILE).open("ab") as file:
            file.write(csv_line(self._columns, row))

    def finish(self, result: SweepTable, *, plots: bool) -> None:
        """Rewrites the table in the order of the points."""
        table = csv_table(self._columns, result.rows)
        data = {ROWS_FILE: table, SWEEP_FILE: stored_form(result)}
        write_files(self._folder, {name: content_writer(each) for name, each in data.items()})
        if plots:
            write_files(self._folder, rendering.sweep_files(result))
