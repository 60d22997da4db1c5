"""Sweeps that are stopped, lose a worker, or run on a cluster."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import psutil
import pytest

import shardsim
from shardsim.explore import points
from shardsim.explore.sweeps.store import Store
from shardsim.results import locking
from support import WAITING, refusal, script

POINTS = 150
LONG = {"workload": WAITING, "axes": {"params.a": {"from": 1, "to": POINTS}}}
CYCLES = [a + 1 for a in range(1, POINTS + 1)]


def wait_for(condition):
    for _ in range(24_000):
        if condition():
            return
        time.sleep(0.005)
    pytest.fail("gave up waiting")


def finished(folder):
    return len(list(folder.glob("points/*.json")))


def start_sweep(folder, *flags, sweep=LONG, **options):
    (folder / "s.yaml").write_text(json.dumps(sweep))
    command = [sys.executable, "-m", "shardsim", "sweep", "s.yaml", "--out", ".", "--no-plots"]
    # A test run in a shell's background would pass on that it ignores Ctrl-C.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen(
        [*command, *flags], cwd=folder, start_new_session=True, preexec_fn=heed, **options
    )
    wait_for(lambda: finished(folder) >= 5 or process.poll() is not None)
    return process


def lookup(folder, ids):
    np.save(folder / "ids.npy", ids)
    tensors = {"ids": {"file": str(folder / "ids.npy")}, "table": {"shape": [1000, 64]}}
    return {
        "tensors": tensors,
        "ops": {"y": {"op": "embedding_bag", "table": "table", "ids": "ids"}},
    }


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_goes_on_where_it_was(tmp_path, how):
    process = start_sweep(tmp_path, "--jobs", "1")
    os.killpg(process.pid, how)
    assert process.wait(60) != 0
    kept = finished(tmp_path)
    assert kept - 1 <= (tmp_path / "results.csv").read_text().count("\n") - 1 <= kept < POINTS
    rows = shardsim.sweep(tmp_path / "s.yaml", out=tmp_path, jobs=1).rows
    assert sum(row["reused"] for row in rows) == kept
    assert [row["cycles"] for row in rows] == CYCLES


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_sweeps_busy_workers_and_its_lock_end_with_it(tmp_path, monkeypatch, how):
    monkeypatch.setattr(locking, "_PATIENCE_S", 0)
    # The first five points are quick, and the last takes minutes.
    read = {"read": {"channel": 0, "bytes": 1024, "count": "a"}}
    ops = {"y": {"op": "transfer", "scripts": [script([0, 0], read)]}}
    file = {"workload": WAITING | {"ops": ops}, "axes": {"params.a": [1, 2, 3, 4, 5, 10**7]}}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with start_sweep(tmp_path, "--jobs", "1", sweep=file, **pipes) as process:
        try:
            assert "is writing to" in refusal(shardsim.sweep, LONG, out=tmp_path)
            process.send_signal(how)
            _, err = process.communicate(timeout=20)  # until every child has closed both pipes
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert (process.returncode in (-how, 128 + how), "Traceback" in err) == (True, False)
    file["axes"]["params.a"].pop()
    assert [row["reused"] for row in shardsim.sweep(file, out=tmp_path).rows] == [1] * 5


def test_damaged_points_are_simulated_again_and_temporary_files_are_cleared(tmp_path):
    file = {"workload": WAITING, "axes": {"params.a": {"from": 1, "to": 6}}}
    first = shardsim.sweep(file, out=tmp_path, jobs=1).rows
    paths = sorted(tmp_path.glob("points/*.json"))
    kept = [json.loads(path.read_text()) for path in paths]
    del kept[0]["time_ns"]
    damaged = [kept[0], kept[1] | {"cycles": 99}, {"status": "ok"}, [], kept[5]]
    for path, outcome in zip(paths, damaged, strict=False):
        path.write_text(json.dumps(outcome))
    ours = [f"points/.{paths[0].name}.7.tmp", f"points/.shardsim-{'0' * 16}.tmp"]
    users = ["points/.notes.json.7.tmp", ".notes.csv.7.tmp"]
    for name in (*ours, ".sweep.json.7.tmp", ".axis_seed.png.7.tmp", *users):
        (tmp_path / name).touch()
    again = shardsim.sweep(file, out=tmp_path, jobs=1).rows
    assert sum(row["reused"] for row in again) == 1
    assert [row | {"reused": 0} for row in again] == first
    assert set(tmp_path.rglob(".*")) == {tmp_path / name for name in users}


def test_a_dead_worker_is_replaced(tmp_path):
    process = start_sweep(tmp_path, "--jobs", "1")
    children = psutil.Process(process.pid).children()
    (worker,) = (child for child in children if "LokyProcess" in " ".join(child.cmdline()))
    worker.kill()
    assert process.wait(120) == 0
    assert [row["cycles"] for row in shardsim.SweepResult.load(tmp_path).rows] == CYCLES


def test_a_full_disk_loses_no_finished_point(tmp_path, monkeypatch):
    def append(self, row):
        if row["params.a"] == 3:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "append", append)
        with pytest.raises(OSError, match="No space"):
            shardsim.sweep(LONG, out=tmp_path, jobs=1)
    kept = finished(tmp_path)
    next(tmp_path.glob("points/*.json")).write_text('{"stat')  # as a failing disk might leave it
    rows = shardsim.sweep(LONG, out=tmp_path, jobs=1).rows
    assert sum(row["reused"] for row in rows) == kept - 1 > 0
    assert [row["cycles"] for row in rows] == CYCLES


def test_a_point_is_not_reused_once_its_data_its_chip_or_the_model_changes(tmp_path, monkeypatch):
    def is_reused(ids, **keys):
        file = {"workload": lookup(tmp_path, ids), "axes": {"seed": [0]}} | keys
        return shardsim.sweep(file, out=tmp_path / "out", jobs=1).rows[0]["reused"]

    ids = np.arange(64).reshape(8, 8)
    assert (is_reused(ids), is_reused(ids), is_reused(ids // 2)) == (0, 1, 0)
    assert not is_reused(ids, hardware={"clock_mhz": 900})
    monkeypatch.setattr(points, "model_version", lambda: "the next")
    assert not is_reused(ids)


def test_a_missing_dask_is_installed_from_the_clone(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[cluster]"' in refusal(shardsim.sweep, LONG, scheduler="unused")


def test_a_lost_scheduler_is_one_line_and_the_sweep_goes_on(tmp_path):
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with ExitStack() as stack:

        def start(program, *flags):
            command = [sys.executable, "-m", f"distributed.cli.{program}", *local, *flags]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path))
            stack.callback(process.kill)
            return process

        file = tmp_path / "scheduler.json"
        scheduler = start("dask_scheduler", "--port=0", f"--scheduler-file={file}")
        start("dask_worker", "--nthreads=1", "--no-nanny", f"--scheduler-file={file}")
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        process = start_sweep(tmp_path, "--scheduler", address, stderr=subprocess.PIPE, text=True)
        stack.callback(process.kill)
        scheduler.kill()
        _, err = process.communicate(timeout=60)
    (line,) = (
        each for each in err.splitlines() if not re.match(r"Planning|Compiling|\d+ of \d+", each)
    )
    assert line.startswith(f"error: lost the scheduler at {address}")
    assert (process.returncode, "the same command goes on" in line) == (1, True)
    kept = finished(tmp_path)
    rows = shardsim.sweep(LONG, out=tmp_path, jobs=1).rows
    assert sum(row["reused"] for row in rows) == kept >= 5


def test_a_cluster_needs_no_files_and_survives_a_workers_death(tmp_path):
    from distributed import Client, Scheduler, SpecCluster

    user, far = tmp_path / "user", tmp_path / "far"
    user.mkdir()
    far.mkdir()
    workload = lookup(user, np.arange(640).reshape(80, 8))
    file = {"workload": workload, "axes": {"hardware.clock_mhz": {"from": 900, "to": 980}}}
    expected = shardsim.sweep(file, jobs=1).rows
    options = {
        "host": "127.0.0.1",
        "port": 0,
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
    }
    with ExitStack() as stack:
        cluster = stack.enter_context(SpecCluster(scheduler={"cls": Scheduler, "options": options}))
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        flags = ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
        flags += ["--dashboard-address=127.0.0.1:0"]
        workers = [
            stack.enter_context(subprocess.Popen(command + flags, cwd=far)) for _ in range(2)
        ]
        for worker in workers:
            stack.callback(worker.kill)
        with Client(cluster) as client:
            client.wait_for_workers(2, timeout=120)
        process = start_sweep(user, "--scheduler", cluster.scheduler_address, sweep=file)
        (user / "ids.npy").unlink()  # a worker that looked for it would now fail
        workers[0].kill()
        assert finished(user) < len(expected)
        assert process.wait(120) == 0
    assert shardsim.SweepResult.load(user).rows == expected
