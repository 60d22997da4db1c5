"""Saves that collide, are killed or run out of room, and results that are damaged."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import shardsim
from shardsim.cli import commands
from shardsim.results import locking
from shardsim.results.run import Outputs
from shardsim.results.writing import claimed, content_writer, write_files
from support import WAITING, refusal

SAVED = {"ops.csv", "cores.csv", "links.csv", "channels.csv", "outputs.npz", "report.json"}


@pytest.fixture(scope="module")
def runs():
    """Two results, each of whose values are all the number that is its name."""

    def run(value):
        x = {"shape": [64, 64], "fill": {"kind": "constant", "value": value}}
        ops = {"y": {"op": "reshard", "input": "x"}}
        return shardsim.simulate({"name": str(value), "tensors": {"x": x}, "ops": ops})

    return run(1), run(2)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run_in(folder):
    """Returns the name of the run in a folder, having checked that the values are its own."""
    result = shardsim.load_result(folder)
    assert (result.outputs["y"] == int(result.report.name)).all()
    return result.report.name


def test_a_folder_that_is_being_written_refuses_a_save_and_a_sweep(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "_PATIENCE_S", 0)
    is_writing, may_finish = threading.Event(), threading.Event()

    def slowly():
        is_writing.set()
        assert may_finish.wait(60)
        return runs[0].outputs["y"]

    with ThreadPoolExecutor() as threads:
        slow = shardsim.Result(runs[0].report, Outputs({"y": slowly}))
        first = threads.submit(slow.save, tmp_path, plots=False)
        try:
            assert is_writing.wait(60)
            assert f"is writing to {tmp_path}" in refusal(runs[1].save, tmp_path, plots=False)
            sweep = {"workload": WAITING, "axes": {"params.a": [1]}}
            assert f"is writing to {tmp_path}" in refusal(shardsim.sweep, sweep, out=tmp_path)
        finally:
            may_finish.set()
        first.result()
    assert (run_in(tmp_path), set(contents(tmp_path))) == ("1", SAVED)


def test_writers_take_turns_although_each_removes_the_lock_file(tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "_PATIENCE_S", 120)
    count = tmp_path / "count"
    count.write_text("0")

    def add_one(_):
        with claimed(tmp_path):
            before = int(count.read_text())
            time.sleep(0)
            count.write_text(str(before + 1))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add_one, range(200)))
    assert contents(tmp_path) == {"count": b"200"}


def test_a_report_never_stands_beside_a_part_of_another_run(runs, tmp_path, monkeypatch):
    wholes, seen, replace = [], [], Path.replace
    for run in runs:
        run.save(tmp_path, plots=False)
        wholes.append(contents(tmp_path))

    def watched(source, target):
        replace(source, target)
        seen.append({name: data for name, data in contents(tmp_path).items() if name in SAVED})

    monkeypatch.setattr(Path, "replace", watched)
    runs[0].save(tmp_path, plots=False)
    assert seen[-1] == wholes[0]
    assert all(state in wholes or "report.json" not in state for state in seen)


@pytest.mark.parametrize("failing", range(2 * len(SAVED) - 1))
def test_a_failure_among_the_renames_restores_the_earlier_run(runs, tmp_path, monkeypatch, failing):
    shardsim.Result(runs[0].report, {}).save(tmp_path, plots=False)
    before, calls, replace = contents(tmp_path), iter(range(100)), Path.replace

    def unreliable(source, target):
        if next(calls) == failing:
            raise PermissionError(errno.EACCES, "It is open in a spreadsheet")
        replace(source, target)

    monkeypatch.setattr(Path, "replace", unreliable)
    with pytest.raises(PermissionError):
        runs[1].save(tmp_path, plots=False)
    assert contents(tmp_path) == before


def test_the_next_save_clears_what_a_killed_one_left_and_nothing_else(runs, tmp_path):
    runs[0].save(tmp_path, plots=False)
    code = """if True:
        import os, pathlib
        from shardsim.results.writing import write_files
        write_files(pathlib.Path(), {"outputs.npz": lambda file: os.kill(os.getpid(), 9)})
    """
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    assert (run_in(tmp_path), len(list(tmp_path.glob(".*.tmp")))) == ("1", 1)
    users = {
        ".notes.txt.123.tmp",
        ".report.json.old.tmp",
        ".shardsim-notes.tmp",
        "report.json.1.tmp",
    }
    for name in {".report.json.123.tmp", ".trace.json.45.tmp"} | users:
        (tmp_path / name).touch()
    runs[1].save(tmp_path, plots=False)
    assert (run_in(tmp_path), set(contents(tmp_path))) == ("2", SAVED | users)


def test_the_longest_legal_name_can_be_written(tmp_path):
    name = "n" * os.pathconf(tmp_path, "PC_NAME_MAX")
    write_files(tmp_path, {name: content_writer(b"whole")})
    assert contents(tmp_path) == {name: b"whole"}


@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_truncated_outputs_are_refused_by_name(runs, tmp_path, share):
    runs[0].save(tmp_path, plots=False)
    file = tmp_path / "outputs.npz"
    os.truncate(file, int(share * file.stat().st_size))
    assert f"{file} is damaged" in refusal(shardsim.load_result, tmp_path)


def test_an_open_result_gives_no_values_but_its_own(runs, tmp_path):
    runs[0].save(tmp_path, plots=False)
    opened = shardsim.load_result(tmp_path)
    opened.save(tmp_path, plots=False)
    assert (opened.outputs["y"] == 1).all()
    runs[1].save(tmp_path, plots=False)
    assert "has changed since it was opened" in refusal(opened.outputs.get, "y")


def test_a_full_disk_is_named_with_a_fix(cli, runs, tmp_path, monkeypatch):
    runs[0].save(tmp_path / "out", plots=False)
    before = contents(tmp_path / "out")

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("numpy.lib.format.write_array", full)
    with pytest.raises(OSError, match=r"outputs\.npz") as caught:
        runs[1].save(tmp_path / "out", plots=False)
    assert caught.value.errno == errno.ENOSPC
    status, _, err = cli("run", "csr_lookup", "--out", "out", "--no-plots")
    assert status == 1
    assert "error: out/outputs.npz: No space left on device\n  fix: free some space" in err
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("run dlrm", {"--timing-only"}),
        ("explain dlrm", {"--timing-only", "--jobs"}),
        ("run dlrm --timing-only", set()),
        ("run dlrm --timing-only --trace", {"--trace"}),
        ("check dlrm", set()),
        ("tune dlrm", {"--jobs"}),
    ],
)
def test_advice_on_memory_names_only_flags_that_would_help(cli, monkeypatch, command, flags):
    def exhaust(*_):
        raise MemoryError

    monkeypatch.setattr(commands, "_prepare", exhaust)
    status, _, err = cli(*command.split())
    assert (status, "out of host memory" in err, "smaller shapes" in err) == (1, True, True)
    assert {word.rstrip(";") for word in err.split() if word.startswith("--")} == flags
