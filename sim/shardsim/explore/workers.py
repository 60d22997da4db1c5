"""Evaluates points in worker processes on this machine."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, Protocol

import loky

from shardsim.config.errors import InputError
from shardsim.explore.lifeline import follow_parent
from shardsim.explore.points import Job, evaluate, failed
from shardsim.results.sweep import Row

_ATTEMPTS = 2
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Workers(Protocol):
    count: int

    def submit(self, job: Job) -> Future[Row]: ...

    def check(self) -> None:
        """Raises an error if the jobs that were submitted can no longer finish."""


class ThisProcess:
    """Evaluates each job as it is submitted, for work that is shorter than a worker's start."""

    count = 1

    def submit(self, job: Job) -> Future[Row]:
        future = Future[Row]()
        future.set_result(evaluate(job))
        return future

    def check(self) -> None:
        """Does nothing, since no job is ever left waiting."""


class _Processes:
    """Each thread minds one process, so the death of one costs only the point that it had."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._threads = ThreadPoolExecutor(count)
        self._processes: dict[int, Any] = {}
        self._lock, self._closed = threading.Lock(), False
        self._lifeline, self._our_end = multiprocessing.Pipe(duplex=False)

    def submit(self, job: Job) -> Future[Row]:
        load_compiled(timing_only=job.timing_only)  # here and once, rather than in every worker
        return self._threads.submit(self._evaluate, job)

    def check(self) -> None:
        """Does nothing, since a process that dies is replaced."""

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._processes.values():
                process.shutdown(kill_workers=True)
        self._threads.shutdown(cancel_futures=True)
        self._lifeline.close()
        self._our_end.close()

    def _evaluate(self, job: Job) -> Row:
        thread = threading.get_ident()
        for _ in range(_ATTEMPTS):
            try:
                with self._lock:
                    if self._closed:
                        break
                    if thread not in self._processes:
                        self._processes[thread] = _new_process(self._lifeline)
                    future: Future[Row] = self._processes[thread].submit(evaluate, job)
                return future.result()
            except loky.BrokenProcessPool:
                with self._lock:
                    del self._processes[thread]
        return failed("its worker died twice, perhaps for lack of memory; try fewer --jobs")


def load_compiled(*, timing_only: bool) -> None:
    """Imports the compiled loops that a run may need, which compiles them the first time."""
    import_module("shardsim.hardware.loop.run")
    if not timing_only:
        import_module("shardsim.tensors.rounding")


def _new_process(lifeline: Connection) -> Any:
    # Unlike multiprocessing's, a loky worker does not run the user's script again.
    return loky.ProcessPoolExecutor(
        1,
        env={name: os.environ.get(name, value) for name, value in _ONE_THREAD.items()},
        initializer=follow_parent,
        initargs=(lifeline,),
    )


@contextmanager
def local_workers(jobs: int | None) -> Iterator[Workers]:
    if jobs is not None and jobs < 1:
        raise InputError(f"{jobs} workers cannot run anything", "use 1 or more", "jobs")
    processes = _Processes(jobs or loky.cpu_count())
    try:
        yield processes
    finally:
        processes.close()
