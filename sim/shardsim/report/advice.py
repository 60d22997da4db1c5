"""What `explain` found, for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from shardsim.config.writing import set_flags
from shardsim.report.summary import text_table, title, warning_lines
from shardsim.report.units import change, duration
from shardsim.results.explanation import Explanation, Trial


def advice(explanation: Explanation) -> Iterator[RenderableType]:
    """Yields the effect of doubling each resource, then the software changes that help."""
    base = explanation.base
    yield from warning_lines(base.warnings)
    yield Text(f"{title(base)}: {duration(base.time_ns)}", "bold")
    yield from reuse_lines(explanation.reused)
    rows = [
        (trial.label, duration(trial.time_ns), change(base.time_ns, trial.time_ns))
        for trial in explanation.resources
    ]
    yield text_table(("if twice as fast", "time", "change"), rows)
    if any(trial.time_ns > 1.01 * base.time_ns for trial in explanation.resources):
        yield Text("A faster resource can slow a run, by changing who contends with whom.\n")
    verdict = "these help, each on its own:" if explanation.changes else "none helps."
    yield Text(f"Of {explanation.changes_tried} software changes tried, {verdict}", "bold")
    for trial in explanation.changes:
        outcome = f"{duration(trial.time_ns)} ({change(base.time_ns, trial.time_ns)})"
        yield Text(f"\n{trial.label}: {outcome}{_errors(trial)}")
        yield Text(set_flags(trial.overrides), "cyan")


def reuse_lines(reused: int) -> Iterator[Text]:
    if reused:
        yield Text(f"{reused} {'trial' if reused == 1 else 'trials'} reused from earlier runs")


def _errors(trial: Trial) -> str:
    """Returns a clause on how the trial changes the numeric error, or "" if none was computed."""
    if trial.errors is None:
        return ""
    before, after = (f"{error:.2g}" for error in trial.errors)
    return "; the same error" if before == after else f"; relative error {before} -> {after}"
