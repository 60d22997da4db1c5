"""Simulates the variants of a workload that `tune` and `explain` try, and keeps each outcome."""

import threading
import time
from concurrent.futures import Future
from functools import cache, partial
from pathlib import Path

from shardsim.config.errors import SimulationError
from shardsim.config.progress import Progress
from shardsim.explore.kept import KeptPoints, point_file
from shardsim.explore.points import Job, file_digest, key_of, row_of
from shardsim.explore.workers import ThisProcess, Workers, load_compiled
from shardsim.planning.graph import TaskGraph
from shardsim.results.run import Run
from shardsim.results.sweep import Row
from shardsim.results.writing import write_files
from shardsim.simulation.run import execute
from shardsim.workload.loading import Workload

_WORTH_WORKERS_S = 4  # of trials in all; a worker takes about half as long to start


def timed_run(
    graph: TaskGraph, progress: Progress, *, timing_only: bool, replay: bool
) -> tuple[Run, float]:
    """Runs a workload as given, and returns the run with the seconds that it took."""
    progress("Loading the packet loop", None)
    load_compiled(timing_only=timing_only)  # so that it is no part of that time
    started_s = time.process_time()
    run = execute(graph, timing_only=timing_only, replay=replay, progress=progress)
    return run, time.process_time() - started_s


def worth_using(workers: Workers, jobs: int | None, work_s: float) -> Workers:
    """Returns the workers, or this process if none were asked for and there is little to do."""
    return ThisProcess() if jobs is None and work_s < _WORTH_WORKERS_S else workers


class Trials:
    """Runs trials on workers. Given a folder, it keeps them there and reuses earlier runs'.

    Unlike a sweep, it locks `trials/` only while it writes a file. A file is named for its inputs,
    so any number of runs can share the folder.
    """

    def __init__(self, workers: Workers, folder: Path | None, *, replay: bool) -> None:
        self.workers, self._replay = workers, replay
        self._kept = KeptPoints(folder / "trials") if folder else None
        self._digest = cache(file_digest)
        self._writing = threading.Lock()
        self._submitted: dict[str, Future[Row]] = {}
        self.reused = 0

    def submit(self, workload: Workload, timing_only: bool) -> Future[Row]:
        """Returns a future row of `points.evaluate`, which is done only once the row is kept."""
        job = Job(workload, timing_only, self._replay)
        key = key_of(job, self._digest)
        if key not in self._submitted:  # one op's best trial is the next op's starting point
            self._submitted[key] = self._recalled_or_run(key, job)
        return self._submitted[key]

    def note(self, workload: Workload, timing_only: bool, run: Run) -> None:
        """Takes a run that was made elsewhere as a trial, so that it is not made again."""
        key = key_of(Job(workload, timing_only, self._replay), self._digest)
        self._submitted[key] = Future()
        self._submitted[key].set_result(row_of(run.report))

    def _recalled_or_run(self, key: str, job: Job) -> Future[Row]:
        if self._kept is None:
            return self.workers.submit(job)
        kept = Future[Row]()
        if row := self._kept.recall(key):
            self.reused += 1
            kept.set_result(row)
        else:
            keep = partial(self._keep, self._kept.folder, key, kept)
            self.workers.submit(job).add_done_callback(keep)
        return kept

    def _keep(self, folder: Path, key: str, kept: Future[Row], finished: Future[Row]) -> None:
        try:
            if (row := finished.result())["status"] != "failed":  # which may not happen again
                with self._writing:
                    write_files(folder, point_file(key, row))
        except BaseException as error:  # this may be a worker's thread, where nobody would see it
            kept.set_exception(error)
        else:
            kept.set_result(row)


def figures_of(trial: Future[Row], label: str) -> Row | None:
    """Waits for a trial, and returns its row, or None if it is not legal or does not fit."""
    row = trial.result()
    if row["status"] == "failed":
        raise SimulationError(f"the trial of {label} failed: {row['reason']}")
    return row if row["status"] == "ok" else None
