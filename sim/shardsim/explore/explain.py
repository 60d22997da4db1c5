"""Finds what would make a workload faster. Every answer is a simulation of the whole workload."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from shardsim.config.errors import InputError
from shardsim.config.progress import Progress
from shardsim.explore.points import relative_errors
from shardsim.explore.previews import Previews
from shardsim.explore.rounds import context_of, equal_rounds, name_of, overrides_of
from shardsim.explore.trials import Trials, figures_of, timed_run, worth_using
from shardsim.explore.variants import Overrides, faster_resources
from shardsim.explore.workers import local_workers
from shardsim.planning.graph import Task, TaskGraph
from shardsim.results.explanation import Explanation, Trial
from shardsim.results.fields import Report
from shardsim.results.sweep import Row
from shardsim.workload.loading import Workload, resolve

LEAST_GAIN = 0.01
OPS_TRIED = 3  # the longest
CHANGES_SHOWN = 6


def explain(
    graph: TaskGraph,
    folder: Path | None,
    jobs: int | None,
    *,
    timing_only: bool,
    replay: bool,
    progress: Progress,
) -> Explanation:
    """Tries each change. Unless `jobs` is given, a small workload is run in this process."""
    with local_workers(jobs) as workers:
        run, each_s = timed_run(graph, progress, timing_only=timing_only, replay=replay)
        base = run.report
        resources, changes = faster_resources(base), list(_changes(graph, base))
        work_s = each_s * (len(resources) + len(changes))
        trials = Trials(worth_using(workers, jobs, work_s), folder, replay=replay)

        variants = [*resources.items(), *((label, keys) for _, label, keys in changes)]
        rows = _run(trials, graph.workload, variants, progress, timing_only=True)
        # A change that is legal for its own op can still make a later one break a rule.
        rows = [row if row and len(row["warnings"]) <= len(base.warnings) else None for row in rows]
        timed = [
            Trial(label, keys, row["time_ns"]) if row else None
            for (label, keys), row in zip(variants, rows, strict=True)
        ]
        faster = sorted(filter(None, timed[: len(resources)]), key=lambda trial: trial.time_ns)
        tried = [
            (rounds, trial)
            for (rounds, _, _), trial in zip(changes, timed[len(resources) :], strict=True)
            if trial
        ]
        helpful = [each for each in tried if each[1].time_ns < (1 - LEAST_GAIN) * base.time_ns]
        best = sorted(helpful, key=lambda each: each[1].time_ns)[:CHANGES_SHOWN]
        shown = _with_errors(trials, graph.workload, relative_errors(base), best, progress)
    return Explanation(base, faster, shown, len(tried), trials.reused)


def _run(
    trials: Trials,
    workload: Workload,
    variants: list[tuple[str, Overrides]],
    progress: Progress,
    *,
    timing_only: bool,
) -> list[Row | None]:
    """Returns the row of each labelled variant, or None where it is not legal or does not fit."""
    futures: list[Future[Row] | None] = []
    for _, overrides in variants:
        try:
            futures.append(trials.submit(resolve(workload, None, overrides), timing_only))
        except InputError:
            futures.append(None)
    rows: list[Row | None] = []
    for (label, _), future in zip(variants, futures, strict=True):
        progress(f"Trying {label}", len(rows) / len(variants))
        rows.append(figures_of(future, label) if future else None)
    return rows


def _with_errors(
    trials: Trials,
    workload: Workload,
    errors: dict[str, float],
    changes: list[tuple[list[Task], Trial]],
    progress: Progress,
) -> list[Trial]:
    """Returns each change with its op's error before and after, where the op has one."""
    before = {
        index: error
        for index, (rounds, _) in enumerate(changes)
        if (error := _worst(errors, rounds)) is not None
    }
    shown = [trial for _, trial in changes]
    variants = [(shown[index].label, shown[index].overrides) for index in before]
    rows = _run(trials, workload, variants, progress, timing_only=False)
    for index, row in zip(before, rows, strict=True):
        if row and (after := _worst(row["errors"], changes[index][0])) is not None:
            shown[index] = replace(shown[index], errors=(before[index], after))
    return shown


def _changes(graph: TaskGraph, base: Report) -> Iterator[tuple[list[Task], str, Overrides]]:
    """Yields the tasks, label and overrides of each nearby setting of the longest ops."""

    def cycles(rounds: list[Task]) -> int:
        return sum(base.ops[task.name].cycles for task in rounds if not task.summary.is_given)

    for rounds in sorted(equal_rounds(graph), key=cycles, reverse=True)[:OPS_TRIED]:
        name = name_of(rounds, graph.workload)
        previews = Previews(graph, rounds[0], frees_results=True)
        for each in rounds[0].op.alternatives(context_of(rounds), rounds[0].plan):
            if best := min(previews.of(each), key=attrgetter("estimated_cycles"), default=None):
                overrides = overrides_of(best.alternative, rounds, graph.workload)
                yield rounds, f"{name}, {each.label}", overrides


def _worst(errors: dict[str, float], rounds: list[Task]) -> float | None:
    """Returns the worst relative error of some tasks, or None if they have none."""
    return max((errors[task.name] for task in rounds if task.name in errors), default=None)
