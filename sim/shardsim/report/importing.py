"""What became of each kind of thing in an imported file, for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from shardsim.report.summary import text_table, warning_lines
from shardsim.report.units import counted
from shardsim.results.importing import Imported, Tally

_LONGEST_UNBROKEN = 44


def import_summary(imported: Imported) -> Iterator[RenderableType]:
    """Yields a heading, a table of what became of each kind of item, and the import's notes."""
    workload = imported.workload
    hardware = workload["hardware"]
    chip = hardware if isinstance(hardware, str) else f"part of {hardware['extends']}"
    yield from warning_lines(imported.warnings)
    yield Text(f"{imported.format}: {counted(len(workload['ops']), 'op')} on {chip}", "bold")
    rows = [
        (tally.source, f"{tally.count:,}", _share(tally), _fate(tally))
        for tally in imported.tallies
    ]
    table = text_table(("in the file", "count", "time", "becomes"), rows)
    table.columns[0].no_wrap = max(len(row[0]) for row in rows) <= _LONGEST_UNBROKEN
    yield table
    for note in workload.get("notes", ()):
        yield Text(f"Note: {note}", "yellow")


def _share(tally: Tally) -> str:
    return "unknown" if tally.share is None else f"{tally.share:.1%}"


def _fate(tally: Tally) -> str:
    return f"{tally.becomes}: {tally.obstacle}" if tally.obstacle else tally.becomes
