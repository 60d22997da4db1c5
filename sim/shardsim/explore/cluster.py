"""Evaluates points on a Dask cluster, whose workers need none of the user's files."""

import glob
import logging
import tempfile
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from shardsim.config.errors import InputError, ShardsimError
from shardsim.explore.points import Job, data_files, evaluate, failed, model_version
from shardsim.explore.workers import Workers
from shardsim.results.sweep import Row
from shardsim.workload.loading import resolve

_CONNECT_S = 10


class _Cluster:
    def __init__(self, client: Any) -> None:
        self._client, self._connection = client, client.scheduler_comm
        self._executor = client.get_executor(pure=False)
        # A task, unlike scattered data, can be had again when the worker that held it dies.
        self._content = cache(lambda path: client.submit(bytes, path.read_bytes()))
        self.count = max(sum(client.nthreads().values()), 8)  # more may join

    def submit(self, job: Job) -> Future[Row]:
        self.check()
        files = {
            name: list(map(self._content, paths))
            for name, paths in data_files(job.workload).items()
        }
        future: Future[Row] = self._executor.submit(_evaluate_far_away, job, files, model_version())
        return future

    def check(self) -> None:
        # Dask cancels most jobs when it loses the scheduler, but leaves some waiting for ever.
        if self._connection.comm.closed():
            raise CancelledError


def _evaluate_far_away(job: Job, files: dict[str, list[bytes]], version: str) -> Row:
    if version != model_version():
        return failed("a worker has another version of Shardsim; install the same on all")
    with tempfile.TemporaryDirectory() as folder:
        patterns = {}
        for tensor, (name, contents) in enumerate(files.items()):
            for batch, content in enumerate(contents):
                Path(folder, f"{tensor}-{batch:06}").write_bytes(content)
            patterns[f"tensors.{name}.file"] = f"{glob.escape(folder)}/{tensor}-*"
        return evaluate(job._replace(workload=resolve(job.workload, None, patterns)))


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    try:
        from distributed import Client
    except ImportError:
        fix = 'run `pip install ".[cluster]"` in your clone of Shardsim'
        raise InputError("a scheduler needs Dask", fix) from None
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        fix = "start one with `dask scheduler`, and give its address, such as tcp://HOST:8786"
        raise InputError(f"no scheduler answers at {address}: {error}", fix) from None
    with _silenced("distributed", "distributed.client", "tornado"), client:
        try:
            yield _Cluster(client)
        except CancelledError:
            raise ShardsimError(
                f"lost the scheduler at {address}; once it is back, the same command goes on "
                "from the points that finished"
            ) from None


@contextmanager
def _silenced(*names: str) -> Iterator[None]:
    """Mutes some loggers. Dask's would print a traceback for each job of a lost scheduler."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
