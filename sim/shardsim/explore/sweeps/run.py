"""Runs a study's points, reusing those that an earlier run finished."""

import os
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from datetime import timedelta
from functools import cache
from pathlib import Path

from shardsim.config.errors import InputError
from shardsim.config.progress import Progress, no_progress
from shardsim.explore import points
from shardsim.explore.cluster import cluster_workers
from shardsim.explore.sweeps.search import batches
from shardsim.explore.sweeps.store import Store
from shardsim.explore.sweeps.study import Study, SweepSource
from shardsim.explore.workers import Workers, local_workers
from shardsim.report.result import SweepResult
from shardsim.results.sweep import COLUMNS, Row
from shardsim.results.writing import claimed

_QUEUED_FOR_EACH_WORKER = 2
_CHECK_INTERVAL_S = 1
_MOST_WARNINGS = 10


def sweep(
    source: SweepSource,
    *,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    replay: bool = True,
) -> SweepResult:
    """Runs a sweep from a path, a shipped name or a dict.

    With `out`, each point is stored there as it finishes, and is reused by a later call. `jobs` is
    the number of worker processes, by default one for each core. `scheduler` is a Dask address.
    `replay` is as for `simulate`.
    """
    return run_study(
        Study(source, replay=replay), None if out is None else Path(out), jobs, scheduler
    )


def run_study(
    study: Study,
    folder: Path | None,
    jobs: int | None,
    scheduler: str | None,
    *,
    plots: bool = True,
    progress: Progress = no_progress,
) -> SweepResult:
    if scheduler and jobs is not None:
        raise InputError("a scheduler brings its own workers", "leave it out", "jobs")
    rows: dict[int, Row] = {}
    planned, axes = batches(study, rows), list(study.grid.axes)
    with ExitStack() as stack:
        if folder:
            stack.enter_context(claimed(folder))
        with cluster_workers(scheduler) if scheduler else local_workers(jobs) as workers:
            store = Store(folder, [*axes, *COLUMNS]) if folder else None
            runner = _Runner(study, workers, store, rows, progress)
            for batch in planned:
                runner.run(batch)
        order = sorted(rows)
        result = SweepResult(
            study.keys.name,
            axes,
            dict(study.keys.objectives),
            [rows[index] for index in order],
            [study.command(study.grid.point(index)) for index in order],
            _first_few([*study.warnings, *(each for i in order for each in runner.warnings[i])]),
        )
        if store:
            progress("Writing", None)
            store.finish(result, plots=plots)
    return result


def _first_few(warnings: list[str]) -> list[str]:
    """Returns the first distinct warnings, since each point may word one in its own way."""
    distinct = list(dict.fromkeys(warnings))
    if (more := len(distinct) - _MOST_WARNINGS) <= 1:
        return distinct
    last = f"There are {more:,} more warnings; the command of each point shows its own."
    return [*distinct[:_MOST_WARNINGS], last]


class _Runner:
    def __init__(
        self,
        study: Study,
        workers: Workers,
        store: Store | None,
        rows: dict[int, Row],
        progress: Progress,
    ) -> None:
        self._study, self._workers, self._store = study, workers, store
        self._rows, self._progress = rows, progress
        self._running: dict[Future[Row], tuple[int, str, Row]] = {}
        self.warnings: dict[int, list[str]] = {}  # by point
        self._digest = cache(points.file_digest)
        self._started_s, self._simulated = time.monotonic(), 0

    def run(self, batch: list[int]) -> None:
        for index in batch:
            self._start(index)
            self._collect(block=len(self._running) >= _QUEUED_FOR_EACH_WORKER * self._workers.count)
        while self._running:
            self._collect(block=True)

    def _start(self, index: int) -> None:
        study = self._study
        known = study.grid.point(index)
        try:
            job = points.Job(study.workload(known), not study.needs_values, study.replay)
            known |= points.resources(job.workload.hardware)
            key = points.key_of(job, self._digest)
        except InputError as error:
            return self._add(index, known | points.infeasible(error))
        if broken := self._broken_constraint(known):
            return self._add(index, known | broken)
        if self._store and (outcome := self._store.recall(key)):
            return self._add(index, known | outcome | {"reused": 1})
        self._running[self._workers.submit(job)] = index, key, known
        return None

    def _collect(self, *, block: bool) -> None:
        while block and not wait(self._running, _CHECK_INTERVAL_S, FIRST_COMPLETED).done:
            self._workers.check()
        # A lost scheduler cancels its jobs. Those come last, so that every finished one is kept.
        for future in sorted(wait(self._running, 0).done, key=Future.cancelled):
            index, key, known = self._running.pop(future)
            error = future.exception()
            outcome = points.crashed(error) if error else future.result()
            if self._store and outcome["status"] != "failed":  # which may not happen again
                self._store.keep(key, outcome)
            self._simulated += 1
            self._add(index, known | outcome)

    def _broken_constraint(self, row: Row) -> Row:
        for constraint in self._study.constraints:
            try:
                if constraint.is_broken_by(row):
                    return {"status": "infeasible", "reason": f"it breaks {constraint.text}"}
            except InputError as error:  # such as a division by 0
                return {"status": "infeasible", "reason": f"{constraint.text}: {error.problem}"}
        return {}

    def _add(self, index: int, found: Row) -> None:
        row: Row = dict.fromkeys([*self._study.grid.axes, *COLUMNS])
        row |= {"reason": "", "reused": 0} | found
        self.warnings[index] = row.pop("warnings", [])
        row.pop("errors", None)  # the column `relative_error` has the worst
        if row["status"] == "ok":
            row |= self._broken_constraint(row)
        self._rows[index] = row
        if self._store:
            self._store.append(row)
        done, total = len(self._rows), self._study.size
        text = f"{done} of {total} points"
        if self._simulated:
            each_s = (time.monotonic() - self._started_s) / self._simulated
            text += f", about {timedelta(seconds=round(each_s * (total - done)))} left"
        self._progress(text, done / total)
