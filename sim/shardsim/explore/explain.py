"""Finds what would make a workload faster. Every answer is a simulation of the whole workload."""

from dataclasses import replace
from typing import Any

from shardsim.config.errors import InputError
from shardsim.explore.variants import faster_resources, software_changes
from shardsim.results.explanation import Explanation, Trial
from shardsim.results.records import Report, longest_first
from shardsim.simulation.agenda import Agenda, Progress
from shardsim.simulation.run import execute, simulate

LEAST_GAIN = 0.01
OPS_TRIED = 3  # the longest
CHANGES_SHOWN = 6


def explain(agenda: Agenda, *, timing_only: bool, progress: Progress) -> Explanation:
    workload = agenda.workload
    base = execute(agenda, timing_only=timing_only, progress=progress).report
    resources = faster_resources(base)
    longest = [name for name in longest_first(base) if not base.ops[name].inserted][:OPS_TRIED]
    changes = [
        (name, *change) for name in longest for change in software_changes(name, base, workload)
    ]
    runs = 0

    def run(label: str, overrides: dict[str, Any], *, values: bool = False) -> Report | None:
        nonlocal runs
        progress(f"Trying {label}", min(runs / (len(resources) + len(changes)), 1))
        runs += 1
        try:
            return simulate(workload, overrides=overrides, timing_only=not values).report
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


def _error(report: Report | None, op: str) -> float | None:
    error = report.ops[op].error if report else None
    return error.worst_relative if error else None
