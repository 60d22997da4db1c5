"""Finds what would make a workload faster. Every answer is a simulation of the whole workload."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from shardsim.config.errors import InputError
from shardsim.config.progress import Progress
from shardsim.explore.variants import faster_resources, overrides_of
from shardsim.ops.base import Alternative
from shardsim.planning.graph import Task, TaskGraph, rounds_by_op
from shardsim.planning.passes import prepare
from shardsim.results.explanation import Explanation, Trial
from shardsim.results.fields import Report, longest_first, ops_as_written
from shardsim.simulation.run import execute

LEAST_GAIN = 0.01
OPS_TRIED = 3  # the longest
CHANGES_SHOWN = 6


def explain(
    graph: TaskGraph, *, timing_only: bool, replay: bool, progress: Progress
) -> Explanation:
    workload, rounds = graph.workload, rounds_by_op(graph)
    base = execute(graph, timing_only=timing_only, replay=replay, progress=progress).report
    resources = faster_resources(base)
    longest = [name for name in longest_first(ops_as_written(base)) if name in rounds]
    changes = [
        (name, f"{name}, {each.label}", overrides_of(each, rounds[name], workload))
        for name in longest[:OPS_TRIED]
        for each in _alternatives(rounds[name][0])
    ]
    runs = 0

    def run(label: str, overrides: dict[str, Any], *, values: bool = False) -> Report | None:
        nonlocal runs
        progress(f"Trying {label}", min(runs / (len(resources) + len(changes)), 1))
        runs += 1
        try:
            changed = prepare(workload, None, overrides)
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


def _alternatives(task: Task) -> Iterator[Alternative]:
    return task.op.alternatives(task.context, task.plan)


def _error(report: Report | None, op: str) -> float | None:
    error = ops_as_written(report)[op].error if report else None
    return error.worst_relative if error else None
