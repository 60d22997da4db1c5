"""What a new process loads and compiles, and how it stops."""

import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from support import WAITING

SHARDSIM = [sys.executable, "-m", "shardsim"]


@pytest.mark.parametrize(
    "command", ["--help", "list", "schema", "check dlrm", "check llama_decode_matmul"]
)
def test_quick_commands_import_neither_numba_nor_matplotlib(command):
    python = [sys.executable, "-X", "importtime", *SHARDSIM[1:], *command.split()]
    imports = subprocess.run(python, capture_output=True, text=True, check=True).stderr
    assert "shardsim.cli" in imports
    assert "numba" not in imports
    assert "matplotlib" not in imports


def test_the_compile_is_announced_and_happens_once_for_all_workers_and_later_runs(tmp_path):
    sweep = {"workload": WAITING, "axes": {"params.a": [1, 2, 3, 4]}}
    (tmp_path / "s.yaml").write_text(json.dumps(sweep))
    cold = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DISABLE_JIT": "0"}

    def announcements(*command):
        options = {"cwd": tmp_path, "env": os.environ | cold, "capture_output": True, "text": True}
        done = subprocess.run([*SHARDSIM, *command, "--no-plots"], check=True, **options)
        return done.stderr.count("Compiling")

    assert announcements("sweep", "s.yaml", "--jobs", "2") == 1
    assert announcements("run", "dram_stream", "--timing-only") == 0


def test_ctrl_c_stops_a_run_with_no_traceback_and_no_files(tmp_path):
    code = "from shardsim.cli import main, progress; progress._LOG_INTERVAL_S = 0.01; main()"
    command = [sys.executable, "-c", code, "run", "dram_stream", "--set", "params.page=32"]
    # A test run in a shell's background would pass on that it ignores Ctrl-C.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True, "preexec_fn": heed}
    with subprocess.Popen(command, **options) as process:
        next(line for line in process.stderr if "cycle" in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not list(tmp_path.rglob("*.json"))
