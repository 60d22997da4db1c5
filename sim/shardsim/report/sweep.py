"""Formats a sweep's outcome for the terminal."""

from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from shardsim.report.summary import warning_lines
from shardsim.report.units import labelled
from shardsim.results.sweep import SweepTable

_ROWS_SHOWN = 5


def headline(sweep: SweepTable) -> str:
    counts = Counter(row["status"] for row in sweep.rows)
    counts["reused"] = sum(row["reused"] for row in sweep.rows)
    tally = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return f"{sweep.name}: {len(sweep.rows)} points ({tally})"


def sweep_summary(sweep: SweepTable) -> Iterator[RenderableType]:
    yield from warning_lines(sweep.warnings)
    yield Text(headline(sweep), "bold")
    if front := sweep.pareto:
        yield Text("The best:" if len(sweep.objectives) == 1 else "Points that no other beats:")
        for row in front[:_ROWS_SHOWN]:
            scores = ", ".join(labelled(name, row[name]) for name in sweep.objectives)
            yield Text(f"  {scores}; bound by {row['bottleneck']}", "bold")
            yield Text("    " + " ".join(f"{axis}={row[axis]}" for axis in sweep.axes))
        if len(front) > _ROWS_SHOWN:
            yield Text(f"  and {len(front) - _ROWS_SHOWN} more")
        yield Text("To rerun the first:")
        yield Text(sweep.commands[sweep.rows.index(front[0])], "cyan")
    for status in ("infeasible", "failed"):
        if reason := next((row["reason"] for row in sweep.rows if row["status"] == status), None):
            yield Text(f"The first {status} point: {reason}", "yellow")
