"""What `explain` found, for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from shardsim.config.writing import set_flags
from shardsim.report.summary import text_table, title
from shardsim.report.units import change, duration
from shardsim.results.explanation import Explanation, Trial


def advice(explanation: Explanation) -> Iterator[RenderableType]:
    base = explanation.base
    yield Text(f"{title(base)}: {duration(base.time_ns)}", "bold")
    rows = [
        (t.label, duration(t.time_ns), change(base.time_ns, t.time_ns))
        for t in explanation.resources
    ]
    yield text_table(("if twice as fast", "time", "change"), rows)
    if any(trial.time_ns > 1.01 * base.time_ns for trial in explanation.resources):
        yield Text("A faster resource can slow a run, by changing who contends with whom.\n")
    tried = f"{explanation.changes_tried} software changes tried"
    yield Text(
        f"Of {tried}, {'these help, each on its own:' if explanation.changes else 'none helps.'}",
        "bold",
    )
    for trial in explanation.changes:
        outcome = f"{duration(trial.time_ns)} ({change(base.time_ns, trial.time_ns)})"
        yield Text(f"\n{trial.label}: {outcome}{_errors(trial)}")
        yield Text(set_flags(trial.overrides), "cyan")


def _errors(trial: Trial) -> str:
    if trial.errors is None:
        return ""
    before, after = (f"{error:.2g}" for error in trial.errors)
    return "; the same error" if before == after else f"; relative error {before} -> {after}"
