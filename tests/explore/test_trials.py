"""`tune` and `explain` keep their trials, and go on where they were stopped."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import Future
from functools import partial

import pytest

import shardsim
from shardsim.explore import trials, workers
from shardsim.explore.trials import Trials, figures_of
from shardsim.explore.workers import ThisProcess
from support import WAITING

MATMUL = {
    "name": "small",
    "hardware": {"extends": "wormhole_n150", "dense_cores": {"grid": [1, 1]}},
    "tensors": {"x": {"shape": [64, 256], "dtype": "bf16"}, "w": {"shape": [256, 64]}},
    "ops": {
        "y": {
            "op": "matmul",
            "lhs": "x",
            "rhs": "w",
            "fidelity": "hifi4",
            "program": {"kind": "mcast_2d", "grid": [1, 1], "in0_block_w": 1},
        }
    },
}


def kept(folder):
    return sorted(folder.glob("trials/*.json"))


def answer_and_reused(out):
    (reused,) = re.findall(r"(\d+) trials? reused", out) or [0]
    return re.sub(r"\d+ trials? reused.*\n|The trials are kept in .*", "", out), int(reused)


class Held:
    """Stands for workers, whose jobs finish when the test says so."""

    count = 2

    def __init__(self):
        self.futures = []

    def submit(self, job):
        self.futures.append(Future())
        return self.futures[-1]


@pytest.fixture
def workload_file(tmp_path):
    (tmp_path / "w.yaml").write_text(json.dumps(MATMUL))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_tune_goes_on_where_it_was(tmp_path, how):
    ops = {f"y{number}": MATMUL["ops"]["y"] for number in range(6)}  # for trials to spare
    (tmp_path / "w.yaml").write_text(json.dumps(MATMUL | {"ops": ops}))
    command = [sys.executable, "-m", "shardsim", "tune", "w.yaml", "--out", ".", "--jobs", "1"]
    # A test run in a shell's background would pass on that it ignores Ctrl-C.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, cwd=tmp_path, start_new_session=True, preexec_fn=heed
    ) as process:
        while len(kept(tmp_path)) < 3 and process.poll() is None:
            time.sleep(0.005)
        os.killpg(process.pid, how)
    assert process.returncode != 0
    finished = len(kept(tmp_path))
    tuning = shardsim.tune(tmp_path / "w.yaml", out=tmp_path, jobs=1)
    assert 3 <= finished == tuning.reused < len(kept(tmp_path))
    assert (
        shardsim.simulate(tmp_path / "tuned.yaml", timing_only=True).cycles == tuning.after.cycles
    )
    assert not list(tmp_path.rglob(".*"))


def test_tuning_again_starts_no_worker_and_no_folder_means_no_files(cli, tmp_path, monkeypatch):
    tile = {"shape": [32, 32], "dtype": "bf16"}
    (tmp_path / "w.yaml").write_text(json.dumps(MATMUL | {"tensors": {"x": tile, "w": tile}}))
    alone = shardsim.tune("w.yaml", jobs=1)
    assert [path.name for path in tmp_path.iterdir()] == ["w.yaml"]
    command = "tune", "w.yaml", "--max-error", "0.01", "--jobs", "1"
    first, reused = answer_and_reused(cli(*command)[1])
    assert reused == alone.reused == 0
    monkeypatch.delattr(workers, "_new_process")
    again, reused = answer_and_reused(cli(*command)[1])
    assert again == first
    assert reused >= len(kept(tmp_path / "reports/small")) > 0


@pytest.mark.usefixtures("workload_file")
def test_explain_answers_alike_on_workers_on_its_own_and_from_its_folder(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(trials, "_WORTH_WORKERS_S", float("inf"))
    with monkeypatch.context() as patch:
        patch.delattr(ThisProcess, "submit")
        on_workers = answer_and_reused(cli("explain", "w.yaml", "--jobs", "2", "--out", "out")[1])
    assert "relative error" in on_workers[0]
    monkeypatch.delattr(workers, "_new_process")
    assert answer_and_reused(cli("explain", "w.yaml")[1]) == on_workers
    damaged, *whole = kept(tmp_path / "reports/small")
    damaged.write_text('{"stat')
    assert answer_and_reused(cli("explain", "w.yaml")[1]) == (on_workers[0], len(whole))


def test_explain_needs_no_folder_unless_one_is_named(cli, tmp_path):
    (tmp_path / "w.yaml").write_text(json.dumps(WAITING))
    (tmp_path / "reports").touch()
    status, out, _ = cli("explain", "w.yaml")
    assert (status, "No trial was kept: cannot write to reports" in out) == (0, True)
    assert cli("explain", "w.yaml", "--out", "reports")[0] == 2
    assert cli("explain", "w.yaml", "--jobs", "0")[0] == 2


def test_a_trial_is_kept_as_it_finishes_unless_it_failed(tmp_path):
    held, variants = Held(), [{"params.a": a} for a in (1, 2, 3)]
    workloads = [shardsim.load_workload(WAITING, overrides=each) for each in variants]
    first = Trials(held, tmp_path, replay=True)
    _, failing, _ = (first.submit(each, timing_only=True) for each in workloads)
    held.futures[2].set_result({"status": "ok", "cycles": 4})
    held.futures[1].set_result({"status": "failed", "reason": "it died"})
    with pytest.raises(shardsim.SimulationError, match="the trial of a=2 failed: it died"):
        figures_of(failing, "a=2")
    second = Trials(Held(), tmp_path, replay=True)
    assert [second.submit(each, True).done() for each in workloads] == [False, False, True]
    assert not second.submit(workloads[2], timing_only=False).done()


def test_a_trial_that_cannot_be_kept_says_so_to_whoever_waits(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(trials, "write_files", full)
    trial = Trials(ThisProcess(), tmp_path, replay=True).submit(
        shardsim.load_workload(WAITING), timing_only=True
    )
    with pytest.raises(OSError, match="No space"):
        trial.result()


def test_the_settings_in_use_are_not_simulated_again_as_a_trial(tmp_path):
    tuning = shardsim.tune(MATMUL, out=tmp_path)
    assert tuning.after.cycles < tuning.before.cycles
    assert len(kept(tmp_path)) > 0
    assert not [path for path in kept(tmp_path) if str(tuning.before.time_ns) in path.read_text()]
