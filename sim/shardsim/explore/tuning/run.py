"""Tunes one op at a time, in order, each by the time of the whole workload."""

import glob
import math
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardsim.config.errors import InputError
from shardsim.config.progress import Progress, no_progress
from shardsim.config.shipped import shipped
from shardsim.explore.rounds import equal_rounds, name_of, overrides_of
from shardsim.explore.trials import Trials, figures_of, timed_run, worth_using
from shardsim.explore.tuning.candidates import MOST_TRIALS, Candidate, candidates
from shardsim.explore.tuning.waves import Waves
from shardsim.explore.variants import Overrides
from shardsim.explore.workers import local_workers
from shardsim.exporters.ttnn_calls import ttnn_calls
from shardsim.hardware.loading import HardwareSource, load_hardware
from shardsim.ops.base import Alternative
from shardsim.planning.graph import Task, TaskGraph, warnings_of
from shardsim.planning.passes import plan, prepare
from shardsim.report.result import Result, TuneResult
from shardsim.simulation.run import execute
from shardsim.workload.loading import Workload, WorkloadKeys, WorkloadSource, resolve
from shardsim.workload.overrides import overridden
from shardsim.workload.subgraphs import subgraphs


def tune(
    workload: WorkloadSource,
    hardware: HardwareSource | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    max_error: float | None = None,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    replay: bool = True,
) -> TuneResult:
    """Finds the fastest program, blocking and sharding of each matmul, and id limits that fit.

    With `max_error`, fidelity is tuned too, and no matmul's relative L2 error is left above it.
    Equal rounds of a repeated op get the same settings. With `out`, each trial is stored there as
    it finishes and is reused by a later call, and the result is saved there. `replay` is as for
    `simulate`.
    """
    graph, folder = prepare(workload, hardware, overrides), None if out is None else Path(out)
    return tune_graph(graph, max_error, folder, jobs, replay=replay)


def tune_graph(
    graph: TaskGraph,
    max_error: float | None,
    folder: Path | None,
    jobs: int | None,
    *,
    replay: bool,
    progress: Progress = no_progress,
) -> TuneResult:
    if max_error is not None and not max_error >= 0:
        raise InputError(f"no error is below {max_error}", "use one such as 0.01", "max_error")
    given, timing_only = graph.workload, max_error is None
    with local_workers(jobs) as workers:
        before, each_s = timed_run(graph, progress, timing_only=timing_only, replay=replay)
        work_s = each_s * MOST_TRIALS * len(equal_rounds(graph))
        trials = Trials(worth_using(workers, jobs, work_s), folder, replay=replay)
        trials.note(resolve(given, None, {}), timing_only, before)  # resolved, as trials are
        tuner, overrides = _Tuner(max_error, trials, progress), Overrides()
        for subgraph in subgraphs(given):
            overrides |= tuner.tune(subgraph)
    tuned = plan(resolve(given, None, overrides))
    result = TuneResult(
        Result(*before),
        Result(*execute(tuned, timing_only=timing_only, replay=replay)),
        overrides,
        _standing_alone(tuned.workload, given),
        tuner.tried,
        tuner.pruned,
        trials.reused,
        ttnn_calls(tuned),
    )
    if folder:
        result.save(folder)
    return result


@dataclass
class _Tuner:
    max_error: float | None
    trials: Trials
    progress: Progress
    tried: int = 0
    pruned: int = 0
    _best_by_likeness: dict[object, Alternative | None] = field(default_factory=dict)

    def tune(self, workload: Workload) -> Overrides:
        graph, overrides = plan(workload), Overrides()
        for names in [{task.name for task in rounds} for rounds in equal_rounds(graph)]:
            rounds = [task for task in graph.nodes if task.name in names]
            # Errors depend on values, and generated values on their tensors' names.
            likeness = (self.max_error is None and _likeness(graph)) or object()
            if likeness not in self._best_by_likeness:
                self._best_by_likeness[likeness] = self._best(graph, rounds)
            best = self._best_by_likeness[likeness]
            if best and (changes := overrides_of(best, rounds, graph.workload)):
                overrides |= changes
                graph = prepare(graph.workload, None, changes)
        return overrides

    def _best(self, graph: TaskGraph, rounds: list[Task]) -> Alternative | None:
        """Simulates an op's candidates, until none is left that could beat the best time."""
        name, errors = name_of(rounds, graph.workload), dict[str, float]()
        shortlist, weighed = candidates(graph, rounds, any_fidelity=self.max_error is not None)
        waves, warnings = Waves(shortlist), len(warnings_of(graph))
        best, best_rank, tried = None, (True, math.inf, False), 0
        while wave := waves.next(best_rank[1]):
            self.progress(f"Tuning {name}", 1 - (len(wave) + len(waves)) / len(shortlist))
            workloads = [_with(each.alternative, rounds, graph.workload) for each in wave]
            futures = [self.trials.submit(each, timing_only=True) for each in workloads]
            for candidate, workload, future in zip(wave, workloads, futures, strict=True):
                row = figures_of(future, name)
                if not row or len(row["warnings"]) > warnings:  # the other ops cannot bear it
                    continue
                waves.record(candidate, row["time_ns"])
                wins = candidate.alternative.wins
                rank = wins != "always", row["time_ns"], wins == "if_faster"
                if rank < best_rank and self._is_accurate(rounds, candidate, workload, errors):
                    best, best_rank = candidate.alternative, rank
            tried += len(wave)
        self.tried += tried
        self.pruned += weighed - tried
        if best is None and errors:
            problem = f"no setting that was tried gives {name} an error of at most {self.max_error}"
            fix = f"use {1.01 * min(errors.values()):.3g} or more, or wider dtypes"
            raise InputError(problem, fix, "max_error")
        return best

    def _is_accurate(
        self, rounds: list[Task], candidate: Candidate, workload: Workload, errors: dict[str, float]
    ) -> bool:
        if self.max_error is None or candidate.rounding is None:
            return True
        if candidate.rounding not in errors:
            row = figures_of(self.trials.submit(workload, timing_only=False), rounds[0].name)
            found = [row["errors"].get(task.name, 0) for task in rounds] if row else [math.inf]
            errors[candidate.rounding] = max(found)
        return errors[candidate.rounding] <= self.max_error


def _with(alternative: Alternative, rounds: list[Task], workload: Workload) -> Workload:
    return resolve(workload, None, overrides_of(alternative, rounds, workload))


def _likeness(graph: TaskGraph) -> object:
    """Returns what is equal for lone ops that differ only in their names, and so tune alike."""
    task, workload = next(each for each in graph.nodes if not each.is_inserted), graph.workload
    if len(workload.ops) > 1 or len(set(task.context.names.values())) < len(task.context.names):
        return None
    specs = [workload.tensors[name] for name in task.context.names.values()]
    return task.plan.key, repr((task.op.anonymous(), [spec.memory for spec in specs]))


def _standing_alone(workload: Workload, given: Workload) -> dict[str, Any]:
    """Returns a workload as data that means the same from any folder."""
    chip, shared = workload.hardware, workload.repeats
    is_preset = chip.name in shipped("hw_configs") and load_hardware(chip.name) == chip
    changes: Overrides = {
        "hardware": chip.name if is_preset else chip.model_dump(exclude_none=True)
    }
    if workload.foreign_times:  # which the tuned file, with its new chip, could no longer tell
        written = WorkloadKeys.parse(workload.document.data, workload.params).warnings
        changes["warnings"] = [*written, workload.foreign_times]
    for name, op in workload.ops.items():
        if op.measured_ns is not None and op != given.ops[name]:  # with other settings
            changes[f"ops.{shared.get(name, name)}.measured_ns"] = None
    files: dict[str, dict[str, str]] = defaultdict(dict)  # by a tensor's shared name, then its own
    for name, spec in workload.tensors.items():
        if spec.file is not None:
            folder = workload.locations.folder_of(("tensors", name, "file"))
            file = Path(spec.file).expanduser()
            start = folder if (folder / file).exists() else Path(glob.escape(str(folder)))
            files[shared.get(name, name)][name] = str(start / file)
    for name, by_round in files.items():
        paths = set(by_round.values())
        by_name = {name: paths.pop()} if len(paths) == 1 else by_round
        changes |= {f"tensors.{each}.file": path for each, path in by_name.items()}
    return overridden(workload.document, changes).data
