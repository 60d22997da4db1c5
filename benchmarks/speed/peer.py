"""Matmuls, timing only, against SCALE-Sim with a 128x128 array."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import shardsim
from speed.measuring import Figure, cpu_s, matmul, whole_process

ENVIRONMENT = Path(__file__).parents[2] / ".venv-scalesim"
# Sizes; the least ratios inside a process and of whole processes; and our programs to time.
CASES = (
    ((32, 4096, 4096), 500, 25, ("dram_sharded", "mcast_1d")),
    ((1024, 1024, 1024), 100, 12, ("mcast_2d",)),
)


def scalesim_python() -> str:
    """It needs an older NumPy, so it has an environment of its own."""
    python, installed = str(ENVIRONMENT / "bin/python"), ENVIRONMENT / ".installed"
    if not installed.exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        packages = ["scalesim==3.0.0", "numpy<2.4"]
        subprocess.run([python, "-m", "pip", "install", "-qq", *packages], check=True)
        installed.touch()
    return python


def figures() -> Iterator[Figure]:
    script = Path(__file__).parents[1] / "scalesim_gemm.py"
    for sizes, least_inside, least_whole, programs in CASES:
        peer = whole_process(scalesim_python(), str(script), *map(str, sizes))
        peer_inside_s = float(peer.output.split()[-2])
        for program in programs:
            work = f"{'x'.join(map(str, sizes))}, `{program}`, against SCALE-Sim"
            workload = matmul("wormhole_n150", *sizes, program=program)
            inside_s = cpu_s(partial(shardsim.simulate, workload, timing_only=True), repeats=9)
            whole_s = min(command_cpu_s(workload) for _ in range(3))
            for label, ours_s, theirs_s, least in (
                (work, inside_s, peer_inside_s, least_inside),
                ("The same, as whole processes", whole_s, peer.cpu_s, least_whole),
            ):
                detail = f"{ours_s:.2f} s against {theirs_s:.0f} s"
                yield Figure(label, theirs_s / ours_s, least, None, detail)


def command_cpu_s(workload: dict) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "w.yaml")).write_text(json.dumps(workload))
        command = ("-m", "shardsim", "run", str(file), "--out", folder)
        return whole_process(sys.executable, *command, "--timing-only", "--no-plots").cpu_s
