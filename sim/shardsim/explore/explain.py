"""Finds what would make a workload faster. Every answer is a simulation of the whole workload."""

from collections.abc import Iterator
from dataclasses import replace

from shardsim.config.errors import InputError
from shardsim.config.progress import Progress
from shardsim.explore.rounds import context_of, equal_rounds, name_of, overrides_of
from shardsim.explore.variants import Overrides, faster_resources
from shardsim.planning.graph import Task, TaskGraph
from shardsim.planning.passes import prepare
from shardsim.results.explanation import Explanation, Trial
from shardsim.results.fields import Report
from shardsim.simulation.run import execute

LEAST_GAIN = 0.01
OPS_TRIED = 3  # the longest
CHANGES_SHOWN = 6


def explain(
    graph: TaskGraph, *, timing_only: bool, replay: bool, progress: Progress
) -> Explanation:
    base = execute(graph, timing_only=timing_only, replay=replay, progress=progress).report
    resources = faster_resources(base)
    changes = list(_changes(graph, base))
    runs = 0

    def run(label: str, overrides: Overrides, *, values: bool = False) -> Report | None:
        nonlocal runs
        progress(f"Trying {label}", min(runs / (len(resources) + len(changes)), 1))
        runs += 1
        try:
            changed = prepare(graph.workload, None, overrides)
            return execute(changed, timing_only=not values, replay=replay).report
        except InputError:  # the change is not legal here, or does not fit
            return None

    faster = [
        Trial(label, keys, r.time_ns)
        for label, keys in resources.items()
        if (r := run(label, keys))
    ]
    tried = [
        (op, Trial(label, keys, r.time_ns))
        for op, label, keys in changes
        if (r := run(label, keys))
    ]
    helpful = [each for each in tried if each[1].time_ns < (1 - LEAST_GAIN) * base.time_ns]
    shown = []
    for op, trial in sorted(helpful, key=lambda each: each[1].time_ns)[:CHANGES_SHOWN]:
        before = _error(base, op)
        after = (
            None if before is None else _error(run(trial.label, trial.overrides, values=True), op)
        )
        shown.append(
            trial if before is None or after is None else replace(trial, errors=(before, after))
        )
    return Explanation(base, sorted(faster, key=lambda trial: trial.time_ns), shown, len(tried))


def _changes(graph: TaskGraph, base: Report) -> Iterator[tuple[list[Task], str, Overrides]]:
    """Yields the tasks, label and overrides of each nearby setting of the longest ops."""

    def cycles(rounds: list[Task]) -> int:
        return sum(base.ops[task.name].cycles for task in rounds if not task.summary.is_given)

    for rounds in sorted(equal_rounds(graph), key=cycles, reverse=True)[:OPS_TRIED]:
        name = name_of(rounds, graph.workload)
        for each in rounds[0].op.alternatives(context_of(rounds), rounds[0].plan):
            yield rounds, f"{name}, {each.label}", overrides_of(each, rounds, graph.workload)


def _error(report: Report | None, rounds: list[Task]) -> float | None:
    """Returns the worst relative error of some tasks, or None if the run has none."""
    errors = [report.ops[task.name].error for task in rounds] if report else []
    relative = [error.worst_relative for error in errors if error]
    return max((each for each in relative if each is not None), default=None)
